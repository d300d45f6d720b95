"""Convolution, pooling and resampling."""

from __future__ import annotations

import math
from typing import Any, Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.attributes import Shape
from nbdl.mx._ops.layers import BIAS, expect_dtype
from nbdl.mx._ops.table import Attrs, expect_shape, op
from nbdl.mx.base import MXNetError
from nbdl.nn import functional as F

_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
_MAX_POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_AVG_POOLS: dict[int, Any] = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


def _channels_last(layout: str | None) -> bool:
    return layout is not None and layout.endswith("C")


def _expect_rank(name: str, shape: Shape, kernel: Shape) -> None:
    if len(kernel) not in _CONVOLUTIONS or len(shape) != len(kernel) + 2:
        sizes = ", ".join(("depth", "height", "width")[-len(kernel) :])
        message = f"{name}: a kernel of {kernel} needs data of (batch, channels, {sizes}), got shape {shape}"
        raise error(MXNetError, message, "add what is missing with expand_dims or reshape")


def _filter_shape(
    data: Shape, kernel: Shape, filters: int, groups: int, last: bool, transposed: bool
) -> Shape:
    _expect_rank("Deconvolution" if transposed else "Convolution", data, kernel)
    channels = data[-1 if last else 1]
    if groups < 1 or channels % groups or filters % groups:
        raise error(
            MXNetError, f"{channels} channels and {filters} filters do not divide into {groups} groups"
        )
    first, second = (channels, filters // groups) if transposed else (filters, channels // groups)
    return (first, *kernel, second) if last else (first, second, *kernel)


def _fills(transposed: bool) -> Any:
    def shapes(data: Shape, attrs: Attrs) -> dict[str, Shape]:
        settings = attrs["kernel"], attrs["num_filter"], attrs["num_group"], _channels_last(attrs["layout"])
        return {"weight": _filter_shape(data, *settings, transposed), "bias": (attrs["num_filter"],)}

    return shapes


def _check_filter(name: str, data: Tensor, weight: Tensor, wanted: Shape) -> None:
    if weight._data.shape != wanted:
        fix = "give it the channels that it was made for, in the axis that its layout names"
        expect_shape(name, "a weight", weight, wanted, f"data of shape {data._data.shape}", fix)
    expect_dtype(name, data, weight)


@op("Convolution", "Convolution_v1", optional=BIAS, fills=_fills(False))
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = False,
    layout: str | None = None,
) -> Tensor:
    last = _channels_last(layout)
    wanted = _filter_shape(data._data.shape, kernel, num_filter, num_group, last, False)
    _check_filter("Convolution", data, weight, wanted)
    if last:
        data, weight = data.movedim(-1, 1), weight.movedim(-1, 1)
    out = _CONVOLUTIONS[len(kernel)](data, weight, bias, stride or 1, pad or 0, dilate or 1, num_group)
    return out.movedim(1, -1) if last else out


