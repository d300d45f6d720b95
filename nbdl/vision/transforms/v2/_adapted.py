"""The first set's transforms, for whole samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision import transforms as first
from nbdl.vision import tv_tensors
from nbdl.vision.transforms._arguments import is_pil
from nbdl.vision.transforms._base import happens, up_to
from nbdl.vision.transforms._conversion import to_tensor
from nbdl.vision.transforms.v2 import _resizing
from nbdl.vision.transforms.v2._together import Moving, OnImages, images_among


class CenterCrop(Moving, first.CenterCrop):
    pass


class Pad(Moving, first.Pad):
    pass


class RandomHorizontalFlip(Moving, first.RandomHorizontalFlip):
    pass


class RandomRotation(Moving, first.RandomRotation):
    pass


class RandomVerticalFlip(Moving, first.RandomVerticalFlip):
    pass


class Resize(Moving, first.Resize):
    _resize = staticmethod(_resizing.resize)


class RandomAffine(Moving, first.RandomAffine):
    _needs_one_size = True


class RandomPerspective(Moving, first.RandomPerspective):
    _needs_one_size = True


class RandomResizedCrop(Moving, first.RandomResizedCrop):
    _resized_crop = staticmethod(_resizing.resized_crop)
    _needs_one_size = True


class RandomCrop(Moving, first.RandomCrop):
    _needs_one_size = True

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        down, across = RandomCrop._spare(img, output_size)
        return down and up_to(down), across and up_to(across), *output_size


class ColorJitter(OnImages, first.ColorJitter):
    pass


class ConvertImageDtype(OnImages, first.ConvertImageDtype):
    pass


class GaussianBlur(OnImages, first.GaussianBlur):
    pass


class Grayscale(OnImages, first.Grayscale):
    pass


class Normalize(OnImages, first.Normalize):
    pass


class RandomAdjustSharpness(OnImages, first.RandomAdjustSharpness):
    pass


class RandomAutocontrast(OnImages, first.RandomAutocontrast):
    pass


class RandomEqualize(OnImages, first.RandomEqualize):
    pass


class RandomErasing(OnImages, first.RandomErasing):
    pass


class RandomGrayscale(OnImages, first.RandomGrayscale):
    pass


class RandomInvert(OnImages, first.RandomInvert):
    pass


class RandomPosterize(OnImages, first.RandomPosterize):
    pass


class RandomSolarize(OnImages, first.RandomSolarize):
    pass


class _Automatic(OnImages):
    def _is_negative(self) -> bool:
        return happens(0.5)

    def _check(self, leaves: list[Any], chosen: list[int]) -> None:
        if len(images_among(leaves)) > 1 or any(isinstance(leaf, tv_tensors.Mask) for leaf in leaves):
            raise error(TypeError, f"{type(self).__name__}: expected one image, and no mask")


class RandAugment(_Automatic, first.RandAugment):
    pass


class TrivialAugmentWide(_Automatic, first.TrivialAugmentWide):
    pass


class OnArraysToo(OnImages):
    _takes = (np.ndarray,)


class ToPILImage(OnArraysToo, first.ToPILImage):
    def _one(self, leaf: Any) -> Any:
        return leaf if is_pil(leaf) else super()._one(leaf)


class PILToTensor(OnImages, first.PILToTensor):
    def _one(self, leaf: Any) -> Any:
        return leaf if isinstance(leaf, Tensor) else super()._one(leaf)


class ToTensor(OnArraysToo):
    """A PIL image, or an array of shape (H, W, C), as a tensor of shape (C, H, W). Bytes become 0 to 1."""

    def _one(self, leaf: Any) -> Any:
        return leaf if isinstance(leaf, Tensor) else to_tensor(leaf)
