"""Assertions about tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor

__all__ = ["assert_close"]

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
"""Relative and absolute. Other dtypes have to be equal."""


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """The items that lie in the same place in two nests of sequences and mappings."""
    both, where = (actual, expected), f" at item {path}" * bool(path)
    if all(isinstance(each, Mapping) for each in both):
        if set(actual) != set(expected):
            raise AssertionError(f"The keys do not match{where}: {list(actual)} != {list(expected)}")
        keys: Any = actual
    elif all(isinstance(each, Sequence) and not isinstance(each, str) for each in both):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths do not match{where}: {len(actual)} != {len(expected)}")
        keys = range(len(actual))
    else:
        yield actual, expected, where
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    if all(isinstance(each, int | float | np.number | np.bool_) for each in (actual, expected)):
        a, b = (
            np.array(each.item() if isinstance(each, np.generic) else each) for each in (actual, expected)
        )
        return core.tensor(a), core.tensor(b)
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if not isinstance(actual, Tensor | np.ndarray) or not (
        related if allow_subclasses else type(actual) is type(expected)
    ):
        got = f"{type(actual).__name__} and {type(expected).__name__}"
        raise error(TypeError, f"assert_close: expected two tensors, two arrays or two numbers, got {got}")
    if isinstance(actual, Tensor):
        return actual.detach(), expected.detach()
    return core.tensor(actual), core.tensor(expected)


def _difference(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    a, b = (np.asarray(each.double()._values()) for each in (actual, expected))
    with np.errstate(all="ignore"):
        if rtol or atol or actual.is_floating_point() or expected.is_floating_point():
            apart = ~np.isclose(a, b, rtol, atol, equal_nan)
        else:  # float64 cannot tell large integers apart
            apart = actual._values() != expected._values()
        if not apart.any():
            return None
        lines = [
            "Tensor-likes are not close!",
            "",
            f"Mismatched elements: {apart.sum()} / {apart.size} ({apart.mean():.1%})",
        ]
        for name, gaps, allowed in (("absolute", abs(a - b), atol), ("relative", abs((a - b) / b), rtol)):
            at = tuple(map(int, np.unravel_index(np.where(apart, gaps, -1).argmax(), a.shape)))
            lines.append(f"Greatest {name} difference: {gaps[at]} at index {at} (up to {allowed} allowed)")
    return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    Takes tensors, arrays, numbers, and sequences and mappings of them. The default tolerances go by dtype.
    """
    if (rtol is None) != (atol is None):
        raise error(ValueError, "assert_close: give both rtol and atol, or neither")
    for first, second, where in _pairs(actual, expected, ""):
        if first is None and second is None:
            continue
        a, b = _as_tensors(first, second, allow_subclasses)
        facts = [("shape", a.shape, b.shape), *[("dtype", a.dtype, b.dtype)] * check_dtype]
        facts += [("device", a.device, b.device)] * check_device
        facts += [("stride()", a.stride(), b.stride())] * check_stride
        fault = next(
            (
                f"The values for attribute {name!r} do not match: {x} != {y}."
                for name, x, y in facts
                if x != y
            ),
            None,
        )
        loosest = map(max, zip(*(_TOLERANCES.get(each.dtype, (0, 0)) for each in (a, b)), strict=True))
        relative, absolute = loosest if rtol is None or atol is None else (rtol, atol)
        if fault := fault or _difference(a, b, relative, absolute, equal_nan):
            fault += where and f"\n\nThe failure occurred{where}"
            raise AssertionError(msg(fault) if callable(msg) else msg or fault)
