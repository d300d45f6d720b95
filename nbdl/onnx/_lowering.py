"""From a tape to a graph. An op without a rule is opened, and views and writes become plain values."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nbdl.core.values import Value
from nbdl.onnx import _elementwise, _layers, _moves
from nbdl.onnx._graph import Graph, Wire, constant, error_at, integers
from nbdl.onnx._tape import Tape
from nbdl.ops import TABLE, Backend, Op, half, move, views
from nbdl.ops.spec import Shape, Spec, dense
from nbdl.ops.table import Formula, specs

RULES = _elementwise.RULES | _moves.RULES | _layers.RULES
"""Each takes the graph, the operands and the attributes. One that gives None leaves the op to its body."""
_RANDOM = {"randn": "RandomNormalLike", "rand": "RandomUniformLike"}


def _rule(op: Op) -> Any:
    # A stand-in for 16-bit floats has its original's name, and a body that casts.
    return (
        RULES.get(op.name)
        if TABLE.get(op.name) is op or op in (half.widen, half.narrow) or op.body is None
        else None
    )


def expressible(op: Op) -> bool:
    return op is move.write or op.body is not None or _rule(op) is not None


class _Memory:
    def __init__(self, wire: Wire, shape: Shape) -> None:
        self.wire, self.shape = wire, shape


class _Tensor:
    """What formulas see in place of an array."""

    def __init__(
        self, memory: _Memory, source: _Tensor | None, view: tuple[Op, Any] | None, shape: Shape
    ) -> None:
        self.memory, self.source, self.view, self.shape, self.dtype = (
            memory,
            source,
            view,
            shape,
            memory.wire.dtype,
        )
        self.read_from: tuple[Wire, Wire] | None = None
        """The memory's contents when it was last read, and the result."""

    @property
    def chain(self) -> views.Chain:
        return () if self.source is None or self.view is None else (*self.source.chain, self.view)


def _new(wire: Wire, shape: Shape) -> _Tensor:
    wire.shape = shape
    return _Tensor(_Memory(wire, shape), None, None, shape)


