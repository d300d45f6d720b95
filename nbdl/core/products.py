"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import casting
from nbdl.core.arguments import expect_rank, into, of_tensor, of_tensor_
from nbdl.core.creation import tensor
from nbdl.core.dispatch import apply
from nbdl.core.promotion import expect_kind, expect_same_dtype
from nbdl.core.tensors import Tensor, axis, expect_tensor, method
from nbdl.ops import library
from nbdl.ops.spec import broadcast

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cross", "dot", "inner", "kron", "matmul", "mm",
    "mv", "outer", "vdot",
]  # fmt: skip


@method
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Over the last two dimensions. A 1-d operand is a row on the left, and a column on the right."""
    if out is not None:
        return into(out, matmul(input, other))
    if casting.regions:
        input, other = casting.lowered(input, other)
    expect_same_dtype("matmul", expect_kind("matmul", input, "iuf"), other)
    a, b = input._data.shape, other._data.shape
    if not a or not b:
        raise error(
            RuntimeError, f"matmul: expected at least 1 dimension each, got shapes {a} and {b}", "use *"
        )
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise error(
            RuntimeError,
            f"matmul: shapes {a} and {b} cannot be multiplied: {a[-1]} columns meet {inner} rows",
            "transpose the second, with .mT" if a[-1] == b[-1] else "make those two sizes equal",
        )
    if len(b) == 1:
        return matmul(input, other.unsqueeze(1)).squeeze(-1)
    if len(a) == 1:
        return matmul(input.unsqueeze(0), other).squeeze(-2)
    if len(b) == 2 < len(a):  # one tall product is much faster than a batch of short ones
        return matmul(input.reshape(math.prod(a[:-1]), inner), other).view(*a[:-1], b[-1])
    if a[:-2] != b[:-2]:
        batch = broadcast(f"matmul of {a} and {b}", a[:-2], b[:-2])
        input, other = input.expand(batch + a[-2:]), other.expand(batch + b[-2:])
    return apply(library.matmul, (input, other))


def _of_ranks(name: str, input: Tensor, other: Tensor, ranks: tuple[int, int]) -> Tensor:
    a, b = expect_tensor(name, input)._data.shape, expect_tensor(name, other)._data.shape
    if (len(a), len(b)) != ranks or a[:-2] != b[:-2]:
        wanted = f"{ranks[0]} and {ranks[1]} dimensions" + " and one batch size" * (name == "bmm")
        raise error(
            RuntimeError, f"{name}: expected {wanted}, got shapes {a} and {b}", "use matmul, which broadcasts"
        )
    return matmul(input, other)


@of_tensor
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("mm", input, mat2, (2, 2))


@of_tensor
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _of_ranks("bmm", input, mat2, (3, 3))


@of_tensor
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _of_ranks("mv", input, vec, (2, 1))


@of_tensor
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _of_ranks("dot", input, tensor, (1, 1))


@of_tensor
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if (expect_tensor("outer", input).ndim, expect_tensor("outer", vec2).ndim) != (1, 1):
        raise error(
            RuntimeError,
            f"outer: expected two vectors, got shapes {input._data.shape} and {vec2._data.shape}",
        )
    return input.unsqueeze(1) * vec2


@of_tensor
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return _of_ranks("vdot", input, other, (1, 1))


@of_tensor
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sums of products over the last dimension of each."""
    a, b = input._data.shape, expect_tensor("inner", other)._data.shape
    if not a or not b:
        return input * other
    if a[-1] != b[-1]:
        raise error(RuntimeError, f"inner: the last sizes of shapes {a} and {b} must be equal")
    return matmul(input, other.reshape(math.prod(b[:-1]), b[-1]).T).reshape(a[:-1] + b[:-1])


def _blend(name: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    expect_same_dtype(name, input, product)
    input, product = input.expand(product.shape), product if alpha == 1 else product * alpha
    # A beta of 0 drops `input` altogether, even its NaNs.
    return product if beta == 0 else product + (input if beta == 1 else input * beta)


@of_tensor_
@casting.in_16_bits
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`. The other `add...` products follow it."""
    return _blend("addmm", input, _of_ranks("addmm", mat1, mat2, (2, 2)), beta, alpha)


@of_tensor_
@casting.in_16_bits
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend("addmv", input, _of_ranks("addmv", mat, vec, (2, 1)), beta, alpha)


@of_tensor_
@casting.in_16_bits
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend("addr", input, outer(vec1, vec2), beta, alpha)


@of_tensor_
@casting.in_16_bits
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@of_tensor_
@casting.in_16_bits
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _blend("addbmm", input, bmm(batch1, batch2).sum(0, dtype=batch1.dtype), beta, alpha)


@of_tensor
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, expect_tensor("kron", other).ndim)
    a, b = ((1,) * (rank - each.ndim) + each._data.shape for each in (input, other))
    blocks = input.reshape([n for size in a for n in (size, 1)]) * other.reshape(
        [n for size in b for n in (1, size)]
    )
    return blocks.reshape([n * m for n, m in zip(a, b, strict=True)])


@of_tensor
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Of the 3-vectors along `dim`, which is by default the first dimension of size 3."""
    expect_same_dtype("cross", input, other)
    a, b = input._data.shape, expect_rank("cross", other, max(input.ndim, 1), input.ndim)._data.shape
    dim = axis(dim, a) if dim is not None else a.index(3) if 3 in a else 0
    if a[dim] != 3 or b[dim] != 3:
        raise error(RuntimeError, f"cross: shapes {a} and {b} must both have size 3 in dimension {dim}")
    return (input * other.roll(-1, dim) - input.roll(-1, dim) * other).roll(-1, dim)


@method
def __matmul__(self: Tensor, other: Any) -> Tensor:
    return matmul(self, tensor(other) if isinstance(other, np.ndarray) else other)


@method
def __rmatmul__(self: Tensor, other: Any) -> Tensor:
    return matmul(tensor(other) if isinstance(other, np.ndarray) else other, self)
