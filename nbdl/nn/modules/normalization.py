"""Normalisation of each sample by its own statistics."""

from __future__ import annotations

from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn import functional as F
from nbdl.nn.functional._arguments import Sizes
from nbdl.nn.modules._settings import blank, listed
from nbdl.nn.modules.batchnorm import reset_scale_and_shift
from nbdl.nn.modules.module import Module
from nbdl.nn.modules.utils import _single

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LayerNorm(Module):
    """Standardises over the last dimensions, of `normalized_shape`, then scales and shifts each element."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-05,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = _single(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", blank(shape, device, dtype, elementwise_affine))
        self.register_parameter("bias", blank(shape, device, dtype, elementwise_affine and bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_scale_and_shift(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = listed(self, "eps", "elementwise_affine")
        return ", ".join([str(self.normalized_shape), *settings, f"bias={self.bias is not None}"])


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, then scales each element."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = _single(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", blank(self.normalized_shape, device, dtype, elementwise_affine))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_scale_and_shift(self.weight, None)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return ", ".join([str(self.normalized_shape), *listed(self, "eps", "elementwise_affine")])


class GroupNorm(Module):
    """Standardises `num_groups` runs of channels in each sample, then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-05,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise error(
                ValueError,
                f"GroupNorm: {num_channels} channels cannot be split into {num_groups} groups",
                f"choose num_groups that divides {num_channels}",
            )
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.register_parameter("weight", blank((num_channels,), device, dtype, affine))
        self.register_parameter("bias", blank((num_channels,), device, dtype, affine and bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_scale_and_shift(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = [*listed(self, "eps", "affine"), f"bias={self.bias is not None}"]
        return ", ".join([str(self.num_groups), str(self.num_channels), *settings])


class LocalResponseNorm(Module):
    """`x / (k + alpha * mean(x ** 2)) ** beta`, with the mean over `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return ", ".join([str(self.size), *listed(self, "alpha", "beta", "k")])
