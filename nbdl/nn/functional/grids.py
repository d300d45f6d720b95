"""Reading an image or a volume at computed positions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Tensor, casting
from nbdl.nn.functional._arguments import each_dim, expect_floats, expect_one_of, layout
from nbdl.nn.functional.resizing import CUBIC_SLOPE, cubic_far, cubic_near

__all__ = ["affine_grid", "grid_sample"]


def _aligned(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warn(f"{name} was given no align_corners, and takes it for False; before PyTorch 1.3 it was True")
    return bool(align_corners)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for an output of shape `size`, from affine maps of (batch, 2, 3) or (batch, 3, 4)."""
    shape, rank, aligned = (
        layout("affine_grid", theta).shape,
        len(size) - 2,
        _aligned("affine_grid", align_corners),
    )
    if rank not in (2, 3):
        raise error(NotImplementedError, f"affine_grid: expected a size of 4 or 5 numbers, got {tuple(size)}")
    batch, _, *plane = each_dim("affine_grid", "size", size, rank + 2, 1)
    if shape != (batch, rank, rank + 1) or not theta.is_floating_point():
        wanted = f"a floating-point theta of shape {(batch, rank, rank + 1)}"
        raise error(ValueError, f"affine_grid: expected {wanted}, got {theta.dtype} of {shape}")
    axes = [
        (core.arange(length, dtype=theta.dtype, device=theta.device) * 2 - (length - 1))
        / max(length - aligned, 1)
        for length in plane
    ]
    places = core.stack([*core.meshgrid(*axes, indexing="ij")[::-1], theta.new_ones(plane)], -1)
    return (places.view(-1, rank + 1) @ theta.mT).view(batch, *plane, rank)


def _brought_inside(place: Tensor, length: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return place
    if padding_mode == "reflection" and length > 1:
        mirror, span = (0.0, length - 1) if aligned else (-0.5, length)
        place = mirror + span - ((place - mirror).abs() % (2 * span) - span).abs()
    return core.where((place > 0) & (place < length - 1), place, place.detach().clamp(0, length - 1))


def _neighbours(
    coordinate: Tensor, length: int, mode: str, padding_mode: str, aligned: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one dimension: each neighbour's index, whether it lies inside, and its weight."""
    place = (coordinate + 1) / 2 * (length - 1) if aligned else ((coordinate + 1) * length - 1) / 2
    if mode != "bicubic":
        place = _brought_inside(place, length, padding_mode, aligned)
    below = place.detach().floor()
    past = place - below
    if mode == "nearest":
        taps = [(place.detach().round(), past * 0 + 1)]
    elif mode == "bilinear":
        taps = [(below, 1 - past), (below + 1, past)]
    else:
        kernels = cubic_far, cubic_near, cubic_near, cubic_far
        taps = [
            (
                _brought_inside(below + i, length, padding_mode, aligned),
                kernel(i - past if i > 0 else past - i, CUBIC_SLOPE),
            )
            for i, kernel in enumerate(kernels, -1)
        ]
    inside = [(index >= 0) & (index < length) for index, _ in taps]
    return [
        (core.where(ok, index, 0).long(), ok, weight)
        for (index, weight), ok in zip(taps, inside, strict=True)
    ]


@casting.in_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read (batch, channels, *size) at a grid of (batch, *new size, 2 or 3): x, y and z, from -1 to 1."""
    name = "grid_sample"
    expect_one_of(name, "mode", mode, ("bilinear", "nearest", "bicubic"), ValueError)
    expect_one_of(name, "padding_mode", padding_mode, ("zeros", "border", "reflection"), ValueError)
    expect_floats(name, layout(name, input), layout(name, grid))
    shape, given, aligned = input._data.shape, grid._data.shape, _aligned(name, align_corners)
    plane = shape[2:]
    if (
        len(shape) not in (4, 5)
        or 0 in plane
        or len(given) != len(shape)
        or (given[0], given[-1]) != (shape[0], len(plane))
    ):
        raise error(
            RuntimeError,
            f"{name}: expected an input of (batch, channels, height, width) and a grid of "
            f"(batch, new height, new width, 2), or both with a depth and then 3, got {shape} and {given}",
        )
    if mode == "bicubic" and len(plane) != 2:
        raise error(RuntimeError, f"{name}: mode 'bicubic' expected a 4-d input, got shape {shape}")
    coordinates = grid.flatten(1, -2).unsqueeze(1).to(core.promote_types(grid.dtype, core.float32)).unbind(-1)
    axes = [
        _neighbours(coordinate, length, mode, padding_mode, aligned)
        for coordinate, length in zip(coordinates[::-1], plane, strict=True)
    ]
    flat, terms = input.flatten(2), []
    for corner in itertools.product(*axes):
        indices, inside, weights = zip(*corner, strict=True)
        places = functools.reduce(
            core.add, (index * math.prod(plane[dim:]) for dim, index in enumerate(indices, 1))
        )
        values = core.where(
            functools.reduce(core.logical_and, inside), flat.gather(2, places.expand(-1, shape[1], -1)), 0
        )
        terms.append(values * functools.reduce(core.mul, weights))
    return functools.reduce(core.add, terms).view(*shape[:2], *given[1:-1]).to(input.dtype)
