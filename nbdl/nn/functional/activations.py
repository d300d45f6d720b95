"""Activation functions."""

from __future__ import annotations

from nbdl import core
from nbdl.base.errors import error, unsupported, warn
from nbdl.core import Tensor, casting, sigmoid, tanh
from nbdl.core.dispatch import apply, scalar
from nbdl.core.inplace import overwrite
from nbdl.core.promotion import expect_kind, expect_same_dtype
from nbdl.core.tensors import expect_tensor
from nbdl.ops import Op, activations

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activation(op: Op, input: Tensor, inplace: bool, *settings: float) -> Tensor:
    if inplace:
        return overwrite(input, lambda x: _activation(op, x, False, *settings))
    dtype = expect_kind(op.name, input, "f")._data.dtype
    return apply(op, (input, *[scalar(float(setting), dtype) for setting in settings]))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else apply(activations.relu, (expect_kind("relu", input, "iuf"),))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    if min_val > max_val:
        raise error(ValueError, f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _activation(activations.hardtanh, input, inplace, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _activation(activations.leaky_relu, input, inplace, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _activation(activations.elu, input, inplace, alpha)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise error(RuntimeError, f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _activation(activations.gelu if approximate == "none" else activations.gelu_tanh, input, False)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _activation(activations.silu, input, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    return _activation(activations.logsigmoid, input, False)


@casting.in_float32
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _activation(activations.softplus, input, False, beta, threshold)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, selu) if inplace else elu(input, SELU_ALPHA) * SELU_SCALE


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    if alpha == 0:
        raise error(RuntimeError, "celu: expected an alpha other than 0")
    if inplace:
        return overwrite(input, celu, alpha)
    below = expect_kind("celu", input, "f").clamp(max=0)
    return core.where(input > 0, input, (below / alpha).expm1() * alpha)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, mish) if inplace else softplus(input).tanh() * input


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, hardsigmoid) if inplace else (hardtanh(input, -3, 3) + 3) / 6


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return overwrite(input, hardswish) if inplace else hardsigmoid(input) * input


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` in place of each element that is at most `threshold`."""
    low = expect_tensor("threshold", input) <= threshold
    return input.masked_fill_(low, value) if inplace else input.masked_fill(low, value)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return input.masked_fill(expect_kind("hardshrink", input, "f").abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    if lambd < 0:
        raise error(RuntimeError, f"softshrink: expected a lambd of at least 0, got {lambd}")
    return hardshrink(input, lambd) - hardshrink(input.detach(), lambd).sign() * lambd


def tanhshrink(input: Tensor) -> Tensor:
    return input - tanh(input)


def softsign(input: Tensor) -> Tensor:
    return input / (core.abs(input) + 1)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of dimension `dim`, times the sigmoid of the second."""
    if not expect_kind("glu", input, "f").ndim or input.size(dim) % 2:
        raise error(RuntimeError, f"glu: expected an even size in dimension {dim} of {input._data.shape}")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@casting.in_16_bits
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU whose slope is `weight`: one for all, or one for each channel in dimension 1."""
    expect_same_dtype("prelu", input, weight)
    channels = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        message = f"prelu: expected 1 slope or {channels}, for an input of shape {input._data.shape}"
        raise error(RuntimeError, f"{message}, got a weight of shape {weight._data.shape}")
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return core.where(input > 0, input, input * slopes)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """A leaky ReLU with a random slope for each element while training, and otherwise their mean."""
    if lower > upper:
        raise error(RuntimeError, f"rrelu: expected lower to be at most upper, got {lower} and {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = core.where(input > 0, 1, core.rand_like(input) * (upper - lower) + lower)
    return input.mul_(slopes) if inplace else input * slopes


# ---- in place


def relu_(input: Tensor) -> Tensor:
    return relu(input, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, True)


def elu_(input: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    if scale == input_scale == 1:
        return elu(input, alpha, True)
    return overwrite(
        input, lambda x: core.where(x > 0, x, (x.clamp(max=0) * input_scale).expm1() * alpha) * scale
    )


def selu_(input: Tensor) -> Tensor:
    return selu(input, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return celu(input, alpha, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    return input.masked_fill_(input <= threshold, value)


def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: core.Generator | None = None,
) -> Tensor:
    if generator is not None:
        raise unsupported("rrelu_", "generator", generator)
    return rrelu(input, lower, upper, training, True)


# ---- along a dimension


def _softmax_dim(name: str, input: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warn(f"{name} was given no dim, and uses dim={dim} as PyTorch does. Say which one you mean.")
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: core.dtype | None = None
) -> Tensor:
    return core.softmax(input, _softmax_dim("softmax", input, dim), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: core.dtype | None = None
) -> Tensor:
    return core.log_softmax(input, _softmax_dim("log_softmax", input, dim), dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: core.dtype | None = None
) -> Tensor:
    return core.softmax(-input, _softmax_dim("softmin", input, dim), dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed sample of the categories. With `hard` it is one-hot, and has the relaxed one's gradient."""
    if eps != 1e-10:
        warn("gumbel_softmax: eps is deprecated, and has no effect")
    noise = core.empty_like(expect_kind("gumbel_softmax", logits, "f")).exponential_().log()
    soft = ((logits - noise) / tau).softmax(dim)
    if not hard:
        return soft
    return core.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())
