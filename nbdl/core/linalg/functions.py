"""Determinants, powers and products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from nbdl.base.errors import error
from nbdl.core import products
from nbdl.core.creation import eye
from nbdl.core.dispatch import apply
from nbdl.core.linalg.operands import factors, matrices, stored
from nbdl.core.linalg.solving import inv
from nbdl.core.promotion import expect_kind, expect_same_dtype
from nbdl.core.shapes import broadcast_tensors
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.ops import linalg as ops


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant."""
    return stored(out, apply(ops.det, (matrices("det", A, square=True),)))


def slogdet(A: Tensor, *, out: Any = None) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size."""
    return stored(out, SlogdetResult(*factors(ops.slogdet, matrices("slogdet", A, square=True), [(), ()])))


def matrix_exp(A: Tensor) -> Tensor:
    """The sum of `A**k / k!`, in matrix products."""
    return apply(ops.matrix_exp, (expect_kind("matrix_exp", matrices("matrix_exp", A, True, True), "f"),))


def matrix_power(A: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The product of `n` copies of `A`, or of its inverse if `n` is negative."""
    matrices("matrix_power", A, square=True, any_dtype=True)
    if operator.index(n) == 0:
        identity = eye(A.shape[-1], dtype=A.dtype, device=A.device)
        return stored(out, A.masked_fill(identity == identity, 0) + identity)
    base = result = inv(A) if n < 0 else A.clone()
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return stored(out, result)


def cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross product of the vectors of three elements along `dim`."""
    return stored(out, products.cross(input, other, dim))


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The dot product of the vectors along `dim`."""
    expect_same_dtype("linalg.vecdot", expect_kind("linalg.vecdot", x, "f"), y)
    x, y = broadcast_tensors(x, y)
    return stored(out, (x * y).sum(dim))


def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    chain = [expect_tensor("linalg.multi_dot", each) for each in tensors]
    shapes = [each._data.shape for each in chain]
    if len(chain) < 2 or not all(
        len(s) == 2 or (len(s) == 1 and i in (0, len(chain) - 1)) for i, s in enumerate(shapes)
    ):
        raise error(RuntimeError, f"linalg.multi_dot: expected two or more matrices, got shapes {shapes}")
    chain[0] = chain[0] if len(shapes[0]) == 2 else chain[0].unsqueeze(0)
    chain[-1] = chain[-1] if len(shapes[-1]) == 2 else chain[-1].unsqueeze(1)
    sizes = [each.shape[0] for each in chain] + [chain[-1].shape[1]]
    best = {(i, i + 1): (0, 0) for i in range(len(chain))}  # for a run of matrices: its cost, and its split
    for length in range(2, len(chain) + 1):
        for i, j in enumerate(range(length, len(chain) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
    return stored(out, _product(chain, best, 0, len(chain)).reshape(shapes[0][:-1] + shapes[-1][1:]))


def _product(
    chain: list[Tensor], best: dict[tuple[int, int], tuple[int, int]], start: int, stop: int
) -> Tensor:
    if stop - start == 1:
        return chain[start]
    split = best[start, stop][1]
    return _product(chain, best, start, split) @ _product(chain, best, split, stop)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`nbdl.diagonal`, of the last two dimensions unless others are given."""
    return expect_tensor("linalg.diagonal", A).diagonal(offset, dim1, dim2)
