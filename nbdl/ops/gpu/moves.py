"""Views, copies and scatters. Positions arrive checked: CuPy would wrap one that is out of bounds."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import cupy
import numpy as np

from nbdl.base import gpu
from nbdl.base.settings import settings
from nbdl.ops import move, views, windows
from nbdl.ops.gpu.backend import KERNELS, kernel, placed
from nbdl.ops.spec import INT32, INT64, Shape, Spec
from nbdl.ops.table import Op

for _op in (views.reshape, views.permute, views.slice_):
    kernel(_op)(_op.kernel)
kernel(views.expand)(cupy.broadcast_to)


def _restrided(op: Op) -> None:
    @kernel(op)
    def run(x: Any, *attrs: Any) -> Any:
        spec = op.rule(Spec(x.shape, x.dtype, x.strides), *attrs)
        return cupy.ndarray(spec.shape, x.dtype, x.data, spec.strides)


for _op in (views.diagonal, views.strided, windows.windows):
    _restrided(_op)

kernel(move.arange)(lambda count, dtype: cupy.arange(count, dtype=dtype))


@kernel(move.write, takes_numbers=True)
def store(target: Any, source: Any) -> list[Any]:
    if not target.size:
        return []
    if source.__class__ is not cupy.ndarray:
        gpu.bits(target).fill(gpu.bits(np.asarray(source, target.dtype))[()])
    elif source.dtype != target.dtype:
        target[...] = source
    else:
        # Between like layouts CuPy calls memcpy, which is undefined where they overlap.
        bits = gpu.bits(source)
        gpu.bits(target)[...] = bits.copy() if cupy.may_share_memory(target, source) else bits
    return []


@kernel(move.fill, takes_numbers=True)
def dense_copy(x: Any, to: Shape) -> Any:
    result = cupy.empty(to, x.dtype)
    store(result, x)
    return result


@kernel(move.update, takes_numbers=True)
def _update(base: Any, source: Any, chain: views.Chain) -> Any:
    result = part = dense_copy(base, base.shape)
    for op, attrs in chain:
        part = KERNELS[op](part, *attrs)
    store(part, source)
    return result


@kernel(windows.pad, takes_numbers=True)
def _pad(x: Any, value: Any, widths: windows.Widths) -> Any:
    padded = dense_copy(value, windows.pad.rule(x, value, widths).shape)
    store(views.slice_.kernel(padded, windows.inside(x.shape, widths)), x)
    return padded


@kernel(move.cat)
def _cat(*arguments: Any) -> Any:
    *parts, dim = arguments
    filled_parts = [gpu.bits(part) for part in parts if part.size]
    if not filled_parts:
        return cupy.empty(move.cat.rule(*arguments).shape, parts[0].dtype)
    return cupy.concatenate(filled_parts, dim).view(parts[0].dtype)


# ---- positions held in arrays


@kernel(move.index)
def _index(x: Any, *indices: Any) -> Any:
    if 0 in (shape := move.indexed_shape(x.shape, indices)):
        return cupy.empty(shape, x.dtype)
    return gpu.bits(x)[indices].view(x.dtype)


def _fold_in_order(target: Any, indices: Sequence[Any], values: Any, combine: Any) -> None:
    """`ufunc.at` with no atomics, so for any ufunc and in a fixed order: sort, then scan each run."""
    rank = len(indices)
    places = indices[0]
    for size, index in zip(target.shape[1:rank], indices[1:], strict=True):
        places = cupy.add(cupy.multiply(places, np.int64(size)), index)
    count, rows, width = places.size, prod(target.shape[:rank]), prod(target.shape[rank:])
    values = cupy.broadcast_to(values, places.shape + target.shape[rank:]).reshape(count, width)
    order = cupy.argsort(places.reshape(count))
    places, values = places.reshape(count)[order], values[order]
    reach = 1
    while reach < count:
        same = cupy.equal(places[reach:], places[:-reach])[:, None]
        values[reach:] = cupy.where(same, combine(values[:-reach], values[reach:]), values[reach:])
        reach *= 2
    # The last of each run holds its total. The others are sent to a spare row.
    ends = places.copy()
    ends[:-1] = cupy.where(cupy.equal(places[:-1], places[1:]), np.int64(rows), places[:-1])
    table = cupy.empty((rows + 1, width), target.dtype)
    table[:rows] = target.reshape(rows, width)
    table[ends] = combine(table[places], values)
    target[...] = table[:rows].reshape(target.shape)


def scatter(target: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> None:
    """`target[indices] = values`, or `+=` once for each time that a position is named."""
    if 0 in move.indexed_shape(target.shape, indices):
        return
    values, indices = placed(values), tuple(map(placed, indices))
    if settings.deterministic:
        _fold_in_order(target, indices, values, cupy.add if accumulate else lambda _, later: later)
    elif not accumulate:
        gpu.bits(target)[indices] = gpu.bits(values)
    elif target.dtype.itemsize >= 4:
        cupy.add.at(target, indices, values)
    else:  # too narrow for an atomic addition
        wide = target.astype(INT32)
        cupy.add.at(wide, indices, values.astype(INT32))
        target[...] = wide


def scatter_into(target: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> None:
    """As `scatter`, where the values and positions may lie in the target."""
    values, *indices = (
        each.copy() if cupy.may_share_memory(each, target) else each
        for each in map(placed, (values, *indices))
    )
    scatter(target, indices, values, accumulate)


def argwhere(mask: Any) -> Any:
    """Waits for the count."""
    if not mask.size or not mask.ndim:
        return cupy.empty((int(mask.size and gpu.download(mask)), mask.ndim), INT64)
    return cupy.argwhere(mask)


@kernel(move.index_put)
def _index_put(base: Any, values: Any, *rest: Any) -> Any:
    result = dense_copy(base, base.shape)
    scatter(result, rest[:-1], values, rest[-1])
    return result


_FOLDS = {"prod": cupy.multiply, "amax": cupy.maximum, "amin": cupy.minimum}


@kernel(move.index_fold)
def _index_fold(base: Any, values: Any, *rest: Any) -> Any:
    """CuPy has no `multiply.at`, and its `maximum.at` drops NaN."""
    *indices, how = rest
    result = dense_copy(base, base.shape)
    if 0 not in move.indexed_shape(base.shape, indices):
        _fold_in_order(result, indices, values, _FOLDS[how])
    return result
