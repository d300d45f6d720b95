"""Ops that make or rearrange elements, and `write`, the only op that changes memory."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.ops import memory, views
from nbdl.ops.spec import INT32, INT64, Shape, Spec, broadcast, dense
from nbdl.ops.table import Kind, Op, arrays

arange = Op(
    Kind.CREATE,
    "arange(; count, dtype)",
    rule=lambda count, dtype: dense((count,), dtype),
    kernel=lambda count, dtype: np.arange(count, dtype=dtype),
    samples=lambda s: [(count, dtype) for count in (0, 1, 37) for dtype in (INT32, INT64)],
)


fill = Op(
    Kind.COMPOSITE,
    "fill(x; to)",
    body=lambda m, x, to: m.copy(m.expand(x, to)),
    kernel=lambda x, to: memory.filled(x, to, x.dtype),
    grads=[lambda m, g: g],
    samples=lambda s: [(s.array(()), shape) for shape in s.shapes],
)


def _write(target: Any, source: Any) -> list[Any]:
    np.copyto(target, source)
    return []


write = Op(
    Kind.MOVE,
    "write(target, source)",
    rule=lambda target, source: [],
    kernel=_write,
)
"""Has an empty list of results. `source` has the target's dtype, and broadcasts to its shape."""


def _update(base: Any, source: Any, chain: views.Chain) -> Any:
    result = np.array(base, order="C")
    views.follow(arrays, result, chain)[...] = source
    return result


update = Op(
    Kind.MOVE,
    "update(base, source; chain)",
    rule=lambda base, source, chain: dense(base.shape, base.dtype),
    kernel=_update,
    grads=[
        lambda m, g, chain: m.update(g, m.constant(0, m.dtype(g)), chain),
        lambda m, g, chain: views.follow(m, g, chain),
    ],
    samples=lambda s: [
        (s.array(()), s.array(()), ()),
        (s.array((5, 23)), s.array((0, 23)), ((views.slice_, (((0, 0, 1),),)),)),
        (s.array((5, 23)), s.array((11,)), ((views.slice_, (((1, 3, 1), (0, 11, 2)),)),)),
        (s.array((5, 23)), s.array((5,)), ((views.permute, ((1, 0),)), (views.slice_, ((7,),)))),
    ],
)
"""A copy of `base` in which the part that `chain` leads to holds `source`."""


def _parts(m: Any, g: Any, shapes: list[Shape], dim: int) -> list[views.Cut]:
    whole = [(0, size, 1) for size in shapes[0][:dim]]
    starts = itertools.accumulate((shape[dim] for shape in shapes), initial=0)
    return [(*whole, (start, shape[dim], 1)) for start, shape in zip(starts, shapes, strict=False)]


def _joining(a: tuple[int, ...], b: tuple[int, ...]) -> str:
    """A way to join two shapes that do not fit, as the end of a fix."""
    if abs(len(a) - len(b)) == 1:
        return f", after giving the one of shape {min(a, b, key=len)} its missing dimension with unsqueeze"
    differing = [dim for dim, (m, n) in enumerate(zip(a, b, strict=False)) if m != n]
    if len(a) == len(b) and len(a) > 3 and differing and differing[0] > 1:
        return f", by padding or interpolating the smaller to {max(a[2:], b[2:])}"
    return f", or join them along dim={differing[0]}" if len(a) == len(b) and len(differing) == 1 else ""


def _cat_rule(*arguments: Any) -> Spec:
    *parts, dim = arguments
    first = parts[0].shape
    for position, part in enumerate(parts):
        shape = part.shape
        if len(shape) != len(first) or shape[:dim] != first[:dim] or shape[dim + 1 :] != first[dim + 1 :]:
            raise error(
                RuntimeError,
                f"cat: tensor 0 has shape {first} but tensor {position} has shape {shape}",
                f"make their sizes equal in every dimension but {dim}{_joining(first, shape)}",
            )
    return dense((*first[:dim], sum(part.shape[dim] for part in parts), *first[dim + 1 :]), parts[0].dtype)


cat = Op(
    Kind.MOVE,
    "cat(*parts; dim)",
    rule=_cat_rule,
    kernel=lambda *arguments: np.concatenate(arguments[:-1], arguments[-1]),
    grads=[lambda m, g, shared, position: m.slice(g, shared[position])],
    shared=_parts,
    samples=lambda s: [
        (s.array((0,)), 0),
        (s.array((3, 7)), s.array((3, 0)), s.array((3, 10)), 1),
        (s.array((1, 13)), s.array((4, 13)), 0),
    ],
)


# ---- positions held in tensors


def _out_of_range(position: int, size: int, dim: int, kind: type[Exception]) -> Exception:
    message = f"index {position} is out of bounds for dimension {dim} with size {size}"
    return error(
        kind,
        message,
        f"keep the indices from 0 to {size - 1}" if size else "",
        clue=("range", position, size),
    )


def _check_index(m: Any, index: Any, size: int, dim: int, from_end: bool, kind: type[Exception]) -> Any:
    inside = m.bitwise_and(m.ge(index, -size if from_end else 0), m.lt(index, size))
    index = m.check(index, inside, (_out_of_range, size, dim, kind))
    return m.where(m.lt(index, 0), m.add(index, size), index) if from_end else index


