"""Element types, and PyTorch's rules for mixing them. NumPy's would make int64 + float32 a float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.base.names import naming

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2}

FLOATS = "fV"
"""The NumPy kinds of a tensor of floats, for `dtype.kind in FLOATS`. To NumPy, bfloat16 is of kind "V"."""


def kind(numpy_dtype: np.dtype) -> str:
    """The kind of a tensor's NumPy dtype: "b", "u", "i", or "f", which includes bfloat16."""
    return "f" if numpy_dtype.kind == "V" else numpy_dtype.kind


def is_half(numpy_dtype: np.dtype) -> bool:
    """Whether a tensor's NumPy dtype is float16 or bfloat16."""
    return numpy_dtype.itemsize == 2 and numpy_dtype.kind in FLOATS


class dtype:
    """The type of a tensor's elements, such as `nbdl.float32`."""

    __slots__ = ("_name", "_numpy", "_rank", "is_floating_point", "is_signed", "itemsize")
    _numpy: np.dtype
    is_complex = False

    def __init__(self, name: str, like: str | None = None) -> None:
        model = np.dtype(like or name)
        self._name = name
        if like is None:
            self._numpy = model
        self._rank = _RANKS[model.kind]
        self.is_floating_point = model.kind == "f"
        self.is_signed = model.kind in "if"
        self.itemsize = model.itemsize

    def __repr__(self) -> str:
        return f"{naming.package}.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy, (self._name,)


class _Brain(dtype):
    """Gets its NumPy dtype on first use: importing ml_dtypes takes longer than NumPy and nbdl together."""

    __slots__ = ()

    def __getattr__(self, name: str) -> np.dtype:
        if name != "_numpy":
            raise AttributeError(f"a dtype has no attribute {name!r}")
        import ml_dtypes

        self._numpy = np.dtype(ml_dtypes.bfloat16)
        BY_NUMPY[self._numpy] = self
        return self._numpy


bool_ = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
bfloat16: dtype = _Brain("bfloat16", like="float16")
float32 = dtype("float32")
float64 = dtype("float64")

BY_NAME = {
    each._name: each
    for each in (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
}


class _ByNumpy(dict[np.dtype, dtype]):
    def __missing__(self, key: np.dtype) -> dtype:
        if key.name == "bfloat16" and key == bfloat16._numpy:
            return bfloat16
        wide = "int64" if key.kind == "u" else "float32"
        raise error(
            TypeError,
            f"nbdl has no dtype for NumPy's {key}; it has {', '.join(BY_NAME)}",
            f"convert the data first, such as with array.astype({wide!r})",
        )


BY_NUMPY = _ByNumpy({each._numpy: each for each in BY_NAME.values() if each is not bfloat16})
_BY_PYTHON = {bool: bool_, int: int64, float: float64}


class _Default:
    floating = float32


default = _Default()


def from_numpy(given: Any) -> dtype:
    """The dtype for a NumPy dtype, or for its name."""
    return BY_NAME[given] if isinstance(given, str) and given in BY_NAME else BY_NUMPY[np.dtype(given)]


def as_dtype(given: object) -> dtype:
    """The value of a `dtype=` argument, checked."""
    if isinstance(given, dtype):
        return given
    if isinstance(given, type) and given in _BY_PYTHON:
        return _BY_PYTHON[given]
    raise error(TypeError, f"expected a dtype such as nbdl.float32, got {given!r}")


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype that holds both. Any float outranks any integer, which outranks bool."""
    if type1._rank != type2._rank:
        return type1 if type1._rank > type2._rank else type2
    if {type1, type2} == {uint8, int8}:
        return int16
    if {type1, type2} == {float16, bfloat16}:
        return float32
    return type1 if type1.itemsize >= type2.itemsize else type2


def promote_tiers(tiers: list[dtype | None]) -> dtype:
    """The result type of operands grouped as [tensors with dimensions, 0-d tensors, Python numbers].

    A later tier counts only where it is of a higher category: float32 with a 0-d float64 stays float32.
    """
    present = [tier for tier in tiers if tier is not None]
    return max(present, key=lambda tier: tier._rank)


def of_number(number: bool | int | float) -> dtype:
    return bool_ if isinstance(number, bool) else int64 if isinstance(number, int) else default.floating


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether an in-place op may store a result of type `from_` in a tensor of type `to`."""
    return from_._rank <= to._rank


def get_default_dtype() -> dtype:
    return default.floating


def set_default_dtype(d: dtype, /) -> None:
    if not as_dtype(d).is_floating_point:
        raise error(TypeError, f"the default dtype must be a floating-point type, got {d}")
    default.floating = as_dtype(d)


class _Limits:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and vars(self) == vars(other)

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in vars(self).items()
        )
        return f"{self.__class__.__name__}({', '.join(shown)})"


class finfo(_Limits):
    """The limits of a floating-point dtype."""

    def __init__(self, type: dtype | None = None) -> None:
        of = default.floating if type is None else as_dtype(type)
        if not of.is_floating_point:
            raise error(TypeError, f"finfo needs a floating-point dtype, got {of}", "use iinfo")
        # bfloat16 is float32 with the last 16 bits cut off.
        limits = np.finfo(np.float32 if of is bfloat16 else of._numpy)
        self.eps = 2.0**-7 if of is bfloat16 else float(limits.eps)
        self.resolution = 10.0 ** -int(-math.log10(self.eps))
        self.max = (2 - self.eps) * 2.0 ** (limits.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.bits, self.dtype = 8 * of.itemsize, of._name


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        of = as_dtype(type)
        if of._rank != 1:
            raise error(TypeError, f"iinfo needs an integer dtype, got {of}", "use finfo")
        limits = np.iinfo(of._numpy)
        self.min, self.max, self.bits, self.dtype = limits.min, limits.max, limits.bits, of._name
