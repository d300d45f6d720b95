"""Clipping gradients. Each function is one routine over all the tensors, and reads no value."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from nbdl import core
from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import here
from nbdl.core import Tensor
from nbdl.core.dispatch import scalar, submit
from nbdl.core.inplace import check_writable, mark_written
from nbdl.core.promotion import expect_kind
from nbdl.core.tensors import expect_tensor, over
from nbdl.ops import Kind, Op
from nbdl.ops.spec import FLOAT32, FLOAT64

Tensors = Tensor | Iterable[Tensor]


def _not_finite(value: float, order: float) -> Exception:
    message = f"the total norm of order {order} of the gradients is {value}, which cannot be clipped"
    return error(RuntimeError, message, "pass error_if_nonfinite=False to scale by it anyway")


def _norm(m: Any, arrays: Sequence[Any], order: float, strict: bool) -> Any:
    kinds = {m.dtype(each) for each in arrays}
    wide = FLOAT64 if FLOAT64 in kinds else FLOAT32
    parts = []
    for array in arrays:
        if 0 in array.shape:
            continue
        x, dims = array if m.dtype(array) == wide else m.cast(array, wide), tuple(range(len(array.shape)))
        if math.isinf(order):
            parts.append((m.amax if order > 0 else m.amin)(m.abs(x), dims, False))
        elif order == 0:  # a norm of norms, as in PyTorch: it counts the tensors that are not all zero
            parts.append(m.cast(m.amax(m.ne(x, 0), dims, False), wide))
        else:
            terms = m.mul(x, x) if order == 2 else m.abs(x) if order == 1 else m.pow(m.abs(x), order)
            parts.append(m.sum(terms, dims, False))
    combine = m.maximum if order == math.inf else m.minimum if order == -math.inf else m.add
    total = reduce(combine, parts) if parts else m.constant(0, wide)
    if order not in (0, 1, math.inf, -math.inf):
        total = m.sqrt(total) if order == 2 else m.pow(total, 1 / order)
    total = m.cast(total, kinds.pop() if len(kinds) == 1 else wide)
    return m.check(total, m.lt(m.abs(total), math.inf), (_not_finite, order)) if strict else total


def _scale(m: Any, grads: Sequence[Any], most: Any, total: Any) -> None:
    share = m.minimum(m.div(most, m.add(m.cast(total, FLOAT64), 1e-6)), 1)
    for grad in grads:
        m.write(grad, m.mul(grad, m.cast(share, m.dtype(grad))))


def _norm_body(m: Any, *arguments: Any) -> list[Any]:
    *arrays, order, strict = arguments
    return [_norm(m, arrays, order, strict)]


def _scale_body(m: Any, *arguments: Any) -> list[Any]:
    *grads, total, most = arguments
    _scale(m, grads, most, total)
    return []


def _clip_body(m: Any, *arguments: Any) -> list[Any]:
    *grads, most, order, strict = arguments
    total = _norm(m, grads, order, strict)
    _scale(m, grads, most, total)
    return [total]


def _clamp_body(m: Any, *arguments: Any) -> list[Any]:
    *grads, most = arguments
    for grad in grads:
        bound = m.cast(most, m.dtype(grad))
        m.write(grad, m.minimum(m.maximum(grad, m.neg(bound)), bound))
    return []


_NORM = Op(Kind.ROUTINE, "get_total_norm(*arrays; order, strict)", body=_norm_body)
_SCALE = Op(Kind.ROUTINE, "clip_grads_with_norm(*arrays)", body=_scale_body)
_CLIP = Op(Kind.ROUTINE, "clip_grad_norm(*arrays; order, strict)", body=_clip_body)
_CLAMP = Op(Kind.ROUTINE, "clip_grad_value(*arrays)", body=_clamp_body)


def _run(op: Op, written: list[Tensor], read: list[Tensor], *attrs: Any) -> Any:
    context, site = local.context, here(2)
    values, exposed = [], []
    for tensor in written + read:
        values.append(tensor._data)
        if tensor._storage.exports:
            exposed.append(tensor._data)
    for tensor in written:
        if exposed or not tensor._data.layout.is_dense:
            check_writable(tensor)
    run = submit if context.recorder is not None else context.later or submit
    results = run(context, op, values, attrs, site, exposed, len(written))
    if written:
        mark_written([tensor._storage for tensor in written], site)
    return over(results[0]) if results else None


def _by_device(tensors: list[Tensor]) -> list[list[Tensor]]:
    """A routine runs on one device, and a model may lie on several."""
    if gpu.cupy is None:
        return [tensors]
    groups: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.device, []).append(tensor)
    return list(groups.values())


def _gradients(name: str, parameters: Tensors) -> list[Tensor]:
    params = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    try:
        grads = [param._grad for param in params if param._grad is not None]
    except AttributeError:
        got = next(type(each).__name__ for each in params if not isinstance(each, Tensor))
        raise error(TypeError, f"{name}: expected tensors, got {got}", "pass model.parameters()") from None
    recorder = local.context.recorder
    if recorder is not None and recorder.replays:
        recorder.note_gradients(params)
    return grads


def _bound(value: Any, beside: list[Tensor]) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().double().reshape(()).to(beside[0].device)
    return scalar(float(value), FLOAT64)


# `foreach` only chooses among PyTorch's implementations of one result.


def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of the tensors, as if they were one vector."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed:
        return core.zeros(())
    listed = [expect_kind("get_total_norm", each, "f") for each in listed]
    if len(groups := _by_device(listed)) > 1:
        listed = [_run(_NORM, [], group, float(norm_type), False).to(listed[0].device) for group in groups]
        norm_type = norm_type or 1  # counts add up
    return _run(_NORM, [], listed, float(norm_type), bool(error_if_nonfinite))


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by `max_norm / total_norm`, if that is below 1."""
    name = "clip_grads_with_norm_"
    if grads := _gradients(name, parameters):
        for group in _by_device(grads):
            _run(_SCALE, group, [_bound(each, group) for each in (expect_tensor(name, total_norm), max_norm)])


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their total norm is at most `max_norm`. Gives the norm that they had."""
    grads = _gradients("clip_grad_norm_", parameters)
    if not grads:
        return core.zeros(())
    if len(groups := _by_device(grads)) > 1:
        total = get_total_norm(grads, norm_type, error_if_nonfinite)
        for group in groups:
            _run(_SCALE, group, [_bound(total, group), _bound(max_norm, group)])
        return total
    return _run(_CLIP, grads, [_bound(max_norm, grads)], float(norm_type), bool(error_if_nonfinite))


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Bring every element of the gradients into [-clip_value, clip_value]."""
    if grads := _gradients("clip_grad_value_", parameters):
        for group in _by_device(grads):
            _run(_CLAMP, group, [_bound(clip_value, group)])
