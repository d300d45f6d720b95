"""Choices among the categories along the last dimension of `probs` or `logits`."""

from __future__ import annotations

import math

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Size, Tensor
from nbdl.distributions import constraints
from nbdl.distributions._counts import Binomial, for_each_of_batch, one_of
from nbdl.distributions.distribution import Distribution, Family, Shape
from nbdl.distributions.utils import broadcast_all, lazy_property, probs_to_logits


class _Choice(Family):
    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True
    _gives_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = one_of(self, probs=probs, logits=logits).items()
        (weights,) = broadcast_all(given)
        if not weights.ndim:
            raise error(
                ValueError, f"{type(self).__name__}: expected {name} for each category, got one number"
            )
        if probs is None:
            vars(self)[name] = (weights if weights.is_floating_point() else weights * 1.0).log_softmax(-1)
        else:
            vars(self)[name] = weights / weights.sum(-1, True)
        self._num_events = weights.shape[-1]
        event = weights.shape[-1:] if self._gives_vectors else ()
        Distribution.__init__(self, weights.shape[:-1], event, validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> Size:
        return Size((*self.batch_shape, self._num_events))

    def _choose(self, sample_shape: Shape) -> Tensor:
        self._extended_shape(sample_shape)  # for its error
        rows = self.probs.detach().reshape(-1, self._num_events)
        if not sample_shape:
            return core.multinomial(rows, 1, True).reshape(self.batch_shape)
        return core.multinomial(rows, math.prod(sample_shape), True).T.reshape(
            (*sample_shape, *self.batch_shape)
        )

    def _log_prob_at(self, index: Tensor) -> Tensor:
        logits = self.logits
        if index.shape != self.batch_shape:
            shape = core.broadcast_shapes(index.shape, self.batch_shape)
            logits, index = logits.expand(*shape, -1), index.expand(shape)
        return logits.gather(-1, index.unsqueeze(-1)).squeeze(-1)

    def _one_hot(self, index: Tensor) -> Tensor:
        return (index.unsqueeze(-1) == core.arange(self._num_events, device=self.probs.device)).to(
            self.probs.dtype
        )

    def entropy(self) -> Tensor:
        # A category that is masked out has a logit of -inf, and 0 times that is NaN.
        return -(self.probs * self.logits.clamp(min=core.finfo(self.logits.dtype).min)).sum(-1)


class Categorical(_Choice):
    """The index of one category. `probs` need not add up to 1, nor `logits` be normalised."""

    _gives_vectors = False

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return core.full(self.batch_shape, math.nan, dtype=self.probs.dtype, device=self.probs.device)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_at(self._checked(value).long())

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return for_each_of_batch(self, core.arange(self._num_events, device=self.probs.device), expand)


class OneHotCategorical(_Choice):
    """Zeros, with a 1 at one category."""

    support = constraints.one_hot

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._choose(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_at(self._checked(value).argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return for_each_of_batch(
            self, core.eye(self._num_events, dtype=self.probs.dtype, device=self.probs.device), expand
        )


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_Choice):
    """How often each category comes up in `total_count` choices."""

    has_enumerate_support = False

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            message = f"Multinomial: expected an int as total_count, got {type(total_count).__name__}"
            raise error(NotImplementedError, message)
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        chosen = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, chosen, counts.new_ones(chosen.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        counts, logits = broadcast_all(self._checked(value), self.logits)
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + (counts * logits.masked_fill((counts == 0) & (logits == -math.inf), 0)).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        orders = math.lgamma(self.total_count + 1) - (
            each.log_prob(counts).exp() * (counts + 1).lgamma()
        ).sum((0, -1))
        return self.total_count * super().entropy() - orders
