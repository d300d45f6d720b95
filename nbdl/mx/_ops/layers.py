"""Dense layers, activations, normalisation and dropout."""

from __future__ import annotations

import math
from typing import Any, Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.dispatch import apply
from nbdl.mx._modes import modes
from nbdl.mx._ops.attributes import DType, Shape
from nbdl.mx._ops.picking import pick
from nbdl.mx._ops.shapes import flatten as flattened
from nbdl.mx._ops.table import Attrs, axis_of, constant, expect_shape, op
from nbdl.mx.base import MXNetError, dtype_of
from nbdl.nn import functional as F
from nbdl.nn.functional.norms import _normalized
from nbdl.ops import norms

BIAS = {"bias": lambda attrs: not attrs["no_bias"]}


def expect_dtype(name: str, data: Tensor, weight: Tensor) -> None:
    got, wanted = data._data.dtype, weight._data.dtype
    if got != wanted:
        message = f"{name}: the weight is {wanted}, and the data is {got}"
        raise error(MXNetError, message, f"convert the data with .astype('{wanted}')")


def _dense_shapes(data: Shape, attrs: Attrs) -> dict[str, Shape]:
    units = attrs["num_hidden"]
    return {"weight": (units, math.prod(data[1:]) if attrs["flatten"] else data[-1]), "bias": (units,)}


@op("FullyConnected", optional=BIAS, fills=_dense_shapes)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    rows = flattened(data) if flatten and len(data._data.shape) != 2 else data
    wanted = (num_hidden, rows._data.shape[-1])
    if weight._data.shape != wanted or weight._data.dtype != data._data.dtype:
        fix = f"give it {weight.shape[-1]} features, or make the layer for {wanted[1]}"
        expect_shape("FullyConnected", "a weight", weight, wanted, f"data of shape {data._data.shape}", fix)
        expect_dtype("FullyConnected", data, weight)
    if bias is not None and len(bias._data.shape) != 1:
        bias = bias.reshape(-1)
    return F.linear(rows, weight, bias)


ACTIVATIONS: dict[str, Any] = {
    "relu": core.relu,
    "sigmoid": core.sigmoid,
    "tanh": core.tanh,
    "softrelu": F.softplus,
    "softsign": F.softsign,
}


