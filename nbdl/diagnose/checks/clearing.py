"""Gradients that are cleared too seldom or too soon, or never computed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbdl.base.sites import RawSite
from nbdl.base.wording import counted
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, finding, forward, held
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import parameters_of
from nbdl.diagnose.measures import any_along, norm, number, rms
from nbdl.diagnose.trace import Call, Clearing, Datum, Pass, Slot, Trace, Update, upstream

MOST_TRACES = 40
"""In a row, while waiting for the steps of a loop that accumulates gradients."""


@dataclass
class _Seen:
    """A leaf, at the last pass that reached it."""

    mark: float
    """Changes when its values do."""
    carried: RawSite | None = None
    """The pass that added to a gradient which a step had already used."""
    sizes: tuple[float, float] = (0, 0)


def _mark(datum: Datum) -> float | None:
    return None if datum.array is None else rms(datum.array)


class NeverCleared(Check):
    """A parameter changes, and the gradient that changed it is added to and used again."""

    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}
        self._changes = self._traces = 0

    def examine(self, trace: Trace) -> Iterator[Finding]:
        if not trace.follows:
            self._seen = {}
        adding = False
        for each in (each for each in trace.passes if each.adds):
            leaves = each.leaves
            if not any(slot.earlier for slot in leaves) and not self._changes:
                self._note_fresh(leaves)
                continue
            adding = adding or any(slot.earlier for slot in leaves)
            guilty = [slot.datum for slot in leaves if slot.datum and self._is_guilty(slot, each)]
            if guilty:
                yield self._report(guilty, trace)
        self._traces += bool(trace.passes)
        self.eager = adding and self._changes < 3 and self._traces < MOST_TRACES

    def _note_fresh(self, leaves: list[Slot]) -> None:
        for slot in leaves:
            if slot.datum is not None and (mark := _mark(slot.datum)) is not None:
                self._seen[id(slot.datum.tensor)] = _Seen(mark)

    def _is_guilty(self, slot: Slot, each: Pass) -> bool:
        assert slot.datum is not None
        mark, ident = _mark(slot.datum), id(slot.datum.tensor)
        if mark is None or slot.datum.tensor is None:
            return False
        seen = self._seen.setdefault(ident, _Seen(mark))
        changed, seen.mark = seen.mark != mark, mark
        self._changes += changed and ident == next(iter(self._seen))
        earlier = None if slot.earlier is None else slot.earlier.array
        if earlier is None or not any_along(earlier):
            seen.carried = None
        elif changed and seen.carried is not None:
            return True
        elif changed:
            seen.carried = each.raw_site
            seen.sizes = norm(earlier), 0 if slot.known_grad is None else norm(slot.known_grad)
        return False

    def _report(self, guilty: list[Datum], trace: Trace) -> Finding:
        seen = self._seen[id(guilty[0].tensor)]
        self._changes = 3
        old, new = map(number, seen.sizes)
        steps = [("used again at", update.raw_site) for update in trace.updates[:1]]
        return finding(
            "stale-gradients",
            f"the gradients of {naming.parameters(guilty)} are never cleared, so they add up",
            "call optimizer.zero_grad() before backward()",
            [("added to at", seen.carried), *steps],
            [f"a new gradient of norm {new} was added to one of norm {old} that a step had already used"],
        )

    def conclude(self) -> Iterator[Finding]:
        self._changes = self._traces = 0
        self.eager = False
        return iter(())


class ClearedEarly(Check):
    """`zero_grad()` between `backward()` and `step()`, or in a loop that has no step at all."""

    def __init__(self) -> None:
        self._unstepped: list[tuple[Finding, float | None]] = []
        self._stepped = False

    def examine(self, trace: Trace) -> Iterator[Finding]:
        state: dict[int, Pass | tuple[Pass, Clearing]] = {}
        for event in trace.events:
            if isinstance(event, Pass):
                reached = (id(slot.datum.tensor) for slot in event.leaves if slot.datum and event.adds)
                state.update(dict.fromkeys(reached, event))
            elif isinstance(event, Clearing):
                for ident in event.parameters:
                    if isinstance(before := state.get(ident), Pass):
                        state[ident] = before, event
            else:
                self._stepped = True
                known = [
                    state.pop(id(c.before.tensor)) for c in event.changes if id(c.before.tensor) in state
                ]
                lost = [each for each in known if isinstance(each, tuple)]
                if lost and len(lost) == len(known):
                    computed, cleared = lost[0]
                    yield finding(
                        "cleared-gradients",
                        "the gradients are cleared between backward() and step(), so the step has none",
                        "call zero_grad() before backward(), or after step()",
                        [
                            ("cleared at", cleared.raw_site),
                            ("computed at", computed.raw_site),
                            ("stepped at", event.raw_site),
                        ],
                        [f"{counted(len(lost), 'parameter')} lost the gradient just computed"],
                    )
        if not self._stepped and len(self._unstepped) < 3:
            self._note_unstepped(trace)

    def _note_unstepped(self, trace: Trace) -> None:
        known = held()
        clearings = [each for each in trace.events if isinstance(each, Clearing)]
        for each in trace.passes[-1:] if clearings else ():
            data = [slot.datum for slot in each.leaves if slot.datum and id(slot.datum.tensor) in known]
            if data and each.adds and len(data) == len(each.leaves):
                found = finding(
                    "cleared-gradients",
                    f"the gradients of {naming.parameters(data)} are cleared, and no step uses them",
                    "call optimizer.step() after backward()",
                    [("computed at", each.raw_site), ("cleared at", clearings[0].raw_site)],
                    ["the parameters were the same in every pass that was looked at"],
                )
                self._unstepped.append((found, _mark(data[0])))

    def on_update(self) -> None:
        self._stepped = True

    def conclude(self) -> Iterator[Finding]:
        unstepped, self._unstepped = self._unstepped, []
        if not self._stepped and len(unstepped) == 3 and len({mark for _, mark in unstepped}) == 1:
            yield unstepped[0][0]


@dataclass
class _Open:
    """A pass whose gradients nothing has used yet."""

    parameters: set[int]
    kept: set[int]
    """Those not cleared yet."""
    shapes: set[tuple[int, ...]]
    cleared: RawSite | None = None


class ClearedWhileAccumulating(Check):
    """One line's gradients are thrown away unused more often than they are stepped with, in a cycle."""

    _CYCLE = re.compile("lost step (lost )+step|(lost ){3}step lost")

    def __init__(self) -> None:
        self._open: _Open | None = None
        self._site: RawSite | None = None
        self._fates: list[str] = []
        self._places: dict[str, RawSite | None] = {}
        self._traces = 0

    def examine(self, trace: Trace) -> Iterator[Finding]:
        if not trace.follows:
            self._open, self._fates = None, []
        start = 0
        for event in trace.events:
            if isinstance(event, Pass):
                self._settle(trace.ops[start : event.index])
                self._begin(event)
                start = event.index
            elif self._open is None:
                continue
            elif isinstance(event, Clearing):
                self._open.kept.difference_update(event.parameters)
                if not self._open.kept:
                    self._open.cleared = self._open.cleared or event.raw_site
            elif any(id(change.before.tensor) in self._open.parameters for change in event.changes):
                self._fates.append("" if self._open.cleared else "step")
                self._open, self._places["stepped at"] = None, event.raw_site
        self._note_reads(trace.ops[start:])
        fates, self._traces = " ".join(self._fates), self._traces + bool(self._fates)
        self.eager = "lost" in self._fates[-2:] and self._traces < MOST_TRACES
        if cycle := self._CYCLE.search(fates):
            lost = max(each.count("lost") for each in fates[: cycle.end()].split("step"))
            self._fates, self._traces, self.eager = [], MOST_TRACES, False
            yield finding(
                "cleared-gradients",
                "the gradients are cleared before each backward(), so a step uses only the last batch's",
                "to accumulate gradients, call zero_grad() only after step()",
                [
                    ("cleared at", self._places["cleared at"]),
                    ("computed at", self._site),
                    ("stepped at", self._places["stepped at"]),
                ],
                [f"{lost} of {lost + 1} backward passes are thrown away unused"],
            )
        del self._fates[:-MOST_TRACES]

    def _note_reads(self, calls: list[Call]) -> None:
        """A gradient may be used by hand. It is known by its shape, as it may come from the step before."""
        for call in calls if self._open else ():
            reads = call.phase == "forward" and call.name != "write" and "zero_grad" not in call.within
            if reads and self._open and any(map(self._may_be_gradient, call.operands)):
                self._open, self._fates = None, []

    def _may_be_gradient(self, datum: Datum) -> bool:
        assert self._open is not None
        made_by_a_pass = datum.maker is None or datum.maker.phase != "forward" or datum.maker.name == "write"
        return made_by_a_pass and datum.role != "parameter" and datum.shape in self._open.shapes

    def _settle(self, calls: list[Call]) -> None:
        self._note_reads(calls)
        if self._open is not None and self._open.cleared:
            self._fates.append("lost")
            self._places["cleared at"] = self._open.cleared

    def _begin(self, each: Pass) -> None:
        data = [slot.datum for slot in each.leaves if slot.datum]
        parameters, self._open = {id(datum.tensor) for datum in data}, None
        if each.raw_site != self._site:
            self._site, self._fates = each.raw_site, []
        if each.adds and data and parameters <= held():
            self._open = _Open(parameters, set(parameters), {datum.shape for datum in data})

    def conclude(self) -> Iterator[Finding]:
        self._open, self._fates, self._traces, self.eager = None, [], 0, False
        return iter(())


