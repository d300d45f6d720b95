"""The functions of `transforms.functional`, which here keep a `tv_tensors` class and never blend a mask."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision import tv_tensors
from nbdl.vision.transforms import functional as first
from nbdl.vision.transforms._arguments import is_tensor
from nbdl.vision.transforms._conversion import planes_of
from nbdl.vision.transforms.functional import (
    InterpolationMode,
    five_crop,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    pil_to_tensor,
    ten_crop,
    to_pil_image,
    to_tensor,
)
from nbdl.vision.transforms.v2 import _resizing
from nbdl.vision.transforms.v2._together import for_a_mask, like

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "equalize",
    "erase",
    "five_crop",
    "gaussian_blur",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "get_size",
    "grayscale_to_rgb",
    "hflip",
    "horizontal_flip",
    "invert",
    "normalize",
    "pad",
    "perspective",
    "pil_to_tensor",
    "posterize",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "solarize",
    "ten_crop",
    "to_dtype",
    "to_grayscale",
    "to_image",
    "to_pil_image",
    "to_tensor",
    "vertical_flip",
    "vflip",
]


def _adapted(function: Callable[..., Any], moves: bool = False) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function, ("__name__", "__qualname__", "__doc__"))
    def adapted(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        img = given.args[0]
        if isinstance(img, tv_tensors.Mask):
            if not moves:
                raise error(TypeError, f"{function.__name__}: expected an image, got a Mask")
            if "interpolation" in signature.parameters:
                given.arguments["interpolation"] = for_a_mask(given.arguments.get("interpolation", 0))
        return like(img, function(*given.args, **given.kwargs))

    return adapted


affine = _adapted(first.affine, moves=True)
center_crop = _adapted(first.center_crop, moves=True)
crop = _adapted(first.crop, moves=True)
hflip = _adapted(first.hflip, moves=True)
pad = _adapted(first.pad, moves=True)
perspective = _adapted(first.perspective, moves=True)
resize = _adapted(_resizing.resize, moves=True)
resized_crop = _adapted(_resizing.resized_crop, moves=True)
rotate = _adapted(first.rotate, moves=True)
vflip = _adapted(first.vflip, moves=True)
horizontal_flip, vertical_flip = hflip, vflip

adjust_brightness = _adapted(first.adjust_brightness)
adjust_contrast = _adapted(first.adjust_contrast)
adjust_gamma = _adapted(first.adjust_gamma)
adjust_hue = _adapted(first.adjust_hue)
adjust_saturation = _adapted(first.adjust_saturation)
adjust_sharpness = _adapted(first.adjust_sharpness)
autocontrast = _adapted(first.autocontrast)
convert_image_dtype = _adapted(first.convert_image_dtype)
equalize = _adapted(first.equalize)
erase = _adapted(first.erase)
gaussian_blur = _adapted(first.gaussian_blur)
invert = _adapted(first.invert)
normalize = _adapted(first.normalize)
posterize = _adapted(first.posterize)
rgb_to_grayscale = _adapted(first.rgb_to_grayscale)
solarize = _adapted(first.solarize)
to_grayscale = rgb_to_grayscale


def get_size(inpt: Any) -> list[int]:
    """[height, width]"""
    return get_dimensions(inpt)[1:]


def to_image(inpt: Any) -> tv_tensors.Image:
    return tv_tensors.Image(inpt if isinstance(inpt, Tensor) else core.tensor(planes_of(inpt, "ToImage")))


def to_dtype(inpt: Tensor, dtype: Any = dtypes.float32, scale: bool = False) -> Tensor:
    scales = scale and not isinstance(inpt, tv_tensors.Mask)
    return convert_image_dtype(inpt, dtype) if scales else inpt.to(dtype)


def grayscale_to_rgb(inpt: Any) -> Any:
    if not is_tensor(inpt):
        return inpt.convert("RGB")
    return inpt if get_image_num_channels(inpt) >= 3 else rgb_to_grayscale(inpt, 3)
