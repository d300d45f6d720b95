"""What the transform classes share: their printed form, and their draws from the default generator."""

from __future__ import annotations

import enum
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from nbdl import core
from nbdl.nn import Module

T = TypeVar("T")


class Transform(Module):
    """Prints the arguments of its constructor, which it keeps under their own names."""

    def extra_repr(self) -> str:
        kept = vars(self)
        names = [name for name in inspect.signature(type(self)).parameters if name in kept]
        return ", ".join(
            f"{name}={kept[name].value if isinstance(kept[name], enum.Enum) else kept[name]}"
            for name in names
        )


class _Draws(threading.local):
    made: list[Any] | None = None
    position = 0


_draws = _Draws()


@contextmanager
def same_draws() -> Iterator[Callable[[], None]]:
    """Gives a function after which the draws that were made inside come again, in their order."""
    outer = _draws.made, _draws.position
    try:
        _draws.made, _draws.position = [], 0
        yield lambda: setattr(_draws, "position", 0)
    finally:
        _draws.made, _draws.position = outer


def drawn(draw: Callable[[], T]) -> T:
    if (made := _draws.made) is None:
        return draw()
    if _draws.position == len(made):
        made.append(draw())
    _draws.position += 1
    return made[_draws.position - 1]


def happens(p: float) -> bool:
    return drawn(lambda: float(core.rand(1)) < p)


def between(low: float, high: float) -> float:
    return drawn(lambda: float(core.empty(1).uniform_(low, high)))


def up_to(most: int) -> int:
    return drawn(lambda: int(core.randint(most + 1, (1,))))
