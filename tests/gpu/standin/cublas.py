"""cuBLAS's general product, from bare pointers and column by column, as its manual defines it."""

import ctypes

import numpy as np

from tests.gpu.standin.machine import machine
from tests.gpu.standin.memory import pointer_at

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77

__all__ = [*(name for name in dir() if name.startswith("CUBLAS_")), "gemmEx", "gemmStridedBatchedEx"]

_NAMES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}
_SUPPORTED = {
    CUBLAS_COMPUTE_32F: {(0, 0), (2, 0), (2, 2), (14, 0), (14, 14)},
    CUBLAS_COMPUTE_32F_FAST_TF32: {(0, 0)},
    CUBLAS_COMPUTE_64F: {(1, 1)},
}
"""By the type of computation: pairs of the factors' type and the result's."""


def _matrices(address, code, turned, rows, columns, lead, stride, count):
    stored = (columns, rows) if turned else (rows, columns)
    assert turned in (0, 1) and lead >= max(1, stored[0]) and stride >= 0, "CUBLAS_STATUS_INVALID_VALUE"
    size = (dtype := np.dtype(_NAMES[code])).itemsize
    stack = pointer_at(address)._as((count, *stored), dtype, (stride * size, size, lead * size))
    return stack.swapaxes(1, 2) if turned else stack


def _as_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta,
    C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    if machine.current.captured is not None:
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    assert handle == 1 + machine.current.device, "the handle is another GPU's"
    assert Atype == Btype and (Atype, Ctype) in _SUPPORTED[computeType], "CUBLAS_STATUS_NOT_SUPPORTED"
    assert Atype != 14 or int(machine.capability) >= 80, "CUBLAS_STATUS_NOT_SUPPORTED"
    assert algo == CUBLAS_GEMM_DEFAULT and min(m, n, k, batchCount) > 0
    number = ctypes.c_double if computeType == CUBLAS_COMPUTE_64F else ctypes.c_float
    alpha, beta = number.from_address(alpha).value, number.from_address(beta).value
    a = _matrices(A, Atype, transa, m, k, lda, strideA, batchCount).astype(number)
    b = _matrices(B, Btype, transb, k, n, ldb, strideB, batchCount).astype(number)
    c = _matrices(C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC, batchCount)
    if computeType == CUBLAS_COMPUTE_32F_FAST_TF32:
        a, b = _as_tf32(a), _as_tf32(b)
    machine.counts.update(launches=1, products=1)
    machine.products.append((_NAMES[Atype], computeType))
    with np.errstate(all="ignore"):
        c[...] = alpha * (a @ b) + (beta * c if beta else 0)


def gemmEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, computeType,
    algo,
):  # fmt: skip
    factors = (A, Atype, lda, 0, B, Btype, ldb, 0)
    gemmStridedBatchedEx(
        handle, transa, transb, m, n, k, alpha, *factors, beta, C, Ctype, ldc, 0, 1, computeType, algo
    )
