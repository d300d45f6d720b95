"""Subscripts. A part that is one block of memory is a view, and any other is a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError
from nbdl.mx.ndarray._calls import Array, call, translated, write


def _bound(value: Any) -> Any:
    return int(value._tensor) if isinstance(value, Array) else value


def _part(part: Any, tensor: Tensor) -> Any:
    if part.__class__ is int or part is None or part is Ellipsis:
        return part
    if part.__class__ is slice:
        return slice(_bound(part.start), _bound(part.stop), _bound(part.step))
    if isinstance(part, Array):
        places = constant(part._tensor)
    elif isinstance(part, list | tuple | range | np.ndarray):
        places = core.tensor(np.asarray([_bound(each) for each in part] if part.__class__ is list else part))
    else:
        return part
    return (places if places.dtype is core.bool else places.long()).to(tensor.device)


def _key(tensor: Tensor, key: Any) -> tuple[tuple[Any, ...], list[int]]:
    """The key as the runtime takes it, on a tensor that has been flipped along the axes listed."""
    parts = [_part(part, tensor) for part in (key if isinstance(key, tuple) else (key,))]
    if not any(part.__class__ is slice and (part.step or 1) < 0 for part in parts):
        return tuple(parts), []
    flipped, axis = [], 0
    for i, part in enumerate(parts):
        if part is Ellipsis:
            axis = tensor.ndim - sum(each is not None for each in parts[i + 1 :])
            continue
        if part.__class__ is slice and (part.step or 1) < 0:
            last = tensor.shape[axis] - 1
            start, stop, step = part.indices(last + 1)
            parts[i] = slice(last - start, last - stop, -step)
            flipped.append(axis)
        axis += part is not None
    return tuple(parts), flipped


def _picked(tensor: Tensor, key: Any) -> Tensor:
    if key.__class__ is int:
        return tensor[key]
    key, flipped = _key(tensor, key)
    return (tensor.flip(flipped) if flipped else tensor)[key]


def get(array: Any, key: Any) -> Any:
    if key.__class__ is slice and key == slice(None):
        return array
    # An index is an input too: a variable behind it gets a gradient of zeros.
    indices = [part for part in (key if isinstance(key, tuple) else (key,)) if isinstance(part, Array)]
    return call(lambda tensor, *_: _picked(tensor, key), [array, *indices], name="slice", view=True)


def put(array: Any, key: Any, value: Any) -> None:
    if value is array and key.__class__ is slice and key == slice(None):  # the second half of `x[:] += y`
        return
    if isinstance(value, np.generic):
        value = value.item()
    elif not isinstance(value, Array | int | float):
        numbers = np.asarray(value)
        if numbers.dtype.kind not in "biuf":
            raise error(
                TypeError, f"an array can be given numbers or arrays of them, got {type(value).__name__}"
            )
        value = core.tensor(numbers.astype(array._tensor._data.dtype))

    def store(tensor: Tensor, value: Any) -> None:
        if isinstance(value, Tensor):
            value = value.to(tensor.device, tensor.dtype)
            value = value.clone() if value._storage is tensor._storage else value
        elif not tensor.is_floating_point():
            value = int(value)
        parts, flipped = _key(tensor, key if tensor.ndim else ...)
        target = tensor.flip(flipped) if flipped else tensor
        target[parts] = value
        if flipped:
            tensor.copy_(target.flip(flipped))

    try:
        write(array, value, store)
    except RuntimeError as failure:
        if isinstance(failure, MXNetError):
            raise
        raise translated("assignment", failure) from None
