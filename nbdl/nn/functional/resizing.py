"""Resizing, one dimension at a time: each new element is a weighted sum of a few old ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.core.promotion import expect_kind
from nbdl.nn.functional import adaptive
from nbdl.nn.functional._arguments import Sizes, each_dim, expect_one_of, layout
from nbdl.ops.spec import Shape

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors = float | Sequence[float]
Taps = tuple[np.ndarray, np.ndarray]
"""Positions in the input and their weights, both of (taps, new length)."""

_PLAIN = ("nearest", "nearest-exact", "area")
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
CUBIC_SLOPE = -0.75


def cubic_near(distance: Any, slope: float) -> Any:
    """Keys' cubic kernel, for a distance up to 1."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: Any, slope: float) -> Any:
    """Keys' cubic kernel, for a distance from 1 to 2."""
    return slope * (distance - 1) * (distance - 2) * (distance - 2)


def _kernel(mode: str, distance: np.ndarray, slope: float) -> np.ndarray:
    if mode == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)
    if mode != "bicubic":
        return np.maximum(1 - distance, 0)
    return np.where(distance < 1, cubic_near(distance, slope), cubic_far(distance, slope) * (distance < 2))


@functools.lru_cache(256, typed=True)
def _taps(mode: str, old: int, new: int, step: Any, aligned: bool) -> Taps:
    places = np.arange(new, dtype=step.dtype)
    centres = places * step if aligned else (places + 0.5) * step - 0.5
    if mode != "bicubic":
        centres = centres.clip(0, old - 1)
    positions = np.floor(centres) + (np.arange(-1, 3) if mode == "bicubic" else np.arange(2))[:, None]
    return positions.clip(0, old - 1).astype(np.int64), _kernel(mode, abs(positions - centres), CUBIC_SLOPE)


@functools.lru_cache(256, typed=True)
def _smoothing_taps(mode: str, old: int, new: int, step: Any) -> Taps:
    """Pillow's way: the kernel widens as the image shrinks, and is cut off at the edges."""
    widening, centres = max(step, 1), (np.arange(new, dtype=step.dtype) + 0.5) * step
    reach = _RADII[mode] * widening
    starts = (centres - reach + 0.5).astype(np.int64).clip(0, old - 1)
    ends = (centres + reach + 0.5).astype(np.int64).clip(1, old)
    positions = starts + np.arange((ends - starts).max())[:, None]
    weights = _kernel(mode, abs(positions + 0.5 - centres) / widening, -0.5) * (positions < ends)
    return np.minimum(positions, ends - 1), weights / weights.sum(0)


