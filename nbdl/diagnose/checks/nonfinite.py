"""NaN and infinity. No step tests its values: the search starts when a loss or a parameter shows one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from nbdl.base.sites import RawSite
from nbdl.diagnose import births, naming
from nbdl.diagnose.checks.check import Check, finding, forward, optimizers
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import parameters_of
from nbdl.diagnose.measures import are_finite, has_nan
from nbdl.diagnose.trace import Trace
from nbdl.diagnose.window import Window

MOST_SEARCHES = 4
MOST_ELEMENTS = 1 << 22
"""Of a step without a backward pass, for it to be run again only to look at its results."""


def _array(tensor: Any) -> Any:
    return None if tensor is None else getattr(tensor._data, "array", None)


def _spoilt(leaves: list[Any], tensors: list[Any]) -> list[Any]:
    sound = are_finite(list(map(_array, tensors)))
    return [leaf for leaf, is_sound in zip(leaves, sound, strict=True) if not is_sound]


class NonFinite(Check):
    def __init__(self) -> None:
        self._loss: tuple[RawSite | None, float] | None = None
        self._searches = 0
        self._differentiated = False
        self.urgent = False
        """Asks for the window to end with this step."""

    def on_loss(self, site: RawSite | None, loss: float) -> None:
        self._differentiated = True
        if not math.isfinite(loss) and self._searches < MOST_SEARCHES:
            self._loss, self.urgent = (site, loss), True

    def on_pass(self, plan: Any) -> None:
        self._differentiated = True

    def examine(self, trace: Trace) -> Iterator[Finding]:
        """A model that is only called shows nothing else."""
        if (
            trace.passes
            or self._searches
            or sum(math.prod(each.shape) for each in trace.data) > MOST_ELEMENTS
        ):
            return
        for call in forward(trace):
            for result in call.results[:1] if call.scope else ():
                if all(each.scope is None for each in result.users) and has_nan(result.array):
                    if found := births.from_value(result, "the model's output", None):
                        yield found
                    return

    def on_window(self, window: Window) -> Iterator[Finding]:
        loss, self._loss, self.urgent = self._loss, None, False
        if self._searches >= MOST_SEARCHES or not (any(window.steps) or loss):
            return
        # A model too large to copy has its gradients looked at before each step instead.
        leaves = window.leaves() if loss or not window.is_large else []
        if not self._differentiated:
            leaves = []  # They are those of an earlier cell, which has had its findings.
        leaves = [each for each in leaves if each.is_cpu or window.may_wait]
        spoilt = _spoilt(leaves, leaves)
        unstepped = _spoilt(leaves, [each._grad for each in leaves]) if window.unstepped else []
        if loss or spoilt or unstepped or window.alarmed:
            found = self._search(window, bool(spoilt or unstepped or window.alarmed))
            first, self._searches = not self._searches, MOST_SEARCHES if spoilt else self._searches + 1
            if found or (first and (spoilt or loss)):  # a later one is the first one's doing
                yield found or _unexplained(spoilt, loss)
        elif window.failure is not None:
            for trace in window.traces(1):
                last = [
                    each for call in forward(trace)[-3:] for each in call.results[:1] if has_nan(each.array)
                ]
                if last and (found := births.from_value(last[-1], "the op that failed", None)):
                    yield found

    def _search(self, window: Window, stepping: bool) -> Finding | None:
        for last in dict.fromkeys((min(2, len(window.steps)), len(window.steps))):
            for trace in window.traces(last):
                # Every parameter's gradient has a search of its own, so they are made only as needed.
                causes = births.births(trace, stepping)
                if first := list(itertools.islice(causes, 1)):
                    if first[0] is not None or last == len(window.steps):
                        return first[0] or next(filter(None, causes), None)
                    break
        return None

    def conclude(self) -> Iterator[Finding]:
        self._searches, self._differentiated = 0, False
        return iter(())


def _unexplained(spoilt: list[Any], loss: tuple[RawSite | None, float] | None) -> Finding:
    places = [("backward at", loss and loss[0])]
    if not spoilt:
        message = f"the loss is {loss and loss[1]}, and was finite when the step was run again to see why"
        return finding(
            "non-finite", message, "look for memory that NumPy code changes during the step", places
        )
    owners = [each for each in optimizers() if any(p is spoilt[0] for p in parameters_of(each))]
    return finding(
        "non-finite",
        f"{naming.name_of(spoilt[0])} holds NaN or infinity, and no op of the last steps put it there",
        "make the model again, and check the optimizer's learning rate and eps",
        [
            ("last written at", spoilt[0]._storage.written_at),
            *(("optimizer made at", o._made) for o in owners),
            *places,
        ],
    )
