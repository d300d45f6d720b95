"""An optimizer with its state, as Trainer and Module use it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from nbdl import optim
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite
from nbdl.core import Tensor
from nbdl.core.deferred import refuse_replay
from nbdl.mx import ndarray as nd
from nbdl.mx._engine import engine
from nbdl.mx._modes import Mode
from nbdl.mx.base import MXNetError, left_out
from nbdl.mx.ndarray._calls import updates
from nbdl.mx.optimizer.optimizer import Optimizer

STATES_VERSION = 1
_VERSION, _COUNT = "nbdl:states", "count:"


class Updater:
    """`updater(index, grad, weight)` takes one step, for one parameter or for lists of them."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}

    def _state(self, index: Any, weight: Any) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        return self.states[index]

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        self.update(index, [each._tensor for each in grad], weight)

    @uninterrupted
    def update(self, index: Sequence[Any], grad: Sequence[Tensor], weight: Sequence[Any]) -> None:
        updates.count += 1
        refuse_replay("it steps an MXNet optimizer, whose rates are worked out in Python")
        with Mode(False, None):
            self.optimizer._update_all(index, weight, grad, list(map(self._state, index, weight)))

    def _arrays(self, weights: dict[Any, Any]) -> dict[str, Any]:
        states = {index: self._state(index, weight) for index, weight in weights.items()}
        return {
            f"{index}:{i}": each for index, state in states.items() for i, each in enumerate(_flat(state))
        }

    def save(self, fname: str | os.PathLike[str], weights: dict[Any, Any]) -> None:
        """As an array file, where MXNet would pickle."""
        optimizer = self.optimizer
        numbers = {_VERSION: STATES_VERSION, "m_schedule": getattr(optimizer, "m_schedule", 1.0)}
        numbers |= {f"{_COUNT}{index}": optimizer._index_update_count.get(index, 0) for index in weights}
        nd.save(
            fname, self._arrays(weights) | {key: nd.array([n], dtype="float64") for key, n in numbers.items()}
        )

    @uninterrupted
    def load(self, fname: str | os.PathLike[str], weights: dict[Any, Any]) -> None:
        with open(fname, "rb") as file:
            if file.read(1) == b"\x80":
                raise left_out("MXNet's own .states files, which are pickles", "load the parameters alone")
        saved, own, optimizer = nd.load(fname), self._arrays(weights), self.optimizer
        label = repr(os.fspath(fname))
        version = _count(saved.pop(_VERSION, None)) if isinstance(saved, dict) else None
        if version is not None and version > STATES_VERSION:
            message = f"a newer nbdl wrote {label} in format {version}, and this one reads {STATES_VERSION}"
            raise error(MXNetError, message, "upgrade nbdl")
        if version != STATES_VERSION:
            raise error(MXNetError, f"{label} is not a file of optimizer states, version {STATES_VERSION}")
        shapes = {key: array.shape for key, array in own.items()}
        shapes |= dict.fromkeys(["m_schedule", *(f"{_COUNT}{index}" for index in weights)], (1,))
        if {key: array.shape for key, array in saved.items()} != shapes:
            raise error(MXNetError, f"{label} holds the states of another optimizer or network")
        counts: dict[Any, Any] = {index: _count(saved[f"{_COUNT}{index}"]) for index in weights}
        if None in counts.values() or not 0 <= float(saved["m_schedule"]) <= 1:
            raise error(MXNetError, f"{label} is damaged: it has a count of updates that cannot be")
        for key, array in own.items():
            array[:] = saved[key]
        optimizer._index_update_count = counts
        optimizer.num_update = max(optimizer._index_update_count.values(), default=0)
        if hasattr(optimizer, "m_schedule"):
            optimizer.m_schedule = float(saved["m_schedule"])


def _count(array: Any) -> int | None:
    number = float(array) if array is not None and array.shape == (1,) else -1.0
    return int(number) if number.is_integer() and 0 <= number < 2**53 else None


def _flat(state: Any) -> Iterator[Any]:
    if isinstance(state, list | tuple):
        for each in state:
            yield from _flat(each)
    elif state is not None:
        yield state


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)


def expect_local(kvstore: Any) -> None:
    kind = getattr(kvstore, "type", kvstore)
    if kind is not None and not (isinstance(kind, str) and kind.startswith(("local", "device", "nccl"))):
        raise left_out(
            f"parameter servers (kvstore={kind!r})", "use nbdl.distributed to train on several machines"
        )


def sum_gradients(copies: Sequence[Any]) -> None:
    """Give each copy of a parameter the sum of all their gradients."""
    if len(copies) > 1:
        with Mode(False, None):
            total = nd.add_n(*[each.grad.as_in_context(copies[0].context) for each in copies])
            for each in copies:
                total.copyto(each.grad)


class Stepper(optim.Optimizer):
    """The face of an Updater that the runtime knows: to the doctor and to `hybrid()` this is the step."""

    def __init__(self, updater: Updater, made: RawSite | None) -> None:
        super().__init__([{"params": []}], {"lr": updater.optimizer.learning_rate})
        self._updater, self._made = updater, made

    def update(self, indices: Sequence[Any], copies: Sequence[Sequence[Any]]) -> None:
        """Update the first copy of each parameter, and make the others equal to it."""
        self.param_groups[0]["params"] = [each[0]._tensor for each in copies]
        if engine.waits():
            engine.join(self.step, indices, copies)
            engine.settle()
        else:
            self.step(indices, copies)

    def step(self, indices: Sequence[Any], copies: Sequence[Sequence[Any]]) -> None:  # type: ignore[override]
        weights = [each[0] for each in copies]
        self._updater.update(indices, [each._variable.gradient() for each in weights], weights)
        self.param_groups[0]["lr"] = self._updater.optimizer.learning_rate
        for first, *others in copies:
            for other in others:
                with Mode(False, None):
                    first.copyto(other)
