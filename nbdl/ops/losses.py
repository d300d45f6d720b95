"""Losses that need a formula of their own, for speed or to stay finite at the extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.ops.elementwise import pointwise
from nbdl.ops.spec import INT64
from nbdl.ops.table import Kind, Op, arrays


def _bad_label(label: int, classes: int, kind: type[Exception]) -> Exception:
    return error(
        kind,
        f"Target {label} is out of bounds: with {classes} classes, labels run from 0 to {classes - 1}",
        "number the labels from 0"
        if label < 0
        else f"number the labels from 0, or output {label + 1} classes",
        clue=("range", label, classes),
    )


def _check_labels(m: Any, labels: Any, classes: int, ignored: int, kind: type[Exception]) -> Any:
    safe = m.where(m.eq(labels, ignored), 0, labels)
    return m.check(safe, m.bitwise_and(m.ge(safe, 0), m.lt(safe, classes)), (_bad_label, classes, kind))


check_labels = Op(
    Kind.COMPOSITE,
    "check_labels(labels; classes, ignored, kind)",
    body=_check_labels,
    samples=lambda s: [(s.indices(shape, 6), 5, 5, IndexError) for shape in s.shapes],
)
"""The labels, all in [0, classes), with 0 in place of the ignored one."""


def _bad_row(number: int, rows: int) -> Exception:
    return error(
        IndexError,
        f"embedding: index {number} is out of range: a table of {rows} rows takes 0 to {rows - 1}",
        "number the tokens from 0" if number < 0 else f"make the table with at least {number + 1} rows",
        clue=("range", number, rows),
    )


check_rows = Op(
    Kind.COMPOSITE,
    "check_rows(numbers; rows)",
    body=lambda m, numbers, rows: m.check(
        numbers, m.bitwise_and(m.ge(numbers, 0), m.lt(numbers, rows)), (_bad_row, rows)
    ),
    samples=lambda s: [(s.indices(shape, 5), 5) for shape in s.shapes],
)
"""The int64 numbers, which all name a row of an embedding table."""


clip_index = Op(
    Kind.COMPOSITE,
    "clip_index(x; size)",
    body=lambda m, x, size: m.clamp_max(m.clamp_min(m.cast(x, INT64), 0), size - 1),
    samples=lambda s: [(s.indices(shape, 9), 5) for shape in s.shapes],
)
"""Numbers of any dtype as int64 positions below `size`, which is how MXNet reads labels and indices."""


def _bad_variance(value: float) -> Exception:
    message = f"gaussian_nll_loss: a variance cannot be negative, got {value}"
    return error(ValueError, message, "pass the model's output through softplus or exp")


check_variances = Op(
    Kind.COMPOSITE,
    "check_variances(x)",
    body=lambda m, x: m.check(x, m.bitwise_not(m.lt(x, 0)), (_bad_variance,)),
    samples=lambda s: [(s.indices(shape, 5),) for shape in s.shapes],
)
"""`x`, of which none is negative."""


def _cross_entropy(m: Any, x: Any, labels: Any, ignored: int, reduction: str) -> tuple[Any, ...]:
    rows, classes = x.shape
    picked = m.index(x, m.arange(rows, INT64), m.check_labels(labels, classes, ignored, IndexError))
    top = m.amax(x, (1,), True)
    weights = m.exp(m.sub(x, top))
    totals = m.sum(weights, (1,), False)
    counted = m.ne(labels, ignored)
    each = m.where(counted, m.sub(m.log(totals), m.sub(picked, m.reshape(top, (rows,)))), 0)
    count = m.sum(m.cast(counted, m.dtype(x)), (0,), False)
    loss = each if reduction == "none" else m.sum(each, (0,), False)
    return m.div(loss, count) if reduction == "mean" else loss, weights, totals, count


def _cross_entropy_eagerly(x: Any, labels: Any, ignored: int, reduction: str) -> tuple[Any, ...]:
    """The usual case in a third of the NumPy calls. Read as unsigned, a negative label is huge."""
    rows, classes = x.shape
    usual = rows and reduction == "mean" and not 0 <= ignored < classes
    if not usual or np.maximum.reduce(labels.view(np.uint64)) >= classes:
        return _cross_entropy(arrays, x, labels, ignored, reduction)
    weights = np.subtract(x, np.maximum.reduce(x, 1, keepdims=True), order="C")
    picked = weights[np.arange(rows), labels]
    totals, count = np.add.reduce(np.exp(weights, weights), 1), x.dtype.type(rows)
    return np.add.reduce(np.log(totals) - picked) / count, weights, totals, count


def _cross_entropy_grad(
    m: Any, g: Any, labels: Any, weights: Any, totals: Any, count: Any, ignored: int, reduction: str
) -> Any:
    rows, classes = weights.shape
    scale = m.where(m.ne(labels, ignored), m.div(g, count) if reduction == "mean" else g, 0)
    chosen = m.eq(m.arange(classes, INT64), m.reshape(labels, (rows, 1)))
    spread = m.mul(weights, m.reshape(m.div(scale, totals), (rows, 1)))
    return m.sub(spread, m.where(chosen, m.reshape(scale, (rows, 1)), 0))


cross_entropy = Op(
    Kind.COMPOSITE,
    "cross_entropy(x, labels; ignored, reduction)",
    body=_cross_entropy,
    kernel=_cross_entropy_eagerly,
    residuals=["weights", "totals", "count"],
    recompute=True,
    grads=[_cross_entropy_grad, None],
    samples=lambda s: [
        (s.array((rows, classes)), s.indices((rows,), classes), ignored, reduction)
        for rows, classes in [(0, 3), (1, 1), (13, 10), (5, 37)]
        for reduction, ignored in [("none", 2), ("sum", 2), ("mean", 2), ("mean", -100)]
    ],
)
"""Of logits (samples, classes) and int64 labels (samples,)."""

bce_with_logits = pointwise(
    "bce_with_logits(x, target)",
    lambda m, x, target: m.sub(m.mul(m.sub(1, target), x), m.logsigmoid(x)),
    lambda m, g, x, target: m.mul(g, m.sub(m.sigmoid(x), target)),
    lambda m, g, x: m.mul(g, m.neg(x)),
)


def _bad_probability(value: float, role: str) -> Exception:
    fix = (
        "give logits to binary_cross_entropy_with_logits instead"
        if role == "input"
        else "scale the targets to 0 to 1"
    )
    return error(
        RuntimeError,
        f"binary_cross_entropy: every element of {role} must be between 0 and 1, got {value:g}",
        fix if value == value else "find the op that made the first NaN, with nbdl.watch()",
        clue=("values", int(role == "target")),
    )


def _probability(m: Any, x: Any, role: str) -> Any:
    return m.check(x, m.bitwise_and(m.ge(x, 0), m.le(x, 1)), (_bad_probability, role))


def _bce(m: Any, x: Any, target: Any) -> Any:
    x, target = _probability(m, x, "input"), _probability(m, target, "target")
    hit, miss = m.maximum(m.log(x), -100), m.maximum(m.log1p(m.neg(x)), -100)
    return m.sub(m.mul(m.sub(target, 1), miss), m.mul(target, hit))


bce = pointwise(
    "bce(x, target)",
    _bce,
    lambda m, g, x, target: m.div(m.mul(g, m.sub(x, target)), m.clamp_min(m.mul(m.sub(1, x), x), 1e-12)),
    lambda m, g, x: m.mul(g, m.sub(m.log1p(m.neg(x)), m.log(x))),
    domain="unit",
)


def _xlogy(m: Any, a: Any, b: Any) -> Any:
    return m.where(m.bitwise_and(m.eq(a, 0), m.eq(b, b)), 0, m.mul(a, m.log(b)))


xlogy = pointwise(
    "xlogy(a, b)",
    _xlogy,
    lambda m, g, a, b: m.where(m.bitwise_and(m.eq(a, 0), m.le(b, 0)), 0, m.xlogy(g, b)),
    lambda m, g, a, b: m.div(m.mul(g, a), b),
    domain="positive",
)
