"""Learning rates as functions of the number of updates. An optimizer sets `base_lr` to its own rate."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from nbdl.base.errors import error
from nbdl.mx.base import explain_missing

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise error(ValueError, f"a learning rate scheduler needs {what}")


class LRScheduler:
    """Subclasses write `__call__(num_update)`."""

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        _expect(warmup_begin_lr <= base_lr, f"a warmup_begin_lr of at most base_lr, got {warmup_begin_lr}")
        _expect(warmup_steps >= 0, f"warmup_steps of at least 0, got {warmup_steps}")
        _expect(warmup_mode in ("linear", "constant"), f"'linear' or 'constant' warmup, got {warmup_mode!r}")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        share = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + share * (self.warmup_final_lr - self.warmup_begin_lr)

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        self._advance(num_update)
        return self.base_lr

    def _advance(self, num_update: int) -> None:
        raise error(NotImplementedError, f"{type(self).__name__} has no __call__ method")

    def _change(self, num_update: int, rate: float) -> None:
        self.base_lr = rate
        logging.info("Update[%d]: Change learning rate to %0.5e", num_update, rate)


class FactorScheduler(LRScheduler):
    """Multiplies by `factor` after every `step` updates."""

    def __init__(
        self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        _expect(
            step >= 1 and factor <= 1, f"a step of at least 1 and a factor of at most 1, got {step}, {factor}"
        )
        self.step, self.factor, self.stop_factor_lr, self.count = step, factor, stop_factor_lr, 0

    def _advance(self, num_update: int) -> None:
        while self.count + self.step < num_update:
            self.count += self.step
            self._change(num_update, max(self.base_lr * self.factor, self.stop_factor_lr))


class MultiFactorScheduler(LRScheduler):
    """Multiplies by `factor` after each of the updates listed."""

    def __init__(self, step: Sequence[int], factor: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _expect(all(a < b for a, b in pairwise([0, *step])), f"steps that rise from 1, got {step}")
        _expect(factor <= 1, f"a factor of at most 1, got {factor}")
        self.step, self.factor, self.cur_step_ind = step, factor, 0

    def _advance(self, num_update: int) -> None:
        while self.cur_step_ind < len(self.step) and self.step[self.cur_step_ind] < num_update:
            self.cur_step_ind += 1
            self._change(num_update, self.base_lr * self.factor)


class _Decay(LRScheduler):
    """Falls from the `base_lr` that it was made with, whatever the optimizer's rate is."""

    def __init__(self, max_update: int, base_lr: float, final_lr: float, *args: Any, **kwargs: Any) -> None:
        super().__init__(base_lr, *args, **kwargs)
        _expect(max_update >= 1, f"a max_update of at least 1, got {max_update}")
        self.max_update, self.base_lr_orig, self.final_lr = max_update, base_lr, final_lr

    def _left(self, progress: float) -> float:
        raise NotImplementedError

    def _advance(self, num_update: int) -> None:
        if num_update <= self.max_update:
            progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
            self.base_lr = self.final_lr + self._left(progress) * (self.base_lr_orig - self.final_lr)


class PolyScheduler(_Decay):
    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, *args, **kwargs)
        self.power = pwr

    def _left(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Decay):
    def __init__(
        self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, *args, **kwargs)

    def _left(self, progress: float) -> float:
        return math.cos(progress * math.pi / 2) ** 2


explain_missing(__name__)
