"""Rules for views, indexing, sorting and products."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nbdl.onnx._elementwise import BOOL, Rule, wide
from nbdl.onnx._graph import Graph, Wire, integers
from nbdl.ops import move, views, windows
from nbdl.ops.spec import INT64, Shape, broadcast, dense

_END = 2**63 - 1


def shape_of(x: Wire) -> Shape:
    assert x.shape is not None
    return x.shape


def _reshape(g: Graph, x: Wire, to: Shape) -> Wire:
    return x if x.shape == to else g.reshape(x, to)


def _permute(g: Graph, x: Wire, order: Shape) -> Wire:
    return x if list(order) == sorted(order) else g.move("Transpose", x, perm=list(order))


def _expand(g: Graph, x: Wire, to: Shape) -> Wire:
    return x if x.shape == to else g.cast(g.expand(wide(g, x), to), x.dtype)


def _slice(g: Graph, x: Wire, cut: views.Cut) -> Wire:
    shape, parts = shape_of(x), []
    for axis, part in enumerate(cut):
        start, count, step = (part, 1, 1) if isinstance(part, int) else part
        if part != (0, shape[axis], 1):
            # The last of the elements may depend on the size's remainder, where the end does not.
            parts.append(
                (
                    start,
                    _END if step > 1 and start + count * step >= shape[axis] else start + count * step,
                    axis,
                    step,
                )
            )
    if parts:
        x = g.move("Slice", x, *map(integers, zip(*parts, strict=True)))
    dropped = [axis for axis, part in enumerate(cut) if isinstance(part, int)]
    return g.with_axes("Squeeze", x, dropped) if dropped else x


def _diagonal(g: Graph, x: Wire) -> Wire:
    *lead, size, _ = shape_of(x)
    return g.move(
        "Slice", g.reshape(x, [*lead, size * size]), *map(integers, ([0], [_END], [len(lead)], [size + 1]))
    )


def _positions(g: Graph, counts: Shape, steps: Shape) -> Wire:
    """Of shape `counts`: the sum of each index times its step."""
    total = integers(0)
    for count, step in zip(counts, steps, strict=True):
        along = g.add("Mul", g.count(count), integers(step))
        total = g.add("Add", g.with_axes("Unsqueeze", total, [-1]), along)
    return total


def _windows(g: Graph, x: Wire, size: Shape, stride: Shape, dilation: Shape) -> Wire:
    shape, rank = shape_of(x), len(size)
    lead = len(shape) - rank
    counts = windows.positions_in(shape[lead:], size, stride, dilation)
    for d in range(rank):
        x = g.move(
            "Gather", x, _positions(g, (counts[d], size[d]), (stride[d], dilation[d])), axis=lead + 2 * d
        )
    return _permute(
        g, x, (*range(lead), *range(lead, lead + 2 * rank, 2), *range(lead + 1, lead + 2 * rank, 2))
    )


def _pad(g: Graph, x: Wire, value: Wire, widths: windows.Widths) -> Wire:
    pads = integers([before for before, _ in widths] + [after for _, after in widths])
    return g.cast(g.move("Pad", wide(g, x), pads, wide(g, value)), x.dtype) if widths else x


def _stacked(g: Graph, indices: tuple[Wire, ...]) -> Wire:
    shape = broadcast("index", *map(shape_of, indices))
    columns = [
        g.with_axes("Unsqueeze", g.cast(_expand(g, each, shape), INT64), [len(shape)]) for each in indices
    ]
    return g.add("Concat", *columns, axis=len(shape))


def _index(g: Graph, x: Wire, *indices: Wire) -> Wire:
    return (
        g.move("Gather", x, indices[0]) if len(indices) == 1 else g.move("GatherND", x, _stacked(g, indices))
    )


def _scatter(g: Graph, base: Wire, values: Wire, *rest: Any) -> Wire:
    *indices, how = rest
    shape, depth = shape_of(base), len(indices)
    updates = _expand(g, values, move.indexed_shape(shape, indices))
    if how is False:
        return g.move("ScatterND", base, _stacked(g, tuple(indices)), updates)
    # onnxruntime's ScatterND shares positions among threads, which loses some of those that repeat.
    inner, rows = prod(shape[depth:]), broadcast("index", *map(shape_of, indices))
    steps = integers(dense(shape[:depth], INT64).strides)
    flat = g.with_axes("ReduceSum", g.add("Mul", _stacked(g, tuple(indices)), steps), [len(rows)], keepdims=0)
    places = g.expand(g.reshape(flat, [prod(rows), 1]), [prod(rows), inner])
    table, updates = g.reshape(base, [prod(shape[:depth]), inner]), g.reshape(updates, [prod(rows), inner])
    reduction = {True: "add", "prod": "mul", "amax": "max", "amin": "min"}[how]
    result = g.move("ScatterElements", wide(g, table), places, wide(g, updates), reduction=reduction)
    return g.reshape(g.cast(result, base.dtype), shape)


def _topk(g: Graph, x: Wire, dim: int, descending: bool, count: int) -> Wire:
    inputs = [wide(g, x), integers([count])]
    return g.add_many("TopK", inputs, [inputs[0].dtype, INT64], axis=dim, largest=int(descending))[1]


def _cumsum(g: Graph, x: Wire, dim: int, backwards: bool) -> Wire:
    return g.cast(g.move("CumSum", wide(g, x), integers(dim), reverse=int(backwards)), x.dtype)


def _searchsorted(g: Graph, rows: Wire, values: Wire, right: bool) -> Wire:
    each = g.with_axes("Unsqueeze", wide(g, values), [-1])
    row = g.with_axes("Unsqueeze", wide(g, rows), [-2]) if len(shape_of(rows)) > 1 else wide(g, rows)
    before = (
        g.add("Not", g.add("Greater", row, each, dtype=BOOL))
        if right
        else g.add("Less", row, each, dtype=BOOL)
    )
    return g.with_axes("ReduceSum", g.cast(before, INT64), [len(shape_of(values))], keepdims=0)


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "permute": _permute,
    "expand": _expand,
    "slice": _slice,
    "diagonal": _diagonal,
    "strided": lambda g, x, size, steps: g.move("Gather", x, _positions(g, size, steps)),
    "windows": _windows,
    "pad": _pad,
    "arange": lambda g, count, dtype: g.cast(g.count(count), dtype),
    "cat": lambda g, *rest: g.add("Concat", *rest[:-1], axis=rest[-1]),
    "index": _index,
    "index_put": _scatter,
    "index_fold": _scatter,
    "topk": _topk,
    "argsort": lambda g, x, dim, descending: _topk(g, x, dim, descending, shape_of(x)[dim]),
    "cumsum": _cumsum,
    "searchsorted": _searchsorted,
    "matmul": lambda g, a, b: g.cast(g.add("MatMul", wide(g, a), wide(g, b)), np.dtype(a.dtype)),
    "det": lambda g, a: g.add("Det", a),
}
