"""Sharing memory with NumPy, and through it with pandas, matplotlib and DLPack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.core.creation import from_numpy, shared_on_gpu
from nbdl.core.tensors import Tensor, expect_tensor, method

__all__ = ["from_dlpack", "to_dlpack"]


class _Export:
    """Owns the array that `numpy()` returns and every view of it, so its life says when the sharing ends."""

    @uninterrupted
    def __init__(self, array: np.ndarray, exports: list[None]) -> None:
        self.array, self.exports = array, exports
        self.__array_interface__ = array.__array_interface__
        exports.append(None)

    def __del__(self) -> None:
        self.exports.pop()


@method
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """An array that shares this tensor's memory."""
    context = local.context
    if not force and context.grad_enabled and self.requires_grad:
        raise error(
            RuntimeError, "Can't call numpy() on Tensor that requires grad", "use tensor.detach().numpy()"
        )
    if self.is_cuda:
        if force:
            return self._values()
        message = f"can't convert {self.device} device type tensor to numpy"
        raise error(TypeError, message, "copy it to the CPU first, with tensor.cpu().numpy()")
    if context.recorder is not None:
        context.recorder.flush()  # the caller may write to what recorded ops have yet to read
    storage = self._storage
    if storage.exports == ():
        storage.exports = []
    values = self._values()
    shared = np.asarray(_Export(values, storage.exports))
    return shared if shared.dtype == values.dtype else shared.view(values.dtype)  # bfloat16 arrives as bytes


@method
def to_numpy(self: Tensor) -> np.ndarray:
    """What matplotlib asks for. Without it, `hist` would walk a tensor element by element."""
    return numpy(self.float() if self.dtype is dtypes.bfloat16 else self)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(numpy(self), dtype, copy=copy)


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    """So that `np.exp(tensor)` is a tensor, as in PyTorch."""
    array = np.asarray(array)
    return from_numpy(array.copy() if any(step < 0 for step in array.strides) else array)


_REDUCTIONS = {np.all, np.amax, np.amin, np.any, np.max, np.mean, np.min, np.prod, np.std, np.sum, np.var}
"""NumPy would call our method of that name, whose arguments and defaults differ: `std` divides by n - 1."""


@method
def __array_function__(
    self: Tensor, function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if function in _REDUCTIONS or function is np.transpose:
        args = tuple(numpy(each) if isinstance(each, Tensor) else each for each in args)
        kwargs = {name: numpy(each) if isinstance(each, Tensor) else each for name, each in kwargs.items()}
    result = np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
    return from_numpy(result) if function is np.transpose else result


# ---- DLPack

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = (1, 0), 2, 3


def exported(tensor: Tensor) -> Any:
    """The CuPy array of a tensor, for code that may use its memory at any time from now on."""
    if (recorder := local.context.recorder) is not None:
        recorder.flush()
    tensor._storage.exports = tensor._storage.exports or [None]
    return tensor._array()


def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    """By this CuPy and Numba share a tensor on a GPU. Others lack it, since that is how libraries ask."""
    if not self.is_cuda:
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
    if self.requires_grad:
        message = "Can't get __cuda_array_interface__ on a tensor that requires grad"
        raise error(RuntimeError, message, "use tensor.detach()")
    if self.dtype is dtypes.bfloat16:
        raise error(TypeError, "the CUDA array interface has no bfloat16", "use DLPack, or .float()")
    with gpu.on(self.device.index):
        return exported(self).__cuda_array_interface__


setattr(Tensor, "__cuda_array_interface__", property(_cuda_array_interface))  # noqa: B010


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise error(BufferError, "Can't export tensors that require gradient", "use tensor.detach()")
    if self.is_cuda:
        if options.get("copy") and options.get("dl_device") != _DLPACK_CPU:
            self, options = self.clone(), {**options, "copy": None}  # CuPy copies only to the CPU
        with gpu.on(self.device.index):
            return exported(self).__dlpack__(**options)
    if self.dtype is dtypes.bfloat16:
        raise error(BufferError, "nbdl cannot export bfloat16 through DLPack", "convert it with .float()")
    if options.get("stream") == -1:  # asks for no synchronization, and the CPU needs none
        del options["stream"]
    return numpy(self).__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (_DLPACK_CUDA, self.device.index) if self.is_cuda else _DLPACK_CPU


def to_dlpack(tensor: Tensor, /) -> Any:
    """A DLPack capsule that shares the tensor's memory. It can be consumed once."""
    return expect_tensor("to_dlpack", tensor).detach().__dlpack__()


class _Capsule:
    """NumPy takes a capsule only from an object that makes one."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array, or of a DLPack capsule."""
    where = None if device is None else devices.resolve(device)
    shared = _shared(ext_tensor)
    if where not in (None, shared.device):
        if copy is False:
            raise error(ValueError, f"from_dlpack: going from {shared.device} to {where} needs a copy")
        return shared.to(where)
    return shared.clone() if copy else shared


def _shared(ext_tensor: Any) -> Tensor:
    source: Any = _Capsule(ext_tensor) if type(ext_tensor).__name__ == "PyCapsule" else ext_tensor
    if not hasattr(source, "__dlpack__"):
        got = type(source).__name__
        raise error(TypeError, f"from_dlpack: expected a capsule or an object with __dlpack__, got {got}")
    kind, index = getattr(source, "__dlpack_device__", lambda: (None, None))()
    if kind not in (None, _DLPACK_CPU[0], _DLPACK_PINNED):
        with gpu.on(devices.resolve(f"cuda:{index}").index):
            return shared_on_gpu(gpu.cupy.from_dlpack(source))
    try:
        array = np.from_dlpack(source)
    except (RuntimeError, BufferError, ValueError):
        # A bare capsule does not say where its memory is, and NumPy leaves one that it refuses unused.
        if source is ext_tensor or gpu.problem():
            raise
        return shared_on_gpu(gpu.cupy.from_dlpack(ext_tensor))
    if source is not ext_tensor and "versioned" not in repr(ext_tensor):
        # The older capsule cannot say that it is read-only. NumPy assumes so, and PyTorch does not.
        owner = _Export(array, [])
        owner.__array_interface__["data"] = (array.ctypes.data, False)
        array = np.asarray(owner)
    return from_numpy(array)
