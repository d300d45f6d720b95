"""The basic elementwise functions: arithmetic, comparisons and choices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base import dtypes, formats
from nbdl.base.errors import error
from nbdl.core.arguments import into, keywords, named, of_tensor_
from nbdl.core.creation import check_fits
from nbdl.core.dispatch import apply
from nbdl.core.inplace import with_inplace
from nbdl.core.promotion import Operand, convert, expect_kind, floated, is_operand, promote
from nbdl.core.tensors import Tensor, expect_tensor, method
from nbdl.ops import Op, activations
from nbdl.ops import elementwise as ops
from nbdl.ops.spec import BOOL, FLOAT32

__all__ = [
    "abs", "add", "addcdiv", "addcmul", "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clamp_max", "clamp_min", "clone",
    "cos", "div", "eq", "equal", "erf", "exp", "expm1", "floor", "floor_divide", "fmod", "ge", "gt",
    "isclose", "isfinite", "isinf", "isnan", "le", "lerp", "log", "log1p", "log2", "log10", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "maximum", "minimum", "mul", "ne", "neg",
    "pow", "reciprocal", "relu", "remainder", "round", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "square",
    "sub", "tanh", "trunc", "where",
]  # fmt: skip

Unary = Callable[..., Tensor]
Binary = Callable[..., Tensor]
Out = Tensor | None


def _named(function: Any, name: str) -> Any:
    return with_inplace(named(name, function))


def of_floats(op: Op) -> Unary:
    """The function and methods for an op on one float, to which integers are promoted."""

    def function(input: Tensor, *, out: Out = None) -> Tensor:
        result = apply(op, (floated(op.name, input),))
        return result if out is None else into(out, result)

    return _named(function, op.name)


def _of_kinds(op: Op, kinds: str) -> Unary:
    def function(input: Tensor, *, out: Out = None) -> Tensor:
        result = apply(op, (expect_kind(op.name, input, kinds),))
        return result if out is None else into(out, result)

    return _named(function, op.name)


def _rounded(op: Op, input: Tensor) -> Tensor:
    return apply(op if expect_kind(op.name, input, "iuf").is_floating_point() else ops.copy, (input,))


def _rounding(op: Op) -> Unary:
    return of_tensor_(named(op.name, lambda input: _rounded(op, input)))


exp, expm1, log, log1p = map(of_floats, (ops.exp, ops.expm1, ops.log, ops.log1p))
log2, log10 = map(of_floats, (ops.log2, ops.log10))
sqrt, rsqrt, reciprocal = map(of_floats, (ops.sqrt, ops.rsqrt, ops.reciprocal))
sin, cos, tanh, erf, sigmoid = map(of_floats, (ops.sin, ops.cos, ops.tanh, ops.erf, activations.sigmoid))
floor, ceil, trunc = map(_rounding, (ops.floor, ops.ceil, ops.trunc))
neg, abs, relu = (_of_kinds(op, "iuf") for op in (ops.neg, ops.abs_, activations.relu))
bitwise_not = _of_kinds(ops.bitwise_not, "biu")


@with_inplace
def sign(input: Tensor, *, out: Out = None) -> Tensor:
    result = apply(ops.copy if expect_tensor("sign", input)._data.dtype == BOOL else ops.sign, (input,))
    return result if out is None else into(out, result)


@with_inplace
def square(input: Tensor, *, out: Out = None) -> Tensor:
    is_bool = expect_tensor("square", input)._data.dtype == BOOL
    result = input.long() if is_bool else apply(ops.square, (input,))
    return result if out is None else into(out, result)


@of_tensor_
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if not decimals:
        return _rounded(ops.round_, input)
    wide, scale = widened(expect_kind("round", input, "f")), 10.0 ** max(decimals, -decimals)
    return (round(wide * scale) / scale if decimals > 0 else round(wide / scale) * scale).to(input.dtype)


def widened(input: Tensor) -> Tensor:
    """A 16-bit float as float32, for a function whose steps would each round too much."""
    return convert(input, FLOAT32) if dtypes.is_half(input._data.dtype) else input


@method
def clone(input: Tensor, *, memory_format: formats.memory_format | None = None) -> Tensor:
    if memory_format is not None:
        formats.check_format("clone", memory_format, input.ndim)
    return apply(ops.copy, (input,))


@method
def isnan(input: Tensor) -> Tensor:
    return apply(ops.ne, (input, input))


@method
def isinf(input: Tensor) -> Tensor:
    return eq(abs(floated("isinf", input).detach()), math.inf)


@method
def isfinite(input: Tensor) -> Tensor:
    return lt(abs(floated("isfinite", input).detach()), math.inf)


# ---- two operands


def _binary(op: Op, kinds: str = "") -> Binary:
    def function(input: Operand, other: Operand, *, out: Out = None) -> Tensor:
        operands = promote(op.name, input, other)
        if kinds:
            expect_kind(op.name, operands[0], kinds)
        return apply(op, operands) if out is None else into(out, apply(op, operands))

    return _named(function, op.name)


def _shifting(op: Op) -> Binary:
    def function(input: Operand, other: Operand) -> Tensor:
        a, b = promote(op.name, input, other)
        if a._data.dtype.kind not in "iu":
            raise error(RuntimeError, f"{op.name}: expected integers, got {a.dtype}", "convert with .long()")
        return apply(op, (a, b))

    return with_inplace(keywords(named(op.name, function)))


mul, maximum, minimum = map(_binary, (ops.mul, ops.maximum, ops.minimum))
eq, ne, lt, le, gt, ge = map(_binary, (ops.eq, ops.ne, ops.lt, ops.le, ops.gt, ops.ge))
bitwise_and, bitwise_or, bitwise_xor = (
    _binary(op, "biu") for op in (ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)
)
bitwise_left_shift, bitwise_right_shift = map(_shifting, (ops.left_shift, ops.right_shift))
del Tensor.maximum_, Tensor.minimum_  # type: ignore[attr-defined]


def _scaled(name: str, other: Tensor, alpha: float) -> Tensor:
    if isinstance(alpha, float) and not other.is_floating_point():
        raise error(
            RuntimeError, f"{name}: alpha must be an integer for tensors of {other.dtype}, got {alpha}"
        )
    return mul(other, alpha != 0 if other._data.dtype == BOOL else alpha)


def _with_factor(name: str, arguments: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """The operands and then the factor, from a call in the old order, as in `p.add_(-rate, p.grad)`."""
    if len(arguments) != count + 1 or (isinstance(arguments[0], Tensor) and arguments[0].ndim):
        raise error(TypeError, f"{name}: got too many positional arguments", "give the factor by name")
    return *arguments[1:], arguments[0]


@with_inplace
def add(input: Operand, other: Operand, *old: Any, alpha: float | None = None, out: Out = None) -> Tensor:
    if old:
        other, alpha = _with_factor("add", (other, *old), 1)
    a, b = promote("add", input, other)
    result = apply(ops.add, (a, b if alpha is None else _scaled("add", b, alpha)))
    return result if out is None else into(out, result)


@with_inplace
def sub(input: Operand, other: Operand, *old: Any, alpha: float | None = None, out: Out = None) -> Tensor:
    if old:
        other, alpha = _with_factor("sub", (other, *old), 1)
    for each in (input, other):
        if isinstance(each, Tensor) and each._data.dtype.kind == "b":
            raise error(
                RuntimeError, "Subtraction with a bool tensor is not supported", "invert a mask with ~mask"
            )
    a, b = promote("sub", input, other)
    result = apply(ops.sub, (a, b if alpha is None else _scaled("sub", b, alpha)))
    return result if out is None else into(out, result)


def _zero_divisor(value: int) -> Exception:
    return error(
        RuntimeError, "ZeroDivisionError: an integer tensor was divided by 0", "clamp(min=1) the divisor"
    )


def _divide(op: Op, input: Operand, other: Operand) -> Tensor:
    a, b = promote(op.name, input, other)
    if not expect_kind(op.name, a, "iuf").is_floating_point():
        b = apply(ops.check, (b, ne(b, 0)), ((_zero_divisor,),))
    elif op is ops.quotient:
        return trunc(a / b)
    return apply(op, (a, b))


@with_inplace
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Out = None) -> Tensor:
    if out is not None:
        return into(out, div(input, other, rounding_mode=rounding_mode))
    if rounding_mode is None:
        return apply(ops.div, promote("div", input, other, floating=True))
    if rounding_mode not in ("trunc", "floor"):
        raise error(
            RuntimeError, f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}"
        )
    return _divide(ops.floor_divide if rounding_mode == "floor" else ops.quotient, input, other)


def _division(op: Op) -> Binary:
    return with_inplace(keywords(named(op.name, lambda input, other: _divide(op, input, other))))


floor_divide, remainder, fmod = map(_division, (ops.floor_divide, ops.remainder, ops.fmod))

# NumPy takes thirty times as long over `x ** 3` as over the products.
_POWERS: dict[float, Unary] = {
    1: clone,
    2: square,
    3: lambda x: square(x) * x,
    0.5: sqrt,
    -0.5: rsqrt,
    -1: reciprocal,
    -2: lambda x: reciprocal(square(x)),
}


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring, which is exact where a float's 53 bits are not."""
    result, left = base.new_ones(()), abs(exponent)
    for _ in range(min(8 * exponent.element_size(), 63)):
        result = where(ne(left & 1, 0), result * base, result)
        base, left = base * base, left // 2
    return result


