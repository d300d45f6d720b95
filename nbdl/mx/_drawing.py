"""Recordings and symbols as the inspector's graphs, with MXNet's operators as their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import ref

import numpy as np

from nbdl.diagnose.snapshot.recovering import Ancestry, _leaf
from nbdl.diagnose.trace import Call, Datum, Trace
from nbdl.mx.ndarray._trail import Step, Variable, upstream
from nbdl.mx.symbol._graph import Entry, Node


def _add(calls: list[Call], call: Call) -> Call:
    call.index = len(calls)
    calls.append(call)
    for operand in call.operands:
        operand.users.append(call)
    return call


def retold(trail: Step, ancestry: Ancestry) -> tuple[list[Call], Datum]:
    """The operators behind a trail, with those that pass no gradient. Any values are the ancestry's."""
    trace, calls = Trace(), list[Call]()
    known: dict[int, Any] = {node.time: ancestry.data[id(node)] for node in ancestry.nodes}
    data: dict[Any, Datum] = {}
    made: dict[int, Call] = {}

    def datum_of(source: Any) -> Datum:
        if source.__class__ is Step:
            return data[source]
        tensor = source.leaf if source.__class__ is Variable else source[0]()
        key = id(source if tensor is None else tensor)
        if key not in data:
            if tensor is None:
                data[key] = Datum(trace, source[1].shape, source[1].dtype, "input")
            else:
                data[key] = ancestry.data.get(key) or _leaf(trace, tensor)
            data[key].users = []
        return data[key]

    for step in sorted(upstream([trail])[0], key=lambda each: each.order):
        if id(step.inputs) not in made:
            call = Call(step.name, list(map(datum_of, step.inputs)), [], step.site, step.scope)
            made[id(step.inputs)] = _add(calls, call)
        layout, call = step.layout, made[id(step.inputs)]
        result = data[step] = known.pop(step.time, None) or Datum(trace, layout.shape, layout.dtype, "result")
        result.maker, result.users, result.requires_grad = call, [], step.time > 0
        call.results.append(result)
    return calls, data[trail]


def of_symbol(
    nodes: Sequence[Node], shapes: Mapping[Entry, Any], types: Mapping[Entry, Any], hidden: set[Node]
) -> tuple[list[Call], dict[Datum, str]]:
    """Its operators, and the name of each variable."""
    trace, calls, names = Trace(), list[Call](), {}
    data: dict[Entry, Datum] = {}
    for node in nodes:
        entries = [(node, i) for i in range(len(node.outputs))]
        results = [
            Datum(trace, shapes.get(each, ()), np.dtype(types.get(each, "float32")), "result")
            for each in entries
        ]
        data.update(zip(entries, results, strict=True))
        if node.op is None:
            results[0].role, results[0].origin, names[results[0]] = "input", node._made, node.name
            continue
        operands = [data[entry] for entry in node.inputs if entry[0] not in hidden]
        scope = (None, ref(node), node._made, node._made)
        call = _add(calls, Call(node.op.name, operands, results, node._made, scope))
        for result in results:
            result.maker, result.requires_grad = call, True
    return calls, names
