"""Views, and functions that join or repeat tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from nbdl.base import dtypes, formats
from nbdl.base.errors import error
from nbdl.core.arguments import into, keywords, named, of_tensor
from nbdl.core.creation import from_numpy, new_shape, shared_on_gpu, sizes
from nbdl.core.dispatch import apply
from nbdl.core.interop import exported
from nbdl.core.promotion import promote
from nbdl.core.tensors import Tensor, axis, expect_tensor, method
from nbdl.ops import elementwise, move, views
from nbdl.ops.spec import Shape, broadcast, reshaped

__all__ = [
    "broadcast_tensors", "broadcast_to", "cat", "chunk", "flatten", "narrow", "permute", "reshape", "select",
    "split", "squeeze", "stack", "t", "transpose", "unbind", "unsqueeze",
]  # fmt: skip


def _resolved(input: Tensor, given: Sequence[Any]) -> Shape:
    """The shape asked for, with its -1 worked out."""
    wanted, had = sizes(given), expect_tensor("reshape", input)._data.shape
    count, shape = math.prod(had), wanted
    if wanted.count(-1) == 1 and (rest := -math.prod(wanted)) > 0:
        shape = tuple([count // rest if size == -1 else size for size in wanted])
    if math.prod(shape) != count or (shape and min(shape) < 0):
        raise error(
            RuntimeError,
            f"shape {list(wanted)} is invalid for an input of shape {had}, which has {count} elements",
            f"make the sizes multiply to that count; one of them may be -1{_fitting(had, wanted)}",
        )
    return shape


def _fitting(had: Shape, wanted: Shape) -> str:
    """The likely mend of sizes that were meant to flatten each sample, as the end of a fix."""
    if len(had) < 2 or len(wanted) < 2:
        return ""
    each = math.prod(had[1:])
    if math.prod(wanted[1:]) == each:
        return f". Here: this batch has {had[0]} samples, so write -1 or x.size(0) for {wanted[0]}"
    if len(wanted) == 2 and wanted[0] in (-1, had[0]) and len(had) > 2:
        return f". Here: each sample has {each} elements, and x.flatten(1) finds that by itself"
    return ""


def _viewable(input: Tensor, shape: Shape) -> bool:
    return input.is_contiguous() or reshaped(input._data.layout.spec, shape) is not None


def _as_shape(input: Tensor, shape: Shape) -> Tensor:
    return apply(
        views.reshape, (input if _viewable(input, shape) else apply(elementwise.copy, (input,)),), (shape,)
    )


@method
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """A view where the strides allow one, and otherwise a copy."""
    return _as_shape(input, _resolved(input, sizes if shape is None else (*sizes, shape)))


@method
def view(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
    """This tensor's memory under another shape, or with `view(dtype)` its bits as another dtype."""
    if dtype is not None or (sizes and isinstance(sizes[0], dtypes.dtype)):
        return _reinterpreted(self, dtypes.as_dtype(dtype or sizes[0]))
    shape = _resolved(self, sizes if size is None else (*sizes, size))
    if not _viewable(self, shape):
        raise error(
            RuntimeError,
            f"view size {list(shape)} is not compatible with this tensor's shape {self._data.shape} "
            f"and stride {self.stride()}",
            "use .reshape(...), which copies when it has to",
        )
    return apply(views.reshape, (self,), (shape,))


def _reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    # The compiler gives a block of memory one dtype, so the two tensors share theirs as NumPy arrays do.
    try:
        if input.is_cuda:
            return shared_on_gpu(exported(input.detach()).view(dtype._numpy))
        return from_numpy(input.detach().numpy().view(dtype._numpy))
    except ValueError:
        raise error(
            RuntimeError,
            f"view: the last dimension of shape {input._data.shape} of {input.dtype} must be contiguous "
            f"and hold a whole number of {dtype}",
        ) from None


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    return view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    return reshape(self, other.shape)


