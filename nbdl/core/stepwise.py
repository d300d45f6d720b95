"""A backward pass run op by op on tensors, as hooks, custom functions and `create_graph` need.

Here a gradient may be None, which a custom function returns for "none at all".
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nbdl.base import devices
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import escapes, pieces, placing
from nbdl.core.creation import adopt, filled
from nbdl.core.dispatch import apply, scalar
from nbdl.core.gradmode import set_grad_enabled
from nbdl.core.node import Node, Storage
from nbdl.core.plan import Plan, check_intact, in_order
from nbdl.core.tensors import Tensor, over
from nbdl.core.values import Value
from nbdl.ops import Backend, Op, elementwise, move, views
from nbdl.ops.spec import reshaped


class Hooks(dict[int, Callable[..., Any]]):
    """The hooks of a node or a leaf. While the table is true, passes through there run op by op."""

    def __init__(self) -> None:
        self.accumulated: dict[int, Callable[..., Any]] = {}
        """Called with a leaf once its `grad` is up to date."""

    def __bool__(self) -> bool:
        return len(self) + len(self.accumulated) > 0


class Always(Hooks):
    """Makes a pass run op by op even while it has no hooks."""

    def __bool__(self) -> bool:
        return True


class Forgotten:
    """Stands for a saved value that `checkpoint` computes again. `recall` gives `saved` and `inputs`."""

    def __init__(self, value: Value, recall: Callable[[], tuple[Any, Any]]) -> None:
        self.layout, self.shape, self.recall = value.layout, value.shape, recall


def forget(node: Node, recall: Callable[[], tuple[Any, Any]]) -> None:
    """The node keeps its storages, which hold no memory and still show what has been overwritten."""
    node.saved, node.inputs = [Forgotten(value, recall) for value in node.saved], None
    if node._hooks is None:
        node._hooks = Always()
    else:
        node._hooks.__class__ = Always


@contextmanager
def _recalled(node: Node) -> Iterator[None]:
    forgotten = node.saved
    node.saved, node.inputs = forgotten[0].recall()
    try:
        yield
    finally:
        node.saved, node.inputs = forgotten, None


class _Anomaly:
    enabled = False
    check_nan = True


anomaly = _Anomaly()


class _Tensors(Backend):
    """Runs formulas on tensors, so that they can be differentiated in turn."""

    def call(self, op: Op, inputs: Sequence[Tensor], attrs: tuple[Any, ...]) -> Tensor:
        if op is views.reshape and reshaped(inputs[0]._data.layout.spec, *attrs) is None:
            inputs = (apply(elementwise.copy, inputs),)
        return apply(op, inputs, attrs)

    def constant(self, number: Any, dtype: Any) -> Tensor:
        return scalar(number, dtype)

    def dtype(self, value: Tensor) -> Any:
        return value._data.dtype


class _TensorsOnGpu(_Tensors):
    """What a formula makes from nothing has to be made where its other operands are."""

    def __init__(self, device: devices.device) -> None:
        self._device = device

    def call(self, op: Op, inputs: Sequence[Tensor], attrs: tuple[Any, ...]) -> Tensor:
        if op is move.arange:
            return adopt(op.kernel(*attrs), device=self._device)
        return super().call(op, inputs, attrs)

    def constant(self, number: Any, dtype: Any) -> Tensor:
        return filled(number, (), dtype, self._device)


tensors: Any = _Tensors()


@functools.cache
def tensors_on(device: devices.device) -> Any:
    return tensors if device is devices.CPU else _TensorsOnGpu(device)


def _backend(node: Node) -> Any:
    return tensors_on(getattr(node.form, "device", devices.CPU))


def in_graph(edge: Any, value: Value, storage: Storage) -> Tensor:
    if isinstance(edge, Tensor):
        return edge
    tensor = over(value, storage)
    if edge is not None:
        tensor._node, tensor._tracked = edge, True
    return tensor


def _saved_tensors(node: Node, create_graph: bool) -> Sequence[Tensor]:
    """What a node saved, put back in its place in the graph."""
    form = node.form
    if create_graph and node.inputs is not None:
        check_intact(node, *node.inputs)
        inputs = list(map(in_graph, node.edges, *node.inputs))
        everything = (*inputs, *form.op.body(_backend(node), *inputs, *form.attrs))
        return [everything[pick] for pick in form.recipe.picks]
    check_intact(node, node.saved, node.storages)  # again, since hooks have run
    edges = (*node.edges, node, *[None] * len(form.op.residuals))
    return list(map(in_graph, [edges[pick] for pick in form.recipe.picks], node.saved, node.storages))


def _call_hooks(hooks: dict[int, Callable[..., Any]] | None, g: Tensor) -> Tensor:
    for hook in list((hooks or {}).values()):
        changed = hook(g)
        if changed is not None and (
            not isinstance(changed, Tensor) or changed.shape != g.shape or changed.dtype != g.dtype
        ):
            got = f"{tuple(changed.shape)}, {changed.dtype}" if isinstance(changed, Tensor) else repr(changed)
            expected = f"{tuple(g.shape)}, {g.dtype}"
            raise error(
                RuntimeError, f"a gradient hook must return None or a tensor of {expected}, got {got}"
            )
        if changed is not None and changed.device is not g.device:
            raise placing.apart("a gradient hook", g, changed)
        g = g if changed is None else changed
    return g


def after_accumulation(leaves: Iterable[Tensor], create_graph: bool) -> None:
    with set_grad_enabled(create_graph):
        for leaf in leaves:
            if leaf._grad is not None:
                for hook in list(getattr(leaf._hooks, "accumulated", {}).values()):
                    if hook(leaf) is not None:
                        raise error(RuntimeError, "a post-accumulate-grad hook must return None")


def _gradients(node: Node, g: Any, targets: list[int | None], create_graph: bool) -> list[tuple[int, Any]]:
    if node.saved and node.saved[0].__class__ is Forgotten:
        with _recalled(node):
            return _gradients(node, g, targets, create_graph)
    form = node.form
    try:
        parts = form.recipe.gradients(
            _backend(node), g, _saved_tensors(node, create_graph), form.attrs, form.operands, targets
        )
    except Exception as failure:
        if anomaly.enabled:
            where = error(RuntimeError, f"raised in {node.name()}", "", [("whose forward ran at", node.site)])
            failure.add_note(str(where))
        else:
            escapes.in_node(failure, node)
        raise
    if anomaly.enabled and anomaly.check_nan:
        for target, part in parts:
            if isinstance(part, Tensor) and part.isnan().any():
                raise error(
                    RuntimeError,
                    f"Function '{node.name()}' returned nan values for its input {targets.index(target)}",
                    "look at the values that this op was given",
                    causes=[(f"{form.op.name} ran at", node.site)],
                )
    return parts


def run(plan: Plan, seeds: Sequence[Tensor], keep: Sequence[int], create_graph: bool) -> list[Tensor | None]:
    """The gradients in the slots `keep`."""
    grads: dict[int, Any] = {}
    found, wanted = {}, set(keep)

    def add(parts: Iterable[tuple[int | None, Any]]) -> None:
        for slot, part in parts:
            if slot in grads:
                # The gradient of a function with several outputs is a dict, to which each gives its own.
                grads[slot] = grads[slot] | part if isinstance(part, dict) else tensors.add(grads[slot], part)
            elif slot is not None:
                grads[slot] = part

    rows = list(in_order(plan.steps, len(seeds)))
    spans = {} if anomaly.enabled else pieces.spans_in(rows)
    sliced: dict[Any, tuple[Node, list[tuple[pieces.Span, Tensor]]]] = {}
    with set_grad_enabled(create_graph):
        add(zip(plan.steps, seeds, strict=False))
        for slot, form, targets, _ in rows:
            if slot in sliced:
                node, parts = sliced.pop(slot)
                add(
                    (slot, each) for each in pieces.joined(_backend(node), node.form.operands[0].shape, parts)
                )
            g, owner = grads.pop(slot, None), plan.owners[slot]
            if g is not None:
                g = _call_hooks(owner._hooks, g)
                if (journal := local.context.journal) is not None:
                    journal.arrived(slot, g)
                if slot in wanted:
                    found[slot] = tensors.copy(g)
                if slot in spans:
                    sliced.setdefault(targets[0], (owner, []))[1].append((spans[slot], g))
                elif form is not None:
                    add(_gradients(owner, g, targets, create_graph))
    return [found.get(slot) for slot in keep]
