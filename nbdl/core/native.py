"""Where eager code leaves NumPy for a generated kernel.

The choice follows from an op and its shapes alone, and never from how often they have come. So the same call
gives the same bits every time, and a seeded run repeats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from nbdl.ops import Kind, Op, arrays, library, reduce
from nbdl.ops.spec import FLOAT32, FLOAT64, Spec

LARGE = 1 << 15
"""Elements. From here on, the passes over memory that a kernel saves soon repay making it."""

_OWN_SIZES: dict[str, float] = {
    **dict.fromkeys(("conv", "conv_transpose", "conv_weight", "max_pool", "max_spread"), LARGE / 4),
    "recurrent": LARGE / 8,  # NumPy would loop over the steps in Python
    "attention": LARGE * 4,  # each new length takes several new kernels
    "erf": LARGE,
    "cross_entropy": LARGE,
    "sum": LARGE * 2,
    "linear": np.inf,  # see `is_large_product`
}


def worth(op: Op, size: int) -> bool:
    """Whether the op is generated when its largest operand or result has this many elements."""
    if op.name in _OWN_SIZES:
        return size >= _OWN_SIZES[op.name]
    return size >= LARGE and op.kind is Kind.COMPOSITE and not op.has_kernel


_GPU_LAYERS = {
    *("conv", "conv_transpose", "conv_weight", "max_pool", "max_spread", "sum_pool", "sum_spread"),
    *("normalize", "moments", "recurrent"),
}


def worth_on_gpu(op: Op, size: int) -> bool:
    """There each primitive costs a launch whatever its size, so layers are generated sooner.

    NVRTC is slow, though. Products stay with cuBLAS, and what works along a dimension stays with CuPy, or
    generating text would compile a kernel for each new length.
    """
    if op.name in _GPU_LAYERS:
        return size >= LARGE / 16
    along = op.name in ("matmul", "attention") or "dim" in op.attrs or "dims" in op.attrs
    return not along and op.kind is Kind.COMPOSITE and worth(op, size)


def is_large_product(a: Any, b: Any) -> bool:
    """Whether `a @ b` is one that BLAS would share among its threads, and has no very narrow side."""
    columns = b.shape[-1]
    return a.size * columns >= 1 << 19 and min(a.shape[-2], columns) >= 8 and a.dtype in (FLOAT32, FLOAT64)


def product_worth(op: Op, operands: Sequence[Spec]) -> bool:
    if op is library.linear:
        x, weight = operands[:2]
        rows = Spec((prod(x.shape[:-1]), x.shape[-1]), x.dtype, ())
        return is_large_product(rows, weight._replace(shape=weight.shape[::-1]))
    return op is library.matmul and is_large_product(*operands)


def gradients_worth(op: Op, size: int) -> bool:
    if op.name == "index":
        return size >= LARGE / 4  # `np.add.at` is slow
    return op is not reduce.sum_ and worth(op, size)


class _Slot:
    """`nbdl` fills it, so that the core need not import the compiler."""

    run: Callable[..., list[np.ndarray] | None]
    """Takes an op, arrays, attributes and, to save finding them, perhaps the arrays' layouts. Gives the
    results, or None if NumPy has to compute them, or to raise the op's error."""


slot = _Slot()


def _gradients(m: Any, g: Any, *arguments: Any) -> list[Any]:
    *saved, form, wanted = arguments
    targets = [position if each else None for position, each in enumerate(wanted)]
    return [part for _, part in form.recipe.gradients(m, g, saved, form.attrs, form.operands, targets)]


_GRADIENTS = Op(Kind.ROUTINE, "gradients(g, *saved; form, wanted)", body=_gradients)


def generated_gradients(form: Any, g: Any, saved: Sequence[Any], targets: Sequence[int | None]) -> Any:
    """As `Backend.gradients`, from one program. None if there is none."""
    formulas = form.op.grads
    wanted = [None if formulas[min(i, len(formulas) - 1)] is None else t for i, t in enumerate(targets)]
    parts = slot.run(_GRADIENTS, [g, *saved], (form, tuple(t is not None for t in wanted)))
    return None if parts is None else zip([t for t in wanted if t is not None], parts, strict=True)


class _Eager(type(arrays)):  # type: ignore[misc]
    def matmul(self, a: Any, b: Any) -> Any:
        results = is_large_product(a, b) and slot.run(library.matmul, (a, b), ())
        return results[0] if results else np.matmul(a, b)

    def sum(self, x: Any, *attrs: Any) -> Any:
        generated = x.size >= _OWN_SIZES["sum"] and x.dtype in (FLOAT32, FLOAT64)
        results = generated and slot.run(reduce.sum_, (x,), attrs)
        return results[0] if results else reduce.sum_.kernel(x, *attrs)

    def gradients(self, form: Any, g: Any, saved: Sequence[Any], targets: Sequence[int | None]) -> Any:
        parts = generated_gradients(form, np.asarray(g), saved, targets) if form.native_gradients else None
        return (
            form.recipe.gradients(self, g, saved, form.attrs, form.operands, targets)
            if parts is None
            else parts
        )


eager = _Eager()
"""The back end of an eager backward pass."""
