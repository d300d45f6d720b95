"""Resizing bytes in integers, as torchvision's v2 does: across, and then down."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.context import local
from nbdl.core import Tensor
from nbdl.core.origins import taken_from
from nbdl.nn.functional.resizing import _smoothing_taps
from nbdl.vision.transforms import _framing
from nbdl.vision.transforms._arguments import InterpolationMode, Mode, Size, is_tensor, mode_of

_BITS = 22
"""Of a weight, so that a sum of weighted bytes fits an int32."""


def resize(
    img: Any,
    size: Size,
    interpolation: Mode = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """`size` is (height, width), or the length of the shorter side with the longer at most `max_size`."""
    mode = mode_of(interpolation).value
    if not (
        is_tensor(img) and img.dtype is dtypes.uint8 and img.numel() and antialias and mode == "bilinear"
    ):
        return _framing.resize(img, size, interpolation, max_size, antialias)
    shape = _framing.resized_shape(img.shape[-2], img.shape[-1], size, max_size)
    if shape == img.shape[-2:]:
        return img
    if local.context.recorder is not None or img.is_cuda:
        return _along(_along(img, -1, shape[1]), -2, shape[0])
    # NumPy alone is quicker than the ops, and gathers whole rows much quicker than columns.
    pixels = img._values()
    for new in shape[::-1]:
        pixels = _rows(np.ascontiguousarray(pixels.swapaxes(-1, -2)), new)
    return taken_from(img, core.from_numpy(pixels))


def _taps(old: int, new: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    places, weights = _smoothing_taps("bilinear", old, new, np.float64(old / new))
    return zip(places, (weights * (1 << _BITS) + 0.5).astype(np.int32), strict=True)


def _rows(pixels: np.ndarray, new: int) -> np.ndarray:
    total = np.full((*pixels.shape[:-2], new, pixels.shape[-1]), 1 << (_BITS - 1), np.int32)
    term = np.empty_like(total)
    for places, weights in _taps(pixels.shape[-2], new):
        total += np.multiply(pixels.take(places, -2), weights[:, None], out=term)
    return np.minimum(np.right_shift(total, _BITS, out=total), 255, out=total).astype(np.uint8)


def _along(img: Tensor, dim: int, new: int) -> Tensor:
    """The same to the bit, in ops that can be recorded."""
    total: Any = 1 << (_BITS - 1)
    for places, weights in _taps(img.shape[dim], new):
        taken = img.index_select(dim, core.tensor(places, device=img.device))
        total = total + taken * core.tensor(weights if dim == -1 else weights[:, None], device=img.device)
    return (total // (1 << _BITS)).clamp(0, 255).to(dtypes.uint8)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Mode = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    return resize(_framing.crop(img, top, left, height, width), size, interpolation, antialias=antialias)
