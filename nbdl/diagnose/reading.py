"""From a step's entries to its trace. Nothing is computed here.

Entries speak of memory, and a trace of values: a tensor that is written becomes a new `Datum`, and so does an
alias that has another place in the graph.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core.engine import BACKWARD
from nbdl.diagnose.entries import LEAF, Began, Cell, Detail, Note, Ran, Taped, Use, Visited
from nbdl.diagnose.journal import Key, key_of, written_count
from nbdl.diagnose.replaying import Bind, Instruction, Run, replay
from nbdl.diagnose.shadows import Shadows, owner_of
from nbdl.diagnose.trace import Call, Change, Clearing, Datum, Pass, Phase, Slot, Trace, Update
from nbdl.nn import Parameter


def read(
    entries: Sequence[Any],
    passes: dict[Key, Began],
    shadows: Shadows,
    careful: bool = False,
    fresh: bool = False,
) -> Trace:
    """`careful` also keeps what routines read and write, for the search for a NaN.

    `fresh` says that the step has just ended, and that no other will use `shadows`.
    """
    reader = _Reader(passes, careful)
    for entry in entries:
        if entry.__class__ is tuple:
            reader.ran(*entry)
        elif isinstance(entry, Taped):
            for ran in _ops_of(entry):
                reader.ran(*ran)
        elif isinstance(entry, Began):
            reader.began(entry)
        else:
            getattr(reader, f"on_{entry.what}")(entry)
    reader.trace.latest = reader.latest
    reader.trace.replay = partial(replay, reader.trace, reader.instructions, shadows, fresh)
    return reader.trace


def _ops_of(taped: Taped) -> Iterator[Ran]:
    wiring, first = iter(taped.tape.wiring), taped.first
    for form, (site, scope) in zip(taped.tape.forms, taped.places, strict=False):
        cells = [taped.inputs[~at] if (at := next(wiring)) < 0 else taped.first + at for _ in form.operands]
        yield form.op, form.attrs, form, cells, first, site, scope, None
        first += len(form.results)


def _name(cell: Cell) -> int:
    return cell if cell.__class__ is int else -id(cell)


class _Reader:
    def __init__(self, passes: dict[Key, Began], careful: bool) -> None:
        self.trace = Trace()
        self.instructions: list[Instruction] = []
        self._passes, self._careful = passes, careful
        self._current: dict[int, Datum] = {}
        self._detached: dict[Datum, Datum] = {}
        self._leaves: dict[tuple[int, Datum], Datum] = {}
        self._by_node: dict[int, Datum] = {}
        self._roots: dict[int, int] = {}
        self._writes: dict[int, list[tuple[int, Call]]] = {}
        """By root: each write's target, and the write."""
        self._seen: dict[int, int] = {}
        """By cell: how many of its root's writes its current value has."""
        self._times: list[int] = []
        """For each op."""
        self._phase: Phase = "forward"
        self._pass: Pass | None = None
        self._slot: Slot | None = None
        self._update: tuple[Update, Phase] | None = None

    # ---- values

    def _datum(self, cell: Cell, shape: tuple[int, ...], dtype: Any, role: Any) -> Datum:
        datum = Datum(self.trace, shape, dtype, role, memory=0 if cell.__class__ is int else id(cell))
        self.trace.data.append(datum)
        self.instructions.append(Bind(cell, datum))
        return datum

    def _call(self, name: str, operands: list[Datum], site: RawSite | None, scope: Scope | None) -> Call:
        call = Call(name, operands, [], site, scope, self._phase, slot=self._slot, index=len(self.trace.ops))
        self.trace.ops.append(call)
        self._times.append(self._times[-1] if self._times else 0)
        for operand in operands:
            operand.users.append(call)
        return call

    def _result(self, call: Call, cell: Cell, shape: tuple[int, ...], dtype: Any) -> Datum:
        datum = self._datum(cell, shape, dtype, "result")
        datum.maker = call
        call.results.append(datum)
        return datum

    def latest(self, cell: Cell) -> Datum:
        return self._value(cell)

    def _root(self, cell: Cell) -> int:
        return self._roots.get(cell, cell) if cell.__class__ is int else -id(owner_of(cell))

    def _value(self, cell: Cell, use: Use | None = None) -> Datum:
        """What the cell holds now, wherever that is in the graph."""
        name, writes = _name(cell), self._writes.get(self._root(cell), ())
        datum = self._current.get(name) if cell is not None else None
        if datum is None:
            shape, dtype = (getattr(use or cell, each, ()) for each in ("shape", "dtype"))
            datum = self._current[name] = self._datum(cell, shape, dtype, "input" if shape else "number")
            if use is not None:
                datum.origin, datum.reference = use.origin, use.tensor
                if use.edge == LEAF or isinstance(use.tensor(), Parameter):
                    datum.role, datum.requires_grad = "parameter", use.edge == LEAF
        if self._seen.get(name, 0) < len(writes):
            datum = self._current[name] = self._after(cell, datum, writes[self._seen.get(name, 0) :])
            self._seen[name] = len(writes)
        return datum

    def _after(self, cell: Cell, old: Datum, writes: Sequence[tuple[int, Call]]) -> Datum:
        target, last = writes[-1]
        if old.role == "parameter":
            new = self._datum(cell, old.shape, old.dtype, "parameter")
            new.origin, new.reference, new.requires_grad = last.raw_site, old.reference, old.requires_grad
            return new
        if last.name == "write" and target == _name(cell) and last.operands[1].shape == old.shape:
            return last.operands[1]
        sources = [write.operands[1] for _, write in writes if write.name == "write"]
        call = self._call("write", [old, *sources], last.raw_site, last.scope)
        call.phase = last.phase
        return self._result(call, cell, old.shape, old.dtype)

    def _used(self, use: Use, site: RawSite | None, scope: Scope | None) -> Datum:
        """The tensor's value, in the tensor's place in the graph."""
        datum = self._value(use.cell, use)
        if datum.role != "parameter" and isinstance(
            use.tensor(), Parameter
        ):  # it was made or filled just now
            writes = self._writes.get(self._root(use.cell))
            datum = self._current[_name(use.cell)] = self._datum(use.cell, use.shape, use.dtype, "parameter")
            datum.origin = writes[-1][1].raw_site if writes else use.origin
            datum.reference, datum.requires_grad = use.tensor, use.edge == LEAF
        if not use.edge and not datum.requires_grad and datum.tensor is None:
            datum.reference = use.tensor
        if use.edge > 0:
            known = self._by_node.setdefault(use.edge, datum)
            known.requires_grad = True
            return known
        if use.edge == LEAF:
            if datum.maker is None and datum.tensor is use.tensor():
                datum.role, datum.requires_grad = "parameter", True
                return datum
            key = (id(use.tensor), datum)  # Python gives one weak reference to all who ask
            if key not in self._leaves:
                source = self._detached.get(datum, datum)
                at = source.maker.raw_site if source.maker and source.maker.name == "detach" else use.origin
                call = self._call("requires_grad_", [source], at or site, scope)
                leaf = self._leaves[key] = self._result(call, use.cell, use.shape, use.dtype)
                leaf.role, leaf.requires_grad, leaf.reference = "parameter", True, use.tensor
            return self._leaves[key]
        if datum.requires_grad:
            return self._detached.get(datum) or self._detach(use, datum, site, scope)
        return datum

    def _detach(self, use: Use, datum: Datum, site: RawSite | None, scope: Scope | None) -> Datum:
        call = self._call("detach", [datum], site, scope)
        alias = self._detached[self._value(use.cell)] = self._result(call, use.cell, use.shape, use.dtype)
        return alias

    # ---- ops

    def ran(
        self,
        op: Any,
        attrs: tuple[Any, ...],
        form: Any,
        cells: list[Cell],
        first: int,
        site: RawSite | None,
        scope: Scope | None,
        detail: Detail | None,
    ) -> None:
        written = written_count(op, attrs, len(cells))
        if detail is not None:
            operands = [self._used(use, site, scope) for use in detail.uses]
        else:
            operands = [] if op.is_routine and not (self._careful and op is not BACKWARD) else cells
            operands = list(map(self._value, operands))
        if op.name == "write":
            call = Call("write", operands, [], site, scope, self._phase, index=len(self.trace.ops))
        else:
            call = self._call(op.name, operands, site, scope)
            call.settings = {} if op.is_routine else dict(zip(op.attrs, attrs, strict=False))
        if op.is_routine:
            call.phase = "backward" if op is BACKWARD else "update"
        if detail is not None:
            call.within, call.grad_enabled, self._times[-1] = detail.within, detail.grad_enabled, detail.time
            if self._phase == "update" and detail.node:  # a closure's forward pass
                self._phase = call.phase = "forward"
        differentiated = self._pass_at(site, attrs[0]) if op is BACKWARD else None
        updates = self._update is not None and op.is_routine and op is not BACKWARD and not form.results
        self.instructions.append(Run(op, attrs, form, cells, first, written, call, differentiated, updates))
        if written:
            self.trace.writes.append(call)
        for cell in cells[:written]:
            self._writes.setdefault(self._root(cell), []).append((_name(cell), call))
        for serial, (_, shape, dtype) in enumerate(form.results if op.name != "write" else (), first):
            self._current[serial] = self._result(call, serial, shape, dtype)
        if op.is_view:
            root = self._roots[first] = self._root(cells[0])
            self._seen[first] = len(self._writes.get(root, ()))
        if form.recipe is not None:
            call.results[0].requires_grad = True
            if detail is not None:
                self._by_node[detail.node] = call.results[0]

    # ---- backward passes

    def began(self, began: Began) -> None:
        roots = [self._used(use, began.site, None) for use in began.roots]
        slots = [self._slot_of(*pair, began) for pair in zip(began.owners, began.totals, strict=True)]
        if roots:
            self._phase = "backward"
        roots = roots or self._made_by(slots[0])
        self._pass = Pass(began.site, roots, slots, began.adds, len(self.trace.ops), began.steps)
        self.trace.events.append(self._pass)

    def _slot_of(self, owner: Visited | Use, total: Use | None, began: Began) -> Slot:
        if isinstance(owner, Visited):
            slot = Slot(owner.name, owner.site, owner.scope, self._by_node.get(owner.time))
        elif began.roots:
            earlier = None if total is None else self._value(total.cell, total)
            slot = Slot("", None, None, self._used(owner, began.site, None), earlier)
        else:  # the pass may stand for several, so its cells are not this step's
            tensor = owner.tensor()
            cell = getattr(tensor._data, "array", None) if tensor is not None else None
            slot = Slot("", None, None, self._value(cell, owner))
            slot.datum.role, slot.datum.reference = "parameter", owner.tensor  # type: ignore[union-attr]
        if slot.datum is not None:
            slot.datum.reached = True
        return slot

    def _pass_at(self, site: RawSite | None, steps: tuple[Any, ...]) -> Pass | None:
        """A tape holds its passes after their entries, and a call that skips its Python has no entries."""
        for each in self.trace.passes:
            if each.raw_site == site and each.steps == steps and not each.saved:
                break
        else:
            known = self._passes.get(key_of(site))
            if known is None or known.steps != steps:
                return None
            self.began(known)
            each = self.trace.passes[-1]
        each.saved = [None]
        each.roots, self._phase = each.roots or self._made_by(each.slots[0]), "forward"
        return each

    def _made_by(self, slot: Slot) -> list[Datum]:
        calls = (c for c in reversed(self.trace.ops) if c.name == slot.name and c.raw_site == slot.raw_site)
        return next((call.results[:1] for call in calls), [])

    def on_arrived(self, note: Note) -> None:
        if self._pass is not None:
            self._phase, self._slot = "backward", self._pass.slots[note.about]
            self._slot.flow = self._used(note.uses[0], None, None) if note.uses else None

    def on_differentiated(self, note: Note) -> None:
        self._phase, self._slot = "forward", None

    # ---- the rest

    def on_detach(self, note: Note) -> None:
        use = note.uses[0]
        if use.edge:
            self._detach(use, self._used(use, note.site, note.scope), note.site, note.scope)
            self.trace.ops[-1].within = note.about

    def on_read(self, note: Note) -> None:
        operand = self._used(note.uses[0], note.site, note.scope)
        self._call("read", [operand], note.site, note.scope).within = note.about

    def on_made(self, note: Note) -> None:
        use = note.uses[0]
        call = self._call("tensor", [], note.site, note.scope)
        call.within = note.about
        self._current[_name(use.cell)] = self._result(call, use.cell, use.shape, use.dtype)

    def on_cleared(self, note: Note) -> None:
        self.trace.events.append(Clearing(note.site, list(note.uses)))

    def on_linked(self, note: Note) -> None:
        name, made, began = note.about
        for position in range(len(self._times) - 1, -1, -1):
            if self._times[position] < began:
                break
            inner = self.trace.ops[position]
            inner.phase = "inner"
        call = self._call(
            name, [self._used(use, note.site, note.scope) for use in note.uses], note.site, note.scope
        )
        for use in made:
            self._value(use.cell, use)
            datum = self._result(call, use.cell, use.shape, use.dtype)
            datum.requires_grad = use.edge > 0
            self._current[_name(use.cell)] = self._by_node[use.edge] = datum

    def on_stepping(self, note: Note) -> None:
        changes = [
            Change(self._used(use, note.site, None), None if grad is None else self._value(grad.cell, grad))
            for use, grad in note.uses
        ]
        self._update = Update(note.about, note.site, changes), self._phase
        self._phase = "update"

    def on_stepped(self, note: Note) -> None:
        if self._update is None:
            return
        (update, self._phase), self._update = self._update, None
        for change, (use, grad) in zip(update.changes, note.uses, strict=False):
            change.after = self._used(use, note.site, None)
            if change.gradient is None and grad is not None:  # a closure made it
                change.gradient = self._value(grad.cell, grad)
        self.trace.events.append(update)
