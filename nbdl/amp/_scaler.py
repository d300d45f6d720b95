"""Scaling the loss, so that float16 gradients do not round to zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import core
from nbdl.amp._autocast import is_on
from nbdl.base import dtypes
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import Tensor

_LARGEST = float(np.finfo(np.float32).max)


class GradScaler:
    """Multiplies the loss, divides the gradients, and skips a step whose gradients overflowed.

    Without a GPU it warns and scales by 1. Enabled for the CPU it raises.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = is_on("GradScaler", device, enabled)
        if self._enabled and not 0 < backoff_factor < 1 < growth_factor:
            got = f"got {backoff_factor} and {growth_factor}"
            raise error(AssertionError, f"GradScaler: expected 0 < backoff_factor < 1 < growth_factor, {got}")
        self._scale, self._good_steps = float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._sums: dict[int, list[Tensor]] = {}
        """By the id of an optimizer that has been unscaled: for each device, 0, or NaN after an overflow."""
        self._overflowed: dict[int, bool] = {}
        """By the id of an optimizer that has stepped."""

    def scale(self, outputs: Any) -> Any:
        """A tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, list | tuple):
            return type(outputs)(map(self.scale, outputs))
        if not isinstance(outputs, Tensor):
            raise error(
                ValueError, f"scale: expected a tensor or a list of them, got {type(outputs).__name__}"
            )
        scaled = outputs * self._scale
        scaled._unscaled = outputs._data
        return scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients now, such as to clip them. It does not wait for the GPU."""
        if not self._enabled:
            return
        if id(optimizer) in self._sums:
            said = "unscale_() has already been called on this optimizer since the last update()"
            said = "unscale_() is being called after step()" if id(optimizer) in self._overflowed else said
            raise error(RuntimeError, said, "the order is unscale_(), step(), update()")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            fix = "keep the model in float32, and let autocast convert it"
            raise error(ValueError, "Attempting to unscale FP16 gradients", fix)
        sums: dict[Any, list[Tensor]] = {}
        with core.no_grad():
            for grad in grads:
                sums.setdefault(grad.device, []).append((grad.mul_(1 / self._scale) * 0).sum().float())
            self._sums[id(optimizer)] = [core.stack(each).sum() for each in sums.values()]

    def _has_overflowed(self, key: int) -> bool:
        return self._overflowed[key] if key in self._overflowed else any(s.item() for s in self._sums[key])

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step()`, unless a gradient is not finite. It waits for the GPU to say so."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or (args and callable(args[0])):
            raise error(RuntimeError, "Closure use is not currently supported if GradScaler is enabled")
        key = id(optimizer)
        if key in self._overflowed:
            message = "step() has already been called since the last update()"
            raise error(RuntimeError, message, "call scaler.update() at the end of each step")
        if key not in self._sums:
            self.unscale_(optimizer)
        if not self._sums[key]:
            del self._sums[key]
            message = "No inf checks were recorded for this optimizer: none of its parameters has a gradient"
            raise error(AssertionError, message, "call scaler.scale(loss).backward() first")
        self._overflowed[key] = self._has_overflowed(key)
        if not self._overflowed[key]:
            return optimizer.step(*args, **kwargs)
        if (journal := local.context.journal) is not None:  # to the doctor, these gradients are dealt with
            journal.stepping(optimizer)
            journal.stepped(optimizer)
        return None

    def update(self, new_scale: Any = None) -> None:
        """Shrink the scale after an overflow, and grow it after `growth_interval` steps without one."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._sums:
            message = "No inf checks were recorded prior to update"
            raise error(AssertionError, message, "call scaler.step(optimizer) in place of optimizer.step()")
        elif any(map(self._has_overflowed, self._sums)):
            self._scale, self._good_steps = self._scale * self._backoff_factor, 0
        else:
            self._good_steps += 1
            if self._good_steps >= self._growth_interval:
                grown, self._good_steps = self._scale * self._growth_factor, 0
                self._scale = grown if grown <= _LARGEST else self._scale
        self._sums.clear()
        self._overflowed.clear()

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _STATE.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if missing := [key for key in _STATE if key not in state_dict]:
            message = f"GradScaler: the state lacks {', '.join(missing)}"
            raise error(RuntimeError, message, "it may have been saved from a disabled scaler: leave it out")
        for key, name in _STATE.items():
            setattr(self, name, state_dict[key])


_STATE = {
    "scale": "_scale",
    "growth_factor": "_growth_factor",
    "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval",
    "_growth_tracker": "_good_steps",
}
