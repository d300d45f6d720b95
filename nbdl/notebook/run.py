"""One `backward()` call in the code over one execution of a cell, or ops that no backward pass followed."""

from __future__ import annotations

import os
from dataclasses import dataclass

from nbdl.base.sites import Cell, Site
from nbdl.diagnose.graph import Changes, Trail, number, source_of
from nbdl.diagnose.history import LossHistory
from nbdl.diagnose.snapshot.history import Samples
from nbdl.diagnose.snapshot.kernels import Programs
from nbdl.diagnose.snapshot.taking import Snapshot
from nbdl.notebook.protocol import Losses, Update

RESEND_SECONDS = 2.0
"""How long a page that missed a message waits for the whole state while a cell runs."""

RESEND_SECONDS_PER_NODE = 0.02
MOST_SEARCHES = 4
"""For the birth of a NaN. A loss that is NaN on every other step must not have each run again."""
MOST_PUSHED_DETAILS, HUGE = 250, 2000
"""Nodes."""


@dataclass
class _Sent:
    passes: int = -1
    revision: int = 0
    buckets: int = 0
    stride: int = 0
    step: int = -1


class Run:
    def __init__(self, ident: int, site: Site | None, cell: Cell, now: float, trains: bool) -> None:
        self.id = ident
        self.cell = cell
        self.trains = trains
        self.live = True
        self.minor = False
        self.passes = 0
        self.latest = self._started = now
        self.losses = LossHistory()
        self.samples = Samples()
        self.snapshot: Snapshot | None = None
        self.revision = 0
        self.trail: Trail | None = None
        self.searches = MOST_SEARCHES
        self.programs = Programs(())
        self.title = _title(site, cell)
        self._source = source_of(site) if site else None
        self.changes: Changes | None = None
        self._sent = _Sent()
        self._resend_at = now

    @property
    def has_news(self) -> bool:
        sent, step = self._sent, self.snapshot.step if self.snapshot else -1
        return (self.passes, self.revision, step) != (sent.passes, sent.revision, sent.step)

    @property
    def is_huge(self) -> bool:
        """Whether its graph takes too long to send again for no reason but safety."""
        return self.snapshot is not None and len(self.snapshot.graph["nodes"]) > HUGE

    def sampled(self, snapshot: Snapshot) -> None:
        old, new = self.snapshot.graph if self.snapshot else None, snapshot.graph
        # Once a NaN has reached the weights every step has it, and only the first shows where it came from.
        if self.trail and snapshot.trail and new["nodes"][snapshot.trail["path"][0]]["kind"] == "parameter":
            return
        if new != old:
            self.revision += 1
            if old is not None:
                if [len(old["nodes"]), len(old["groups"])] != [len(new["nodes"]), len(new["groups"])]:
                    self.changes = None
                self.samples.carry_over(old, new)
        self.snapshot = snapshot
        if snapshot.measured is not None:
            self.samples.add(snapshot.measured)
        same = self.trail and snapshot.trail and self.trail["path"] == snapshot.trail["path"]
        self.trail = self.trail if same else snapshot.trail

    def update(self, now: float, whole: bool) -> Update:
        """What changed since the last update, or everything."""
        if whole or now >= self._resend_at:
            self._sent = _Sent()
            nodes = len(self.snapshot.graph["nodes"]) if self.snapshot else 0
            self._resend_at = now + max(RESEND_SECONDS, nodes * RESEND_SECONDS_PER_NODE)
        update = self._since(self._sent)
        step = self.snapshot.step if self.snapshot else -1
        self._sent = _Sent(self.passes, self.revision, len(self.losses.buckets), self.losses.stride, step)
        return update

    def everything(self) -> Update:
        """For one listener. It does not count as sent."""
        return self._since(_Sent())

    def _since(self, sent: _Sent) -> Update:
        elapsed, kept, snapshot = self.latest - self._started, self.samples.kept, self.snapshot
        known = sent.step if sent.revision == self.revision else -1
        update = Update(
            id=self.id,
            title=self.title,
            source=self._source,
            live=self.live,
            minor=self.minor,
            passes=self.passes,
            rate=number((self.passes - 1) / elapsed) if elapsed > 0 and self.passes else None,
            losses=self._losses(sent),
            revision=self.revision,
            steps=[each.step for each in kept],
            samples=[each.sample(each is kept[-1]) for each in kept if each.step > known],
            trail=self.trail,
            compiled=bool(self.programs),
        )
        if snapshot is not None and sent.revision != self.revision:
            update["graph"], update["changes"] = snapshot.graph, self.changes
            count = len(snapshot.graph["nodes"])
            if count <= MOST_PUSHED_DETAILS and not sent.revision:
                update["details"] = [snapshot.details(node) for node in range(count)]
        return update

    def _losses(self, sent: _Sent) -> Losses:
        losses = self.losses
        start = sent.buckets if losses.stride == sent.stride else 0
        buckets = [[number(value) for value in bucket] for bucket in losses.since(start)]
        return Losses(
            count=losses.count, last=number(losses.last), stride=losses.stride, start=start, buckets=buckets
        )


def _title(site: Site | None, cell: Cell) -> str:
    """Cells that call one training function share a site, so the cell that ran comes first."""
    where = "backward()" if site is None else str(site)
    if site is not None and site.cell is None:
        where = f"{os.path.basename(site.filename)}, line {site.lineno}"
    if cell.number is None or (site is not None and site.cell == cell):
        return where
    return f"cell [{cell.number}] → {where}"
