"""The Kullback-Leibler divergence, by a formula for each pair of classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nbdl import linalg
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.distributions._choices import Categorical, OneHotCategorical
from nbdl.distributions._combined import Independent
from nbdl.distributions._continuous import LOG_TAU, Cauchy, Exponential, Laplace, Normal, Uniform
from nbdl.distributions._counts import Bernoulli, Binomial, Geometric, Poisson
from nbdl.distributions._gammas import Beta, Dirichlet, Gamma, log_beta, mean_logs
from nbdl.distributions._multivariate import MultivariateNormal
from nbdl.distributions._transformed import Gumbel, HalfNormal, TransformedDistribution
from nbdl.distributions.distribution import Distribution
from nbdl.distributions.utils import _sum_rightmost
from nbdl.nn.functional import logsigmoid

__all__ = ["kl_divergence", "register_kl"]

F = TypeVar("F", bound=Callable[..., Any])

_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """A decorator that makes a function of `p` and `q` the formula for these classes and their subclasses."""
    for each in (type_p, type_q):
        if not (isinstance(each, type) and issubclass(each, Distribution)):
            raise error(TypeError, f"register_kl: expected a subclass of Distribution, got {each!r}")

    def register(formula: F) -> F:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each of the batch, by the formula for the nearest base classes."""
    ours, theirs = type(p).__mro__, type(q).__mro__
    fitting = [(a, b) for a in ours for b in theirs if (a, b) in _FORMULAS]
    names = f"{type(p).__name__} and {type(q).__name__}"
    if not fitting:
        fix = "add one with register_kl, or estimate it as p.log_prob(z) - q.log_prob(z) for z = p.rsample()"
        if len(p.event_shape) != len(q.event_shape):
            fix = "only one gives vectors, so make both of one kind, such as Independent(Normal(...), 1)"
        raise error(NotImplementedError, f"kl_divergence: no formula for {names}", fix)
    formula = _FORMULAS[fitting[0]]
    if formula is not _FORMULAS[min(fitting, key=lambda pair: theirs.index(pair[1]))]:
        warn(f"kl_divergence: two formulas fit {names}. Register one for this pair.", RuntimeWarning)
    return formula(p, q)


def _refuse(reason: str) -> NotImplementedError:
    return error(NotImplementedError, f"kl_divergence: no formula for {reason}")


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """p log(p / q), which is 0 where p is, and otherwise infinite where q is 0."""
    return (p * log_ratio.masked_fill(p == 0, 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _normals(p.base_dist, q.base_dist)  # type: ignore[arg-type]


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise error(ValueError, f"kl_divergence: events of {p.event_shape[0]} and {q.event_shape[0]} numbers")
    spread = linalg.solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    return (spread + q._squared_distance(p.loc) - p.event_shape[0]) / 2 + q._log_scale() - p._log_scale()


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trial(p: Any, q: Any) -> Tensor:
    wins = _weighted(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return wins + _weighted(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _refuse("binomials where q has more trials than p")
    return (p.total_count * _trial(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trial(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate / q.rate).log() + q.rate - p.rate


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale + (q.scale / p.scale).log() - 1


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale * math.sqrt(0.5)
    distance = p.scale * math.sqrt(2) * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return gap + (ratio - 1) * np.euler_gamma + ((ratio + 1).lgamma() - gap).exp() - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * mean_logs(a)).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _refuse("two of Independent that take different numbers of dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _refuse("distributions with different transforms or event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


# The logarithm of these densities is a polynomial, so its mean follows from the moments of `p`.


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_normal(p: Distribution, q: Normal) -> Tensor:
    return ((p.variance + (p.mean - q.loc).square()) / q.variance + LOG_TAU) / 2 + q.scale.log() - p.entropy()


@register_kl(Beta, Exponential)
@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
def _from_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log() - p.entropy()
