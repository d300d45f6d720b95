"""Behind the panel and the widget: it keeps every loss, samples steps, and sends a few messages a second.

Sending happens on the training thread, between steps. A thread of our own would wait for the interpreter
lock and take a core from the compiled step.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbdl.base import events
from nbdl.base.context import local
from nbdl.base.sites import Cell, RawSite, here
from nbdl.diagnose import sampling
from nbdl.diagnose.follower import Follower
from nbdl.diagnose.journal import key_of
from nbdl.diagnose.sampling import Sampler
from nbdl.diagnose.snapshot import steps
from nbdl.diagnose.snapshot.kernels import Programs
from nbdl.diagnose.snapshot.recovering import Ancestry
from nbdl.diagnose.trace import Trace
from nbdl.diagnose.window import Window
from nbdl.notebook.protocol import VERSION, Message
from nbdl.notebook.requests import argument
from nbdl.notebook.run import Run
from nbdl.notebook.runs import Runs

INTERVAL = 0.2
"""Seconds between samples and between messages. Jupyter's server drops messages that come much faster."""

TIME_SHARE = 0.015
"""Steps so large that sampling them would take more of the time than this are sampled less often."""

HEAD_START = 0.03
"""Seconds of sampling that a cell may spend early, so that a short run has a few samples too."""

MOST_NOVEL = 32
"""Steps of one cell that are sampled at once, because they start on a new line."""


