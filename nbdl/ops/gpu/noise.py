"""Random numbers made on the GPU: each is a hash of its position and of one 64-bit key for the whole draw."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np

from nbdl.ops.spec import FLOAT32, FLOAT64, INT64

_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def words(key: int, count: int) -> Any:
    """The first `count` outputs of Steele, Lea and Flood's SplitMix64, seeded with `key`."""
    z = cupy.arange(1, count + 1, dtype=np.uint64)
    cupy.add(cupy.multiply(z, _STEP, z), np.uint64(key), z)
    for shift, factor in _ROUNDS:
        cupy.multiply(cupy.bitwise_xor(z, cupy.right_shift(z, np.uint64(shift)), z), np.uint64(factor), z)
    return cupy.bitwise_xor(z, cupy.right_shift(z, np.uint64(31)), z)


def uniform(key: int, count: int, dtype: np.dtype) -> Any:
    """In [0, 1), as float32 unless `dtype` is float64."""
    bits, dtype = (53, FLOAT64) if dtype.itemsize == 8 else (24, FLOAT32)
    values = cupy.right_shift(words(key, count), np.uint64(64 - bits)).astype(dtype)
    return cupy.multiply(values, dtype.type(2.0**-bits), values)


def normal(key: int, count: int, dtype: np.dtype) -> Any:
    """By Box and Muller's transform."""
    pairs = (count + 1) // 2
    both = uniform(key, 2 * pairs, dtype)
    number = both.dtype.type
    radius = cupy.sqrt(cupy.multiply(cupy.log1p(cupy.negative(both[:pairs])), number(-2)))
    angle = cupy.multiply(both[pairs:], number(math.tau))
    cupy.multiply(radius, cupy.cos(angle), both[:pairs])
    cupy.multiply(radius, cupy.sin(angle), both[pairs:])
    return both[:count]


def integers(key: int, count: int, low: int, high: int) -> Any:
    values = words(key, count)
    if high - low < 2**64:
        values = cupy.remainder(values, np.uint64(high - low))
    return cupy.add(values, np.uint64(low % 2**64)).view(INT64)


def permutation(key: int, count: int) -> Any:
    return cupy.argsort(words(key, count)) if count else cupy.empty((0,), INT64)
