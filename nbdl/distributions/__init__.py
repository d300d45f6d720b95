"""Probability distributions, with PyTorch's names and its samples for a seed."""

import sys as _sys
from types import ModuleType as _ModuleType

from nbdl.distributions import constraints, kl, transforms, utils
from nbdl.distributions._choices import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from nbdl.distributions._combined import Independent, MixtureSameFamily
from nbdl.distributions._continuous import Cauchy, Exponential, Laplace, Normal, Uniform
from nbdl.distributions._counts import Bernoulli, Binomial, Geometric, Poisson
from nbdl.distributions._gammas import Beta, Chi2, Dirichlet, Gamma, StudentT
from nbdl.distributions._multivariate import MultivariateNormal
from nbdl.distributions._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from nbdl.distributions._transformed import Gumbel, HalfNormal, LogNormal, TransformedDistribution
from nbdl.distributions.distribution import Distribution
from nbdl.distributions.kl import kl_divergence, register_kl
from nbdl.distributions.transforms import *  # noqa: F403

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HalfNormal", "Independent", "Laplace", "LogNormal",
    "MixtureSameFamily", "Multinomial", "MultivariateNormal", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical", "StudentT",
    "TransformedDistribution", "Uniform", "constraints", "kl", "kl_divergence", "register_kl", "transforms",
    "utils",
]  # fmt: skip
__all__ += transforms.__all__

_FILES = """bernoulli beta binomial categorical cauchy chi2 dirichlet exponential gamma geometric gumbel
    half_normal independent laplace log_normal mixture_same_family multinomial multivariate_normal normal
    one_hot_categorical poisson relaxed_bernoulli relaxed_categorical studentT transformed_distribution
    uniform"""
"""PyTorch has a module for each class, and programs import from those."""

for _file in _FILES.split():
    _module = globals()[_file] = _sys.modules[f"{__name__}.{_file}"] = _ModuleType(f"{__name__}.{_file}")
    _class = "".join(_word[0].upper() + _word[1:] for _word in _file.split("_"))
    _class = _class.replace("RelaxedCategorical", "RelaxedOneHotCategorical")
    vars(_module).update({_name: globals()[_name] for _name in __all__ if _name.startswith(_class)})
