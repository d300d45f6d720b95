"""`cupy.ndarray`. It is no NumPy array: `_host` is one over the same memory, for the stand-in's own use."""

from types import SimpleNamespace

import numpy as np

from tests.gpu.standin.machine import machine
from tests.gpu.standin.memory import Memory, MemoryPointer

namespace = None
"""The stand-in's `cupy`."""


def _address(array):
    return array.__array_interface__["data"][0]


def made(values):
    """The result of a kernel: a new dense array on the current GPU."""
    values = np.asarray(values)
    result = ndarray(values.shape, values.dtype)
    result._host[...] = values
    machine.counts["launches"] += 1
    return result


def read(array):
    """The values of a kernel's operand."""
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    machine.refuse_in_capture("a kernel of the stand-in's own")
    if array.data.device_id != machine.current.device:
        raise ValueError(
            f"The device where the array resides ({array.data.device_id}) is different from the current "
            f"device ({machine.current.device}). Peer access is unavailable between these devices."
        )
    return array._host


def converted(values, dtype):
    """A GPU clamps a float to the range of a 32-bit or 64-bit integer, and makes NaN 0."""
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"):
        if values.dtype.kind in "fV" and dtype.kind in "iu":
            limits = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 4)}")
            wide = np.nan_to_num(values.astype(np.longdouble if values.dtype.kind == "f" else float))
            values = np.clip(wide, limits.min, limits.max).astype(limits.dtype)
        return values.astype(dtype)


def _reduced(array, name, axis, keepdims, **options):
    with np.errstate(all="ignore"):
        return made(getattr(read(array), name)(axis, keepdims=bool(keepdims), **options))


def _operator(name, reflected=False):
    def operator(self, other):
        return getattr(namespace, name)(*((other, self) if reflected else (self, other)))

    return operator


