"""Copies of memory as it was before it was written, so that steps can be run again without touching it."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.ops.memory import aligned_bytes

MOST_BYTES = 256 << 20
"""Memory beyond this is not copied. A replay reads it as it is by then, and leaves out the writes to it."""


def owner_of(array: Any) -> Any:
    """The array that holds the memory, which all of its views share. On a GPU it is the block of memory."""
    if array.__class__ is gpu.ndarray:
        return array.data.mem
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, type(array)):
            owner = link
    return owner


def _bytes_of(array: Any, owner: Any) -> Any:
    """All of the owner's memory, or None if that has gaps."""
    if array.__class__ is gpu.ndarray:
        return gpu.ndarray((owner.size,), np.uint8, gpu.cupy.cuda.MemoryPointer(owner, 0))
    return owner.reshape(-1).view(np.uint8) if owner.flags.c_contiguous else None


def _copy(memory: Any, spare: Any = None) -> Any:
    if memory.__class__ is gpu.ndarray:
        with gpu.beside(memory):
            return memory.copy()  # CuPy's pool has spare memory of its own
    room = aligned_bytes(memory.nbytes) if spare is None else spare
    room[...] = memory
    return room


def _view(room: Any, owner: Any, array: Any) -> Any:
    """What `array` is to `owner`, in a copy of `owner`."""
    if array.__class__ is gpu.ndarray:
        return gpu.ndarray(array.shape, array.dtype, room.data + (array.data.ptr - owner.ptr), array.strides)
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    return np.ndarray(array.shape, array.dtype, room, offset, array.strides)


class Undo:
    """Takes each block of memory at its first write."""

    def __init__(self) -> None:
        self.bytes, self.limit = 0, MOST_BYTES
        self.complete = True
        self.copies: dict[int, tuple[Any, Any]] = {}
        """Each owner and its copy, by the owner's id."""
        self.met: dict[int, Any] = {}
        """The arrays that need no second look, by id."""
        self._spares: dict[int, list[Any]] = {}

    def save(self, array: Any) -> None:
        self.met[id(array)] = array
        owner = owner_of(array)
        if id(owner) in self.copies or not owner.size:
            return
        memory = _bytes_of(array, owner)
        if self.bytes + (owner if memory is None else memory).nbytes > self.limit:
            self.complete = False
            return
        if memory is None:
            return
        spares = self._spares.get(memory.nbytes)
        try:
            self.copies[id(owner)] = owner, _copy(memory, spares.pop() if spares else None)
            self.bytes += memory.nbytes
        except MemoryError:  # the program itself may still fit
            self.complete = False

    def clear(self) -> None:
        """The copies' memory serves again: fresh pages would cost more than the copying does."""
        self._spares = {}
        for _, room in self.copies.values():
            if isinstance(room, np.ndarray):
                self._spares.setdefault(room.nbytes, []).append(room)
        self.bytes, self.complete, self.copies, self.met = 0, True, {}, {}


class Shadows:
    """The memory that a replay works on. It starts as `undo` has it, and changes nothing else."""

    def __init__(self, undo: Undo) -> None:
        self._undo = undo
        self.complete = undo.complete
        self.will_write = True
        """If not, the copies that `undo` has serve as they are."""
        self._rooms: dict[int, Any] = {}
        self._real: dict[int, Any] = {}

    def of(self, array: Any) -> Any:
        """What stands for one of the program's arrays."""
        owner = owner_of(array)
        saved = self._undo.copies.get(id(owner))
        if saved is None or not array.size:
            self._real[id(owner)] = owner
            return array
        if id(owner) not in self._rooms:
            self._rooms[id(owner)] = _copy(saved[1]) if self.will_write else saved[1]
        return _view(self._rooms[id(owner)], owner, array)

    def is_real(self, array: Any) -> bool:
        """Whether it is the program's own memory, which must not be written."""
        return id(owner_of(array)) in self._real
