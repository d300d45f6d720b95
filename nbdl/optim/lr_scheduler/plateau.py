"""The schedule that follows a measurement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error, warn
from nbdl.base.interrupts import uninterrupted
from nbdl.core import Tensor
from nbdl.core.deferred import refuse_replay
from nbdl.optim.lr_scheduler.base import LRScheduler, check_choice, per_group
from nbdl.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when more than `patience` epochs in a row have brought no new best."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if factor >= 1:
            raise error(ValueError, f"ReduceLROnPlateau: expected a factor below 1, got {factor}")
        check_choice(self, "mode", mode, ("min", "max"))
        check_choice(self, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.min_lrs = per_group(self, optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = (
            threshold,
            threshold_mode,
            cooldown,
            eps,
        )
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = [group["lr"] for group in optimizer.param_groups]

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, value: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value < bar if self.mode == "min" else value > bar

    @uninterrupted
    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take this epoch's measurement, such as the validation loss."""
        refuse_replay("it steps a scheduler; do that outside")
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        if epoch is not None:
            warn("scheduler.step(metrics, epoch) is deprecated; leave the epoch out")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        groups = self.optimizer.param_groups
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(groups):  # a group has been added
                least = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = per_group(self, self.optimizer, "min_lr", least)
            for group, least in zip(groups, self.min_lrs, strict=True):
                rate = max(group["lr"] * self.factor, least)
                if group["lr"] - rate > self.eps:
                    group["lr"] = rate
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = [group["lr"] for group in groups]