def _nearest(input: Tensor, dim: int, new: int, step: Any, exact: bool) -> Tensor:
    shape = input._data.shape
    places = ((np.arange(new, dtype=step.dtype) + 0.5 * exact) * step).astype(np.float32)
    positions, times = np.minimum(places.astype(np.int64), shape[dim] - 1), new // shape[dim]
    if new == times * shape[dim] and np.array_equal(positions, np.arange(new) // times):
        # The gradient of a repetition is a sum, which is much faster than a scatter.
        repeated = input.unsqueeze(dim + 1).expand(*shape[: dim + 1], times, *shape[dim + 1 :])
        return repeated.clone().flatten(dim, dim + 1)
    return input.index_select(dim, core.tensor(positions, device=input.device))


def _blend(input: Tensor, dim: int, taps: Taps) -> Tensor:
    behind = (1,) * (input.ndim - dim - 1)
    terms = (
        input.index_select(dim, core.tensor(positions, device=input.device))
        * input.new_tensor(weights.reshape(-1, *behind))
        for positions, weights in zip(*taps, strict=True)
    )
    return functools.reduce(core.add, terms)


def _new_size(shape: Shape, size: Any, factor: Any) -> tuple[Shape, Sequence[float | None]]:
    rank = len(shape) - 2
    if (size is None) == (factor is None):
        message = f"interpolate: expected either a size or a scale_factor, got {size} and {factor}"
        raise error(ValueError, message)
    role, given = ("size", size) if factor is None else ("scale_factor", factor)
    values = list(given) if isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0 else [given] * rank
    if len(values) != rank:
        raise error(
            ValueError,
            f"interpolate: expected a {role} of {rank} numbers for an input of shape {shape}, got {given}",
            "give the input a batch and a channel dimension, and the size neither",
        )
    factors = [None if factor is None else float(value) for value in values]
    if factor is not None:
        values = [math.floor(old * float(value)) for old, value in zip(shape[2:], values, strict=True)]
    if 0 in shape[1:]:
        raise error(RuntimeError, f"interpolate: only the batch may be empty, got an input of shape {shape}")
    return each_dim("interpolate", "size", values, rank, 1), factors


def _check_mode(shape: Shape, mode: str, align_corners: bool | None, antialias: bool) -> None:
    expect_one_of("interpolate", "mode", mode, (*_PLAIN, *_RANKS), NotImplementedError)
    ranks = _RANKS[mode] + 2 if mode in _RANKS else "3 to 5"
    if not (len(shape) == ranks if mode in _RANKS else 3 <= len(shape) <= 5):
        raise error(
            NotImplementedError,
            f"interpolate: mode {mode!r} expected {ranks} dimensions, got shape {shape}",
            "give it (batch, channels, ...); x[None] adds a batch",
        )
    if align_corners is not None and mode in _PLAIN:
        raise error(ValueError, f"interpolate: align_corners does not apply to mode {mode!r}", "leave it out")
    if antialias and mode not in _RADII:
        raise error(ValueError, f"interpolate: antialias needs a mode among {tuple(_RADII)}, got {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise error(ValueError, "interpolate: mode 'lanczos' needs antialias=True, and no align_corners")


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after (batch, channels), to `size` or by `scale_factor`.

    `align_corners` makes the first and last elements' centres meet, where otherwise their outer edges do.
    """
    shape, dtype = layout("interpolate", input).shape, input.dtype
    _check_mode(shape, mode, align_corners, antialias)
    sizes, factors = _new_size(shape, size, scale_factor)
    if recompute_scale_factor and size is not None:
        raise error(ValueError, "interpolate: recompute_scale_factor needs a scale_factor, and got a size")
    if mode == "area":
        return getattr(adaptive, f"adaptive_avg_pool{len(sizes)}d")(input, sizes)
    # ONNX has an operator that takes any size, where the tables below hold for one.
    resize = getattr(local.context.recorder, "resize", None)
    if resize and mode in _RANKS and not antialias and dtype is core.float32:
        scales = None if size is not None or recompute_scale_factor else tuple(factors)
        if (
            resized := resize(input, tuple(sizes), scales, mode == "bicubic", bool(align_corners))
        ) is not None:
            return resized
    # Positions are rounded as PyTorch rounds them, since that decides which neighbour is the nearest.
    real = np.float64 if dtype is core.float64 else np.float32
    out = input
    if mode not in _PLAIN and dtype is not core.float64:
        out = (input if dtype is core.uint8 else expect_kind("interpolate", input, "f")).float()
    for dim in range(len(shape) - 1, 1, -1):
        old, new, factor = shape[dim], sizes[dim - 2], None if recompute_scale_factor else factors[dim - 2]
        if align_corners:
            step = real(old - 1) / real(new - 1) if new > 1 else real(0)
        else:
            step = real(old) / real(new) if factor is None else real(1 / factor)
        if old == new and (step == 1 or antialias or mode.endswith("linear")):
            continue
        if mode in _PLAIN:
            out = _nearest(out, dim, new, step, mode == "nearest-exact")
            continue
        taps = (
            _smoothing_taps(mode, old, new, step)
            if antialias
            else _taps(mode, old, new, step, bool(align_corners))
        )
        out = _blend(out, dim, taps)
        if dtype is core.uint8:
            out = (out + 0.5).floor().clamp(0, 255)
    return out.clone() if out is input else out.to(dtype)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The old name of `interpolate`."""
    warn("the upsample functions are deprecated; call interpolate")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    return upsample(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    return upsample(input, size, scale_factor, "bilinear", True)
