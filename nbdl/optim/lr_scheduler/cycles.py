"""Schedules that go up as well as down. They are meant to be stepped once a batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.optim.lr_scheduler.base import LRScheduler, check_choice, check_positive, per_group
from nbdl.optim.lr_scheduler.decays import function_state
from nbdl.optim.optimizer import Group, Optimizer

Rates = float | Sequence[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` along half a cosine wave in `T_0` epochs, then restarts `T_mult` times slower."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            if not isinstance(value, int) or value < 1:
                raise error(
                    ValueError, f"{type(self).__name__}: expected a positive integer {name}, got {value}"
                )
        self.T_0 = self.T_i = T_0
        self.T_mult, self.eta_min = T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = (1 + math.cos(math.pi * self.T_cur / self.T_i)) / 2
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    @uninterrupted
    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or to `epoch`, which may be a fraction."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            epoch = epoch or 0
            if epoch < 0:
                raise error(
                    ValueError, f"{type(self).__name__}: expected an epoch of at least 0, got {epoch}"
                )
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._set_rates(self.get_lr)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.step(epoch)


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, against the rate."""

    def _cycle_momentum(
        self, optimizer: Optimizer, least: Rates, most: Rates, starts: bool
    ) -> list[list[float]]:
        if "momentum" not in optimizer.defaults and "betas" not in optimizer.defaults:
            message = f"{type(self).__name__}: {type(optimizer).__name__} has no momentum to cycle"
            raise error(ValueError, message, "pass cycle_momentum=False")
        self.use_beta1 = "betas" in optimizer.defaults
        lows = per_group(self, optimizer, "base_momentum", least)
        highs = per_group(self, optimizer, "max_momentum", most)
        for group, low, high in zip(optimizer.param_groups, lows, highs, strict=True) if starts else ():
            self._set_momentum(group, high)
            group.update(max_momentum=high, base_momentum=low)
        return [lows, highs]

    def _set_momentum(self, group: Group, value: float) -> None:
        if self.use_beta1:
            group["betas"] = (value, *group["betas"][1:])
        else:
            group["momentum"] = value


class CyclicLR(_WithMomentum):
    """Goes up and down between `base_lr` and `max_lr` in straight lines (Smith, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Rates,
        max_lr: Rates,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.8,
        max_momentum: Rates = 0.9,
        last_epoch: int = -1,
    ) -> None:
        rates = per_group(self, optimizer, "base_lr", base_lr)
        self.max_lrs = per_group(self, optimizer, "max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        check_positive(self, "step_size_up", step_size_up)
        self.step_ratio = step_size_up / self.total_size
        if scale_fn is None:
            check_choice(self, "mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            bounds = self._cycle_momentum(optimizer, base_momentum, max_momentum, last_epoch == -1)
            self.base_momentums, self.max_momentums = bounds
        for group, rate in zip(optimizer.param_groups, rates, strict=True) if last_epoch == -1 else ():
            group["lr"] = rate
        super().__init__(optimizer, last_epoch)
        self.base_lrs = rates

    def scale_fn(self, x: float) -> float:
        """The height of a cycle, as a share of the first one's."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return (
            self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1
        )

    def get_lr(self) -> list[float]:
        done, within = divmod(self.last_epoch / self.total_size, 1)
        height = (
            within / self.step_ratio if within <= self.step_ratio else (1 - within) / (1 - self.step_ratio)
        )
        height *= self.scale_fn(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, low, high in zip(groups, self.base_momentums, self.max_momentums, strict=True):
                self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


def _phase(end: float, start_lr: str, end_lr: str) -> dict[str, Any]:
    """Names the keys of a group between which the rate and the momentum move, up to step `end`."""
    first, last = ("base_momentum" if key == "max_lr" else "max_momentum" for key in (start_lr, end_lr))
    return dict(end_step=end, start_lr=start_lr, end_lr=end_lr, start_momentum=first, end_momentum=last)


class OneCycleLR(_WithMomentum):
    """Rises to `max_lr`, then falls far below where it began (Smith and Topin, 2019)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Rates,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Rates = 0.85,
        max_momentum: Rates = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = per_group(self, optimizer, "max_lr", max_lr)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            wanted = "a positive integer for total_steps, or for both epochs and steps_per_epoch"
            raise error(ValueError, f"OneCycleLR: expected {wanted}, got {counts}")
        if not 0 <= pct_start <= 1:
            raise error(ValueError, f"OneCycleLR: expected pct_start in [0, 1], got {pct_start}")
        check_choice(self, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        top = pct_start * self.total_steps - 1
        phases = self._schedule_phases = [_phase(top, "initial_lr", "max_lr")]
        if three_phase:
            phases.append(_phase(2 * top, "max_lr", "initial_lr"))
        phases.append(_phase(self.total_steps - 1, phases[-1]["end_lr"], "min_lr"))
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._cycle_momentum(optimizer, base_momentum, max_momentum, last_epoch == -1)
        for group, peak in zip(optimizer.param_groups, peaks, strict=True) if last_epoch == -1 else ():
            first = peak / div_factor
            group.update(initial_lr=first, max_lr=peak, min_lr=first / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, start = self.last_epoch, 0
        if step > self.total_steps:
            message = f"OneCycleLR: stepped {step} times, and the cycle has {self.total_steps} steps"
            raise error(ValueError, message, "make total_steps the number of batches in all epochs")
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        done = (step - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1
        left = (1 + math.cos(math.pi * done)) / 2 if self._anneal_func_type == "cos" else 1 - done

        def between(group: Group, what: str) -> float:
            first, last = group[phase[f"start_{what}"]], group[phase[f"end_{what}"]]
            return last + (first - last) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, between(group, "momentum"))
        return [between(group, "lr") for group in self.optimizer.param_groups]