@with_inplace
def pow(input: Operand, exponent: Operand, *, out: Out = None) -> Tensor:
    if out is not None:
        return into(out, pow(input, exponent))
    base, power = promote("pow", input, exponent)
    floating = expect_kind("pow", base, "iuf").is_floating_point()
    if isinstance(exponent, int | float):
        if exponent < 0 and not floating:
            raise error(
                RuntimeError, "Integers to negative integer powers are not allowed", "use .float() first"
            )
        if exponent in _POWERS:
            return _POWERS[exponent](base)
    if floating:
        return apply(ops.pow_, (base, power))
    return where(lt(power, 0) & ne(abs(base), 1), 0, _integer_power(base, power))


def _logical(op: Op, name: str) -> Binary:
    def function(input: Tensor, other: Tensor) -> Tensor:
        return apply(op, [convert(expect_tensor(name, each), BOOL) for each in (input, other)])

    return of_tensor_(named(name, function))


logical_and = _logical(ops.bitwise_and, "logical_and")
logical_or = _logical(ops.bitwise_or, "logical_or")
logical_xor = _logical(ops.bitwise_xor, "logical_xor")


@of_tensor_
def logical_not(input: Tensor) -> Tensor:
    return bitwise_not(convert(input, BOOL))


# ---- more operands


