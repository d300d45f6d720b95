"""Matrix products on cuBLAS.

It is called directly, because `cupy.matmul` copies a batch that is transposed, and knows neither TF32 nor
bfloat16 for one.
"""

from __future__ import annotations

import functools
from math import prod
from typing import Any

import cupy
import numpy as np

from nbdl.base import gpu
from nbdl.base.dtypes import FLOATS
from nbdl.base.settings import settings
from nbdl.ops import library
from nbdl.ops.gpu.backend import filled, kernel
from nbdl.ops.spec import FLOAT32, FLOAT64

_TYPES = {
    "float16": cupy.cuda.runtime.CUDA_R_16F,
    "bfloat16": cupy.cuda.runtime.CUDA_R_16BF,
    "float32": cupy.cuda.runtime.CUDA_R_32F,
    "float64": cupy.cuda.runtime.CUDA_R_64F,
}
_ONE_AND_ZERO = {dtype: np.array([1, 0], dtype) for dtype in (FLOAT32, FLOAT64)}


@functools.cache
def _is_ampere_or_later(index: int) -> bool:
    """Whether the GPU multiplies bfloat16 and TF32."""
    return int(cupy.cuda.Device(index).compute_capability) >= 80


def _operand(x: Any) -> tuple[Any, int, int, int]:
    """A stack of matrices as cuBLAS reads their transposes: array, operation, leading and batch stride."""
    cublas = cupy.cuda.cublas
    _, rows, columns = x.shape
    batch, down, across = (step // x.dtype.itemsize for step in x.strides)
    if batch >= 0 and (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return x, cublas.CUBLAS_OP_N, down if rows > 1 else columns, batch
    if batch >= 0 and (down == 1 or rows == 1) and across >= rows:
        return x, cublas.CUBLAS_OP_T, across, batch
    return x.copy(), cublas.CUBLAS_OP_N, columns, rows * columns


@kernel(library.matmul)
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """Of 16-bit floats, the product is float32. `out` is dense, and only for floats that are not empty."""
    *batch, rows, depth = a.shape
    count, columns = prod(batch), b.shape[-1]
    shape, floating = (*batch, rows, columns), a.dtype.kind in FLOATS
    dtype = FLOAT32 if floating and a.dtype.itemsize == 2 else a.dtype
    if not a.size or not b.size:
        return filled(0, shape, dtype)
    if not floating:
        return cupy.matmul(a, b)
    modern = _is_ampere_or_later(gpu.current())
    if a.dtype.kind == "V" and not modern:
        a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    cublas, given, made = cupy.cuda.cublas, _TYPES[a.dtype.name], _TYPES[dtype.name]
    compute = cublas.CUBLAS_COMPUTE_64F if dtype == FLOAT64 else cublas.CUBLAS_COMPUTE_32F
    if a.dtype == FLOAT32 and settings.tf32 and modern:
        compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32
    a, turn_a, lead_a, step_a = _operand(a.reshape(count, rows, depth))
    b, turn_b, lead_b, step_b = _operand(b.reshape(count, depth, columns))
    out, handle = cupy.empty(shape, dtype) if out is None else out, cupy.cuda.device.get_cublas_handle()
    one = _ONE_AND_ZERO[dtype].ctypes.data
    zero = one + dtype.itemsize
    # cuBLAS reads columns where we store rows, so it is asked for the transpose: bᵀ aᵀ.
    if count == 1:
        cublas.gemmEx(
            handle, turn_b, turn_a, columns, rows, depth, one,
            b.data.ptr, given, lead_b, a.data.ptr, given, lead_a, zero, out.data.ptr, made, columns,
            compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
    else:
        cublas.gemmStridedBatchedEx(
            handle, turn_b, turn_a, columns, rows, depth, one,
            b.data.ptr, given, lead_b, step_b, a.data.ptr, given, lead_a, step_a, zero,
            out.data.ptr, made, columns, rows * columns, count, compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
    return out
