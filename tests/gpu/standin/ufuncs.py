"""CuPy's ufuncs, with its loops, and its arithmetic where that is not NumPy's.

nbdl promotes dtypes itself, so unlike CuPy these refuse operands of different dtypes.
"""

import math

import numpy as np

from tests.gpu.standin.arrays import made, ndarray, read
from tests.gpu.standin.machine import machine

INTEGERS, FLOATS = "bBhHiIlL", "fd"
NUMBERS = INTEGERS + FLOATS


class ufunc:
    def __init__(self, name, takes, function=None):
        self.__name__, self._takes, self._function = name, takes, function or getattr(np, name)
        self.nin = getattr(np, name).nin if hasattr(np, name) else 1

    def __call__(self, *args, dtype=None):
        operands, out = args[: self.nin], args[self.nin :]
        values = [x if isinstance(x, int | float | np.generic) else read(x) for x in operands]
        kinds = {x.dtype for x in values if hasattr(x, "dtype")}
        if len(kinds) != 1 or not any(isinstance(x, ndarray | np.generic) for x in operands):
            raise TypeError(f"{self.__name__}: operands of dtypes {kinds}")
        (kind,) = kinds if dtype is None else [np.dtype(dtype)]
        if kind.char.replace("q", "l").replace("Q", "L") not in self._takes:
            raise TypeError(f"Wrong type ({kind}) of arguments for cupy_{self.__name__}")
        assert kind.kind == "f" or not any(type(x) is float for x in values)
        with np.errstate(all="ignore"):
            result = self._function(*[np.asarray(x, kind) for x in values])
        if not out:
            return made(result)
        machine.counts["launches"] += 1
        np.copyto(read(out[0]), result)
        return out[0]

    def at(self, a, indices, b=None):
        if self.__name__ != "add":
            raise NotImplementedError(f"`cupy_{self.__name__}.at` is not supported yet")
        if a.dtype.char not in "iIlLqQefd":
            raise TypeError(
                "cupy.add.at only supports int32, int64, float16, float32, float64, uint32, uint64"
            )
        machine.counts["launches"] += 1
        with np.errstate(all="ignore"):
            np.add.at(read(a), a._subscript(indices)[0], read(b))


def _fmod(a, b):
    if a.dtype.kind == "f":
        return np.fmod(a, b)
    return np.where(b == 0, 0, np.fmod(a.astype(float), b.astype(float))).astype(a.dtype)


def _shift(function):
    def shift(a, b):
        assert ((b >= 0) & (b < max(32, 8 * b.itemsize))).all(), "such a shift is undefined in C"
        return function(a, b)

    return shift


def _each(function):
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x.astype(float)), float).astype(x.dtype)


def _gammaln(x):
    try:
        return x if x == -math.inf else math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


_TAKES = {
    FLOATS: "exp expm1 exp2 log log2 log10 log1p sqrt sin cos tan arcsin arccos arctan sinh cosh tanh "
    "arcsinh arccosh arctanh floor ceil rint trunc true_divide arctan2 hypot copysign logaddexp isnan "
    "isfinite",
    NUMBERS: "negative absolute subtract",
    "?" + NUMBERS: "add multiply maximum minimum equal not_equal less less_equal greater greater_equal",
    "?" + INTEGERS: "invert bitwise_and bitwise_or bitwise_xor",
    INTEGERS: "floor_divide remainder",  # for floats CuPy takes floor(a / b), which makes 1 // 0.1 be 10
}
UFUNCS = {name: ufunc(name, takes) for takes, names in _TAKES.items() for name in names.split()}
UFUNCS["divide"] = UFUNCS["true_divide"]
UFUNCS["power"] = ufunc("power", NUMBERS)
UFUNCS["fmod"] = ufunc("fmod", NUMBERS, _fmod)
UFUNCS |= {name: ufunc(name, INTEGERS, _shift(getattr(np, name))) for name in ("left_shift", "right_shift")}
SPECIAL = {
    name: ufunc(name, FLOATS, _each(function))
    for name, function in [("erf", math.erf), ("erfc", math.erfc), ("gammaln", _gammaln)]
}