class NoBackward(Check):
    """A loop computes a loss and steps. One that only steps, to plot a schedule, has no loss."""

    def __init__(self) -> None:
        self._idle: list[tuple[Finding, float | None]] = []
        self._differentiated = False

    def on_pass(self, plan: Any) -> None:
        self._differentiated = True

    def examine(self, trace: Trace) -> Iterator[Finding]:
        self._differentiated |= bool(trace.passes)
        for update in trace.updates[:1] if not self._differentiated and len(self._idle) < 2 else ():
            if not any(each.gradient for each in update.changes):
                self._note(update, trace)
        return iter(())

    def _note(self, update: Update, trace: Trace) -> None:
        results = (each for call in reversed(forward(trace)) for each in call.results)
        loss = next((each for each in results if each.requires_grad and not each.shape), None)
        known = {id(each) for each in parameters_of(update.optimizer)}
        data = [each for each in upstream([loss] if loss else []) if id(each.tensor) in known]
        if loss and data:
            found = finding(
                "cleared-gradients",
                "the loop has no backward(), so its steps have no gradients and change nothing",
                "call loss.backward() before optimizer.step()",
                [("stepped at", update.raw_site), ("loss at", loss.site)],
            )
            self._idle.append((found, _mark(data[0])))

    def conclude(self) -> Iterator[Finding]:
        idle, differentiated = self._idle, self._differentiated
        self._idle, self._differentiated = [], False
        if not differentiated and len(idle) == 2 and len({mark for _, mark in idle}) == 1:
            yield idle[0][0]
