"""Inverses, solutions and ranks."""

from __future__ import annotations

from typing import NamedTuple

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core.arithmetic import maximum
from nbdl.core.creation import eye
from nbdl.core.dispatch import apply, scalar
from nbdl.core.linalg.decompositions import eigvalsh, svdvals
from nbdl.core.linalg.operands import matrices, stored, system
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.ops import linalg as ops
from nbdl.ops.spec import FLOAT64

Tolerance = float | Tensor | None


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse. To apply it to something, `solve` is quicker and more exact."""
    return stored(out, apply(ops.inv, (matrices("inv", A, square=True),), (True,)))


def _are_vectors(name: str, a: Tensor, b: Tensor) -> bool:
    return expect_tensor(f"linalg.{name}", b).ndim == 1 or b.shape == a.shape[:-1]


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """The `X` of `A @ X == B`, or unless `left` of `X @ A == B`. `B` may be a vector, or a batch of them."""
    vectors = _are_vectors("solve", matrices("solve", A, square=True), B)
    if vectors and not left:
        raise error(RuntimeError, "linalg.solve: left=False takes no vector for B", "use B.unsqueeze(-2)")
    x = apply(ops.solve, system("solve", A, B.unsqueeze(-1) if vectors else B, left))
    return stored(out, x.squeeze(-1) if vectors else x if left else x.mT)


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve` that reads one triangle of `A`, and if `unitriangular` takes the diagonal for ones."""
    name = "solve_triangular"
    matrices(name, A, square=True)
    if unitriangular:
        A = A.masked_fill(eye(A.shape[-1], dtype=dtypes.bool_, device=A.device), 1)
    x = apply(ops.solve_triangular, system(name, A, B, left), (bool(upper) == bool(left),))
    return stored(out, x if left else x.mT)


def _tolerances(a: Tensor, atol: Tolerance, rtol: Tolerance) -> list[Tensor]:
    """The absolute and the relative bound, up to which a singular value counts as zero."""
    if rtol is None:
        rtol = dtypes.finfo(a.dtype).eps * max(a.shape[-2:])
        rtol = rtol if atol is None else (atol <= 0) * rtol
    return [
        each.detach().double().expand(a.shape[:-2]) if isinstance(each, Tensor) else scalar(each, FLOAT64)
        for each in (0.0 if atol is None else atol, rtol)
    ]


def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """The pseudo-inverse. `rcond` is NumPy's name for `rtol`."""
    if rcond is not None and (atol is not None or rtol is not None):
        raise error(TypeError, "linalg.pinv: give either rcond, or atol and rtol")
    matrices("pinv", A, square=hermitian)
    if hermitian:  # the values of the lower triangle, and the gradient of a whole matrix
        A = A + (A.tril(-1).mT - A.triu(1)).detach()
    return stored(out, apply(ops.pinv, (A, *_tolerances(A, atol, rtol if rcond is None else rcond))))


def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """How many singular values lie above the tolerances. `tol` is NumPy's name for `atol`."""
    if tol is not None:
        if atol is not None or rtol is not None:
            raise error(TypeError, "linalg.matrix_rank: give either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    A = matrices("matrix_rank", A, square=hermitian).detach()
    values = (eigvalsh(A).abs() if hermitian else svdvals(A)).double()
    absolute, relative = (each.unsqueeze(-1) for each in _tolerances(A, atol, rtol))
    largest = values.amax(-1, True) if values.shape[-1] else values
    return stored(out, (values > maximum(absolute, relative * largest)).sum(-1))


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LstsqResult:
    """The shortest `X` that makes `A @ X - B` least. `driver` says which of the other results are filled."""
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        message = f"linalg.lstsq: expected driver 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}"
        raise error(RuntimeError, message)
    vectors = _are_vectors("lstsq", matrices("lstsq", A), B)
    a, b = system("lstsq", A, B.unsqueeze(-1) if vectors else B)
    rows, columns = a.shape[-2:]
    eps = dtypes.finfo(a.dtype).eps
    rcond = (
        0.0
        if driver == "gels"
        else eps * max(rows, columns)
        if rcond is None
        else eps
        if rcond < 0
        else rcond
    )
    # In float32, the product with a pseudo-inverse would lose digits that a solver keeps.
    x = (pinv(a.double(), rtol=rcond) @ b.double()).to(a.dtype)
    rank = a.new_empty(0, dtype=dtypes.int64) if driver == "gels" else matrix_rank(a.double(), rtol=rcond)
    determined = rows > columns and driver != "gelsy" and (driver == "gels" or bool((rank == columns).all()))
    return LstsqResult(
        x.squeeze(-1) if vectors else x,
        (a @ x - b).square().sum(-2) if determined else a.new_empty(0),
        rank,
        svdvals(a.detach()) if driver in ("gelsd", "gelss") else a.new_empty(0),
    )