@op("Deconvolution", optional=BIAS, fills=_fills(True))
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = True,
    layout: str | None = None,
) -> Tensor:
    last, ones = _channels_last(layout), (1,) * len(kernel)
    wanted = _filter_shape(data._data.shape, kernel, num_filter, num_group, last, True)
    _check_filter("Deconvolution", data, weight, wanted)
    if last:
        data, weight = data.movedim(-1, 1), weight.movedim(-1, 1)
    if any(target_shape):
        sizes = zip(data.shape[2:], kernel, stride or ones, dilate or ones, target_shape, strict=True)
        spare = [s * (n - 1) + d * (k - 1) + 1 - target for n, k, s, d, target in sizes]
        pad, adj = tuple((each + 1) // 2 for each in spare), tuple(each % 2 for each in spare)
    out = _TRANSPOSED[len(kernel)](
        data, weight, bias, stride or 1, pad or 0, adj or 0, num_group, dilate or 1
    )
    return out.movedim(1, -1) if last else out


def _overhang(sizes: Shape, kernel: Shape, stride: Shape, pad: Shape, convention: str) -> Shape:
    """How far the last window reaches past the padding."""
    if convention == "valid":
        return (0,) * len(kernel)
    windows = zip(sizes, kernel, stride, pad, strict=True)
    if convention == "full":
        return tuple(-(n + 2 * p - k) % s for n, k, s, p in windows)
    return tuple(max((math.ceil((n + 2 * p) / s) - 1) * s + k - n - 2 * p, 0) for n, k, s, p in windows)


def _padded(x: Tensor, before: Shape, after: Shape, value: float = 0) -> Tensor:
    return F.pad(x, [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair], value=value)


def _pooled(
    x: Tensor, kind: str, kernel: Shape, stride: Shape, pad: Shape, over: Shape, counts_pad: bool
) -> Tensor:
    rank = len(kernel)
    plain = not any(over) and all(2 * p <= k for p, k in zip(pad, kernel, strict=True))
    if kind == "max" and plain:
        return _MAX_POOLS[rank](x, kernel, stride, pad)
    if kind == "avg" and plain:
        return _AVG_POOLS[rank](x, kernel, stride, pad, count_include_pad=counts_pad)
    after = tuple(p + extra for p, extra in zip(pad, over, strict=True))
    if kind == "max":
        return _MAX_POOLS[rank](_padded(x, pad, after, core.finfo(x.dtype).min), kernel, stride)
    mean = _AVG_POOLS[rank](_padded(x, pad, after), kernel, stride)
    if kind == "sum":
        return mean * math.prod(kernel)
    counted = _padded(x.new_ones(1, 1, *x.shape[2:]), pad, pad, float(counts_pad))
    return mean / _AVG_POOLS[rank](_padded(counted, (0,) * rank, over), kernel, stride)


@op("Pooling", "Pooling_v1")
def pooling(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Tensor:
    last = _channels_last(layout)
    x = data.movedim(-1, 1) if last else data
    sizes = x._data.shape[2:]
    kernel = sizes if global_pool else kernel
    _expect_rank("Pooling", x._data.shape, kernel)
    kind: str = pool_type
    if pool_type == "lp":
        if p_value is None:
            raise error(MXNetError, "Pooling: pool_type='lp' needs p_value")
        x, kind = x**p_value, "sum"
    if global_pool and kind == "max":
        out = x.flatten(2).max(2)[0].reshape(*x.shape[:2], *[1] * len(sizes))
    elif global_pool:
        out = (x.mean if kind == "avg" else x.sum)(tuple(range(2, x.ndim)), True)
    else:
        stride, pad = stride or (1,) * len(kernel), pad or (0,) * len(kernel)
        over = _overhang(sizes, kernel, stride, pad, pooling_convention)
        out = _pooled(x, kind, kernel, stride, pad, over, count_include_pad is not False)
    out = out ** (1 / p_value) if p_value and pool_type == "lp" else out
    return out.movedim(1, -1) if last else out


@op("UpSampling")
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    if sample_type == "bilinear":
        if len(data) != 2:
            raise error(MXNetError, f"UpSampling: bilinear takes data and a weight, got {len(data)} inputs")
        return F.conv_transpose2d(data[0], data[1], None, scale, scale // 2, groups=data[0].shape[1])
    size = [n * scale for n in data[0].shape[2:]]
    parts = [F.interpolate(each, size) for each in data]
    return core.cat(parts, 1) if multi_input_mode == "concat" else sum(parts[1:], parts[0])


@op("GridGenerator")
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)
) -> Tensor:
    if transform_type == "affine":
        size = [len(data), 1, *target_shape]
        return F.affine_grid(data.reshape(-1, 2, 3), size, align_corners=True).movedim(-1, 1)
    height, width = data.shape[2:]
    across = (data[:, 0] + core.arange(width, device=data.device)) / ((width - 1) / 2)
    down = (data[:, 1] + core.arange(height, device=data.device).unsqueeze(1)) / ((height - 1) / 2)
    return core.stack([across, down], 1) - 1


@op("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(data, grid.movedim(1, -1), align_corners=True)


@op("SpatialTransformer", fills=lambda data, _: {"loc": (data[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    return bilinear_sampler(
        data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape)
    )


@op("im2col")
def im2col(data: Tensor, *, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()) -> Tensor:
    return F.unfold(data, kernel, dilate or 1, pad or 0, stride or 1)


@op("col2im")
def col2im(
    data: Tensor,
    *,
    output_size: Shape,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
) -> Tensor:
    return F.fold(data, output_size, kernel, dilate or 1, pad or 0, stride or 1)
