"""A snapshot: a graph with what was measured on it. It keeps nothing of the trace that it was taken from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbdl.diagnose.graph import Details, Graph, Trail
from nbdl.diagnose.snapshot.building import Built, Place
from nbdl.diagnose.snapshot.history import Measured
from nbdl.diagnose.snapshot.measuring import Digest, brokenness, distance, norm
from nbdl.diagnose.trace import Datum, Update

ELEMENTS_KEPT = 1 << 21
"""For the histograms of a whole graph."""
FEWEST_ELEMENTS, MOST_ELEMENTS = 128, 4096
_MASKS = ("masked_fill", "masked_fill_", "where", "setitem")


@dataclass
class Snapshot:
    graph: Graph
    step: int
    measured: Measured | None
    """None without a backward pass."""
    trail: Trail | None
    places: dict[Place, list[int]]
    modules: frozenset[int]
    digests: list[tuple[Digest | None, Digest | None]]

    def details(self, node: int) -> Details | None:
        value, gradient = (None if each is None else each.statistics() for each in self.digests[node])
        return Details(step=self.step, value=value, gradient=gradient) if value or gradient else None


def take(
    built: Built, step: int, gradient_of: Callable[[Datum], Any] | None, updates: Iterable[Update] = ()
) -> Snapshot:
    """`gradient_of` gives the array that the backward pass brought to a value, or None."""
    graph = built.graph
    values = [None if datum is None else datum.array for datum in built.data]
    gradients = [None if datum is None or gradient_of is None else gradient_of(datum) for datum in built.data]
    most = min(max(ELEMENTS_KEPT // (2 * len(values) or 1), FEWEST_ELEMENTS), MOST_ELEMENTS)

    def digest(array: Any) -> Digest | None:
        return None if array is None else Digest(array, most)

    with np.errstate(all="ignore"):
        digests = [
            (digest(value), digest(gradient)) for value, gradient in zip(values, gradients, strict=True)
        ]
        sizes = [None if gradient is None else gradient.norm for _, gradient in digests]
        measured = None
        if gradient_of is not None:
            layers = [_joint([sizes[i] for i in layer["parameters"]]) for layer in graph["layers"]]
            measured = Measured(step, layers, _ratios(built, updates), sizes)
        trail = _trail(graph, step, values, sizes)
    return Snapshot(graph, step, measured, trail, built.places, frozenset(built.modules), digests)


def _joint(norms: Sequence[float | None]) -> float | None:
    known = [each for each in norms if each is not None]
    return None if not known else math.nan if any(map(math.isnan, known)) else math.hypot(*known)


def _ratios(built: Built, updates: Iterable[Update]) -> list[float | None]:
    moves: dict[int, tuple[float, float]] = {}
    for change in (change for update in updates for change in update.changes):
        node = built.tensors.get(id(change.before.tensor))
        if node is not None and change.after is not None:
            before, after = change.before.array, change.after.array
            if before is not None and after is not None:
                moves[node] = distance(after, before), norm(before)
    ratios: list[float | None] = []
    for layer in built.graph["layers"]:
        known = [moves[i] for i in layer["parameters"] if i in moves]
        moved, size = (_joint([each[i] for each in known]) for i in range(2))
        # Weights that are all zero have no size to compare with.
        ratios.append(None if moved is None or not size else moved / size)
    return ratios


def _trail(graph: Graph, step: int, values: Sequence[Any], sizes: Sequence[float | None]) -> Trail | None:
    """Only what reaches the result or a parameter counts: a mask's infinities end at the softmax."""
    nodes = graph["nodes"]
    end = len(nodes) - 1 if graph["root"] is None else graph["root"]
    kinds: dict[int, str] = {}

    def broken(node: int) -> str:
        if node not in kinds:
            kinds[node] = "" if values[node] is None else brokenness(values[node])
        return kinds[node]

    if nodes and broken(end) and (graph["root"] is not None or broken(end) == "NaN"):
        path = [end]
        # A NaN may come of an infinity, as in inf - inf, but a NaN that arrives is the better suspect.
        while sources := [each for each in nodes[path[-1]]["inputs"] if broken(each)]:
            path.append(min(sources, key=lambda each: (broken(each) != "NaN", each)))
        if any(values[each] is None and nodes[each]["kind"] == "op" for each in nodes[path[-1]]["inputs"]):
            return None  # it may have come from further back, where values are not known
        # A mask's infinities are meant, and the trouble starts where they turn into NaN.
        if nodes[path[-1]]["name"] in _MASKS and broken(path[0]) == "NaN":
            path = [each for each in path if broken(each) == "NaN"]
        return Trail(step=step, path=path[::-1], what=broken(path[-1]), backward=False)

    bad = {i for i, size in enumerate(sizes) if size is not None and not math.isfinite(size)}
    harmed = [i for layer in graph["layers"] for i in layer["parameters"] if i in bad]
    if not harmed:
        return None
    users: dict[int, list[int]] = {}
    for i, node in enumerate(nodes):
        for each in node["inputs"] if sizes[i] is not None else ():
            users.setdefault(each, []).append(i)
    path = [harmed[0]]
    while later := [each for each in users.get(path[-1], ()) if each in bad]:
        path.append(later[-1])
    what = "NaN" if math.isnan(sizes[path[-1]] or 0) else "inf"
    # It was born in the formula of an op whose own gradient was still sound.
    return Trail(step=step, path=[*users.get(path[-1], ())[-1:], *path[::-1]], what=what, backward=True)