def where(condition: Tensor, input: Any = None, other: Any = None, *, out: Out = None) -> Any:
    """`input` where `condition` holds and `other` elsewhere. Alone, the positions where it holds."""
    if input is None and other is None:
        return expect_tensor("where", condition).nonzero(as_tuple=True)
    result = apply(ops.where, (expect_kind("where", condition, "b"), *promote("where", input, other)))
    return result if out is None else into(out, result)


def _where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, self, other)


_where.__name__ = "where"
method(_where)


def fill_value(name: str, value: Any, target: Tensor) -> Tensor:
    """A number or a 0-d tensor, in the target's dtype."""
    if not is_operand(value) or (isinstance(value, Tensor | np.ndarray) and value.ndim):
        raise error(RuntimeError, f"{name}: expected a number or a 0-d tensor to fill with")
    dtype = target._data.dtype
    check_fits(name, value, dtype)
    return convert(value, dtype)


@with_inplace
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    mask = expect_kind("masked_fill", mask, "b")
    return apply(ops.where, (mask, fill_value("masked_fill", value, input), input))


@of_tensor_
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise error(RuntimeError, "clamp: at least one of min and max must be given")
    if isinstance(min, Tensor) and isinstance(max, Tensor):  # each has a say in the dtype of all three
        input, min, max = promote("clamp", input, min, max)
    for op, bound in ((ops.clamp_min, min), (ops.clamp_max, max)):
        if bound is not None:
            operands = promote("clamp", input, bound)
            check_fits("clamp", bound, operands[0]._data.dtype)
            input = apply(op, operands)
    return input


@of_tensor_
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min)


@of_tensor_
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


@of_tensor_
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *old: Any, value: float = 1) -> Tensor:
    if old:
        tensor1, tensor2, value = _with_factor("addcmul", (tensor1, tensor2, *old), 2)
    input, a, b = promote("addcmul", input, tensor1, tensor2)
    return input + a * b * (value if input.is_floating_point() else int(value))


@of_tensor_
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *old: Any, value: float = 1) -> Tensor:
    if old:
        tensor1, tensor2, value = _with_factor("addcdiv", (tensor1, tensor2, *old), 2)
    input, a, b = promote("addcdiv", input, tensor1, tensor2)
    return input + a / b * value


@of_tensor_
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    input, end, share = promote("lerp", input, end, weight)
    # Each end is approached from its own side, so that weights of 0 and 1 give it exactly.
    return where(abs(share) < 0.5, input + (end - input) * share, end - (end - input) * (1 - share))


@method
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    a, b = promote("isclose", input.detach(), other.detach(), floating=True)
    gap = abs(a - b)
    close = eq(a, b) | (isfinite(gap) & le(gap, abs(b) * rtol + atol))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@method
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == expect_tensor("equal", other).shape and bool(eq(input, other).all())
