"""Augmentations that pick from a list of changes: RandAugment (Cubuk et al., 2019) and TrivialAugment (Müller
and Hutter, 2021)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from nbdl.base.errors import error
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms._arguments import Fill, InterpolationMode, Mode, is_tensor, mode_of
from nbdl.vision.transforms._base import Transform, up_to
from nbdl.vision.transforms._tones import require_bytes

_MOVES = ("shear x", "shear y", "shift x", "shift y", "turn")
_FACTORS = {
    "brightness": F.adjust_brightness,
    "saturation": F.adjust_saturation,
    "contrast": F.adjust_contrast,
    "sharpness": F.adjust_sharpness,
}
_FIXED = {"none": lambda img: img, "autocontrast": F.autocontrast, "equalize": F.equalize}
_CHANGES = ("none", *_MOVES, *_FACTORS, "posterize", "solarize", "autocontrast", "equalize")
"""In torchvision's order, so that a seed picks the same."""


class _Most(NamedTuple):
    """The strongest of each change."""

    shear: float
    shift: tuple[float, float]
    degrees: float
    factor: float
    bits_lost: int


class _Automatic(Transform):
    def __init__(self, bins: int, interpolation: Mode, fill: Fill) -> None:
        super().__init__()
        if bins < 2:
            raise error(ValueError, f"expected at least 2 as num_magnitude_bins, got {bins}")
        self.num_magnitude_bins, self.interpolation, self.fill = bins, mode_of(interpolation), fill

    def _level(self) -> int:
        return up_to(self.num_magnitude_bins - 1)

    def _is_negative(self) -> bool:
        return bool(up_to(1))

    def _change(self, img: Any, most: _Most) -> Any:
        if is_tensor(img):
            require_bytes(img, type(self).__name__)  # Now, and not when a change that needs them is picked.
        change = _CHANGES[up_to(len(_CHANGES) - 1)]
        if change in _FIXED:
            return _FIXED[change](img)
        level, last = self._level(), self.num_magnitude_bins - 1
        if change == "posterize":
            return F.posterize(img, 8 - round(level * most.bits_lost / last))
        if change == "solarize":
            return F.solarize(img, 255 * (last - level) / last)
        share = (-level if self._is_negative() else level) / last
        if change in _FACTORS:
            return _FACTORS[change](img, 1 + share * most.factor)
        if change == "turn":
            return F.rotate(img, share * most.degrees, self.interpolation, fill=self.fill)
        axis, shift, shear = int(change.endswith("y")), [0, 0], [0.0, 0.0]
        if change.startswith("shift"):
            shift[axis] = int(share * most.shift[axis])
        else:
            shear[axis] = math.degrees(math.atan(share * most.shear))
        return F.affine(img, 0, shift, 1, shear, self.interpolation, self.fill, [0, 0])


class RandAugment(_Automatic):
    """`num_ops` changes of one `magnitude`, to a PIL image or a uint8 tensor."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Mode = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise error(
                ValueError, f"expected a magnitude from 0 to {num_magnitude_bins - 1}, got {magnitude}"
            )
        self.num_ops, self.magnitude = num_ops, magnitude

    def _level(self) -> int:
        return self.magnitude

    def forward(self, img: Any) -> Any:
        width, height = F.get_image_size(img)
        for _ in range(self.num_ops):
            img = self._change(img, _Most(0.3, (width * 150 / 331, height * 150 / 331), 30, 0.9, 4))
        return img


class TrivialAugmentWide(_Automatic):
    """One change of a random magnitude, to a PIL image or a uint8 tensor."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Mode = InterpolationMode.NEAREST, fill: Fill = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def forward(self, img: Any) -> Any:
        return self._change(img, _Most(0.99, (32, 32), 135, 0.99, 6))
