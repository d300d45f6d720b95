"""The observer behind the panel: it keeps every loss, samples graphs, and sends a few messages a second.

Sending happens on the training thread, between steps. A thread of our own would wait for the interpreter
lock and take a core from the compiled step.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import CodeType

from nbdl.base.events import GraphNode
from nbdl.base.sites import Cell, RawSite, Site, here, resolve
from nbdl.diagnose.graph import snapshot
from nbdl.notebook.protocol import VERSION, Message
from nbdl.notebook.run import Run

INTERVAL = 0.2
"""Seconds between samples and between messages. Jupyter's server drops messages that come much faster."""

TIME_SHARE = 0.02
"""A graph so large that sampling it would take more of the time than this is sampled less often."""

MAX_RUNS = 12
MAX_CALLERS = 256

_Key = tuple[int, int] | None
"""A raw site by the identity of its code: equal text in two places compares equal."""


class Feed:
    def __init__(
        self,
        send: Callable[[Message], None],
        variables: Callable[[], Mapping[str, object]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._send = send
        self._variables = variables
        self._clock = clock
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._runs: list[Run] = []
        self._cell = Cell(None, None)
        self._in_cell = False
        self._send_at = 0.0
        self._current: dict[Site | None, Run] = {}
        """The runs of the latest cell."""
        self._by_key: dict[_Key, Run | None] = {}
        self._sample_at: dict[_Key, float] = {}
        self._asked: set[_Key] = set()
        self._keyed_code: dict[int, CodeType] = {}
        """Keeps alive the code whose `id()` is in a key."""

    def cell_started(self, cell: Cell) -> None:
        with self._lock:
            self._cell, self._in_cell = cell, True
            self._current = {}
            self._by_key, self._sample_at, self._asked, self._keyed_code = {}, {}, set(), {}

    def cell_ended(self) -> None:
        with self._lock:
            self._in_cell = False
            ended = [run for run in self._runs if run.live]
            for run in ended:
                run.live = False
            if ended:
                self._push(ended, whole=True)

    def send_everything(self) -> None:
        with self._lock:
            self._push(self._runs, whole=True)

    def request(self, name: str, args: Mapping[str, object]) -> object:
        """The answer to the view's `host.request(name, args)`, as JSON. Any thread may ask, at any time."""
        if name != "everything":
            raise ValueError(f"the view asked for {name!r}, which this kernel's nbdl does not know")
        with self._lock:
            updates = [run.update(self._clock(), True) for run in self._runs]
            return Message(version=VERSION, runs=[run.id for run in self._runs], updates=updates)

    def wants_graph(self) -> bool:
        # Each caller has its own timer. With one for all, a GAN's second loss might never get a turn.
        caller = here()
        key = None if caller is None else (id(caller[0]), caller[1])
        due = self._sample_at.get(key)
        if due is None:
            if len(self._sample_at) >= MAX_CALLERS:
                return False
            self._sample_at[key] = 0.0
            self._keep(caller)
        elif self._clock() < due:
            return False
        self._asked.add(key)
        return True

    def on_backward(self, site: RawSite | None, loss: float | None, graph: list[GraphNode] | None) -> None:
        now = self._clock()
        key = None if site is None else (id(site[0]), site[1])
        run = self._by_key.get(key) or self._find_run(key, site, now)
        if run is not None:
            run.passes += 1
            run.latest = now
            if loss is not None:
                run.losses.add(loss)
        if graph is not None or now >= self._send_at:
            self._catch_up(run, graph, now)

    def _catch_up(self, run: Run | None, graph: list[GraphNode] | None, now: float) -> None:
        with self._lock:
            if run is not None and graph is not None:
                run.sampled(*snapshot(graph, self._variables()))
            # A first pass goes out at once, as the cell may now do something slow with no second pass.
            if now >= self._send_at or (run is not None and run.passes == 1):
                self._push([each for each in self._runs if each.has_news], whole=False)
                self._send_at = now + INTERVAL
            if graph is not None:
                due = now + max(INTERVAL, (self._clock() - now) / TIME_SHARE)
                while self._asked:
                    self._sample_at[self._asked.pop()] = due

    def _push(self, runs: Sequence[Run], whole: bool) -> None:
        if runs:
            now = self._clock()
            updates = [run.update(now, whole) for run in runs]
            self._send(Message(version=VERSION, runs=[run.id for run in self._runs], updates=updates))

    def _find_run(self, key: _Key, raw: RawSite | None, now: float) -> Run | None:
        """The run for a site not seen before in this cell, or None if the cell has too many."""
        with self._lock:
            if key in self._by_key or len(self._by_key) >= MAX_CALLERS:
                return None
            site = resolve(raw)
            if site not in self._current and len(self._current) < MAX_RUNS:
                self._current[site] = self._start_run(site, now)
            self._keep(raw)
            run = self._by_key[key] = self._current.get(site)
            return run

    def _start_run(self, site: Site | None, now: float) -> Run:
        if not self._current:
            self._runs = [run for run in self._runs if run.cell.id != self._cell.id]
        run = Run(next(self._ids), site, self._cell, now)
        run.live = self._in_cell
        self._runs = [*self._runs, run][-MAX_RUNS:]
        return run

    def _keep(self, raw: RawSite | None) -> None:
        if raw is not None:
            self._keyed_code[id(raw[0])] = raw[0]
