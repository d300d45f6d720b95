"""Writing down what runs, in enough detail to run it again (see `nbdl.core.journal`).

An ordinary step costs a tuple for each eager op, or one for a whole tape. A `detailed` step also has every
tensor's place in the graph, and what is no op: reads, `detach`, cleared gradients.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any
from weakref import ref

from nbdl.base.context import Context, Place
from nbdl.base.interrupts import uninterrupted
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, here, own_files
from nbdl.core.engine import BACKWARD
from nbdl.core.node import Node, tick
from nbdl.core.plan import Plan
from nbdl.core.tensors import Tensor
from nbdl.core.values import Form, Value
from nbdl.diagnose.entries import LEAF, Began, Cell, Detail, Note, Results, Taped, Use, Visited
from nbdl.diagnose.shadows import Undo
from nbdl.ops import Op, move

LARGE = 1 << 14
"""Bytes. Smaller arrays from outside are bounded by the number of entries."""
MOST_PASSES = 64

Key = tuple[int, int]


def key_of(site: RawSite | None) -> Key:
    """A site by the identity of its code: equal text in two places compares equal."""
    return (id(site[0]), site[1]) if site else (0, 0)


def made_at(tensor: Any) -> RawSite | None:
    origin = None if tensor is None else getattr(tensor._data, "origin", None)
    return origin[1] if origin else None


def origin_of(tensor: Tensor) -> RawSite | None:
    return tensor._storage.written_at or made_at(tensor)


def parameters_of(optimizer: Any) -> list[Tensor]:
    """A wrapper around optimizers may have no groups of its own."""
    return [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]]


def _within() -> tuple[str, ...]:
    """The functions of nbdl's between the user's line and here, outermost first."""
    names = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and own_files[frame.f_code.co_filename]:
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return tuple(reversed(names))


@uninterrupted
class Journal:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.detailed = False
        self.entries: list[Any] = []
        """Of the step that is running."""
        self.undo = Undo()
        self.passes: dict[Key, Began] = {}
        """The latest backward pass at each site, for the steps that run without their Python."""
        self.edits: dict[int, RawSite | None] = {}
        """By id: where parameters were set by hand since the last trace, which a step may hide."""
        self.opened = False
        """Whether the step has more than the preparing of data."""
        self.held = self.largest = 0
        """The bytes of the large arrays that entries hold, and of the largest."""
        self._large: set[int] = set()
        self._serial = self._first = tick() << 32
        self._roots: dict[int, Any] = {}
        """For a view among the step's results: the array from outside that it is a view of."""
        self._fresh: dict[Key, Began] = {}
        self._written: tuple[Sequence[Value], list[Cell]] = [], []
        """The last several values from outside that were written together, and their arrays."""
        self._numbered = False
        self._tapes: dict[int, tuple[Any, Any, list[int], list[int]]] = {}
        """By id: a tape, its entry, the inputs that it writes, and its other large ones."""
        self.closing = False
        """Whether the step ends once the recorded ops have run."""

    def next_step(self) -> list[Any]:
        """Give the entries so far. Their results are from outside to the entries that follow."""
        entries, self.entries = self.entries, []
        self._first = self._serial
        self.opened = self._numbered = self.closing = False
        if self._roots:
            self._roots = {}
        return entries

    def forget(self) -> None:
        self.next_step()
        self.undo.clear()
        self.held = self.largest = 0
        self._written = [], []
        self._large, self._fresh, self._tapes = set(), {}, {}

    def overflowed(self) -> None:
        """Called whenever one more large array is held, and now and then as the entries grow."""

    # ---- ops

    def _cells(self, values: Sequence[Value]) -> list[Cell]:
        first, end, cells = self._first, self._serial, []
        for value in values:
            try:
                serial = value.serial
            except AttributeError:
                serial = value.serial = 0
            cells.append(serial if first <= serial < end else getattr(value, "array", None))
        return cells

    def _cell(self, value: Value) -> Cell:
        return self._cells((value,))[0]

    def _use(self, tensor: Tensor) -> Use:
        edge = (LEAF if tensor._node is None else tensor._node.time) if tensor._tracked else 0
        value = tensor._data
        origin = self.edits.get(id(tensor)) or origin_of(tensor)
        return Use(self._cell(value), edge, ref(tensor), value.shape, value.dtype, origin)

    def _hold(self, array: Any) -> None:
        self._large.add(id(array))
        self.held += array.nbytes
        self.largest = max(self.largest, array.nbytes)

    def applied(
        self, form: Form, inputs: Sequence[Tensor], results: list[Value], site: RawSite | None, out: Tensor
    ) -> None:
        first, start, held = self._first, self._serial, self.held
        cells: list[Cell] = []
        for tensor in inputs:
            value = tensor._data
            try:
                cell: Any = value.serial
            except AttributeError:  # which is slow, so a parameter gets a number once
                cell = value.serial = 0
            if not first <= cell < start:
                cell = getattr(value, "array", None)
                plain = tensor.__class__ is Tensor and cell is not None
                if plain and cell.nbytes > LARGE and id(cell) not in self._large:
                    self._hold(cell)
            cells.append(cell)
        op, scope, detail = form.op, self.context.scope, None
        if self.detailed:
            node = out._node.time if out._node is not None else 0
            detail = Detail(list(map(self._use, inputs)), tick(), node, self.context.grad_enabled, _within())
            self.opened = self.opened or node > 0
        serial = start
        for value in results:
            value.serial = serial
            serial += 1
        self._serial, self._numbered = serial, True
        if op.is_view:
            self._roots[start] = self._roots.get(cell) if cell.__class__ is int else cell
        self.entries.append((op, form.attrs, form, cells, start, site or here(2), scope, detail))
        if self.held != held or not len(self.entries) & 255:
            self.overflowed()

    def writing(self, values: Sequence[Value]) -> None:
        if values == self._written[0]:  # an optimizer's, again
            return
        met, cells = self.undo.met, self._cells(values)
        for cell in cells:
            array = self._roots.get(cell) if cell.__class__ is int else cell
            if id(array) not in met and array is not None:
                self.undo.save(array)
        if len(cells) > 1 and all(cell is not None and cell.__class__ is not int for cell in cells):
            self._written = values, cells

    def submitted(
        self,
        op: Op,
        attrs: tuple[Any, ...],
        values: Sequence[Value],
        results: Sequence[Value],
        site: RawSite | None,
        scope: Scope | None,
    ) -> None:
        start, (written, known) = self._serial, self._written
        again = values[: len(written)] == written
        cells = known + self._cells(values[len(known) :]) if again else self._cells(values)
        if op is move.write and getattr(cells[1], "nbytes", 0) > LARGE:
            self._hold(cells[1])
        made = []
        for value in results:
            value.serial = self._serial
            self._serial += 1
            made.append((None, value.shape, value.dtype))
        self._numbered = True
        self.entries.append((op, attrs, Results(made), cells, start, site, scope, None))
        if not len(self.entries) & 255:
            self.overflowed()

    def running(self, tape: Any, places: Sequence[Place], inputs: list[Any], entry: Any, given: Any) -> None:
        cells, start = inputs, self._serial
        if given is not None and (self._numbered or not self.closing):
            values, live = given()
            if self._numbered:
                cells = self._cells(values)
            if not self.closing:
                slots = [slot for slot, wanted in enumerate(tape.wanted) if wanted]
                for slot, value in zip(slots, live, strict=True):
                    value.serial = start + slot
                self._numbered = True
        self._serial += len(tape.wanted)
        known = self._tapes.get(id(tape))
        if known is None or known[1] is not entry:
            written = list(_written_by(tape) if entry is None else entry.program.written)
            large = [i for i, array in enumerate(inputs) if array.nbytes > LARGE and i not in written]
            known = self._tapes[id(tape)] = tape, entry, written, large
        met, held = self.undo.met, self._large
        for position in known[2]:
            if id(cells[position]) not in met and cells[position].__class__ is not int:
                self.undo.save(cells[position])
        for position in known[3]:
            if id(cells[position]) not in held and cells[position].__class__ is not int:
                self._hold(cells[position])
        self.entries.append(Taped(tape, places, cells, start, entry and entry.program, entry))

    # ---- backward passes

    def differentiating(
        self, plan: Plan, outputs: Sequence[Tensor], site: RawSite | None, adds: bool
    ) -> None:
        key = (id(site[0]), site[1]) if site else (0, 0)
        began = self._fresh.get(key)
        if began is None or self.detailed or began.steps != plan.steps:
            owners = [
                Visited(each.time, each.form.op.name, each.site, each.scope)
                if each.__class__ is Node
                else self._use(each)
                for each in plan.owners
            ]
            grads = [getattr(each, "_grad", None) if self.detailed else None for each in plan.owners]
            totals = [None if grad is None else self._use(grad) for grad in grads]
            roots = list(map(self._use, outputs)) if self.detailed else []
            steps = () if plan.hooked else plan.steps  # a custom function's form holds its context
            began = self._fresh[key] = Began(site, steps, owners, roots, adds, totals)
            if len(self.passes) >= MOST_PASSES:
                self.passes.clear()
            bare = [each._replace(cell=None) if isinstance(each, Use) else each for each in owners]
            self.passes[key] = Began(site, steps, bare, [], adds, [None] * len(bare))
        self.entries.append(began)

    def arrived(self, slot: int, gradient: Any) -> None:
        if self.detailed or self.context.recorder is None:
            uses = [self._use(gradient)] if isinstance(gradient, Tensor) else []
            self.entries.append(Note("arrived", uses, None, None, slot))

    # ---- what is no op

    def noted(self, what: str, tensors: Iterable[Tensor]) -> None:
        if what == "cleared":
            uses: list[Any] = list(map(id, tensors))
        else:
            uses = list(map(self._use, tensors))
            if not self.opened and what != "made" and not uses[0].edge:
                return
        scope = self.context.scope
        self.entries.append(Note(what, uses, (scope and scope[3]) or here(2), scope, _within()))
        if not len(self.entries) & 255:
            self.overflowed()

    def linked(self, node: Node, inputs: Sequence[Any], outputs: Sequence[Any], began: int) -> None:
        given = [self._use(each) for each in inputs if isinstance(each, Tensor)]
        made = [self._use(each) for each in outputs if isinstance(each, Tensor)]
        self.opened = True
        self.entries.append(Note("linked", given, node.site, node.scope, (node.form.op.name, made, began)))

    def uses_of(self, optimizer: Any) -> list[tuple[Use, Use | None]]:
        return [
            (self._use(each), None if each._grad is None else self._use(each._grad))
            for each in parameters_of(optimizer)
        ]


def _written_by(tape: Any) -> set[int]:
    """The inputs that a tape without a program may write."""
    wiring = iter(tape.wiring)
    roots: list[int | None] = []
    written: set[int] = set()
    for form in tape.forms:
        operands = [next(wiring) for _ in form.operands]
        bases = [each if each < 0 else roots[each] for each in operands]
        roots += [bases[0] if form.op.is_view else None] * len(form.results)
        count = written_count(form.op, form.attrs, len(operands))
        written.update(~base for base in bases[:count] if base is not None)
    return written


def written_count(op: Op, attrs: tuple[Any, ...], operands: int) -> int:
    """At most this many of an op's first operands are written."""
    if op is BACKWARD:
        return len(attrs[3])
    return operands if op.is_routine else int(op.name == "write")
