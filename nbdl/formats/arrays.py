"""Checked ways from the bytes of a file to arrays and tensors."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, gpu
from nbdl.core.moving import carry
from nbdl.core.node import new_storage
from nbdl.core.origins import entered
from nbdl.core.tensors import Size, Tensor, wrap
from nbdl.core.values import Value, value_of
from nbdl.formats.files import Unreadable, expect
from nbdl.formats.limits import MOST_DIMENSIONS


def dtype_named(name: str) -> dtypes.dtype:
    for dtype in dtypes.BY_NAME.values():
        if dtype._name == name:
            return dtype
    raise Unreadable(f"it uses the dtype {name}, which nbdl lacks", "convert those tensors before saving")


def counts(numbers: Sequence[Any]) -> tuple[int, ...]:
    if len(expect(numbers, "a shape", list, tuple, Size)) > MOST_DIMENSIONS:
        raise Unreadable(f"it is damaged: an array claims {len(numbers)} dimensions")
    if not all(type(number) is int and 0 <= number < 2**62 for number in numbers):
        raise Unreadable("it is damaged: a size or a stride is not a count")
    return tuple(numbers)


def numpy_dtype(code: str) -> np.dtype:
    """A dtype of numbers, text or times. Those that can hold pointers are refused."""
    if code == "bfloat16":
        return dtype_named(code)._numpy
    # NumPy would evaluate the text of anything with fields or a shape.
    if not re.fullmatch(r"[<>|=]?[a-zA-Z]\d{0,10}(\[\w{1,16}\])?", expect(code, "a dtype", str)):
        raise Unreadable(f"it is damaged: {code!r} is no dtype")
    dtype = np.dtype(code)
    if dtype.kind not in "biufcSUmM":
        raise Unreadable(f"it holds a NumPy array of dtype {dtype}", "save that array as a list")
    return dtype


def array_from(data: Any, dtype: np.dtype, shape: Sequence[int], fortran: bool = False) -> np.ndarray:
    if not isinstance(dtype, np.dtype):
        raise TypeError(f"expected a NumPy dtype, got {type(dtype).__name__}")
    memory = np.frombuffer(data, np.uint8).copy()
    # An element of no bytes would let an array of any length through.
    if len(memory) != prod(counts(shape)) * (dtype.itemsize or bool(shape)):
        raise Unreadable(f"it is damaged: {len(memory)} bytes cannot be {dtype} of shape {tuple(shape)}")
    if dtype.kind == "U" and memory.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise Unreadable("it is damaged: an array of text has a character that does not exist")
    return settled(np.ndarray(shape, dtype, memory, order="F" if fortran else "C"))


def settled(array: np.ndarray) -> np.ndarray:
    """Kernels take a bool for 0 or 1, and a file can hold any byte."""
    if array.dtype.kind == "b":
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
    return array


class Block:
    """Memory from a file. The tensors over it are aliases of each other, as they were when saved."""

    def __init__(self, memory: np.ndarray, location: str = "cpu") -> None:
        self.memory = memory.reshape(-1).view(np.uint8)
        self.location = location
        self._storage = new_storage()
        self._values: list[Value] = []

    def move(self, device: devices.device) -> None:
        """Put the tensors made so far on a GPU, as aliases still. Nobody but the reader has seen them."""
        memory = carry(self.memory, device)
        for value in self._values:
            old = value.array
            with gpu.on(device.index):
                start = memory.data + (old.ctypes.data - self.memory.ctypes.data) if old.size else None
                value.array = gpu.ndarray(old.shape, old.dtype, start, old.strides if old.size else None)
            value.layout = value_of(value.array).layout

    def _kept(self, tensor: Tensor) -> Tensor:
        self._values.append(tensor._data)
        return tensor

    def tensor(
        self, dtype: dtypes.dtype, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Tensor:
        """Strides and the offset count elements."""
        shape, strides, size = counts(shape), counts(strides), dtype.itemsize
        if 0 in shape:
            return self._kept(wrap(np.empty(shape, dtype._numpy)))
        if len(strides) != len(shape):
            raise Unreadable(f"it is damaged: a tensor of shape {shape} has the strides {strides}")
        last = counts([offset])[0] + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if (last + 1) * size > len(self.memory):
            raise Unreadable(
                f"it is damaged: a tensor of shape {shape} needs {(last + 1) * size} bytes, "
                f"and its storage has {len(self.memory)}"
            )
        steps = [step * size for step in strides]
        array: np.ndarray = np.ndarray(shape, dtype._numpy, self.memory, offset * size, steps)
        return self._kept(entered("file", wrap(array, self._storage)))

    def whole(self, array: np.ndarray) -> Tensor:
        """For the array that this block was made of."""
        return self._kept(entered("file", wrap(array, self._storage)))
