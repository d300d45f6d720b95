"""The old ways to make a tensor: `Tensor(...)`, `x.new(...)`, and a class for each dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes
from nbdl.base.errors import error
from nbdl.core.arguments import named
from nbdl.core.creation import Device, as_tensor, tensor, zeros
from nbdl.core.tensors import Size, Tensor, method

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type",
]  # fmt: skip


def _construct(arguments: Sequence[Any], dtype: dtypes.dtype, device: Device, size: Any = None) -> Tensor:
    """`(2, 3)` are sizes, and `([2, 3],)` is data."""
    if size is not None:
        return zeros(*arguments, size=size, dtype=dtype, device=device)
    if len(arguments) != 1 or isinstance(given := arguments[0], int | np.integer | Size):
        return zeros(*arguments or (0,), dtype=dtype, device=device)
    if isinstance(given, float):
        raise error(
            TypeError, f"expected sizes or a sequence of data, got the float {given}", "use nbdl.tensor"
        )
    if isinstance(given, Tensor):
        return given.to(device, dtype)[...]
    if isinstance(given, np.ndarray) and given.flags.writeable and min(given.strides, default=0) >= 0:
        return as_tensor(given, dtype, device)
    return tensor(given, dtype=dtype, device=device)


def _new(cls: type[Tensor], *data_or_sizes: Any, device: Device = None, size: Any = None) -> Tensor:
    if cls is Tensor and len(data_or_sizes) == 1 and isinstance(data_or_sizes[0], Tensor):
        return data_or_sizes[0][...]
    return Tensor._alias(cls, _construct(data_or_sizes, dtypes.default.floating, device, size))


Tensor.__new__ = staticmethod(_new)  # type: ignore[assignment,method-assign]


@method
def new(self: Tensor, *data_or_sizes: Any, device: Device = None, size: Any = None) -> Tensor:
    """As `Tensor(...)`, with this tensor's dtype and device."""
    return _construct(data_or_sizes, self.dtype, device or self.device, size)


class _TensorType(type):
    """Calling such a class makes a plain tensor, and any of its dtype and kind of device is an instance."""

    dtype: dtypes.dtype
    is_cuda = is_sparse = False
    _device: Device = None

    def __call__(cls, *data_or_sizes: Any, device: Device = None, size: Any = None) -> Tensor:
        return _construct(data_or_sizes, cls.dtype, device or cls._device, size)

    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cuda == cls.is_cuda
        )


_CLASSES: dict[dtypes.dtype, _TensorType] = {}


def _class(name: str, dtype: dtypes.dtype) -> Any:
    _CLASSES[dtype] = _TensorType(f"{name}Tensor", (), {"dtype": dtype, "__module__": "nbdl"})
    return _CLASSES[dtype]


BoolTensor, ByteTensor = _class("Bool", dtypes.bool_), _class("Byte", dtypes.uint8)
CharTensor, ShortTensor = _class("Char", dtypes.int8), _class("Short", dtypes.int16)
IntTensor, LongTensor = _class("Int", dtypes.int32), _class("Long", dtypes.int64)
HalfTensor, BFloat16Tensor = _class("Half", dtypes.float16), _class("BFloat16", dtypes.bfloat16)
FloatTensor, DoubleTensor = _class("Float", dtypes.float32), _class("Double", dtypes.float64)


CUDA_CLASSES = {
    cls.__name__: _TensorType(
        cls.__name__, (), {"dtype": dtype, "is_cuda": True, "_device": "cuda", "__module__": "nbdl.cuda"}
    )
    for dtype, cls in _CLASSES.items()
}


def _meaning(given: Any) -> tuple[Device, dtypes.dtype]:
    """A class or its name says the kind of device too, and a dtype does not."""
    if isinstance(given, str):
        for cls in (*_CLASSES.values(), *CUDA_CLASSES.values()):
            if given in (f"{top}{'.cuda' * cls.is_cuda}.{cls.__name__}" for top in ("torch", "nbdl")):
                return _meaning(cls)
        raise error(ValueError, f"invalid type: expected a name such as 'torch.FloatTensor', got {given!r}")
    if given is Tensor:
        return devices.CPU, dtypes.default.floating
    if isinstance(given, _TensorType):
        return given._device or devices.CPU, given.dtype
    return None, dtypes.as_dtype(given)


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """This tensor as a dtype, a class such as `FloatTensor`, or a class's name. With none, that name."""
    if dtype is None:  # the name is PyTorch's, because code compares it with a string
        return f"torch{'.cuda' * self.is_cuda}.{_CLASSES[self.dtype].__name__}"
    device, kind = _meaning(dtype)
    return self.to(None if device == "cuda" and self.is_cuda else device, kind, non_blocking)


method(named("type", _type))


def set_default_tensor_type(t: Any, /) -> None:
    """The older way to `set_default_dtype` and `set_default_device`."""
    device, kind = _meaning(t)
    devices.resolve(device)
    dtypes.set_default_dtype(kind)
    if device is not None:
        devices.default.set(device)
