"""A tensor with its shape, statistics and a small picture, above its values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nbdl.core.tensors import Tensor
from nbdl.nn.parameter import is_lazy
from nbdl.notebook.displays import pictures
from nbdl.notebook.displays.markup import MAGENTA, MONO, MUTED, Markup, code, output, rgb, tag

FEWEST = 9
"""A smaller tensor is taken in at a glance, and stays text."""

MOST = 2**27
"""Reading more elements than this would keep the user waiting, so such a tensor stays text too."""

OPEN_LINES = 12
BINS = 32
_CHUNK = 2**18


@dataclass
class _Statistics:
    """All but the counts are of the finite values."""

    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    finite: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = math.nan
    std: float = math.nan
    histogram: np.ndarray | None = None


def html(tensor: Tensor) -> str | None:
    if is_lazy(tensor) or not FEWEST <= tensor.numel() <= MOST:
        return None
    values = tensor._values()
    if values.dtype.kind == "c":
        return None
    with np.errstate(all="ignore"):
        stats = _measure(values)
        figures = [pictures.of_values(values, stats.low, stats.high)]
    if stats.histogram is not None and values.dtype != bool and values.size >= BINS:
        figures.append(pictures.of_histogram(stats.histogram, stats.low, stats.high))
    text = repr(tensor)
    shown = code(text)
    if text.count("\n") >= OPEN_LINES:
        shown = tag("details", "margin: 0", tag("summary", f"{MUTED}; cursor: pointer", "values"), shown)
    return output("tensor", "", _heading(tensor), _facts(values, stats), tag("div", "", *figures), shown)


def _heading(tensor: Tensor) -> Markup:
    notes = [str(tensor.dtype).rpartition(".")[2]]
    if tensor.device.type != "cpu":
        notes.append(str(tensor.device))
    if tensor.requires_grad:
        notes.append("requires grad" if tensor.grad_fn is None else f"from {str(tensor.grad_fn).strip('<>')}")
    shape = tag("b", "", f"{type(tensor).__name__} {' × '.join(map(str, tensor.shape))}")
    return tag("div", "", shape, tag("span", MUTED, "".join(f" · {note}" for note in notes)))


def _facts(values: np.ndarray, stats: _Statistics) -> Markup:
    def fact(name: str, value: str, style: str = "") -> Markup:
        parts = tag("span", "" if style else MUTED, f"{name} "), value
        return tag("span", f"display: inline-block; margin-right: 14px; {style}", *parts)

    facts = []
    if values.dtype == bool:
        facts = [fact("true", f"{values.size - stats.zeros:,}"), fact("false", f"{stats.zeros:,}")]
    elif stats.finite:
        whole = values.dtype.kind in "iu"  # A float would round a large integer.
        ends = [f"{end:,}" for end in (values.min(), values.max())] if whole else None
        low, high = ends or (f"{stats.low:.4g}", f"{stats.high:.4g}")
        facts = [fact("min", low), fact("max", high), fact("mean", f"{stats.mean:.4g}")]
        facts += [fact("std", f"{stats.std:.4g}")] if stats.finite > 1 else []
        facts += [fact("zeros", f"{stats.zeros:,}")] if stats.zeros else []
    alarm = f"background: {rgb(MAGENTA)}; color: #ffffff; font-weight: bold; padding: 0 6px"
    if values.dtype.kind not in "biu":
        facts.append(fact("NaN", f"{stats.nans:,}", alarm if stats.nans else ""))
    if stats.infinities:
        facts.append(fact("inf", f"{stats.infinities:,}", alarm))
    return tag("div", MONO, *facts)


def _measure(values: np.ndarray) -> _Statistics:
    stats = _Statistics()
    for chunk in _chunks(values):
        finite = chunk[np.isfinite(chunk)]
        stats.nans += int(np.isnan(chunk).sum())
        stats.zeros += int((finite == 0).sum())
        stats.finite += finite.size
        stats.low = min(stats.low, float(finite.min(initial=math.inf)))
        stats.high = max(stats.high, float(finite.max(initial=-math.inf)))
    stats.infinities = values.size - stats.finite - stats.nans
    if stats.low == stats.high:
        stats.mean, stats.std = stats.low, 0.0
    elif stats.finite:
        # In units of the largest value, so that no square overflows, and about a value among them, so that
        # a large mean does not swallow the variance.
        unit = max(-stats.low, stats.high)
        low, high = stats.low / unit, stats.high / unit
        total = squares = 0.0
        centre = None
        stats.histogram = np.zeros(BINS, np.int64)
        for chunk in _chunks(values):
            scaled = chunk[np.isfinite(chunk)] / unit
            if scaled.size:
                centre = float(scaled.mean()) if centre is None else centre
                total += float((scaled - centre).sum())
                squares += float(np.square(scaled - centre).sum())
                bins = ((scaled - low) / (high - low or 1) * BINS).astype(np.intp)
                stats.histogram += np.bincount(bins.clip(0, BINS - 1), minlength=BINS)
        stats.mean = ((centre or 0.0) + total / stats.finite) * unit
        stats.std = math.sqrt(max(0.0, squares - total**2 / stats.finite) / (stats.finite - 1)) * unit
    return stats


def _chunks(values: np.ndarray) -> Iterator[np.ndarray]:
    """The elements as float64, a few at a time, so that no copy of the whole is made."""
    if values.size <= _CHUNK:
        yield values.astype(np.float64).ravel()
    elif len(values) == 1:
        yield from _chunks(values[0])
    else:
        for half in np.array_split(values, 2):
            yield from _chunks(half)
