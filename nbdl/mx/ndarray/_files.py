"""MXNet's `.params` files: a list of arrays, and a list of their names. All numbers are little-endian."""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.formats.files import AGAIN, Unreadable, fill, remaining, replacing, truncated
from nbdl.formats.limits import MOST_MX_DIMENSIONS
from nbdl.mx._modes import modes
from nbdl.mx.base import TYPE_FLAGS, MXNetError
from nbdl.mx.context import cpu
from nbdl.mx.ndarray._calls import holding
from nbdl.mx.ndarray.ndarray import NDArray

_LIST = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
"""Version 2 added the storage type, and in 3 an array may have no dimensions. Before 1 there was no mark."""


def _unpack(file: IO[bytes], layout: str) -> tuple[Any, ...]:
    size = struct.calcsize(layout)
    data = file.read(size)
    if len(data) < size:
        raise truncated(size, len(data))
    return struct.unpack(layout, data)


def _claimed(file: IO[bytes], count: int, size: int, what: str) -> int:
    left = remaining(file)
    if count * size > left:
        raise Unreadable(
            f"it is truncated or damaged: it claims {count} {what}, with {left} bytes left", AGAIN
        )
    return count


def _is_possible(shape: tuple[int, ...]) -> bool:
    small = len(shape) <= MOST_MX_DIMENSIONS and math.prod(size or 1 for size in shape) < 2**56
    return small and min(shape, default=0) >= 0


def _read_array(file: IO[bytes]) -> np.ndarray:
    (mark,) = _unpack(file, "<I")
    if mark in (_V2, _V3) and _unpack(file, "<i")[0] != 0:
        raise Unreadable("it holds a sparse array, and nbdl leaves out sparse storage", "save it as dense")
    marked = mark in (_V1, _V2, _V3)
    rank = _unpack(file, "<I")[0] if marked else mark
    if _V3 < mark < _V3 + 16:
        raise Unreadable(
            f"a newer MXNet wrote it, with arrays of version {mark - _V1 + 1}; nbdl reads up to 3"
        )
    if rank > MOST_MX_DIMENSIONS:
        raise Unreadable(f"it is damaged: an array claims {rank} dimensions", AGAIN)
    shape = _unpack(file, f"<{rank}{'q' if marked else 'I'}")
    if not shape and mark != _V3:
        raise Unreadable("it holds an array that was never given values")
    *_, flag = _unpack(file, "<iii")
    if not 0 <= flag < len(TYPE_FLAGS):
        raise Unreadable(f"an array has the unknown dtype number {flag}", AGAIN)
    if not _is_possible(shape):
        raise Unreadable(f"it is damaged: an array claims the shape {shape}", AGAIN)
    dtype = np.dtype(TYPE_FLAGS[flag])
    _claimed(file, math.prod(shape), dtype.itemsize, f"elements for an array of shape {shape}")
    memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    fill(file, memory)
    return (memory != 0 if dtype.kind == "b" else memory.view(dtype)).reshape(shape)


def _read_name(file: IO[bytes]) -> str:
    try:
        return file.read(_claimed(file, _unpack(file, "<Q")[0], 1, "bytes for a name")).decode()
    except UnicodeDecodeError:
        raise Unreadable("it is damaged: an array's name is not UTF-8", AGAIN) from None


def _read(file: IO[bytes], label: str) -> Any:
    try:
        mark, _, count = _unpack(file, "<QQQ")
        if mark != _LIST:
            raise Unreadable(
                "it does not start as MXNet's array files do", "give a file from nd.save or save_parameters"
            )
        arrays = [_read_array(file) for _ in range(_claimed(file, count, 16, "arrays"))]
        (named,) = _unpack(file, "<Q")
        if named not in (0, count):
            raise Unreadable(f"it is damaged: it has {count} arrays and claims {named} names", AGAIN)
        names = [_read_name(file) for _ in range(named)]
        if len(set(names)) < len(names):
            raise Unreadable("it is damaged: two arrays have one name", AGAIN)
        if file.read(4096).strip(b"\0"):  # Zeros may be padding.
            raise Unreadable("it is damaged: it goes on after its last array and name", AGAIN)
    except Unreadable as problem:
        raise error(MXNetError, f"cannot load {label}: {problem}", problem.fix) from None
    loaded = [holding(modes.array_class or NDArray, core.tensor(each), cpu()) for each in arrays]
    return dict(zip(names, loaded, strict=True)) if names else loaded


def load(fname: str | os.PathLike[str]) -> Any:
    """The list or the dictionary of arrays that was saved, on the CPU."""
    try:
        with open(os.fspath(fname), "rb") as file:
            return _read(file, repr(os.fspath(fname)))
    except OSError as failure:
        raise error(MXNetError, f"cannot load {os.fspath(fname)!r}: {failure.strerror}") from None


def load_frombuffer(buf: bytes) -> Any:
    return _read(io.BytesIO(buf), "the buffer")


def save(fname: str | os.PathLike[str], data: Any) -> None:
    """Write an array, a list of arrays, or a dictionary of them by name."""
    names = list(data) if isinstance(data, Mapping) else []
    arrays = (
        list(data.values())
        if isinstance(data, Mapping)
        else data
        if isinstance(data, list | tuple)
        else [data]
    )
    for each, kind in [*((name, str) for name in names), *((array, NDArray) for array in arrays)]:
        if not isinstance(each, kind):
            raise error(
                TypeError, f"save takes NDArrays, with strings as any names, got {type(each).__name__}"
            )
    for array in arrays:
        if not _is_possible(array.shape):
            raise error(MXNetError, f"save: MXNet's files cannot hold an array of shape {array.shape}")
    with replacing(fname) as draft, draft.open("wb") as file:
        file.write(struct.pack("<QQQ", _LIST, 0, len(arrays)))
        for array in arrays:
            values = array.asnumpy()
            mark = _V3 if array._has_0d or not values.shape else _V2
            flag = TYPE_FLAGS.index(values.dtype.name)
            file.write(struct.pack(f"<IiI{values.ndim}qiii", mark, 0, values.ndim, *values.shape, 1, 0, flag))
            file.write(values.reshape(-1).view(np.uint8).data)
        file.write(struct.pack("<Q", len(names)))
        for name in map(str.encode, names):
            file.write(struct.pack("<Q", len(name)) + name)
