"""Sizes and statistics of arrays. One on a GPU is reduced there."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.diagnose.graph import Statistics, number
from nbdl.diagnose.measures import copy_of, on_gpu

BINS = 32
_ROW = 8192
_SAFE_SQUARES = 1e-25, 1e30
"""Outside these a float32 sum of squares may have lost its terms, or overflowed."""


def _flat(array: Any) -> Any:
    """In one dimension, and in a dtype that can be squared and summed."""
    flat = array.ravel() if array.flags.c_contiguous or not array.flags.f_contiguous else array.T.ravel()
    if flat.dtype.kind == "c":
        return abs(flat)
    return flat if flat.dtype.kind == "f" and flat.dtype.itemsize >= 4 else flat.astype(np.float64)


def _squares(flat: Any) -> float:
    # `dot` would wake BLAS's threads, which then spin on the cores of the compiled step. One float32 total
    # would stop growing on a long array, so each row has its own.
    whole = flat.size - flat.size % _ROW
    rest = float(np.einsum("i,i", flat[whole:], flat[whole:]))
    if not whole:
        return rest
    rows = flat[:whole].reshape(-1, _ROW)
    return rest + float(np.einsum("ij,ij->i", rows, rows).sum(dtype=np.float64))


def distance(a: Any, b: Any) -> float:
    return device.norm(a, b) if (device := on_gpu(a)) else norm(a - b)


def norm(array: Any) -> float:
    if device := on_gpu(array):
        return device.norm(array)
    flat = _flat(array)
    squares = _squares(flat)
    if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1] or not flat.size:
        return math.sqrt(squares)
    largest = float(abs(flat).max())
    if largest == 0 or not math.isfinite(largest):
        return largest
    return largest * math.sqrt(_squares(flat.astype(np.float64) / largest))


def brokenness(array: Any) -> str:
    """ "NaN", "inf", or "" if every element is finite."""
    size = norm(array)
    return "" if math.isfinite(size) else "NaN" if math.isnan(size) else "inf"


class Digest:
    """What is needed of an array to describe it later: a small one itself, and a few numbers of a large one.

    Most nodes are never clicked, so the small arrays of a graph of 20,000 ops cost only a copy.
    """

    __slots__ = ("_elements", "_totals")

    def __init__(self, array: Any, most: int) -> None:
        self._totals: Statistics | None = None
        if array.size <= most:
            self._elements = copy_of(array)
            return
        # Steps of the golden ratio fall evenly on rows and columns alike, as no fixed stride does.
        step = int(array.size * 0.6180339887) | 1
        while math.gcd(step, array.size) > 1:
            step += 2
        if device := on_gpu(array):
            self._totals, self._elements = (
                _from_gpu(array.size, device.totals(array)),
                device.spaced(array, step, most),
            )
        else:
            flat = _flat(array)
            self._totals, self._elements = _totals(flat), flat[_spread(flat.size, step, most)]

    @property
    def norm(self) -> float:
        found = self._totals
        if found is None:
            return norm(self._elements)
        if found["nans"] or found["infinities"]:
            return math.nan if found["nans"] else math.inf
        return math.hypot(float(found["mean"] or 0), float(found["std"] or 0)) * math.sqrt(found["count"])

    def statistics(self) -> Statistics:
        flat = _flat(gpu.to_host(self._elements)).astype(np.float64)
        with np.errstate(all="ignore"):
            found = (self._totals or _totals(flat)).copy()
            if found["min"] is not None and found["max"] is not None:
                low, high = float(found["min"]), float(found["max"])
                # Halved, since the span of two finite numbers can overflow.
                places = (flat[np.isfinite(flat)] / 2 - low / 2) / (high / 2 - low / 2 or 1) * BINS
                bins = np.clip(places, 0, BINS - 1).astype(int)
                found["histogram"] = np.bincount(bins, minlength=BINS if high > low else 1).tolist()
        for key in "mean", "std", "min", "max":
            value = found[key]
            found[key] = None if value is None else number(float(value))
        return found


@lru_cache(maxsize=64)
def _spread(size: int, step: int, count: int) -> np.ndarray:
    return np.sort(np.arange(count) * step % size)


def _from_gpu(size: int, totals: Any) -> Statistics:
    found = _totals(np.empty(0))
    found["count"], found["nans"], found["zeros"] = size, int(totals.nans), int(totals.zeros)
    found["infinities"] = size - int(totals.nans + totals.finite)
    if totals.finite:
        found["min"], found["max"], found["mean"], found["std"] = (
            totals.low,
            totals.high,
            totals.mean,
            totals.std,
        )
    return found


def _totals(flat: Any) -> Statistics:
    found = Statistics(
        count=int(flat.size),
        mean=None,
        std=None,
        min=None,
        max=None,
        zeros=0,
        nans=0,
        infinities=0,
        histogram=[],
    )
    if not flat.size:
        return found
    low, high = float(flat.min()), float(flat.max())
    if not math.isfinite(low) or not math.isfinite(high):
        found["nans"] = int(np.isnan(flat).sum())
        flat = flat[np.isfinite(flat)]
        found["infinities"] = found["count"] - found["nans"] - int(flat.size)
        if not flat.size:
            return found
        low, high = float(flat.min()), float(flat.max())
    largest = max(-low, high)
    scale = 1.0 if largest == 0 or 1e-12 < largest < 1e12 else largest
    scaled = flat if scale == 1 else flat.astype(np.float64) / scale
    mean = float(scaled.sum()) / flat.size
    variance = _squares(scaled) / flat.size - mean * mean
    if variance < 0.1 * mean * mean:  # the difference has cancelled
        variance = _squares(scaled - mean) / flat.size
    found["mean"], found["std"] = mean * scale, math.sqrt(variance) * scale
    found["min"], found["max"] = low, high
    found["zeros"] = int(np.count_nonzero(flat == 0)) if low <= 0 <= high else 0
    return found
