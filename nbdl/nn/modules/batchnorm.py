"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn import functional as F
from nbdl.nn import init
from nbdl.nn.modules._settings import blank, listed
from nbdl.nn.modules.lazy import LazyModuleMixin
from nbdl.nn.modules.module import Module
from nbdl.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
]

_BY_CHANNEL = ("weight", "bias", "running_mean", "running_var")


def reset_scale_and_shift(weight: Tensor | None, bias: Tensor | None) -> None:
    for tensor, value in ((weight, 1), (bias, 0)):
        if tensor is not None and not is_lazy(tensor):
            init.constant_(tensor, value)


class _NormBase(Module):
    _version = 2
    _optional_keys = ("num_batches_tracked",)
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.register_parameter("weight", blank((num_features,), device, dtype, affine))
        self.register_parameter("bias", blank((num_features,), device, dtype, affine and bias))
        for name in ("running_mean", "running_var"):
            values = core.empty(num_features, device=device, dtype=dtype) if track_running_stats else None
            self.register_buffer(name, values)
        self.register_buffer(
            "num_batches_tracked", core.tensor(0, device=device) if track_running_stats else None
        )
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            reset_scale_and_shift(self.running_var, self.running_mean)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_scale_and_shift(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            wanted = " or ".join(map(str, self._ranks))
            message = f"{type(self).__name__}: expected {wanted} dimensions, got shape {tuple(input.shape)}"
            fix = "give it (batch, channels, ...), with the layer for that many"
            if input.ndim == min(self._ranks) - 1 > 1 and len(input) == self.num_features:
                fix = "this is one sample without a batch dimension: pass the model x.unsqueeze(0)"
            elif type(self).__name__.startswith("BatchNorm") and 2 <= input.ndim <= 5:
                fix += f". Here: that is BatchNorm{max(input.ndim - 2, 1)}d"
            raise error(ValueError, message, fix)

    def extra_repr(self) -> str:
        settings = [*listed(self, "eps", "momentum", "affine"), f"bias={self.bias is not None}"]
        return ", ".join([str(self.num_features), *settings, *listed(self, "track_running_stats")])


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        count = self.num_batches_tracked if self.training and self.track_running_stats else None
        if self.training and not self.track_running_stats:
            mean = variance = None
        # As a tensor, so that a compiled step need not stop to read the count.
        share = 1 / (count + 1).double() if momentum is None and count is not None else momentum or 0.0
        own = self.training or mean is variance is None
        out = F.batch_norm(input, mean, variance, self.weight, self.bias, own, share, self.eps)
        if count is not None:
            count.add_(1)
        return out


class BatchNorm1d(_BatchNorm):
    """As `BatchNorm2d`, for (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of (batch, channels, height, width), then scales and shifts it.

    Training uses the batch's statistics and moves the running ones by `momentum`, or with None keeps their
    plain average. Evaluation uses the running ones.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """As `BatchNorm2d`, for (batch, channels, depth, height, width)."""

    _ranks = (5,)


class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        for name in _BY_CHANNEL:
            if getattr(self, name) is not None:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=device, dtype=dtype))

    def _channels(self, input: Tensor) -> int:
        return input.size(1)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = self._channels(input)
        self._materialize(**dict.fromkeys(_BY_CHANNEL, (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d
