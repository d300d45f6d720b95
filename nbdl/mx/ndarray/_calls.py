"""The one way from arrays to the runtime and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import ref

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.fronts import ForeignArray
from nbdl.base.sites import here
from nbdl.core import Tensor
from nbdl.core.node import tick
from nbdl.mx._engine import engine
from nbdl.mx._modes import modes
from nbdl.mx._ops import Operator
from nbdl.mx._ops.table import constant
from nbdl.mx._wording import in_its_words
from nbdl.mx.base import MXNetError
from nbdl.mx.context import Context, chosen, placed
from nbdl.mx.ndarray._trail import NOTHING, Inputs, Step, Variable

_new = object.__new__
_NOTHING: dict[str, Any] = {}


class Array(ForeignArray):
    """The state of an NDArray. Its `_tensor` is replaced only by an alias, so views of it stay true."""

    __slots__ = ("__dict__", "__weakref__", "_ctx", "_tensor", "_trail")

    _tensor: Tensor
    _ctx: Context
    _trail: Any
    _variable: Variable | None = None
    _viewed: Array | None = None
    """The array that this one is a view of."""
    _head: Array | None = None
    """For an executor's output: the same result, still in its graph."""
    _is_gradient = False
    """Whether it is one that a custom operator's backward is to fill."""
    _results: type[Array]
    """The class of what is computed from it."""
    _has_0d = False
    """Whether a result may have no dimensions. Otherwise it gets one."""

    def _history(self) -> tuple[Tensor, Any]:
        array = self if self._head is None else self._head
        engine.settle()
        if array._trail.__class__ is not Step:
            return array._tensor, None
        from nbdl.mx._drawing import retold

        return array._tensor, partial(retold, array._trail)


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
    known = vars(failure)
    advice, summary = known.get("fix", ""), str(known["summary"])
    summary = summary if summary.startswith(f"{name}:") else f"{name}: {summary}"
    text = str(failure).replace(str(known["summary"]), summary, 1)
    result = MXNetError(text.replace(advice, in_its_words(advice)) if advice else text)
    vars(result).update(known, summary=summary, fix=in_its_words(advice))
    return result


def call(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    attrs: dict[str, Any] = _NOTHING,
    name: str = "",
    view: bool = False,
) -> Any:
    """`function` of the arrays' tensors, as an array or a list of them. Later inputs may be None.

    `name` is the operator's. A result has memory of its own unless it may be a `view`.
    """
    context, recording = local.context, modes.recording
    if (
        engine.recorder is not None
        and context.recorder is not engine.recorder
        and engine.admits(recording, inputs)
    ):
        return engine.join(call, function, inputs, attrs, name, view)
    tensors: list[Any] = []
    sources: Any = Inputs() if recording else None
    linked = False
    for array in inputs:
        if array is None:
            tensors.append(None)
            continue
        tensor = array._tensor
        if recording:
            trail = array._trail
            if trail is None or trail is NOTHING:
                sources.append((ref(tensor), tensor._data.layout, None))
            elif trail.spent is None:
                sources.append(trail)
                linked = True
            else:
                sources.append((ref(tensor), tensor._data.layout, trail.spent))
                tensor, linked = constant(tensor), True
        tensors.append(tensor)
    first = inputs[0]
    outer, context.grad_enabled = context.grad_enabled, recording
    try:
        result = function(*tensors, **attrs)
        single = isinstance(result, Tensor)
        arrays = (
            [_result(result, first, tensors, view)]
            if single
            else [_result(t, first, tensors, view) for t in result]
        )
    except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as failure:
        if not name or isinstance(failure, MXNetError) or (view and isinstance(failure, IndexError)):
            raise
        raise translated(name, failure) from None
    finally:
        context.grad_enabled = outer
    if recording:
        sources.call = function, attrs
        for array in arrays:
            array._trail = step_to(array._tensor, name or function.__name__, sources) if linked else NOTHING
    return arrays[0] if single else arrays


