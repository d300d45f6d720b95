"""What the kernel tells the view. `extension/src/view/protocol.ts` is the other half."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from nbdl.diagnose.graph import Changes, Details, Graph, Number, Sample, Source, Trail

TARGET = "nbdl:events"

VERSION = 2
"""Goes up when a view written for the old messages would misread the new ones. New keys are free."""


class Losses(TypedDict):
    count: int
    last: Number
    stride: int
    start: int
    """The position of the first of `buckets`. Those before it are as sent earlier."""
    buckets: list[list[Number]]


class Update(TypedDict):
    """The state of one run. The graph is left out while it is as sent earlier."""

    id: int
    title: str
    source: Source | None
    live: bool
    minor: bool
    """Whether it only evaluates a model that has trained, and should not hide that run."""
    passes: int
    """0 for ops that no backward pass followed."""
    rate: Number
    """Passes a second."""
    losses: Losses
    revision: int
    """Counts changes of the graph, so that a view that missed one draws no sizes on the wrong graph."""
    graph: NotRequired[Graph]
    changes: NotRequired[Changes | None]
    steps: list[int]
    """Those of the samples that the kernel keeps."""
    samples: list[Sample]
    """Those not sent earlier. Only the latest has its nodes; the request "sample" gives another's."""
    details: NotRequired[list[Details | None]]
    """Of a small graph, now and then, for a view whose requests wait while a cell runs."""
    trail: Trail | None
    compiled: bool
    """Whether the request "kernels" has an answer."""


class Message(TypedDict):
    version: int
    runs: list[int]
    """Every run that the kernel still has, oldest first."""
    updates: list[Update]
