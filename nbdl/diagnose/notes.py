"""What the last sampled step showed of each parameter, kept as plain data for `nbdl.why`."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbdl.base.sites import RawSite
from nbdl.diagnose.checks.check import Check, forward
from nbdl.diagnose.cutting import Flow
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import parameters_of
from nbdl.diagnose.measures import rms
from nbdl.diagnose.trace import Datum, Trace


class Link(NamedTuple):
    """An op on the way to the loss, with the size of the gradient of its result."""

    name: str
    site: RawSite | None
    size: float
    onward: Link | None


class Note(NamedTuple):
    parameter: weakref.ref[Any]
    used_at: RawSite | None
    path: Link | None
    """Where its gradient was largest."""
    cut: tuple[str, str, RawSite | None] | None
    """How it was cut off from the loss, the fix, and the line."""
    stepped_by: str
    """The class of the optimizer that held it, which may since have been freed with a function's locals."""


notes: dict[int, Note] = {}
"""By the parameter's id."""


def note_on(parameter: Any) -> Note | None:
    note = notes.get(id(parameter))
    return note if note is not None and note.parameter() is parameter else None


class Notes(Check):
    def examine(self, trace: Trace) -> Iterator[Finding]:
        if not trace.passes:
            return iter(())
        links: dict[Datum, Link] = {}

        def strongest(datum: Datum) -> Link | None:
            onward = (links[each] for call in datum.users for each in call.results if each in links)
            return max(onward, key=lambda link: link.size, default=None)

        for call in reversed(forward(trace)):
            for result in call.results[:1]:
                if result.reached and result.grad is not None:
                    links[result] = Link(call.name, call.raw_site, rms(result.grad), strongest(result))
        for ident in [ident for ident, note in notes.items() if note.parameter() is None]:
            del notes[ident]
        flow = None
        steppers = {
            id(parameter): type(update.optimizer).__name__
            for update in trace.updates
            for parameter in parameters_of(update.optimizer)
        }
        for datum in reversed(trace.data):
            users = [call for call in datum.users if call.phase == "forward"]
            if datum.role != "parameter" or not users or (tensor := datum.tensor) is None:
                continue
            path, cut = strongest(datum), None
            if path is None and datum.requires_grad:
                flow = flow or Flow(trace)
                cut = flow.cause(datum)
            known = note_on(tensor)
            if path is not None or known is None or known.path is None or tensor._grad is None:
                how = cut and (cut.how, cut.fix, cut.call.raw_site)
                stepper = steppers.get(id(tensor), "")
                notes[id(tensor)] = Note(weakref.ref(tensor), users[0].raw_site, path, how, stepper)
        return iter(())