def _check_index_eagerly(index: Any, size: int, *details: Any) -> Any:
    if index.size and index.view(np.uint64).max() < size:  # read as unsigned, a negative one is huge
        return index.copy()
    return _check_index(arrays, index, size, *details)


check_index = Op(
    Kind.COMPOSITE,
    "check_index(index; size, dim, from_end, kind)",
    body=_check_index,
    kernel=_check_index_eagerly,
    samples=lambda s: [(np.asarray(s.indices(shape, 9) - 4), 5, 0, True, IndexError) for shape in s.shapes],
)
"""The int64 positions, all made to lie in [0, size), as `index` and `index_put` need them."""


def indexed_shape(shape: Shape, indices: Any) -> Shape:
    return broadcast("index", *(each.shape for each in indices)) + shape[len(indices) :]


def _index(x: Any, *indices: Any) -> Any:
    # `take` is the faster, but first copies all of an array that is not dense.
    if len(indices) == 1 and x.flags.c_contiguous:
        return x.take(indices[0], 0)
    picked = x[indices]
    return picked if indices[0].ndim else np.array(picked)


def _index_grad(m: Any, g: Any, shape: Shape, indices: list[Any]) -> Any:
    return m.index_put(m.expand(m.constant(0, m.dtype(g)), shape), g, *indices, True)


index = Op(
    Kind.MOVE,
    "index(x, *indices)",
    rule=lambda x, *indices: dense(indexed_shape(x.shape, indices), x.dtype),
    kernel=_index,
    grads=[_index_grad, None],
    samples=lambda s: [
        *[(s.array((5, 11)), s.indices(shape, 5)) for shape in s.shapes],
        (s.array((5, 3, 2)), s.indices((4, 1), 5), s.indices((9,), 3)),
        (s.array((5, 3)), s.indices((19,), 5), s.indices((19,), 3)),
    ],
)
"""`x[i, j, ...]`, for positions in the leading dimensions."""


def _index_put(base: Any, values: Any, *rest: Any) -> Any:
    result = np.array(base, order="C")
    if rest[-1]:
        np.add.at(result, rest[:-1], values)
    else:
        result[rest[:-1]] = values
    return result


def _put_grad(m: Any, g: Any, indices: list[Any], accumulate: bool) -> Any:
    return g if accumulate else m.index_put(g, m.constant(0, m.dtype(g)), *indices, False)


index_put = Op(
    Kind.MOVE,
    "index_put(base, values, *indices; accumulate)",
    rule=lambda base, *rest: dense(base.shape, base.dtype),
    kernel=_index_put,
    grads=[_put_grad, lambda m, g, indices: m.index(g, *indices), None],
    samples=lambda s: [
        (s.array((5, 11)), s.array((0, 11)), s.indices((0,), 5), False),
        (s.array((5, 11)), s.array(()), s.indices((), 5), False),
        (s.array((5, 11)), s.array((3, 11)), np.array([4, 0, 2]), False),
        (s.array((5, 11)), s.array((13, 11)), s.indices((13,), 5), True),
        (s.array((3, 2)), s.array((19,)), s.indices((19,), 3), s.indices((19,), 2), True),
    ],
)
"""A copy of `base` with `values` stored, or added, at the positions."""


_FOLDS = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _index_fold(base: Any, values: Any, *rest: Any) -> Any:
    result = np.array(base, order="C")
    _FOLDS[rest[-1]].at(result, rest[:-1], values)
    return result


def _fold_shares(m: Any, base: Any, values: Any, indices: list[Any], out: Any, how: str) -> tuple[Any, Any]:
    """The derivatives of the result by `base` and by `values`."""

    def counted(own: Any, theirs: Any) -> tuple[Any, Any, Any]:
        own, theirs = m.cast(own, m.dtype(base)), m.cast(theirs, m.dtype(base))
        return own, theirs, m.index_put(own, theirs, *indices, True)

    if how != "prod":
        own, theirs, ties = counted(m.eq(base, out), m.eq(values, m.index(out, *indices)))
        return m.div(own, ties), m.div(theirs, m.index(ties, *indices))
    # The product of the other factors, without dividing by zero.
    own, theirs, zeros = counted(m.eq(base, 0), m.eq(values, 0))
    base, values = m.add(base, own), m.add(values, theirs)
    product = m.index_fold(base, values, *indices, how)
    return (
        m.where(m.eq(zeros, own), m.div(product, base), 0),
        m.where(m.eq(m.index(zeros, *indices), theirs), m.div(m.index(product, *indices), values), 0),
    )


def _fold_grad(
    m: Any, g: Any, base: Any, values: Any, indices: Any, out: Any, how: str, position: int
) -> Any:
    share = _fold_shares(m, base, values, indices, out, how)[position]
    return m.mul(m.index(g, *indices) if position else g, share)


index_fold = Op(
    Kind.LIBRARY,
    "index_fold(base, values, *indices; how)",
    rule=lambda base, *rest: dense(base.shape, base.dtype),
    kernel=_index_fold,
    grads=[_fold_grad, _fold_grad, None],
    samples=lambda s: [(s.array((5, 3)), s.array((7, 3)), s.indices((7,), 5), how) for how in _FOLDS],
)
"""A copy of `base` combined with `values` at the positions, by "prod", "amax" or "amin"."""
