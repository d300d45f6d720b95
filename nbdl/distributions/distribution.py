"""The base classes: shapes, checks of parameters and values, and expansion to a larger batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Size, Tensor
from nbdl.core.choosing import is_eager, require
from nbdl.distributions import constraints
from nbdl.distributions.utils import broadcast_all, lazy_property

Shape = Sequence[int]
Parameter = Tensor | float

_WITHOUT_RSAMPLE = (
    "for a discrete choice use RelaxedBernoulli, RelaxedOneHotCategorical or gumbel_softmax, or else weight "
    "the log_prob of a sample()"
)


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if not self._validate_args:
            return
        for name, constraint in self._declared("arg_constraints", {}).items():
            derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not derived and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", core.as_tensor(getattr(self, name)), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks of parameters and values on or off, where `validate_args` is not given."""
        if value not in (True, False):
            raise error(ValueError, f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _lacks(self, name: str, fix: str = "") -> NotImplementedError:
        return error(NotImplementedError, f"{type(self).__name__} does not define {name}", fix)

    @property
    def arg_constraints(self) -> Any:
        """The constraint on each parameter, by its name."""
        raise self._lacks("arg_constraints")

    @property
    def support(self) -> Any:
        raise self._lacks("support")

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples without a gradient."""
        with core.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Samples that are differentiable functions of the parameters."""
        raise self._lacks("rsample", _WITHOUT_RSAMPLE)

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """The same distribution over a larger batch, sharing its parameters."""
        raise self._lacks("expand")

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    # Subclasses that were written for PyTorch call the next three.

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        if isinstance(sample_shape, int):
            message = f"expected a sample shape, got the number {sample_shape}"
            raise error(TypeError, message, f"write ({sample_shape},)")
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            message = f"{name}: expected a tensor as the value, got {type(value).__name__}"
            raise error(ValueError, message, "convert it with nbdl.as_tensor(...)")
        got, event, whole = tuple(value.shape), tuple(self._event_shape), tuple(self._extended_shape())
        if got[len(got) - len(event) :] != event:
            raise error(ValueError, f"{name}: expected a value whose shape ends in {event}, got {got}")
        if any(a != b and 1 not in (a, b) for a, b in zip(got[::-1], whole[::-1], strict=False)):
            raise error(ValueError, f"{name}: expected a value that broadcasts with {whole}, got shape {got}")
        if (support := self._declared("support", None)) is not None:
            self._require("the value", value, support)

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        mine: Any = type(self)
        if _instance is None and mine.__init__ is not cls.__init__:  # type: ignore[misc]
            message = f"{mine.__name__} has an __init__ of its own, so {cls.__name__}.expand cannot copy it"
            raise error(NotImplementedError, message, "define expand too")
        return object.__new__(mine) if _instance is None else _instance

    def _declared(self, name: str, otherwise: Any) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError:
            warn(f"{type(self).__name__} cannot be validated without {name}: set it, or validate_args=False")
            return otherwise

    def _require(self, what: str, value: Tensor, constraint: constraints.Constraint) -> None:
        """The check is an op, so it costs a compiled step no reading of values."""
        with core.no_grad():
            inside = constraint.check(value)
            if is_eager() and inside._values().all():
                return
            # Bounds that are tensors would have to be read to be shown.
            bounded = any(
                isinstance(each, Tensor | constraints.Constraint) for each in vars(constraint).values()
            )
            wanted = type(constraint).__name__.lstrip("_") if bounded else repr(constraint)
            if constraint is constraints.real_vector or constraint is constraints.real:
                wanted = "Real()"
            message = (
                f"{type(self).__name__}: expected {what} of shape {tuple(value.shape)} to satisfy {wanted}"
            )
            if constraint.event_dim:
                require(inside, inside, ValueError, message, "look for NaN, and for values out of range")
            else:
                require(
                    value.expand(inside.shape), inside, ValueError, message + ", got {}", _fix_for(constraint)
                )


def _fix_for(constraint: constraints.Constraint) -> str:
    if constraint is constraints.positive:
        return "pass the model's output through softplus or exp; for a NaN, find its source with nbdl.watch()"
    if constraint is constraints.boolean:
        return "round the values to 0 and 1, or for grey levels use binary_cross_entropy_with_logits"
    if constraint is constraints.unit_interval:
        return "give a model's output as logits=; for a NaN, find its source with nbdl.watch()"
    return "find the op that made the first NaN, with nbdl.watch()" if constraint is constraints.real else ""


class Family(Distribution):
    """A built-in distribution, whose state is the tensors in `arg_constraints` and other distributions."""

    arg_constraints: Any = {}
    support: Any

    def _take(self, validate_args: bool | None, **parameters: Parameter) -> None:
        """Initialise a distribution of single numbers."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        built_in = next(each for each in type(self).__mro__ if each.__module__.startswith(__package__))
        new, batch = self._get_checked_instance(built_in, _instance), Size(batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand(batch + value.batch_shape[len(self._batch_shape) :])
            elif name in self.arg_constraints:
                value = value.expand(batch + value.shape[len(self._batch_shape) :])
            vars(new).setdefault(name, value)
        new._batch_shape = batch
        return new
