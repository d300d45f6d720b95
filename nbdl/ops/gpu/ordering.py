"""Sorts, scans and searches. What CuPy lacks takes steps that double their reach, each on the whole array."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from nbdl.ops import library, scans
from nbdl.ops.gpu.backend import filled, kernel
from nbdl.ops.spec import FLOAT64, INT64


def _along(x: Any, dim: int, part: slice) -> Any:
    return x[(*[slice(None)] * dim, part)]


def _reversed(x: Any, dim: int) -> Any:
    return _along(x, dim, slice(None, None, -1))


def _running(function: Any, x: Any, dim: int) -> Any:
    if not x.size:
        return x.copy()
    return function(x, dim, FLOAT64 if x.dtype.kind == "f" else INT64).astype(x.dtype, order="C")


@kernel(library.cumsum)
def _cumsum(x: Any, dim: int, backwards: bool) -> Any:
    if backwards:
        return _reversed(_running(cupy.cumsum, _reversed(x, dim), dim), dim).copy()
    return _running(cupy.cumsum, x, dim)


kernel(scans.cumprod)(lambda x, dim: _running(cupy.cumprod, x, dim))


def _scan(combine: Any, x: Any, dim: int) -> Any:
    """`combine.accumulate`, in place."""
    reach = 1
    while reach < x.shape[dim] and x.size:
        later = _along(x, dim, slice(reach, None))
        later[...] = combine(_along(x, dim, slice(-reach)), later)
        reach *= 2
    return x


@kernel(scans.logcumsumexp)
def _logcumsumexp(x: Any, dim: int) -> Any:
    return _scan(cupy.logaddexp, x.astype(FLOAT64, order="C"), dim).astype(x.dtype, copy=False)


@kernel(scans.running_leader)
def _running_leader(x: Any, dim: int, largest: bool) -> Any:
    best = _scan(cupy.maximum if largest else cupy.minimum, x.copy(), dim)
    places = cupy.arange(x.shape[dim], dtype=INT64).reshape((x.shape[dim],) + (1,) * (x.ndim - dim - 1))
    leads = cupy.bitwise_or(cupy.equal(x, best), cupy.not_equal(x, x))
    return _scan(cupy.maximum, cupy.where(leads, places, np.int64(0)), dim)


@kernel(library.argsort)
def _argsort(x: Any, dim: int, descending: bool) -> Any:
    """CuPy's is stable, and puts NaN last."""
    if not x.size:
        return cupy.empty(x.shape, INT64)
    if not descending:
        return cupy.argsort(x, dim)
    # Reversing both before and after keeps equal elements in their first order.
    return cupy.subtract(np.int64(x.shape[dim] - 1), _reversed(cupy.argsort(_reversed(x, dim), dim), dim))


@kernel(library.topk)
def _topk(x: Any, dim: int, descending: bool, count: int) -> Any:
    return _along(_argsort(x, dim, descending), dim, slice(count)).copy()


@kernel(scans.searchsorted)
def _searchsorted(rows: Any, values: Any, right: bool) -> Any:
    if not rows.size or not values.size:
        return filled(0, values.shape, INT64)
    if rows.ndim == 1:
        found = cupy.searchsorted(rows.copy(), values.reshape(values.size), "right" if right else "left")
        return found.reshape(values.shape)
    size, flat = rows.shape[-1], rows.reshape(rows.size)
    starts = cupy.arange(0, rows.size, size, dtype=INT64).reshape(*rows.shape[:-1], 1)
    count = filled(0, values.shape, INT64)
    for bit in reversed(range(size.bit_length())):
        more = cupy.minimum(cupy.add(count, np.int64(1 << bit)), np.int64(size))
        last = flat[cupy.add(starts, cupy.subtract(more, np.int64(1)))]
        passed = cupy.invert(_precedes(values, last)) if right else _precedes(last, values)
        count = cupy.where(passed, more, count)
    return count


def _precedes(a: Any, b: Any) -> Any:
    """`a < b` in sorted order, where NaN is last."""
    return cupy.bitwise_or(cupy.less(a, b), cupy.bitwise_and(cupy.not_equal(b, b), cupy.equal(a, a)))
