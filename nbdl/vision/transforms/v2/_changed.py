"""The transforms that are new in v2, and its ways to combine transforms."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from nbdl import core
from nbdl.core import Tensor
from nbdl.vision import transforms, tv_tensors
from nbdl.vision.transforms._base import Transform, happens
from nbdl.vision.transforms.v2 import functional as F
from nbdl.vision.transforms.v2._adapted import OnArraysToo
from nbdl.vision.transforms.v2._adapted import RandomCrop as RandomCrop  # Pickles name it here.
from nbdl.vision.transforms.v2._together import OnImages, by_class, images_among, is_plain, leaves_of, rebuilt


class ToImage(OnArraysToo):
    """A PIL image or an array of shape (H, W, C) as a `tv_tensors.Image`, with the same values."""

    def _one(self, leaf: Any) -> Any:
        return F.to_image(leaf)


class RGB(OnImages):
    """Gives a grey image three channels."""

    def _one(self, leaf: Any) -> Any:
        return F.grayscale_to_rgb(leaf)


class ToDtype(OnImages):
    """An image in another dtype. With `scale` white stays white, so that bytes become 0 to 1.

    A dict gives a dtype, or None, for each class of `tv_tensors` and for "others". A mask is never scaled.
    """

    _takes = (tv_tensors.Mask,)

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        super().__init__()
        self.dtype, self.scale = dtype, scale

    def _one(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        if not isinstance(self.dtype, dict):
            return leaf if isinstance(leaf, tv_tensors.Mask) else F.to_dtype(leaf, self.dtype, self.scale)
        dtype = by_class(self.dtype, leaf, "dtype")
        return leaf if dtype is None else F.to_dtype(leaf, dtype, self.scale)


class Identity(Transform):
    def forward(self, img: Any, *others: Any) -> Any:
        return _through((), img, others)


class ToPureTensor(Transform):
    """Images and masks as plain tensors."""

    def forward(self, img: Any, *others: Any) -> Any:
        sample = _through((), img, others)
        plain = (
            leaf.as_subclass(Tensor) if isinstance(leaf, tv_tensors.TVTensor) else leaf
            for leaf in leaves_of(sample)
        )
        return rebuilt(sample, plain)


def _through(steps: Iterable[Callable[..., Any]], img: Any, others: tuple[Any, ...]) -> Any:
    sample = (img, *others) if others else img
    for step in steps:
        sample = step(*sample) if others else step(sample)
    return sample


class Compose(transforms.Compose):
    def __call__(self, img: Any, *others: Any) -> Any:
        return _through(self.transforms, img, others)


class RandomApply(transforms.RandomApply):
    def forward(self, img: Any, *others: Any) -> Any:
        return _through(self.transforms if happens(self.p) else (), img, others)


class RandomChoice(transforms.RandomChoice):
    """Applies one of `transforms`, picked with the weights `p`."""

    def __call__(self, img: Any, *others: Any) -> Any:
        weights = self.p or [1] * len(self.transforms)
        chosen = core.tensor([weight / sum(weights) for weight in weights]).multinomial(1)
        return self.transforms[int(chosen)](img, *others)


class RandomOrder(transforms.RandomOrder):
    """Applies `transforms` in a random order."""

    def __call__(self, img: Any, *others: Any) -> Any:
        return _through(
            [self.transforms[at] for at in core.randperm(len(self.transforms)).tolist()], img, others
        )


class Lambda(transforms.Lambda):
    """Applies `lambd` to a lone argument, or else to each part of a sample that is of one of `types`."""

    types: tuple[type, ...] = (object,)

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__(lambd)
        self.types = types or self.types

    def __call__(self, img: Any, *others: Any) -> Any:
        sample = _through((), img, others)
        if not others and self.types == (object,):
            return self.lambd(img)
        leaves = list(leaves_of(sample))
        images = images_among(leaves)
        chosen = [
            isinstance(leaf, self.types) and (at in images or not is_plain(leaf))
            for at, leaf in enumerate(leaves)
        ]
        return rebuilt(
            sample,
            (self.lambd(leaf) if is_chosen else leaf for leaf, is_chosen in zip(leaves, chosen, strict=True)),
        )