@method
def contiguous(self: Tensor, memory_format: formats.memory_format | None = None) -> Tensor:
    if memory_format is not None:
        formats.check_format("contiguous", memory_format, self.ndim)
    return self if self.is_contiguous() else apply(elementwise.copy, (self,))


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = expect_tensor("flatten", input)._data.shape
    start, stop = axis(start_dim, shape), axis(end_dim, shape) + 1
    if start >= stop:
        raise error(RuntimeError, f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if shape and stop - start == 1:
        return input
    return _as_shape(input, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


@of_tensor
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    shape = input._data.shape
    at = axis(dim, shape, 1)
    return apply(views.reshape, (input,), ((*shape[:at], 1, *shape[at:]),))


@of_tensor
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None, *more: int) -> Tensor:
    shape = input._data.shape
    dims = range(len(shape)) if dim is None else [axis(d, shape) for d in sizes((dim, *more))]
    return apply(views.reshape, (input,), (tuple(n for d, n in enumerate(shape) if n != 1 or d not in dims),))


@method
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    shape = expect_tensor("permute", input)._data.shape
    given = sizes(order if dims is None else (*order, dims))
    checked = tuple(axis(d, shape) for d in given)
    if sorted(checked) != list(range(len(shape))):
        raise error(RuntimeError, f"permute: {given} does not name each dimension of shape {shape} once")
    return apply(views.permute, (input,), (checked,))


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    shape = expect_tensor("transpose", input)._data.shape
    a, b = axis(dim0, shape), axis(dim1, shape)
    return apply(
        views.permute, (input,), (tuple(b if d == a else a if d == b else d for d in range(len(shape))),)
    )


@method
def t(input: Tensor) -> Tensor:
    if expect_tensor("t", input).ndim > 2:
        raise error(
            RuntimeError, f"t() takes at most 2 dimensions, got shape {input._data.shape}", "use transpose"
        )
    return transpose(input, 0, -1)


Tensor.T = property(lambda self: permute(self, tuple(reversed(range(self.ndim)))))  # type: ignore[attr-defined]
Tensor.mT = property(lambda self: transpose(self, -2, -1))  # type: ignore[attr-defined]


@method
def expand(self: Tensor, *dims: Any, size: Sequence[int] | None = None) -> Tensor:
    shape, wanted = self._data.shape, sizes(dims if size is None else (*dims, size))
    extra = len(wanted) - len(shape)
    to = tuple(shape[d - extra] if n == -1 and d >= extra >= 0 else n for d, n in enumerate(wanted))
    if (
        extra < 0
        or min(to, default=0) < 0
        or any(n not in (1, m) for n, m in zip(shape, to[extra:], strict=True))
    ):
        raise error(
            RuntimeError,
            f"cannot expand shape {shape} to {wanted}: only sizes of 1 can grow",
            "add a dimension with unsqueeze first, or copy with repeat",
        )
    return apply(views.expand, (self,), (to,))


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    return expand(self, other.shape)


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(expect_tensor("broadcast_to", input), size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast(
        "broadcast_tensors", (), *(expect_tensor("broadcast_tensors", x)._data.shape for x in tensors)
    )
    return tuple(expand(each, shape) for each in tensors)


def _real_axis(name: str, input: Tensor, dim: int) -> int:
    if not expect_tensor(name, input).ndim:
        raise error(
            IndexError if name in ("select", "unbind") else RuntimeError,
            f"{name}: a 0-d tensor has no dimensions",
            "join single numbers with stack" if name == "cat" else "give it one, with unsqueeze(0)",
        )
    return axis(dim, input._data.shape)


def _cut(input: Tensor, dim: int, part: int | tuple[int, int, int]) -> Tensor:
    return apply(views.slice_, (input,), ((*((0, size, 1) for size in input._data.shape[:dim]), part),))


@of_tensor
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim, start, length = _real_axis("narrow", input, dim), operator.index(start), operator.index(length)
    size = input._data.shape[dim]
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise error(
            RuntimeError if 0 <= first <= size else IndexError,
            f"narrow: {length} elements from {start} do not fit a dimension of size {size}",
        )
    return _cut(input, dim, (first, length, 1))


@of_tensor
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return input[(*[slice(None)] * _real_axis("select", input, dim), operator.index(index))]


@of_tensor
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    dim = _real_axis("unbind", input, dim)
    return tuple(_cut(input, dim, i) for i in range(input._data.shape[dim]))


@keywords
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    dim = _real_axis("split", tensor, dim)
    size, lengths = tensor._data.shape[dim], new_shape((split_size_or_sections,))
    if not isinstance(split_size_or_sections, Sequence) and (step := lengths[0]):
        lengths = tuple(min(step, size - start) for start in range(0, size, step)) or (0,)
    if sum(lengths) != size:
        raise error(
            RuntimeError, f"split: parts of {split_size_or_sections} do not add up to the size {size}"
        )
    starts = accumulate(lengths, initial=0)
    return tuple(
        _cut(tensor, dim, (start, length, 1)) for start, length in zip(starts, lengths, strict=False)
    )


method(keywords(named("split", lambda self, split_size, dim=0: split(self, split_size, dim))))


@of_tensor
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if (chunks := operator.index(chunks)) <= 0:
        raise error(RuntimeError, f"chunk: expected at least 1 chunk, got {chunks}")
    size = input._data.shape[_real_axis("chunk", input, dim)]
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


def listed(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise error(
            TypeError,
            f"{name}: expected a list of tensors, got {type(tensors).__name__}",
            f"write {name}([a, b])",
        )
    if not tensors:
        raise error(
            RuntimeError if name == "stack" else ValueError,
            f"{name}: expected a non-empty list of tensors",
            "check that the loop which fills the list has run",
        )
    return [expect_tensor(name, each) for each in tensors]


def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Any = None) -> Tensor:
    parts = promote("cat", *listed("cat", tensors))
    # A list is often started with `tensor([])`, which fits anything.
    parts = [each for each in parts if each._data.shape != (0,)] or parts
    result = apply(move.cat, parts, (_real_axis("cat", parts[0], dim if axis is None else axis),))
    return result if out is None else into(out, result)


def stack(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None, out: Any = None) -> Tensor:
    parts, dim = listed("stack", tensors), dim if axis is None else axis
    for i, part in enumerate(parts):
        if part._data.shape != parts[0]._data.shape:
            shapes = f"tensor 0 has shape {parts[0]._data.shape} and tensor {i} has shape {part._data.shape}"
            fix = "pad them to one size, as nn.utils.rnn.pad_sequence does, or join them with cat"
            raise error(RuntimeError, f"stack expects each tensor to be equal size, but {shapes}", fix)
    return cat([unsqueeze(part, dim) for part in parts], dim, out=out)


@method
def repeat(self: Tensor, *counts: Any, repeats: Sequence[int] | None = None) -> Tensor:
    times = new_shape(counts if repeats is None else (*counts, repeats))
    if len(times) < self.ndim:
        raise error(
            RuntimeError, f"repeat: expected a count for each dimension of {self._data.shape}, got {times}"
        )
    pairs = list(zip(times, (1,) * (len(times) - self.ndim) + self._data.shape, strict=True))
    spaced = reshape(self, [n for _, size in pairs for n in (1, size)])
    copies = apply(move.fill, (spaced,), (tuple(n for pair in pairs for n in pair),))
    return reshape(copies, [count * size for count, size in pairs])
