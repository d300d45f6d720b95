"""Operators that rearrange, cut and join."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.attributes import Shape
from nbdl.mx._ops.table import axis_of, numbered, op
from nbdl.mx.base import MXNetError
from nbdl.nn import functional as F

_CODES = "0 keeps a size, -1 infers one, -2 keeps the rest, -3 merges two, and -4 splits one"


class ReshapeError(MXNetError, ValueError):
    """MXNet's method raises the second, and its operator the first."""


def _decoded(have: Shape, codes: Shape) -> list[int]:
    sizes: list[int] = []
    at, waiting = 0, list(codes)
    while waiting:
        code = waiting.pop(0)
        if code == -2:
            sizes += have[at:]
            at = len(have)
            continue
        if code == -3:
            sizes.append(have[at] * have[at + 1])
            at += 1
        elif code == -4:
            first, second = waiting.pop(0), waiting.pop(0)
            first = have[at] // second if first == -1 else first
            sizes += first, have[at] // first if second == -1 else second
        else:
            sizes.append(code or have[at])
        at += 1
    return sizes


@lru_cache(1024)
def reshaped(have: Shape, codes: Shape, reverse: bool = False) -> Shape:
    """The shape that MXNet's reshape codes stand for."""
    count, order = math.prod(have), -1 if reverse else 1
    try:
        sizes = _decoded(have[::order], codes[::order])[::order]
        if sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = count // -math.prod(sizes)
        if math.prod(sizes) == count and min(sizes, default=0) >= 0:
            return tuple(sizes)
    except (IndexError, ZeroDivisionError, TypeError):
        pass
    message = f"reshape: an array of shape {have} has {count} elements, and cannot take the shape {codes}"
    raise error(ReshapeError, message, f"make the sizes multiply to {count}; {_CODES}")


@op("Reshape", "reshape")
def reshape(
    data: Tensor,
    *,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
) -> Tensor:
    if not shape:  # the spelling of MXNet 0.x, in which 0 infers
        shape = tuple(0 if keep_highest and not i else size or -1 for i, size in enumerate(target_shape))
    return data.reshape(reshaped(data._data.shape, shape, reverse))


@op("reshape_like")
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    sizes = list(lhs.shape)
    sizes[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return lhs.reshape(sizes)


@op("Flatten", "flatten")
def flatten(data: Tensor) -> Tensor:
    shape = data._data.shape
    return data if len(shape) == 2 else data.reshape(shape[0], math.prod(shape[1:]))


@op("expand_dims")
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    return data.unsqueeze(axis_of(data, axis, 1))


@op("squeeze")
def squeeze(data: Tensor, *, axis: Shape | None = None) -> Tensor:
    for each in axis or ():
        if data.shape[axis_of(data, each)] != 1:
            raise error(MXNetError, f"squeeze: axis {each} of shape {tuple(data.shape)} is not of size 1")
    return data.squeeze() if axis is None else data.squeeze(axis)


@op("transpose")
def transpose(data: Tensor, *, axes: Shape = ()) -> Tensor:
    return data.permute(axes or tuple(range(data.ndim))[::-1])


@op("SwapAxis", "swapaxes")
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    return data.transpose(dim1, dim2)


@op("reverse", "flip", same=True)
def reverse(data: Tensor, *, axis: Shape) -> Tensor:
    return data.flip(axis)


@op("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Shape = ()) -> Tensor:
    have = (1,) * (len(shape) - data.ndim) + data._data.shape
    return data.expand([size or own for size, own in zip(shape, have, strict=True)])


def _expanded(data: Tensor, axes: Shape, sizes: Any) -> Tensor:
    shape = list(data.shape)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis_of(data, axis)] = size
    return data.expand(shape)


@op("broadcast_axis", "broadcast_axes")
def broadcast_axis(data: Tensor, *, axis: Shape = (), size: Shape = ()) -> Tensor:
    return _expanded(data, axis, size)


@op("broadcast_like")
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Shape | None = None, rhs_axes: Shape | None = None
) -> Tensor:
    if lhs_axes is None:
        return lhs.expand(rhs.shape)
    return _expanded(lhs, lhs_axes, [rhs.shape[axis] for axis in rhs_axes or ()])


@op("tile")
def tile(data: Tensor, *, reps: Shape) -> Tensor:
    return data.tile(reps)


