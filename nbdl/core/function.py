"""Ops whose forward and backward are the user's own Python.

A call is a node whose form is a `_Call`, which stands in for a `Form` and is its own recipe.
With several differentiable outputs each gets a further node, which passes `{position: gradient}` to that one.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import here
from nbdl.core import moving
from nbdl.core.creation import filled
from nbdl.core.deferred import on_failure
from nbdl.core.dispatch import rebase, refresh, scalar
from nbdl.core.gradmode import no_grad
from nbdl.core.inplace import mark_written, restorer, update_node
from nbdl.core.node import Node, new_node, tick
from nbdl.core.origins import returns_of
from nbdl.core.plan import check_intact
from nbdl.core.stepwise import Always, in_graph
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.core.values import Layout
from nbdl.ops.recipes import sum_to
from nbdl.ops.spec import FLOAT32


class FunctionCtx:
    """The `ctx` that `forward` fills and `backward` reads. Any other attribute may be set on it."""

    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materialize = True
    _owner: Callable[[], Any] | None = None
    """A weak reference to the call's node, which keeps the saved values."""

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which raises if one has been overwritten since."""
        self._to_save = tuple(t if t is None else expect_tensor("save_for_backward", t) for t in tensors)

    def mark_dirty(self, *args: Tensor) -> None:
        """Name the inputs that `forward` changed in place. It has to return them too."""
        self._dirty = tuple(expect_tensor("mark_dirty", each) for each in args)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Name the outputs that have no gradient."""
        self._non_differentiable = tuple(expect_tensor("mark_non_differentiable", each) for each in args)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, or else None, for an output that was not used."""
        self._materialize = bool(value)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._owner is None:
            return self._to_save
        node = self._owner()
        if node is None:
            raise error(RuntimeError, "saved_tensors: the graph that kept them is gone")
        check_intact(node, node.saved, node.storages)
        kept = zip(node.saved, node.storages, strict=True)
        return tuple(
            in_graph(_output_node(node, origin) if origin.__class__ is int else origin, *next(kept))
            if origin is not False
            else None
            for origin in node.form.origins
        )

    saved_variables = saved_tensors


class _Name(NamedTuple):
    name: str
    residuals: tuple[str, ...] = ()


class _OwnRecipe:
    attrs = picks = ()
    is_custom = True

    def __init__(
        self, name: str, operands: Sequence[Layout], tracked: Sequence[bool], result: Layout
    ) -> None:
        self.op, self.operands, self.tracked = _Name(name), operands, tracked
        self.results = [(result, result.shape, result.dtype)]

    @property
    def recipe(self) -> _OwnRecipe:
        return self


class _Output(_OwnRecipe):
    position: int

    def gradients(self, m: Any, g: Tensor, *rest: Any) -> list[tuple[int, Any]]:
        return [(rest[-1][0], {self.position: g})]


class _Call(_OwnRecipe):
    function: type[Function]
    ctx: FunctionCtx
    is_tensor: list[bool]
    """For each argument. Only the tensors are operands."""
    outputs: list[Layout | None]
    branches: dict[int, Callable[[], Node | None] | None]
    """By the position of each differentiable output: a weak reference to its node, if there are several."""
    origins: list[Any]
    """For each thing saved: its edge, its position among the outputs, or False if it is None."""

    def gradients(self, m: Any, g: Any, *rest: Any) -> list[tuple[int, Any]]:
        name, wanted = f"function {self.op.name}Backward", len(self.is_tensor)
        given = g if isinstance(g, dict) else dict.fromkeys(self.branches, g)
        for i, layout in enumerate(self.outputs):
            if i not in given and layout is not None and self.ctx._materialize:
                given[i] = filled(0, layout.shape, layout.dtype, layout.device)
        returned = self.function.backward(self.ctx, *map(given.get, range(len(self.outputs))))
        grads = returned if isinstance(returned, tuple) else (returned,)
        if len(grads) < wanted or any(extra is not None for extra in grads[wanted:]):
            raise self._error(
                RuntimeError,
                f"{name} returned an incorrect number of gradients (expected {wanted}, got {len(grads)})",
                "return one for each argument of forward, with None for those that have none",
            )
        operands, parts = zip(self.operands, rest[-1], strict=True), []
        for i, (is_tensor, grad) in enumerate(zip(self.is_tensor, grads, strict=False)):
            layout, target = next(operands) if is_tensor else (None, None)
            if grad is None:
                continue
            if layout is None:
                raise self._error(
                    RuntimeError,
                    f"{name} returned a gradient at index {i}, but that argument of forward was no tensor",
                    "return None for it",
                )
            if not isinstance(grad, Tensor):
                got = type(grad).__name__
                raise self._error(
                    RuntimeError,
                    f"{name}: expected a tensor or None at index {i}, got {got}",
                    "convert it with nbdl.as_tensor(...)",
                )
            if target is not None:
                parts.append(
                    (target, self._fitted(m, grad, layout, f"{name} returned an invalid gradient", i))
                )
        return parts

    def _fitted(self, m: Any, grad: Tensor, layout: Layout, complaint: str, position: int) -> Tensor:
        """The gradient with broadcasting and promotion undone."""
        got, shape = grad._data.shape, layout.shape
        if grad.device is not layout.device:
            if got:
                raise self._error(
                    RuntimeError,
                    f"{complaint} at index {position}: expected device {layout.device}, got {grad.device}",
                    "return each gradient on its argument's device",
                )
            grad = grad.to(layout.device)
        if got != shape:
            if len(got) < len(shape) or any(
                n not in (1, k) for n, k in zip(shape[::-1], got[::-1], strict=False)
            ):
                raise self._error(
                    RuntimeError,
                    f"{complaint} at index {position}: expected shape {shape}, got {got}",
                    "return the gradients in the order of forward's arguments, each in its argument's shape",
                )
            grad = sum_to(m, grad, shape)
        return grad if grad._data.dtype == layout.dtype else m.cast(grad, layout.dtype)

    def _error(self, kind: type[Exception], message: str, fix: str) -> Exception:
        node = self.ctx._owner and self.ctx._owner()
        returns = [("returned at", site) for site in returns_of(self.function.backward)]
        return error(kind, message, fix, [("applied at", node and node.site)], causes=returns)


def _stepwise_node(form: Any, edges: list[Any], site: Any, scope: Any) -> Node:
    node = new_node(form, edges, site, scope)
    node._hooks = Always()
    return node


def _output_node(node: Node, position: int) -> Node:
    """The `grad_fn` of one output of the call `node`."""
    call: Any = node.form
    if len(call.branches) == 1:
        return node
    branch = call.branches[position] and call.branches[position]()
    if branch is None:
        layout = call.outputs[position]
        form = _Output(call.op.name, (layout,), (True,), layout)
        form.position = position
        branch = _stepwise_node(form, [node], node.site, node.scope)
        call.branches[position] = weakref.ref(branch)
    return branch


def _among(tensor: Any, others: Sequence[Any]) -> bool:
    return any(tensor is each for each in others)


def _edge(tensor: Tensor) -> Any:
    refresh(tensor)
    return (tensor._node or tensor) if tensor._tracked else None


def _rebase_dirty(tensor: Tensor, node: Node) -> None:
    base = tensor if tensor._base is None else tensor._base
    if base._tracked and base._node is None:
        raise error(
            RuntimeError,
            "a leaf Variable that requires grad has been used in an in-place operation",
            "apply the function to a clone()",
        )
    if base is not tensor:
        written = in_graph(node, tensor._data, tensor._storage)
        node = update_node(base, written, tensor._chain, node.site) or node
    on_failure(restorer(base))
    rebase(base, node)


def _link(function: type[Function], ctx: FunctionCtx, args: Sequence[Any], edges: list[Any], raw: Any) -> Any:
    """The outputs `raw` of a call, as tensors whose gradients go to its `backward`."""
    inputs = [each for each in args if isinstance(each, Tensor)]
    positions = [
        i
        for i, out in enumerate(raw)
        if isinstance(out, Tensor) and out.is_floating_point() and not _among(out, ctx._non_differentiable)
    ]
    outputs = [
        out.detach() if isinstance(out, Tensor) and not _among(out, ctx._dirty) else out for out in raw
    ]
    if not positions:
        return outputs
    layouts = [each._data.layout for each in inputs]
    call = _Call(function.__name__, layouts, [e is not None for e in edges], raw[positions[0]]._data.layout)
    call.function, call.ctx, call.is_tensor = function, ctx, [isinstance(each, Tensor) for each in args]
    call.outputs = [out._data.layout if isinstance(out, Tensor) else None for out in raw]
    call.branches = dict.fromkeys(positions)
    scope = local.context.scope
    node = _stepwise_node(call, edges, (scope and scope[3]) or here(), scope)

    # An input that is also an output counts as the input, unless it was changed.
    origins = {
        id(each): edge for each, edge in zip(inputs, edges, strict=True) if not _among(each, ctx._dirty)
    }
    origins = {id(raw[i]): i for i in positions} | origins
    call.origins = [t is not None and origins.get(id(t), _edge(t)) for t in ctx._to_save]
    node.saved = [each._data for each in ctx._to_save if each is not None]
    node.storages = [each._storage for each in ctx._to_save if each is not None]
    ctx._owner = weakref.ref(node)

    taken = {each._storage for each in inputs}
    for i in positions:
        if outputs[i] is raw[i]:
            _rebase_dirty(raw[i], _output_node(node, i))
            continue
        if raw[i]._storage in taken:  # a later write to one alias would miss the other's graph
            outputs[i] = outputs[i].clone()
        taken.add(outputs[i]._storage)
        rebase(outputs[i], _output_node(node, i))
    ctx._to_save = ctx._dirty = ctx._non_differentiable = ()
    return outputs


class Function:
    """The base of an op with its own gradient. Define `forward` and `backward`, and call `apply`.

    Either `forward(ctx, *args)` fills `ctx`, or `forward(*args)` is followed by `setup_context`.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        raise error(RuntimeError, f"{name} is not called through an instance", f"write {name}.apply(...)")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. It runs under `no_grad`."""
        raise error(NotImplementedError, "a custom Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Fill `ctx`, if `forward` does not take it."""
        raise error(NotImplementedError, "this Function has no setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Given a gradient for each output, return one, or None, for each argument."""
        raise error(NotImplementedError, "a custom Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        separate = cls.setup_context is not Function.setup_context
        if separate or kwargs:
            bound = inspect.signature(cls.forward).bind(*[None] * (not separate), *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[not separate :], bound.kwargs
            if any(isinstance(each, Tensor) and each.requires_grad for each in kwargs.values()):
                raise error(TypeError, f"{cls.__name__}: a keyword-only argument cannot get a gradient")
        edges = [_edge(each) for each in args if isinstance(each, Tensor)]
        ctx, began = FunctionCtx(), tick()
        ctx.needs_input_grad = tuple(isinstance(each, Tensor) and each._tracked for each in args)
        with no_grad():
            result = cls.forward(*args, **kwargs) if separate else cls.forward(ctx, *args, **kwargs)
            if separate:
                cls.setup_context(ctx, args, result)
        raw = result if isinstance(result, tuple) else (result,)
        if ctx._dirty:
            if not all(_among(each, args) and _among(each, raw) for each in ctx._dirty):
                raise error(
                    RuntimeError, f"{cls.__name__}: a tensor marked dirty must be an input and an output"
                )
            mark_written([each._storage for each in ctx._dirty], here())  # NumPy may have done the writing
        if local.context.grad_enabled and any(ctx.needs_input_grad):
            outputs = _link(cls, ctx, args, edges, raw)
            journal = local.context.journal
            if journal is not None and journal.detailed and ctx._owner is not None:
                journal.linked(ctx._owner(), args, outputs, began)
        else:
            outputs = [
                out.detach()
                if isinstance(out, Tensor) and out._tracked and not _among(out, ctx._dirty)
                else out
                for out in raw
            ]
        return tuple(outputs) if raw is result else outputs[0]


class ToCopy(Function):
    """A move between devices. A pass that crosses one runs op by op, since a routine runs on one device."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, device: Any, non_blocking: bool) -> Tensor:
        ctx.source = tensor.device
        return moving.copied(tensor, device, non_blocking)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        return moving.move(grad_outputs[0], ctx.source), None, None


class _DifferentiatedTwice(Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Any) -> Any:
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise error(
            RuntimeError,
            "trying to differentiate twice a function that was marked with @once_differentiable",
            "write its backward in differentiable ops, and remove the decorator",
        )


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that autograd cannot follow, so that a second derivative raises and is not wrong."""

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *grads)
        if not local.context.grad_enabled:
            return returned
        results = returned if isinstance(returned, tuple) else (returned,)
        # The results may depend on any input of the call. Only the stand-ins' places in the graph matter.
        nothing = scalar(0, FLOAT32)
        sources = [in_graph(edge, nothing._data, nothing._storage) for edge in ctx._owner().edges]
        return _DifferentiatedTwice.apply(len(results), *results, *grads, *sources)

    return backward
