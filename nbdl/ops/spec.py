"""What is known of an array before it has values: shape, dtype, and where its elements lie."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from nbdl.base.errors import error

Shape = tuple[int, ...]

BOOL = np.dtype("bool")
INT32 = np.dtype("int32")
INT64 = np.dtype("int64")
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")


class Spec(NamedTuple):
    """Strides and offset count elements. Every op that is not a view gives a dense, row-major result."""

    shape: Shape
    dtype: np.dtype
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def extent(self) -> int:
        """How many elements of memory lie from the first element to the last."""
        return self.size and 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        wanted = dense_strides(self.shape)
        if wanted == self.strides:
            return True
        return 0 in self.shape or all(
            n == 1 or step == want for n, step, want in zip(self.shape, self.strides, wanted, strict=True)
        )


@lru_cache(4096)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def dense(shape: Shape, dtype: np.dtype) -> Spec:
    return Spec(shape, dtype, dense_strides(shape))


@lru_cache(4096)
def reshaped(spec: Spec, shape: Shape) -> Spec | None:
    """The same memory under another shape, or None where that would take a copy."""
    if spec.is_dense:
        return Spec(shape, spec.dtype, dense_strides(shape), spec.offset)
    # Each run of dimensions that is evenly spaced in memory can be cut up in any way, but only whole.
    runs: list[list[int]] = []
    for size, step in zip(spec.shape, spec.strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * step:
            runs[-1] = [runs[-1][0] * size, step]
        else:
            runs.append([size, step])
    strides = []
    left, step = runs.pop()
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return Spec(shape, spec.dtype, tuple(reversed(strides)), spec.offset)


def expanded(spec: Spec, shape: Shape) -> Spec:
    kept = zip(spec.shape, spec.strides, shape[len(shape) - len(spec.shape) :], strict=True)
    strides = [step if size == wanted else 0 for size, step, wanted in kept]
    return Spec(shape, spec.dtype, (0,) * (len(shape) - len(strides)) + tuple(strides), spec.offset)


def _lining_up(shapes: tuple[Shape, ...]) -> str:
    """How to make a shape that matches the front of another broadcast with it, as the end of a fix."""
    long = max(shapes, key=len)
    for short in shapes:
        for start in range(len(long) - len(short)) if short else ():
            if long[start : start + len(short)] == short:
                index = ", ".join([":"] * len(short) + ["None"] * (len(long) - len(short) - start))
                return f". Here: index the one of shape {short} with [{index}]"
    return ""


def broadcast(name: str, *shapes: Shape) -> Shape:
    """The shape that operands of these shapes stretch to. `name` is the op's, for the error."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        rank = max(len(result), len(shape))
        pairs = list(
            zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
        )
        for dim, (a, b) in enumerate(pairs):
            if a != b and 1 not in (a, b):
                raise error(
                    RuntimeError,
                    f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast: "
                    f"sizes {a} and {b} meet in dimension {dim - rank}",
                    "shapes are lined up from the right, and each pair of sizes must be equal or include a 1"
                    + _lining_up(shapes),
                )
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result
