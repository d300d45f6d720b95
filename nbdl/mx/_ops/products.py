"""Matrix products and `linalg`."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from nbdl import core, linalg
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.table import F, op
from nbdl.mx.base import MXNetError, expect_dense


def _turned(matrix: Tensor, turn: bool) -> Tensor:
    return matrix.transpose(-1, -2) if turn else matrix


def _mismatch(name: str, lhs: Tensor, rhs: Tensor, rule: str) -> Exception:
    message = f"{name}: shapes {tuple(lhs.shape)} and {tuple(rhs.shape)} do not fit: {rule}"
    return error(MXNetError, message, "check the order of the operands, and transpose_a and transpose_b")


@op("dot")
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: str | None = None,
) -> Tensor:
    expect_dense(forward_stype)
    a, b = lhs.movedim(0, -1) if transpose_a else lhs, rhs.movedim(-1, 0) if transpose_b else rhs
    if a.shape[-1] != b.shape[0]:
        raise _mismatch("dot", lhs, rhs, f"it sums over sizes {a.shape[-1]} and {b.shape[0]}")
    return a @ b if b.ndim <= 2 else core.tensordot(a, b, 1)


@op("batch_dot")
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: str | None = None,
) -> Tensor:
    expect_dense(forward_stype)
    if lhs.ndim < 3 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise _mismatch("batch_dot", lhs, rhs, "it takes matrices behind equal batch sizes")
    a, b = _turned(lhs, transpose_a), _turned(rhs, transpose_b)
    if a.shape[-1] != b.shape[-2]:
        raise _mismatch("batch_dot", lhs, rhs, f"it sums over sizes {a.shape[-1]} and {b.shape[-2]}")
    return a @ b


@op("khatri_rao")
def khatri_rao(*args: Tensor) -> Tensor:
    return reduce(lambda a, b: (a.unsqueeze(1) * b).flatten(0, 1), args)


def _linalg(name: str, **facts: Any) -> Callable[[F], F]:
    return op(f"_linalg_{name}", f"linalg_{name}", **facts)


@_linalg("gemm2")
def gemm2(
    A: Tensor,
    B: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Tensor:
    product = _turned(A.movedim(axis, -2), transpose_a) @ _turned(B.movedim(axis, -2), transpose_b)
    return (product if alpha == 1 else product * alpha).movedim(-2, axis)


@_linalg("gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Tensor:
    return gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis) + C * beta


@_linalg("syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1) -> Tensor:
    return _turned(A, transpose) @ _turned(A, not transpose) * alpha


@_linalg("trmm")
def trmm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    triangle = _turned(A.tril() if lower else A.triu(), transpose)
    return (B @ triangle if rightside else triangle @ B) * alpha


@_linalg("trsm")
def trsm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    return linalg.solve_triangular(
        _turned(A, transpose), B * alpha, upper=lower == transpose, left=not rightside
    )


@_linalg("potrf")
def potrf(A: Tensor) -> Tensor:
    return linalg.cholesky(A)


@_linalg("potri")
def potri(A: Tensor) -> Tensor:
    return core.cholesky_inverse(A)


@_linalg("inverse")
def inverse(A: Tensor) -> Tensor:
    return linalg.inv(A)


@_linalg("det", outputs=lambda _: ["output0"])
def det(A: Tensor) -> Tensor:
    return linalg.det(A)


@_linalg("slogdet", outputs=lambda _: 2)
def slogdet(A: Tensor) -> list[Tensor]:
    return list(linalg.slogdet(A))


@_linalg("sumlogdiag")
def sumlogdiag(A: Tensor) -> Tensor:
    return A.diagonal(0, -2, -1).log().sum(-1)


@_linalg("extractdiag")
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    return A.diagonal(offset, -2, -1)


@_linalg("makediag")
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    return A.diag_embed(offset)
