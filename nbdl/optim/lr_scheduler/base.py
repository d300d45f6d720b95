"""The base of all schedules."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from nbdl.base.errors import error, warn
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import here
from nbdl.core.deferred import refuse_replay
from nbdl.optim.optimizer import Optimizer


class LRScheduler:
    """The base class. A subclass defines `get_lr()` from `last_epoch` and `base_lrs`.

    `last_epoch` other than -1 resumes on an optimizer whose own state has already been loaded.
    """

    # These two and `_step_count` are in PyTorch's state dicts, and its users' subclasses read them.
    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        for group in expect_optimizer(self, optimizer).param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                message = f"{name}: last_epoch={last_epoch} resumes a schedule, but there is no 'initial_lr'"
                raise error(KeyError, message, "load the optimizer's state first")
        self.optimizer = optimizer
        vars(optimizer)["_scheduled_at"] = here()
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """Each group's rate for `last_epoch`. It is for `step()`; to read the rates use `get_last_lr()`."""
        raise error(NotImplementedError, f"{type(self).__name__} has no get_lr method")

    def get_last_lr(self) -> list[float]:
        """Each group's rate, as the last `step()` left it."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Move on by one epoch. Giving `epoch`, which PyTorch deprecates, jumps there instead."""
        if epoch is not None:
            warn("scheduler.step(epoch) is deprecated; call step() once an epoch, with no argument")
        self._update_lr(epoch)

    @uninterrupted
    def _update_lr(self, epoch: int | None = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr))

    def _set_rates(self, rates_now: Callable[[], list[float]]) -> None:
        refuse_replay("it steps a scheduler; do that outside")
        groups = self.optimizer.param_groups
        if len(groups) != len(self.base_lrs):
            message = (
                f"the optimizer has {len(groups)} parameter groups, and its schedule {len(self.base_lrs)}"
            )
            raise error(ValueError, message, "make the scheduler after the last add_param_group()")
        self._get_lr_called_within_step = True
        try:
            rates = rates_now()
        finally:
            self._get_lr_called_within_step = False
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = [group["lr"] for group in groups]

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer, whose own state holds the current rates."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class Recurrence(LRScheduler):
    """A schedule given twice: as a step from the last epoch's rate, and as a function of the epoch."""

    def _next(self, rate: float, base: float) -> float:
        raise NotImplementedError

    def _absolute(self, base: float) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        if not self._get_lr_called_within_step:
            warn("get_lr() works out a further step; read the current rates with get_last_lr()")
        groups = zip(self.optimizer.param_groups, self.base_lrs, strict=True)
        return [self._next(group["lr"], base) for group, base in groups]

    def _get_closed_form_lr(self) -> list[float]:
        return [self._absolute(base) for base in self.base_lrs]


def check_positive(scheduler: LRScheduler, name: str, value: float) -> None:
    if value <= 0:
        raise error(ValueError, f"{type(scheduler).__name__}: expected a positive {name}, got {value}")


def check_choice(scheduler: LRScheduler, name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        listed = " or ".join(map(repr, choices))
        raise error(ValueError, f"{type(scheduler).__name__}: expected {name} {listed}, got {value!r}")


def expect_optimizer(scheduler: LRScheduler, optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        got = type(optimizer).__name__
        raise error(TypeError, f"{type(scheduler).__name__}: expected an Optimizer, got {got}")
    return optimizer


def per_group(scheduler: LRScheduler, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """One item for each parameter group, from a list of them or from one for all."""
    count = len(expect_optimizer(scheduler, optimizer).param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        message = f"{type(scheduler).__name__}: expected {count} of {name}, one a group, got {len(values)}"
        raise error(ValueError, message)
    return values
