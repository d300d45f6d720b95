"""Transforms made of other functions."""

from __future__ import annotations

import random
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.vision.transforms._arguments import probability
from nbdl.vision.transforms._base import Transform, happens

Steps = Sequence[Callable[..., Any]]


def through(steps: Iterable[Callable[[Any], Any]], img: Any) -> Any:
    for step in steps:
        img = step(img)
    return img


def is_uncalled(step: Any) -> bool:
    """Whether it is the class of a transform, where an instance was meant."""
    return isinstance(step, type) and step.__module__.startswith(__package__ or "")


def _checked(owner: object, transforms: Any) -> Any:
    name = type(owner).__name__
    if not isinstance(transforms, Iterable):
        raise error(TypeError, f"{name}: expected a list of transforms, got {transforms!r}", "put it in []")
    for step in transforms if isinstance(transforms, Sequence) else ():
        if is_uncalled(step):
            raise error(TypeError, f"{name}: got the class {step.__name__}", f"call it: {step.__name__}()")
    return transforms


def _listing(owner: Any, *settings: str) -> str:
    lines = "".join(f"{line}\n" for line in (*settings, *map(repr, owner.transforms)))
    return f"{type(owner).__name__}(\n{textwrap.indent(lines, '    ')})"


class Compose:
    """Applies `transforms` in order."""

    def __init__(self, transforms: Steps) -> None:
        self.transforms: Steps = _checked(self, transforms)

    def __call__(self, img: Any) -> Any:
        return through(self.transforms, img)

    def __repr__(self) -> str:
        return _listing(self)


class RandomOrder(Compose):
    """Applies `transforms` in an order that Python's `random` picks."""

    def __call__(self, img: Any) -> Any:
        steps = list(self.transforms)
        random.shuffle(steps)
        return through(steps, img)


class RandomChoice(Compose):
    """Applies one of `transforms`, which Python's `random` picks with the weights `p`."""

    def __init__(self, transforms: Steps, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and len(p) != len(transforms):
            raise error(ValueError, f"RandomChoice: expected {len(transforms)} weights as p, got {len(p)}")
        self.p = p

    def __call__(self, img: Any) -> Any:
        return random.choices(self.transforms, self.p)[0](img)


class RandomApply(Transform):
    """Applies all of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = _checked(self, transforms), probability(p)

    def forward(self, img: Any) -> Any:
        return through(self.transforms, img) if happens(self.p) else img

    def __repr__(self) -> str:
        return _listing(self, f"p={self.p}")


class Lambda:
    """Applies the function `lambd`."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise error(TypeError, f"Lambda: expected a function, got {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)

    def __repr__(self) -> str:
        return "Lambda()"
