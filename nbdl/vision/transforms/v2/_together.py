"""Applying a transform of one image to every image and mask of a sample, with the same random choices."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, ClassVar

from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.vision import tv_tensors
from nbdl.vision.transforms._arguments import InterpolationMode, get_dimensions, is_pil, mode_of
from nbdl.vision.transforms._base import Transform, same_draws


def leaves_of(sample: Any) -> Iterator[Any]:
    if isinstance(sample, dict | list | tuple):
        for part in sample.values() if isinstance(sample, dict) else sample:
            yield from leaves_of(part)
    else:
        yield sample


def rebuilt(sample: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(sample, dict):
        twin = copy.copy(sample)
        twin.update({key: rebuilt(part, leaves) for key, part in sample.items()})
        return twin
    if not isinstance(sample, list | tuple):
        return next(leaves)
    parts = [rebuilt(part, leaves) for part in sample]
    return type(sample)(*parts) if hasattr(sample, "_fields") else type(sample)(parts)


def is_plain(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not isinstance(leaf, tv_tensors.TVTensor)


def images_among(leaves: list[Any]) -> list[int]:
    """A plain tensor counts as the image only if it is the first, and nothing else says that it is one."""
    found = [at for at, leaf in enumerate(leaves) if is_pil(leaf) or isinstance(leaf, tv_tensors.Image)]
    return found or [at for at, leaf in enumerate(leaves) if is_plain(leaf)][:1]


def like(given: Any, result: Any) -> Any:
    keeps_class = isinstance(given, tv_tensors.TVTensor) and is_plain(result)
    return tv_tensors.wrap(result, like=given) if keeps_class else result


def for_a_mask(mode: Any) -> InterpolationMode:
    return mode if mode_of(mode) is InterpolationMode.NEAREST_EXACT else InterpolationMode.NEAREST


def by_class(table: dict[Any, Any], leaf: Any, name: str) -> Any:
    kind = next((kind for kind in type(leaf).__mro__ if kind in table), "others")
    if isinstance(leaf, tv_tensors.TVTensor) and type(leaf) not in table and "others" in table:
        kind = "others"
    if kind not in table:
        raise error(
            ValueError, f"the dict of {name} has no entry for {type(leaf).__name__}", "add it, or 'others'"
        )
    return table[kind]


class OnImages(Transform):
    """Comes before a transform of one image among a class's bases. The rest of a sample passes through."""

    _takes: ClassVar[tuple[type, ...]] = ()
    """Which other parts of a sample it applies to."""

    def forward(self, img: Any, *others: Any) -> Any:
        sample = (img, *others) if others else img
        leaves = list(leaves_of(sample))
        images = images_among(leaves)
        chosen = [at for at, leaf in enumerate(leaves) if at in images or isinstance(leaf, self._takes)]
        if not chosen and not any(isinstance(leaf, Tensor) for leaf in leaves):
            return self._one(sample)  # which raises, or has nothing to do
        if len(leaves) > 1 and chosen:
            self._check(leaves, chosen)
        with same_draws() as again:
            for at in chosen:
                again()
                leaves[at] = like(leaves[at], self._one(leaves[at]))
        return rebuilt(sample, iter(leaves))

    def _one(self, leaf: Any) -> Any:
        return super().forward(leaf)

    def _check(self, leaves: list[Any], chosen: list[int]) -> None:
        pass


class Moving(OnImages):
    """A change of geometry, which masks follow."""

    _takes = (tv_tensors.Mask,)
    _needs_one_size: ClassVar[bool] = False

    def _one(self, leaf: Any) -> Any:
        changes = {}
        if isinstance(leaf, tv_tensors.Mask) and "interpolation" in vars(self):
            changes["interpolation"] = for_a_mask(self.interpolation)
        if isinstance(fill := vars(self).get("fill"), dict):
            changes["fill"] = by_class({"others": None, **fill}, leaf, "fill")
        if changes:
            self = copy.copy(self)
            vars(self).update(changes)
        return OnImages._one(self, leaf)

    def _check(self, leaves: list[Any], chosen: list[int]) -> None:
        name, sizes = type(self).__name__, [tuple(get_dimensions(leaves[at])[1:]) for at in chosen]
        if self._needs_one_size and len(set(sizes)) > 1:
            raise error(ValueError, f"{name}: expected images and masks of one size, got {sizes}")
        for at, leaf in enumerate(leaves):
            if at not in chosen and is_plain(leaf) and tuple(leaf.shape[-2:]) == sizes[0]:
                warn("a tensor of the image's size is not moved with it: wrap a mask in tv_tensors.Mask(...)")
