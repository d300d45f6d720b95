"""The functions at CuPy's top level."""

import numpy as np

from tests.gpu.standin.arrays import PyCapsule, made, ndarray, read
from tests.gpu.standin.machine import machine
from tests.gpu.standin.memory import pointer_at

__all__ = [
    "arange", "argsort", "argwhere", "array", "asarray", "broadcast_to", "concatenate", "cumprod", "cumsum",
    "empty", "from_dlpack", "get_default_memory_pool", "matmul", "may_share_memory", "searchsorted", "where",
]  # fmt: skip


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def arange(start, stop=None, step=1, dtype=None):
    return made(np.arange(*((start,) if stop is None else (start, stop)), step=step, dtype=dtype))


def array(obj, *, order="K", blocking=False):
    assert isinstance(obj, np.ndarray) and order == "C"
    machine.counts.update({"uploads": 1, "bytes up": obj.nbytes})
    result = ndarray(obj.shape, obj.dtype)
    result._host[...] = obj
    if blocking:
        machine.wait()
    return result


def asarray(a):
    """Only for what is on a GPU already."""
    if isinstance(a, ndarray):
        return a if a.data.device_id == machine.current.device else a.copy()
    described = a.__cuda_array_interface__
    address, _ = described["data"]
    if not address:
        return ndarray(described["shape"], described["typestr"])
    pointer = pointer_at(address, anywhere=True)
    shared = ndarray(described["shape"], described["typestr"], pointer, described.get("strides"))
    return asarray(shared)


def from_dlpack(array):
    capsule = array if isinstance(array, PyCapsule) else array.__dlpack__(stream=1, max_version=(1, 0))
    if not isinstance(capsule, PyCapsule):
        raise BufferError("CPU arrays cannot be directly imported to CuPy. Use `cupy.array(numpy_array)`.")
    return capsule.array.view()


def broadcast_to(array, shape):
    view = np.broadcast_to(array._host, shape)
    view.flags.writeable = True
    return array._view(view)


def may_share_memory(a, b):
    return np.may_share_memory(a._host, b._host)


def where(condition, x=None, y=None):
    values = [each if isinstance(each, np.generic) else read(each) for each in (x, y)]
    assert values[0].dtype == values[1].dtype and values[0].dtype.kind != "V"
    return made(np.where(read(condition), *values))


def concatenate(tup, axis=0):
    return made(np.concatenate(list(map(read, tup)), axis))


def matmul(x1, x2):
    assert x1.dtype == x2.dtype
    return made(np.matmul(read(x1), read(x2)))


def _along(function, a, axis, *more):
    """CuPy moves the axis to the end and back, so the result is not row-major."""
    assert a.size and a.dtype.kind != "V"
    with np.errstate(all="ignore"):
        result = made(function(np.moveaxis(read(a), axis, -1), -1, *more))
    return result._view(np.moveaxis(result._host, -1, axis))


def cumsum(a, axis=None, dtype=None):
    return _along(np.cumsum, a, axis, dtype)


def cumprod(a, axis=None, dtype=None):
    return _along(np.cumprod, a, axis, dtype)


def argsort(a, axis=-1):
    return _along(np.argsort, a, axis, "stable")


def searchsorted(a, v, side="left"):
    assert a.ndim == 1 and a.dtype == v.dtype
    return made(np.searchsorted(read(a), read(v), side))


def argwhere(a):
    machine.wait()
    return made(np.argwhere(read(a)))


class MemoryPool:
    """It keeps no free blocks."""

    def used_bytes(self):
        return machine.used[machine.current.device]

    total_bytes = used_bytes

    def free_all_blocks(self):
        machine.counts["releases"] += 1

    def set_limit(self, size=None, fraction=None):
        machine.capacity = size or int((fraction or 1) * (16 << 30))


def get_default_memory_pool():
    return MemoryPool()
