"""MXNet's own view of a recording, beside the runtime's graph.

MXNet writes a gradient, of zeros, even to a variable that is behind a comparison or a BlockGrad, where the
runtime's graph ends. So an array keeps a trail of the operators that led to it. It is None for an array that
was not recorded, and NOTHING for one that was recorded and depends on no variable. It holds no values.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core import Tensor
from nbdl.core.values import Layout

REQUESTS = ("write", "add", "null")


class Variable:
    """An array that has a gradient attached. The gradient is the leaf's, and None there stands for zeros."""

    __slots__ = ("buffer", "fed", "fresh", "leaf", "request", "unread")
    spent = None

    def __init__(self, leaf: Tensor, request: str) -> None:
        self.leaf, self.request = leaf, expect_request(request)
        self.buffer: Tensor | None = None
        """The user's own memory for the gradient, if they have given any."""
        self.fresh = False
        """Whether a backward pass has reached it since the last update."""
        self.fed = False
        """Whether the doctor has seen it get a gradient."""
        self.unread: Any = None
        """The pass that wrote the gradient, until something reads that."""

    def gradient(self) -> Tensor:
        self.unread = None
        if self.buffer is not None:
            return self.buffer
        if self.leaf._grad is None:
            self.leaf._grad = core.zeros_like(self.leaf)
        return self.leaf._grad


class Inputs(list[Any]):
    """Of one call. Each is a Step, a Variable, or for a constant (weak reference, layout, spent)."""

    call: tuple[Any, dict[str, Any]] = None, {}
    """The function and its attributes."""
    spent: Any = None
    """The backward pass that has finished with the call. MXNet then takes its results for constants."""


class Step:
    """One result of a recorded operator. The results of one call share their `inputs`."""

    __slots__ = ("inputs", "layout", "name", "order", "scope", "site", "time")

    name: str
    inputs: Inputs
    layout: Layout
    order: int
    time: int
    """That of the runtime's node for the result, or 0 if no gradient passes through it."""
    site: RawSite | None
    scope: Scope | None
    spent = property(attrgetter("inputs.spent"))


class _Nothing:
    spent = None


NOTHING = _Nothing()


def expect_request(request: str) -> str:
    if request not in REQUESTS:
        raise error(ValueError, f"grad_req must be 'write', 'add' or 'null', got {request!r}")
    return request


def upstream(trails: Iterable[Any]) -> tuple[list[Step], list[Variable]]:
    """The nearest first."""
    steps: dict[Step, None] = {}
    variables: dict[Variable, None] = {}
    waiting = list(trails)
    for trail in waiting:
        if trail.__class__ is Variable:
            variables[trail] = None
        elif trail.__class__ is Step and trail not in steps:
            steps[trail] = None
            waiting += trail.inputs
    return list(steps), list(variables)
