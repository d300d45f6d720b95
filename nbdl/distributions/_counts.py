"""Distributions of single counts. Their samples are floats, as their parameters are."""

from __future__ import annotations

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Size, Tensor
from nbdl.distributions import constraints
from nbdl.distributions.distribution import Distribution, Family, Parameter, Shape
from nbdl.distributions.utils import broadcast_all, lazy_property, probs_to_logits
from nbdl.nn.functional import binary_cross_entropy_with_logits, logsigmoid


def one_of(owner: Distribution, **choices: Parameter | None) -> dict[str, Parameter]:
    """The one of `choices` that was given."""
    given = {name: value for name, value in choices.items() if value is not None}
    if len(given) != 1:
        wanted, got = ", ".join(choices), " and ".join(given) or "none"
        raise error(ValueError, f"{type(owner).__name__}: expected exactly one of {wanted}, got {got}")
    return given


def for_each_of_batch(owner: Distribution, values: Tensor, expand: bool) -> Tensor:
    """A list of events, shaped to broadcast over the batch."""
    values = values.reshape(len(values), *[1] * len(owner.batch_shape), *owner.event_shape)
    return values.expand(owner._extended_shape((len(values),))) if expand else values


class _Trials(Family):
    """Trials whose chance of success is given by `probs` or by its log odds, `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, **one_of(self, probs=probs, logits=logits))

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Size:
        return self.batch_shape

    def _surprise(self, outcome: Tensor) -> Tensor:
        logits, outcome = broadcast_all(self.logits, outcome)
        return binary_cross_entropy_with_logits(logits, outcome, reduction="none")


class Bernoulli(_Trials):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, core.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return core.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._surprise(self._checked(value))

    def entropy(self) -> Tensor:
        return self._surprise(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return for_each_of_batch(
            self, core.arange(2, dtype=self.probs.dtype, device=self.probs.device), expand
        )


class Geometric(_Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return core.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        p = self.probs.detach()
        noise = p.new_empty(self._extended_shape(sample_shape)).uniform_(core.finfo(p.dtype).tiny, 1)
        return (noise.log() / (-p).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        failures, p = broadcast_all(self._checked(value), self.probs)
        return failures * (-p.masked_fill(failures == 0, 0)).log1p() + p.log()

    def entropy(self) -> Tensor:
        return self._surprise(self.probs) / self.probs


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, given),) = one_of(self, probs=probs, logits=logits).items()
        chance = broadcast_all(given)[0]
        count = total_count.to(chance.dtype) if isinstance(total_count, Tensor) else total_count
        self._take(validate_args, total_count=count, **{name: chance})

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return core.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def _log_mass(self, wins: Tensor) -> Tensor:
        losses = self.total_count - wins
        orders = (self.total_count + 1).lgamma() - (wins + 1).lgamma() - (losses + 1).lgamma()
        return orders + wins * logsigmoid(self.logits) + losses * logsigmoid(-self.logits)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_mass(self._checked(value))

    def entropy(self) -> Tensor:
        logs = self._log_mass(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = (int(each) for each in self.total_count.detach().aminmax())
        if least != most:
            message = f"Binomial: expected one total_count for the whole batch, got {least} to {most}"
            raise error(NotImplementedError, message)
        return for_each_of_batch(
            self, core.arange(most + 1, dtype=self.probs.dtype, device=self.probs.device), expand
        )


class Poisson(Family):
    """The number of events in a time in which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return core.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return core.xlogy(self._checked(value), self.rate) - self.rate - (value + 1).lgamma()
