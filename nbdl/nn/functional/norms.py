"""Normalisation by statistics of the batch, of each sample, or of neighbouring channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error, unsupported
from nbdl.core import Tensor, casting
from nbdl.core.creation import sizes
from nbdl.core.dispatch import apply, scalar
from nbdl.core.promotion import convert, expect_kind
from nbdl.core.values import Layout
from nbdl.nn.functional._arguments import expect_floats, layout, layout_if_any, remembered
from nbdl.nn.functional.padding import pad
from nbdl.ops import norms, views, windows
from nbdl.ops.spec import FLOAT32, Shape

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "normalize",
    "rms_norm",
]

Maybe = Tensor | None


def _working_dtype(name: str, x: Layout, *parameters: Layout | None) -> np.dtype:
    """The input's, except that 16-bit inputs may meet float32 parameters, as in mixed precision."""
    if dtypes.is_half(x.dtype) and {each.dtype for each in parameters if each} == {FLOAT32}:
        return FLOAT32
    expect_floats(name, x, *parameters)
    return x.dtype


def _normalized(
    input: Tensor, dtype: np.dtype, eps: float, weight: Maybe, bias: Maybe, dims: Shape, centered: bool = True
) -> Tensor:
    if input._data.dtype != dtype:
        wide = _normalized(convert(input, dtype), dtype, eps, weight, bias, dims, centered)
        return convert(wide, input._data.dtype)
    if bias is not None:
        affine: tuple[Tensor, ...] = (core.ones_like(bias) if weight is None else weight, bias)
    else:
        affine = () if weight is None else (weight,)
    return apply(norms.normalize, (input, scalar(float(eps), dtype), *affine), (dims, centered))


def _shaped(tensor: Any, shape: Shape) -> Any:
    if tensor is None or tensor._data.shape == shape:
        return tensor
    return (
        apply(views.reshape, (tensor,), (shape,)) if tensor._data.layout.is_dense else tensor.reshape(shape)
    )


# ---- over the last dimensions


@remembered
def _last_dims(name: str, x: Layout, wanted: Any, *affine: Layout | None) -> tuple[np.dtype, Shape]:
    shape = sizes((wanted,))
    if not shape or x.shape[-len(shape) :] != shape:
        raise error(
            RuntimeError,
            f"{name}: expected an input whose shape ends in {shape}, got {x.shape}",
            f"normalise over {x.shape[-len(shape) :]}, or move the features to the last dimension",
            clue=("size", shape[0], x.shape[-1]) if len(shape) == 1 and x.shape else (),
        )
    for role, each in zip(("weight", "bias"), affine, strict=False):
        if each is not None and each.shape != shape:
            raise error(RuntimeError, f"{name}: expected a {role} of shape {shape}, got {each.shape}")
    return _working_dtype(name, x, *affine), tuple(range(len(x.shape) - len(shape), len(x.shape)))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-05,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics of the last dimensions."""
    name = "layer_norm"
    if casting.regions:
        input, weight, bias = map(casting.raised, (input, weight, bias))
    dtype, dims = _last_dims(
        name, layout(name, input), normalized_shape, layout_if_any(name, weight), layout_if_any(name, bias)
    )
    return _normalized(input, dtype, eps, weight, bias, dims)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Maybe = None, eps: float | None = None
) -> Tensor:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, over the last dimensions."""
    name = "rms_norm"
    dtype, dims = _last_dims(name, layout(name, input), normalized_shape, layout_if_any(name, weight))
    if eps is None:
        eps = 2.0**-52 if dtype.itemsize == 8 else 2.0**-23
    return _normalized(input, dtype, eps, weight, None, dims, False)


# ---- by channel


@remembered
def _by_channel(name: str, x: Layout, *members: Layout | None) -> tuple[np.dtype, Shape, Shape]:
    """The dtype to work in, the dimensions after the channels, and the shape that a weight broadcasts in."""
    if len(x.shape) < 2:
        raise error(RuntimeError, f"{name}: expected an input of (batch, channels, ...), got shape {x.shape}")
    for role, each in zip(("weight", "bias", "running_mean", "running_var"), members, strict=False):
        if each is not None and each.shape != x.shape[1:2]:
            last = each.shape == x.shape[-1:]
            raise error(
                RuntimeError,
                f"{name}: an input of shape {x.shape} has {x.shape[1]} channels, "
                f"but the {role} has shape {each.shape}",
                "put the channels in dimension 1, with x.movedim(-1, 1)"
                if last
                else f"make the layer for {x.shape[1]} channels",
                clue=() if last or len(each.shape) != 1 else ("size", each.shape[0], x.shape[1]),
            )
    spatial = tuple(range(2, len(x.shape)))
    return _working_dtype(name, x, *members), spatial, (x.shape[1], *[1] * len(spatial))


