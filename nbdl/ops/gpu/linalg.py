"""Linear algebra on cuSOLVER and cuBLAS.

They report a failure as a bare number. Only then is the matrix handed to the CPU's kernel, which says which
one of a batch failed and why.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import cupy
import cupyx
import numpy as np
from cupyx.scipy import linalg as cupy_linalg

from nbdl.base import gpu
from nbdl.ops import linalg
from nbdl.ops.gpu.backend import filled, kernel, placed
from nbdl.ops.gpu.products import matmul
from nbdl.ops.spec import FLOAT64, INT64
from nbdl.ops.table import Op

Kernel = Callable[..., Any]


def _solver(op: Op, finite: bool = False) -> Callable[[Kernel], Kernel]:
    """Register a kernel, which is never given an empty matrix or batch, nor with `finite` a NaN or inf."""

    def register(function: Kernel) -> Kernel:
        @kernel(op)
        def run(*arguments: Any) -> Any:
            arrays, attrs = arguments[: len(op.inputs)], arguments[len(op.inputs) :]
            if all(each.size for each in arrays) and not (finite and not _is_finite(arrays[0])):
                try:
                    with cupyx.errstate(linalg="raise"):
                        return function(*arguments)
                except np.linalg.LinAlgError:
                    pass
            return gpu.upload(np.asarray(op.kernel(*map(gpu.download, arrays), *attrs)), gpu.current())

        return function

    return register


def _is_finite(a: Any) -> bool:
    return bool(gpu.download(cupy.isfinite(a).all()))


def _packed(a: Any, parts: Any) -> Any:
    batch = a.shape[:-2]
    return cupy.concatenate([x.reshape(*batch, prod(x.shape[len(batch) :])) for x in parts], len(batch))


def _diagonal(size: int) -> Any:
    places = cupy.arange(size, dtype=INT64)
    return cupy.equal(places[:, None], places)


_solver(linalg.inv)(lambda a, strict: cupy.linalg.inv(a))
_solver(linalg.solve)(cupy.linalg.solve)
_solver(linalg.solve_triangular)(lambda a, b, upper: cupy_linalg.solve_triangular(a, b, lower=not upper))
_solver(linalg.cholesky, finite=True)(lambda a, strict: cupy.linalg.cholesky(a))
_solver(linalg.qr)(lambda a, complete: _packed(a, cupy.linalg.qr(a, "complete" if complete else "reduced")))
_solver(linalg.svd, finite=True)(lambda a, full: _packed(a, cupy.linalg.svd(a, full)))
_solver(linalg.svdvals, finite=True)(lambda a: cupy.linalg.svd(a, False, False))
_solver(linalg.eigh, finite=True)(lambda a: _packed(a, cupy.linalg.eigh(a)))
_solver(linalg.eigvalsh, finite=True)(cupy.linalg.eigvalsh)
_solver(linalg.slogdet)(lambda a: _packed(a, cupy.linalg.slogdet(a)))


@_solver(linalg.det)
def _det(a: Any) -> Any:
    return cupy.linalg.det(a.astype(FLOAT64)).astype(a.dtype)  # CuPy goes through the logarithm


@_solver(linalg.cofactors, finite=True)
def _cofactors(a: Any) -> Any:
    u, s, vh = cupy.linalg.svd(a.astype(FLOAT64))
    others = cupy.where(_diagonal(a.shape[-1]), np.float64(1), s[..., None, :]).prod(a.ndim - 1)
    sign = _det(matmul(u, vh))[..., None, None]
    return cupy.multiply(matmul(cupy.multiply(u, others[..., None, :]), vh), sign).astype(a.dtype)


@_solver(linalg.pinv, finite=True)
def _pinv(a: Any, atol: Any, rtol: Any) -> Any:
    u, s, vh = cupy.linalg.svd(a.astype(FLOAT64), False)
    atol, rtol = (each.astype(FLOAT64)[..., None] for each in (atol, rtol))
    kept = cupy.greater(s, cupy.maximum(atol, cupy.multiply(rtol, s[..., :1])))
    scale = cupy.where(kept, cupy.true_divide(np.float64(1), s), np.float64(0))
    return matmul(cupy.multiply(u, scale[..., None, :]), vh).swapaxes(-1, -2).astype(a.dtype, order="C")


@_solver(linalg.matrix_exp, finite=True)
def _matrix_exp(a: Any) -> Any:
    """As on the CPU. It waits for the norms, which say how often to square."""
    x, identity = a.astype(FLOAT64), _diagonal(a.shape[-1]).astype(FLOAT64)
    norms = cupy.absolute(x).sum(a.ndim - 2, keepdims=True).max(a.ndim - 1, keepdims=True)
    halvings = np.maximum(np.frexp(gpu.download(norms))[1], 0)
    x, total = (
        cupy.multiply(x, placed(np.ldexp(1.0, -halvings))),
        cupy.add(filled(0, a.shape, FLOAT64), identity),
    )
    for k in range(18 if a.dtype == FLOAT64 else 13, 0, -1):
        total = cupy.add(identity, cupy.true_divide(matmul(x, total), np.float64(k)))
    for done in range(halvings.max()):
        total = cupy.where(placed(halvings > done), matmul(total, total), total)
    return total.astype(a.dtype)
