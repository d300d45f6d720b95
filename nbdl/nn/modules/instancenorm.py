"""Instance normalisation."""

from __future__ import annotations

from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn import functional as F
from nbdl.nn.modules.batchnorm import _LazyNormBase, _NormBase

__all__ = [
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        alone = input.ndim == self._ranks[0]
        batch = input.unsqueeze(0) if alone else input
        if self.affine and batch.size(1) != self.num_features:
            message = f"expected {self.num_features} channels, got an input of shape {tuple(input.shape)}"
            fix = f"make the layer with num_features={batch.size(1)}"
            clue = "size", self.num_features, batch.size(1)
            raise error(ValueError, f"{type(self).__name__}: {message}", fix, clue=clue)
        members = self.running_mean, self.running_var, self.weight, self.bias
        own = self.training or not self.track_running_stats
        out = F.instance_norm(batch, *members, own, self.momentum or 0.0, self.eps)
        return out.squeeze(0) if alone else out


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sample of (batch, channels, length). The batch is optional."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """As `InstanceNorm1d`, over height and width."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm1d`, over depth, height and width."""

    _ranks = (4, 5)


class _LazyInstanceNorm(_LazyNormBase):
    def _channels(self, input: Tensor) -> int:
        return input.size(-self._ranks[0])


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become = InstanceNorm3d
