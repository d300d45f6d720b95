"""Looking at a batch of images."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import IO, Any

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision._files import write

__all__ = ["draw_segmentation_masks", "make_grid", "save_image"]


def _stretched(images: Tensor, bounds: Sequence[float] | None) -> Tensor:
    low, high = (float(images.min()), float(images.max())) if bounds is None else bounds
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images of shape (N, C, H, W) as one, `nrow` to a row. Grey becomes three channels.

    `normalize` stretches `value_range`, or else the values' own range, to 0..1.
    """
    for each in tensor if isinstance(tensor, list) else [tensor]:
        if not isinstance(each, Tensor):
            raise error(
                TypeError, f"make_grid: expected a tensor or a list of them, got {type(each).__name__}"
            )
    images = (core.stack(tensor) if isinstance(tensor, list) else tensor).detach()
    if images.dim() not in (2, 3, 4) or not images.numel():
        message = f"make_grid: expected shape (N, C, H, W), (C, H, W) or (H, W), got {tuple(images.shape)}"
        raise error(ValueError, message)
    if nrow < 1 or padding < 0:
        raise error(ValueError, f"make_grid: expected nrow >= 1 and padding >= 0, got {nrow} and {padding}")
    images = images[(None,) * (4 - images.dim())]
    if images.shape[1] == 1:
        images = images.repeat(1, 3, 1, 1)
    if normalize:
        parts = images.split(1) if scale_each else [images]
        images = core.cat([_stretched(part, value_range) for part in parts])
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    columns = min(nrow, count)
    down, across = height + padding, width + padding
    grid = images.new_full(
        (channels, -(-count // columns) * down + padding, columns * across + padding), pad_value
    )
    for number, image in enumerate(images):
        top, left = number // columns * down + padding, number % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def draw_segmentation_masks(image: Tensor, masks: Tensor, alpha: float = 0.8, colors: Any = None) -> Tensor:
    """An RGB image of shape (3, H, W) with boolean masks of shape (*, H, W) over it. Overlaps are black.

    `colors` is a name or (red, green, blue) from 0 to 255, or a list of those with one for each mask.
    """
    from PIL import ImageColor

    name = "draw_segmentation_masks"
    if image.dim() != 3 or len(image) != 3 or not (image.is_floating_point() or image.dtype is dtypes.uint8):
        got = f"{image.dtype} of {tuple(image.shape)}"
        raise error(ValueError, f"{name}: expected a uint8 or float image of shape (3, H, W), got {got}")
    if masks.dtype is not dtypes.bool_ or masks.dim() > 3 or masks.shape[-2:] != image.shape[1:]:
        got = f"{masks.dtype} of {tuple(masks.shape)}"
        message = f"{name}: expected boolean masks of the image's size {tuple(image.shape[1:])}, got {got}"
        raise error(ValueError, message, "for labels of n classes, pass labels == arange(n)[:, None, None]")
    masks = masks[None] if masks.dim() == 2 else masks
    if colors is None:
        colors = [
            tuple(number * (2**bits - 1) % 255 for bits in (25, 15, 21)) for number in range(len(masks))
        ]
    colors = colors if isinstance(colors, list) else [colors] * len(masks)
    if len(colors) < len(masks):
        raise error(
            ValueError, f"{name}: expected a colour for each of {len(masks)} masks, got {len(colors)}"
        )
    painted = image = image.detach()
    for mask, colour in zip(masks, colors, strict=False):
        paint = image.new_tensor(ImageColor.getrgb(colour) if isinstance(colour, str) else colour).view(
            3, 1, 1
        )
        painted = core.where(mask, paint / 255 if image.is_floating_point() else paint, painted)
    painted = painted * (masks.sum(0) < 2)
    return (image * float(1 - alpha) + painted * float(alpha)).to(image.dtype)


def save_image(
    tensor: Tensor | list[Tensor],
    fp: str | os.PathLike[str] | IO[bytes],
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Write `make_grid(tensor, **kwargs)`, with 0 as black and 1 as white. A suffix gives the format."""
    from PIL import Image

    grid = make_grid(tensor, **kwargs)
    if not grid.is_floating_point() and int(grid.max()) > 1:
        message = f"save_image: expected values from 0 to 1, got {grid.dtype} up to {int(grid.max())}"
        raise error(TypeError, message, "divide by 255")
    if len(grid) not in (2, 3, 4):
        raise error(
            TypeError,
            f"save_image: expected 1 to 4 channels, got {len(grid)}",
            "add a channel dimension: (N, 1, H, W)",
        )
    image = Image.fromarray((grid * 255 + 0.5).clamp(0, 255).to(dtypes.uint8).permute(1, 2, 0).cpu().numpy())
    if not isinstance(fp, str | os.PathLike):
        return image.save(fp, format)
    encoded = io.BytesIO()
    encoded.name = os.fspath(fp)  # Pillow takes the format from the name.
    image.save(encoded, format)
    return write(fp, encoded.getvalue())