@op("Activation", same=True)
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]
) -> Tensor:
    return ACTIVATIONS[act_type](data)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shaped to broadcast along one axis."""
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


@op(
    "LeakyReLU",
    optional={"gamma": lambda attrs: attrs["act_type"] == "prelu"},
    fills=lambda data, _: {"gamma": data[1:2] or (1,)},
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "elu", "selu", "gelu", "prelu", "rrelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    if gamma is not None:
        return core.where(data > 0, data, data * (along(gamma, 1, data.ndim) if gamma.ndim == 1 else gamma))
    if act_type == "rrelu":
        return F.rrelu(data, lower_bound, upper_bound, modes.training)
    if act_type in ("selu", "gelu"):
        return getattr(F, act_type)(data)
    return (F.elu if act_type == "elu" else F.leaky_relu)(data, slope)


def _logits(data: Tensor, temperature: float | None, dtype: str | None) -> Tensor:
    data = data if dtype is None else data.to(dtype_of(dtype))
    return data if temperature is None else data / temperature


@op("softmax", optional={"length": lambda attrs: attrs["use_length"]})
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Tensor:
    data, axis = _logits(data, temperature, dtype), axis_of(data, axis)
    if length is None:
        return data.softmax(axis)
    kept = along(core.arange(data.shape[axis], device=data.device), axis, data.ndim) < length.unsqueeze(axis)
    return core.where(kept, data, core.finfo(data.dtype).min).softmax(axis) * kept


@op("log_softmax", same=True)
def log_softmax(
    data: Tensor, *, axis: int = -1, temperature: float | None = None, dtype: DType | None = None
) -> Tensor:
    return _logits(data, temperature, dtype).log_softmax(axis)


@op("softmin", same=True)
def softmin(
    data: Tensor, *, axis: int = -1, temperature: float | None = None, dtype: DType | None = None
) -> Tensor:
    return (-_logits(data, temperature, dtype)).softmax(axis)


@op("SoftmaxActivation", same=True)
def softmax_activation(data: Tensor, *, mode: Literal["instance", "channel"] = "instance") -> Tensor:
    return data.softmax(1 if mode == "channel" else -1)


@op("softmax_cross_entropy", fills=lambda data, _: {"label": data[:1]})
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    return -pick(data.log_softmax(-1), label).sum()


@op("Dropout", same=True, result=lambda shapes, _: shapes[0])
def dropout(
    data: Tensor, *, p: float = 0.5, mode: Literal["training", "always"] = "training", axes: Shape = ()
) -> Tensor:
    if not p or not (modes.training or mode == "always"):
        return data
    if not axes:
        return F.dropout(data, p)
    shared = [axis_of(data, axis) for axis in axes]
    return data * F.dropout(data.new_ones([1 if i in shared else n for i, n in enumerate(data.shape)]), p)


def _by_channel(data: Shape, attrs: Attrs) -> dict[str, Shape]:
    size = attrs.get("num_groups") or data[attrs.get("axis", 1)]
    return dict.fromkeys(("gamma", "beta", "moving_mean", "moving_var"), (size,))


def _expect_channels(name: str, data: Tensor, axis: int, *vectors: Tensor) -> None:
    for vector in vectors:
        expect_shape(name, "parameters", vector, (data.shape[axis],), f"axis {axis} of {data._data.shape}")


def _with_statistics(second: str) -> Any:
    return lambda attrs: ["output", "mean", second] if attrs["output_mean_var"] else 1


@op(
    "BatchNorm",
    "BatchNorm_v1",
    aux=("moving_mean", "moving_var"),
    fills=_by_channel,
    outputs=_with_statistics("var"),
)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
) -> Any:
    axis = axis_of(data, axis)
    _expect_channels("BatchNorm", data, axis, gamma, beta, moving_mean, moving_var)
    x = data if axis == 1 else data.movedim(axis, 1)
    mean, variance, scale = constant(moving_mean), constant(moving_var), None if fix_gamma else gamma
    if modes.training and not use_global_stats:
        dims, wide = (0, *range(2, x.ndim)), beta._data.dtype
        weight = None if scale is None else along(scale, 1, x.ndim)
        out = _normalized(x, wide, eps, weight, along(beta, 1, x.ndim), dims)
        with core.no_grad():
            seen = apply(norms.moments, (x.to(beta.dtype),), (dims,)).unbind()
            for moving, now in zip((mean, variance), seen, strict=True):
                moving.copy_(moving * momentum + now * (1 - momentum))
        mean, variance = seen
    else:
        out = F.batch_norm(x, mean, variance, scale, beta, eps=eps)
    out = out if axis == 1 else out.movedim(1, axis)
    return [out, mean, (variance + eps).rsqrt()] if output_mean_var else out


def _statistics(x: Tensor, axis: int, eps: float, keep: bool) -> list[Tensor]:
    x = constant(x)
    return [x.mean(axis, keep), (x.var(axis, correction=0, keepdim=keep) + eps).sqrt()]


@op("LayerNorm", fills=_by_channel, outputs=_with_statistics("std"))
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Any:
    axis = axis_of(data, axis)
    _expect_channels("LayerNorm", data, axis, gamma, beta)
    if axis == data.ndim - 1:
        out = F.layer_norm(data, gamma.shape, gamma, beta, eps)
    else:
        out = F.layer_norm(data.movedim(axis, -1), gamma.shape, gamma, beta, eps).movedim(-1, axis)
    return [out, *_statistics(data, axis, eps, True)] if output_mean_var else out


@op("GroupNorm", fills=_by_channel, outputs=_with_statistics("std"))
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Any:
    if data.shape[1] % num_groups:
        raise error(MXNetError, f"GroupNorm: {data.shape[1]} channels do not divide into {num_groups} groups")
    grouped = data.reshape(len(data), num_groups, -1)  # MXNet 1.x scales whole groups, not channels
    out = F.group_norm(grouped, num_groups, gamma, beta, eps).reshape(data.shape)
    return [out, *_statistics(grouped, 2, eps, False)] if output_mean_var else out


@op("InstanceNorm", fills=_by_channel)
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    _expect_channels("InstanceNorm", data, 1, gamma, beta)
    return F.group_norm(data, data.shape[1], gamma, beta, eps)


@op("L2Normalization", same=True)
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Tensor:
    dims = (1,) if mode == "channel" else tuple(range(1 if mode == "instance" else 2, data.ndim))
    return data / (data.square().sum(dims, True) + eps).sqrt()


@op("LRN", same=True)
def lrn(data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int) -> Tensor:
    return F.local_response_norm(data, nsize, alpha, beta, knorm)
