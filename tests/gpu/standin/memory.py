"""Blocks of "GPU" memory. A pointer is the real address of host memory, so emulated kernels can follow it."""

import ctypes
import weakref

import numpy as np

from tests.gpu.standin.machine import machine

_GRAIN = 512
_JUNK = 0xFF
"""As a float of any width it is NaN."""

_blocks = weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class Memory:
    ptr = size = 0

    def __init__(self, size):
        self.device_id, rounded = machine.current.device, -(-size // _GRAIN) * _GRAIN
        machine.refuse_in_capture("allocating")
        if machine.used[self.device_id] + rounded > machine.capacity:
            raise OutOfMemoryError(rounded, machine.used[self.device_id])
        room = np.empty(rounded + 256, np.uint8)
        address = ctypes.addressof(ctypes.c_char.from_buffer(room))
        start = -address % 256
        self._bytes, self._rounded = room[start : start + size], room[start : start + rounded]
        self._bytes.fill(_JUNK)
        self.ptr, self.size = address + start if size else 0, rounded
        machine.used[self.device_id] += rounded
        _blocks[self.ptr] = self
        for hook in machine.hooks if size else ():
            hook.malloc_postprocess(
                device_id=self.device_id, size=size, mem_size=rounded, mem_ptr=self.ptr, pmem_id=id(self)
            )

    def __del__(self, machine=machine):
        machine.used[self.device_id] -= self.size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        block = pointer_at(ptr).mem
        self.ptr, self.size, self.device_id = ptr, size, device_id
        self._bytes = block._bytes[ptr - block.ptr :][:size]
        assert device_id == block.device_id and len(self._bytes) == size, "it reaches outside its block"


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.device_id, self.ptr = mem, mem.device_id, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _as(self, shape, dtype, strides):
        """NumPy refuses a view that reaches outside the block."""
        if 0 in shape:
            return np.empty(shape, dtype)
        whole = shape == (self.mem.size,) and dtype == np.uint8 and hasattr(self.mem, "_rounded")
        return np.ndarray(
            shape, dtype, self.mem._rounded if whole else self.mem._bytes, self.ptr - self.mem.ptr, strides
        )


def pointer_at(address, anywhere=False):
    """For what is handed a bare address. It must be in a live block on the current GPU."""
    block = _blocks.get(address) or next(
        (each for each in list(_blocks.values()) if 0 <= address - each.ptr < len(each._bytes)), None
    )
    assert block and (anywhere or block.device_id == machine.current.device), "an illegal memory access"
    return MemoryPointer(block, address - block.ptr)


def reachable():
    """The starts and ends of what a kernel on the current GPU may touch, in order."""
    own = [each for each in list(_blocks.values()) if each.ptr and each.device_id == machine.current.device]
    sizes = {each.ptr: -(-len(each._bytes) // 4) * 4 for each in own} | machine.pinned
    return np.array([(start, start + sizes[start]) for start in sorted(sizes)], np.uint64)


def alloc_pinned_memory(size):
    block = (ctypes.c_char * size)()
    ctypes.memset(block, _JUNK, size)
    machine.pinned[ctypes.addressof(block)] = size
    weakref.finalize(block, machine.pinned.pop, ctypes.addressof(block), None)
    return block


def is_memory_pinned(data):
    return any(start <= data < start + size for start, size in list(machine.pinned.items()))
