"""The runtime's backward pass, with MXNet's rules for where gradients go."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nbdl import core
from nbdl.base import events
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import RawSite, here
from nbdl.core import Tensor
from nbdl.core.dispatch import refresh
from nbdl.core.engine import run_backward
from nbdl.core.tensors import wrap
from nbdl.mx._engine import engine
from nbdl.mx._modes import Mode, modes
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError
from nbdl.mx.ndarray._calls import Array, updates
from nbdl.mx.ndarray._trail import Step, Variable, upstream
from nbdl.ops.memory import filled


class Pass(NamedTuple):
    site: RawSite | None
    updates: int
    """How many optimizer steps had been taken."""


@lru_cache(16)
def _ones(shape: tuple[int, ...], dtype: Any) -> Tensor:
    return wrap(filled(1, shape, dtype))


def _seed(head: Tensor, given: Any) -> Tensor | None:
    shape = head._data.shape
    if given is None:
        if head.numel() == 1:
            return None
        return (
            _ones(shape, head._data.dtype) if head.is_cpu and head.numel() < 2**16 else core.ones_like(head)
        )
    if not isinstance(given, Array):
        message = f"backward: expected a head gradient to be an NDArray, got {type(given).__name__}"
        raise error(TypeError, message, "convert it with mx.nd.array(...)")
    if given._tensor._data.shape != shape:
        got = given._tensor._data.shape
        raise error(MXNetError, f"backward: an output of shape {shape} was given a head gradient of {got}")
    return given._tensor.to(head.device, head.dtype)


def roots_of(heads: Sequence[Any], grads: Sequence[Any]) -> tuple[list[Tensor], list[Tensor | None]]:
    """The heads that some gradient flows back from, and their seeds."""
    if len(grads) != len(heads):
        raise error(MXNetError, f"backward: got {len(heads)} heads and {len(grads)} head gradients")
    roots, seeds = [], []
    for head, grad in zip(heads, grads, strict=True):
        tensor = head._tensor
        if tensor._base is not None:
            refresh(tensor)
        seed = _seed(tensor, grad)
        if tensor._tracked:
            roots.append(tensor)
            seeds.append(seed)
    return roots, seeds


def graph_of(heads: Sequence[Any]) -> tuple[list[Step], list[Variable]]:
    """What the heads were computed from. It raises if that is no variable, and says why."""
    trails = []
    for head in heads:
        if not isinstance(head, Array):
            raise error(TypeError, f"backward: expected NDArrays, got {type(head).__name__}")
        if head._trail is None:
            raise error(
                MXNetError,
                "Cannot differentiate this array: nothing was recorded, since it was computed outside "
                "autograd.record(), is an input that came back unchanged, or was detached",
                "compute it, with all that leads to it, inside `with autograd.record():`",
            )
        trails.append(head._trail)
    steps, variables = upstream(trails)
    if variables:
        return steps, variables
    if spent := [
        (step, each[2]) for step in steps for each in step.inputs if each.__class__ is tuple and each[2]
    ]:
        raise error(
            MXNetError,
            "Cannot differentiate this array: it comes from a graph that backward() had finished with",
            "compute every loss before the first backward(), or give that one retain_graph=True",
            [("computed at", spent[0][0].site), ("first differentiated at", spent[0][1].site)],
        )
    raise error(
        MXNetError,
        "Cannot differentiate this array: it was recorded, but nothing that it was computed from has a "
        "gradient attached",
        "call x.attach_grad() before recording, and run the network itself inside `with autograd.record():`, "
        "with grad_req other than 'null'",
    )


def propagate(
    heads: Sequence[Any], grads: Sequence[Any], variables: Sequence[Variable], retain: bool, steps: Any = None
) -> None:
    """An executor gives no `steps`: its gradients are meant to be read and written in any order."""
    if engine.waits():
        return engine.join(propagate, heads, grads, variables, retain, steps)
    roots, seeds = roots_of(heads, grads)
    mark = modes.last_pass = Pass(here(), updates.count)
    lost, buffered, earlier = [], [], None
    for variable in variables:
        variable.fresh = True
        if variable.buffer is not None:
            buffered.append(variable)
            variable.leaf._grad = None
        elif variable.request == "write":
            unread = variable.unread
            if unread is not None and unread.updates == mark.updates and variable.leaf._grad is not None:
                lost.append(variable)
                earlier = unread.site
            variable.leaf._grad, variable.unread = None, None if steps is None else mark
    watched = local.context.journal is not None
    if watched:
        from nbdl.mx import _findings

        if lost:
            _findings.overwritten(lost, steps, earlier, mark.site)
    if roots:
        is_loss = grads[0] is None and not getattr(heads[0]._trail, "name", "").endswith("Output")
        if events.observers and is_loss and roots[0].numel() > 1:
            roots[0]._unscaled = constant(roots[0]).mean()._data  # observers follow one number
        run_backward(roots, seeds, retain, False, None)
    for step in () if retain or steps is None else steps:
        step.inputs.spent = mark
    for variable in buffered:
        _fill_buffer(variable)
    if watched:
        steps, reached = upstream(head._trail for head in heads)
        _findings.cut_off(steps, reached, bool(roots), mark.site)
        for head in heads:
            _findings.dead_terms(head._trail, steps)


def _fill_buffer(variable: Variable) -> None:
    buffer, grad = constant(variable.buffer), variable.leaf._grad  # type: ignore[arg-type]
    if variable.request == "write":
        buffer.zero_() if grad is None else buffer.copy_(grad)
    elif grad is not None:
        buffer.add_(grad)


def backward(heads: Sequence[Any], grads: Sequence[Any], retain: bool, train_mode: bool) -> None:
    steps, variables = graph_of(heads)
    with Mode(False, train_mode):
        propagate(heads, grads, variables, retain, steps)
