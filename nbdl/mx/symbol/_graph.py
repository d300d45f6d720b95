"""The nodes of a symbol, and running them on arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import ref

from nbdl.base.context import local
from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import RawSite, here
from nbdl.mx._ops import OPERATORS, Operator
from nbdl.mx.context import Context, placed
from nbdl.mx.ndarray._calls import call, holding
from nbdl.mx.ndarray.ndarray import NDArray
from nbdl.mx.operator import CUSTOM, Instance

Entry = tuple["Node", int]
"""One output of a node."""

_STARTS = {
    "moving_mean": '["zero", {}]',
    "moving_var": '["one", {}]',
    ("LeakyReLU", "gamma"): '["Constant", {"value": 0.25}]',
}


class Node(ForeignLayer):
    """An operator, or with `op` None a variable. To errors and the inspector it is a layer."""

    def __init__(
        self,
        op: Operator | None,
        name: str,
        attrs: dict[str, str],
        inputs: Sequence[Entry] = (),
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.op, self.name, self.attrs, self.inputs = op, name, attrs, list(inputs)
        self.settings = settings or {}
        """The operator's own attributes, as Python values."""
        self.outputs: Sequence[str] = [""] if op is None else op.output_names(self.settings)
        self.roles: Sequence[str] = () if op is None else op.input_names(self.settings)
        """The names of its inputs, unless it takes any number."""
        self.aux: Sequence[str] = () if op is None else op.aux_names(self.settings)
        self._made: RawSite | None = here()
        self.__class__ = _KINDS.get(op.name, Node) if op is not None else Node

    def like(self, inputs: Sequence[Entry]) -> Node:
        twin = Node(self.op, self.name, dict(self.attrs), inputs, self.settings)
        twin._made = self._made
        return twin

    def output_name(self, index: int) -> str:
        return self.name if self.op is None else f"{self.name}_{self.outputs[index]}"

    def variable_for(self, role: str) -> Entry:
        """A new variable for an input that was not given."""
        attrs = {key: value for key, value in self.attrs.items() if key.startswith("__")}
        if start := _STARTS.get(role) or _STARTS.get((type(self).__name__, role)):
            attrs["__init__"] = start
        return Node(None, f"{self.name}_{role}", attrs), 0

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items())


_KINDS = {op.name: type(op.name, (Node,), {}) for op in OPERATORS.values()}
"""A layer is shown under the name of its class."""


def in_order(entries: Sequence[Entry]) -> list[Node]:
    """Every node after its inputs, in MXNet's order. However often one is used, it is visited once."""
    order, seen = [], set()
    stack = [(node, False) for node, _ in reversed(entries)]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(source, False) for source, _ in reversed(node.inputs)]
    return order


def states_among(nodes: Sequence[Node]) -> set[Node]:
    """The variables that are auxiliary states."""
    return {
        source
        for node in nodes
        for role, (source, _) in zip(node.roles, node.inputs, strict=False)
        if role in node.aux and source.op is None
    }


class Runner:
    """Runs a symbol's operators. Each op is placed on the line that added its node."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries, self.nodes = entries, in_order(entries)
        self._instances = {
            node: Instance(node.settings, node.name, node._made) for node in self.nodes if node.op is CUSTOM
        }

    def run(
        self,
        arrays: Mapping[str, Any],
        ctx: Context,
        sizes: Mapping[Node, tuple[int, ...]],
        watch: Any = None,
    ) -> list[Any]:
        """`sizes` has the shapes that inference found for `zeros` and the like whose own have a 0."""
        values: dict[Node, list[Any]] = {}
        context = local.context
        outer = context.scope
        try:
            for node in self.nodes:
                if node.op is None:
                    values[node] = [arrays[node.name]]
                    continue
                context.scope = (outer, ref(node), node._made, node._made)
                result = self._result(node, [values[source][i] for source, i in node.inputs], ctx, sizes)
                values[node] = result if result.__class__ is list else [result]
                for i, value in enumerate(values[node] if watch else ()):
                    watch(node.output_name(i), value)
        finally:
            context.scope = outer
        return [values[node][i] for node, i in self.entries]

    def _result(self, node: Node, inputs: list[Any], ctx: Context, sizes: Mapping[Node, Any]) -> Any:
        op: Any = node.op
        if op is CUSTOM:
            return call(self._instances[node].run, inputs, name=self._instances[node].kind)
        if not inputs:
            settings = {**node.settings, "shape": sizes[node]} if node in sizes else node.settings
            return holding(NDArray, placed(op.function(**settings), ctx), ctx)
        if not op.variadic and len(inputs) < len(op.inputs):
            given = dict(zip(node.roles, inputs, strict=True))
            inputs = [given.get(role) for role in op.inputs]
        return call(op.function, inputs, node.settings, op.name)
