"""From an image file to RGB pixels."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.errors import warn
from nbdl.vision._files import Source, decoded


def pil_loader(path: Source) -> Any:
    """The pixels in the file as RGB, exactly as torchvision gives them."""
    return _cut_off(decoded(path))


def default_loader(path: Source) -> Any:
    """The picture in the file as RGB: upright by its EXIF orientation, and with 16 bits scaled to 8."""
    from PIL import Image

    image = decoded(path, upright=True)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        levels = np.asarray(image)
        if 0 < levels.max() < 256:
            warn("a 16-bit image has no value above 255, so it loads as black: pass a loader that scales it")
        image = Image.fromarray((levels >> 8).astype(np.uint8))
    elif image.mode == "F" and 0 <= image.getextrema()[0] <= image.getextrema()[1] <= 1:
        image = Image.fromarray((np.asarray(image) * 255 + 0.5).astype(np.uint8))
    elif "A" in image.mode.removeprefix("LAB") or "transparency" in image.info:
        image = _drawn_in_alpha(image.convert("RGBA"))
    return _cut_off(image)


def _drawn_in_alpha(image: Any) -> Any:
    """Alpha is dropped, unless nothing would be left, as of black strokes on a transparent canvas."""
    from PIL import Image

    *colours, (faintest, strongest) = image.getextrema()
    if faintest == strongest or any(low != high for low, high in colours):
        return image
    is_light = sum(low for low, _ in colours) > 3 * 127
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)


def _cut_off(image: Any) -> Any:
    if image.mode[0] in "IF" and np.asarray(image).max() > 255:
        warn("images of more than 8 bits are cut off at 255 to become RGB: pass a loader that scales them")
    return image.convert("RGB")
