"""Distributions of real numbers whose samples are a formula of plain noise."""

from __future__ import annotations

import math

from nbdl import core
from nbdl.core import Tensor
from nbdl.distributions import constraints
from nbdl.distributions.distribution import Family, Parameter, Shape

LOG_TAU = math.log(math.tau)


class _Located(Family):
    """A symmetric shape, moved by `loc` and stretched by `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standard(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _blank(self, sample_shape: Shape) -> Tensor:
        return self.loc.new_empty(self._extended_shape(sample_shape))


class Normal(_Located):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return (
            self.loc
            + core.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
            * self.scale
        )

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        # Not through `rsample`, which a subclass may define by this method.
        with core.no_grad():
            return Normal.rsample(self, sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard(value).square() * -0.5 - self.scale.log() - LOG_TAU / 2

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._standard(value) * math.sqrt(0.5)).erf() + 1) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_TAU) / 2


class Laplace(_Located):
    """Falls off exponentially on both sides of `loc`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _quantile(self, signed: Tensor) -> Tensor:
        return self.loc - self.scale * signed.sign() * (-signed.abs()).log1p()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._quantile(self._blank(sample_shape).uniform_(core.finfo(self.loc.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self._quantile(2 * value - 1)

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


class Cauchy(_Located):
    """Has its median at `loc`, and tails so heavy that it has no mean."""

    @property
    def mean(self) -> Tensor:
        return core.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return core.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._blank(sample_shape).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Uniform(Family):
    """Flat from `low` up to but without `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Parameter, high: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(
            core.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self._checked(value) >= self.low) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Family):
    """The wait for an event that comes `rate` times in a unit of time."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return core.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
