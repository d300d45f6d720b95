"""Arrays as the runtime passes them around, and the kinds of call that ops are applied in.

Layouts and forms are interned. So everything that follows from an op, its attributes and its operands'
shapes is worked out once, and from then on costs one dictionary lookup: the checks, the results' shapes,
and what autograd saves.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from nbdl.base import devices, gpu
from nbdl.base.context import local
from nbdl.base.devices import CPU
from nbdl.base.dtypes import FLOATS, is_half
from nbdl.base.errors import error
from nbdl.core import native, origins, placing
from nbdl.ops import Op, elementwise, half
from nbdl.ops.recipes import Recipe
from nbdl.ops.spec import Shape, Spec, dense
from nbdl.ops.table import specs


class Interned(dict[Any, Any]):
    """A bounded cache that gives the same object for a key for as long as anything refers to that object."""

    def __init__(self, make: Callable[[Any], Any], most: int) -> None:
        self._make, self._most = make, most
        self._alive: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()

    def __missing__(self, key: Any) -> Any:
        made = self._alive.get(key) or self._make(key)
        if len(self) >= self._most:
            self.clear()
        self[key] = self._alive[key] = made
        return made


class Layout:
    """A spec on a device, which is `devices.CPU` or a `devices.cuda(index)`. It is compared by identity."""

    __slots__ = ("__weakref__", "device", "dtype", "is_dense", "shape", "spec")

    def __init__(self, key: tuple[Spec, int | None]) -> None:
        spec, index = key
        self.device = CPU if index is None else devices.cuda(index)
        self.spec, self.shape, self.dtype, self.is_dense = spec, spec.shape, spec.dtype, spec.is_dense


_BY_SPEC = Interned(Layout, 20_000)


def layout_of(spec: Spec, device: devices.device = CPU) -> Layout:
    return _BY_SPEC[dense(spec.shape, spec.dtype) if spec.is_dense else Spec(*spec[:3]), device.index]


def _array_layout(key: tuple[Any, ...]) -> Layout:
    shape, strides, dtype, *index = key
    spec = Spec(shape, dtype, tuple(step // dtype.itemsize for step in strides))
    return layout_of(spec, devices.cuda(*index) if index else CPU)


_BY_ARRAY = Interned(_array_layout, 20_000)


class Value:
    """An array, or the promise of one: a recorded op's result has no attribute `array` until it has run.

    It is NumPy's or CuPy's, as `layout.device` says.
    """

    __slots__ = ("array", "dtype", "failure", "layout", "origin", "serial", "shape")

    array: np.ndarray
    dtype: np.dtype
    failure: str
    """Set in place of `array` if an earlier op failed: that op's error."""
    layout: Layout
    origin: origins.Origin | None
    """Not set on the result of an op that has a node, nor on a gradient's promise."""
    serial: int
    """Set by a journal, which knows a result by this number so as not to keep it alive."""
    shape: Shape

    def read(self) -> np.ndarray:
        try:
            return self.array
        except AttributeError:
            recorder = local.context.recorder
        if recorder is not None:
            recorder.flush()
        if not hasattr(self, "array"):
            raise missing_value(self)
        return self.array


def laid_out(array: np.ndarray, layout: Layout) -> Value:
    value = Value()
    value.array, value.layout, value.shape, value.dtype = array, layout, layout.shape, layout.dtype
    value.origin = None
    return value


def value_of(array: Any) -> Value:
    if array.__class__ is gpu.ndarray:
        return laid_out(array, _BY_ARRAY[array.shape, array.strides, array.dtype, array.data.device_id])
    return laid_out(array, _BY_ARRAY[array.shape, array.strides, array.dtype])


def missing_value(value: Value) -> Exception:
    if not hasattr(value, "failure"):
        return error(
            RuntimeError, "this tensor has no value yet: its compiled call is running in another thread"
        )
    return error(
        RuntimeError,
        f"this tensor has no value: its compiled call failed before computing it, with {value.failure}",
        "give the variable a new value",
    )


class Form:
    """An op with its attributes, on operands of certain layouts and places in the graph.

    On 16-bit floats `op` is a stand-in that widens them, and is the one to run.

    Making one raises if they do not fit. Its key is flat, because that is built for every op: the op, the
    attributes, whether gradients are on, and then each operand's layout, followed unless the op is a
    routine by whether it requires a gradient.
    """

    __slots__ = (
        "__weakref__",
        "attrs",
        "cuts",
        "device",
        "lead",
        "native",
        "native_gradients",
        "op",
        "operands",
        "recipe",
        "results",
        "tracked",
    )

    def __init__(self, key: tuple[Any, ...]) -> None:
        self.op: Op = key[0]
        self.attrs: tuple[Any, ...] = key[1]
        self.operands: tuple[Layout, ...] = key[3:] if self.op.is_routine else key[3::2]
        self.tracked: tuple[bool, ...] = key[4::2] if key[2] else ()
        self.device: devices.device = placing.device_of(self.op, self.attrs, self.operands, self.tracked)
        """Where it runs, and its results are."""
        given = [layout.spec for layout in self.operands]
        narrow = any(is_half(each.dtype) for each in given) or (
            self.op in (elementwise.cast, half.narrow) and is_half(self.attrs[0])
        )
        if narrow:
            self.op = half.choose(self.op, given, self.attrs)
        found = specs.call(self.op, given, self.attrs)
        layouts = [layout_of(each, self.device) for each in ([found] if isinstance(found, Spec) else found)]
        self.results = [(layout, layout.shape, layout.dtype) for layout in layouts]
        size = max((prod(each.shape) for each in (*self.operands, *(r[0] for r in self.results))), default=0)
        if self.device is CPU:
            self.native = native.worth(self.op, size) or native.product_worth(self.op, given)
            self.native_gradients = native.gradients_worth(self.op, size)
        else:
            worth = native.worth_on_gpu(self.op, size) and self.op is not half.fill_on
            self.native = self.native_gradients = worth
        self.recipe: Any = None
        """None unless the result gets a node."""
        if any(self.tracked) and self.op.grads and self.results[0][2].kind in FLOATS:
            recipe = Recipe(key[0], self.tracked)
            self.recipe = half.WideRecipe(recipe) if narrow else recipe
        self.cuts = self.recipe is None and not self.op.is_routine and any(key[4::2])
        """Whether an operand requires a gradient and the result does not."""
        plain = not (self.cuts or self.op.is_routine) and self.results
        self.lead = origins.lead_of(key[0], self.operands, self.results[0][0]) if plain else None

    def promises(self) -> list[Value]:
        results = []
        for fields in self.results:
            value = Value()
            value.layout, value.shape, value.dtype = fields
            results.append(value)
        return results


FORMS = Interned(Form, 20_000)
ROUTINE_FORMS = Interned(Form, 256)
"""Apart from the others, because each is as large as a whole backward pass."""
