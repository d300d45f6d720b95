"""Operators that take indices. Those may be floats, and by default any out of range are clipped."""

from __future__ import annotations

import math
from typing import Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.dispatch import apply
from nbdl.mx._ops.attributes import DType, Shape
from nbdl.mx._ops.table import axis_of, constant, expect_shape, op
from nbdl.mx.base import MXNetError, dtype_of, expect_dense
from nbdl.nn import functional as F
from nbdl.ops.losses import clip_index


def whole(indices: Tensor) -> Tensor:
    return constant(indices).long()


def within(indices: Tensor, size: int, mode: str = "clip") -> Tensor:
    if mode == "clip":
        return apply(clip_index, (indices,), (size,))
    return whole(indices).remainder(size) if mode == "wrap" else whole(indices)


@op("take")
def take(
    a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Tensor:
    axis = axis_of(a, axis)
    return a[(*[slice(None)] * axis, within(indices, a.shape[axis], mode))]


@op("pick", "choose_element_0index")
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    axis, shape = axis_of(data, axis), data._data.shape
    rest = shape[:axis] + shape[axis + 1 :]
    if index.numel() != math.prod(rest):
        fix = "give one index for each row; for one-hot labels, a loss takes sparse_label=False"
        expect_shape("pick", "an index", index, rest, f"data of shape {shape}", fix)
    picked = data.gather(axis, within(index, shape[axis], mode).reshape(*rest[:axis], 1, *rest[axis:]))
    return picked if keepdims else picked.squeeze(axis)


@op("batch_take")
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    return pick(a.reshape(-1, a.shape[-1]), indices).reshape(indices.shape)


@op("one_hot")
def one_hot(
    indices: Tensor, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = "float32"
) -> Tensor:
    hit = whole(indices).unsqueeze(-1) == core.arange(depth, device=indices.device)
    kind = dtype_of(dtype)
    if (on_value, off_value) == (1, 0):
        return hit.to(kind)
    return core.where(hit, hit.new_full((), on_value, dtype=kind), hit.new_full((), off_value, dtype=kind))


@op("Embedding", fills=lambda _, attrs: {"weight": (attrs["input_dim"], attrs["output_dim"])})
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: DType = "float32",
    sparse_grad: bool = False,
) -> Tensor:
    expect_dense("row_sparse" if sparse_grad else None)
    expect_shape("Embedding", "a weight", weight, (input_dim, output_dim), "input_dim by output_dim")
    return F.embedding(within(data, input_dim), weight)


@op("gather_nd")
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    return data[whole(indices).unbind()]


@op("scatter_nd")
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    return data.new_zeros(shape).index_put(whole(indices).unbind(), data)


@op("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Shape) -> Tensor:
    if len(data) != len(shape):
        raise error(MXNetError, f"ravel_multi_index: shape {shape} needs {len(shape)} rows, got {len(data)}")
    flat = data[0]
    for size, row in zip(shape[1:], data[1:], strict=True):
        flat = flat * size + row
    return constant(flat)


@op("_unravel_index", "unravel_index")
def unravel_index(data: Tensor, *, shape: Shape) -> Tensor:
    rest, rows = whole(data), []
    for size in shape[:0:-1]:
        rows.append(rest % size)
        rest = rest // size
    return core.stack([rest, *rows[::-1]]).to(data.dtype)
