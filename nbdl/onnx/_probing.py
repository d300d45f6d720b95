"""Tracing a model at several sizes, and making one graph of what that gives."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from nbdl.base.errors import error, warn
from nbdl.onnx._graph import Graph, error_at
from nbdl.onnx._inputs import Axes, Dim
from nbdl.onnx._sizes import first_difference, merge, outline
from nbdl.onnx._subject import Shapes, Subject

_LARGE = 1031
"""A size beyond most limits that a model may cut its input to."""
_ENOUGH = 4
"""Sizes that must give one outline. Any two fit a formula, and the others test it."""


class Probes:
    """Graphs for several sizes of the dynamic dimensions."""

    def __init__(self, subject: Subject, axes: Axes) -> None:
        self._subject, self.axes = subject, axes
        self._example = {dim: subject.shapes[i][axis] for (i, axis), dim in axes.items()}
        for (i, axis), dim in axes.items():
            if subject.shapes[i][axis] != self._example[dim]:
                sizes = f"{subject.shapes[i][axis]} and {self._example[dim]}"
                raise error(ValueError, f"onnx.export: the dimensions named {dim.name!r} have sizes {sizes}")
        self.graphs = {subject.shapes: subject.trace(subject.shapes)}
        self._failure: Exception | None = None
        # Dimensions with names of their own may still have to be equal.
        first = {dim: axis for (_, axis), dim in reversed(axes.items())}
        keys: list[Callable[[Dim], Any]] = [
            lambda dim: dim,
            lambda dim: (first[dim], self._example[dim]),
            self._example.get,
        ]
        for key in keys:
            groups: dict[Any, list[Dim]] = {}
            for dim in self._example:
                groups.setdefault(key(dim), []).append(dim)
            if self._try(list(groups.values())):
                return
        assert self._failure is not None
        self._failure.add_note(
            "onnx.export: this came from calling the model with other sizes, for the dynamic dimensions "
            + ", ".join(repr(dim.name) for dim in self._example)
        )
        raise self._failure

    def _shapes(self, sizes: Mapping[Dim, int]) -> Shapes:
        return tuple(
            tuple(sizes.get(self.axes.get((i, axis)), size) for axis, size in enumerate(shape))  # type: ignore[arg-type]
            for i, shape in enumerate(self._subject.shapes)
        )

    def _trace(self, sizes: Mapping[Dim, int]) -> Graph | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._subject.trace(self._shapes(sizes))
        except Exception as failure:  # Whatever the model raises, it does not take that size.
            self._failure = self._failure or failure
            return None

    def _try(self, groups: list[list[Dim]]) -> bool:
        choices = []
        for group in groups:
            n = self._example[group[0]]
            low, high = max(dim.min or 1 for dim in group), min(dim.max or 2**62 for dim in group)
            near = [
                n + 1,
                n + 2,
                n - 1,
                n + 7,
                n - 4,
                2,
                3,
                5,
                2 * n,
                3 * n,
                4 * n,
                5 * n,
                n // 2,
                n // 4,
                3 * n // 4,
            ]
            sizes = [
                size
                for size in dict.fromkeys([*near, low, 6 * n, 7 * n])
                if max(low, 2) <= size <= high and size != n
            ]
            working = (size for size in sizes if self._trace(dict.fromkeys(group, size)))
            choices.append(list(itertools.islice(working, 7)))
            if not choices[-1]:
                self._failure = self._failure or error(
                    ValueError, f"onnx.export: {group[0]} allows only one size"
                )
                return False
            lengths = {
                len(self._subject.trace(self._shapes(dict.fromkeys(group, x))).nodes) for x in choices[-1]
            }
            largest = min(_LARGE + n, high) if len(lengths) < _ENOUGH else n  # else Python loops over it
            extremes = [
                size for size in dict.fromkeys((1, largest)) if size >= low and size not in choices[-1]
            ]
            choices[-1] += [size for size in extremes if self._trace(dict.fromkeys(group, size))]
        found = {}
        # Each group takes its sizes in an order of its own, so that no two seem to be related.
        orders = [np.random.default_rng(i).permutation(sizes).tolist() for i, sizes in enumerate(choices)]
        for turn in range(max(map(len, choices)) * min(len(groups), 2)):
            picks = [order[(turn + i * (turn // len(order))) % len(order)] for i, order in enumerate(orders)]
            chosen = {dim: size for group, size in zip(groups, picks, strict=True) for dim in group}
            if graph := self._trace(chosen):
                found[self._shapes(chosen)] = graph
        if len(found) < min(_ENOUGH, *map(len, choices)):
            return False
        self.graphs.update(found)
        return True

    def merged(
        self, agrees: Callable[[Graph, Shapes], bool | None]
    ) -> tuple[Graph, list[list[str | int | None]]]:
        """With the dimensions of its outputs. `agrees` runs it, or gives None if that would take too long."""
        outlines = {shapes: repr(outline(graph)) for shapes, graph in self.graphs.items()}
        usual, count = Counter(outlines.values()).most_common(1)[0]
        alike = [shapes for shapes in self.graphs if outlines[shapes] == usual]
        graphs = [self.graphs[shapes] for shapes in alike]
        others = {
            shapes: first_difference(graphs[0], graph)
            for shapes, graph in self.graphs.items()
            if shapes not in alike
        }
        dimensions = self._output_dimensions(alike)
        too_few = count < min(_ENOUGH, len(self.graphs) - 1)
        graph = graphs[0] if too_few else merge(graphs)
        for shapes, node in others.items():
            verdict = False if too_few else agrees(graph, shapes)
            message = (
                f"the model does other things for inputs of shapes {list(shapes)} than for {list(alike[0])}"
            )
            fix = (
                "leave that dimension out of dynamic_axes, or bound it with onnx.Dim(name, min=..., max=...)"
            )
            if not verdict:
                failure = error_at(node.place if node else (None, None), NotImplementedError, message, fix)
                if verdict is False:
                    raise failure
                warn(f"{failure}")
        return graph, dimensions

    def _output_dimensions(self, alike: list[Shapes]) -> list[list[str | int | None]]:
        names = {
            tuple(shapes[i][axis] for shapes in alike): dim.name
            for (i, axis), dim in reversed(self.axes.items())
        }
        outputs = zip(*(self.graphs[shapes].outputs for shapes in alike), strict=True)
        return [
            [
                sizes[0] if len(set(sizes)) == 1 else names.get(sizes)
                for sizes in zip(*(x.shape or () for x in wires), strict=False)
            ]
            for wires in outputs
        ]


def attempts(axes: Axes) -> Iterator[Axes]:
    """The dimensions to make dynamic, with ever fewer of those that are optional."""
    optional = [dim for dim in dict.fromkeys(axes.values()) if dim._optional]
    for count in range(len(optional) + 1):
        for dropped in itertools.islice(itertools.combinations(optional[::-1], count), 8):
            yield {key: dim for key, dim in axes.items() if dim not in dropped}
