"""Transforms of images of (height, width, channels), as blocks. Only `Normalize` takes channels first."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import image
from nbdl.mx import ndarray as nd
from nbdl.mx.base import explain_missing
from nbdl.mx.gluon.block import Block
from nbdl.mx.gluon.nn.basic_layers import Sequential
from nbdl.mx.ndarray._calls import call

__all__ = [
    "Cast", "CenterCrop", "Compose", "CropResize", "Normalize", "RandomApply", "RandomBrightness",
    "RandomColorJitter", "RandomContrast", "RandomFlipLeftRight", "RandomFlipTopBottom", "RandomHue",
    "RandomLighting", "RandomResizedCrop", "RandomSaturation", "Resize", "ToTensor",
]  # fmt: skip

_GREY = (0.299, 0.587, 0.114)
_COMPONENTS = ((-31.47, 3.448, 0.4602), (-32.21, -0.0216, -0.9345), (-32.37, -3.331, 0.4825))
"""The principal components of ImageNet's colours, each times its eigenvalue."""


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class Compose(Sequential):
    def __init__(self, transforms: Sequence[Block]) -> None:
        super().__init__()
        self.add(*transforms)


class RandomApply(Block):
    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() < self.p else x


class Cast(Block):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def forward(self, x: Any) -> Any:
        return x.astype(self._dtype)


class ToTensor(Block):
    """To float32 from 0 to 1, with the channels first."""

    def forward(self, x: Any) -> Any:
        if x.ndim not in (3, 4):
            raise error(
                ValueError, f"ToTensor takes images of (height, width, channels), got shape {x.shape}"
            )
        return call(lambda pixels: pixels.movedim(-1, -3).float() / 255, [x])


class Normalize(Block):
    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = (nd.array(each).reshape(-1, 1, 1) for each in (mean, std))

    def forward(self, x: Any) -> Any:
        return (x - self._mean.as_in_context(x.context)) / self._std.as_in_context(x.context)


class Resize(Block):
    """To (width, height). With `keep_ratio`, one number is the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._short, self._interpolation = (
            size,
            keep_ratio and isinstance(size, int),
            interpolation,
        )

    def forward(self, x: Any) -> Any:
        if self._short:
            return image.resize_short(x, self._size, self._interpolation)
        return image.imresize(x, *_pair(self._size), self._interpolation)


class CenterCrop(Block):
    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._settings = _pair(size), interpolation

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, *self._settings)[0]


class CropResize(Block):
    def __init__(
        self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: Any = None
    ) -> None:
        super().__init__()
        self._settings = (
            x,
            y,
            width,
            height,
            size and _pair(size),
            1 if interpolation is None else interpolation,
        )

    def forward(self, x: Any) -> Any:
        return image.fixed_crop(x, *self._settings)


class RandomResizedCrop(Block):
    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__()
        self._settings = _pair(size), scale, ratio, interpolation

    def forward(self, x: Any) -> Any:
        return image.random_size_crop(x, *self._settings)[0]


class RandomFlipLeftRight(Block):
    _axis = -2

    def forward(self, x: Any) -> Any:
        return nd.flip(x, self._axis) if nd.random.uniform() < 0.5 else x


class RandomFlipTopBottom(RandomFlipLeftRight):
    _axis = -3


def _recoloured(x: Any, change: Any) -> Any:
    def run(pixels: Tensor) -> Tensor:
        changed = change(pixels.float())
        return (changed if pixels.is_floating_point() else changed.clamp(0, 255)).to(pixels.dtype)

    return call(run, [x])


def _grey(pixels: Tensor) -> Tensor:
    return pixels if pixels.shape[-1] == 1 else (pixels * pixels.new_tensor(_GREY)).sum(-1, True)


def _hue_turned(pixels: Tensor, turns: float) -> Tensor:
    from nbdl.vision.transforms.functional import adjust_hue

    return adjust_hue(pixels.movedim(-1, -3) / 255, (turns + 0.5) % 1 - 0.5).movedim(-3, -1) * 255


class RandomColorJitter(Block):
    """Scales each of the first three by up to that much either way, and turns the hue, in a random order."""

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        self._amounts = brightness, contrast, saturation, hue

    def _changed(self, pixels: Tensor) -> Tensor:
        for kind in map(int, nd.random.shuffle(nd.arange(4))):
            if amount := self._amounts[kind]:
                factor = float(nd.random.uniform(1 - amount if kind == 3 else max(1 - amount, 0), 1 + amount))
                if kind == 3:
                    pixels = _hue_turned(pixels, factor)
                else:
                    plain = 0 if kind == 0 else _grey(pixels).mean() if kind == 1 else _grey(pixels)
                    pixels = pixels * factor + plain * (1 - factor)
        return pixels

    def forward(self, x: Any) -> Any:
        return _recoloured(x, self._changed)


class RandomBrightness(RandomColorJitter):
    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(Block):
    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: Any) -> Any:
        shift = nd.dot(nd.array(_COMPONENTS), nd.random.normal(0, self._alpha, 3)).as_in_context(x.context)
        return _recoloured(x, lambda pixels: pixels + shift._tensor)


explain_missing(__name__)
