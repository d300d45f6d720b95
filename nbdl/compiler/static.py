"""`static=True`: deciding when a function's Python may be skipped.

It runs under the recorder until two calls with like arguments have recorded the same ops on the same
tensors. From then on such calls are replayed. A function that could never be replayed correctly says so
once, and keeps running its Python.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from nbdl.base import events
from nbdl.base.context import Context, structure
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite
from nbdl.compiler.history import Entry, History
from nbdl.compiler.observed import NotStatic, Observed, differ
from nbdl.compiler.recorder import Recorder
from nbdl.compiler.replay import MISSED, Replay
from nbdl.compiler.tape import Tape
from nbdl.core.node import Storage
from nbdl.core.report import announce
from nbdl.core.tensors import Tensor
from nbdl.core.values import Value, value_of

MOST_SIGNATURES = 64
MOST_TRIALS = 16
"""Calls in a row that may run the Python before that is reported."""

_PLAIN = (bool, int, float, str, type(None))


def _describe(value: Any, key: list[Any], arrays: list[Tensor], objects: list[Any]) -> None:
    """Add an argument to a call's signature. Plain tensors count by layout, and other objects by identity."""
    kind = value.__class__
    if kind is Tensor and not value.requires_grad:
        key.append(value._data.layout)
        arrays.append(value)
    elif kind in _PLAIN:
        key += kind, value
    elif kind in (tuple, list, dict):
        key += kind, tuple(value) if kind is dict else len(value)
        for item in value.values() if kind is dict else value:
            _describe(item, key, arrays, objects)
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        _describe((kind, *value), key, arrays, objects)
    else:
        key.append(id(value))
        objects.append(value)


