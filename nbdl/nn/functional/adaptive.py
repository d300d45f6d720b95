"""Pooling to a given size, over windows that follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.promotion import expect_kind
from nbdl.core.values import Layout
from nbdl.nn.functional import pooling
from nbdl.nn.functional._arguments import each_dim, is_batched, layout, named, remembered
from nbdl.ops.spec import Shape

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
]

OutputSize = int | Sequence[int | None] | None


@remembered
def _sizes(name: str, rank: int, x: Layout, wanted: Any) -> tuple[Shape, Shape | None]:
    """The output's size, and the window's if the windows tile the input."""
    is_batched(name, x.shape, rank)
    plane = x.shape[-rank:]
    if 0 in plane:
        raise error(RuntimeError, f"{name}: there is nothing to pool in an input of shape {x.shape}")
    if isinstance(wanted, Sequence):
        if len(wanted) != rank:
            raise error(RuntimeError, f"{name}: expected an output_size of {rank} numbers, got {wanted}")
        wanted = [had if size is None else size for size, had in zip(wanted, plane, strict=True)]
    sizes = each_dim(name, "output_size", wanted, rank, 0)
    pairs = list(zip(plane, sizes, strict=True))
    tiles = all(size and not had % size for had, size in pairs)
    return sizes, tuple(had // size for had, size in pairs) if tiles else None


def _spans(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's positions as a row, which a short one fills with its last, and the windows' lengths."""
    edges = np.arange(count + 1) * length
    starts, ends = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
    positions = starts[:, None] + np.arange((ends - starts).max(initial=1))
    return np.minimum(positions, ends[:, None] - 1), ends - starts


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name, regular = f"adaptive_avg_pool{rank}d", getattr(pooling, f"avg_pool{rank}d")

    def function(input: Tensor, output_size: OutputSize) -> Tensor:
        """The mean of each window. None in `output_size` keeps the input's size."""
        sizes, tile = _sizes(name, rank, layout(name, input), output_size)
        if sizes == (1,) * rank:
            return expect_kind(name, input, "f").mean(tuple(range(-rank, 0)), True)
        if tile is not None:
            return regular(input, tile)
        for dim, count in enumerate(sizes, expect_kind(name, input, "f").ndim - rank):
            positions, lengths = _spans(input.size(dim), count)
            behind = (1,) * (input.ndim - dim - 1)
            inside = (np.arange(positions.shape[1]) < lengths[:, None]).reshape(*positions.shape, *behind)
            members = input[(*[slice(None)] * dim, core.tensor(positions, device=input.device))]
            totals = core.where(core.tensor(inside, device=input.device), members, 0).sum(dim + 1)
            input = totals / input.new_tensor(lengths.reshape(count, *behind))
        return input

    return named(function, name)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name, regular = f"adaptive_max_pool{rank}d", getattr(pooling, f"max_pool{rank}d")

    def function(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """The largest element of each window. None in `output_size` keeps the input's size."""
        sizes, tile = _sizes(name, rank, layout(name, input), output_size)
        if tile is not None:
            return regular(input, tile, return_indices=return_indices)
        leading, places = input._data.shape[:-rank], np.zeros((1, 1), np.int64)
        for length, count in zip(input._data.shape[-rank:], sizes, strict=True):
            places = places[:, None, :, None] * length + _spans(length, count)[0][:, None]
            places = places.reshape(math.prod(places.shape[:2]), math.prod(places.shape[2:]))
        members = core.tensor(places, device=input.device)
        best, taps = input.flatten(-rank)[..., members].max(-1)
        if not return_indices:
            return best.reshape(*leading, *sizes)
        indices = members[core.arange(len(places), device=input.device), taps]
        return best.reshape(*leading, *sizes), indices.reshape(*leading, *sizes)

    return named(function, name)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
