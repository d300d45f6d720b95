"""One graph for inputs of any size, from graphs for several.

Python computes with sizes as plain integers, which no recorder sees. But where graphs that are otherwise
equal differ in a constant, it follows from the sizes. So each such number is written as a formula in the
dimensions of earlier values, which must give it exactly in every one of the graphs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from nbdl.onnx._elementwise import where
from nbdl.onnx._graph import Graph, Node, Wire, constant, error_at, integers, within
from nbdl.ops.spec import INT64

Sizes = tuple[int, ...]
"""One number as it is in each of the graphs."""
_OF_A_SIZE: dict[tuple[str, ...], Callable[[Any], Any]] = {
    (): lambda n: n,
    ("Reciprocal",): lambda n: 1 / n,
    ("Sqrt",): np.sqrt,
    ("Sqrt", "Reciprocal"): lambda n: 1 / np.sqrt(n),
    ("Log",): np.log,
}


def outline(graph: Graph) -> list[Any]:
    """All about its nodes but sizes and constants."""
    numbers = {wire: i for i, wire in enumerate(graph.inputs)}
    rows: list[Any] = []
    for node in within(graph.live()):
        for wire in node.body.inputs if node.body else ():
            numbers[wire] = len(numbers)
        inputs = [
            numbers.get(wire) if wire.array is None else (wire.dtype, wire.array.ndim) for wire in node.inputs
        ]
        rows.append((node.kind, inputs, {name: x for name, x in node.attributes.items() if name != "body"}))
        for wire in node.outputs:
            numbers[wire] = len(numbers)
    return [*rows, [numbers.get(wire) for wire in graph.outputs]]


def first_difference(a: Graph, b: Graph) -> Node | None:
    pairs = zip(within(a.live()), outline(a), outline(b), strict=False)
    return next(
        itertools.chain((node for node, ours, theirs in pairs if ours != theirs), a.live()[-1:]), None
    )


class _Merger:
    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._graphs = graphs
        self.merged = Graph(graphs[0].opset, graphs[0].inputs)
        self._dimensions: dict[Sizes, tuple[Wire, int]] = {}
        self._computed: dict[Any, Wire] = {}

    def merge(self) -> Graph:
        for wires in zip(*(graph.inputs for graph in self._graphs), strict=True):
            self._note(wires)
        for nodes in zip(*(graph.live() for graph in self._graphs), strict=True):
            self.merged.place, self.merged.function = nodes[0].place, nodes[0].function
            for inner in zip(*(list(within([node])) for node in nodes), strict=True):
                inner[0].inputs = [
                    self._wire(each) for each in zip(*(node.inputs for node in inner), strict=True)
                ]
            self.merged.nodes.append(nodes[0])
            for wires in zip(*(node.outputs for node in nodes), strict=True):
                self._note(wires)
        self.merged.outputs = [
            self._wire(each) for each in zip(*(graph.outputs for graph in self._graphs), strict=True)
        ]
        return self.merged

    def _note(self, wires: Sequence[Wire]) -> None:
        shapes = [wire.shape or () for wire in wires]
        for axis, sizes in enumerate(zip(*shapes, strict=False)):
            if len(set(sizes)) > 1:
                self._dimensions.setdefault(sizes, (wires[0], axis))

    def _wire(self, wires: Sequence[Wire]) -> Wire:
        first, arrays = wires[0], [wire.array for wire in wires]
        if first.array is None or all(_same(first.array, array) for array in arrays):
            return first
        g, kind = self.merged, first.dtype
        if all(array.shape == first.array.shape for array in arrays) and first.array.size <= 16:
            flat = [self._number(column, kind) for column in np.stack([array.ravel() for array in arrays]).T]
            whole = flat[0] if len(flat) == 1 else g.add("Concat", *flat, axis=0)
            return whole if first.array.ndim == 1 else g.reshape(whole, first.array.shape)
        made = all(array.size for array in arrays) and (self._ramp(arrays) or self._band(arrays))
        if not made:
            raise self._unknown("a tensor whose values were computed from the sizes in Python or NumPy")
        shape = [self._integer(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        return g.move("Expand", made, g.add("Concat", *shape, axis=0))

    def _positions(self, arrays: list[np.ndarray], axis: int) -> Wire:
        """0, 1, 2 and so on along an axis, to broadcast along the others."""
        g = self.merged
        count = g.reshape(self._integer(tuple(array.shape[axis] for array in arrays)), [])
        return g.reshape(g.add("Range", integers(0), count, integers(1)), [-1] + [1] * (-axis - 1))

    def _ramp(self, arrays: list[np.ndarray]) -> Wire | None:
        """For what `zeros` and `arange` make: values that rise evenly along each axis."""
        g, kind, axes = self.merged, arrays[0].dtype, range(-arrays[0].ndim, 0)
        firsts = np.array([array.flat[0] for array in arrays])
        if all((array == first).all() for array, first in zip(arrays, firsts, strict=True)):
            return self._number(firsts, kind)
        steps = np.array([[_step(array, axis) for axis in axes] for array in arrays])
        for array, first, row in zip(arrays, firsts, np.nan_to_num(steps), strict=True):
            grid: Any = np.indices(array.shape, sparse=True)
            even = first + sum(step * x for step, x in zip(row, grid, strict=True))
            slack = 4 * np.finfo(kind).eps * np.abs(even).max() if kind.kind == "f" else 0
            if kind.kind not in "if" or not np.allclose(array, even, 0, slack):
                return None
        total = self._number(firsts, kind)
        for axis, column in zip(axes, steps.T, strict=True):
            known = column[~np.isnan(column)]  # One element has no step.
            if known.any():
                column = np.full_like(column, known[0]) if np.allclose(known, known[0], 1e-6, 0) else column
                along = g.add(
                    "Mul",
                    g.cast(self._positions(arrays, axis), kind),
                    self._number(column.astype(kind), kind),
                )
                total = g.add("Add", total, along)
        return total

    def _band(self, arrays: list[np.ndarray]) -> Wire | None:
        """For what `eye` and `tril` make: one value between two diagonals, and another outside."""
        values = np.unique(np.concatenate([np.unique(array) for array in arrays]))
        if arrays[0].ndim < 2 or len(values) != 2:
            return None
        g, offsets = self.merged, [np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None] for x in arrays]
        for inside, outside in (values, values[::-1]):
            found = [
                offset[array.reshape(-1, *offset.shape)[0] == inside]
                for array, offset in zip(arrays, offsets, strict=True)
            ]
            if not all(each.size for each in found):
                continue
            low, high = (tuple(int(pick(each)) for each in found) for pick in (np.min, np.max))
            bands = ((offset >= a) & (offset <= b) for offset, a, b in zip(offsets, low, high, strict=True))
            if all(((array == inside) == band).all() for array, band in zip(arrays, bands, strict=True)):
                offset = g.add("Sub", self._positions(arrays, -1), self._positions(arrays, -2))
                beyond = [
                    g.add(kind, offset, self._integer(bound), dtype=bool)
                    for kind, bound, edge in (("Less", low, np.min), ("Greater", high, np.max))
                    if bound != tuple(map(edge, offsets))
                ]
                either = g.add("Or", beyond[0], beyond[-1])
                return where(g, either, constant(outside, values.dtype), constant(inside, values.dtype))
        return None

    def _number(self, values: np.ndarray, dtype: np.dtype) -> Wire:
        """Of shape (1,)."""
        g = self.merged
        if all(_same(values[0], value) for value in values):
            return constant(values[:1], dtype)
        exact = values.astype(np.float64)
        if dtype.kind in "biu" or (np.isfinite(exact).all() and (exact % 1 == 0).all()):
            return g.cast(self._integer(tuple(map(int, values))), dtype)
        for sizes, (steps, function) in itertools.product(self._candidates(), _OF_A_SIZE.items()):
            for shift in (0, -1):  # as in an unbiased variance
                with np.errstate(all="ignore"):
                    factors = exact / function(np.array(sizes, np.float64) + shift)
                if np.isfinite(factors).all() and np.allclose(
                    factors, factors[0], 4 * np.finfo(dtype).eps, 0
                ):
                    wire = g.cast(self._integer(tuple(size + shift for size in sizes)), dtype)
                    for step in steps:
                        wire = g.add(step, wire)
                    return g.add("Mul", wire, constant(factors.mean(), dtype))
        raise self._unknown(f"a number that changes with the sizes, as {values[0]:g} and {values[1]:g}")

    def _candidates(self) -> Iterator[Sizes]:
        yield from self._dimensions
        yield from (_product(factors) for factors in self._factors())

    def _factors(self) -> Iterator[tuple[Sizes, ...]]:
        known = list(self._dimensions)
        known = known[:4] + known[4:][-12:]
        for count in (2, 3):
            yield from itertools.combinations_with_replacement(known, count)

    def _dimension(self, sizes: Sizes) -> Wire:
        if sizes not in self._computed:
            wire, axis = self._dimensions[sizes]
            shape = self.merged.add("Shape", wire, dtype=INT64)
            self._computed[sizes] = self.merged.move("Gather", shape, integers([axis]))
        return self._computed[sizes]

    def _integer(self, wanted: Sizes) -> Wire:
        if len(set(wanted)) == 1:
            return integers(wanted[:1])
        if wanted in self._dimensions:
            return self._dimension(wanted)
        if wanted not in self._computed:
            self._computed[wanted] = self._formula(wanted)
        return self._computed[wanted]

    def _formula(self, wanted: Sizes) -> Wire:
        g, singles = self.merged, [(sizes,) for sizes in self._dimensions]
        options = [
            (factors, line)
            for factors in (*singles, *self._factors())
            if (line := _line(_product(factors), wanted))
        ]
        if options:
            # A multiple of a size that is there is likelier to hold for all sizes than a fraction of one.
            factors, (scale, shift, divisor) = min(
                options, key=lambda option: (option[1][2] > 1, option[1][1] != 0)
            )
            wire = self._dimension(factors[0])
            for factor in factors[1:]:
                wire = g.add("Mul", wire, self._dimension(factor))
            for kind, number, idle in (("Mul", scale, 1), ("Add", shift, 0), ("Div", divisor, 1)):
                wire = wire if number == idle else g.add(kind, wire, integers([number]))
            return wire
        for a, b in itertools.permutations(self._dimensions, 2):
            for kind, sign in (("Add", 1), ("Sub", -1)):
                shifts = {n - (x + sign * y) for n, x, y in zip(wanted, a, b, strict=True)}
                if len(shifts) == 1:
                    return g.add(
                        "Add", g.add(kind, self._dimension(a), self._dimension(b)), integers([*shifts])
                    )
        raise self._unknown(f"a size or position that changes as {', '.join(map(str, wanted))}")

    def _unknown(self, what: str) -> Exception:
        message = f"`{self.merged.function or 'the result'}` uses {what}, and no formula for that was found"
        fix = "leave that dimension out of dynamic_axes, or bound it with onnx.Dim(name, min=..., max=...)"
        return error_at(self.merged.place, NotImplementedError, message, fix)


def _step(array: np.ndarray, axis: int) -> float:
    line = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)[:, 0].astype(np.float64)
    return float(line[-1] - line[0]) / (len(line) - 1) if len(line) > 1 else np.nan


def _same(a: Any, b: Any) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())


def _product(factors: Sequence[Sizes]) -> Sizes:
    return tuple(int(np.prod(column, dtype=object)) for column in zip(*factors, strict=True))


def _line(sizes: Sizes, wanted: Sizes) -> tuple[int, int, int] | None:
    """Integers for which `(scale * size + shift) // divisor` is as wanted, if only one shift will do."""
    low, high = sizes.index(min(sizes)), sizes.index(max(sizes))
    if low == high:
        return None
    slope = Fraction(wanted[high] - wanted[low], sizes[high] - sizes[low])
    for guess in (slope, *(Fraction(1, k) for k in (2, 3, 4, 5, 6, 8) if abs(slope * k - 1) < 0.5)):
        scale, divisor = guess.numerator, guess.denominator
        least = [n * divisor - scale * size for n, size in zip(wanted, sizes, strict=True)]
        exact = len(set(least)) == 1
        if scale and (exact or (max(least) == min(least) + divisor - 1 and divisor <= 8)):
            # Where all sizes are multiples of the divisor, the model is taken to round down, as `//` does.
            return scale, max(least), divisor
    return None


def merge(graphs: Sequence[Graph]) -> Graph:
    """They have one outline. The first is used up."""
    return _Merger(graphs).merge()
