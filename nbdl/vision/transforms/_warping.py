"""Rotations, affine maps and perspective. A matrix here takes a point of the result back to the source."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision.transforms._arguments import (
    Fill,
    InterpolationMode,
    Mode,
    colour,
    get_image_size,
    is_tensor,
    pillow_mode,
    several,
    tensor_mode,
)
from nbdl.vision.transforms._conversion import in_floats


def _backwards(
    angle: float, centre: Any, shift: Any = (0, 0), scale: float = 1, shear: Sequence[float] = (0, 0)
) -> np.ndarray:
    """The 2x3 inverse of: shear in x, shear in y, scale and turn about `centre`, then shift."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    in_x, in_y = np.tan(np.radians(shear))
    linear = np.eye(2) / scale
    for undo in [[cos, sin], [-sin, cos]], [[1, 0], [in_y, 1]], [[1, in_x], [0, 1]]:
        linear = np.array(undo) @ linear
    return np.column_stack([linear, centre - linear @ np.add(centre, shift)])


def _centre(img: Any, center: Sequence[float] | None) -> np.ndarray:
    return np.array(get_image_size(img)) / 2 if center is None else np.array(several("center", center, 2))


def _sampled(img: Tensor, matrix: np.ndarray, size: Any, mode: Mode, fill: Fill) -> Tensor:
    """A result of `size` (width, height), whose middle is that of the source."""
    width, height = get_image_size(img)
    across = np.arange(size[0]) + (width - size[0] + 1) / 2
    down = np.arange(size[1])[:, None] + (height - size[1] + 1) / 2
    x, y, *depth = (row[0] * across + row[1] * down + row[2] for row in matrix)
    x, y = (each / depth[0] - 0.5 if depth else each - 0.5 for each in (x, y))
    if tensor_mode(mode, "nearest", "bilinear") == "nearest":
        taps = [(np.rint(x), np.rint(y), np.ones_like(x))]
    else:
        corners = itertools.product((np.floor(x), np.floor(x) + 1), (np.floor(y), np.floor(y) + 1))
        taps = [(i, j, (1 - abs(x - i)) * (1 - abs(y - j))) for i, j in corners]

    def sample(source: Tensor) -> Tensor:
        flat = source.flatten(-2)
        result: Any = 0
        covered: Any = 0
        for i, j, weight in taps:
            inside = (i >= 0) & (i < width) & (j >= 0) & (j < height)
            share = source.new_tensor(weight * inside)
            result = result + flat[..., core.tensor(((j * width + i) * inside).astype(np.int64))] * share
            covered = covered + share
        # With a fill, torchvision fades the edge by its coverage a second time.
        return result if fill is None else result * covered + (1 - covered) * colour(source, fill)

    return in_floats(img, sample)


def rotate(
    img: Any,
    angle: float,
    interpolation: Mode = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by `angle` degrees. `expand` makes room for the corners."""
    if not is_tensor(img):
        return img.rotate(angle, pillow_mode(interpolation), expand, center, fillcolor=colour(img, fill))
    matrix = _backwards(-angle, _centre(img, center))
    size: Any = get_image_size(img)
    if expand:
        # Rounded, so that the error in a right angle's cosine adds no pixel.
        corners = (matrix @ [[0, 0, size[0], size[0]], [0, size[1], 0, size[1]], [1] * 4]).round(4)
        size = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int)
    return _sampled(img, matrix, size, interpolation, fill)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Mode = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, scale and turn clockwise about `center`, then move by `translate`. Angles are in degrees."""
    from PIL.Image import Transform

    if scale <= 0:
        raise error(ValueError, f"affine: expected a positive scale, got {scale}")
    shears = (several("shear", shear, 1, 2) * 2)[:2] if isinstance(shear, Sequence) else [shear, 0]
    matrix = _backwards(angle, _centre(img, center), several("translate", translate, 2), scale, shears)
    if is_tensor(img):
        return _sampled(img, matrix, get_image_size(img), interpolation, fill)
    numbers, mode = matrix.ravel().tolist(), pillow_mode(interpolation)
    return img.transform(img.size, Transform.AFFINE, numbers, mode, fillcolor=colour(img, fill))


def perspective(
    img: Any,
    startpoints: Sequence[Sequence[int]],
    endpoints: Sequence[Sequence[int]],
    interpolation: Mode = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> Any:
    """Move four points (x, y) to four others, and keep straight lines straight."""
    from PIL.Image import Transform

    if np.shape(startpoints) != (4, 2) or np.shape(endpoints) != (4, 2):
        raise error(ValueError, f"perspective: expected four points twice, got {startpoints} and {endpoints}")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    numbers = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0].astype(np.float32)
    if is_tensor(img):
        return _sampled(img, np.append(numbers, 1).reshape(3, 3), get_image_size(img), interpolation, fill)
    mode = pillow_mode(interpolation)
    return img.transform(img.size, Transform.PERSPECTIVE, numbers.tolist(), mode, fillcolor=colour(img, fill))
