"""Resizing, cropping, padding and flipping. Each takes a PIL image or a tensor of shape (*, H, W)."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.nn import functional
from nbdl.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Mode,
    Size,
    colour,
    get_dimensions,
    is_tensor,
    pair,
    pillow_mode,
    several,
    tensor_mode,
)
from nbdl.vision.transforms._conversion import in_floats

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def resized_shape(height: int, width: int, size: Size, max_size: int | None) -> tuple[int, int]:
    if len(several("size", size, 1, 2)) == 2:
        if max_size is not None:
            raise error(ValueError, f"resize: max_size needs one number as size, got {size}")
        return pair(size)
    short = pair(size)[0]
    long = short * max(height, width) // min(height, width)
    if max_size is not None:
        if max_size <= short:
            raise error(ValueError, f"resize: expected max_size above size {short}, got {max_size}")
        if long > max_size:
            short, long = max_size * short // long, max_size
    return (long, short) if width <= height else (short, long)


def resize(
    img: Any,
    size: Size,
    interpolation: Mode = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """`size` is (height, width), or the length of the shorter side with the longer at most `max_size`."""
    _, height, width = get_dimensions(img)
    shape = resized_shape(height, width, size, max_size)
    if shape == (height, width):
        return img
    if not is_tensor(img):
        if antialias is False:
            warn("resize: antialias=False has no effect on a PIL image, which is always smoothed")
        return img.resize(shape[::-1], pillow_mode(interpolation))
    mode = tensor_mode(interpolation, "nearest", "nearest-exact", "bilinear", "bicubic")
    smooth = bool(antialias) and mode.startswith("bi")
    planes = img.reshape(1, -1, height, width)
    resized = in_floats(planes, lambda x: functional.interpolate(x, shape, mode=mode, antialias=smooth))
    return resized.reshape(*img.shape[:-2], *shape)


def margins(padding: Size, padding_mode: str) -> list[int]:
    """[left, top, right, bottom]"""
    if padding_mode not in _PADDING_MODES:
        raise error(ValueError, f"expected one of {_PADDING_MODES} as padding_mode, got {padding_mode!r}")
    return (several("padding", padding, 1, 2, 4) * 4)[:4]


def _window(img: Any, top: int, left: int, height: int, width: int, fill: Fill) -> Any:
    """A rectangle of the image, with `fill` where it reaches past the edges."""
    if height < 0 or width < 0:
        raise error(ValueError, f"expected an image of positive size as the result, got {height}x{width}")
    _, rows, columns = get_dimensions(img)
    inside = top >= 0 and left >= 0 and top + height <= rows and left + width <= columns
    if not is_tensor(img):
        window = img.crop((left, top, left + width, top + height))
        if not inside and np.any(fill):
            window.paste(colour(img, fill), (0, 0, *window.size))
            window.paste(img, (-left, -top))
        return window
    part = img[..., max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside:
        return part
    window = colour(img, fill).expand(*img.shape[:-2], height, width).contiguous()
    y, x = max(-top, 0), max(-left, 0)
    window[..., y : y + part.shape[-2], x : x + part.shape[-1]] = part
    return window


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """`padding` is one number, (left and right, top and bottom) or (left, top, right, bottom)."""
    left, top, right, bottom = margins(padding, padding_mode)
    _, height, width = get_dimensions(img)
    if padding_mode == "constant":
        return _window(img, -top, -left, top + height + bottom, left + width + right, fill)

    def sources(length: int, before: int, after: int) -> np.ndarray:
        kept = np.arange(max(-before, 0), length + min(after, 0))
        mode: Any = padding_mode
        return np.pad(kept, (max(before, 0), max(after, 0)), mode)

    rows, columns = sources(height, top, bottom), sources(width, left, right)
    if is_tensor(img):
        return img.index_select(-2, core.tensor(rows, device=img.device)).index_select(
            -1, core.tensor(columns, device=img.device)
        )
    # A crop has the image's mode and palette.
    padded = img.crop((0, 0, len(columns), len(rows)))
    pixels = np.asarray(img)[rows[:, None], columns]
    padded.frombytes(pixels.tobytes(), "raw", "1;8" if img.mode == "1" else img.mode)
    return padded


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """What lies outside the image is zero."""
    return _window(img, top, left, height, width, 0)


def center_crop(img: Any, output_size: Size) -> Any:
    """A smaller image is padded with zeros."""
    size = pair(output_size)
    spare = [have - want for have, want in zip(get_dimensions(img)[1:], size, strict=True)]
    top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
    return crop(img, top, left, *size)


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The four corners, row by row, and the middle."""
    (height, width), (_, rows, columns) = pair(size), get_dimensions(img)
    if height > rows or width > columns:
        raise error(
            ValueError, f"five_crop: expected an image of at least {height, width}, got {rows, columns}"
        )
    corners = [
        crop(img, top, left, height, width) for top in (0, rows - height) for left in (0, columns - width)
    ]
    return *corners, center_crop(img, size)


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """Five crops of the image, and five of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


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
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Any) -> Any:
    from PIL.Image import Transpose

    return img.flip(-1) if is_tensor(img) else img.transpose(Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Any) -> Any:
    from PIL.Image import Transpose

    return img.flip(-2) if is_tensor(img) else img.transpose(Transpose.FLIP_TOP_BOTTOM)


def require_tensor(img: Any, caller: str) -> None:
    if not is_tensor(img):
        raise error(TypeError, f"{caller}: expected a tensor, got a PIL image", "put ToTensor() before it")


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the `h` rows from `i` and `w` columns from `j` to `v`."""
    require_tensor(img, "erase")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
