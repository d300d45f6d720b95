"""Ops that are in no trace: those behind a tensor from earlier, and the eager op that raised an error."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, own_files
from nbdl.core import Tensor
from nbdl.core.dispatch import compute
from nbdl.core.node import Node
from nbdl.diagnose.trace import Call, Datum, Trace
from nbdl.nn import Module

LONGEST_MESSAGE = 600


def array_of(tensor: Tensor | None) -> Any:
    """None while it is only recorded."""
    return None if tensor is None else getattr(tensor._data, "array", None)


class Ancestry:
    """What autograd remembers of how a tensor was made, in the form of a trace's ops.

    It knows of no op without a gradient, and only of those values that a gradient's formula needs.
    """

    def __init__(self, root: Node | Tensor) -> None:
        self._trace = Trace()
        self.data: dict[int, Datum] = {}
        """By the `id()` of a node or a leaf."""
        self.calls: list[Call] = []
        nodes, seen = [root] if isinstance(root, Node) else [], {id(root)}
        for node in nodes:
            for edge in node.edges:
                if isinstance(edge, Node) and id(edge) not in seen:
                    seen.add(id(edge))
                    nodes.append(edge)
        self.nodes = sorted(nodes, key=lambda each: each.time)
        for node in self.nodes:
            self._add(node)
        self.root = self._datum(root, None)

    def recover(self, variables: Mapping[str, object]) -> None:
        """Find more values: in the variables that still hold them, and by running their ops again."""
        tensors: list[Any] = [each for each in variables.values() if issubclass(type(each), Tensor)]
        for tensor in tensors:
            if id(tensor._node) in self.data and tensor._storage.written < tensor._node.time:
                self.data[id(tensor._node)].known = array_of(tensor)
        for node, call in zip(self.nodes, self.calls, strict=True):
            form, arrays = node.form, [each.known for each in call.operands]
            leaves = (each for each in node.edges if isinstance(each, Tensor))
            intact = all(each._storage.written < node.time for each in leaves)
            missing = call.results[0].known is None and getattr(form.op, "repeatable", False)
            if missing and intact and arrays and all(each is not None for each in arrays):
                call.results[0].known = compute(local.context, form.op, arrays, form.attrs)[0]

    def _datum(self, edge: Node | Tensor | None, layout: Any) -> Datum:
        if edge is None:
            return Datum(self._trace, layout.shape, layout.dtype, "input" if layout.shape else "number")
        if isinstance(edge, Tensor) and id(edge) not in self.data:
            self.data[id(edge)] = _leaf(self._trace, edge)
        return self.data[id(edge)]

    def _add(self, node: Node) -> None:
        form = node.form
        operands = list(map(self._datum, node.edges, form.operands))
        _, shape, dtype = form.results[0]
        call = Call(form.op.name, operands, [], node.site, node.scope, index=len(self.calls))
        call.results.append(Datum(self._trace, shape, dtype, "result", call, requires_grad=True))
        self.data[id(node)] = call.results[0]
        self.calls.append(call)
        for each in operands:
            each.users.append(call)
        if operands:
            values = [*operands, *call.results]
            for pick, value, storage in zip(form.recipe.picks, node.saved or (), node.storages, strict=False):
                if pick < len(values) and storage.written < node.time and values[pick].role != "parameter":
                    values[pick].known = getattr(value, "array", None)


def _leaf(trace: Trace, tensor: Tensor) -> Datum:
    value, tracked = tensor._data, tensor.requires_grad
    role: Any = "parameter" if tracked and tensor._node is None else "input"
    datum = Datum(trace, value.shape, value.dtype, role, requires_grad=tracked, reference=weakref.ref(tensor))
    datum.known = array_of(tensor)
    return datum


def message_of(failure: BaseException) -> str:
    return f"{type(failure).__name__}: {vars(failure).get('summary', failure)}"[:LONGEST_MESSAGE]


def failing_call(trace: Trace, failure: BaseException) -> Call | None:
    """The op that raised, pieced together from the traceback. None if the error is not about ops."""
    site: RawSite | None = None
    scope: Scope | None = None
    entered: Any = None
    entry = failure.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if not own_files[frame.f_code.co_filename]:
            site, entered = (frame.f_code, entry.tb_lasti), None
        elif frame.f_code is Module.__call__.__code__:
            module, called = frame.f_locals["self"], frame.f_locals.get("site")
            if scope is None or scope[1]() is not module:
                scope, entered = _scope_of(trace.ops, scope, module, called), None
        elif entered is None and not frame.f_code.co_name.startswith(("forward", "_run", "__call__")):
            entered = frame
        entry = entry.tb_next
    name, tensors = type(failure).__name__, []
    if entered is not None:
        code = entered.f_code
        name = code.co_name.strip("_")
        said = str(vars(failure).get("summary", "")).partition(":")[0]
        name = said if said.isidentifier() else name
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 4)
        given = [entered.f_locals.get(each) for each in code.co_varnames[:count]]
        flat = [each for value in given for each in (value if type(value) in (list, tuple) else [value])]
        tensors = [each for each in flat if isinstance(each, Tensor)]
    if not tensors and scope is None:
        return None
    operands = [_datum_of(trace, each) for each in tensors]
    if not operands and trace.ops and trace.ops[-1].phase == "forward":
        operands = trace.ops[-1].results[:1]
    return Call(name, operands, [], site, scope, index=len(trace.ops))


def _scope_of(calls: Sequence[Call], outer: Scope | None, module: Module, site: RawSite | None) -> Scope:
    """The last op's scope for this call, if the call got as far as an op."""
    scope = calls[-1].scope if calls else None
    while scope is not None:
        if scope[0] is outer and scope[1]() is module and scope[2] == site:
            return scope
        scope = scope[0]
    return outer, weakref.ref(module), site, site if module._built_in else None


def _are_close(a: Any, b: Any) -> bool:
    return np.allclose(gpu.to_host(a), gpu.to_host(b), 1e-3, 1e-6, equal_nan=True)


def _datum_of(trace: Trace, tensor: Tensor) -> Datum:
    array, value = array_of(tensor), tensor._data
    for datum in reversed(trace.data):
        if datum.tensor is tensor:
            return datum
        alike = (datum.shape, datum.dtype, datum.requires_grad) == (
            value.shape,
            value.dtype,
            tensor.requires_grad,
        )
        if alike and datum.maker is not None and datum.maker.phase == "forward":
            is_leaf = tensor.requires_grad and tensor._node is None
            unknown = array is None or datum.array is None
            if not is_leaf and (unknown or _are_close(datum.array, array)):
                return datum
    return _leaf(trace, tensor)
