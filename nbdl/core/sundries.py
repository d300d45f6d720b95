"""Functions that are a few lines of others, and belong to no larger family."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core.arguments import Dims, expect_one_of, expect_rank, of_tensor, of_tensor_
from nbdl.core.arithmetic import where
from nbdl.core.creation import arange, sizes, tensor
from nbdl.core.promotion import Operand, floated, promote
from nbdl.core.shapes import cat
from nbdl.core.tensors import Tensor, axis, expect_tensor, method

__all__ = [
    "diagonal_scatter", "fill", "gcd", "gradient", "is_same_size", "lcm", "narrow_copy", "select_scatter",
    "slice_scatter", "typename", "vander",
]  # fmt: skip

# ---- a copy with one part replaced


def _replaced(name: str, input: Tensor, src: Tensor, part_of: Callable[[Tensor], Tensor]) -> Tensor:
    part = part_of(result := input.clone())
    if part.shape != expect_tensor(name, src).shape:
        raise error(
            RuntimeError, f"{name}: expected src of shape {tuple(part.shape)}, got {tuple(src.shape)}"
        )
    part.copy_(src)
    return result


@of_tensor
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


@of_tensor
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    index = (*[slice(None)] * axis(dim, input.shape), slice(start, end, step))
    return _replaced("slice_scatter", input, src, lambda x: x[index])


@of_tensor
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


def fill(input: Tensor, value: Operand) -> Tensor:
    return expect_tensor("fill", input).clone().fill_(value)


@of_tensor
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return input.narrow(dim, start, length).clone()


# ---- arithmetic


@of_tensor_
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Euclid's algorithm, for as many rounds as the dtype can need, so that it reads no value."""
    a, b = promote("gcd", input, expect_tensor("gcd", other))
    if a._data.dtype.kind not in "iu":
        raise error(
            NotImplementedError, f"gcd: expected integers, got {a.dtype}", "convert them with .long()"
        )
    for _ in range(math.ceil(8 * a.element_size() * 1.45) + 1):
        done = b == 0
        a, b = where(done, a, b), a.fmod(b.masked_fill(done, 1))
    return a.abs()


@of_tensor_
def lcm(input: Tensor, other: Tensor) -> Tensor:
    return (input // gcd(input, other).clamp(min=1) * other).abs()


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element."""
    count = len(expect_rank("vander", x, 1, 1)) if N is None else N
    if count < 0:
        raise error(RuntimeError, f"vander: N must not be negative, got {count}")
    powers = arange(count, device=x.device)
    return x.unsqueeze(1) ** (powers if increasing else powers.flip(0))


@method
def sum_to_size(self: Tensor, *dims: Any, size: Sequence[int] | None = None) -> Tensor:
    """Undoes `expand`, by adding up."""
    shape = sizes(dims if size is None else (*dims, size))
    padded = (1,) * (self.ndim - len(shape)) + tuple(shape)
    if len(padded) > self.ndim or any(n not in (1, m) for n, m in zip(padded, self.shape, strict=True)):
        raise error(RuntimeError, f"sum_to_size: {tuple(shape)} does not expand to {tuple(self.shape)}")
    summed = [d for d, n in enumerate(padded) if n != self.shape[d]]
    return (self.sum(summed, True) if summed else self).reshape(shape)


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension: the slope of the parabola through each point and its neighbours."""
    count = y.shape[-1]
    if count <= edge_order:
        raise error(RuntimeError, f"gradient: expected at least {edge_order + 1} points, got {count}")
    if not isinstance(spacing, Tensor) or not spacing.ndim:
        gaps = y.new_ones(count - 1) * spacing
    elif spacing.shape == (count,):
        gaps = spacing.diff()
    else:
        raise error(RuntimeError, f"gradient: expected {count} coordinates, got shape {tuple(spacing.shape)}")
    secants = y.diff() / gaps
    bends = secants.diff() / (gaps[:-1] + gaps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * gaps[0], last + bends[..., -1:] * gaps[-1]
    return cat([first, secants[..., :-1] + bends * gaps[:-1], last], -1)


def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Finite differences along each of `dim`. A `spacing` is a step, or a tensor of coordinates."""
    expect_one_of("gradient", "edge_order", edge_order, (1, 2))
    input = floated("gradient", input)
    dims = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    steps = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if len(steps) != len(dims):
        raise error(
            RuntimeError, f"gradient: expected a spacing for each of {len(dims)} dimensions, got {len(steps)}"
        )
    return tuple(
        _slopes(input.movedim(d, -1), step, edge_order).movedim(-1, d)
        for d, step in zip(dims, steps, strict=True)
    )


# ---- the rest


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function gives for it."""
    if self.requires_grad:
        raise error(RuntimeError, "apply_: this tensor requires grad", "use tensor.detach().apply_(...)")
    results = [callable(each) for each in self.reshape(-1).tolist()]
    return self.copy_(tensor(results, dtype=self.dtype).reshape(self.shape))


@method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    return expect_tensor("is_same_size", input).shape == expect_tensor("is_same_size", other).shape


@method
def to_dense(self: Tensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    """Every tensor is dense, and `masked_grad` is about sparse ones."""
    return self if dtype is None else self.to(dtype)


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


def typename(obj: Any, /) -> str:
    """A tensor's `type()`, and otherwise the full name of the object or of its class."""
    if isinstance(obj, Tensor):
        return obj.type()
    module = getattr(obj, "__module__", None)
    name = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", type(obj).__name__)
    return f"{module}.{name}" if module and module != "builtins" else name
