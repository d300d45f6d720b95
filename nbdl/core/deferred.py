"""The slot that a recorder fills.

While `context.recorder` is set, ops compute nothing: they go on its tape, and their results are promises.
Views, in-place writes and autograd are the same code either way, since they sit above the arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np

from nbdl.base.context import local
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core.values import Form, Value


class Recorder(Protocol):
    replays: bool
    """Whether the call may later be repeated without its Python."""
    later: Callable[..., Any] | None
    """A compiled `dispatch.submit`, for the backward pass and the optimizer's step that follow the call.

    Left to NumPy they would be slower than with no compiling at all, since its threads and ours fight for
    cores. `later.around(function)` serves for a backward pass that runs op by op.
    """

    def record(
        self, form: Form, values: Sequence[Value], site: RawSite | None, scope: Scope | None
    ) -> list[Value]:
        """The op's results, as promises."""

    def can_slice_now(self, value: Value) -> bool:
        """Whether a slice of `value` is better taken at once, to keep its position out of the program."""

    def guards_shared_memory(self) -> bool:
        """Whether memory that NumPy code can reach may change, or be looked at, before the ops run."""

    def snapshot(self, value: Value) -> Value | None:
        """A copy of such memory, or None if running the ops now is the cheaper."""

    def on_failure(self, undo: Callable[[], object]) -> None:
        """Call `undo` if an op recorded so far fails, since the Python after that op should not have run."""

    def refuse_replay(self, reason: str) -> None:
        """The call changes something that a replay would not."""

    def flush(self) -> None:
        """Run what has been recorded."""

    def before_exchange(self) -> None:
        """Run what has been recorded, since tensors are about to go to other ranks, which no tape repeats."""

    def before_reading(self) -> None:
        """Called before Python looks at any tensor's values."""

    def afterwards(self, action: Callable[..., None], values: Sequence[Value]) -> None:
        """Call `action(*arrays)` when `values` have been computed."""

    def source(self, array: np.ndarray, make: Callable[[], np.ndarray | None], draws: bool) -> None:
        """Note that `array` came from `make`, which a replay without the Python has to call again.

        It `draws` if calling it changes state. One that does not may return None, to ask for the Python.
        """

    def note_gradients(self, leaves: Collection[Any]) -> None:
        """Called before the `grad` of these tensors is read, set or cleared."""

    def note_writes(self, storages: Collection[Any], site: RawSite | None) -> None:
        """Called after ops that write to these storages have been recorded."""

    def after_step(self) -> None:
        """Called at the end of every optimizer step, which is where a loop under `hybrid()` repeats."""

    def step_aside(self) -> Recorder | None:
        """What takes this recorder's place inside `unrecorded()`. If None, nothing is left pending."""


class unrecorded:
    """Under `hybrid()`, the ops inside run at once and stay off the tape. Under `compile` nothing changes.

    It is for work such as fetching a batch, whose ops differ from step to step. Whatever has been
    recorded runs first, since they may use its results or change what it reads.
    """

    __slots__ = ("_journal", "_recorder")

    def __enter__(self) -> None:
        context = local.context
        recorder = self._recorder = context.recorder
        if recorder is not None:
            context.recorder = recorder.step_aside()
        self._journal = context.journal if context.recorder is None else None
        if self._journal is not None:
            context.journal = None

    def __exit__(self, *_: object) -> None:
        if self._journal is not None:
            local.context.journal = self._journal
        if self._recorder is not None:
            local.context.recorder = self._recorder


def drawn(make: Callable[[], np.ndarray]) -> np.ndarray:
    """Call a function that draws random numbers, and have every replay of this step call it too."""
    array = make()
    recorder = local.context.recorder
    if recorder is not None:
        recorder.source(array, make, True)
    return array


def refuse_replay(reason: str) -> None:
    recorder = local.context.recorder
    if recorder is not None:
        recorder.refuse_replay(reason)


def on_failure(undo: Callable[[], object]) -> None:
    recorder = local.context.recorder
    if recorder is not None:
        recorder.on_failure(undo)


class _Compiler:
    """Lets modules hybridize themselves without importing the layer above them. `nbdl` fills it."""

    wrap: Callable[[Callable[..., Any], bool], Callable[..., Any]]


compiler = _Compiler()
