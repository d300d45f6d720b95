"""Reading, resizing and cropping images of (height, width, channels). Sizes are given as (width, height)."""

from __future__ import annotations

import io
import math
import random
from pathlib import Path
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import ndarray as nd
from nbdl.mx._modes import modes
from nbdl.mx.base import MXNetError, explain_missing, left_out
from nbdl.mx.ndarray._calls import call
from nbdl.mx.ndarray._making import made_from
from nbdl.nn import functional as F

__all__ = [
    "center_crop", "color_normalize", "fixed_crop", "imdecode", "imread", "imresize", "random_crop",
    "random_size_crop", "resize_short",
]  # fmt: skip

_METHODS = {0: "nearest", 1: "bilinear", 2: "bicubic", 3: "area"}
Size = tuple[int, int]
Crop = tuple[Any, tuple[int, int, int, int]]


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> Any:
    """With `flag` 0 it has one grey channel."""
    from PIL import Image

    try:
        with Image.open(
            io.BytesIO(buf if isinstance(buf, bytes | bytearray) else np.asarray(buf).tobytes())
        ) as opened:
            pixels = np.atleast_3d(np.asarray(opened.convert("RGB" if flag else "L")))
    except OSError as failure:
        raise error(MXNetError, f"cannot decode the image: {failure}") from None
    return made_from(modes.array_class or nd.NDArray, pixels if to_rgb else pixels[..., ::-1], None, "uint8")


def imread(filename: str, flag: int = 1, to_rgb: bool = True) -> Any:
    return imdecode(Path(filename).read_bytes(), flag, to_rgb)


def imresize(src: Any, w: int, h: int, interp: int = 1) -> Any:
    """`interp` is 0 for nearest, 1 for bilinear, 2 for bicubic and 3 for area."""
    if interp not in _METHODS:
        raise left_out(f"interpolation method {interp}", "use 0, 1, 2 or 3")

    def resized(pixels: Tensor) -> Tensor:
        batch = pixels.reshape(-1, *pixels.shape[-3:]).movedim(-1, 1).float()
        out = (
            F.interpolate(batch, (h, w), mode=_METHODS[interp])
            .movedim(1, -1)
            .reshape(*pixels.shape[:-3], h, w, -1)
        )
        return (out if pixels.is_floating_point() else (out + 0.5).clamp(0, 255)).to(pixels.dtype)

    return call(resized, [src], name="imresize")


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    height, width = src.shape[-3:-1]
    short = min(height, width)
    return imresize(src, size * width // short, size * height // short, interp)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> Any:
    part = src[..., y0 : y0 + h, x0 : x0 + w, :].copy()
    return part if size is None or tuple(size) == (w, h) else imresize(part, *size, interp)


def _cropped(src: Any, size: Size, interp: int, start: Any) -> Crop:
    height, width = src.shape[-3:-1]
    shrink = min(1, width / size[0], height / size[1])
    w, h = (int(side * shrink + 1e-9) for side in size)
    box = start(width - w), start(height - h), w, h
    return fixed_crop(src, *box, size, interp), box


def center_crop(src: Any, size: Size, interp: int = 2) -> Crop:
    """The crop, and its x, y, width and height in the source."""
    return _cropped(src, size, interp, lambda room: room // 2)


def random_crop(src: Any, size: Size, interp: int = 2) -> Crop:
    return _cropped(src, size, interp, lambda room: random.randint(0, room))


def random_size_crop(src: Any, size: Size, area: Any, ratio: tuple[float, float], interp: int = 2) -> Crop:
    """A part with a random share of the area and a random ratio of its sides, resized."""
    height, width = src.shape[-3:-1]
    for _ in range(10):
        pixels = height * width * random.uniform(*(area if isinstance(area, tuple | list) else (area, 1)))
        stretch = math.exp(random.uniform(*map(math.log, ratio)))
        w, h = round(math.sqrt(pixels * stretch)), round(math.sqrt(pixels / stretch))
        if 0 < w <= width and 0 < h <= height:
            box = random.randint(0, width - w), random.randint(0, height - h), w, h
            return fixed_crop(src, *box, size, interp), box
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    centred = src if mean is None else src - mean
    return centred if std is None else centred / std


explain_missing(__name__, ImageIter="image iterators", ImageDetIter="image iterators")
