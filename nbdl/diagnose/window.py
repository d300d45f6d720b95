"""The last few steps, which can be run again.

The journal always covers the last few steps, the *window*, with a copy of what they have overwritten. So a
NaN can be followed back to its birth after the optimizer has spread it, and no step has to test its values.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl.base.context import Context
from nbdl.base.errors import warn
from nbdl.diagnose.entries import Use
from nbdl.diagnose.journal import Journal
from nbdl.diagnose.reading import read
from nbdl.diagnose.replaying import run_program
from nbdl.diagnose.shadows import Shadows
from nbdl.diagnose.trace import Datum, Trace


class Window(Journal):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.steps: list[list[Any]] = []
        """The window's finished steps."""
        self._leaves: list[Any] = []
        """Kept alive for calls that skip their Python, and so call no module."""
        self._models: dict[int, Any] = {}
        """Those called in the window. Scopes hold them weakly, and a trace may outlast their variable."""
        self.is_large = False
        """Whether steps write more than is worth copying. Then each is a window."""
        self.failure: BaseException | None = None
        self.may_wait = True
        """Whether the window that is ending may look at values on a GPU."""
        self.unstepped = self.alarmed = False
        """Of the window that is ending: no step has used its last gradients; they are not finite."""

    def _pending(self) -> bool:
        recorder = self.context.recorder
        return recorder is not None and bool(recorder._forms)

    def traces(self, last: int) -> Iterator[Trace]:
        """Of the window's last steps. Each is valid until the next is asked for."""
        shadows = Shadows(self.undo)
        for position, entries in enumerate(self.steps):
            wanted = position >= len(self.steps) - last
            if not wanted and run_program(entries, shadows):
                continue
            trace = read(entries, self.passes, shadows, careful=wanted)
            try:
                if wanted:
                    yield trace
                trace.evaluate()
            finally:
                trace.release()

    def datum_of(self, value: Any) -> Iterator[Datum]:
        """The value, if the running step computed it. It is valid inside the loop over this."""
        cell = self._cell(value)
        if cell.__class__ is int and not self._pending():
            shadows = Shadows(self.undo)
            for entries in self.steps:
                if not run_program(entries, shadows):
                    earlier = read(entries, self.passes, shadows)
                    earlier.evaluate()
                    earlier.release()
            trace = read(self.entries, self.passes, shadows)
            assert trace.latest is not None
            yield trace.latest(cell)
            trace.release()

    def leaves(self) -> list[Any]:
        """Those of the window's backward passes that are still alive."""
        passes = [*self._fresh.values()] or [*self.passes.values()]
        found = (each.tensor() for began in passes for each in began.owners if isinstance(each, Use))
        return list(dict.fromkeys(each for each in found if each is not None))

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What runs inside is not the program's."""
        context = self.context
        state = context.journal, context.recorder, context.scope, context.later
        try:
            context.journal = context.recorder = context.scope = None
            with np.errstate(all="ignore"):
                yield
        except Exception as failure:
            warn(f"nbdl could not trace a step: {failure!r}", RuntimeWarning)
        finally:
            context.journal, context.recorder, context.scope, context.later = state
