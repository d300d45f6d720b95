"""Ops that are a call to a whole algorithm."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from nbdl.base.dtypes import FLOATS
from nbdl.base.errors import error
from nbdl.ops.spec import FLOAT32, FLOAT64, INT64, Shape, Spec, dense
from nbdl.ops.table import Kind, Op
from nbdl.ops.views import flip_last

_PRODUCTS = [(1, 1, 1), (0, 3, 2), (3, 0, 2), (7, 13, 19), (20, 5, 35)]

matmul = Op(
    Kind.LIBRARY,
    "matmul(a, b)",
    rule=lambda a, b: dense((*a.shape[:-1], b.shape[-1]), a.dtype),
    kernel=np.matmul,
    grads=[lambda m, g, b: m.matmul(g, flip_last(m, b)), lambda m, g, a: m.matmul(flip_last(m, a), g)],
    samples=lambda s: [
        (s.array((*batch, rows, inner), dtype), s.array((*batch, inner, columns), dtype))
        for batch, dtype in [((), "float32"), ((2, 3), "float64"), ((), "int64")]
        for rows, inner, columns in _PRODUCTS
    ],
)
"""Both operands have two or more dimensions, and the same leading ones."""


def _check_linear(x: Any, weight: Any, *bias: Any) -> None:
    for other in (weight, *bias):
        if other.dtype != x.dtype:
            raise error(
                RuntimeError,
                f"linear: input and parameters must have the same dtype, but got {x.dtype} and {other.dtype}",
                f"convert the input with .to(nbdl.{other.dtype})",
                clue=("dtype", x.dtype),
            )
    if len(weight.shape) != 2:
        raise error(RuntimeError, f"linear: expected a 2-d weight, got one of shape {weight.shape}")
    outputs, inputs = weight.shape
    if x.shape[-1:] != (inputs,):
        clue: tuple[Any, ...] = ()
        if prod(x.shape[1:]) == inputs:
            fix = "flatten each sample first, with x.flatten(1)"
        elif len(x.shape) == 2 and x.shape[0] == inputs:
            fix = "put the samples in the first dimension, with x.T"
        elif x.shape:
            fix = f"make the layer with in_features={x.shape[-1]}, or give it {inputs} features"
            clue = "size", inputs, x.shape[-1]
        else:
            fix = "give the input a dimension, with x.unsqueeze(0)"
        raise error(
            RuntimeError,
            f"linear: an input of shape {x.shape} does not fit a weight of shape {weight.shape}: "
            f"expected {inputs} features in the last dimension, got {x.shape[-1] if x.shape else 'none'}",
            fix,
            clue=clue,
        )
    if bias and bias[0].shape not in ((outputs,), (1,), (), (1, outputs)):
        raise error(RuntimeError, f"linear: expected a bias of shape {(outputs,)}, got {bias[0].shape}")


def _rows(m: Any, x: Any) -> Any:
    return x if len(x.shape) == 2 else m.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))


def _unfold(m: Any, rows: Any, shape: Shape) -> Any:
    return rows if len(shape) == 2 else m.reshape(rows, (*shape[:-1], rows.shape[1]))


def _linear(m: Any, x: Any, weight: Any, *bias: Any) -> Any:
    rows = m.matmul(_rows(m, x), m.permute(weight, (1, 0)))
    return _unfold(m, m.add(rows, bias[0]) if bias else rows, x.shape)


linear = Op(
    Kind.COMPOSITE,
    "linear(x, weight, *bias)",
    rule=_check_linear,
    body=_linear,
    grads=[
        lambda m, g, weight: _unfold(m, m.matmul(_rows(m, g), weight), g.shape),
        lambda m, g, x: m.matmul(m.permute(_rows(m, g), (1, 0)), _rows(m, x)),
        lambda m, g: _rows(m, g),
    ],
    samples=lambda s: [
        (s.array((*batch, 13)), s.array((19, 13)), *[s.array((19,))] * bias)
        for batch in [(), (0,), (7,), (2, 5)]
        for bias in (0, 1)
    ],
)


def _cumsum(x: Any, dim: int, backwards: bool) -> Any:
    turn = (lambda a: np.flip(a, dim)) if backwards else (lambda a: a)
    totals = np.cumsum(turn(x), dim, FLOAT64 if x.dtype.kind in FLOATS else x.dtype)
    return np.array(turn(totals), x.dtype, order="C")


cumsum = Op(
    Kind.LIBRARY,
    "cumsum(x; dim, backwards)",
    rule=lambda x, dim, backwards: dense(x.shape, x.dtype),
    kernel=_cumsum,
    grads=[lambda m, g, dim, backwards: m.cumsum(g, dim, not backwards)],
    samples=lambda s: [(s.array(shape), len(shape) // 2, False) for shape in s.shapes if shape],
)


def _argsort(x: Any, dim: int, descending: bool) -> Any:
    if x.dtype.kind == "V":  # NumPy cannot order bfloat16's NaN
        x = x.astype(FLOAT32)
    if not descending:
        return np.argsort(x, dim, stable=True).astype(INT64, copy=False)
    # Reversing both before and after keeps equal elements in their first order.
    return x.shape[dim] - 1 - np.flip(_argsort(np.flip(x, dim), dim, False), dim)


def _argsort_rule(x: Spec, dim: int, descending: bool) -> Spec:
    return dense(x.shape, INT64)


argsort = Op(
    Kind.LIBRARY,
    "argsort(x; dim, descending)",
    rule=_argsort_rule,
    kernel=_argsort,
    samples=lambda s: [
        (s.array(shape, dtype), len(shape) // 2, descending)
        for shape in s.shapes
        if shape
        for dtype, descending in [("float32", False), ("int64", True)]
    ],
)


_WORTH_SELECTING = 256
"""In a shorter row, or for more than an eighth of one, sorting it all is as quick."""


def _first_sorted(x: Any, dim: int, descending: bool, count: int) -> Any:
    size = x.shape[dim]
    rows = np.moveaxis(x, dim, -1)
    if size >= _WORTH_SELECTING and 0 < 8 * count <= size and x.dtype.kind != "V":
        rank = size - count if descending else count - 1
        edge = np.partition(rows, rank, -1)[..., rank, None]
        chosen = ~(rows < edge) if descending else ~(rows > edge) & (rows == rows)
        # With a tie or a NaN at the edge, only the full order says which elements are in.
        if (np.count_nonzero(chosen, -1) == count).all():
            places = (np.flatnonzero(chosen) % size).reshape(*rows.shape[:-1], count)
            order = _argsort(np.take_along_axis(rows, places, -1), x.ndim - 1, descending)
            return np.moveaxis(np.take_along_axis(places, order, -1), -1, dim).astype(INT64, order="C")
    return np.moveaxis(_argsort(rows, x.ndim - 1, descending)[..., :count], -1, dim).copy()


topk = Op(
    Kind.LIBRARY,
    "topk(x; dim, descending, count)",
    rule=lambda x, dim, descending, count: dense((*x.shape[:dim], count, *x.shape[dim + 1 :]), INT64),
    kernel=_first_sorted,
    samples=lambda s: [
        (s.array((3, 5)), 1, True, 2),
        (s.array((300, 2)), 0, False, 9),
        (s.array((2, 300)), 1, True, 9),
        (s.array((2, 300), "int64"), 1, True, 9),
    ],
)
"""The first `count` positions that `argsort` gives."""
