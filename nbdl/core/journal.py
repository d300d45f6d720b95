"""The slot that the doctor and the inspector fill, to hear of what runs on a thread.

A journal only listens. It keeps no result of an op alive and adds no op, so a watched program is compiled and
run exactly as an unwatched one. Whatever it wants to see, it computes again on copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from nbdl.base.context import Place
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core.node import Node
from nbdl.core.values import Form, Value
from nbdl.ops import Op


class Journal(Protocol):
    detailed: bool
    """Whether this step is being sampled. If not, recorded ops are reported only as whole tapes."""

    def applied(
        self, form: Form, inputs: Sequence[Any], results: list[Value], site: RawSite | None, out: Any
    ) -> None:
        """An op on tensors has run, or been recorded. `out` is the tensor of its first result."""

    def writing(self, values: Sequence[Value]) -> None:
        """These are about to be overwritten."""

    def submitted(
        self,
        op: Op,
        attrs: tuple[Any, ...],
        values: Sequence[Value],
        results: Sequence[Value],
        site: RawSite | None,
        scope: Scope | None,
    ) -> None:
        """A write or a routine has run, or been recorded."""

    def running(self, tape: Any, places: Sequence[Place], inputs: list[Any], entry: Any, given: Any) -> None:
        """A tape is about to run, as the program of `entry` if that is not None.

        `given()` is the values of its inputs and of its wanted results, unless it is None.
        """

    def settled(self, replayed: bool = False) -> None:
        """No recorded op is waiting any more. A call that skipped its Python is `replayed`."""

    def calling(self, module: Any, site: RawSite | None) -> Callable[[Any], Any] | None:
        """A module is called from outside any other. What this returns is to be given the call's result."""

    def editing(self, parameter: Any, site: RawSite | None) -> None:
        """A parameter is written in place, other than by a built-in optimizer."""

    def differentiating(self, plan: Any, outputs: Sequence[Any], site: RawSite | None, adds: bool) -> None:
        """A backward pass begins. It `adds` to the leaves' `grad`, unless it is `autograd.grad`."""

    def arrived(self, slot: int, gradient: Any) -> None:
        """In a pass that runs op by op, the ops that follow differentiate the node in this slot."""

    def differentiated(self) -> None: ...

    def stepping(self, optimizer: Any) -> None: ...

    def stepped(self, optimizer: Any) -> None: ...

    # ---- only while `detailed`

    def noted(self, what: str, tensors: Iterable[Any]) -> None:
        """`what` is "detach", "read", "made" (from Python's data) or "cleared" (their gradients)."""

    def linked(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], began: int) -> None:
        """The ops since the time `began` were the forward of a custom function, which now has a node."""
