"""The one way from arrays to the runtime and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import here
from nbdl.core import Tensor
from nbdl.mx._modes import modes
from nbdl.mx._ops import Operator
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError
from nbdl.mx.context import Context, chosen, placed
from nbdl.mx.ndarray._trail import Spent, Variable

_new = object.__new__
_NOTHING: dict[str, Any] = {}


class Array:
    """The state of an NDArray. Its `_tensor` is replaced only by an alias, so views of it stay true."""

    __slots__ = ("__dict__", "__weakref__", "_ctx", "_tensor", "_trail")

    _tensor: Tensor
    _ctx: Context
    _trail: Any
    _variable: Variable | None = None
    _viewed: Array | None = None
    """The array that this one is a view of."""
    _is_gradient = False
    """Whether it is one that a custom operator's backward is to fill."""
    _results: type[Array]
    """The class of what is computed from it."""
    _has_0d = False
    """Whether a result may have no dimensions. Otherwise it gets one."""


def holding(kind: Any, tensor: Tensor, ctx: Context, trail: Any = None) -> Any:
    array = _new(kind)
    array._tensor, array._ctx, array._trail = tensor, ctx, trail
    return array


def translated(name: str, failure: Exception) -> Exception:
    """The runtime's error as MXNet's, which is what programs catch."""
    if isinstance(failure, MXNetError):
        return failure
    if not hasattr(failure, "sites"):
        return error(MXNetError, f"{name}: {failure}")
    result = MXNetError(f"{name}: {failure}")
    vars(result).update(vars(failure), summary=f"{name}: {vars(failure)['summary']}")
    return result


def call(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    attrs: dict[str, Any] = _NOTHING,
    name: str = "",
    view: bool = False,
) -> Any:
    """`function` of the arrays' tensors, as an array or a list of them. Later inputs may be None.

    With a `name`, errors become MXNet's. A result has memory of its own unless it may be a `view`.
    """
    context, recording = local.context, modes.recording
    tensors: list[Any] = []
    trail: Any = [] if recording else None
    for array in inputs:
        if array is None:
            tensors.append(None)
            continue
        tensor = array._tensor
        if recording and array._trail is not None:
            node = tensor._node
            if node is not None and node.spent is not None:
                tensor = constant(tensor)
                trail.append(Spent(here(), node.spent[1]))
            else:
                trail.append(array._trail)
        tensors.append(tensor)
    if recording and len(trail) == 1:
        trail = trail[0]
    first = inputs[0]
    outer, context.grad_enabled = context.grad_enabled, recording
    try:
        result = function(*tensors, **attrs)
        if isinstance(result, Tensor):
            return _result(result, first, tensors, trail, view)
        return [_result(each, first, tensors, trail, view) for each in result]
    except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as failure:
        if not name or isinstance(failure, MXNetError):
            raise
        raise translated(name, failure) from None
    finally:
        context.grad_enabled = outer


def _result(tensor: Tensor, first: Array, operands: Sequence[Any], trail: Any, view: bool) -> Any:
    array = _new(first._results)
    if not tensor._data.shape and not first._has_0d:
        tensor = tensor.reshape(1)
    storage = tensor._storage
    if not tensor._data.layout.is_dense:
        tensor = tensor.contiguous()
    elif view and storage is operands[0]._storage:
        tensor = tensor.view(tensor.shape) if tensor is operands[0] else tensor
        array._viewed = first
    else:
        for operand in operands:
            if operand is not None and operand._storage is storage:
                tensor = tensor.clone()
                break
    array._tensor, array._ctx, array._trail = tensor, first._ctx, trail
    return array


def write(target: Any, source: Any, store: Callable[[Tensor, Any], Any]) -> None:
    """`store(target's tensor, source)`, where an array as the source is given as its tensor."""
    if not modes.recording:
        context = local.context
        outer, context.grad_enabled = context.grad_enabled, False
        try:
            store(target._tensor, source._tensor if isinstance(source, Array) else source)
        finally:
            context.grad_enabled = outer
        return
    chain = [target]
    while chain[-1]._viewed is not None:
        chain.append(chain[-1]._viewed)
    if chain[-1]._variable is not None and target._tensor.requires_grad:
        raise error(
            MXNetError,
            "an array that has a gradient attached cannot be written in place while recording",
            "move the write out of `with autograd.record():`, or put it in `with autograd.pause():`",
        )
    trail = [target._trail]
    if isinstance(source, Array):
        source = call(lambda tensor: tensor, [source], view=True)
        trail.append(source._trail)
        source = source._tensor
    node = target._tensor._node
    if node is not None and node.spent is not None:
        target._tensor, trail[0] = constant(target._tensor), None
    context = local.context
    outer, context.grad_enabled = context.grad_enabled, True
    try:
        store(target._tensor, source)
    finally:
        context.grad_enabled = outer
    for array in chain:
        array._trail = [array._trail, trail] if array is not target else trail


def deliver(result: Any, out: Any) -> Any:
    """Copy an operator's results into its `out=`."""
    pairs = zip(*[each if isinstance(each, list | tuple) else [each] for each in (out, result)], strict=True)
    for target, source in pairs:
        if target.shape != source.shape:
            raise error(MXNetError, f"out has shape {target.shape}, and the result has shape {source.shape}")
        write(target, source, Tensor.copy_)  # type: ignore[attr-defined]
    return out


def invoke(op: Operator, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call of `nd.<operator>`. What it makes from no arrays is of class `kind`."""
    out = kwargs.pop("out", None)
    kwargs.pop("name", None)
    inputs = op.sort(kind, args, kwargs)
    if not inputs and not op.variadic:
        return _make(op, kind, kwargs, out)
    attrs = op.read(kwargs)
    wanted = op.input_names(attrs)
    if not inputs or any(each is None for each in inputs) or len(wanted) < len(op.inputs):
        inputs = _chosen_inputs(op, inputs, wanted)
    result = call(op.function, inputs, attrs, op.name)
    return result if out is None else deliver(result, out)


def _chosen_inputs(op: Operator, inputs: list[Any], wanted: Sequence[str]) -> list[Any]:
    if op.variadic:
        if not inputs or any(each is None for each in inputs):
            raise error(MXNetError, f"{op.name}: expected one or more arrays, and no None among them")
        return inputs
    for name, given in zip(op.inputs, inputs, strict=True):
        if given is None and name in wanted:
            fix = "pass it, or no_bias=True" if name == "bias" else ""
            raise error(MXNetError, f"{op.name} needs the input {name!r}", fix)
        if given is not None and name not in wanted:
            fix = "pass no_bias=False" if name == "bias" else "set the attribute that asks for it"
            raise error(
                MXNetError, f"{op.name} was given {name!r}, which its attributes do not call for", fix
            )
    return inputs


def _make(op: Operator, kind: Any, kwargs: dict[str, Any], out: Any) -> Any:
    ctx = chosen(kwargs.get("ctx") or (None if out is None else out._ctx))
    if out is not None:
        for key in {"shape", "dtype"} & op.readers.keys():
            kwargs[key] = getattr(out, key) if kwargs.get(key) is None else kwargs[key]
    try:
        tensor = op.function(**op.read(kwargs))
    except (RuntimeError, ValueError) as failure:
        raise translated(op.name, failure) from None
    result = holding(kind, placed(tensor, ctx), ctx)
    return result if out is None else deliver(result, out)
