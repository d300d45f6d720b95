"""Bringing the operands of an op to one dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import casting
from nbdl.core.creation import tensor
from nbdl.core.dispatch import apply, scalar
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.ops import elementwise, half
from nbdl.ops.spec import FLOAT32

__all__ = ["result_type"]

Number = bool | int | float
Operand = Tensor | Number
_WIDE_FACTORS = {op.name for op in half.WIDE_FACTORS}


def is_operand(value: Any) -> bool:
    return isinstance(value, Tensor | int | float | np.number | np.bool_ | np.ndarray)


def _plain(name: str, value: Any) -> Operand:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, Tensor | int | float):
        return value
    if isinstance(value, np.ndarray):
        return tensor(value)
    raise error(TypeError, f"{name}: expected a tensor or a number, got {type(value).__name__}")


def _common(operands: Sequence[Operand]) -> dtypes.dtype:
    tiers: list[dtypes.dtype | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Tensor):
            tier, kind = (0 if operand._data.shape else 1), operand.dtype
        else:
            tier, kind = 2, dtypes.of_number(operand)
        before = tiers[tier]
        tiers[tier] = kind if before is None else dtypes.promote_types(before, kind)
    return dtypes.promote_tiers(tiers)


def result_type(tensor1: Operand, tensor2: Operand) -> dtypes.dtype:
    """The dtype of `tensor1 + tensor2`."""
    return _common((_plain("result_type", tensor1), _plain("result_type", tensor2)))


def convert(operand: Operand, dtype: np.dtype) -> Tensor:
    if not isinstance(operand, Tensor):
        return scalar(operand, dtype)
    return operand if operand._data.dtype == dtype else apply(elementwise.cast, (operand,), (dtype,))


def promote(name: str, *operands: Any, floating: bool = False) -> list[Tensor]:
    """The operands as tensors of their common dtype, or of a float dtype if `floating`."""
    if len(operands) == 2 and isinstance(first := operands[0], Tensor):
        second, dtype = operands[1], first._data.dtype
        if dtype.kind == "f" and dtype.itemsize > 2:
            if second.__class__ is float or second.__class__ is int:
                return [first, scalar(second, dtype)]
            if isinstance(second, Tensor) and second._data.dtype is dtype:
                return [first, second]
    plain = [_plain(name, operand) for operand in operands]
    if casting.regions and name in casting.IN_FLOAT32:
        plain = list(map(casting.raised, plain))
    common = _common(plain)
    if floating and not common.is_floating_point:
        common = dtypes.default.floating
    kinds = [common._numpy] * len(plain)
    if common.is_floating_point and common.itemsize == 2 and name in _WIDE_FACTORS:
        # A number keeps float32's range and precision until the result is rounded.
        numbers = [
            not isinstance(each, Tensor) or (not each.ndim and each.dtype is not common) for each in plain
        ]
        if not all(numbers):
            kinds = [FLOAT32 if is_number else common._numpy for is_number in numbers]
    return list(map(convert, plain, kinds))


def floated(name: str, input: Tensor) -> Tensor:
    """Integers become floats, as for `exp`."""
    if expect_tensor(name, input)._data.dtype.kind in dtypes.FLOATS:
        return casting.raised(input) if casting.regions and name in casting.IN_FLOAT32 else input
    return convert(input, dtypes.default.floating._numpy)


_KINDS = {"f": "a floating-point", "iuf": "a numeric", "biu": "an integer or bool", "b": "a bool"}


def expect_kind(name: str, input: Tensor, kinds: str) -> Tensor:
    """Refuse a tensor unless its dtype is of one of NumPy's `kinds`."""
    if not isinstance(input, Tensor) or dtypes.kind(input._data.dtype) not in kinds:
        fix = "convert it with .float()" if "f" in kinds else "convert it with .bool()"
        raise error(
            RuntimeError,
            f"{name}: expected {_KINDS[kinds]} tensor, got {expect_tensor(name, input).dtype}",
            fix,
            clue=("dtype", input._data.dtype),
        )
    return input


def expect_same_dtype(name: str, first: Tensor, second: Tensor) -> None:
    if expect_tensor(name, first)._data.dtype != expect_tensor(name, second)._data.dtype:
        raise error(
            RuntimeError,
            f"{name}: both tensors must have the same dtype, but got {first.dtype} and {second.dtype}",
            "convert one of them, such as with .float()",
            clue=("dtype", (second if first.dtype is dtypes.default.floating else first)._data.dtype),
        )
