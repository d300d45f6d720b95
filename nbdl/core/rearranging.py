"""Moving dimensions and elements about, and NumPy's ways to join and split."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core.arguments import expect_one_of, expect_rank, keywords, named, of_tensor
from nbdl.core.creation import adopt, arange, new_shape, sizes
from nbdl.core.promotion import expect_same_dtype
from nbdl.core.shapes import cat, listed, stack
from nbdl.core.tensors import Size, Tensor, axis, expect_tensor, method
from nbdl.ops.spec import Shape, broadcast

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "cartesian_prod", "column_stack",
    "combinations", "dsplit", "dstack", "flip", "fliplr", "flipud", "hsplit", "hstack", "meshgrid", "movedim",
    "ravel", "repeat_interleave", "roll", "rot90", "split_with_sizes", "tensor_split", "tile", "unflatten",
    "unravel_index", "vsplit", "vstack",
]  # fmt: skip

Ints = int | Sequence[int]


def _distinct(name: str, input: Tensor, dims: Sequence[Any]) -> list[int]:
    found = [axis(d, input._data.shape) for d in sizes(dims)]
    if len(set(found)) < len(found):
        raise error(RuntimeError, f"{name}: a dimension appears multiple times in {sizes(dims)}")
    return found


@of_tensor
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    sources, places = _distinct("movedim", input, (source,)), _distinct("movedim", input, (destination,))
    if len(sources) != len(places):
        raise error(RuntimeError, f"movedim: {source} and {destination} must name as many dimensions")
    order = [d for d in range(input.ndim) if d not in sources]
    for place, d in sorted(zip(places, sources, strict=True)) if input.ndim else ():
        order.insert(place, d)
    return input.permute(order)


@of_tensor
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape, parts = expect_rank("unflatten", input, 1)._data.shape, tuple(map(operator.index, sizes))
    dim = axis(dim, shape)
    if parts.count(-1) == 1 and (rest := -math.prod(parts)) > 0:
        parts = tuple(shape[dim] // rest if size == -1 else size for size in parts)
    if not parts or math.prod(parts) != shape[dim] or min(parts) < 0:
        raise error(
            RuntimeError, f"unflatten: sizes {list(sizes)} do not multiply to dimension {dim} of {shape}"
        )
    return input.view(shape[:dim] + parts + shape[dim + 1 :])


@of_tensor
def ravel(input: Tensor) -> Tensor:
    return input.contiguous().view(-1)


def broadcast_shapes(*shapes: Ints) -> Size:
    return Size(broadcast("broadcast_shapes", (), *(new_shape((shape,)) for shape in shapes)))


def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """The position in each dimension of `shape` of the elements that flat `indices` name."""
    whole, flat = new_shape((shape,)), expect_tensor("unravel_index", indices)
    if flat.is_floating_point():
        raise error(TypeError, f"unravel_index: expected indices that are integers, got {flat.dtype}")
    return tuple(flat.long() // math.prod(whole[d + 1 :]) % size for d, size in enumerate(whole))


# ---- turning


@of_tensor
def flip(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    flipped, turned = input, _distinct("flip", input, order if dims is None else (*order, dims))
    for dim in turned if input.ndim else ():
        flipped = flipped.index_select(dim, arange(input.size(dim) - 1, -1, -1, device=input.device))
    return input.clone() if flipped is input else flipped


@of_tensor
def fliplr(input: Tensor) -> Tensor:
    return flip(expect_rank("fliplr", input, 2), 1)


@of_tensor
def flipud(input: Tensor) -> Tensor:
    return flip(expect_rank("flipud", input, 1), 0)


@of_tensor
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    plane = _distinct("rot90", expect_rank("rot90", input, 2), (dims,))
    if len(plane) != 2:
        raise error(RuntimeError, f"rot90: expected two dimensions to turn in, got {dims}")
    turns = operator.index(k) % 4
    flipped = flip(input, [[], plane[1:], plane, plane[:1]][turns])
    return flipped.transpose(*plane) if turns % 2 else flipped


@of_tensor
def roll(input: Tensor, shifts: Ints, dims: Ints | None = ()) -> Tensor:
    steps, along = sizes((shifts,)), sizes((() if dims is None else dims,))
    if not along and len(steps) == 1:
        return roll(input.reshape(-1), steps, 0).view(input.shape)
    if len(steps) != len(along) or not steps:
        raise error(RuntimeError, f"roll: expected one shift for each dimension, got {shifts} for {dims}")
    for step, dim in zip(steps, along, strict=True):
        size = input.size(dim)
        tail = step % size if size else 0
        input = cat(input.split([size - tail, tail], dim)[::-1], dim)
    return input


# ---- repeating


@of_tensor
def tile(input: Tensor, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    times = sizes(counts if dims is None else (*counts, dims))
    return input.repeat((1,) * (input.ndim - len(times)) + times)


def _sources(repeats: Tensor, size: int, device: Any) -> Tensor:
    """Which of `size` elements each repeated one is. It reads values, since they decide its shape."""
    counts = repeats._values()
    if counts.ndim > 1 or counts.size not in (1, size) or counts.dtype.kind != "i" or (counts < 0).any():
        raise error(
            RuntimeError,
            f"repeat_interleave: expected 1 or {size} counts that are integers and not negative, "
            f"got shape {counts.shape} of {repeats.dtype}",
        )
    return adopt(np.repeat(np.arange(size, dtype=np.int64), counts), device=device)


@method
@keywords
def repeat_interleave(
    input: Any = None, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each element, or slice along `dim`, `repeats` times. Given only counts, it repeats 0, 1, 2, ..."""
    if input is None or repeats is None:
        repeats = expect_rank("repeat_interleave", repeats if input is None else input, 1, 1)
        input = arange(len(repeats), dtype=repeats.dtype, device=repeats.device)
    if dim is None or not expect_tensor("repeat_interleave", input).ndim:
        input, dim = expect_tensor("repeat_interleave", input).reshape(-1), dim or 0
    shape = input._data.shape
    dim = axis(dim, shape)
    if isinstance(repeats, Tensor):
        result = input.index_select(dim, _sources(repeats, shape[dim], input.device))
    else:
        (count,) = new_shape(((repeats,),))
        copies = input.unsqueeze(dim + 1).expand(*shape[: dim + 1], count, *shape[dim + 1 :])
        result = copies.clone().view(*shape[:dim], shape[dim] * count, *shape[dim + 1 :])
    if output_size not in (None, result.size(dim)):
        raise error(RuntimeError, f"repeat_interleave: output_size is {output_size}, not {result.size(dim)}")
    return result


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """A view of each vector that varies along its own dimension. "xy" swaps the first two."""
    expect_one_of("meshgrid", "indexing", indexing, (None, "ij", "xy"))
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    vectors = [expect_rank("meshgrid", each, 0, 1) for each in listed("meshgrid", given)]
    if indexing == "xy" and len(vectors) > 1:
        y, x, *rest = meshgrid(vectors[1], vectors[0], *vectors[2:])
        return x, y, *rest
    shape = [each.numel() for each in vectors]
    for each in vectors:
        expect_same_dtype("meshgrid", vectors[0], each)
    return tuple(
        x.reshape(shape[d], *[1] * (len(shape) - d - 1)).expand(shape) for d, x in enumerate(vectors)
    )


