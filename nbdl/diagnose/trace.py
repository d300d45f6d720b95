"""One step as it ran: every op with its line, and every value with its gradient.

Checks and the inspector read a trace while they are being given it, and must keep nothing of it but plain
data. The arrays are computed when the first is asked for, by running the step again on copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from nbdl.base.scopes import Scope, modules_of
from nbdl.base.sites import RawSite, Site, resolve

Phase = Literal["forward", "backward", "update", "inner"]


def _nothing() -> None:
    return None


@dataclass(eq=False, repr=False)
class Datum:
    """A tensor's value between two writes."""

    trace: Trace
    shape: tuple[int, ...]
    dtype: Any
    """NumPy's."""
    role: Literal["result", "parameter", "input", "number"]
    """A "parameter" is an `nn.Parameter`, frozen or not, or any other leaf that requires a gradient."""
    maker: Call | None = None
    """None if it comes from before the step."""
    users: list[Call] = field(default_factory=list)
    requires_grad: bool = False
    reached: bool = False
    """Whether a backward pass of this step went through it."""
    origin: RawSite | None = None
    """For one from before the step: the line that last wrote it, or else made it, if that is known."""
    reference: Callable[[], Any] = _nothing
    memory: int = 0
    """For one from before the step: the `id()` of its array."""
    known: Any = None
    known_grad: Any = None

    @property
    def array(self) -> Any:
        """The values, which must not be written. None where they could not be had, or took too much room."""
        self.trace.evaluate()
        return self.known

    @property
    def grad(self) -> Any:
        """The gradient from the step's last pass that reached it, or None."""
        self.trace.evaluate()
        return self.known_grad

    @property
    def tensor(self) -> Any:
        """The user's tensor, if that is still alive."""
        return self.reference()

    @property
    def site(self) -> Site | None:
        return resolve(self.origin if self.maker is None else self.maker.raw_site)

    def __repr__(self) -> str:
        return f"<{self.role if self.maker is None else self.maker.name} {self.shape}>"


@dataclass(eq=False, repr=False)
class Call:
    """An op, a custom function, or one of these:

    "detach" gives an alias outside the graph, and "requires_grad_" a new leaf. "read" has no result: the
    values went to Python or NumPy. "tensor" has no operand: its values came from there. "write" gives a
    tensor of which a part has been overwritten. "backward" and an optimizer's routine have many results.
    """

    name: str
    operands: list[Datum]
    results: list[Datum]
    raw_site: RawSite | None
    scope: Scope | None
    phase: Phase = "forward"
    """Backward ops appear where hooks or `create_graph` run a pass op by op. An "inner" op is inside a
    custom function's forward."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The op's attributes by name, such as `dim`."""
    within: tuple[str, ...] = ()
    """The functions of nbdl's that it ran in, such as "mse_loss", starting with the one that was called."""
    grad_enabled: bool = True
    slot: Slot | None = None
    """For a backward op: what it differentiates."""
    index: int = 0
    """Its position in `Trace.ops`."""

    @property
    def site(self) -> Site | None:
        return resolve(self.raw_site)

    @property
    def modules(self) -> list[Any]:
        """The modules that were being called, outermost first."""
        return [module for module, _ in modules_of(self.scope)]

    def __repr__(self) -> str:
        return f"<{self.name} at {self.site}>"


@dataclass(eq=False)
class Slot:
    """A node or a leaf that a backward pass reached."""

    name: str
    """The op's; "" for a leaf."""
    raw_site: RawSite | None
    scope: Scope | None
    datum: Datum | None
    earlier: Datum | None = None
    """For a leaf: the `grad` that the pass added to."""
    flow: Datum | None = None
    """Its gradient, where the pass ran op by op."""
    known_grad: Any = None


@dataclass(eq=False)
class Pass:
    """A call of `backward()`, or of `autograd.grad`, which `adds` to no `grad`."""

    raw_site: RawSite | None
    roots: list[Datum]
    slots: list[Slot]
    adds: bool
    index: int
    """How many of `Trace.ops` came before."""
    steps: tuple[Any, ...] = ()
    saved: list[Any] = field(default_factory=list)

    @property
    def site(self) -> Site | None:
        return resolve(self.raw_site)

    @property
    def leaves(self) -> list[Slot]:
        return [slot for slot in self.slots if not slot.name and slot.datum is not None]


@dataclass(eq=False)
class Change:
    """What a step did to one parameter."""

    before: Datum
    gradient: Datum | None
    after: Datum | None = None


@dataclass(eq=False)
class Update:
    """A call of an optimizer's `step()`."""

    optimizer: Any
    raw_site: RawSite | None
    changes: list[Change]

    @property
    def site(self) -> Site | None:
        return resolve(self.raw_site)


@dataclass(eq=False)
class Clearing:
    """A call of `zero_grad()`, or `grad = None`."""

    raw_site: RawSite | None
    parameters: list[int]
    """By `id()`."""


@dataclass(eq=False)
class Trace:
    ops: list[Call] = field(default_factory=list)
    """In the order that they ran."""
    events: list[Pass | Update | Clearing] = field(default_factory=list)
    """Likewise."""
    data: list[Datum] = field(default_factory=list)
    follows: bool = False
    """Whether the previous trace ended where this one starts."""
    failure: BaseException | None = None
    """The exception that ended the step."""
    failed: Call | None = None
    """The op that raised it, if that had been recorded. An eager op that fails is not among `ops`."""
    writes: list[Call] = field(default_factory=list)
    """The in-place writes, each with its target and its source, and the routines that write."""
    replay: Callable[[], None] | None = None
    latest: Callable[[Any], Datum] | None = None
    """What one of the journal's cells holds at the end."""

    @property
    def passes(self) -> list[Pass]:
        return [event for event in self.events if isinstance(event, Pass)]

    @property
    def updates(self) -> list[Update]:
        return [event for event in self.events if isinstance(event, Update)]

    def evaluate(self) -> None:
        if self.replay is not None:
            replay, self.replay = self.replay, None
            replay()

    def release(self) -> None:
        """Free the arrays now, and not when the cycle collector next runs."""
        for call in (*self.ops, *self.writes):
            vars(call).clear()
        for datum in self.data:
            vars(datum).clear()
        vars(self).update(vars(Trace()))


def upstream(starts: Iterable[Datum], through: Callable[[Call], bool] = lambda _: True) -> Iterator[Datum]:
    """These values and those that they were computed from, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for datum in found:
        yield datum
        if datum.maker is not None and through(datum.maker):
            for operand in datum.maker.operands:
                if operand not in seen:
                    seen.add(operand)
                    found.append(operand)


def downstream(starts: Iterable[Datum], through: Callable[[Call], bool] = lambda _: True) -> Iterator[Call]:
    """The forward ops that use these values or what is computed from them, nearest first."""
    found, seen = list(starts), set()
    for datum in found:
        for call in datum.users:
            if call not in seen and call.phase == "forward":
                seen.add(call)
                yield call
                if through(call):
                    found += call.results
