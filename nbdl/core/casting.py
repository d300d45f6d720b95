"""What autocast does to a function's arguments.

A busy function asks `if casting.regions:` itself, which is all that it pays while autocast is off. The rest
are decorated. Only float tensors on a GPU are converted, and float64 never.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from nbdl.base.context import local
from nbdl.core.dispatch import apply
from nbdl.core.tensors import Tensor
from nbdl.ops import elementwise
from nbdl.ops.spec import FLOAT32

F = TypeVar("F", bound=Callable[..., Any])

regions: list[None] = []
"""One entry for each enabled `autocast` that any thread is inside."""

IN_FLOAT32 = frozenset({
    "acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2", "logsumexp", "pow",
    "reciprocal", "rsqrt", "sinh", "tan",
})  # fmt: skip
"""The elementwise functions whose results need float32's range."""


def _as(dtype: np.dtype, value: Any) -> Any:
    if not (isinstance(value, Tensor) and value.is_cuda and value.is_floating_point()):
        return value
    own = value._data.dtype
    return value if own == dtype or own.itemsize == 8 else apply(elementwise.cast, (value,), (dtype,))


def lowered(*values: Any) -> Iterable[Any]:
    """For a product."""
    dtype = local.context.autocast
    return values if dtype is None else [_as(dtype, each) for each in values]


def raised(value: Any) -> Any:
    """For a sum, a norm or a loss."""
    return value if local.context.autocast is None else _as(FLOAT32, value)


def _whole(function: F, wide: bool) -> F:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not regions or (narrow := local.context.autocast) is None:
            return function(*args, **kwargs)
        dtype, context = FLOAT32 if wide else narrow, local.context
        context.autocast = None
        try:
            named = {name: each if name == "out" else _as(dtype, each) for name, each in kwargs.items()}
            return function(*[_as(dtype, each) for each in args], **named)
        finally:
            context.autocast = narrow

    return cast(F, wrapper)


def in_float32(function: F) -> F:
    return _whole(function, True)


def in_16_bits(function: F) -> F:
    return _whole(function, False)