class _Known:
    """What has been learnt about calls with one signature."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.replays: list[Replay] = []
        self.previous: Observed | None = None
        self.trusted = False
        """Whether a call has been seen to leave alone the memory that it shares with NumPy."""
        # An id can be used again once its object is gone. A module must not be kept alive by its own replay.
        self.objects = [
            weakref.ref(each) if hasattr(each, "__weakref__") else (lambda each=each: each)
            for each in objects
        ]


class StaticRecorder(Recorder):
    replays = True

    def __init__(self, history: History, later: Callable[..., Any] | None) -> None:
        super().__init__(history, later)
        self._known: dict[tuple[Any, ...], _Known] = {}
        self._edits = structure.edits
        self._trials = 0
        self._reason = ""
        self._now = Observed([], False)

    def call(
        self, context: Context, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        key: list[Any] = [context.grad_enabled, not events.observers]
        tensors: list[Tensor] = []
        objects: list[Any] = []
        for value in args:
            if value.__class__ is Tensor and not value._tracked and value._base is None:
                key.append(value._data.layout)  # the usual case of `_describe`, without the call
                tensors.append(value)
            else:
                _describe(value, key, tensors, objects)
        if kwargs:
            _describe(kwargs, key, tensors, objects)
        if self._edits != structure.edits:
            self._edits = structure.edits
            self._known.clear()
            self._reason = "a module or an optimizer is changed between every two calls"
        known = self._known.get(tuple(key))
        if known is None or (objects and any(ref() is None for ref in known.objects)):
            if len(self._known) >= MOST_SIGNATURES:
                del self._known[next(iter(self._known))]
            if self._known:
                self._reason = "its arguments keep changing in shape, value or identity"
            known = self._known[tuple(key)] = _Known(objects)
        # A step that is sampled runs its Python, which alone knows the graph.
        journal = context.journal
        sampled = journal is not None and journal.detailed and any(each.trains for each in known.replays)
        for replay in () if sampled else known.replays:
            result = replay.run(tensors)
            if result is not MISSED:
                self.stats.native_calls += 1
                replay.entry.runs += 1
                replay.entry.last_run = self.stats.native_calls
                self._trials = 0
                return result
        return self._observe(context, known, function, args, kwargs, sampled)

    def _observe(
        self,
        context: Context,
        known: _Known,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        sampled: bool,
    ) -> Any:
        before: tuple[list[Any], ...] = [], [], []
        _describe((args, kwargs), *before)
        _, tensors, objects = before
        now = self._now = Observed(tensors, known.trusted)
        try:
            context.recorder = self
            result = function(*args, **kwargs)
        finally:
            context.recorder = None
            try:
                self.flush()
            finally:
                self._now = Observed([], False)
        if sampled or any(getattr(action, "func", None) is not announce for action, _ in now.actions):
            return result  # a step that was sampled for an observer is not the usual one
        after: tuple[list[Any], ...] = [], [], []
        _describe((args, kwargs), *after)
        if before[0] != after[0] or any(a is not b for a, b in zip(tensors, after[1], strict=True)):
            now.refusal = "it changes its arguments, other than by writing to their values"
        if any(isinstance(each, np.ndarray) for each in objects):
            now.refusal = "it takes a NumPy array; pass a tensor"
        if self._edits != structure.edits:
            now.refusal = "it changes a module's mode or settings, or a parameter's data or requires_grad"
        self._trials += 1
        try:
            self._learn(known, now, result)
        except NotStatic as reason:
            self._reason = str(reason)
        now.keep_only_what_is_compared()
        if self._trials == MOST_TRIALS:
            self.say(f"cannot skip its Python, although static=True: {self._reason}")
        return result

    def _learn(self, known: _Known, now: Observed, result: Any) -> None:
        if now.refusal:
            raise NotStatic(now.refusal)
        if now.guarded:  # copies stood in for shared memory, so this tape is not the one to replay
            known.trusted = True
            return
        previous, known.previous = known.previous, now
        if previous is not None:
            now.check_repeats(previous)
            if now.entry is not None:
                known.replays = [Replay(now, previous, result), *known.replays[:3]]

    # ---- what the core tells a recorder

    def can_slice_now(self, value: Value) -> bool:
        return False

    def guards_shared_memory(self) -> bool:
        super().guards_shared_memory()
        self._now.guarded = not self._now.trusted
        return self._now.guarded

    def snapshot(self, value: Value) -> Value | None:
        if self._trials >= MOST_TRIALS:  # given up, so no longer worth copying arrays of any size
            self._now.refusal = self._reason
            return super().snapshot(value)
        self._now.snapshots.append((value.array, copy := value.array.copy()))
        return value_of(copy)

    def refuse_replay(self, reason: str) -> None:
        self._now.refusal = reason

    @uninterrupted
    def flush(self) -> None:
        now = self._now
        if any(differ(array, copy) for array, copy in now.snapshots):
            now.refusal = "it changes memory through NumPy between its ops"
        now.snapshots = []
        super().flush()

    def before_reading(self) -> None:
        self._now.refusal = "it reads the values of tensors, as item(), print() and masks do"
        super().before_reading()

    def afterwards(self, action: Callable[..., None], values: Sequence[Any]) -> None:
        self._now.actions.append((action, values))
        super().afterwards(action, values)

    def source(self, array: np.ndarray, make: Callable[[], np.ndarray | None], draws: bool) -> None:
        self._now.sources.append((array, make, draws))

    def note_gradients(self, leaves: Collection[Any]) -> None:
        for leaf in leaves:
            self._now.gradients.setdefault(leaf, leaf._grad)
        super().note_gradients(leaves)

    def note_writes(self, storages: Collection[Storage], site: RawSite | None) -> None:
        self._now.written.update(dict.fromkeys(storages))
        self._now.written_at = site
        super().note_writes(storages, site)

    def _ran(self, tape: Tape, entry: Entry | None, inputs: list[np.ndarray], live: Sequence[Value]) -> None:
        now = self._now
        if now.tape is not None and not now.refusal:
            now.refusal = "it writes, between its ops, to memory that it shares with NumPy"
        now.tape, now.entry, now.inputs, now.live = tape, entry, inputs, live
        now.places = self._places
