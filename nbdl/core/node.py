"""The record of one differentiable op, and the clock that orders ops and writes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core.values import Form, Value

tick = itertools.count(1).__next__
"""One clock stands in for version counters: a saved array is intact if its node is newer than its writes."""


class Storage:
    """What all aliases of one block of memory share. `new_storage` makes one."""

    __slots__ = ("exports", "made_at", "readonly", "spent", "written", "written_at")

    written: int
    written_at: RawSite | None
    made_at: RawSite | None
    """For errors about devices. It is not set for an op's result until a GPU has been found."""
    spent: bool
    """Some finished backward pass reached a leaf stored here, and is waiting for it to be written."""
    exports: Any
    """Empty, or a list with one entry for each way that NumPy code can reach this memory."""
    readonly: bool


def new_storage() -> Storage:
    """CPython enters a function sooner than it does an `__init__`, and every op makes one of these."""
    storage = Storage()
    storage.written = 0
    storage.written_at = None
    storage.exports = ()
    storage.spent = storage.readonly = False
    return storage


class Node:
    """A tensor's `grad_fn`. It never refers to its own output, so graphs hold no reference cycles."""

    __slots__ = (
        "__weakref__",
        "_hooks",
        "edges",
        "form",
        "inputs",
        "later",
        "retained",
        "saved",
        "scope",
        "site",
        "spent",
        "storages",
        "time",
    )

    form: Form
    edges: list[Any]
    """For each input: the node that made it, the input itself if it is a leaf, or None without a gradient."""
    saved: Any
    """A list of the values that the gradient formulas need, or None once they have been released."""
    storages: list[Storage]
    time: int
    site: RawSite | None
    scope: Scope | None
    inputs: tuple[list[Value], list[Storage]] | None
    """Kept by an op whose residuals are computed again for second derivatives."""
    spent: tuple[int, RawSite | None] | None
    """The time and site of the last backward pass through here, unless it retained the graph."""
    later: Callable[..., Any] | None
    """If the op was recorded: what runs its backward pass natively too (see `Recorder.later`)."""
    retained: Callable[[], Any] | None
    """A weak reference to the output, if it called `retain_grad`."""
    _hooks: dict[int, Callable[..., Any]] | None

    def name(self) -> str:
        name = self.form.op.name
        return (name if hasattr(self.form, "is_custom") else name.title().replace("_", "")) + "Backward"

    @property
    def next_functions(self) -> tuple[tuple[Any, int], ...]:
        """For each input: its `grad_fn`, an `AccumulateGrad` if it is a leaf, or None; and then 0."""
        return tuple((e if e is None or e.__class__ is Node else AccumulateGrad(e), 0) for e in self.edges)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class AccumulateGrad:
    """Stands for a leaf, its `variable`, among `next_functions`."""

    next_functions = ()

    def __init__(self, variable: Any) -> None:
        self.variable = variable

    def name(self) -> str:
        return "AccumulateGrad"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccumulateGrad) and other.variable is self.variable

    def __hash__(self) -> int:
        return id(self.variable)

    def __repr__(self) -> str:
        return "<AccumulateGrad>"


class Cut(list[Any]):
    """The edges, none, of a released node that has let go of the graph upstream of it."""

    leaves: Mapping[int, Any]
    """By id, and held weakly: at least the leaves that it depended on."""


def new_node(form: Form, edges: list[Any], site: RawSite | None, scope: Scope | None) -> Node:
    """A node that has saved nothing yet."""
    node = Node()
    node.form = form
    node.edges = edges
    node.saved = []
    node.storages = []
    node.time = tick()
    node.site = site
    node.scope = scope
    node.inputs = node.later = node.spent = node.retained = node._hooks = None
    return node
