"""Transforms that move pixels at random. They draw in torchvision's order, so a seed gives its result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Mode,
    Size,
    around_zero,
    mode_of,
    pair,
    probability,
    several,
    span,
)
from nbdl.vision.transforms._base import Transform, between, drawn, happens, up_to
from nbdl.vision.transforms._framing import require_tensor

Box = tuple[int, int, int, int]
"""top, left, height, width"""

_ATTEMPTS = 10


def _rectangles(area: int, scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """A few pairs of sides, with a share of `area` within `scale` and a quotient within `ratio`."""
    low, high = core.tensor(ratio).log().tolist()
    for _ in range(_ATTEMPTS):
        share, quotient = area * between(*scale), math.exp(between(low, high))
        yield round(math.sqrt(share * quotient)), round(math.sqrt(share / quotient))


class RandomHorizontalFlip(Transform):
    """Swaps left and right with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if happens(self.p) else img


class RandomVerticalFlip(Transform):
    """Swaps top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if happens(self.p) else img


class RandomCrop(Transform):
    """A window of `size` anywhere in the image, after `padding`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size, self.padding, self.pad_if_needed = pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def _spare(img: Any, size: Sequence[int]) -> tuple[int, int]:
        _, height, width = F.get_dimensions(img)
        if height < size[0] or width < size[1]:
            message = f"RandomCrop: expected an image of at least {tuple(size)}, got {height, width}"
            raise error(ValueError, message, "resize it first, or pass pad_if_needed=True")
        return height - size[0], width - size[1]

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> Box:
        down, across = RandomCrop._spare(img, output_size)
        return (up_to(down), up_to(across), *output_size) if down or across else (0, 0, *output_size)

    def forward(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = [
                max(want - have, 0) for want, have in zip(self.size[::-1], F.get_image_size(img), strict=True)
            ]
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A window with a share of the area within `scale` and a width to height within `ratio`, resized."""

    _resized_crop = staticmethod(F.resized_crop)

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Mode = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = pair(size), span("scale", scale, 0), span("ratio", ratio, 0)
        self.interpolation, self.antialias = mode_of(interpolation), antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        _, rows, columns = F.get_dimensions(img)
        for width, height in _rectangles(rows * columns, scale, ratio):
            if 0 < height <= rows and 0 < width <= columns:
                return up_to(rows - height), up_to(columns - width), height, width
        # None fits: the largest window of an allowed ratio, in the middle.
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        box = self.get_params(img, self.scale, self.ratio)
        return self._resized_crop(img, *box, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Turns by an angle within `degrees`: (min, max), or a number for as much either way."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Mode = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = around_zero("degrees", degrees), mode_of(interpolation)
        self.expand, self.center, self.fill = expand, center, 0 if fill is None else fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return between(*degrees)

    def forward(self, img: Any) -> Any:
        return F.rotate(
            img, self.get_params(self.degrees), self.interpolation, self.expand, self.center, self.fill
        )


class RandomAffine(Transform):
    """Turns, moves, scales and shears. `translate` is the most, as shares of (width, height).

    `shear` is a range of degrees along x, or four numbers for a range along x and one along y.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Mode = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and not all(0 <= share <= 1 for share in several("translate", translate, 2)):
            raise error(
                ValueError, f"RandomAffine: expected shares from 0 to 1 as translate, got {translate}"
            )
        if shear is not None:
            shear = (
                several("shear", shear, 2, 4) if isinstance(shear, Sequence) else around_zero("shear", shear)
            )
        self.degrees, self.translate, self.shear = around_zero("degrees", degrees), translate, shear
        self.scale = None if scale is None else span("scale", scale, 0)
        self.interpolation, self.center = mode_of(interpolation), center
        self.fill = 0 if fill is None else fill

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, ...], float, tuple[float, ...]]:
        angle = between(*degrees)
        reach = [share * side for share, side in zip(translate or (), img_size, strict=False)]
        shift = tuple(round(between(-most, most)) for most in reach) or (0, 0)
        scale = between(*scale_ranges) if scale_ranges else 1.0
        shear = tuple(between(*shears[at : at + 2]) if shears and shears[at:] else 0.0 for at in (0, 2))
        return angle, shift, scale, shear

    def forward(self, img: Any) -> Any:
        chosen = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *chosen, self.interpolation, self.fill, self.center)


class RandomPerspective(Transform):
    """With probability `p`, pulls each corner in by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Mode = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        if not 0 <= distortion_scale <= 1:
            raise error(ValueError, f"expected a distortion_scale from 0 to 1, got {distortion_scale}")
        self.distortion_scale, self.p = distortion_scale, probability(p)
        self.interpolation, self.fill = mode_of(interpolation), 0 if fill is None else fill

    @staticmethod
    def get_params(
        width: int, height: int, distortion_scale: float
    ) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, clockwise from the top left, and where they go."""

        def moved(place: int, side: int) -> int:
            reach = int(distortion_scale * (side // 2))
            return max(place - reach, 0) + up_to(reach)

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[moved(x, width), moved(y, height)] for x, y in corners]

    def forward(self, img: Any) -> Any:
        if not happens(self.p):
            return img
        width, height = F.get_image_size(img)
        start, end = self.get_params(width, height, self.distortion_scale)
        return F.perspective(img, start, end, self.interpolation, self.fill)


class RandomErasing(Transform):
    """With probability `p`, sets a rectangle of a tensor to `value`: a number, one a channel, or "random"."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(value, str) and value != "random":
            raise error(ValueError, f"RandomErasing: expected numbers or 'random' as value, got {value!r}")
        self.p, self.scale, self.ratio = probability(p), span("scale", scale, 0, 1), span("ratio", ratio, 0)
        self.value, self.inplace = value, inplace

    @staticmethod
    def get_params(
        img: Tensor, scale: Sequence[float], ratio: Sequence[float], value: Sequence[float] | None = None
    ) -> tuple[int, int, int, int, Tensor]:
        channels, rows, columns = F.get_dimensions(img)
        for height, width in _rectangles(rows * columns, scale, ratio):
            if height < rows and width < columns:
                patch = (
                    drawn(partial(core.randn, channels, height, width))
                    if value is None
                    else core.tensor(value).view(-1, 1, 1)
                )
                return up_to(rows - height), up_to(columns - width), height, width, patch
        return 0, 0, rows, columns, img

    def forward(self, img: Tensor) -> Tensor:
        require_tensor(img, "RandomErasing")
        channels = F.get_image_num_channels(img)
        value = None if isinstance(self.value, str) else several("value", self.value, 1, channels)
        if not happens(self.p):
            return img
        return F.erase(img, *self.get_params(img, self.scale, self.ratio, value), self.inplace)
