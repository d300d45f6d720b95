"""Between PIL images, arrays and tensors, and between ranges of values."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.vision.transforms._arguments import is_pil

_MODES = {
    (1, "uint8"): ("L",),
    (1, "int16"): ("I;16",),
    (1, "uint16"): ("I;16",),
    (1, "int32"): ("I",),
    (1, "float32"): ("F",),
    (2, "uint8"): ("LA",),
    (3, "uint8"): ("RGB", "YCbCr", "HSV"),
    (4, "uint8"): ("RGBA", "CMYK", "RGBX"),
}
"""Pillow's modes for a number of channels and a dtype, the default first."""


def planes_of(pic: Any, caller: str) -> np.ndarray:
    """The pixels of a PIL image or an array, in shape (C, H, W)."""
    if not (isinstance(pic, np.ndarray) or is_pil(pic)):
        fix = "leave it out, since the image is a tensor already" if isinstance(pic, Tensor) else ""
        fix = "open the file with Image.open(path)" if isinstance(pic, str | os.PathLike) else fix
        raise error(
            TypeError, f"{caller}: expected a PIL image or a NumPy array, got {type(pic).__name__}", fix
        )
    pixels = np.asarray(pic)
    if pixels.ndim not in (2, 3):
        raise error(ValueError, f"{caller}: expected shape (H, W) or (H, W, C), got {pixels.shape}")
    if pixels.dtype.type is np.uint16:
        pixels = pixels.astype(np.int32)
    elif pixels.dtype == bool:
        pixels = pixels.view(np.uint8) != 0  # Pillow stores True as 255.
    return np.ascontiguousarray(pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1))


def to_tensor(pic: Any) -> Tensor:
    """A PIL image, or an array of shape (H, W) or (H, W, C), as a tensor of shape (C, H, W).

    Bytes become floats between 0 and 1. Other dtypes keep their values.
    """
    planes = planes_of(pic.convert("L") if is_pil(pic) and pic.mode == "1" else pic, "ToTensor")
    if planes.dtype != np.uint8:
        return core.tensor(planes)
    if (dtype := core.get_default_dtype()) is dtypes.float32:
        return core.tensor(planes / np.float32(255))
    return core.tensor(planes / 255, dtype=dtype)


def pil_to_tensor(pic: Any) -> Tensor:
    """A PIL image as a tensor of shape (C, H, W), with its values as they are."""
    if not is_pil(pic):
        raise error(TypeError, f"PILToTensor: expected a PIL image, got {type(pic).__name__}")
    return core.tensor(planes_of(pic, "PILToTensor"))


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """A tensor of shape (C, H, W) or an array of shape (H, W, C) as a PIL image. Floats span 0 to 1."""
    from PIL import Image

    if not isinstance(pic, Tensor | np.ndarray):
        raise error(TypeError, f"ToPILImage: expected a tensor or a NumPy array, got {type(pic).__name__}")
    pixels = np.asarray(pic.detach().cpu()) if isinstance(pic, Tensor) else pic
    if pixels.ndim == 3 and isinstance(pic, Tensor):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or (channels := np.atleast_3d(pixels).shape[2]) > 4:
        layout = "(C, H, W)" if isinstance(pic, Tensor) else "(H, W, C)"
        raise error(ValueError, f"ToPILImage: expected shape {layout} with C <= 4, got {tuple(pic.shape)}")
    if "float" in pixels.dtype.name and mode != "F":
        if pixels.size and not -1 / 255 < pixels.min() <= pixels.max() < 256 / 255:
            warn("ToPILImage: values outside 0 to 1 wrap around to wrong colours: undo Normalize, or clamp")
        pixels = (pixels * 255).astype(np.uint8)
    if (modes := _MODES.get((channels, pixels.dtype.name))) is None:
        message = f"ToPILImage: no PIL image has {channels} channel(s) of {pixels.dtype}"
        raise error(TypeError, message, "convert it to uint8, or to floats from 0 to 1")
    if mode is not None and mode not in modes:
        raise error(ValueError, f"ToPILImage: expected a mode among {modes} for these pixels, got {mode!r}")
    return Image.frombytes(mode or modes[0], pixels.shape[1::-1], pixels.tobytes())


def white(dtype: Any) -> int:
    """The value of full brightness."""
    return 1 if dtype.is_floating_point or dtype is dtypes.bool_ else int(core.iinfo(dtype).max)


def convert_image_dtype(image: Tensor, dtype: Any = dtypes.float32) -> Tensor:
    """The image in another dtype, scaled so that white stays white."""
    if not isinstance(image, Tensor):
        message = f"ConvertImageDtype: expected a tensor, got {type(image).__name__}"
        raise error(TypeError, message, "put PILToTensor() before it")
    old, new = white(image.dtype), white(dtype)
    if image.dtype is dtype or old == new:
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / float(old)
    if image.is_floating_point():
        if dtype.itemsize >= max(image.dtype.itemsize, 4):
            raise error(RuntimeError, f"ConvertImageDtype: {image.dtype} has too few digits to fill {dtype}")
        # Each integer gets an equal share of 0..1, and 1 itself must not overflow.
        return ((image.float() if image.dtype.itemsize < 4 else image) * (new + 1 - 1e-3)).to(dtype)
    if old > new:
        return (image // ((old + 1) // (new + 1))).to(dtype)
    return image.to(dtype) * ((new + 1) // (old + 1))


def in_floats(image: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change(image)`, worked out in floats and rounded back to the image's dtype."""
    if image.dtype in (dtypes.float32, dtypes.float64):
        return change(image)
    result = change(image.float())
    if not image.is_floating_point():
        result = result.round().clamp(0, 255) if image.dtype is dtypes.uint8 else result.round()
    return result.to(image.dtype)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std` on shape (*, C, H, W), with one value a channel or one for all."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        got = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        fix = "put ToTensor() before it"
        if isinstance(tensor, Tensor):
            fix += ", or for a tensor of bytes v2.ToDtype(nbdl.float32, scale=True)"
        raise error(TypeError, f"Normalize: expected a floating-point tensor, got {got}", fix)
    if tensor.dim() < 3:
        raise error(ValueError, f"Normalize: expected shape (*, C, H, W), got {tuple(tensor.shape)}")
    shift, scale = _by_channel("mean", mean, tensor), _by_channel("std", std, tensor)
    if not np.all(std.tolist() if isinstance(std, Tensor) else std):
        raise error(ValueError, f"Normalize: cannot divide by a std of zero, got {std}")
    return tensor.sub_(shift).div_(scale) if inplace else (tensor - shift) / scale


def _by_channel(name: str, given: Any, image: Tensor) -> Tensor | float:
    if isinstance(given, tuple | list) and len(given) == 1 and isinstance(given[0], float):
        return given[0]  # Making a tensor of it would cost more than the arithmetic on a small image.
    values = core.as_tensor(given, dtype=image.dtype, device=image.device)
    if values.dim() != 1:
        return values
    if len(values) not in (1, channels := image.shape[-3]):
        message = f"Normalize: {name} has {len(values)} values, and the image has {channels} channel(s)"
        raise error(RuntimeError, message, "give one value a channel")
    return values.reshape(-1, 1, 1)
