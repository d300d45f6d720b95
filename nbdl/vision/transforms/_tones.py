"""Changes of tone. Each takes a PIL image or a tensor of shape (*, C, H, W)."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision.transforms._arguments import is_tensor
from nbdl.vision.transforms._conversion import convert_image_dtype, in_floats, white


def _pillow(name: str, img: Any, *arguments: Any) -> Any:
    from PIL import ImageOps

    return getattr(ImageOps, name)(img, *arguments)


def require_bytes(img: Tensor, caller: str) -> None:
    if img.dtype is not dtypes.uint8:
        message = f"{caller}: expected a PIL image or a uint8 tensor, got {img.dtype}"
        raise error(TypeError, message, "put it before ToTensor() or ToDtype(...)")


def invert(img: Any) -> Any:
    return white(img.dtype) - img if is_tensor(img) else _pillow("invert", img)


def posterize(img: Any, bits: int) -> Any:
    """Keep the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise error(ValueError, f"posterize: expected from 0 to 8 bits, got {bits}")
    if not is_tensor(img):
        return _pillow("posterize", img, bits)
    require_bytes(img, "posterize")
    return img & (256 - 2 ** (8 - bits))


def solarize(img: Any, threshold: float) -> Any:
    """Invert the values from `threshold` up."""
    if not is_tensor(img):
        return _pillow("solarize", img, threshold)
    if threshold > white(img.dtype):
        message = (
            f"solarize: expected a threshold of at most {white(img.dtype)} for {img.dtype}, got {threshold}"
        )
        raise error(TypeError, message)
    return core.where(img >= threshold, invert(img), img)


def autocontrast(img: Any) -> Any:
    """Stretch each channel from black to white."""
    if not is_tensor(img):
        return _pillow("autocontrast", img)
    values, top = img if img.is_floating_point() else img.float(), white(img.dtype)
    low, high = values.amin((-2, -1), keepdim=True), values.amax((-2, -1), keepdim=True)
    scale = core.where(high > low, high - low, 1.0).reciprocal() * top
    return core.where(high > low, (values - low) * scale, values).clamp(0, top).to(img.dtype)


def equalize(img: Any) -> Any:
    """Make each channel's histogram flat."""
    from PIL import Image

    if not is_tensor(img):
        return _pillow("equalize", img)
    require_bytes(img, "equalize")
    planes = img.reshape(-1, *img.shape[-2:]).cpu().numpy()
    flat = [np.asarray(_pillow("equalize", Image.fromarray(plane))) for plane in planes]
    return img.new_tensor(np.array(flat)).reshape(img.shape)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """`gain * img ** gamma`, with white as 1."""
    if gamma < 0:
        raise error(ValueError, f"expected a gamma of at least 0, got {gamma}")
    if is_tensor(img):
        values = img if img.is_floating_point() else convert_image_dtype(img)
        return convert_image_dtype((gain * values**gamma).clamp(0, 1), img.dtype)
    table = [min(int(255.999 * gain * (level / 255) ** gamma), 255) for level in range(256)]
    return img.convert("RGB").point(table * 3).convert(img.mode)


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """0 gives a blurred image, 1 the image, and 2 a sharper one."""
    from PIL import ImageEnhance

    if sharpness_factor < 0:
        raise error(ValueError, f"expected a sharpness factor of at least 0, got {sharpness_factor}")
    if not is_tensor(img):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(img.shape[-2:]) < 3:
        return img

    def smooth(planes: Tensor) -> Tensor:
        around = planes.unfold(-2, 3, 1).sum(-1).unfold(-1, 3, 1).sum(-1)
        return (around + 4 * planes[..., 1:-1, 1:-1]) / 13

    blurred = img.clone()
    blurred[..., 1:-1, 1:-1] = in_floats(img, smooth)
    mixed = float(sharpness_factor) * img + (1.0 - sharpness_factor) * blurred
    return mixed.clamp(0, white(img.dtype)).to(img.dtype)
