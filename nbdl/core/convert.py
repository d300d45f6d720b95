"""Tensors as other things: other dtypes, Python numbers, copies and pickles."""

from __future__ import annotations

import copy
import sys
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, formats, gpu
from nbdl.base.errors import error
from nbdl.core.dispatch import apply
from nbdl.core.interop import from_dlpack, to_dlpack
from nbdl.core.moving import move
from nbdl.core.printing import set_printoptions
from nbdl.core.tensors import Tensor, expect_tensor, method, wrap
from nbdl.ops import elementwise

__all__ = [
    "from_dlpack",
    "is_complex",
    "is_floating_point",
    "is_tensor",
    "numel",
    "set_printoptions",
    "to_dlpack",
]


def is_tensor(obj: Any, /) -> bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return expect_tensor("is_floating_point", input).is_floating_point()


@method
def is_complex(input: Tensor) -> bool:
    return expect_tensor("is_complex", input).dtype.is_complex


def numel(input: Tensor) -> int:
    return expect_tensor("numel", input).numel()


@method
def to(
    self: Tensor,
    *where: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: formats.memory_format | None = None,
) -> Tensor:
    """`to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other)`, then `non_blocking` and `copy`.

    Unchanged, it is `self`.
    """
    flags = 0
    for given in where:
        if isinstance(given, bool):
            flags += 1
            non_blocking, copy = (given, copy) if flags == 1 else (non_blocking, given)
        elif isinstance(given, Tensor):
            dtype, device = given.dtype, given.device
        elif isinstance(given, dtypes.dtype | type):
            dtype = given
        elif isinstance(given, str | int | devices.device):
            device = given
        elif given is not None:
            raise error(TypeError, f"to: expected a dtype, a device or a tensor, got {given!r}")
    if memory_format is not None:
        formats.check_format("to", memory_format, self.ndim)
    kind = self._data.dtype if dtype is None else dtypes.as_dtype(dtype)._numpy
    if device is not None and (there := devices.resolve(device)) is not self._data.layout.device:
        # The GPU converts, since it is the faster, and may still be writing to a copy on the CPU.
        if there is devices.CPU:
            return move(to(self, dtype=dtype), there, non_blocking)
        self, copy = move(self, there, non_blocking), False
    return self if kind == self._data.dtype and not copy else apply(elementwise.cast, (self,), (kind,))


def _add_cast(name: str, dtype: dtypes.dtype) -> None:
    def cast(self: Tensor, *, memory_format: formats.memory_format | None = None) -> Tensor:
        return to(self, dtype=dtype, memory_format=memory_format)

    cast.__name__ = cast.__qualname__ = name
    cast.__doc__ = f"This tensor as {dtype}."
    method(cast)


_CASTS = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
}
for _name, _dtype in _CASTS.items():
    _add_cast(_name, _dtype)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    return to(self, other)


@method
def cpu(self: Tensor, memory_format: formats.memory_format | None = None) -> Tensor:
    return to(self, device=devices.CPU, memory_format=memory_format)


