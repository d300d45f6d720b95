"""Running the checks on the steps that are worth it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter, thread_time
from typing import Any

from nbdl.base.errors import warn
from nbdl.base.sites import RawSite
from nbdl.diagnose import checks
from nbdl.diagnose.checks.divergence import Divergence
from nbdl.diagnose.checks.nonfinite import NonFinite
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.follower import Follower
from nbdl.diagnose.notes import Notes
from nbdl.diagnose.trace import Trace
from nbdl.diagnose.window import Window

FIRST_STEPS = 3
"""Traced in a row, wherever a new loop starts."""
LONGEST_GAP = 2000
"""Steps. Until then the gap between traces doubles."""
SHARE = 0.01
ALLOWANCE, OVERDRAFT = 0.08, 1.0
"""Seconds. Routine traces keep to `SHARE` of the time once they have used the first. A loop's first steps,
and those that would settle a suspicion, may use the second too."""
_EVENTS = ("examine", "conclude", "on_loss", "on_pass", "on_repeat", "on_window", "on_optimizer", "on_update")


class Doctor(Follower):
    def __init__(self, report: Callable[[list[Finding]], None], extra: Sequence[Any] = ()) -> None:
        self._report = report
        self._checks: list[Any] = [kind() for kind in (*checks.ALL, Notes)]
        self._methods: dict[str, list[Any]] = {
            event: [getattr(each, event) for each in self._checks if hasattr(each, event)]
            for event in _EVENTS
        }
        self._methods["examine"] += extra
        self._found: list[Finding] = []
        self._steps = self._due = self._owed = 0
        self._grace = 0
        """Steps that a routine trace waits for one of the inspector's."""
        self._credit, self._credited = ALLOWANCE, perf_counter()
        self._eager = False
        self._nonfinite = next(each for each in self._checks if isinstance(each, NonFinite))
        self._divergence = next(each for each in self._checks if isinstance(each, Divergence))

    def _run(self, event: str, *arguments: Any) -> None:
        for method in self._methods[event]:
            try:
                found: Iterable[Finding] | None = method(*arguments)
                if found is not None:
                    self._take(found)
            except Exception as failure:
                self._retire(method, failure)

    def _take(self, found: Iterable[Finding]) -> None:
        for each in [found] if isinstance(found, Finding) else found:
            if not isinstance(each, Finding):
                raise TypeError(f"expected a Finding, got {type(each).__name__}")
            self._found.append(each)
        self._eager = True

    def _retire(self, method: Any, failure: Exception) -> None:
        check = getattr(method, "__self__", method)
        for event, methods in self._methods.items():
            self._methods[event] = [each for each in methods if getattr(each, "__self__", each) is not check]
        self._checks = [each for each in self._checks if each is not check]
        name = getattr(check, "__name__", type(check).__name__)
        warn(f"the doctor's check {name} failed and is switched off: {failure!r}", RuntimeWarning)

    def wants_trace(self, novel: bool) -> bool:
        if novel:
            self._steps, self._owed, self._due = 0, FIRST_STEPS, 0
        elif self._eager:
            self._eager = False
            self._owed = self._owed or any(each.eager for each in self._checks)
        if not self._owed and self._steps < self._due + self._grace:
            return False
        return self._can_afford()

    def joins(self) -> bool:
        self._grace = min(LONGEST_GAP, self._due)
        return self._steps >= self._due and self._can_afford()

    def _can_afford(self) -> bool:
        now = perf_counter()
        self._credit, self._credited = min(ALLOWANCE, self._credit + SHARE * (now - self._credited)), now
        return self._credit > (-OVERDRAFT if self._owed else 0)

    def on_trace(self, trace: Trace) -> None:
        began = thread_time()
        self._run("examine", trace)
        self._owed = (
            max(0, self._owed - 1) if trace.passes or trace.updates else min(max(0, self._owed - 1), 1)
        )
        self._due = self._steps + min(LONGEST_GAP, max(2, self._steps))
        self._credit = max(self._credit - (thread_time() - began), -2 * OVERDRAFT)

    def on_loss(self, site: RawSite | None, loss: float) -> None:
        self._run("on_loss", site, loss)
        self.hurried = self._nonfinite.urgent or self._divergence.recent > 0

    def on_pass(self, plan: Any) -> None:
        self._run("on_pass", plan)

    def on_repeat(self, module: Any, site: RawSite | None, result: Any) -> None:
        self._run("on_repeat", module, site, result)

    def on_optimizer(self) -> None:
        self._run("on_optimizer")
        self._run("on_update")

    def on_window(self, window: Window) -> None:
        self.hurried = False
        self._run("on_window", window)

    def is_attentive(self) -> bool:
        return any(each.is_waiting() for each in self._checks)

    def on_steps(self, count: int) -> None:
        self._steps += count
        if self._found:
            self.flush()

    def conclude(self) -> None:
        self._run("conclude")
        self._credit = ALLOWANCE
        self.flush()

    def flush(self) -> None:
        found, self._found = self._found, []
        self._report(found)
