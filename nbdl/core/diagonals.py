"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core.arguments import expect_rank, factory, named, of_tensor, of_tensor_
from nbdl.core.creation import Device, DType, adopt, arange, kind_of, new_shape, zeros
from nbdl.core.dispatch import apply
from nbdl.core.promotion import promote
from nbdl.core.rearranging import atleast_2d
from nbdl.core.tensors import Tensor, axis, method
from nbdl.ops import views

__all__ = [
    "block_diag", "diag", "diag_embed", "diagflat", "diagonal", "trace", "tril", "tril_indices", "triu",
    "triu_indices",
]  # fmt: skip


@of_tensor
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view without the two dimensions, and with their diagonal last. A positive `offset` is above it."""
    shape, offset = input._data.shape, operator.index(offset)
    dim1, dim2 = axis(dim1, shape), axis(dim2, shape)
    if dim1 == dim2:
        raise error(RuntimeError, f"diagonal: dim1 and dim2 are both dimension {dim1} of {shape}")
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(shape[dim1] - top, shape[dim2] - left), 0)
    square = input.movedim((dim1, dim2), (-2, -1))[..., top : top + count, left : left + count]
    return apply(views.diagonal, (square,))


@of_tensor
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros with the last dimension of `input` as their diagonals."""
    *batch, count = expect_rank("diag_embed", input, 1)._data.shape
    matrices = input.new_zeros(*batch, *[count + abs(offset)] * 2)
    diagonal(matrices, offset, -2, -1).copy_(input)
    return matrices.movedim((-2, -1), (dim1, dim2)).contiguous()


@of_tensor
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector as its diagonal, or a copy of a matrix's diagonal."""
    if expect_rank("diag", input, 1, 2).ndim == 1:
        return diag_embed(input, diagonal)
    return input.diagonal(diagonal).clone()


@of_tensor
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(input.reshape(-1), offset)


@of_tensor
def trace(input: Tensor) -> Tensor:
    return diagonal(expect_rank("trace", input, 2, 2)).sum()


@method
def fill_diagonal_(self: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again one row after it ends."""
    shape = expect_rank("fill_diagonal_", self, 2)._data.shape
    if len(shape) > 2 and len(set(shape)) > 1:
        raise error(
            RuntimeError, f"fill_diagonal_: expected a matrix or sizes that are all equal, got {shape}"
        )
    for top in range(0, shape[0], shape[1] + 1) if wrap else (0,):
        line = self[top:]
        while line.ndim > 1:
            line = diagonal(line)
        line.fill_(fill_value)
    return self


def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        return zeros(1, 0)
    blocks = promote("block_diag", *atleast_2d([expect_rank("block_diag", each, 0, 2) for each in tensors]))
    result = blocks[0].new_zeros([sum(block.size(d) for block in blocks) for d in (0, 1)])
    rest = result
    for block in blocks:
        rows, columns = block.shape
        rest[:rows, :columns] = block
        rest = rest[rows:, columns:]
    return result


def _offsets(name: str, input: Tensor) -> Tensor:
    rows, columns = expect_rank(name, input, 2)._data.shape[-2:]
    return arange(columns, device=input.device) - arange(rows, device=input.device).unsqueeze(1)


@of_tensor_
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_offsets("tril", input) > diagonal, 0)


@of_tensor_
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_offsets("triu", input) < diagonal, 0)


def _triangle(name: str, find: Callable[..., Any]) -> Callable[..., Tensor]:
    def function(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: DType = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        rows, columns = new_shape((row, col))
        places = np.array(find(rows, operator.index(offset), columns), kind_of(dtype, dtypes.int64))
        return adopt(places, requires_grad, device)

    return factory(named(name, function))


tril_indices, triu_indices = (
    _triangle("tril_indices", np.tril_indices),
    _triangle("triu_indices", np.triu_indices),
)
