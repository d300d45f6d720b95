"""Rules for arithmetic and reductions. Bools and short integers are widened, as runtimes need."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbdl.onnx._graph import Graph, Wire, constant

BOOL = np.dtype(bool)
Rule = Callable[..., Wire | None]


def wide(g: Graph, x: Wire) -> Wire:
    return g.cast(x, np.int32) if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else x


def _plain(kind: str, g: Graph, *operands: Wire, **attributes: Any) -> Wire:
    return g.cast(g.add(kind, *(wide(g, x) for x in operands), **attributes), operands[0].dtype)


def _of_floats(kind: str, g: Graph, x: Wire) -> Wire:
    return x if x.dtype.kind in "biu" else g.add(kind, x)


def _compare(kind: str, g: Graph, a: Wire, b: Wire) -> Wire:
    return g.add(kind, wide(g, a), wide(g, b), dtype=BOOL)


def _or_equal(kind: str, g: Graph, a: Wire, b: Wire) -> Wire:
    if g.opset >= 12:
        return _compare(f"{kind}OrEqual", g, a, b)
    return g.add("Or", _compare(kind, g, a, b), _compare("Equal", g, a, b))


def where(g: Graph, condition: Wire, a: Wire, b: Wire) -> Wire:
    return g.cast(g.add("Where", condition, wide(g, a), wide(g, b)), a.dtype)


def _extreme(kind: str, g: Graph, a: Wire, b: Wire) -> Wire:
    if g.opset >= 12 or a.dtype.kind == "f":
        return _plain(kind, g, a, b)
    return where(g, _compare("Greater" if kind == "Max" else "Less", g, a, b), a, b)


def _bitwise(kind: str, g: Graph, *operands: Wire) -> Wire:
    return g.add(kind if operands[0].dtype == BOOL else f"Bitwise{kind}", *operands)


def _like(x: Wire, number: float) -> Wire:
    return constant(number, x.dtype)


def _times(g: Graph, x: Wire, number: float) -> Wire:
    return g.add("Mul", x, _like(x, number))


def _below(g: Graph, x: Wire, number: float) -> Wire:
    return _compare("Less", g, x, _like(x, number))


def _log1p(g: Graph, x: Wire) -> Wire:
    # The ratio cancels the error of rounding 1 + x.
    rounded = g.add("Add", x, _like(x, 1))
    kept, log = g.add("Sub", rounded, _like(x, 1)), g.add("Log", rounded)
    near = where(g, _compare("Equal", g, kept, _like(x, 0)), x, g.add("Mul", log, g.add("Div", x, kept)))
    return where(g, _below(g, g.add("Abs", x), 0.5), near, log)


def _expm1(g: Graph, x: Wire) -> Wire:
    t = g.add("Tanh", _times(g, x, 0.5))
    near = g.add("Div", _times(g, t, 2), g.add("Sub", _like(x, 1), t))
    return where(g, _below(g, g.add("Abs", x), 0.5), near, g.add("Sub", g.add("Exp", x), _like(x, 1)))


def _has_minus_sign(g: Graph, x: Wire) -> Wire:
    return g.add("Or", _below(g, x, 0), _below(g, g.add("Reciprocal", x), 0))


def _copysign(g: Graph, a: Wire, b: Wire) -> Wire:
    return g.add("Mul", g.add("Abs", a), where(g, _has_minus_sign(g, b), _like(a, -1), _like(a, 1)))


def _atan2(g: Graph, y: Wire, x: Wire) -> Wire:
    slope = where(g, _compare("Equal", g, y, _like(y, 0)), y, g.add("Div", y, x))
    angle = g.add("Atan", g.add("Abs", slope))
    return _copysign(g, where(g, _has_minus_sign(g, x), g.add("Sub", _like(x, math.pi), angle), angle), y)


def _hypot(g: Graph, a: Wire, b: Wire) -> Wire:
    squares = (g.add("Mul", x, x) for x in (g.cast(a, np.float64), g.cast(b, np.float64)))
    return g.cast(g.add("Sqrt", g.add("Add", *squares)), a.dtype)


def _trunc(g: Graph, x: Wire) -> Wire:
    return x if x.dtype.kind in "biu" else where(g, _below(g, x, 0), g.add("Ceil", x), g.add("Floor", x))


def _fmod(g: Graph, a: Wire, b: Wire) -> Wire:
    if a.dtype.kind == "f":
        return g.add("Mod", a, b, fmod=1)
    return _plain("Sub", g, a, _plain("Mul", g, _plain("Div", g, a, b), b))  # Mod would go through floats.


def _power_of_two(g: Graph, count: Wire) -> Wire:
    """Up to the largest that an int64 holds."""
    exponent = g.add("Min", g.add("Abs", g.cast(count, np.float64)), constant(62, np.float64))
    return g.cast(g.add("Pow", constant(2, np.float64), exponent), np.int64)


def _shift_left(g: Graph, a: Wire, count: Wire) -> Wire:
    x, count = g.cast(a, np.int64), g.cast(count, np.int64)
    beyond = where(
        g, _below(g, count, 63), _like(x, 1), where(g, _below(g, count, 64), _like(x, 2), _like(x, 0))
    )
    shifted = g.add("Mul", g.add("Mul", x, _power_of_two(g, count)), beyond)
    return g.cast(where(g, _below(g, count, 0), _like(x, 0), shifted), a.dtype)


def _shift_right(g: Graph, a: Wire, count: Wire) -> Wire:
    x, count = g.cast(a, np.int64), g.cast(count, np.int64)
    divisor = _power_of_two(g, where(g, _below(g, count, 0), _like(x, 62), count))
    return g.cast(g.add("Div", g.add("Sub", x, g.add("Mod", x, divisor)), divisor), a.dtype)


def _reduce(kind: str, g: Graph, x: Wire, dims: tuple[int, ...], keepdim: bool) -> Wire:
    return g.cast(g.with_axes(kind, wide(g, x), dims, keepdims=int(keepdim)), x.dtype) if dims else x


def _position(kind: str, g: Graph, x: Wire, dim: int, keepdim: bool) -> Wire | None:
    return g.add(kind, wide(g, x), dtype=np.int64, axis=dim, keepdims=int(keepdim)) if x.shape else None


_SAME_NAME = "neg abs sign exp log sqrt sin cos tan asin acos atan sinh cosh asinh acosh atanh tanh erf"
RULES: dict[str, Rule] = {
    **{name: partial(_plain, name.title()) for name in f"{_SAME_NAME} add sub mul div pow".split()},
    **{name: partial(_of_floats, name.title()) for name in ("floor", "ceil", "round")},
    **{f"bitwise_{name}": partial(_bitwise, name.title()) for name in ("not", "and", "or", "xor")},
    **dict.fromkeys(["cast", "narrow"], Graph.cast),
    "widen": lambda g, x: g.cast(x, np.float32),
    "copy": lambda g, x: x,
    "check": lambda g, x, ok, complaint: x,
    "quotient": partial(_plain, "Div"),
    "maximum": partial(_extreme, "Max"),
    "minimum": partial(_extreme, "Min"),
    "eq": partial(_compare, "Equal"),
    "ne": lambda g, a, b: g.add("Not", _compare("Equal", g, a, b)),
    "lt": partial(_compare, "Less"),
    "gt": partial(_compare, "Greater"),
    "le": partial(_or_equal, "Less"),
    "ge": partial(_or_equal, "Greater"),
    "where": where,
    "log2": lambda g, x: _times(g, g.add("Log", x), 1 / math.log(2)),
    "log10": lambda g, x: _times(g, g.add("Log", x), 1 / math.log(10)),
    "exp2": lambda g, x: g.add("Pow", _like(x, 2), x),
    "erfc": lambda g, x: g.add("Sub", _like(x, 1), g.add("Erf", x)),
    "log1p": _log1p,
    "expm1": _expm1,
    "copysign": _copysign,
    "atan2": _atan2,
    "hypot": _hypot,
    "trunc": _trunc,
    "fmod": _fmod,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "sum": partial(_reduce, "ReduceSum"),
    "prod": partial(_reduce, "ReduceProd"),
    "amax": partial(_reduce, "ReduceMax"),
    "amin": partial(_reduce, "ReduceMin"),
    "mean": partial(_reduce, "ReduceMean"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
}
