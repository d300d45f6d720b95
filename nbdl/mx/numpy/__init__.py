"""`mx.np`: the usual part of NumPy, on arrays that have gradients. Its default dtype is float32."""

from typing import TYPE_CHECKING, Any

import numpy as _np
from numpy import bool_, e, float16, float32, float64, inf, int8, int32, int64, nan, newaxis, pi, uint8

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.numpy import _functions, linalg, random
from nbdl.mx.numpy._array import array, ndarray
from nbdl.mx.numpy._array import lifted as _lifted

__all__ = [
    "array", "bool_", "e", "float16", "float32", "float64", "inf", "int8", "int32", "int64", "linalg", "nan",
    "ndarray", "newaxis", "pi", "random", "uint8",
]  # fmt: skip


def _maker(name: str, most: int) -> Any:
    """NumPy's function of that name, whose dtype comes after `most` arguments."""

    def make(*args: Any, dtype: Any = None, ctx: Any = None, **kwargs: Any) -> Any:
        return array(
            getattr(_np, name)(*args[:most], **kwargs),
            (args[most] if args[most:] else dtype) or "float32",
            ctx,
        )

    make.__name__ = make.__qualname__ = name
    return make


_MAKERS = {
    "zeros": 1,
    "ones": 1,
    "full": 2,
    "arange": 3,
    "linspace": 4,
    "logspace": 5,
    "eye": 3,
    "identity": 1,
}
_members = {name: _lifted(name, function) for name, function in _functions.FUNCTIONS.items()}
_members |= {name: _maker(name, most) for name, most in _MAKERS.items()}
_members |= {
    name: getattr(_np, name) for name in ("allclose", "array_equal", "dtype", "set_printoptions", "shape")
}
_members["empty"] = _members["zeros"]
for _name in _functions.METHODS.split():
    setattr(ndarray, _name, _members[_name])
__all__ += list(_members)
globals().update(_members)

_explain_missing(__name__)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