def _by_running_statistics(
    input: Tensor, dtype: np.dtype, shape: Shape, eps: float, weight: Maybe, bias: Maybe, *running: Any
) -> Tensor:
    mean, variance = running
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    # Backward then keeps the negative, so the next update of the mean overwrites nothing that it needs.
    shift = -mean * scale if bias is None else -mean * scale + bias
    out = apply(norms.rescale, (convert(input, dtype), _shaped(scale, shape), _shaped(shift, shape)))
    return convert(out, input._data.dtype)


def _channel_norm(
    name: str, input: Tensor, own: bool, momentum: Any, eps: float, *members: Any, over_batch: bool
) -> Tensor:
    weight, bias, mean, variance = members
    dtype, dims, shape = _by_channel(name, layout(name, input), *[layout_if_any(name, m) for m in members])
    if (mean is None) != (variance is None):
        raise error(ValueError, f"{name}: expected both of running_mean and running_var, or neither")
    if eps < 0 or (eps == 0 and own and over_batch):
        raise error(ValueError, f"{name}: expected an eps above 0, got {eps}")
    if not own:
        if mean is None:
            raise error(RuntimeError, f"{name}: outside training it needs running_mean and running_var")
        return _by_running_statistics(input, dtype, shape, eps, *members)
    whole = input._data.shape
    dims, count = (0,) * over_batch + dims, math.prod(whole[2:]) * (whole[0] if over_batch else 1)
    if count == 1:
        raise error(
            ValueError,
            f"{name}: training needs more than 1 value per channel, got an input of shape {whole}",
            "call model.eval() to predict, or drop a last batch of one with drop_last=True"
            if over_batch
            else "give it a larger input",
        )
    out = _normalized(input, dtype, eps, _shaped(weight, shape), _shaped(bias, shape), dims)
    if mean is not None and 0 not in whole:
        seen = apply(norms.moments, (convert(input, dtype),), (dims,))
        seen_mean, seen_variance = (seen if over_batch else seen.mean(1)).unbind()
        rest = 1 - momentum
        mean.copy_(mean * rest + seen_mean * momentum)
        variance.copy_(variance * rest + seen_variance * (momentum * count / (count - 1)))
    return out


def batch_norm(
    input: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    weight: Maybe = None,
    bias: Maybe = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-05,
) -> Tensor:
    """Each channel by the batch's statistics, which also move the running ones, or else by those."""
    members = weight, bias, running_mean, running_var
    return _channel_norm("batch_norm", input, training, momentum, eps, *members, over_batch=True)


def instance_norm(
    input: Tensor,
    running_mean: Maybe = None,
    running_var: Maybe = None,
    weight: Maybe = None,
    bias: Maybe = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-05,
) -> Tensor:
    """Each channel of each sample by its own statistics, or else by the running ones."""
    members = weight, bias, running_mean, running_var
    return _channel_norm("instance_norm", input, use_input_stats, momentum, eps, *members, over_batch=False)


@casting.in_float32
def group_norm(
    input: Tensor, num_groups: int, weight: Maybe = None, bias: Maybe = None, eps: float = 1e-05
) -> Tensor:
    """Each sample by the statistics of `num_groups` runs of channels."""
    name = "group_norm"
    dtype, *_ = _by_channel(name, layout(name, input), layout_if_any(name, weight), layout_if_any(name, bias))
    batch, channels, *plane = shape = input._data.shape
    if num_groups < 1 or channels % num_groups:
        message = f"{name}: the {channels} channels of shape {shape} cannot be split into {num_groups} groups"
        raise error(RuntimeError, message, f"choose groups that divide {channels}")
    group = (num_groups, channels // num_groups, *[1] * len(plane))
    grouped, dims = input.reshape(batch, *group[:2], *plane), tuple(range(2, len(shape) + 1))
    return _shaped(
        _normalized(grouped, dtype, eps, _shaped(weight, group), _shaped(bias, group), dims), shape
    )


def local_response_norm(
    input: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * mean(x ** 2)) ** beta`, with the mean over `size` neighbouring channels."""
    if expect_kind("local_response_norm", input, "f").ndim < 3:
        message = f"local_response_norm: expected 3 or more dimensions, got shape {input._data.shape}"
        raise error(ValueError, message)
    if size < 1:
        raise error(RuntimeError, f"local_response_norm: expected a size of at least 1, got {size}")
    squares = pad(input.square().transpose(1, -1), (size // 2, (size - 1) // 2))
    means = apply(windows.windows, (squares,), ((size,), (1,), (1,))).mean(-1).transpose(1, -1)
    return input / (means * alpha + k) ** beta


def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12, out: None = None
) -> Tensor:
    """`x / max(norm(x), eps)`, with the `p`-norm along `dim`."""
    if out is not None:
        raise unsupported("normalize", "out", "a tensor")
    return input / expect_kind("normalize", input, "f").norm(p, dim, True).clamp(min=eps)
