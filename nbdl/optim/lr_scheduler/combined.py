"""Schedules made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.optim.lr_scheduler.base import LRScheduler
from nbdl.optim.lr_scheduler.plateau import ReduceLROnPlateau
from nbdl.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _adopt(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise error(ValueError, f"{name}: expected at least one scheduler, got none")
        for i, each in enumerate(schedulers):
            if not hasattr(each, "optimizer"):
                raise error(TypeError, f"{name}: expected schedulers, got {type(each).__name__} at {i}")
            if isinstance(each, ReduceLROnPlateau):
                message = f"{name}: cannot pass a measurement on to the ReduceLROnPlateau at {i}"
                raise error(ValueError, message, "step that one yourself")
            if each.optimizer is not (optimizer or schedulers[0].optimizer):
                raise error(ValueError, f"{name}: the scheduler at {i} belongs to another optimizer")
        self.optimizer, self._schedulers = schedulers[0].optimizer, list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states = state_dict["_schedulers"]
        if len(states) != len(self._schedulers):
            message = f"expected the state of {len(self._schedulers)} schedulers, got that of {len(states)}"
            raise error(ValueError, message)
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


def _undo_first_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Combined):
        for each in scheduler._schedulers:
            _undo_first_step(each)
    else:
        scheduler.last_epoch -= 1


class SequentialLR(_Combined):
    """Follows one scheduler after another, changing at the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._adopt(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            wanted = f"{len(schedulers) - 1} milestones between {len(schedulers)} schedulers"
            raise error(ValueError, f"SequentialLR: expected {wanted}, got {len(milestones)}")
        self._milestones = milestones
        self.last_epoch = last_epoch + 1
        # Each scheduler has already set the rate for its own first epoch.
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"]
        _undo_first_step(self)
        self._initial_step()

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._schedulers[0].get_last_lr()

    @uninterrupted
    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        turn = bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[turn]
        if self.last_epoch == (self._milestones[turn - 1] if turn else 0):
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self._update_lr()


class ChainedScheduler(_Combined):
    """Steps all the schedulers every epoch, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._adopt(schedulers, optimizer)
        self._last_lr = [group["lr"] for group in self.optimizer.param_groups]

    @uninterrupted
    def _update_lr(self, epoch: int | None = None) -> None:
        """Starts the chain from the initial rates, when its turn comes in a `SequentialLR`."""
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"]
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._schedulers[-1].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._schedulers[-1].get_last_lr()