class ndarray:
    __slots__ = ("__weakref__", "_host", "base", "data")
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = (shape,) if isinstance(shape, int) else tuple(shape), np.dtype(dtype)
        size = dtype.itemsize
        for n in shape:
            size *= n
        self.data = MemoryPointer(Memory(size), 0) if memptr is None else memptr
        self._host, self.base = self.data._as(shape, dtype, strides), None

    def _view(self, host, moved=False):
        view = object.__new__(ndarray)
        view._host, view.base = host, self if self.base is None else self.base
        view.data = self.data + (_address(host) - self.data.ptr) if moved and host.size else self.data
        return view

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._host.flags.c_contiguous))
    device = property(lambda self: namespace.cuda.Device(self.data.device_id))

    def __len__(self):
        return len(self._host)

    # ---- views

    def view(self, dtype=None, type=None):
        return self._view(self._host.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape):
        host = self._host.reshape(*shape)
        return (
            self._view(host) if not host.size or np.may_share_memory(host, self._host) else self._fresh(host)
        )

    def _fresh(self, values):
        read(self)
        return made(values)

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))

    # ---- subscripts

    def _subscript(self, subscript):
        """NumPy's subscript, and whether it holds arrays. A position in one wraps round, as in CuPy."""
        parts = list(subscript) if isinstance(subscript, tuple) else [subscript]
        if not any(isinstance(part, ndarray) for part in parts):
            if any(isinstance(part, list | np.ndarray) for part in parts):
                raise TypeError("this subscript would be copied to the GPU")
            return (*parts, ...) if ... not in parts else tuple(parts), False
        read(self)
        for dim, part in enumerate(parts):
            if isinstance(part, ndarray):
                assert part.dtype.kind in "iu", "a mask would wait for the GPU, to count its elements"
                parts[dim] = read(part) % max(self.shape[dim], 1)
            else:
                assert isinstance(part, slice)
        return tuple(parts), True

    def __getitem__(self, subscript):
        parts, picks = self._subscript(subscript)
        return made(self._host[parts]) if picks else self._view(self._host[parts], moved=True)

    def __setitem__(self, subscript, value):
        parts, picks = self._subscript(subscript)
        if not picks and not isinstance(value, ndarray):
            return self[subscript].fill(value)
        values, target = converted(read(value), self.dtype), read(self)
        machine.counts["launches"] += 1
        if picks:
            # Of several writes to one place any may win. NumPy lets the last, so here the first does.
            places = np.arange(target.size).reshape(target.shape)[parts]
            values = np.broadcast_to(values, np.shape(places)).ravel()[::-1]
            target.flat[np.ravel(places)[::-1]] = values
            return
        part = target[parts]
        like = (part.shape, part.strides, part.dtype) == (value.shape, value.strides, value.dtype)
        if like and part.flags.c_contiguous and _address(part) != value.data.ptr:
            assert not np.may_share_memory(part, value._host), "cudaMemcpy between memory that overlaps"
        part[...] = values

    # ---- kernels

    def fill(self, value):
        value = np.asarray(value, self.dtype)
        if value.shape:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        machine.counts["launches"] += 1
        read(self)[...] = 0 if value == 0 and self.flags.c_contiguous else value  # a memset loses the sign

    def copy(self, order="C"):
        """From any GPU to the current one."""
        assert order == "C"
        return made(self._host)

    def astype(self, dtype, order="K", *, copy=True):
        if not copy and dtype == self.dtype and (order == "K" or self.flags.c_contiguous):
            return self
        values = converted(read(self), dtype)
        if order == "C":
            return made(values)
        slowest_first = np.argsort([-abs(step) for step in self.strides], kind="stable")
        return made(values.transpose(slowest_first)).transpose(np.argsort(slowest_first))

    def sum(self, axis=None, dtype=None, *, keepdims=False):
        return _reduced(self, "sum", axis, keepdims, dtype=dtype)

    def prod(self, axis=None, dtype=None, *, keepdims=None):
        return _reduced(self, "prod", axis, keepdims, dtype=dtype)

    def max(self, axis=None, *, keepdims=False):
        return _reduced(self, "max", axis, keepdims)

    def min(self, axis=None, *, keepdims=False):
        return _reduced(self, "min", axis, keepdims)

    def all(self, axis=None, *, keepdims=False):
        return _reduced(self, "all", axis, keepdims)

    def any(self, axis=None, *, keepdims=False):
        return _reduced(self, "any", axis, keepdims)

    def __neg__(self):
        return namespace.negative(self)

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        function = getattr(namespace, ufunc.__name__, None)
        return function(*inputs, **kwargs) if function and method == "__call__" else NotImplemented

    def __array_function__(self, func, types, args, kwargs):
        function = getattr(namespace, func.__name__, None)
        return function(*args, **kwargs) if function else NotImplemented

    # ---- leaving the GPU

    def get(self, *, out=None, blocking=True):
        assert self.data.device_id == machine.current.device, "it would wait for another GPU's stream"
        machine.counts.update({"downloads": 1, "bytes down": self.nbytes})
        values = np.array(self._host, order="C")
        if out is None:
            out = np.empty_like(values)
        elif (out.shape, out.dtype) != (self.shape, self.dtype) or not out.flags.c_contiguous:
            raise ValueError("Shape mismatch")
        machine.in_flight.append(lambda: np.copyto(out, values))
        if blocking:
            machine.wait()
        return out

    def _refuse(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    # CuPy allows all but the first, and waits for the GPU without a word.
    __array__ = __bool__ = __int__ = __float__ = __iter__ = __reduce__ = _refuse

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "stream": 1,
            "version": 3,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
        }

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy is True:
            raise BufferError("copy=True only supported for copy to CPU.")
        return PyCapsule(self)

    def __dlpack_device__(self):
        return 2, self.data.device_id


class PyCapsule:
    """Stands for a DLPack capsule of GPU memory, which NumPy cannot take."""

    def __init__(self, array):
        self.array = array


_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "xor": "bitwise_xor",
    "and": "bitwise_and", "or": "bitwise_or", "rshift": "right_shift",
}  # fmt: skip
for _name, _ufunc in _OPERATORS.items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc))
    setattr(ndarray, f"__r{_name}__", _operator(_ufunc, reflected=True))
for _name, _ufunc in {"eq": "equal", "ne": "not_equal", "lt": "less", "gt": "greater"}.items():
    setattr(ndarray, f"__{_name}__", _operator(_ufunc))
