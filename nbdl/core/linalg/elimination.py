"""LU factors. NumPy has no such routine, so the elimination is made of ordinary ops, a column at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

from nbdl.base import dtypes
from nbdl.base.errors import error, unsupported
from nbdl.core.arithmetic import where
from nbdl.core.choosing import require
from nbdl.core.creation import arange, eye
from nbdl.core.linalg.operands import matrices, stored
from nbdl.core.shapes import cat
from nbdl.core.tensors import Tensor


class LUFactorResult(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LUResult(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _swapped(a: Tensor, row: int, other: Tensor) -> Tensor:
    rows = arange(a.shape[-2], device=a.device)
    order = where(rows == row, other, where(rows == other, row, rows))
    return a.gather(-2, order.unsqueeze(-1).expand(a.shape))


def _eliminated(name: str, a: Tensor, pivot: bool) -> LUFactorResult:
    if not pivot:
        raise unsupported(name, "pivot", pivot)
    rows, columns = (arange(size, device=a.device) for size in matrices(name, a).shape[-2:])
    pivots = [a.new_zeros((*a.shape[:-2], 0), dtype=dtypes.int64)]
    for k in range(min(a.shape[-2:])):
        pivots.append(a.detach()[..., k:, k].abs().argmax(-1, True) + k)
        a = _swapped(a, k, pivots[-1])
        corner, below = a[..., k : k + 1, k : k + 1], (rows > k).unsqueeze(-1)
        shares = a[..., k : k + 1] / where(corner == 0, 1, corner)
        a = where(below & (columns > k), a - shares * a[..., k : k + 1, :], a)
        a = where(below & (columns == k), shares, a)
    return LUFactorResult(a, (cat(pivots, -1) + 1).to(dtypes.int32))


def lu_factor(A: Tensor, *, pivot: bool = True, out: Any = None) -> LUFactorResult:
    """`L` and `U` in one matrix, and for each row the one that it was swapped with, counted from 1."""
    factors = _eliminated("lu_factor", A, pivot)
    diagonal = factors.LU.detach().diagonal(0, -2, -1)
    require(
        diagonal, diagonal != 0, RuntimeError, "linalg.lu_factor: the matrix is singular", "use linalg.lu"
    )
    return stored(out, factors)


def lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    unpack_data: bool = True,
    unpack_pivots: bool = True,
    *,
    out: Any = None,
) -> LUResult:
    """The three matrices that the results of `linalg.lu_factor` stand for."""
    *batch, height, width = matrices("lu_unpack", LU_data).shape
    rank, like = min(height, width), {"dtype": LU_data.dtype, "device": LU_data.device}
    order = lower = upper = LU_data.new_zeros(0)
    if unpack_pivots:
        if LU_pivots.shape != (*batch, rank) or LU_pivots.dtype is not dtypes.int32:
            got = f"{LU_pivots.dtype} of shape {tuple(LU_pivots.shape)}"
            raise error(
                RuntimeError, f"lu_unpack: expected int32 pivots of shape {(*batch, rank)}, got {got}"
            )
        order = eye(height, **like).expand(*batch, height, height)
        for k in reversed(range(rank)):
            order = _swapped(order, k, LU_pivots[..., k : k + 1].long() - 1)
    if unpack_data:
        lower, upper = LU_data[..., :rank].tril(-1) + eye(height, rank, **like), LU_data[..., :rank, :].triu()
    return stored(out, LUResult(order, lower, upper))


def lu(A: Tensor, *, pivot: bool = True, out: Any = None) -> LUResult:
    """A permutation `P`, a lower triangle `L` with ones on its diagonal, and `U`, with `P @ L @ U == A`."""
    return lu_unpack(*_eliminated("lu", A, pivot), out=out)
