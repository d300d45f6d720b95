"""The Tensor class: its state, and the attributes that need no op. Other modules add its methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nbdl.base import devices, dtypes, formats, gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.names import naming
from nbdl.core.node import Node, Storage, new_storage
from nbdl.core.origins import Origin
from nbdl.core.values import Value, value_of
from nbdl.ops import views

__all__ = ["Size", "Tensor"]

F = TypeVar("F", bound=Callable[..., Any])


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if item.__class__ is tuple else item

    def __add__(self, other: Any) -> Any:
        return Size(tuple.__add__(self, other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"{naming.package}.Size({list(self)})"


class Tensor:
    """An array of numbers that remembers how it was computed, with PyTorch's methods."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_base",
        "_cut",
        "_data",
        "_grad",
        "_node",
        "_storage",
        "_tracked",
    )

    _data: Value
    _storage: Storage
    _node: Node | None
    _tracked: bool
    """Whether it requires a gradient. For a view, that is as of `_seen`."""
    _cut: Origin | None
    """Why it requires none, if it came from something that does. Not set on a result that has a node."""
    _grad: Tensor | None
    _base: Tensor | None
    """For a view: the tensor whose graph a write goes into. `_chain` leads here from it, and `_seen` is the
    storage's last write when this view's node was built."""
    _chain: views.Chain = ()
    _seen = 0
    _unscaled: Value | None = None
    """For a loss that a `GradScaler` has multiplied: the one to show."""
    _hooks: dict[int, Callable[..., Any]] | None = None

    __array_priority__ = 1000  # so that `np.float32(2) * tensor` is left to us
    __pandas_priority__ = 5000  # likewise for a frame or a series
    __hash__ = object.__hash__
    is_mps = is_xpu = is_meta = is_sparse = is_quantized = is_nested = False
    layout = formats.strided

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for hook in {"__torch_function__", "__torch_dispatch__"} & set(vars(cls)):
            raise error(NotImplementedError, f"{cls.__name__} defines {hook}, which nbdl would never call")

    @staticmethod
    def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Any:
        return Tensor._alias(cls, data).requires_grad_(require_grad)

    def as_subclass(self, cls: type[Tensor]) -> Any:
        """A view of this whole tensor, of class `cls`."""
        view = self.view(self.shape)
        twin = over(view._data, view._storage, cls)
        twin._node, twin._tracked, twin._base = view._node, view._tracked, view._base
        twin._chain, twin._seen = view._chain, view._seen
        return twin

    @staticmethod
    def _alias(cls: type[Tensor], of: Tensor) -> Any:
        """A tensor of class `cls` over the same memory, outside the graph."""
        return over(of._data, of._storage, cls)

    def _array(self) -> Any:
        """The array as it is now, on its device."""
        context = local.context
        if context.journal is not None and context.journal.detailed:
            context.journal.noted("read", (self,))
        if context.recorder is not None:
            context.recorder.before_reading()
        return self._data.read()

    def _values(self) -> np.ndarray:
        """The array, for Python to look at now. From a GPU it is a copy, which waits for the GPU's work."""
        array = self._array()
        return gpu.download(array) if array.__class__ is gpu.ndarray else array

    @property
    def shape(self) -> Size:
        return Size(self._data.shape)

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.BY_NUMPY[self._data.dtype]

    @property
    def device(self) -> devices.device:
        return self._data.layout.device

    @property
    def is_cpu(self) -> bool:
        return self._data.layout.device is devices.CPU

    @property
    def is_cuda(self) -> bool:
        return self._data.layout.device is not devices.CPU

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    def dim(self) -> int:
        return len(self._data.shape)

    def size(self, dim: int | None = None) -> Any:
        shape = self._data.shape
        if dim is None:
            return Size(shape)
        if not shape:
            raise error(IndexError, f"size({dim}): a 0-d tensor has no dimensions")
        return shape[axis(dim, shape)]

    def numel(self) -> int:
        return prod(self._data.shape)

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self._data.dtype.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    def data_ptr(self) -> int:
        """The address of the first element, by which aliases can be told."""
        if not self.numel():
            return 0
        return self._array().data.ptr if self.is_cuda else self._array().ctypes.data

    def storage_offset(self) -> int:
        """How many elements this view starts after the tensor that it was taken from."""
        if self._base is None or not self.numel():
            return 0
        return (self.data_ptr() - self._base.data_ptr()) // self.element_size()

    def get_device(self) -> int:
        return self.device.index if self.is_cuda else -1

    def is_pinned(self) -> bool:
        return self.is_cpu and gpu.cupy is not None and gpu.is_pinned(self._array())

    def is_signed(self) -> bool:
        return self.dtype.is_signed

    def stride(self, dim: int | None = None) -> Any:
        strides = self._data.layout.spec.strides
        return strides if dim is None else strides[axis(dim, self._data.shape)]

    def is_contiguous(self, memory_format: formats.memory_format = formats.contiguous_format) -> bool:
        layout = self._data.layout
        if memory_format is formats.channels_last:
            return len(layout.shape) == 4 and bool(views.permute.rule(layout.spec, (0, 2, 3, 1)).is_dense)
        formats.check_format("is_contiguous", memory_format)
        return layout.is_dense

    def is_floating_point(self) -> bool:
        return self._data.dtype.kind in dtypes.FLOATS

    def __len__(self) -> int:
        shape = self._data.shape
        if not shape:
            raise error(TypeError, "len() of a 0-d tensor", "read its value with .item()")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._data.shape:
            raise error(TypeError, "iteration over a 0-d tensor", "read its value with .item()")
        return (self[i] for i in range(len(self)))

    if TYPE_CHECKING:
        requires_grad: bool
        grad: Tensor | None
        data: Tensor

        def __init__(self, *data_or_sizes: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __pow__ = __matmul__ = __and__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __floordiv__ = __eq__ = __ne__ = __add__  # type: ignore[assignment]
        __invert__ = __neg__


_new = object.__new__


def over(value: Value, storage: Storage | None = None, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor of a value, outside any graph."""
    tensor = _new(cls)
    tensor._data = value
    tensor._storage = storage or new_storage()
    tensor._node = tensor._grad = tensor._base = tensor._cut = None
    tensor._tracked = False
    return tensor


def wrap(array: np.ndarray, storage: Storage | None = None) -> Tensor:
    return over(value_of(array), storage)


def note(what: str, tensor: Tensor) -> Tensor:
    """Tell the journal, if it is sampling this step, of something that is no op."""
    journal = local.context.journal
    if journal is not None and journal.detailed:
        journal.noted(what, (tensor,))
    return tensor


def method(function: F, *names: str) -> F:
    """Make `function` a method of Tensor too, under its own name and `names`."""
    for name in (function.__name__, *names):
        setattr(Tensor, name, function)
    return function


def axis(dim: int, shape: tuple[int, ...], extra: int = 0) -> int:
    """`dim` counted from the front, in a tensor of `shape` that gains `extra` dimensions."""
    rank = len(shape) + extra or 1
    if not -rank <= dim < rank:
        raise error(
            IndexError,
            f"Dimension out of range for shape {shape}: expected {-rank} to {rank - 1}, got {dim}",
            "count dimensions from 0, or if one is missing, such as the batch, add it with unsqueeze",
        )
    return dim.__index__() % rank


def expect_tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise error(TypeError, f"{name}: expected a tensor, got {type(value).__name__}", _to_tensor(value))
    return value


def _to_tensor(value: Any) -> str:
    """How to get a tensor from what was given in its place."""
    first = value[0] if isinstance(value, tuple | list) and value else None
    if hasattr(value, "_fields") and isinstance(first, Tensor):
        return f"take one of its parts, such as .{value._fields[0]}"
    if isinstance(value, tuple) and isinstance(first, Tensor):
        return "take the tensor out of it: recurrent and attention layers return a pair, as in `out, _ = ...`"
    if isinstance(first, Tensor):
        return "unpack it, as in `x, y = batch`, or join its tensors with nbdl.stack(...)"
    if isinstance(first, str):
        return "number the names first, and make a tensor of the numbers"
    if value is None:
        return "look for a function, such as a forward, that has no `return`"
    if hasattr(value, "to_numpy"):
        return "convert it with nbdl.tensor(table.to_numpy(), dtype=nbdl.float32)"
    if callable(value):
        return "call it, and pass its result"
    if type(value).__module__.startswith("PIL."):
        return "convert the image with transforms.ToTensor()"
    return (
        "convert it with nbdl.as_tensor(...)"
        if isinstance(value, np.ndarray | list | tuple | float | int)
        else ""
    )
