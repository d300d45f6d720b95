"""Checks that the layers' functions share."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.core.values import Layout
from nbdl.ops.spec import Shape

F = TypeVar("F", bound=Callable[..., Any])
Sizes = int | Sequence[int]

_MOST_REMEMBERED = 1024
_SPATIAL = {1: "length", 2: "height, width", 3: "depth, height, width"}


def _is_fixed(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return value is None or isinstance(value, int | float | str | Layout)


def remembered(check: F) -> F:
    """Run a check of layouts and settings once for each set of them, which keeps it off a step's path."""
    known: dict[tuple[Any, ...], Any] = {}

    def recall(*arguments: Any) -> Any:
        try:
            return known[arguments]
        except (KeyError, TypeError):  # a setting may be a list
            pass
        result = check(*arguments)
        if _is_fixed(arguments):
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[arguments] = result
        return result

    return cast(F, recall)


def named(function: F, name: str) -> F:
    """For one of a family such as `conv1d`, `conv2d` and `conv3d`. Pickles find a function by its name."""
    function.__name__ = function.__qualname__ = name
    return function


def layout(name: str, tensor: Tensor) -> Layout:
    return (tensor if isinstance(tensor, Tensor) else expect_tensor(name, tensor))._data.layout


def layout_if_any(name: str, tensor: Tensor | None) -> Layout | None:
    return None if tensor is None else layout(name, tensor)


def each_dim(name: str, argument: str, value: Any, rank: int, least: int) -> Shape:
    """A setting such as a stride, given once or for each of `rank` dimensions."""
    several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    try:
        values = tuple(map(operator.index, value if several else (value,)))
    except TypeError:
        raise error(TypeError, f"{name}: expected integers as {argument}, got {value!r}") from None
    if len(values) not in (1, rank):
        raise error(RuntimeError, f"{name}: expected one {argument} or {rank} of them, got {value!r}")
    if min(values) < least:
        raise error(RuntimeError, f"{name}: expected a {argument} of at least {least}, got {value!r}")
    return values * (rank // len(values))


def is_batched(name: str, shape: Shape, rank: int) -> bool:
    """Whether an input with `rank` spatial dimensions has a batch dimension too."""
    if len(shape) not in (rank + 1, rank + 2):
        raise error(
            RuntimeError,
            f"{name}: expected an input of (batch, channels, {_SPATIAL[rank]}), with or without the batch, "
            f"got shape {shape}",
            _more_dimensions(shape, rank) if len(shape) <= rank else "reshape the input",
        )
    return len(shape) == rank + 2


def _more_dimensions(shape: Shape, rank: int) -> str:
    fix = "add the missing dimensions with unsqueeze"
    side = math.isqrt(shape[-1]) if len(shape) == rank == 2 else 0
    flat = side > 1 and side * side == shape[-1] != shape[0]
    return f"{fix}, or if each row is an image use x.view(-1, 1, {side}, {side})" if flat else fix


def expect_floats(name: str, input: Layout, *parameters: Layout | None) -> None:
    """Refuse operands that are not all of one floating-point dtype."""
    kind = dtypes.BY_NUMPY[input.dtype]
    for other in parameters:
        if other is not None and other.dtype != input.dtype:
            wanted = dtypes.BY_NUMPY[other.dtype]
            raise error(
                RuntimeError,
                f"{name}: input and parameters must have the same dtype, but got {kind} and {wanted}",
                f"convert the input with .to({wanted})",
                clue=("dtype", input.dtype),
            )
    if not kind.is_floating_point:
        message = f"{name}: expected a floating-point tensor, got {kind}"
        raise error(RuntimeError, message, "convert it with .float()", clue=("dtype", input.dtype))


def expect_one_of(
    name: str, argument: str, value: Any, choices: Iterable[Any], kind: type[Exception]
) -> None:
    if value not in (choices := tuple(choices)):
        raise error(kind, f"{name}: expected {argument} to be one of {choices}, got {value!r}")
