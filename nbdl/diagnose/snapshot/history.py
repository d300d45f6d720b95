"""The measured steps of a run, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nbdl.diagnose.graph import Graph, Sample, number

CAPACITY = 96
MOST_NODE_SIZES = 400_000
"""Beyond these, some steps keep the gradients of their layers alone."""
_NONE = -1.0
"""Stands for no gradient among norms, where NaN means NaN."""


class Measured:
    """A `Sample`, in a quarter of the memory that Python's floats would take."""

    __slots__ = ("layers", "nodes", "ratios", "step")

    def __init__(self, step: int, *columns: Sequence[float | None]) -> None:
        self.step = step
        self.layers, self.ratios, nodes = (
            np.array([_NONE if x is None else x for x in each]) for each in columns
        )
        self.nodes: np.ndarray | None = nodes

    def sample(self, with_nodes: bool = True) -> Sample:
        def numbers(array: np.ndarray) -> list[float | str | None]:
            return [None if size == _NONE else number(size) for size in array.tolist()]

        sample = Sample(step=self.step, layers=numbers(self.layers), ratios=numbers(self.ratios))
        if with_nodes and self.nodes is not None:
            sample["nodes"] = numbers(self.nodes)
        return sample


class Samples:
    """When they fill the room, every other one goes, and only half as many of those to come are kept."""

    def __init__(self) -> None:
        self.kept: list[Measured] = []
        """Oldest first. The last is the latest, even if it will not stay."""
        self._count = 0
        self._stride = 1

    def add(self, measured: Measured) -> None:
        if (self._count - 1) % self._stride and self.kept:
            self.kept.pop()
        elif len(self.kept) >= CAPACITY:
            self.kept, self._stride = self.kept[::2], self._stride * 2
        self._count += 1
        self.kept = [*(each for each in self.kept if each.step < measured.step), measured]
        if measured.nodes is not None:
            every = 2 ** max(
                0, math.ceil(math.log2(max(len(self.kept) * len(measured.nodes), 1) / MOST_NODE_SIZES))
            )
            for i, each in enumerate(self.kept[:-1]):
                each.nodes = None if i % every else each.nodes

    def carry_over(self, old: Graph, new: Graph) -> None:
        """Make the samples of one graph fit the next, if they can. A last batch changes only shapes."""
        wiring = [
            [(node["name"] if node["kind"] == "op" else "", node["inputs"]) for node in each["nodes"]]
            for each in (old, new)
        ]
        rows = {layer["name"]: i for i, layer in enumerate(old["layers"])}
        order = [rows.get(layer["name"], -1) for layer in new["layers"]]
        if len(rows) < len(old["layers"]) == len(order):
            order = list(range(len(order)))  # names that repeat say nothing
        for each in self.kept:
            each.layers, each.ratios = (
                np.append(column, _NONE)[order] for column in (each.layers, each.ratios)
            )
            each.nodes = each.nodes if wiring[0] == wiring[1] else None
