"""Python's operators on tensors, and the methods that only write."""

from __future__ import annotations

import operator
from typing import Any

from nbdl.base.errors import error
from nbdl.core import arithmetic
from nbdl.core.arithmetic import Binary, fill_value
from nbdl.core.columns import is_pandas
from nbdl.core.dispatch import scalar
from nbdl.core.inplace import assign, overwrite
from nbdl.core.promotion import Operand, convert, is_operand, promote
from nbdl.core.tensors import Tensor, expect_tensor, method

__all__: list[str] = []

# ---- writes


@method
def copy_(self: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    (source,) = promote("copy_", other) if not isinstance(other, float) else (other,)
    return assign(self, convert(source, self._data.dtype))


def _distinct(target: Tensor) -> Tensor:
    """Each element of an expanded tensor once. Only a write of one value to all of them has a meaning."""
    if target._data.layout.is_dense or all(steps := target.stride()):
        return target
    return target[tuple(slice(None if step else 1) for step in steps)]


@method
def fill_(self: Tensor, value: Operand) -> Tensor:
    assign(_distinct(self), fill_value("fill_", value, self))
    return self


@method
def zero_(self: Tensor) -> Tensor:
    assign(_distinct(self), scalar(0, self._data.dtype))
    return self


# ---- operators


def _with_table(name: str, *operands: Any) -> Any:
    """Beside a frame or a series a tensor counts as its array, so the result is pandas' too."""
    table = next(filter(is_pandas, operands), None)
    if table is None:
        return NotImplemented
    if any(isinstance(each, Tensor) and each.requires_grad for each in operands):
        message = f"{name}: a tensor that requires a gradient would lose it beside a {type(table).__name__}"
        raise error(TypeError, message, "convert that with nbdl.tensor(...), or detach() the tensor")
    arrays = (each.to_numpy()[()] if isinstance(each, Tensor) else each for each in operands)
    return getattr(operator, f"__{name}__")(*arrays)


def _operators(name: str, function: Binary, reflected: bool = True) -> None:
    def forward(self: Tensor, other: Any) -> Any:
        return (
            function(self, other)
            if isinstance(other, Tensor) or is_operand(other)
            else _with_table(name, self, other)
        )

    def backward(self: Tensor, other: Any) -> Any:
        return function(other, self) if is_operand(other) else _with_table(name, other, self)

    def in_place(self: Tensor, other: Any) -> Any:
        if not is_operand(other):
            # Python would go on to `forward`, and the variable would become a series.
            return expect_tensor(name, other) if is_pandas(other) else NotImplemented
        return overwrite(self, function, other)

    setattr(Tensor, f"__{name}__", forward)
    if reflected:
        setattr(Tensor, f"__r{name}__", backward)
        setattr(Tensor, f"__i{name}__", in_place)


for _name, _function in {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "truediv": arithmetic.div,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "and": arithmetic.bitwise_and,
    "or": arithmetic.bitwise_or,
    "xor": arithmetic.bitwise_xor,
    "lshift": arithmetic.bitwise_left_shift,
    "rshift": arithmetic.bitwise_right_shift,
}.items():
    _operators(_name, _function)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _operators(_name, getattr(arithmetic, _name), reflected=False)
for _name, _unary in {
    "neg": arithmetic.neg,
    "abs": arithmetic.abs,
    "invert": arithmetic.bitwise_not,
    "pos": lambda self: self,
}.items():
    setattr(Tensor, f"__{_name}__", _unary)
