"""The tensor types that a module registers as its weights and its other state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl import core
from nbdl.base.context import structure
from nbdl.base.errors import error

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter"]


def _tensor_or_empty(name: str, data: object) -> core.Tensor:
    if data is not None and not isinstance(data, core.Tensor):
        message = f"{name}: expected a Tensor, got {type(data).__name__}"
        raise error(TypeError, message, "convert it with nbdl.tensor(...) first")
    return core.empty(0) if data is None else data


class Parameter(core.Tensor):
    """A leaf that shares `data`'s memory. Assigned to a module's attribute, it joins `parameters()`."""

    def __new__(cls, data: core.Tensor | None = None, requires_grad: bool = True) -> Any:
        self = core.Tensor._alias(cls, _tensor_or_empty("Parameter", data))
        self.requires_grad = requires_grad
        return self

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(core.Tensor):
    """A tensor that shares `data`'s memory. Assigned to a module's attribute, it joins `buffers()`."""

    persistent = True

    def __new__(cls, data: core.Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _tensor_or_empty("Buffer", data)
        self = core.Tensor._alias(cls, data).requires_grad_(data.requires_grad)
        self.persistent = persistent
        return self


class _Uninitialized(core.Tensor):
    """Has a dtype and no shape yet. It becomes the real thing in place, so an optimizer may hold it."""

    _becomes: type[core.Tensor]
    _dtype: core.dtype
    _device = core.device("cpu")
    _FIX = "run the model on one batch first, so that its lazy layers learn their sizes"

    @classmethod
    def _blank(cls, requires_grad: bool, device: Any, dtype: Any) -> Any:
        self = core.Tensor._alias(cls._becomes, core.empty(0, device=device, dtype=dtype))
        self.requires_grad_(requires_grad)._dtype, self._device = self.dtype, self.device
        self.__class__ = cls
        return self

    # Every op reads `_data`, so this one property makes them all refuse.
    @property
    def _data(self) -> Any:  # type: ignore[override]
        raise error(ValueError, f"an {type(self).__name__} has no values yet", self._FIX)

    @property
    def shape(self) -> core.Size:
        raise error(RuntimeError, f"an {type(self).__name__} has no shape yet", self._FIX)

    @property
    def dtype(self) -> core.dtype:
        return self._dtype

    def is_floating_point(self) -> bool:
        return self._dtype.is_floating_point

    @property
    def device(self) -> core.device:
        return self._device

    def materialize(self, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Take a shape, filled with zeros."""
        values = core.empty(shape, device=device or self._device, dtype=dtype or self._dtype)
        del self._dtype
        vars(self).pop("_device", None)
        self.__class__ = self._becomes  # type: ignore[assignment]
        self._data, self._storage = values._data, values._storage  # type: ignore[misc]
        structure.edits += 1

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self._tracked, None, self._dtype), dict(vars(self))

    def __copy__(self) -> Any:
        twin = self._blank(self._tracked, None, self._dtype)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.__copy__()


class UninitializedParameter(_Uninitialized, Parameter):
    """A lazy layer's parameter, before the first input has given it a shape."""

    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return cls._blank(requires_grad, device, dtype)


class UninitializedBuffer(_Uninitialized, Buffer):
    """A lazy layer's buffer, before the first input has given it a shape."""

    _becomes = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        self = cls._blank(requires_grad, device, dtype)
        self.persistent = persistent
        return self


def is_lazy(param: Any) -> bool:
    return isinstance(param, _Uninitialized)
