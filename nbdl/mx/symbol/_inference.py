"""Shapes and dtypes without arithmetic.

An operator's own function gives its result's shape, on tensors that hold no values. So inference and
execution cannot disagree, and they raise the same errors. Shapes also flow backwards: to weights from the
data, and between the inputs and result of an elementwise operator.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import ref

import numpy as np

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import over
from nbdl.core.values import Form, Value, layout_of
from nbdl.formats.limits import MOST_SYMBOL_ELEMENTS
from nbdl.mx._modes import Mode
from nbdl.mx._ops.attributes import Shape, read_shape
from nbdl.mx.base import TYPE_FLAGS, MXNetError
from nbdl.mx.ndarray._calls import translated
from nbdl.mx.operator import CUSTOM, Instance
from nbdl.mx.symbol._graph import Entry, Node
from nbdl.ops.spec import FLOAT32, dense


class _Promising:
    """A recorder whose ops never run."""

    later = None
    replays = False

    def record(self, form: Form, *_: Any) -> list[Value]:
        return form.promises()

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


def _hollow(shape: Shape) -> Tensor:
    value = Value()
    value.layout, value.shape, value.dtype = layout_of(dense(shape, FLOAT32)), shape, FLOAT32
    return over(value)


def _results(node: Node, shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> list[Shape]:
    op: Any = node.op
    if op.result is not None:
        return [op.result(shapes, attrs)] * len(node.outputs)
    inputs: list[Any] = [_hollow(shape) for shape in shapes]
    if not op.variadic:
        inputs = list(map(dict(zip(node.roles, inputs, strict=True)).get, op.inputs))
    context = local.context
    outer, context.recorder = context.recorder, _Promising()
    try:
        with Mode(False, False):
            result = op.function(*inputs, **node.settings)
    finally:
        context.recorder = outer
    return [each._data.shape or (1,) for each in ([result] if isinstance(result, Tensor) else result)]


def declared(node: Node) -> Shape | None:
    """A variable's own shape, or that of `zeros` and the like. A size of 0 is not known."""
    if node.op is None:
        return read_shape(node.attrs["__shape__"]) if "__shape__" in node.attrs else None
    return None if node.inputs else node.settings.get("shape")


def is_open(node: Node) -> bool:
    return node.op is not None and 0 in (declared(node) or ())


