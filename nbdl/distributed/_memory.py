"""Tensors as the arrays that go between ranks.

No collective call is an op. Whatever has been recorded runs first, and the call then works on the tensors'
memory. So it is on no tape, and nothing that runs a tape again can make it a second time.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.base.sites import here
from nbdl.core.inplace import check_writable, mark_written
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.core.values import value_of
from nbdl.ops import move

_arrivals: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def has_arrived(array: Any) -> bool:
    """Whether an array of the journal's is what other ranks sent."""
    return id(array) in _arrivals


def settle() -> None:
    """Run what has been recorded."""
    if (recorder := local.context.recorder) is not None:
        recorder.before_exchange()


def described(name: str, tensor: Any) -> str:
    value = expect_tensor(name, tensor)._data
    return f"{value.dtype.name} {value.shape}{' on a GPU' if tensor.is_cuda else ''}"


def dense(array: Any, stays: bool) -> Any:
    """The array or a contiguous copy, which is on the host unless a GPU's array `stays` where it is."""
    if array.__class__ is not gpu.ndarray:
        return np.asarray(array, order="C")
    if not stays:
        return gpu.download(array)
    with gpu.beside(array):
        return array if array.flags.c_contiguous else array.copy()


def store(target: Any, values: Any) -> None:
    if target.__class__ is not gpu.ndarray:
        target[...] = gpu.to_host(values)
        return
    with gpu.beside(target):
        target[...] = values if values.__class__ is gpu.ndarray else gpu.upload(values, target.data.device_id)


def read(tensor: Tensor, stays: bool = False) -> Any:
    """Its values, as `dense` gives them. Do not write to them."""
    settle()
    return dense(tensor._data.read(), stays)


@contextmanager
def writing(tensor: Tensor, stays: bool = False) -> Iterator[Any]:
    """The same, to be changed: they are the tensor's when the block ends."""
    check_writable(tensor)
    array = read(tensor, stays)
    with receiving([tensor]):
        yield array
        if array is not tensor._data.array:
            store(tensor._data.array, array)


@contextmanager
def receiving(tensors: Sequence[Tensor]) -> Iterator[list[Any]]:
    """The tensors' own arrays, to write other ranks' values to. Autograd and the doctor hear of it."""
    settle()
    context, site, values = local.context, here(), [tensor._data for tensor in tensors]
    arrays = [value.read() for value in values]
    if context.journal is not None:
        context.journal.writing(values)
    yield arrays
    mark_written([tensor._storage for tensor in tensors], site)
    if context.journal is not None:
        # To a replay it is a write of constants, so that it gets the same values and asks no rank for them.
        for value in values:
            with gpu.beside(value.array):
                came = value_of(value.array.copy())
            _arrivals[id(came.array)] = came.array
            context.journal.submitted(move.write, (), (value, came), (), site, context.scope)
