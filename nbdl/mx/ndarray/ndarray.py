"""MXNet's array, over one of the runtime's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import _fluent
from nbdl.mx._engine import engine
from nbdl.mx._modes import modes
from nbdl.mx._ops import OPERATORS
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx._ops.elementwise import cast
from nbdl.mx._ops.shapes import reshaped
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError, dtype_of, expect_dense
from nbdl.mx.context import Context, chosen, placed
from nbdl.mx.ndarray import _backward, _indexing
from nbdl.mx.ndarray._calls import Array, call, deliver, holding, invoke, write
from nbdl.mx.ndarray._trail import Variable

__all__ = ["NDArray"]


class _OneNumber(np.ndarray):
    """`"%f" % loss.asnumpy()` is common in MXNet programs, and NumPy now allows it only for 0-d arrays."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = np.asarray(array)
        return array[()] if not array.ndim else array.view(_OneNumber) if array.size == 1 else array


class NDArray(Array):
    """An array of numbers on a context. Make one with `nd.array`, `nd.zeros` and the like."""

    __slots__ = ()
    __array_priority__ = 1000.0
    __hash__ = object.__hash__
    stype = "default"
    writable = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise error(TypeError, "an NDArray is not made by calling its class", "use mx.nd.array(...)")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor._data.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return self._tensor._data.dtype.type

    @property
    def context(self) -> Context:
        return self._ctx

    ctx = context

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else self.transpose()

    # ---- values

    def asnumpy(self) -> np.ndarray:
        """A copy of the values."""
        values = engine.ready(self).numpy(force=True).copy()
        return values.view(_OneNumber) if values.size == 1 and values.ndim else values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.asnumpy(), dtype)

    def asscalar(self) -> Any:
        if self.size != 1:
            message = f"The current array is not a scalar: it has shape {self.shape}"
            raise error(ValueError, message, "reduce it first, with .mean() or .sum()")
        return self._tensor._data.dtype.type(engine.ready(self).item())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __bool__(self) -> bool:
        if self.size > 1:
            message = f"The truth value of an NDArray with multiple elements is ambiguous: shape {self.shape}"
            raise error(ValueError, message)
        return bool(self.size and self.asscalar())

    def wait_to_read(self) -> None:
        engine.ready(self)._values()

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._results, self.asnumpy(), self._ctx, _PICKLE_VERSION)

    # ---- parts and copies

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    __getitem__ = _indexing.get
    __setitem__ = _indexing.put

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """A view. Among the sizes, 0, -1, -2, -3 and -4 are MXNet's codes."""
        given = kwargs.pop("shape", shape[0] if len(shape) == 1 else shape)
        attrs = OPERATORS["Reshape"].read({"shape": given, **kwargs})
        sizes = reshaped(self.shape, attrs["shape"], attrs.get("reverse", False))
        return call(core.reshape, [self], {"shape": sizes}, "reshape", view=True)

    def _reshaping(self, name: str, inplace: bool, **attrs: Any) -> Any:
        return call(OPERATORS[name].function, [self], attrs, name, view=inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        return self._reshaping("expand_dims", inplace, axis=axis)

    def flatten(self, inplace: bool = False) -> Any:
        return self._reshaping("Flatten", inplace)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        return self._reshaping("squeeze", inplace, axis=None if axis is None else read_shape(axis))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        kind = dtype_of(dtype)
        return (
            self
            if kind is self._tensor.dtype and not copy
            else call(cast, [self], {"dtype": kind._numpy.name}, "Cast")
        )

    def copy(self) -> Any:
        return call(core.clone, [self])

    def copyto(self, other: Any) -> Any:
        """Copy into an array, or to a new one on a context."""
        if isinstance(other, NDArray):
            return deliver(self, other)
        ctx = chosen(other)
        result = call(placed, [self], {"ctx": ctx}, "copyto")
        result._ctx = ctx
        return result

    def as_in_context(self, context: Context) -> Any:
        return self if context == self._ctx else self.copyto(context)

    as_in_ctx = as_in_context

    def tostype(self, stype: str) -> Any:
        expect_dense(stype)
        return self.copy()

    def _as(self, kind: Any) -> Any:
        twin = holding(kind, self._tensor, self._ctx, self._trail)
        twin._variable, twin._viewed = self._variable, self
        return twin

    def as_nd_ndarray(self) -> Any:
        return self._as(NDArray)

    def as_np_ndarray(self) -> Any:
        from nbdl.mx.numpy import ndarray

        return self._as(ndarray)

    def __neg__(self) -> Any:
        return call(core.neg, [self])

    def __abs__(self) -> Any:
        return call(core.abs, [self])

    # ---- gradients

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Give this array a gradient, of zeros. It leaves any graph that it was computed in."""
        expect_dense(stype)
        attach(self, grad_req)

    @property
    def grad(self) -> Any:
        variable = self._variable
        return None if variable is None or variable.request == "null" else gradient_of(self)

    def detach(self) -> Any:
        """The same memory, outside the graph."""
        return holding(self._results, self._tensor.detach(), self._ctx)

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Write or add this array's gradient to every variable that it was computed from."""
        _backward.backward([self], [out_grad], retain_graph, train_mode)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


NDArray._results = NDArray


_PICKLE_VERSION = 1


def _restored(kind: Any, values: np.ndarray, ctx: Context, version: int = 1) -> Any:
    """Stored pickles name this function, so it keeps its name and place."""
    if version > _PICKLE_VERSION:
        raise error(
            ValueError, f"this array was pickled in format {version}, by a newer nbdl", "upgrade nbdl"
        )
    return holding(kind, placed(core.tensor(values), ctx), ctx)


def attach(array: Any, request: str, leaf: Callable[[Tensor], Tensor] = constant) -> Variable:
    """Make `array` a variable. `leaf` makes its tensor, which a variable keeps from then on."""
    tensor = array._tensor if array._variable is not None else leaf(array._tensor)
    variable = Variable(tensor, request)
    tensor.requires_grad_(request != "null" and tensor.is_floating_point())
    tensor._grad = None
    array._tensor, array._variable, array._viewed = tensor, variable, None
    array._trail = None if request == "null" else variable
    return variable


_gradient_classes: dict[type, type] = {}


def gradient_of(array: Any) -> Any:
    """An array that is always the variable's latest gradient, although each backward pass makes a new one."""
    kind = array._results
    if kind not in _gradient_classes:
        members = {"_tensor": property(lambda self: self._source.gradient()), "__slots__": ()}
        _gradient_classes[kind] = type(kind.__name__, (kind,), members)
    gradient: Any = object.__new__(_gradient_classes[kind])
    gradient._source, gradient._ctx, gradient._trail = array._variable, array._ctx, None
    return gradient


def apply(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return invoke(OPERATORS[name], NDArray, args, kwargs)


def binary(name: str) -> Callable[[Any, Any], Any]:
    return _fluent.binary_for(apply, NDArray, name, f"broadcast_{name}")


def _in_place(dunder: str) -> Callable[[Any, Any], Any]:
    def in_place(self: Any, other: Any) -> Any:
        if modes.recording and self._trail is not None and self._viewed is None and self._variable is None:
            return getattr(self, dunder)(other)  # MXNet refuses this, and backward may need the old values
        before = self.copy() if modes.recording else self
        result = getattr(before, dunder)(other)
        if result.shape != self.shape:
            message = f"a result of shape {result.shape} cannot be stored in an array of shape {self.shape}"
            raise error(MXNetError, message, "make a new array, as with `x = x + y` for `x += y`")
        write(self, result, Tensor.copy_)  # type: ignore[attr-defined]
        return self

    return in_place


_fluent.add_operators(NDArray, binary)
_fluent.add_methods(NDArray, apply)
for _dunder in _fluent.ARITHMETIC:
    setattr(NDArray, f"__i{_dunder}__", _in_place(f"__{_dunder}__"))
