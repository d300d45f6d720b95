"""Factors of a matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core.dispatch import apply
from nbdl.core.linalg.operands import factors, matrices, stored
from nbdl.core.tensors import Tensor
from nbdl.ops import linalg as ops


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _cholesky(name: str, a: Tensor, upper: bool, strict: bool) -> Tensor:
    matrices(name, a, square=True)
    factor = apply(ops.cholesky, (a.mT if upper else a,), (strict,))
    return factor.mT.contiguous() if upper else factor


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The lower triangular `L` with `L @ L.mT == A`, or if `upper` its transpose."""
    return stored(out, _cholesky("cholesky", A, upper, True))


def cholesky_ex(
    A: Tensor, *, upper: bool = False, check_errors: bool = False, out: Any = None
) -> CholeskyResult:
    """`cholesky`, with `info` in place of an error: 0, or the order of the minor at which it failed."""
    factor = _cholesky("cholesky_ex", A, upper, bool(check_errors))
    size = A.shape[-1]
    failed = factor.detach().diagonal(0, -2, -1).isnan().sum(-1)
    info = ((size + 1 - failed) * (failed > 0)).to(dtypes.int32)
    return stored(out, CholeskyResult(factor, info))


def qr(A: Tensor, mode: str = "reduced", *, out: Any = None) -> QRResult:
    """Orthonormal columns `Q` and an upper triangular `R`. `Q` is square if "complete", and empty if "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise error(RuntimeError, f"linalg.qr: expected mode 'reduced', 'complete' or 'r', got {mode!r}")
    complete = mode == "complete"
    q, r = factors(ops.qr, matrices("qr", A), ops.qr_parts(A.shape, complete), complete)
    return stored(out, QRResult(A.new_empty(0) if mode == "r" else q, r))


def _no_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise error(RuntimeError, f"linalg.{name}: driver={driver!r} is for CUDA", "leave it out")


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Any = None) -> SVDResult:
    """`U @ diag(S) @ Vh == A`, with `S` falling."""
    _no_driver("svd", driver)
    full = bool(full_matrices)
    return stored(out, SVDResult(*factors(ops.svd, matrices("svd", A), ops.svd_parts(A.shape, full), full)))


def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, largest first."""
    _no_driver("svdvals", driver)
    return stored(out, apply(ops.svdvals, (matrices("svdvals", A),)))


def _lower(name: str, a: Tensor, triangle: str) -> Tensor:
    if triangle.upper() not in ("L", "U"):
        raise error(RuntimeError, f"linalg.{name}: expected UPLO 'L' or 'U', got {triangle!r}")
    matrices(name, a, square=True)
    return a if triangle.upper() == "L" else a.mT


def eigh(A: Tensor, UPLO: str = "L", *, out: Any = None) -> EighResult:
    """The rising eigenvalues of a symmetric matrix, of which one triangle is read, and their columns."""
    return stored(
        out, EighResult(*factors(ops.eigh, _lower("eigh", A, UPLO), ops.eigh_parts(tuple(A.shape))))
    )


def eigvalsh(A: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues of a symmetric matrix, smallest first."""
    return stored(out, apply(ops.eigvalsh, (_lower("eigvalsh", A, UPLO),)))