@method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a GPU: the one named, or else its own, or else the current one."""
    return to(self, device=gpu_named(device, self.device), non_blocking=non_blocking)


def gpu_named(given: Any, otherwise: devices.device = devices.CPU) -> devices.device:
    if given is None:
        return devices.resolve("cuda" if otherwise is devices.CPU else otherwise)
    if devices.device(given).type != "cuda":
        raise error(RuntimeError, f"cuda: expected a GPU such as 0 or 'cuda:0', got {given!r}", "use .to()")
    return devices.resolve(given)


@method
def pin_memory(self: Tensor, device: Any = None) -> Tensor:
    """A copy in page-locked memory, from which `to("cuda", non_blocking=True)` does not wait."""
    if problem := gpu.problem():
        message = f"pin_memory: there is no accelerator to pin memory for, because {problem.missing}"
        raise error(RuntimeError, message, "leave the call out")
    if self.is_cuda:
        raise error(RuntimeError, f"pin_memory: expected a tensor on the CPU, got one on {self.device}")
    if self.is_pinned():
        return self
    pinned = wrap(gpu.pinned_empty(self._data.shape, self._data.dtype))
    pinned._storage.exports = [None]  # a GPU may be reading it, so a write must not be put off
    return pinned.copy_(self)


class _InUse:
    """Dies with a storage, and then keeps its memory out of the pool until a stream has caught up."""

    def __init__(self, array: Any, stream: Any) -> None:
        self._array, self._stream = array, stream

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if not finalizing() and self._array.__class__ is gpu.ndarray:
            with gpu.on(self._stream.device.index):
                gpu.keep_until(self._stream._stream.record(), self._array)


@method
def record_stream(self: Tensor, s: Any) -> None:
    """Say that this tensor is used on a stream other than the one that it was made on."""
    if not self.is_cuda:
        raise error(NotImplementedError, "record_stream: expected a tensor on a GPU, got one on the CPU")
    self._storage.exports = [*self._storage.exports, _InUse(self._array(), s)]


# ---- Python numbers


def _only_value(self: Tensor, wanted: str, kind: type[Exception], fix: str) -> Any:
    if self.numel() != 1:
        raise error(kind, f"a tensor of shape {self._data.shape} cannot be converted to {wanted}", fix)
    return self._values().item()


@method
def item(self: Tensor) -> Any:
    return _only_value(self, "one number", RuntimeError, "reduce it first, or use .tolist()")


@method
def tolist(self: Tensor) -> Any:
    return self._values().tolist()


@method
def __bool__(self: Tensor) -> bool:
    return bool(_only_value(self, "a Boolean value: that is ambiguous", RuntimeError, "use .any() or .all()"))


@method
def __int__(self: Tensor) -> int:
    return int(_only_value(self, "an int", ValueError, "use .long()"))


@method
def __float__(self: Tensor) -> float:
    return float(_only_value(self, "a float", ValueError, "use .float()"))


@method
def __index__(self: Tensor) -> int:
    if self.is_floating_point():
        raise error(TypeError, f"only an integer tensor can be an index, and this one is {self.dtype}")
    return int(_only_value(self, "an index", TypeError, ""))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_value(self, "a complex number", ValueError, ""))


@method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())


# ---- copies

_PICKLE_VERSION = 1
_OWN_ATTRIBUTES = ("_chain", "_seen", "_hooks", "_unscaled")


def _attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in _OWN_ATTRIBUTES}


def _rebuild(
    version: int,
    cls: type[Tensor],
    array: np.ndarray,
    requires_grad: bool,
    attributes: dict[str, Any],
    device: str = "cpu",
) -> Tensor:
    """Stored pickles name this function, so it keeps its name and place."""
    if version > _PICKLE_VERSION:
        raise error(
            ValueError, f"this tensor was pickled in format {version}, by a newer nbdl", "upgrade nbdl"
        )
    tensor = Tensor._alias(cls, wrap(np.array(array, order="C")).to(device)).requires_grad_(requires_grad)
    vars(tensor).update(attributes)
    return tensor


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    parts = (_PICKLE_VERSION, type(self), self._values(), self.requires_grad, _attributes(self))
    return _rebuild, parts if self.is_cpu else (*parts, str(self.device))


@method
def __copy__(self: Tensor) -> Tensor:
    twin = Tensor._alias(type(self), self).requires_grad_(self.requires_grad)
    vars(twin).update(_attributes(self))
    return twin


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        node: Any = self.grad_fn
        raise error(
            RuntimeError,
            "only leaves of the graph can be deep-copied",
            "use .detach().clone(), or copy a model that keeps this result before its first call",
            causes=[(f"this one is the result of {node.form.op.name} at", node.site)],
        )
    twin = memo[id(self)] = Tensor._alias(type(self), self.detach().clone())
    twin._tracked = self._tracked
    twin._grad = copy.deepcopy(self._grad, memo)
    vars(twin).update(copy.deepcopy(_attributes(self), memo))
    return twin
