"""The back end that runs formulas on CuPy's arrays, on the current GPU.

Numbers stay on the host for as long as they can, as 0-d NumPy arrays: arithmetic among them launches
nothing, and they reach a kernel as its arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from nbdl.base import gpu
from nbdl.base.errors import error
from nbdl.ops import half, library, views, windows
from nbdl.ops.spec import FLOAT32, Shape
from nbdl.ops.table import TABLE, Backend, Kind, Op

Kernel = Callable[..., Any]

KERNELS: dict[Op, Kernel] = {}
"""Each takes arrays on the GPU, but for the operands that are in `TAKES_NUMBERS`."""
TAKES_NUMBERS: set[Op] = set()
"""These get an operand that is a number on the host as a NumPy scalar."""

_POOL_GRAIN = 512
"""CuPy's pool rounds sizes up to this."""


def kernel(op: Op | str, takes_numbers: bool = False) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        key = TABLE[op] if isinstance(op, str) else op
        KERNELS[key] = function
        if takes_numbers:
            TAKES_NUMBERS.add(key)
        return function

    return register


def filled(number: Any, shape: Shape, dtype: np.dtype) -> Any:
    array = cupy.empty(shape, dtype)
    if array.size:
        gpu.bits(array).fill(gpu.bits(np.asarray(number, dtype))[()])
    return array


class Widened:
    """A 16-bit array that counts as float32, and is converted only for a reader other than cuBLAS."""

    __slots__ = ("_wide", "narrow", "shape")
    dtype = FLOAT32

    def __init__(self, narrow: Any) -> None:
        self.narrow, self.shape, self._wide = narrow, narrow.shape, None

    def wide(self) -> Any:
        if self._wide is None:
            self._wide = self.narrow.astype(FLOAT32, order="C")
        return self._wide


def placed(x: Any) -> Any:
    """Any of the back end's values as an array on the current GPU."""
    if x.__class__ is cupy.ndarray:
        return x
    if x.__class__ is Widened:
        return x.wide()
    return gpu.upload(x, gpu.current()) if x.ndim else filled(x, (), x.dtype)


def _argument(x: Any) -> Any:
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else placed(x)


class OnGpu(Backend):
    def __init__(self, writes_inputs: bool = False, generated: Callable[..., Any] | None = None) -> None:
        self._generated = generated
        """Gives all the gradients of a large op from generated kernels, or None."""
        self._writes_inputs = writes_inputs
        """Then a widened operand has to be an array of its own from the start."""

    def call(self, op: Op, inputs: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        run = KERNELS.get(op)
        if run is None:
            if op.body is None:
                raise error(NotImplementedError, f"{op.name} has no GPU kernel", "call it on the CPU")
            return op.body(self, *inputs, *attrs)
        if all(x.__class__ is cupy.ndarray for x in inputs):
            return Widened(*inputs) if op is half.widen and not self._writes_inputs else run(*inputs, *attrs)
        if all(isinstance(x, np.ndarray) for x in inputs) and (
            op is views.slice_ or (op.kind is Kind.ELEMENTWISE and not any(x.ndim for x in inputs))
        ):
            return np.asarray(op.kernel(*inputs, *attrs))
        if inputs[0].__class__ is Widened and (result := _kept_narrow(op, inputs, attrs)) is not None:
            return result
        return run(*map(_argument if op in TAKES_NUMBERS else placed, inputs), *attrs)

    def gradients(self, form: Any, g: Any, saved: Sequence[Any], targets: Sequence[int | None]) -> Any:
        generated = self._generated if form.native_gradients else None
        parts = generated and generated(form, placed(g), saved, targets)
        return super().gradients(form, g, saved, targets) if parts is None else parts

    def constant(self, number: Any, dtype: Any) -> np.ndarray:
        return np.array(number).astype(dtype)

    def reverse(self, x: Any, dims: Sequence[int]) -> Any:
        if x.__class__ is Widened:
            return Widened(self.reverse(x.narrow, dims))
        return placed(x)[tuple(slice(None, None, -1 if d in dims else 1) for d in range(len(x.shape)))]


def _kept_narrow(op: Op, inputs: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
    """The op's result, if it can be had without widening the first operand."""
    x, *others = inputs
    if op.is_view:
        return Widened(KERNELS[op](x.narrow, *attrs))
    if op is windows.pad and isinstance(others[0], np.ndarray) and others[0] == 0:
        return Widened(KERNELS[op](x.narrow, others[0].astype(x.narrow.dtype)[()], *attrs))
    if op is library.matmul and others[0].__class__ is Widened and others[0].narrow.dtype == x.narrow.dtype:
        return KERNELS[op](x.narrow, others[0].narrow)
    return None


def _owned(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """The results, each dense and in memory of its own."""
    taken = {x.data.mem.ptr for x in inputs if x.__class__ is cupy.ndarray}
    owned = []
    for result in map(placed, results):
        memory = result.data.mem
        if not result.flags.c_contiguous or memory.ptr in taken or memory.size > result.nbytes + _POOL_GRAIN:
            result = result.copy()
        taken.add(result.data.mem.ptr)
        owned.append(result)
    return owned


_backend = functools.cache(OnGpu)


def run(
    op: Op, arrays: Sequence[Any], attrs: tuple[Any, ...], index: int, generated: Any = None
) -> list[Any]:
    """The op's results on GPU `index`. Operands are there too, or are small and on the host."""
    with gpu.on(index):
        result = _backend(op in half.WRITING, generated).call(op, arrays, attrs)
        if op.is_view:
            return [result]
        return _owned(result if isinstance(result, tuple | list) else [result], arrays)


def backward(
    op: Op, arrays: Sequence[Any], attrs: tuple[Any, ...], seen: dict[int, Any], generated: Any
) -> Any:
    """`run` for a backward pass on the current GPU, which also fills `seen` with every gradient."""
    results = op.body(_backend(False, generated), *arrays, *attrs, seen=seen)
    seen.update({slot: placed(gradient) for slot, gradient in seen.items()})
    return _owned(results, arrays)