def cartesian_prod(*tensors: Tensor) -> Tensor:
    grids = meshgrid([expect_rank("cartesian_prod", each, 1, 1) for each in tensors])
    return tensors[0] if len(tensors) == 1 else stack([grid.reshape(-1) for grid in grids], 1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    size, (r,) = len(expect_rank("combinations", input, 1, 1)), new_shape((r,))
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.array(list(choose(range(size), r)), np.int64)
    return input[adopt(places.reshape((-1, r) if r else (0,)), device=input.device)]


# ---- joining and splitting


def _at_least(rank: int) -> Callable[..., Any]:
    name = f"atleast_{rank}d"

    def grown(input: Tensor) -> Tensor:
        shape: Shape = expect_tensor(name, input)._data.shape
        if len(shape) >= rank:
            return input
        return input.view(((1,) * (min(rank, 2) - len(shape)) + shape + (1,))[:rank])

    def function(*tensors: Any) -> Any:
        if len(tensors) == 1 and not isinstance(tensors[0], tuple | list):
            return grown(tensors[0])
        return tuple(map(grown, tensors[0] if len(tensors) == 1 else tensors))

    return named(name, function)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@keywords
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = atleast_1d(listed("hstack", tensors))
    return cat(parts, int(parts[0].ndim > 1))


@keywords
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(atleast_2d(listed("vstack", tensors)), 0)


@keywords
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(atleast_3d(listed("dstack", tensors)), 2)


@keywords
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in listed("column_stack", tensors)], 1)


@of_tensor
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return input.split(list(split_sizes), dim)


def _one_of(name: str, *given: Any) -> Any:
    present = [each for each in given if each is not None]
    if len(present) != 1:
        raise error(TypeError, f"{name}: give either a number of sections or the indices to split at")
    return present[0].tolist() if isinstance(present[0], Tensor) else present[0]


@of_tensor
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Any = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Views: a number of nearly equal sections, or the parts between indices."""
    how = _one_of("tensor_split", tensor_indices_or_sections, sections, indices)
    dim = axis(dim, expect_rank("tensor_split", input, 1)._data.shape)
    if isinstance(how, tuple | list):
        return tuple(
            input[(*[slice(None)] * dim, slice(*ends))] for ends in itertools.pairwise([0, *how, None])
        )
    if how <= 0:
        raise error(RuntimeError, f"tensor_split: expected at least 1 section, got {how}")
    length, longer = divmod(input.size(dim), how)
    return input.split([length + (i < longer) for i in range(how)], dim)


def _splitting(name: str, least: int, dim: int) -> Callable[..., tuple[Tensor, ...]]:
    def function(input: Tensor, sections: Any = None, *, indices: Any = None) -> tuple[Tensor, ...]:
        how, at = _one_of(name, sections, indices), min(dim, expect_rank(name, input, least).ndim - 1)
        if not isinstance(how, tuple | list) and how > 0 and input.size(at) % how:
            raise error(RuntimeError, f"{name}: a size of {input.size(at)} has no {how} equal sections")
        return tensor_split(input, how, at)

    return of_tensor(named(name, function))


hsplit, vsplit, dsplit = _splitting("hsplit", 1, 1), _splitting("vsplit", 2, 0), _splitting("dsplit", 3, 2)