class _Solver:
    def __init__(self, given: Mapping[str, Shape], nodes: Sequence[Node], batch: int | None) -> None:
        self.shapes: dict[Entry, Shape] = {}
        for node in nodes:
            shape = given.get(node.name, declared(node)) if node.op is None else declared(node)
            if shape and batch and node.name not in given and (node.op is not None or _is_state(node)):
                shape = tuple(size or batch for size in shape)
            if shape and min(shape) > 0:
                self._learn((node, 0), tuple(shape))
        self.waiting = [node for node in nodes if node.op is not None and (node, 0) not in self.shapes]

    def _learn(self, entry: Entry, shape: Shape) -> None:
        if math.prod(shape) > MOST_SYMBOL_ELEMENTS or min(shape, default=0) < 0:
            name = entry[0].output_name(entry[1])
            raise error(MXNetError, f"{name} would have shape {shape}, which no array can have")
        self.shapes.setdefault(entry, shape)

    def solve(self) -> None:
        context = local.context
        outer = context.scope
        count = -1
        try:
            while self.waiting and count != len(self.shapes):
                count, unsolved = len(self.shapes), []
                for node in self.waiting:
                    context.scope = (None, ref(node), node._made, node._made)
                    try:
                        unsolved += [] if self._step(node) else [node]
                    except (
                        RuntimeError,
                        ValueError,
                        LookupError,
                        ArithmeticError,
                        TypeError,
                        MemoryError,
                    ) as failure:
                        raise translated(type(node).__name__, failure) from failure.__cause__
                self.waiting = unsolved
        finally:
            context.scope = outer

    def _share_out(self, node: Node, count: int) -> None:
        """A recurrent layer's first weights are (gates, 0) until the layer says how many numbers are left."""
        flattened = [each for each, i in node.inputs if (each, i) not in self.shapes and each.inputs]
        weights = [(each.inputs[0], declared(each.inputs[0][0]) or ()) for each in flattened]
        if weights and all(len(shape) == 2 and shape[0] and not shape[1] for _, shape in weights):
            for entry, shape in weights:
                self._learn(entry, (shape[0], count // len(weights) // shape[0]))

    def _step(self, node: Node) -> bool:
        op: Any = node.op
        attrs = {**op.defaults, **node.settings}
        known: list[Any] = [self.shapes.get(entry) for entry in node.inputs]
        results = None
        if op is CUSTOM and known[:1] != [None]:
            arguments, results, states = Instance(node.settings, node.name, node._made).shapes(known)
            found: list[Any] = arguments + states
        elif op.fills is not None and known[0] is not None:
            found = list(map(op.fills(known[0], attrs).get, node.roles))
        elif op.same:
            found = [next(filter(None, [*known, self.shapes.get((node, 0))]), None)] * len(known)
        else:
            found = []
            if op.name == "_rnn_param_concat" and None in known and (node, 0) in self.shapes:
                self._share_out(node, self.shapes[node, 0][0] - sum(each[0] for each in known if each))
        for entry, shape in zip(node.inputs, found, strict=False):
            if shape:
                self._learn(entry, shape)
        known = [self.shapes.get(entry) for entry in node.inputs]
        if None in known or is_open(node):
            return False
        for i, shape in enumerate(results or _results(node, known, attrs)):
            self.shapes.pop((node, i), None)
            self._learn((node, i), shape)
        return True


def _is_state(node: Node) -> bool:
    return "__layout__" in node.attrs


def shapes_of(nodes: Sequence[Node], given: Mapping[str, Shape]) -> dict[Entry, Shape]:
    """All that can be found from the variables' shapes that are given."""
    solver = _Solver(given, nodes, None)
    solver.solve()
    if not solver.waiting or not any(is_open(node) or _is_state(node) for node in nodes):
        return solver.shapes
    # A recurrent state has 0 for the batch size. That is one of the sizes known by now: the one that fits.
    sizes = dict.fromkeys(size for shape in [*given.values(), *solver.shapes.values()] for size in shape)
    failures = []
    for batch in filter(None, sizes):
        try:
            attempt = _Solver(given, nodes, batch)
            attempt.solve()
            return attempt.shapes
        except MXNetError as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return solver.shapes


def open_shapes(nodes: Sequence[Node], shapes: Mapping[Entry, Shape]) -> dict[Node, Shape]:
    return {node: shapes[node, 0] for node in nodes if is_open(node) and (node, 0) in shapes}


_INDEXING = ("take", "pick", "batch_take", "gather_nd", "SequenceMask", "SequenceLast", "SequenceReverse")


def types_of(nodes: Sequence[Node], given: Mapping[str, Any]) -> dict[Entry, Any]:
    """A variable with no dtype has that of its operator's first input, or else float32."""
    types: dict[Entry, Any] = {}
    for node in nodes:
        if node.op is None:
            flag = node.attrs.get("__dtype__", "-1")
            if (kind := given.get(node.name) or (flag != "-1" and TYPE_FLAGS[int(flag)])) is not False:
                types[node, 0] = np.dtype(kind).type
            continue
        name, asked = node.op.name, {**node.op.defaults, **node.settings}.get("dtype")
        sources = node.inputs[1:] if name in ("Embedding", "where") else node.inputs
        kind = next((types[entry] for entry in sources if entry in types), np.dtype(asked or "float32").type)
        if name == "Cast" and node.inputs[0] not in types:
            kind = np.float32
        wide = np.float32 if name in _INDEXING or (name == "BatchNorm" and kind is np.float16) else kind
        for entry in node.inputs:
            types.setdefault(entry, wide if entry in sources else np.float32)
        results = [np.dtype(asked).type if asked and name != "Embedding" else kind] * len(node.outputs)
        if node.op is CUSTOM:
            results = Instance(node.settings, node.name, node._made).types([types[e] for e in node.inputs])
        types.update({(node, i): each for i, each in enumerate(results)})
    return types