class Feed(Follower):
    def __init__(
        self,
        send: Callable[[Message], None],
        variables: Callable[[], Mapping[str, object]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.listeners = [send]
        self._variables = variables
        self._clock = clock
        self._lock = threading.RLock()
        self._runs = Runs()
        self._samplers: dict[threading.Thread, Sampler] = {}
        self._context: Any = None
        """Of the thread that runs cells."""
        self._send_at = self._sample_at = self._paid_at = 0.0
        self._steps = self._early_step = self._novel = 0
        self._asked = False
        self._owed: set[Run] = set()
        """The runs of this round of sampling that have not had their turn."""
        self._turns = 0
        self._older: dict[int, tuple[Ancestry, list[int]]] = {}
        """By position in the trace, the passes that go back through ops from before it."""
        self._passes = 0
        self._failed = self._traced = False
        """Whether the window that is ending has been given as a trace."""
        self._spoilt: Run | None = None
        """The run whose loss has stopped being finite in this step."""

    def cell_started(self, cell: Cell) -> None:
        """Follow this thread from here on, until `stop()`."""
        for thread in [each for each in self._samplers if not each.is_alive()]:
            sampling.unfollow(self, self._samplers.pop(thread))
        self._context = local.context
        self._novel, self._failed = 0, False
        self._samplers[threading.current_thread()] = sampling.follow(self)
        with self._lock:
            self._runs.cell_started(cell)
            self._paid_at = self._clock() - HEAD_START / TIME_SHARE
            self._steps, self._early_step, self._owed = 0, 0, set()
        events.subscribe(self)

    def cell_ended(self, failure: BaseException | None = None) -> None:
        if (sampler := self._samplers.get(threading.current_thread())) is not None:
            sampler.end(failure)
        with self._lock:
            ended = self._runs.cell_ended()
            self._push(ended, whole=not any(run.is_huge for run in ended))

    def stop(self) -> None:
        events.unsubscribe(self)
        while self._samplers:
            sampling.unfollow(self, self._samplers.popitem()[1])

    def send_everything(self) -> None:
        with self._lock:
            self._push(self._runs.all, whole=True)

    def request(self, name: str, args: Mapping[str, Any]) -> object:
        """The answer to the view's `host.request(name, args)`, as JSON. Any thread may ask, at any time."""
        with self._lock:
            if name == "everything":
                updates = [run.everything() for run in self._runs.all]
                return Message(version=VERSION, runs=[run.id for run in self._runs.all], updates=updates)
            if name not in ("details", "sample", "kernels"):
                raise ValueError(f"the view asked for {name!r:.80}, which this kernel's nbdl does not know")
            run = next((each for each in self._runs.all if each.id == args.get("run")), None)
            if run is None or run.snapshot is None or run.revision != args.get("revision"):
                raise LookupError("that graph has been replaced by a newer one")
            snapshot, kept = run.snapshot, run.samples.kept
        if name == "details":
            if not 0 <= (node := argument(args, "node", int)) < len(snapshot.graph["nodes"]):
                raise LookupError("that graph has no such node")
            return snapshot.details(node)
        if name == "kernels":
            return run.programs.kernels(snapshot.places)
        step = argument(args, "step", int)
        return next((each.sample() for each in kept if each.step == step), None)

    def runs_through(self, module: object) -> set[int]:
        with self._lock:
            return {run.id for run in self._runs.all if run.snapshot and id(module) in run.snapshot.modules}

    # ---- on every step

    def on_backward(self, site: RawSite | None, loss: float | None) -> None:
        now = self._clock()
        run = self._runs.training.get(site and (id(site[0]), site[1]))
        if run is None:
            with self._lock:
                run = self._runs.find(site, now, trains=True)
        if run is not None:
            run.passes += 1
            run.latest = now
            if loss is not None:
                self._add_loss(run, loss)
        if local.context is not self._context and threading.current_thread() not in self._samplers:
            self._samplers[threading.current_thread()] = sampling.follow(self)
        # Messages go out between steps, unless this is the first sign of a run or no step has ended for long.
        if (now >= self._send_at + INTERVAL and not self._asked) or (run is not None and run.passes == 1):
            self._send_news(now)

    def on_late_loss(self, site: RawSite | None, loss: float) -> None:
        if (run := self._runs.training.get(site and (id(site[0]), site[1]))) is not None:
            self._add_loss(run, loss)

    def _add_loss(self, run: Run, loss: float) -> None:
        if not math.isfinite(loss) and run.searches and math.isfinite(run.losses.last or 0):
            self._spoilt, self.hurried = run, True
        run.losses.add(loss)

    def wants_trace(self, novel: bool) -> bool:
        self._steps += 1
        if novel and self._novel < MOST_NOVEL:
            self._novel += 1
            self._asked = True
        elif self._owed and self._turns > 0:
            self._turns -= 1
            self._asked = True
        else:
            now = self._clock()
            self._asked = now >= self._paid_at and (now >= self._sample_at or self._steps >= self._early_step)
            if self._asked:
                # Every loss gets a turn. With one step a round, a GAN's second might never be seen.
                self._owed = {
                    run for run in self._runs.training.values() if run.latest >= self._sample_at - INTERVAL
                }
                self._turns = len(self._owed) - 1
                self._sample_at, self._early_step = now + INTERVAL, self._steps * 2
        return self._asked

    def on_steps(self, count: int) -> None:
        now = self._clock()
        if now >= self._send_at + (INTERVAL / 4 if self._asked else 0):
            self._send_news(now)

    # ---- on a sampled step

    def on_pass(self, plan: Any) -> None:
        sampler = sampling.current()
        if sampler is None:
            return
        if self._asked and sampler.detailed:
            if any(node.time < sampler._began for node in plan.nodes):
                self._older[self._passes] = Ancestry(plan.owners[0]), list(map(id, plan.owners))
            self._passes += 1
        elif sampler._novel and sampler._adds and local.context.recorder is None:
            # It is too late to trace this step, and the line may never run again.
            with sampler.aside(), self._lock:
                run = self._runs.find(here(), self._clock(), trains=True)
                if run is not None and run.snapshot is None:
                    self._runs.sampled(run, steps.of_plan(plan, run.passes + 1, self._variables()))

    def on_window(self, window: Window) -> None:
        self._older, self._passes = {}, 0
        if window.steps and (programs := Programs(window.steps[-1])):
            for site in programs.sites:
                if (run := self._runs.training.get(site)) is not None:
                    run.programs = programs
        traced, spoilt = self._traced, self._spoilt
        self._traced, self._spoilt, self.hurried = False, None, False
        # The doctor ends the step with the cell's error too.
        failed, self._failed = self._failed, window.failure is not None
        if traced or not window.steps or (failed and window.failure is not None):
            return
        if isinstance(window.failure, Exception):
            for trace in steps.last_of(window):
                self._take(trace)
        elif spoilt is not None:
            self._find_birth(spoilt, window)

    def _find_birth(self, run: Run, window: Window) -> None:
        """The NaN in a loss was born in that step, or in the backward pass of the one before."""
        run.searches -= 1
        count = min(2, len(window.steps))
        for back, trace in zip(reversed(range(count)), window.traces(count), strict=False):
            for part in steps.parts_of(steps.recognised(trace), {}):
                if part.trains and self._runs.training.get(key_of(part.site)) is run:
                    snapshot = part.take(max(run.passes - back, 1), self._variables())
                    if snapshot.trail is not None:
                        with self._lock:
                            return self._runs.sampled(run, snapshot)

    def on_trace(self, trace: Trace) -> None:
        began, self._traced = self._clock(), True
        new = self._take(trace)
        # A first graph goes out at once, as the cell may now do something slow with no second pass.
        if new or self._clock() >= self._send_at - INTERVAL / 10:
            self._send_news(self._clock())
        now = self._clock()
        # The first sample of a small model is slow only because it loads code and fills caches.
        spent = 0 if new and now - began < INTERVAL else now - began
        self._paid_at = max(self._paid_at, now - HEAD_START / TIME_SHARE) + spent / TIME_SHARE

    def _take(self, trace: Trace) -> bool:
        """Whether a run has its first graph from it."""
        new = False
        older, self._older, self._passes = self._older, {}, 0
        for part in steps.parts_of(trace, older):
            with self._lock:
                run = self._runs.find(part.site, self._clock(), part.trains)
            if run is not None:
                snapshot = part.take(run.passes, self._variables())
                with self._lock:
                    new = new or run.snapshot is None
                    self._runs.sampled(run, snapshot)
                self._owed.discard(run)
        return new

    def _send_news(self, now: float) -> None:
        with self._lock:
            self._send_at = now + INTERVAL
            self._push([each for each in self._runs.all if each.has_news], whole=False)

    def _push(self, runs: Sequence[Run], whole: bool) -> None:
        if runs:
            now = self._clock()
            updates = [run.update(now, whole) for run in runs]
            message = Message(version=VERSION, runs=[run.id for run in self._runs.all], updates=updates)
            for send in tuple(self.listeners):
                send(message)