def step_to(tensor: Tensor, name: str, inputs: Inputs) -> Step:
    step, node = Step(), tensor._node
    step.name, step.inputs, step.layout = name, inputs, tensor._data.layout
    step.scope = scope = local.context.scope
    step.site = (scope and scope[3]) or here(2)
    step.time, step.order = 0 if node is None else node.time, tick()
    return step


def _result(tensor: Tensor, first: Array, operands: Sequence[Any], view: bool) -> Any:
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
    array._tensor, array._ctx, array._trail = tensor, first._ctx, None
    return array


class _Updates:
    count = 0
    """Optimizers' steps, and writes to variables such as a hand-written step makes."""


updates = _Updates()


def write(target: Any, source: Any, store: Callable[[Tensor, Any], Any]) -> None:
    """`store(target's tensor, source)`, where an array as the source is given as its tensor."""
    if engine.recorder is not None and local.context.recorder is not engine.recorder:
        arrays = [each for each in (target, source) if isinstance(each, Array)]
        if engine.admits(modes.recording, arrays):
            return engine.join(write, target, source, store)
    chain = [target]
    while chain[-1]._viewed is not None:
        chain.append(chain[-1]._viewed)
    context, recording = local.context, modes.recording
    if chain[-1]._variable is not None:
        if recording and target._tensor.requires_grad:
            raise error(
                MXNetError,
                "an array that has a gradient attached cannot be written in place while recording",
                "move the write out of `with autograd.record():`, or put it in `with autograd.pause():`",
            )
        updates.count += 1
    if recording and target._trail is not None and target._trail.spent is not None:
        target._tensor, target._trail = constant(target._tensor), NOTHING
    given = source._tensor if isinstance(source, Array) else source
    trail = getattr(source, "_trail", None) or NOTHING
    outer, context.grad_enabled = context.grad_enabled, recording
    try:
        store(target._tensor, given if trail.spent is None else constant(given))
    finally:
        context.grad_enabled = outer
    for array in chain if recording else ():
        inputs = [
            each for each in (array._trail, trail) if isinstance(each, Step | Variable) and not each.spent
        ]
        array._trail = step_to(array._tensor, "assign", Inputs(inputs)) if inputs else NOTHING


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
    key: Any = (op, *map(type, args), *kwargs.items())
    try:
        attrs = _checked.get(key)
    except TypeError:  # a list among the attributes
        key = attrs = None
    inputs: Any = args
    if attrs is None:
        given = len(kwargs)
        inputs = op.sort(kind, args, kwargs)
        if not inputs and not op.variadic:
            return _make(op, kind, kwargs, out)
        attrs = op.read(kwargs)
        _expect_inputs(op, inputs, op.input_names(attrs))
        by_position = all(each is None or isinstance(each, kind) for each in args)
        plain = by_position and len(kwargs) == given
        fixed = "scalar" not in attrs and all(each.__class__ in _FIXED for each in kwargs.values())
        if key is not None and plain and fixed and len(_checked) < MOST_CHECKED:
            _checked[key] = attrs
    result = call(op.function, inputs, attrs, op.name)
    return result if out is None else deliver(result, out)


MOST_CHECKED = 4096
_FIXED = (bool, int, float, str, tuple, type(None))
_checked: dict[Any, Any] = {}
"""The attributes of calls that were found right, by operator, classes of inputs, and keywords."""


def _expect_inputs(op: Operator, inputs: list[Any], wanted: Sequence[str]) -> None:
    if op.variadic:
        if not inputs or any(each is None for each in inputs):
            raise error(MXNetError, f"{op.name}: expected one or more arrays, and no None among them")
        return
    for name, given in zip(op.inputs, inputs, strict=True):
        if given is None and name in wanted:
            fix = "pass it, or no_bias=True" if name == "bias" else ""
            raise error(MXNetError, f"{op.name} needs the input {name!r}", fix)
        if given is not None and name not in wanted:
            fix = "pass no_bias=False" if name == "bias" else "set the attribute that asks for it"
            raise error(
                MXNetError, f"{op.name} was given {name!r}, which its attributes do not call for", fix
            )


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
