"""Batch normalisation with the statistics of all ranks' batches."""

from __future__ import annotations

from typing import Any

from nbdl import core, distributed
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.function import Function
from nbdl.nn.modules.batchnorm import _BatchNorm
from nbdl.nn.modules.module import Module


class _SumOverRanks(Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, part.clone()
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


class SyncBatchNorm(_BatchNorm):
    """As `BatchNorm2d`, for any number of dimensions, but training takes all ranks' batches for one."""

    _ranks = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def forward(self, input: Tensor) -> Tensor:
        group = self.process_group
        if not self.training or not distributed.is_initialized() or distributed.get_world_size(group) <= 1:
            return super().forward(input)
        self._check_input_dim(input)
        channels = self.num_features
        if input.size(1) != channels:
            raise error(
                RuntimeError, f"SyncBatchNorm: expected {channels} channels, got shape {tuple(input.shape)}"
            )
        dims, shape = [0, *range(2, input.ndim)], [channels] + [1] * (input.ndim - 2)
        x = input if input.dtype == core.float64 else input.float()
        # Moments about this rank's own mean, and then in float64, so that a large mean costs no digits.
        own = input.numel() // channels
        centre = x.detach().sum(dims) / max(own, 1)
        near, centre = x - centre.view(shape), centre.double()
        first, second = near.sum(dims).double(), near.square().sum(dims).double()
        sums = [
            core.full_like(centre, own),
            first + own * centre,
            second + centre * (2 * first + own * centre),
        ]
        count, total, squares = _SumOverRanks.apply(core.stack(sums), group)
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        if self.track_running_stats:
            self._track(mean, variance * count / (count - 1))
        out = (x - mean.to(x.dtype).view(shape)) * (variance + self.eps).rsqrt().to(x.dtype).view(shape)
        out = out if self.weight is None else out * self.weight.view(shape)
        return (out if self.bias is None else out + self.bias.view(shape)).to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        with core.no_grad():
            self.num_batches_tracked.add_(1)
            share = 1 / self.num_batches_tracked.double() if self.momentum is None else self.momentum
            for running, value in (self.running_mean, mean), (self.running_var, variance):
                running.copy_(running + share * (value - running))

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module, with every batch norm in it replaced by one of these that has the same tensors."""
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            synced = cls(module.num_features, *settings, process_group)
            for name in "weight", "bias", "running_mean", "running_var", "num_batches_tracked":
                setattr(synced, name, getattr(module, name))
            return synced.train(module.training)
        for name, child in list(module._modules.items()):
            if child is not None:
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module
