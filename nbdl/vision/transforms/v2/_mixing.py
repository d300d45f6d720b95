"""Mixing each image of a batch, and its label, with the one before it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn.functional import one_hot
from nbdl.vision import tv_tensors
from nbdl.vision.transforms._base import Transform, up_to
from nbdl.vision.transforms.v2._together import images_among, leaves_of, like, rebuilt


def _labels_in(sample: Any) -> Any:
    holder = sample[1] if isinstance(sample, list | tuple) and len(sample) > 1 else sample
    if isinstance(holder, dict):
        keys = sorted((key for key in holder if "label" in str(key).lower()), key=lambda key: key != "labels")
        return holder[keys[0]] if keys else None
    return None if holder is sample else holder


def _blend(batch: Tensor, share: float) -> Tensor:
    return batch.roll(1, 0) * (1 - share) + batch * share


class _Mixing(Transform):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: str | Callable[[Any], Tensor] = "default",
    ) -> None:
        super().__init__()
        if alpha <= 0 or not (labels_getter == "default" or callable(labels_getter)):
            message = (
                f"expected a positive alpha and a function or 'default' as labels_getter, got {alpha} and "
            )
            raise error(ValueError, f"{message}{labels_getter!r}")
        self.alpha, self.num_classes, self.labels_getter = float(alpha), num_classes, labels_getter

    def _mix(self, images: list[Tensor], share: float) -> tuple[list[Tensor], float]:
        """The mixed images, and how much of each is its own."""
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        from nbdl.distributions import Beta

        name, sample = type(self).__name__, inputs[0] if len(inputs) == 1 else inputs
        labels = (self.labels_getter if callable(self.labels_getter) else _labels_in)(sample)
        leaves = list(leaves_of(sample))
        places = images_among([None if leaf is labels else leaf for leaf in leaves])
        images = [leaves[at] for at in places]
        if (
            not (isinstance(labels, Tensor) and labels.dim() in (1, 2) and images)
            or any(not isinstance(x, Tensor) or x.dim() != 4 or len(x) != len(labels) for x in images)
            or any(isinstance(leaf, tv_tensors.Mask) for leaf in leaves)
        ):
            message = f"{name}: expected images of shape (N, C, H, W) and N labels, and no mask"
            raise error(ValueError, message, "call it on the loader's batch: x, y = mix(x, y)")
        if labels.dim() == 1 and self.num_classes is None:
            raise error(ValueError, f"{name}: labels that are numbers need num_classes")
        mixed, share = self._mix(images, float(Beta(core.tensor([self.alpha]), self.alpha).sample()))
        for at, each in zip(places, mixed, strict=True):
            leaves[at] = like(leaves[at], each)
        rows = one_hot(labels, self.num_classes or -1) if labels.dim() == 1 else labels
        rows = _blend(rows if rows.is_floating_point() else rows.float(), share)
        return rebuilt(sample, (rows if leaf is labels else leaf for leaf in leaves))


class MixUp(_Mixing):
    """Blends images with a share from Beta(alpha, alpha). Labels become rows of probabilities."""

    def _mix(self, images: list[Tensor], share: float) -> tuple[list[Tensor], float]:
        if not all(each.is_floating_point() for each in images):
            raise error(TypeError, "MixUp: expected floating-point images", "put ToDtype(...) before it")
        return [_blend(each, share) for each in images], share


class CutMix(_Mixing):
    """Pastes in a rectangle of the other image. Labels become rows of probabilities, by area."""

    def _mix(self, images: list[Tensor], share: float) -> tuple[list[Tensor], float]:
        spans = []
        for side in images[0].shape[:1:-1]:
            middle, reach = up_to(side - 1), int(math.sqrt(1 - share) / 2 * side)
            spans.append(slice(max(middle - reach, 0), min(middle + reach, side)))
        across, down = spans
        mixed = [each.clone() for each in images]
        for each, source in zip(mixed, images, strict=True):
            each[..., down, across] = source[..., down, across].roll(1, 0)
        area = (across.stop - across.start) * (down.stop - down.start)
        return mixed, 1 - area / math.prod(images[0].shape[-2:])
