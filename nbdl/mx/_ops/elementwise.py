"""Operators on single elements. A result keeps its operands' dtype, so a comparison gives 0.0 and 1.0."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from nbdl import core, special
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.attributes import DType
from nbdl.mx._ops.table import constant, op
from nbdl.mx.base import MXNetError, dtype_of, expect_dense
from nbdl.nn import functional as F

Binary = Callable[[Any, Any], Tensor]


def like(result: Tensor, operand: Tensor) -> Tensor:
    return result if result._data.dtype == operand._data.dtype else result.to(operand.dtype)


def _cbrt(x: Tensor) -> Tensor:
    return constant(x).sign() * x.abs() ** (1 / 3)


def _gamma(x: Tensor) -> Tensor:
    negative = (x < 0) & (x.floor() % 2 == 1)
    return core.where(negative, -1.0, 1.0).to(x.dtype) * x.lgamma().exp()


def _round(x: Tensor) -> Tensor:
    whole = x.trunc()
    return whole + ((x - whole).abs() >= 0.5) * x.sign()


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(core, name)
    for name in [
        "abs",
        "arccos",
        "arccosh",
        "arcsin",
        "arcsinh",
        "arctan",
        "arctanh",
        "ceil",
        "cos",
        "cosh",
        "erf",
        "erfinv",
        "exp",
        "expm1",
        "fix",
        "floor",
        "log",
        "log10",
        "log1p",
        "log2",
        "logical_not",
        "negative",
        "reciprocal",
        "relu",
        "rsqrt",
        "sigmoid",
        "sign",
        "sin",
        "sinh",
        "sqrt",
        "square",
        "tan",
        "tanh",
        "trunc",
    ]
} | {
    "cbrt": _cbrt,
    "rcbrt": lambda x: 1 / _cbrt(x),
    "degrees": core.rad2deg,
    "radians": core.deg2rad,
    "gamma": _gamma,
    "gammaln": special.gammaln,
    "round": _round,
    "rint": lambda x: (x - 0.5).ceil(),
    "softsign": F.softsign,
}


def _add_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    op(name, same=True)(lambda data: like(function(data), data))


for _name, _function in UNARY.items():
    _add_unary(_name, _function)


def _is_whole(a: Any, b: Any) -> bool:
    return not any(each.is_floating_point() for each in (a, b) if isinstance(each, Tensor))


def _divide(a: Any, b: Any) -> Tensor:
    return core.div(a, b, rounding_mode="trunc") if _is_whole(a, b) else a / b


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    return core.where(b == 0, 0, a % core.where(b == 0, 1, b))


def _tensors(function: Binary) -> Binary:
    def both(a: Any, b: Any) -> Tensor:
        a = a if isinstance(a, Tensor) else b.new_full((), a)
        return function(a, b if isinstance(b, Tensor) else a.new_full((), b))

    return both


BINARY: dict[str, Binary] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "mod": _tensors(_modulo),
    "power": lambda a, b: a**b,
    # At a tie the left operand gets the whole gradient.
    "maximum": _tensors(lambda a, b: core.where((a >= b) | a.isnan(), a, b)),
    "minimum": _tensors(lambda a, b: core.where((a <= b) | a.isnan(), a, b)),
    "hypot": _tensors(core.hypot),
    "equal": lambda a, b: a == b,
    "not_equal": lambda a, b: a != b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "lesser": lambda a, b: a < b,
    "lesser_equal": lambda a, b: a <= b,
    "logical_and": _tensors(core.logical_and),
    "logical_or": _tensors(core.logical_or),
    "logical_xor": _tensors(core.logical_xor),
}
_SPELLED = {"add": "plus", "sub": "minus"}
_ORDERED = ("sub", "div", "mod", "power")


def scalar_name(name: str, reflected: bool = False) -> str:
    """The operator for `name` with a number on the right, or if `reflected` on the left."""
    if reflected and name.startswith(("greater", "lesser")):
        swapped = name.replace("greater", "lesser") if name[0] == "g" else name.replace("lesser", "greater")
        return f"_{swapped}_scalar"
    return f"_{'r' if reflected and name in _ORDERED else ''}{_SPELLED.get(name, name)}_scalar"


def _expect_alike(name: str, arrays: tuple[Tensor, ...], fix: str = "") -> None:
    shapes = [each._data.shape for each in arrays]
    if len(set(shapes)) != 1:
        raise error(
            MXNetError, f"{name}: expected inputs of one shape, got {', '.join(map(str, shapes))}", fix
        )


def _add_binary(name: str, function: Binary) -> None:
    spelled = _SPELLED.get(name, name)
    exact = f"elemwise_{name}" if name in ("add", "sub", "mul", "div") else f"_{name}"

    @op(f"broadcast_{name}", f"broadcast_{spelled}")
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs._data.dtype != rhs._data.dtype:
            message = f"broadcast_{name}: expected one dtype, got {lhs._data.dtype} and {rhs._data.dtype}"
            raise error(MXNetError, message, f"convert the second with .astype('{lhs._data.dtype}')")
        return like(function(lhs, rhs), lhs)

    @op(exact, f"_{name}", f"_{spelled}", f"_{spelled.title()}", same=True)
    def elementwise(lhs: Tensor, rhs: Tensor) -> Tensor:
        _expect_alike(exact, (lhs, rhs), f"use broadcast_{name}; a symbol's own operators do not broadcast")
        return broadcasting(lhs, rhs)

    def add_scalar(reflected: bool) -> None:
        full = scalar_name(name, reflected)
        old = f"_{'R' * reflected}{spelled.title().replace('_', '')}Scalar"

        @op(full, old, same=True)
        def with_number(data: Tensor, *, scalar: float = 1) -> Tensor:
            number = scalar if data.is_floating_point() else int(scalar)
            return like(function(number, data) if reflected else function(data, number), data)

    add_scalar(False)
    if name in _ORDERED:
        add_scalar(True)


for _name, _binary in BINARY.items():
    _add_binary(_name, _binary)


@op("add_n", "ElementWiseSum", same=True)
def add_n(*args: Tensor) -> Tensor:
    _expect_alike("add_n", args)
    return reduce(core.add, args)


@op("_copy", "identity", same=True)
def identity(data: Tensor) -> Tensor:
    return data.clone()


@op("BlockGrad", "stop_gradient", same=True)
def block_grad(data: Tensor) -> Tensor:
    return data.detach()


@op("Cast", "cast", "amp_cast", same=True)
def cast(data: Tensor, *, dtype: DType) -> Tensor:
    return data.to(dtype_of(dtype))


@op("cast_storage", same=True)
def cast_storage(data: Tensor, *, stype: str) -> Tensor:
    expect_dense(stype)
    return data


@op("zeros_like", same=True)
def zeros_like(data: Tensor) -> Tensor:
    return core.zeros_like(data)


@op("ones_like", same=True)
def ones_like(data: Tensor) -> Tensor:
    return core.ones_like(data)


@op("clip", same=True)
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    return like(data.clamp(a_min, a_max), data)


@op("hard_sigmoid", same=True)
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardtanh(data * alpha + beta, 0.0, 1.0)


@op("smooth_l1", same=True)
def smooth_l1(data: Tensor, *, scalar: float) -> Tensor:
    knee = 1 / scalar**2 if scalar else math.inf
    return core.where(data.abs() > knee, data.abs() - 0.5 * knee, data.square() * (0.5 / knee))


@op("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    _expect_alike("where", (x, y))
    if condition.shape != x.shape[:1]:
        _expect_alike("where", (condition, x), "give one condition for each element, or for each row")
    return core.where((condition != 0).reshape(*condition.shape, *[1] * (x.ndim - condition.ndim)), x, y)
