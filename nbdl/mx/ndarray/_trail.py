"""What MXNet knows of a recording beyond the runtime's graph.

MXNet writes a gradient, of zeros, even to a variable that is behind a comparison or a BlockGrad, and it tells
an array that was never recorded from one that depends on no variable. So an array keeps a trail: None if it
was not recorded, and otherwise a Variable, a Spent, or a list of its inputs' trails.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from nbdl import core
from nbdl.base.errors import error
from nbdl.base.sites import RawSite
from nbdl.core import Tensor

REQUESTS = ("write", "add", "null")


class Variable:
    """An array that has a gradient attached. The gradient is the leaf's, and None there stands for zeros."""

    __slots__ = ("buffer", "fresh", "leaf", "name", "request", "unread")

    def __init__(self, leaf: Tensor, request: str, name: str = "") -> None:
        self.leaf, self.request, self.name = leaf, expect_request(request), name
        self.buffer: Tensor | None = None
        """The user's own memory for the gradient, if they have given any."""
        self.fresh = False
        """Whether a backward pass has reached it since the last update."""
        self.unread: Any = None
        """The pass that wrote the gradient, until something reads that."""

    def gradient(self) -> Tensor:
        self.unread = None
        if self.buffer is not None:
            return self.buffer
        if self.leaf.grad is None:
            self.leaf.grad = core.zeros_like(self.leaf)
        return self.leaf._grad  # type: ignore[return-value]


class Spent(NamedTuple):
    """An array from a graph that `backward()` had finished with, which MXNet takes for a constant."""

    used: RawSite | None
    differentiated: RawSite | None


def expect_request(request: str) -> str:
    if request not in REQUESTS:
        raise error(ValueError, f"grad_req must be 'write', 'add' or 'null', got {request!r}")
    return request


def ends_of(trails: Iterable[Any]) -> tuple[list[Variable], list[Spent]]:
    variables, spent = [], []
    waiting, seen = list(trails), set()
    for trail in waiting:
        if id(trail) not in seen:
            seen.add(id(trail))
            if trail.__class__ is list:
                waiting += trail
            elif trail.__class__ is Variable:
                variables.append(trail)
            elif trail is not None:
                spent.append(trail)
    return variables, spent
