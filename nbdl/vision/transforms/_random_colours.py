"""Transforms that change colours at random. They draw in torchvision's order."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from nbdl import core
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms._arguments import Size, around_zero, pair, probability, several, span
from nbdl.vision.transforms._base import Transform, between, drawn, happens

Amount = float | Sequence[float]
Range = tuple[float, float] | None

_ADJUSTMENTS = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)


def _factors(name: str, amount: Any) -> Range:
    if isinstance(amount, numbers.Real):
        low, high = around_zero(name, amount)
        amount = max(1 + low, 0), 1 + high
    factors = span(name, amount, 0)
    return None if factors == (1, 1) else factors


class ColorJitter(Transform):
    """Changes four qualities in a random order. Each is a range of factors, or the most change either way."""

    def __init__(
        self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0
    ) -> None:
        super().__init__()
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        turns = span("hue", around_zero("hue", hue), -0.5, 0.5)
        self.hue = turns if any(turns) else None

    @staticmethod
    def get_params(brightness: Range, contrast: Range, saturation: Range, hue: Range) -> tuple[Any, ...]:
        """The order of the four changes, and then each one's factor or None."""
        order = drawn(lambda: core.randperm(4))
        return order, *(each and between(*each) for each in (brightness, contrast, saturation, hue))

    def forward(self, img: Any) -> Any:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for which in order.tolist():
            if factors[which] is not None:
                img = _ADJUSTMENTS[which](img, factors[which])
        return img


class RandomGrayscale(Transform):
    """With probability `p`, makes an image grey and keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__()
        self.p = probability(p)

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img)) if happens(self.p) else img


class GaussianBlur(Transform):
    """Blurs with a standard deviation that is `sigma`, or drawn from that range."""

    def __init__(self, kernel_size: Size, sigma: Amount = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.sigma = span("sigma", (several("sigma", sigma, 1, 2) * 2)[:2], 0)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return between(sigma_min, sigma_max)

    def forward(self, img: Any) -> Any:
        return F.gaussian_blur(img, self.kernel_size, self.get_params(*self.sigma))


class _Sometimes(Transform):
    """Makes its change with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def forward(self, img: Any) -> Any:
        return self._change(img) if happens(self.p) else img


class RandomInvert(_Sometimes):
    _change = staticmethod(F.invert)


class RandomAutocontrast(_Sometimes):
    _change = staticmethod(F.autocontrast)


class RandomEqualize(_Sometimes):
    _change = staticmethod(F.equalize)


class RandomPosterize(_Sometimes):
    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _change(self, img: Any) -> Any:
        return F.posterize(img, self.bits)


class RandomSolarize(_Sometimes):
    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _change(self, img: Any) -> Any:
        return F.solarize(img, self.threshold)


class RandomAdjustSharpness(_Sometimes):
    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _change(self, img: Any) -> Any:
        return F.adjust_sharpness(img, self.sharpness_factor)
