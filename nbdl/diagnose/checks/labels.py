"""Batches that hold one class alone, step after step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from nbdl.base import gpu
from nbdl.base.sites import RawSite
from nbdl.diagnose.checks.check import Check, finding, forward, source_of
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.trace import Call, Datum, Trace

LEAST_LABELS = 8
PATIENCE = 16
"""Steps. A rare class leaves many batches without it, so one such batch says nothing."""


@dataclass
class _Seen:
    classes: list[int] = field(default_factory=list)
    """Of each batch that had only one."""
    mixed: int = 0
    told: bool = False

    @property
    def is_open(self) -> bool:
        # In sorted data, a batch is mixed only where one class ends.
        return not self.told and self.mixed <= min(len(self.classes) // 2, len(set(self.classes)))


class OneClass(Check):
    def __init__(self) -> None:
        self._seen: dict[RawSite | None, _Seen] = {}

    def examine(self, trace: Trace) -> Iterator[Finding]:
        self.eager = False
        calls = forward(trace, "cross_entropy", "check_labels")
        # Several losses in a step, as in a GAN, may each be about one class.
        if len(calls) != 1 or not trace.passes or not _tunes_a_layer(trace):
            return
        call, labels = calls[0], calls[0].operands[-1]
        seen = self._seen.setdefault(call.raw_site, _Seen())
        if not seen.is_open or not _is_loaded(labels) or labels.array is None:
            return
        values = gpu.to_host(labels.array)
        values = values[values != call.settings["ignored"]]
        if values.size < LEAST_LABELS:
            return
        if values.min() == values.max():
            seen.classes.append(int(values[0]))
        else:
            seen.mixed += 1
        self.eager = seen.is_open and len(seen.classes) < PATIENCE
        if (found := _judged(seen, call, labels)) is not None:
            seen.told, self.eager = True, False
            yield found

    def conclude(self) -> tuple[()]:
        self._seen.clear()
        self.eager = False
        return ()


def _is_loaded(labels: Datum) -> bool:
    """Labels that the step makes itself are meant as they are."""
    return source_of(labels).maker is None


def _tunes_a_layer(trace: Trace) -> bool:
    """An attack or a dream optimizes images towards one class."""
    layers = [[source_of(each) for each in call.operands] for call in forward(trace, "linear", "conv")]
    return any(each[1].reached for each in layers) and all(each[0].role != "parameter" for each in layers)


def _judged(seen: _Seen, call: Call, labels: Datum) -> Finding | None:
    places = [("given to the loss at", call.raw_site), ("labels from", source_of(labels).site)]
    runs = [(label, len(list(run))) for label, run in groupby(seen.classes)]
    if len(runs) == 2 and min(length for _, length in runs) >= 2 and len(labels.shape) == 1:
        return finding(
            "one-class-batches",
            "the batches come one class after another, so the model forgets each as it learns the next",
            "make the training DataLoader with shuffle=True, and split the data at random",
            places,
            [f"the batches that were looked at held only class {runs[0][0]}, and then only {runs[1][0]}"],
        )
    if runs == [(0, PATIENCE)] and not seen.mixed and len(labels.shape) > 2:
        return finding(
            "one-class-batches",
            "every pixel of the masks is class 0, so there is nothing to learn",
            "ToTensor() divides a mask by 255, and long() then gives 0: use as_tensor(np.array(mask)).long()",
            places[::-1],
            [f"that held for all {PATIENCE} batches that were looked at"],
        )
    return None
