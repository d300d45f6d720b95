"""Elementwise ops and reductions. Most are one of CuPy's ufuncs, and the rest say where that differs."""

from __future__ import annotations

from math import prod
from typing import Any

import cupy
import numpy as np
from cupyx.scipy import special as cupy_special

from nbdl.base import gpu
from nbdl.ops import half, reduce, special
from nbdl.ops.gpu.backend import filled, kernel, placed
from nbdl.ops.spec import FLOAT32, FLOAT64, INT64, Shape, dense
from nbdl.ops.table import Op

_UFUNCS = {
    "neg": cupy.negative, "abs": cupy.absolute, "exp": cupy.exp, "expm1": cupy.expm1, "exp2": cupy.exp2,
    "log": cupy.log, "log2": cupy.log2, "log1p": cupy.log1p, "sqrt": cupy.sqrt, "sin": cupy.sin,
    "cos": cupy.cos, "tan": cupy.tan, "asin": cupy.arcsin, "acos": cupy.arccos, "atan": cupy.arctan,
    "sinh": cupy.sinh, "cosh": cupy.cosh, "tanh": cupy.tanh, "asinh": cupy.arcsinh, "acosh": cupy.arccosh,
    "atanh": cupy.arctanh, "erf": cupy_special.erf, "erfc": cupy_special.erfc, "floor": cupy.floor,
    "ceil": cupy.ceil, "round": cupy.rint, "trunc": cupy.trunc, "bitwise_not": cupy.invert, "add": cupy.add,
    "sub": cupy.subtract, "mul": cupy.multiply, "div": cupy.true_divide, "pow": cupy.power,
    "maximum": cupy.maximum, "minimum": cupy.minimum, "atan2": cupy.arctan2, "hypot": cupy.hypot,
    "copysign": cupy.copysign, "eq": cupy.equal, "ne": cupy.not_equal, "lt": cupy.less, "le": cupy.less_equal,
    "gt": cupy.greater, "ge": cupy.greater_equal, "bitwise_and": cupy.bitwise_and,
    "bitwise_or": cupy.bitwise_or, "bitwise_xor": cupy.bitwise_xor,
}  # fmt: skip
for _name, _ufunc in _UFUNCS.items():
    kernel(_name, takes_numbers=True)(_ufunc)


@kernel("log10")
def _log10(x: Any) -> Any:
    return cupy.log10(x, dtype=FLOAT64).astype(x.dtype, copy=False)  # exact at the powers of ten


@kernel("lgamma")
def _lgamma(x: Any) -> Any:
    minus_infinity = x.dtype.type(-np.inf)  # where CuPy follows SciPy, and not C
    return cupy.where(cupy.equal(x, minus_infinity), -minus_infinity, cupy_special.gammaln(x))


@kernel("sign")
def _sign(x: Any) -> Any:
    zero = x.dtype.type(0)
    return cupy.subtract(cupy.greater(x, zero).astype(x.dtype), cupy.less(x, zero).astype(x.dtype))


@kernel("copy")
def _copy(x: Any) -> Any:
    return gpu.bits(x).copy().view(x.dtype)


@kernel("cast")
@kernel(half.narrow)
def _cast(x: Any, dtype: np.dtype) -> Any:
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.astype(INT64)  # a GPU clamps where a CPU wraps
    return x.astype(dtype, order="C")


kernel(half.widen)(lambda x: x.astype(FLOAT32, order="C"))


@kernel("where", takes_numbers=True)
def _where(condition: Any, a: Any, b: Any) -> Any:
    return cupy.where(placed(condition), a, b)


@kernel("fmod", takes_numbers=True)
def _fmod(a: Any, b: Any) -> Any:
    if a.dtype != INT64:
        return cupy.fmod(a, b)
    # CuPy's goes through float64, which loses the last digits of a large integer.
    rest, zero = cupy.remainder(a, b), np.int64(0)
    crossed = cupy.bitwise_and(cupy.not_equal(rest, zero), cupy.less(cupy.bitwise_xor(a, b), zero))
    return cupy.where(crossed, cupy.subtract(rest, b), rest)


@kernel("quotient", takes_numbers=True)
def _quotient(a: Any, b: Any) -> Any:
    return cupy.floor_divide(cupy.subtract(a, _fmod(a, b)), b)


def _shift_count(b: Any) -> tuple[Any, Any]:
    """Whether a shift by `b` is defined in C, and `b` with the widest shift where it is not."""
    inside = cupy.less(gpu.bits(b), 8 * b.dtype.itemsize)
    return inside, cupy.where(inside, b, b.dtype.type(8 * b.dtype.itemsize - 1))


@kernel("bitwise_left_shift")
def _left_shift(a: Any, b: Any) -> Any:
    inside, count = _shift_count(b)
    return cupy.where(inside, cupy.left_shift(a, count), a.dtype.type(0))


@kernel("bitwise_right_shift")
def _right_shift(a: Any, b: Any) -> Any:
    inside, count = _shift_count(b)
    shifted = cupy.right_shift(a, count)
    return shifted if a.dtype.kind == "i" else cupy.where(inside, shifted, a.dtype.type(0))


@kernel("check")
def _check(x: Any, ok: Any, complaint: tuple[Any, ...]) -> Any:
    """Waits for the answer. So the error comes on its own line, and no kernel ever sees the bad value."""
    if ok.size and not gpu.download(ok.all()):
        complain, *details = complaint
        raise complain(gpu.download(x)[~gpu.download(ok)].flat[0].item(), *details)
    return x.copy()


@kernel("uniform", takes_numbers=True)
def _uniform(position: Any, key1: Any, key2: Any) -> Any:
    words = special.scramble(gpu.bits(placed(position)), gpu.bits(key1), gpu.bits(key2))
    return cupy.multiply(words.astype(FLOAT32), np.float32(2.0**-24))


# ---- reductions


def _sum(x: Any, dims: Shape, keepdim: bool) -> Any:
    # Along the end of dense memory CuPy adds in a tree. Elsewhere one thread may add a whole column in turn.
    trailing = x.flags.c_contiguous and dims[0] == x.ndim - len(dims)
    if x.dtype == FLOAT32 and not trailing and prod(x.shape[d] for d in dims) > reduce.LONG_SUM:
        return x.sum(dims, FLOAT64, keepdims=keepdim).astype(FLOAT32)
    return x.sum(dims, x.dtype, keepdims=keepdim)


def _reduction(op: Op, combine: Any) -> None:
    @kernel(op)
    def run(x: Any, dims: Shape, keepdim: bool) -> Any:
        if not x.size:
            shape = op.rule(dense(x.shape, x.dtype), dims, keepdim).shape
            return filled(reduce.identity(op, x.dtype), shape, x.dtype)
        return combine(x, dims, keepdim) if dims else x.copy()


_reduction(reduce.sum_, _sum)
_reduction(reduce.prod, lambda x, dims, keepdim: x.prod(dims, x.dtype, keepdims=keepdim))
_reduction(reduce.amax, lambda x, dims, keepdim: x.max(dims, keepdims=keepdim))
_reduction(reduce.amin, lambda x, dims, keepdim: x.min(dims, keepdims=keepdim))
