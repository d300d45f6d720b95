"""Functions that work along dimensions: totals, extremes, variances and norms."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import arithmetic, casting, results
from nbdl.core.arguments import Dims, dims_of, keywords, named, of_tensor
from nbdl.core.arithmetic import widened
from nbdl.core.creation import DType
from nbdl.core.dispatch import apply
from nbdl.core.promotion import convert, expect_kind, floated
from nbdl.core.tensors import Tensor, axis
from nbdl.ops import Op, activations, reduce
from nbdl.ops.spec import BOOL, INT64

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "count_nonzero", "log_softmax", "logsumexp",
    "max", "mean", "min", "nanmean", "nansum", "norm", "prod", "softmax", "std", "std_mean", "sum", "var",
    "var_mean",
]  # fmt: skip


def _reduce(op: Op, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return apply(op, (input,), (dims_of(input, dim), bool(keepdim)))


def as_asked(input: Tensor, dtype: DType) -> Tensor:
    return input if dtype is None else convert(input, dtypes.as_dtype(dtype)._numpy)


def _roomy(input: Tensor, dtype: DType) -> Tensor:
    """`as_asked`, for a function that autocast runs in float32 unless it is given a dtype."""
    if dtype is None:
        return casting.raised(input) if casting.regions else input
    return as_asked(input, dtype)


def summable(input: Tensor, dtype: DType) -> Tensor:
    return convert(input, INT64) if dtype is None and not input.is_floating_point() else _roomy(input, dtype)


@of_tensor
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return _reduce(reduce.sum_, summable(input, dtype), dim, keepdim)


@of_tensor
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return _reduce(reduce.prod, summable(input, dtype), dim, keepdim)


@of_tensor
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return _reduce(reduce.mean, expect_kind("mean", as_asked(input, dtype), "f"), dim, keepdim)


@of_tensor
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return _reduce(reduce.logsumexp, floated("logsumexp", input), dim, keepdim)


@of_tensor
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return _reduce(reduce.amax, input, dim, keepdim)


@of_tensor
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return _reduce(reduce.amin, input, dim, keepdim)


@of_tensor
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    found = _reduce(reduce.sum_, convert(input, BOOL), dim, keepdim)  # adding bools is `or`
    return as_asked(found, input.dtype) if input.dtype is dtypes.uint8 else found


@of_tensor
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    found = _reduce(reduce.prod, convert(input, BOOL), dim, keepdim)
    return as_asked(found, input.dtype) if input.dtype is dtypes.uint8 else found


@of_tensor
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@of_tensor
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    input = as_asked(expect_kind("nanmean", input, "f"), dtype)
    return (nansum(widened(input), dim, keepdim) / sum(input == input, dim, keepdim)).to(input.dtype)


@of_tensor
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(convert(input, BOOL), dim)


def guarded_root(total: Tensor, degree: float = 2) -> Tensor:
    """At 0, where a root's gradient would be infinite, PyTorch's norms and deviations have one of 0."""
    flat = total == 0
    return (total.masked_fill(flat, 1) ** (1 / degree)).masked_fill(flat, 0)


def _spread(name: str, root: bool, with_mean: bool) -> Callable[..., Any]:
    def function(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        if correction is None:
            correction = 1 if unbiased is None else int(unbiased)
        elif unbiased is not None:
            raise error(TypeError, f"{name}: give either unbiased or correction, not both")
        wide, dims = widened(expect_kind(name, input, "f")), dims_of(input, dim)
        count = math.prod([input._data.shape[d] for d in dims])
        middle = apply(reduce.mean, (wide,), (dims, True))
        squares = apply(reduce.sum_, (arithmetic.square(wide - middle),), (dims, bool(keepdim)))
        variance = squares / builtins.max(count - correction, 0)
        spread = convert(guarded_root(variance) if root else variance, input._data.dtype)
        return (spread, middle.reshape(spread.shape).to(input.dtype)) if with_mean else spread

    return (keywords if with_mean else of_tensor)(named(name, function))


var, var_mean = _spread("var", False, False), _spread("var_mean", False, True)
std, std_mean = _spread("std", True, False), _spread("std_mean", True, True)


@of_tensor
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType = None
) -> Tensor:
    input = expect_kind("norm", _roomy(input, dtype), "f")
    if dtypes.is_half(input._data.dtype):
        return norm(widened(input), p, dim, keepdim).to(input.dtype)
    if p is None or p in ("fro", 2):
        return _reduce(reduce.norm, input, dim, keepdim)
    if isinstance(p, str):
        raise error(RuntimeError, f"norm: expected a number, 'fro' or 'nuc' for p, got {p!r}")
    size = arithmetic.abs(input)
    if p in (math.inf, -math.inf):
        return (amax if p > 0 else amin)(size, dim, keepdim)
    if p in (0, 1):
        return sum(size if p else (size != 0) + size.sign() * 0, dim, keepdim)
    if p > 1:
        return guarded_root(sum(size**p, dim, keepdim), p)
    zero = size == 0  # these powers have no slope there
    powers = (size.masked_fill(zero, 1) ** p).masked_fill(zero, 0 if p > 0 else math.inf)
    return guarded_root(sum(powers, dim, keepdim), p)


def on_dim(op: Op, input: Tensor, dim: int, *attrs: Any) -> Tensor:
    """Apply an op that needs a dimension, which a 0-d tensor is lent."""
    shape = input._data.shape
    result = apply(op, (input if shape else input.reshape(1),), (axis(dim, shape), *attrs))
    return result if shape else result.reshape(())


def _position(op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is not None:
        return on_dim(op, input, dim, bool(keepdim))
    found = on_dim(op, input.reshape(-1), 0, False)
    return found.reshape((1,) * input.ndim) if keepdim else found


@of_tensor
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(reduce.argmax, input, dim, keepdim)


@of_tensor
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(reduce.argmin, input, dim, keepdim)


def _extreme(whole: Any, position: Any, result: Any, input: Tensor, dim: Any, keepdim: bool) -> Any:
    if dim is None:
        if not input.numel():
            raise error(
                RuntimeError,
                f"a tensor of shape {input._data.shape} has no largest or smallest element",
                "check numel() first, since a mask may select nothing",
            )
        return whole(input, (), keepdim)
    return picked(result, input, dim, position(input, dim, True), keepdim)


def picked(result: Any, input: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> Any:
    """The result `result(values, indices)`, for indices along `dim`."""
    values = input.gather(dim, indices)
    return result(values, indices) if keepdim else result(values.squeeze(dim), indices.squeeze(dim))


@of_tensor
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; along `dim`, the values and their indices; or with a tensor, `maximum`."""
    if other is not None or isinstance(dim, Tensor):
        return arithmetic.maximum(input, dim if other is None else other)
    return _extreme(amax, argmax, results.max, input, dim, keepdim)


@of_tensor
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; along `dim`, the values and their indices; or with a tensor, `minimum`."""
    if other is not None or isinstance(dim, Tensor):
        return arithmetic.minimum(input, dim if other is None else other)
    return _extreme(amin, argmin, results.min, input, dim, keepdim)


@of_tensor
def softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    return on_dim(activations.softmax, expect_kind("softmax", _roomy(input, dtype), "f"), dim)


@of_tensor
def log_softmax(input: Tensor, dim: int, dtype: DType = None) -> Tensor:
    return on_dim(activations.log_softmax, expect_kind("log_softmax", _roomy(input, dtype), "f"), dim)


@of_tensor
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    return results.aminmax(amin(input, dim, keepdim), amax(input, dim, keepdim))
