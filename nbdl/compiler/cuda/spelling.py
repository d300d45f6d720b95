"""The `s` that ops spell their arithmetic with, for one thread's scalars in CUDA C."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl.base.dtypes import is_half
from nbdl.ops.spec import BOOL, FLOAT32, FLOAT64, INT32

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def c_type(dtype: np.dtype) -> str:
    if is_half(dtype):
        return "unsigned short"
    if dtype.kind in "iu":
        return f"{'un' * (dtype.kind == 'u')}signed {_INTEGERS[dtype.itemsize]}"
    return "bool" if dtype.kind == "b" else "float" if dtype == FLOAT32 else "double"


def literal(number: Any, dtype: np.dtype) -> str:
    if is_half(dtype):
        return f"(unsigned short){np.array(number, dtype).view(np.uint16)}"
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        return f"({c_type(dtype)}){int(number) % 2**64:#x}ull"
    value = dtype.type(number)
    if math.isfinite(value):
        return f"({float(value)!r}{'f' * (dtype == FLOAT32)})"
    if dtype == FLOAT32:
        return f"__uint_as_float({value.view(np.uint32):#x}u)"
    return f"__longlong_as_double((long long){value.view(np.uint64):#x}ull)"


def _arithmetic(sign: str, for_bools: str = "", reflected: bool = False) -> Any:
    def operator(self: Scalar, other: Any) -> Scalar:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        if self.dtype.kind in "iu":  # they wrap, which C promises only of unsigned ones
            return self.of(f"{a.bits} {sign} {b.bits}")
        return self.of(f"{a} {for_bools or sign if self.dtype.kind == 'b' else sign} {b}")

    return operator


def _shift(sign: str) -> Any:
    def operator(self: Scalar, other: Any) -> Scalar:
        return self.of(f"{self.bits} {sign} ({self.like(other)} & {8 * self.dtype.itemsize - 1})")

    return operator


def _comparison(sign: str) -> Any:
    return lambda self, other: self.of(f"{self} {sign} {self.like(other)}", BOOL)


class Scalar:
    """A value in a function being written. Its operators write statements, and it prints as an operand."""

    __slots__ = ("dtype", "name", "s")

    def __init__(self, s: Speller, name: str, dtype: np.dtype) -> None:
        self.s, self.name, self.dtype = s, name, dtype

    def __str__(self) -> str:
        return self.name

    @property
    def bits(self) -> str:
        """As an unsigned integer that C does not promote to a signed one."""
        own = f"(unsigned {_INTEGERS[self.dtype.itemsize]}){self}"
        return own if self.dtype.itemsize >= 4 else f"(unsigned){own}"

    def of(self, expression: str, dtype: np.dtype | None = None) -> Scalar:
        return self.s.let(expression, dtype or self.dtype)

    def like(self, value: Any) -> Scalar:
        return value if isinstance(value, Scalar) else self.s.constant(value, self.dtype)

    __add__ = __radd__ = _arithmetic("+", "|")
    __mul__ = __rmul__ = _arithmetic("*", "&")
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    __and__, __or__, __xor__ = map(_arithmetic, "&|^")
    __lshift__ = _shift("<<")
    __rshift__ = _shift(">>")
    """Shifts zeros in, whatever the sign."""
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ("==", "!=", "<", "<=", ">", ">="))

    def __neg__(self) -> Scalar:
        return self.of(f"-{self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __abs__(self) -> Scalar:
        if self.dtype.kind == "f":
            return self.s.function("fabs", self)
        return self.s.select(self < 0, -self, self)

    def widened(self) -> Scalar:
        return self.of(f"from_{self.dtype.name}({self})", FLOAT32)

    def narrowed(self, dtype: np.dtype) -> Scalar:
        return self.of(f"to_{dtype.name}({self})", dtype)


class Speller:
    """It also holds the text so far."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth, self._names = 1, 0

    def do(self, statement: str) -> None:
        self.lines.append("    " * self._depth + statement)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.do(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.do("}")

    def define(self, kind: str, expression: str) -> str:
        self._names += 1
        self.do(f"{kind} v{self._names} = {expression};")
        return f"v{self._names}"

    def let(self, expression: str, dtype: np.dtype) -> Scalar:
        return Scalar(self, self.define(c_type(dtype), expression), dtype)

    def constant(self, number: Any, dtype: np.dtype) -> Scalar:
        return Scalar(self, literal(number, dtype), dtype)

    def select(self, condition: Scalar, a: Any, b: Any) -> Scalar:
        model = a if isinstance(a, Scalar) else b
        return model.of(f"{condition} ? {model.like(a)} : {model.like(b)}")

    def require(self, ok: Scalar, value: Scalar) -> Scalar:
        self.do(f"if (!{ok}) fail(state);")
        return value

    def _extreme(self, a: Scalar, sign: str, b: Scalar) -> Scalar:
        """A comparison with NaN chooses the first operand, so only one in the second needs passing on."""
        return a.of(f"{a} {sign} {b}{f' || {b} != {b}' * (a.dtype.kind == 'f')} ? {b} : {a}")

    def maximum(self, a: Scalar, b: Scalar) -> Scalar:
        return self._extreme(a, "<", b)

    def minimum(self, a: Scalar, b: Scalar) -> Scalar:
        return self._extreme(a, ">", b)

    def cast(self, x: Scalar, dtype: np.dtype) -> Scalar:
        if x.dtype == dtype:
            return x
        if dtype.kind == "b":
            return x != 0
        if x.dtype.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:
            x = self.cast(x, INT32)  # so that it wraps, as on the CPU
        return x.of(f"({c_type(dtype)}){x}", dtype)

    def _divide(self, a: Scalar, sign: str, b: Scalar) -> Scalar:
        # C leaves open a divisor of 0, which a check reports, and the lowest integer over -1.
        safe = self.select((b == 0) | (b == -1) if a.dtype.kind == "i" else b == 0, 1, b)
        return a.of(f"{a} {sign} {safe}")

    def fmod(self, a: Scalar, b: Scalar) -> Scalar:
        return self.function("fmod", a, b) if a.dtype.kind == "f" else self._divide(a, "%", b)

    def quotient(self, a: Scalar, b: Scalar) -> Scalar:
        result = self._divide(a, "/", b)
        return self.select(b == -1, -a, result) if a.dtype.kind == "i" else result

    def function(self, name: str, x: Scalar, *others: Scalar) -> Scalar:
        if name == "log10" and x.dtype == FLOAT32:  # the float32 version may miss the powers of ten
            return self.cast(self.function(name, self.cast(x, FLOAT64)), FLOAT32)
        name = ("rint" if name == "round" else name) + "f" * (x.dtype == FLOAT32)
        return x.of(f"{name}({', '.join(map(str, (x, *others)))})")