class Lowering(Backend):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.keeps_residuals = False

    def read(self, x: _Tensor) -> Wire:
        if x.source is None or x.view is None:
            return x.memory.wire
        if x.read_from is None or x.read_from[0] is not x.memory.wire:
            op, attrs = x.view
            wire: Any = RULES[op.name](self.graph, self.read(x.source), *attrs)
            wire.shape = x.shape
            x.read_from = x.memory.wire, wire
        return x.read_from[1]

    def constant(self, number: Any, dtype: Any) -> _Tensor:
        return _new(constant(number, dtype), ())

    def call(self, op: Op, inputs: Sequence[_Tensor], attrs: tuple[Any, ...]) -> Any:
        if op.is_view:
            (x,) = inputs
            shape = op.rule(Spec(x.shape, x.dtype, (0,) * len(x.shape)), *attrs).shape
            return _Tensor(x.memory, x, (op, attrs), shape)
        if op is move.write:
            target, source = inputs
            base = _new(target.memory.wire, target.memory.shape)
            target.memory.wire = self.read(self._update(base, source, target.chain))
            return []
        if op is move.update:
            return self._update(inputs[0], inputs[1], *attrs)
        rule = _rule(op)
        if rule is not None and not (op.residuals and self.keeps_residuals):
            wire = rule(self.graph, *map(self.read, inputs), *attrs)
            if wire is not None:
                found = specs.call(op, [dense(x.shape, x.dtype) for x in inputs], attrs)
                return _new(wire, (found if isinstance(found, Spec) else found[0]).shape)
        if op.body is None:
            function = self.graph.function
            what = (
                f"`{function}`, which needs the op {op.name}"
                if function not in ("", op.name)
                else f"`{op.name}`"
            )
            fix = "compute it outside the model, or write it in other ops"
            # It is an error only if an output depends on it.
            found = specs.call(op, [dense(x.shape, x.dtype) for x in inputs], attrs)
            results = [found] if isinstance(found, Spec) else found
            wires = self.graph.add_many("", [], [each.dtype for each in results], problem=(what, fix))
            made = [_new(wire, each.shape) for wire, each in zip(wires, results, strict=True)]
            return made[0] if isinstance(found, Spec) else made
        result = op.body(self, *inputs, *attrs)
        if isinstance(result, _Tensor):
            return _new(self.read(result), result.shape)
        return [_new(self.read(each), each.shape) for each in result]

    def _update(self, base: _Tensor, source: _Tensor, chain: views.Chain) -> _Tensor:
        """`base` with `source` in the part that `chain` leads to."""
        tensors = [base]
        for op, attrs in chain:
            tensors.append(self.call(op, [tensors[-1]], attrs))
        source = self.expand(source, tensors[-1].shape)
        while chain and chain[-1][0] in (views.reshape, views.permute):  # These can be undone.
            (op, (order,)), chain = chain[-1], chain[:-1]
            tensors.pop()
            undone = tensors[-1].shape if op is views.reshape else tuple(np.argsort(order).tolist())
            source = self.call(op, [source], (undone,))
        if not chain:
            return _new(self.read(source), base.shape)
        size = prod(base.shape)
        places = views.follow(self, self.reshape(_new(self.graph.count(size), (size,)), base.shape), chain)
        flat = [self.graph.reshape(self.read(each), [prod(each.shape)]) for each in (base, places, source)]
        return _new(self.graph.reshape(self.graph.move("ScatterElements", *flat), base.shape), base.shape)

    def reverse(self, x: _Tensor, dims: Sequence[int]) -> _Tensor:
        bounds = ([value] * len(dims) for value in (-1, -(2**62)))
        cut = map(integers, [*bounds, list(dims), [-1] * len(dims)])
        return _new(self.graph.move("Slice", self.read(x), *cut), x.shape)

    def scan(
        self,
        cell: Formula,
        first: _Tensor,
        sequences: Sequence[_Tensor],
        constants: Sequence[_Tensor],
        backwards: bool,
    ) -> Any:
        outer = self.graph
        body = Lowering(Graph(outer.opset, place=outer.place, function=outer.function))
        given = [first.shape, *(each.shape[1:] for each in sequences)]
        body.graph.inputs = [Wire(shape, first.dtype) for shape in given]
        captured = [_new(self.read(each), each.shape) for each in constants]
        record = body.read(body.cat(*cell(body, *map(_new, body.graph.inputs, given), *captured), 1))
        body.graph.outputs = [body.graph.add("Identity", record) for _ in range(2)]
        _, records = outer.add_many(
            "Scan",
            [self.read(each) for each in (first, *sequences)],
            [first.dtype] * 2,
            body=body.graph,
            num_scan_inputs=len(sequences),
            scan_input_directions=[int(backwards)] * len(sequences),
            scan_output_directions=[int(backwards)],
        )
        parts = [self.reshape(first, (1, *first.shape)), _new(records, (sequences[0].shape[0], *first.shape))]
        return self.cat(*parts[:: -1 if backwards else 1], 0)


def lower(
    tape: Tape, inputs: Sequence[Value], outputs: Sequence[Value], names: dict[Value, str], opset: int
) -> Graph:
    graph = Graph(opset, [Wire(value.shape, value.dtype) for value in inputs])
    m = Lowering(graph)
    tensors = {value: _new(wire, value.shape) for value, wire in zip(inputs, graph.inputs, strict=True)}

    def tensor(value: Value) -> _Tensor:
        if value not in tensors:
            array = tape.arrays[value]
            if id(array) in tape.random:
                wire = _random(graph, value, tape.random[id(array)][1])
            else:  # CuPy's arrays have `get`.
                wire = Wire(
                    value.shape,
                    value.dtype,
                    array.get() if hasattr(array, "get") else array,
                    names.get(value, ""),
                )
            tensors[value] = _new(wire, value.shape)
        return tensors[value]

    for step in tape.steps:
        graph.place, graph.function = step.place, step.function
        m.keeps_residuals = step.form.recipe is not None
        made = m.call(step.form.op, [tensor(value) for value in step.operands], step.form.attrs)
        tensors.update(zip(step.results, [made] if isinstance(made, _Tensor) else made, strict=False))
    graph.outputs = [m.read(tensor(value)) for value in outputs]
    for node in graph.live():
        if "problem" in node.attributes:
            what, fix = node.attributes["problem"]
            raise error_at(node.place, NotImplementedError, f"ONNX cannot express {what}", fix)
    return graph


def _random(graph: Graph, value: Value, function: str) -> Wire:
    if kind := _RANDOM.get(function.removesuffix("_like")):
        like = graph.expand(constant(0, np.float32), value.shape)
        return graph.cast(graph.add(kind, like), value.dtype)
    problem = (
        f"the random numbers of `{function or 'this call'}`",
        "draw them outside the model, or from `rand` or `randn`",
    )
    return graph.add("", dtype=value.dtype, problem=problem)
