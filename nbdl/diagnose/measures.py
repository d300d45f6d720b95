"""Sizes of arrays, and numbers as findings show them. An array on a GPU is reduced there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.core import placing

MOST_SAMPLED = 1 << 15


def is_float(dtype: Any) -> bool:
    return dtype.kind in "fV"  # bfloat16 is a void to NumPy


def on_gpu(array: Any) -> Any:
    """The module that measures this array, if it is on a GPU."""
    return placing.kernels().measures if array.__class__ is gpu.ndarray else None


def copy_of(array: Any) -> Any:
    with gpu.beside(array):
        return array.copy()


def sample(array: Any) -> Any:
    """Evenly spread values, flat and in float64. An odd stride does not fall in step with the rows."""
    step = array.size // MOST_SAMPLED | 1
    if step > 1 and (device := on_gpu(array)):
        return device.spaced(array, step, -(-array.size // step)).astype(np.float64)
    return gpu.to_host(array).reshape(-1)[::step].astype(np.float64)


def rms(array: Any) -> float:
    values = sample(array)
    return math.sqrt(float((values * values).mean())) if values.size else 0.0


def norm(array: Any) -> float:
    """Estimated, for a large array."""
    return rms(array) * math.sqrt(array.size)


def is_finite(array: Any) -> bool:
    if array is None or not is_float(array.dtype) or not array.size:
        return True
    return device.finite([array])[0] if (device := on_gpu(array)) else bool(np.isfinite(array).all())


def are_finite(arrays: Sequence[Any]) -> list[bool]:
    """It waits once for each GPU."""
    groups: dict[int, list[Any]] = {}
    for array in arrays:
        if on_gpu(array) and is_float(array.dtype) and array.size:
            groups.setdefault(array.data.device_id, []).append(array)
    found: dict[int, bool] = {}
    for group in groups.values():
        found.update(zip(map(id, group), on_gpu(group[0]).finite(group), strict=True))
    return [found[id(array)] if id(array) in found else is_finite(array) for array in arrays]


def any_along(array: Any, dims: tuple[int, ...] | None = None) -> Any:
    """Whether an element is not 0, on the host."""
    if array.size and (device := on_gpu(array)):
        return device.any_along(array, dims)
    return gpu.to_host(array).any(dims)


def total(array: Any) -> float:
    if array.size > 1 and (device := on_gpu(array)):
        found = device.totals(array)
        return found.mean * array.size if found.finite == array.size else math.nan
    return float(gpu.to_host(array).sum())


def has_nan(array: Any) -> bool:
    if array is None or not is_float(array.dtype) or not array.size:
        return False
    return bool(device.totals(array).nans if (device := on_gpu(array)) else np.isnan(array).any())


def number(value: float) -> str:
    return f"{value:.3g}"


def span(array: Any) -> str:
    if array is None or not array.size:
        return "unknown"
    if (device := on_gpu(array)) and (found := device.totals(array)).finite == array.size:
        low, high = found.low, found.high
    else:
        wide = gpu.to_host(array).astype(np.float64)
        low, high = float(wide.min()), float(wide.max())
    return number(low) if low == high or math.isnan(low) else f"{number(low)} to {number(high)}"
