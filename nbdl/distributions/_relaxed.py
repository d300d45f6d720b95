"""Choices that are softened by a temperature, so that their samples have gradients."""

from __future__ import annotations

import math
from typing import Any

from nbdl import core
from nbdl.core import Tensor
from nbdl.distributions import constraints
from nbdl.distributions._choices import _Choice
from nbdl.distributions._counts import _Trials
from nbdl.distributions._transformed import TransformedDistribution
from nbdl.distributions.distribution import Distribution, Parameter, Shape
from nbdl.distributions.transforms import ExpTransform, SigmoidTransform
from nbdl.distributions.utils import clamp_probs, probs_to_logits
from nbdl.nn.functional import softplus


def _uniform(owner: Distribution, sample_shape: Shape, like: Tensor) -> Tensor:
    return clamp_probs(core.rand(owner._extended_shape(sample_shape), dtype=like.dtype, device=like.device))


def _log(temperature: Parameter) -> Tensor | float:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(_Trials):
    support = constraints.real
    has_rsample = True
    temperature: Parameter

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = probs_to_logits(_uniform(self, sample_shape, self.probs), is_binary=True)
        return (noise + probs_to_logits(self.probs, is_binary=True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self.logits - value * self.temperature
        return gap - 2 * softplus(gap) + _log(self.temperature)


class ExpRelaxedCategorical(_Choice):
    support = constraints.real_vector
    has_rsample, has_enumerate_support = True, False
    temperature: Parameter

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        gumbel = -(-_uniform(self, sample_shape, self.logits).log()).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scale = math.lgamma(self._num_events) + (self._num_events - 1) * _log(self.temperature)
        return (self.logits - value * self.temperature).log_softmax(-1).sum(-1) + scale


class _Relaxed(TransformedDistribution):
    base_dist: Any

    @property
    def temperature(self) -> Parameter:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits

    def __repr__(self) -> str:
        return f"{type(self).__name__}(temperature: {self.temperature}, probs: {self.probs.shape})"


class RelaxedBernoulli(_Relaxed):
    """A number from 0 to 1, which tends to a `Bernoulli` as the temperature falls."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(probs, logits, validate_args)
        base.temperature = temperature
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """A Gumbel softmax, which tends to a `OneHotCategorical` as the temperature falls."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(probs, logits, validate_args)
        base.temperature = temperature
        super().__init__(base, ExpTransform(), validate_args)
