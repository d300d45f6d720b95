"""Sizes of arrays, and numbers as findings show them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

MOST_SAMPLED = 1 << 15


def is_float(dtype: Any) -> bool:
    return dtype.kind in "fV"  # bfloat16 is a void to NumPy


def sample(array: Any) -> Any:
    """Evenly spread values, flat and in float64. An odd stride does not fall in step with the rows."""
    flat = array.reshape(-1)
    return flat[:: flat.size // MOST_SAMPLED | 1].astype(np.float64)


def rms(array: Any) -> float:
    values = sample(array)
    return math.sqrt(float((values * values).mean())) if values.size else 0.0


def norm(array: Any) -> float:
    """Estimated, for a large array."""
    return rms(array) * math.sqrt(array.size)


def is_finite(array: Any) -> bool:
    return array is None or not is_float(array.dtype) or bool(np.isfinite(array).all())


def has_nan(array: Any) -> bool:
    return array is not None and is_float(array.dtype) and bool(np.isnan(array).any())


def number(value: float) -> str:
    return f"{value:.3g}"


def span(array: Any) -> str:
    if array is None or not array.size:
        return "unknown"
    wide = array.astype(np.float64)
    low, high = float(wide.min()), float(wide.max())
    return number(low) if low == high or math.isnan(low) else f"{number(low)} to {number(high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
