"""The runs that a kernel keeps, and which line of the running cell adds to which."""

from __future__ import annotations

import itertools

from nbdl.base.sites import Cell, RawSite, Site, resolve
from nbdl.diagnose.graph import Graph
from nbdl.diagnose.snapshot.changes import compare
from nbdl.diagnose.snapshot.taking import Snapshot
from nbdl.notebook.run import Run

MAX_RUNS = 12
MAX_FORWARD_RUNS = 4
"""Of one cell."""
MAX_CALLERS = 256

_Key = tuple[int, int] | None
"""A raw site by the identity of its code: equal text in two places compares equal."""


class Runs:
    def __init__(self) -> None:
        self.all: list[Run] = []
        """Oldest first."""
        self.training: dict[_Key, Run] = {}
        """Those of the latest cell, by the site of `backward()`."""
        self._ids = itertools.count(1)
        self._cell = Cell(None, None)
        self._in_cell = False
        self._current: dict[tuple[Site | None, bool], Run] = {}
        self._met: list[RawSite | None] = []
        """Keeps alive the code whose `id()` is in a key."""
        self._earlier: dict[tuple[str, bool, int], Graph] = {}
        """The last sound graph of each cell's first, second and further runs of each kind."""

    def cell_started(self, cell: Cell) -> None:
        self._cell, self._in_cell = cell, True
        self.training, self._current, self._met = {}, {}, []

    def cell_ended(self) -> list[Run]:
        """Gives those that end with it."""
        self._in_cell = False
        ended = [run for run in self.all if run.live]
        for run in ended:
            run.live = False
        return ended

    def find(self, raw: RawSite | None, now: float, trains: bool) -> Run | None:
        """The run of a `backward()` call, or of a model's call. None if the cell has too many."""
        key = raw and (id(raw[0]), raw[1])
        if trains and (key in self.training or len(self._met) >= MAX_CALLERS):
            return self.training.get(key)
        site = resolve(raw)
        room = sum(kind == trains for _, kind in self._current) < (MAX_RUNS if trains else MAX_FORWARD_RUNS)
        if room and (site, trains) not in self._current:
            self._start(site, trains, now)
        run = self._current.get((site, trains))
        if trains:
            self._met.append(raw)
            if run is not None:
                self.training = {**self.training, key: run}
        return run

    def sampled(self, run: Run, snapshot: Snapshot) -> None:
        graph, first = snapshot.graph, run.snapshot is None
        run.sampled(snapshot)
        # Only first graphs are compared. Later batches may have other shapes, which the user did not change.
        if first and run.cell.id is not None and not graph["failure"]:
            peers = [each for each in self._current.values() if each.trains == run.trains]
            place = (run.cell.id, run.trains, peers.index(run) if run in peers else len(peers))
            earlier = self._earlier.pop(place, None)
            run.changes = earlier and compare(earlier, graph)
            self._earlier = dict([*self._earlier.items(), (place, graph)][-2 * MAX_RUNS :])
        trained = [each.snapshot.modules for each in self.all if each.trains and each.snapshot]
        # An image's transforms are modules too, and no new model.
        is_model = snapshot.modules and any(node["kind"] == "parameter" for node in graph["nodes"])
        evaluates = any(not is_model or snapshot.modules & each for each in trained)
        run.minor = evaluates and not (run.trains or graph["failure"] or snapshot.trail)

    def _start(self, site: Site | None, trains: bool, now: float) -> None:
        if not self._current:
            self.all = [run for run in self.all if run.cell.id != self._cell.id]
        run = self._current[site, trains] = Run(next(self._ids), site, self._cell, now, trains)
        run.live = self._in_cell
        kept = self.all
        if len(kept) >= MAX_RUNS:
            leaving = next((each for each in kept if not each.trains), kept[0])
            kept = [each for each in kept if each is not leaving]
        self.all = [*kept, run]
