"""The doctor's and the inspector's statistics. Each is reduced on the GPU, and waits for it once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from nbdl.base import gpu
from nbdl.ops.spec import FLOAT32, FLOAT64, INT64

_ZERO, _INFINITY = np.float64(0), np.float64(np.inf)


def _beside(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(array: Any, *more: Any) -> Any:
        with gpu.beside(array):
            return function(array, *more)

    return wrapper


def _plain(array: Any) -> Any:
    return array.astype(FLOAT32) if array.dtype.itemsize == 2 else array


def _wide(array: Any) -> Any:
    return _plain(array).astype(FLOAT64, order="C").reshape(-1)


def _fetch(*numbers: Any) -> list[float]:
    return gpu.download(cupy.concatenate([each.astype(FLOAT64).reshape(1) for each in numbers])).tolist()


def finite(arrays: Sequence[Any]) -> list[bool]:
    """Of float arrays that are not empty, and are on one GPU."""
    with gpu.beside(arrays[0]):
        return gpu.download(
            cupy.concatenate([cupy.isfinite(_plain(x)).all().reshape(1) for x in arrays])
        ).tolist()


@_beside
def norm(array: Any, less: Any = None) -> float:
    """Of the array, or of its difference from another."""
    if not array.size:
        return 0.0
    flat = _wide(array) if less is None else cupy.subtract(_wide(array), _wide(less))
    largest = cupy.absolute(flat).max()
    cupy.true_divide(flat, largest, flat)
    size, squares = _fetch(largest, cupy.multiply(flat, flat, flat).sum())
    return size * math.sqrt(squares) if 0 < size < math.inf else size


class Totals(NamedTuple):
    nans: float
    finite: float
    zeros: float
    low: float
    high: float
    mean: float
    std: float
    """The last four are of the finite elements."""


@_beside
def totals(array: Any) -> Totals:
    """Of an array that is not empty."""
    flat = _wide(array)
    good = cupy.isfinite(flat)
    count = good.sum(None, FLOAT64)
    low, high = cupy.where(good, flat, _INFINITY).min(), cupy.where(good, flat, -_INFINITY).max()
    unit = cupy.maximum(cupy.maximum(cupy.negative(low), high), np.float64(1e-300))
    scaled = cupy.where(good, cupy.true_divide(flat, unit), _ZERO)
    mean = cupy.true_divide(scaled.sum(), count)
    gaps = cupy.where(good, cupy.subtract(scaled, mean), _ZERO)
    spread = cupy.sqrt(cupy.true_divide(cupy.multiply(gaps, gaps, gaps).sum(), count))
    nans, zeros = cupy.isnan(flat).sum(None, INT64), cupy.equal(flat, _ZERO).sum(None, INT64)
    return Totals(
        *_fetch(nans, count, zeros, low, high, cupy.multiply(mean, unit), cupy.multiply(spread, unit))
    )


@_beside
def spaced(array: Any, step: int, count: int) -> np.ndarray:
    """`count` elements that lie `step` apart, going round at the end."""
    places = cupy.remainder(
        cupy.multiply(cupy.arange(count, dtype=INT64), np.int64(step)), np.int64(array.size)
    )
    return gpu.download(gpu.bits(array).reshape(-1)[places]).view(array.dtype)


@_beside
def any_along(array: Any, dims: tuple[int, ...] | None) -> np.ndarray:
    plain = _plain(array)
    return gpu.download(cupy.not_equal(plain, plain.dtype.type(0)).any(dims))
