"""A recording as a symbol, for `autograd.get_symbol`."""

from __future__ import annotations

from typing import Any

from nbdl import core
from nbdl.core import Tensor
from nbdl.mx._ops import OPERATORS, Operator
from nbdl.mx._ops.attributes import written
from nbdl.mx.base import left_out
from nbdl.mx.ndarray._trail import Step, Variable, upstream
from nbdl.mx.symbol._graph import Entry, Node


def _opaque(steps: list[Step]) -> Operator:
    """For what is no operator of MXNet's, such as a subscript: it can be drawn and listed, and not run."""

    def run(*data: Tensor) -> Tensor:
        raise left_out(f"running a recorded {steps[0].name} as a symbol", "export the block instead")

    return Operator(steps[0].name, run, outputs=lambda _: len(steps), result=lambda *_: steps[0].layout.shape)


def entry_of(trail: Step) -> Entry:
    entries: dict[Any, Entry] = {}
    calls: dict[int, list[Step]] = {}
    for step in sorted(upstream([trail])[0], key=lambda each: each.order):
        calls.setdefault(id(step.inputs), []).append(step)

    def source(given: Any) -> Entry:
        key = given if given.__class__ is Step else id(given if given.__class__ is Variable else given[0])
        if key not in entries:
            shape = given.leaf._data.shape if given.__class__ is Variable else given[1].shape
            entries[key] = Node(None, f"var{len(entries)}", {"__shape__": written(shape)}), 0
        return entries[key]

    for i, steps in enumerate(calls.values()):
        (function, attrs), op = steps[0].inputs.call, OPERATORS.get(steps[0].name)
        if (
            op is None
            or function not in (op.function, core.reshape)
            or len(op.output_names(attrs)) != len(steps)
        ):
            op, attrs = _opaque(steps), {}
        text = {key: written(value) for key, value in attrs.items()}
        text |= {"num_args": str(len(steps[0].inputs))} if op.variadic else {}
        node = Node(op, f"node_{i}", text, list(map(source, steps[0].inputs)), attrs)
        node._made = steps[0].site
        entries.update({step: (node, index) for index, step in enumerate(steps)})
    return entries[trail]
