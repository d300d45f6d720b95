"""Linear algebra. `nbdl.linalg` publishes its modules; here are the older names, which are methods too."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from nbdl.base.errors import unsupported
from nbdl.core.creation import eye
from nbdl.core.linalg import decompositions, elimination, functions, solving
from nbdl.core.linalg.elimination import lu_unpack
from nbdl.core.linalg.operands import matrices, stored
from nbdl.core.tensors import Tensor, method

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "det",
    "inverse",
    "logdet",
    "lu",
    "lu_unpack",
    "matrix_exp",
    "matrix_power",
    "pinverse",
    "qr",
    "slogdet",
    "svd",
    "triangular_solve",
]


class OldSVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@method
def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return solving.inv(input, out=out)


@method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return solving.pinv(input, rcond)


@method
def det(input: Tensor) -> Tensor:
    return functions.det(input)


@method
def slogdet(input: Tensor, *, out: Any = None) -> functions.SlogdetResult:
    return functions.slogdet(input, out=out)


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN if that is negative."""
    sign, size = functions.slogdet(input)
    return size.masked_fill(sign < 0, math.nan)


@method
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    return functions.matrix_power(input, n, out=out)


@method
def matrix_exp(input: Tensor) -> Tensor:
    return functions.matrix_exp(input)


@method
def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    return decompositions.cholesky(input, upper=upper, out=out)


@method
def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The `X` of `A @ X == input`, where `input2` is the Cholesky factor of `A`."""
    lower = matrices("cholesky_solve", input2, square=True).mT if upper else input2
    half = solving.solve_triangular(lower, input, upper=False)
    return solving.solve_triangular(lower.mT, half, upper=True, out=out)


@method
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    size = matrices("cholesky_inverse", input, square=True).shape[-1]
    return cholesky_solve(eye(size, dtype=input.dtype, device=input.device), input, upper, out=out)


class TriangularSolveResult(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@method
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    *,
    out: Any = None,
) -> TriangularSolveResult:
    """`linalg.solve_triangular`, with the right-hand side first."""
    system = matrices("triangular_solve", A, square=True).mT if transpose else A
    solution = solving.solve_triangular(system, input, upper=upper != transpose, unitriangular=unitriangular)
    return stored(out, TriangularSolveResult(solution, A.expand(*solution.shape[:-2], -1, -1).clone()))


@method
def qr(input: Tensor, some: bool = True, *, out: Any = None) -> decompositions.QRResult:
    return decompositions.qr(input, "reduced" if some else "complete", out=out)


@method
def svd(input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Any = None) -> OldSVDResult:
    """`linalg.svd`, but reduced by default, and with `V` in place of its transpose."""
    if compute_uv:
        u, s, vh = decompositions.svd(input, not some)
        return stored(out, OldSVDResult(u, s, vh.mT))
    s = decompositions.svdvals(input)
    u, v = (input.new_zeros((*input.shape[:-2], size, size)) for size in input.shape[-2:])
    return stored(out, OldSVDResult(u, s, v))


@method
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False, out: Any = None) -> tuple[Tensor, Tensor]:
    if get_infos:
        raise unsupported("lu", "get_infos", get_infos)
    return elimination.lu_factor(A, pivot=pivot, out=out)