@op("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    return data.repeat_interleave(repeats, axis)


@op("Concat", "concat")
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    return core.cat(data, axis_of(data[0], dim))


@op("_rnn_param_concat")
def rnn_param_concat(*data: Tensor, dim: int = 1) -> Tensor:
    return core.cat(data, dim)


@op("stack")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    return core.stack(data, axis)


def _pieces(data: Tensor, sizes: list[int], axis: int, squeezed: bool) -> Any:
    pieces = [squeeze(each, axis=(axis,)) if squeezed else each for each in data.split(sizes, axis)]
    return pieces if len(pieces) > 1 else pieces[0]


@op("SliceChannel", "split", outputs=lambda attrs: numbered(attrs["num_outputs"]))
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Any:
    size = data.shape[axis_of(data, axis)]
    if num_outputs < 1 or size % num_outputs:
        message = f"split: axis {axis} of shape {tuple(data.shape)} does not divide into {num_outputs} parts"
        raise error(MXNetError, message)
    return _pieces(data, [size // num_outputs] * num_outputs, axis, squeeze_axis)


@op("_split_v2", outputs=lambda attrs: attrs["sections"] or len(attrs["indices"]))
def split_v2(
    data: Tensor, *, indices: Shape = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Any:
    if sections:
        return split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    ends = [*indices[1:], data.shape[axis]]
    return _pieces(data, [end - start for start, end in zip(indices, ends, strict=True)], axis, squeeze_axis)


def sliced(data: Tensor, axis: int, part: slice) -> Tensor:
    """The runtime's slices only go forwards."""
    before = (slice(None),) * axis
    if (part.step or 1) > 0:
        return data[(*before, part)]
    places = range(*part.indices(data.shape[axis]))[::-1]
    forwards = slice(places.start, places.stop, places.step) if places else slice(0)
    return data[(*before, forwards)].flip(axis)


@op("slice", "crop")
def slice_(data: Tensor, *, begin: Shape, end: Shape, step: Shape = ()) -> Tensor:
    if len(begin) != len(end) or len(begin) > data.ndim or len(step) not in (0, len(begin)):
        message = f"slice: begin {begin}, end {end} and step {step} do not fit shape {tuple(data.shape)}"
        raise error(MXNetError, message)
    for axis, (first, last) in enumerate(zip(begin, end, strict=True)):
        data = sliced(data, axis, slice(first, last, step[axis] if step else None))
    return data


@op("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    axis = axis_of(data, axis)
    size = data.shape[axis]
    if not range(size)[begin:end] or (end or 0) > size:
        message = f"slice_axis: {begin} to {end} is not a part of axis {axis} of shape {tuple(data.shape)}"
        raise error(MXNetError, message)
    return sliced(data, axis, slice(begin, end))


@op("slice_like")
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Shape = ()) -> Tensor:
    for axis in axes or range(data.ndim):
        data = data.narrow(axis, 0, shape_like.shape[axis_of(data, axis)])
    return data


@op("Crop")
def crop(*data: Tensor, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False) -> Tensor:
    image = data[0]
    for axis, start, size in zip((2, 3), offset, data[1].shape[2:] if data[1:] else h_w, strict=True):
        image = image.narrow(axis, (image.shape[axis] - size) // 2 if center_crop else start, size)
    return image


@op("Pad", "pad")
def pad(
    data: Tensor, *, mode: Literal["constant", "edge", "reflect"], pad_width: Shape, constant_value: float = 0
) -> Tensor:
    if len(pad_width) != 2 * data.ndim or any(pad_width[:4]):
        message = f"Pad: expected {2 * data.ndim} widths, of which the first four are 0, got {pad_width}"
        raise error(MXNetError, message)
    widths = [width for axis in range(data.ndim - 1, 1, -1) for width in pad_width[2 * axis : 2 * axis + 2]]
    if mode == "constant":
        return F.pad(data, widths, value=constant_value)
    return F.pad(data, widths, "replicate" if mode == "edge" else mode)


@op("depth_to_space")
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    (n, c, h, w), b = data.shape, block_size
    return data.reshape(n, b, b, c // b**2, h, w).permute(0, 3, 4, 1, 5, 2).reshape(n, -1, h * b, w * b)


@op("space_to_depth")
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    (n, c, h, w), b = data.shape, block_size
    return data.reshape(n, c, h // b, b, w // b, b).permute(0, 3, 5, 1, 2, 4).reshape(n, -1, h // b, w // b)


@op("diag")
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return data.diag(k) if data.ndim == 1 else data.diagonal(k, axis1, axis2)


@op("shape_array")
def shape_array(data: Tensor) -> Tensor:
    return core.tensor(data.shape, device=data.device)


@op("size_array")
def size_array(data: Tensor) -> Tensor:
    return core.tensor([data.numel()], device=data.device)
