"""Arrays that start on a cache line. In NumPy's own, every other vector load straddles two."""

from __future__ import annotations

import math

import numpy as np

from nbdl.base.room import out_of_memory
from nbdl.ops.spec import Shape

CACHE_LINE = 64
_WORTH_ALIGNING = 4096
"""Elements. Finding an array's address costs more than smaller ones would gain."""


def aligned_bytes(size: int) -> np.ndarray:
    try:
        raw = np.empty(size + CACHE_LINE, np.uint8)
    except MemoryError:
        raise out_of_memory(size, "intermediate results") from None
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size]


def empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    count = math.prod(shape)
    if count < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    try:
        return aligned_bytes(count * dtype.itemsize).view(dtype).reshape(shape)
    except MemoryError:
        raise out_of_memory(count * dtype.itemsize, f"a tensor of shape {shape}, {dtype}") from None


def filled(value: object, shape: Shape, dtype: np.dtype) -> np.ndarray:
    array = empty(shape, dtype)
    array[...] = value
    return array
