"""Arithmetic on float16 and bfloat16: widen the operands to float32, compute, and round the result once.

A `Form` swaps an op on such operands for a composite that does so. Kernels and code generators therefore only
move 16-bit values, and convert them with the two ops `widen` and `narrow`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.base.dtypes import is_half
from nbdl.ops import elementwise, move
from nbdl.ops.spec import FLOAT32, Spec, dense
from nbdl.ops.table import TABLE, Kind, Op, specs

AS_THEY_ARE = {elementwise.copy, move.write, move.update, move.cat, move.index, move.fill}
"""Ops that do no arithmetic on 16-bit operands, or widen them themselves. Nor do views."""

WRITING: set[Op] = set()
"""The widened routines. They write to their operands' float32 copies, and round those back."""

WIDE_FACTORS = (elementwise.mul, elementwise.div, elementwise.floor_divide)
"""One operand may be a float32 number, as in PyTorch: `x / 65536` is not `x / inf`."""


def _unlisted(kind: Kind, signature: str, **parts: Any) -> Op:
    """An op that formulas cannot name."""
    op = Op(Kind.ROUTINE, signature, **parts)
    op.kind, op.is_routine = kind, kind is Kind.ROUTINE
    AS_THEY_ARE.add(op)
    return op


widen = _unlisted(
    Kind.ELEMENTWISE,
    "widen(x)",
    rule=lambda x: dense(x.shape, FLOAT32),
    kernel=lambda x: np.asarray(x).astype(FLOAT32, order="C"),
    grads=[lambda m, g: g],
    spell=lambda s, x: x.widened(),
)
narrow = _unlisted(
    Kind.ELEMENTWISE,
    "narrow(x; dtype)",
    rule=lambda x, dtype: dense(x.shape, dtype),
    kernel=lambda x, dtype: np.asarray(x).astype(dtype, order="C"),
    grads=[lambda m, g: g],
    spell=lambda s, x, dtype: x.narrowed(dtype),
)


fill_on = _unlisted(Kind.COMPOSITE, "fill(x; to, device)", body=lambda m, x, to, device: m.fill(x, to))
"""`fill` on a GPU, from a number on the host. No other op names the device of its result."""


def wide(m: Any, x: Any) -> Any:
    return m.call(widen, (x,), ()) if is_half(m.dtype(x)) else x


def rounded(m: Any, x: Any, dtype: np.dtype) -> Any:
    """`x`, which is not of 16 bits, as `dtype`, which may be."""
    through = FLOAT32 if is_half(dtype) else dtype
    x = x if m.dtype(x) == through else m.cast(x, through)
    return m.call(narrow, (x,), (dtype,)) if is_half(dtype) else x


def add(m: Any, a: Any, b: Any) -> Any:
    """`m.add`, for code that may meet any float dtype."""
    dtype = m.dtype(a)
    return m.add(a, b) if dtype.itemsize != 2 else rounded(m, m.add(wide(m, a), wide(m, b)), dtype)


class _Watching:
    """Stands for the back end `m`, and notes what is written, through views too."""

    def __init__(self, m: Any) -> None:
        self._m, self.written = m, set[int]()
        self._bases: dict[int, tuple[Any, int]] = {}
        """By a view's id: the view, so that the id stays its own, and its base's id."""

    def _base(self, x: Any) -> int:
        return self._bases.get(id(x), (x, id(x)))[1]

    def write(self, target: Any, source: Any) -> Any:
        self.written.add(self._base(target))
        return self._m.write(target, source)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._m, name)
        if name not in TABLE or not TABLE[name].is_view:
            return function

        def view(x: Any, *attrs: Any) -> Any:
            result = function(x, *attrs)
            self._bases[id(result)] = result, self._base(x)
            return result

        return view


@functools.cache
def _widened(op: Op, kinds: tuple[np.dtype, ...]) -> Op:
    """`op` in float32, with its first results rounded to `kinds`. Residuals stay wide."""

    def body(m: Any, *arguments: Any) -> Any:
        count = len(arguments) - len(op.attrs)
        inputs, attrs = [wide(m, x) for x in arguments[:count]], arguments[count:]
        if op is elementwise.cast:
            return rounded(m, inputs[0], *attrs)
        if op.is_routine:
            watching = _Watching(m)
            result = op.body(watching, *inputs, *attrs)
            for given, used in zip(arguments, inputs, strict=False):
                if used is not given and id(used) in watching.written:
                    m.write(given, rounded(m, used, m.dtype(given)))
        else:
            # On tensors an op gives only its first result, and second derivatives need the residuals too.
            result = op.body(m, *inputs, *attrs) if op.recompute else m.call(op, inputs, attrs)
        if result.__class__ not in (tuple, list):  # a `Spec` is a kind of tuple
            return rounded(m, result, kinds[0])
        return [rounded(m, x, kind) for x, kind in zip(result, kinds, strict=False)] + [*result[len(kinds) :]]

    widened = _unlisted(
        Kind.ROUTINE if op.is_routine else Kind.COMPOSITE,
        f"{op.name}({', '.join(op.inputs)}; {', '.join(op.attrs)})",
        body=body,
        grads=op.grads,
        residuals=op.residuals,
        recompute=op.recompute,
    )
    if op.is_routine:
        WRITING.add(widened)
    return widened


def choose(op: Op, operands: Sequence[Spec], attrs: tuple[Any, ...]) -> Op:
    """The op to run in place of `op`, where an operand or the result is of 16 bits."""
    if op.is_view or op in AS_THEY_ARE or (op is move.index_put and not attrs[0]):
        return op
    if op in WIDE_FACTORS:
        return _widened(op, (next(each.dtype for each in operands if is_half(each.dtype)),))
    found = specs.call(op, operands, attrs)
    results = [found] if isinstance(found, Spec) else found[: len(found) - len(op.residuals)]
    return _widened(op, tuple(each.dtype for each in results))


class WideRecipe:
    """A `Recipe` that runs in float32, and rounds each gradient once."""

    __slots__ = ("_inner", "picks")

    def __init__(self, inner: Any) -> None:
        self._inner, self.picks = inner, inner.picks

    def gradients(
        self,
        m: Any,
        g: Any,
        saved: Sequence[Any],
        attrs: tuple[Any, ...],
        operands: Sequence[Any],
        targets: Sequence[int | None],
    ) -> list[tuple[int, Any]]:
        kinds = {target: operand.dtype for target, operand in zip(targets, operands, strict=True)}
        widened = [dense(each.shape, FLOAT32) if is_half(each.dtype) else each for each in operands]
        parts = self._inner.gradients(m, wide(m, g), [wide(m, x) for x in saved], attrs, widened, targets)
        return [(target, rounded(m, part, kinds[target])) for target, part in parts]
