"""Samples of the gamma and Dirichlet distributions, with gradients although they are drawn by rejection.

A sample keeps its quantile as a parameter moves, so its slope is -(dF/dparameter) / density. See Figurnov,
Mohamed and Mnih, "Implicit reparameterization gradients" (2018), and for the Dirichlet, Jankowiak and
Obermeyer, "Pathwise derivatives beyond the reparameterization trick" (2018).

F is a series or a continued fraction. Evaluated a tiny imaginary step away from the parameter, its imaginary
part is its derivative, with no difference taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl import core
from nbdl.autograd import Function
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import Tensor, rejection

_STEP = 1e-30


class _NoSecondDerivative(Function):
    @staticmethod
    def forward(ctx: Any, parameter: Tensor) -> Tensor:
        return core.zeros_like(parameter)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        raise error(
            NotImplementedError, "gamma, beta and Dirichlet samples and cdfs have only one derivative"
        )


class _Nudge(Function):
    """Zero, with a derivative of one."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor) -> Tensor:
        ctx.save_for_backward(parameter)
        return core.zeros_like(parameter)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad + _NoSecondDerivative.apply(*ctx.saved_tensors) if core.is_grad_enabled() else grad


def _wanted(parameter: Tensor) -> bool:
    return parameter.requires_grad and core.is_grad_enabled()


def _on_arrays(function: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
    arrays = [each._values() for each in tensors]
    return tuple(
        core.tensor(np.asarray(each), device=tensors[0].device)
        for each in local.context.quietly(function, *arrays)
    )


def _depth(*parameters: np.ndarray) -> int:
    """So many terms bring each expansion below to float64's precision."""
    return 80 + int(9 * math.sqrt(max(each.max(initial=0, where=np.isfinite(each)) for each in parameters)))


def _gamma_tail(a: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """F, or F - 1 from a + 1 on, over x times the density. And the derivative of that by `a`."""
    low, z = x < a + 1, a + _STEP * 1j
    series: Any = 0
    fraction: Any = 0
    for n in range(_depth(a), 0, -1):
        series = (1 + series) * x / (z + n)
        fraction = n * (z - n) / (x + 2 * n + 1 - z + fraction)
    tail = np.where(low, (1 + series) / z, -1 / (x + 1 - z + fraction))
    return tail.real, tail.imag / _STEP


def _gamma_slope(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    tail, change = _on_arrays(_gamma_tail, a, x)
    return -(change * x + tail * (core.xlogy(x, x) - x * a.digamma())), tail


def standard_gamma(concentration: Tensor) -> Tensor:
    a, tiny = concentration.detach(), core.finfo(concentration.dtype).tiny
    x = rejection.each(rejection.gamma, None, a).clamp(min=tiny)
    if not _wanted(concentration):
        return x
    return x + _Nudge.apply(concentration) * _gamma_slope(a.double(), x.double())[0].to(x.dtype)


def gamma_cdf(concentration: Tensor, value: Tensor) -> Tensor:
    dtype = core.result_type(concentration, value)
    concentration, value = core.broadcast_tensors(concentration.double(), value.double())
    a, x = concentration.detach(), value.detach().clamp(max=1e300)
    slope, tail = _gamma_slope(a, x)
    density = (core.xlogy(a - 1, x) - x - a.lgamma()).exp()
    result = tail * (core.xlogy(a, x) - x - a.lgamma()).exp() + (x >= a + 1)
    for moved, rate in ((value, density), (concentration, -slope * density)):
        if _wanted(moved):
            result = result + _Nudge.apply(moved) * rate.nan_to_num()
    return result.to(dtype)


def _beta_tail(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """F, or F - 1 past the middle, over x(1 - x) times the density. And the derivative of that by `a`."""
    low, z = x < (a + 1) / (a + b + 2), a + _STEP * 1j
    p, q, y = np.where(low, z, b), np.where(low, b, z), np.where(low, x, 1 - x)
    rest: Any = 1
    for n in range(_depth(np.minimum(a, b)), 0, -1):
        rest = 1 + n * (q - n) * y / ((p + 2 * n - 1) * (p + 2 * n) * rest)
        rest = 1 - (p + n - 1) * (p + q + n - 1) * y / ((p + (2 * n - 2)) * (p + 2 * n - 1) * rest)
    tail = np.where(low, 1, -1) / (p * rest)
    return tail.real, tail.imag / _STEP


def dirichlet(concentration: Tensor) -> Tensor:
    a, limits = concentration.detach().double(), core.finfo(concentration.dtype)
    parts = standard_gamma(a)
    x = (parts / parts.sum(-1, True)).to(concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
    if not _wanted(concentration):
        return x
    # A share is beta-distributed against the others together, which give way to it in proportion.
    total, share = a.sum(-1, True), x.double()
    tail, change = _on_arrays(_beta_tail, a, total - a, share)
    slope = -share * (change + tail * (share.log() - a.digamma() + total.digamma()))
    moved = _Nudge.apply(concentration) * slope.masked_fill(total == a, 0).to(x.dtype)
    return x + moved - x * moved.sum(-1, True)
