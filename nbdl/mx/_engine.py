"""Letting a training step's ops wait, as MXNet's own engine does, so that the step becomes one program.

A hybridized block or an executor that is called while recording leaves its tape open. Whatever is recorded
next joins that tape, and so do the backward pass and the optimizer's step. Anything else runs the tape first.
The recorder is on only inside the front's own functions, so no other code meets it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

from nbdl.base.context import local
from nbdl.base.interrupts import uninterrupted
from nbdl.core.deferred import compiler
from nbdl.mx._modes import modes

LONGEST_TAPE = 2000
MOST_MISSES = 16
"""Steps that found no program, less one for every so many that did. Beyond that, calls run one by one."""


class Native:
    """A function that is compiled, together with the rest of its step for as long as steps repeat."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        compiled: Any = compiler.wrap(function, False)
        compiled.history.name = name
        self.compiled, self.stats = compiled, compiled.stats
        self._function, self.misses = function, 0.0

    def __call__(self, *args: Any) -> Any:
        context = local.context
        if (
            engine.recorder is not None
            and context.recorder is not engine.recorder
            and engine.admits(modes.recording)
        ):
            return engine.join(self._function, *args)
        # The doctor ends a sampled step by what is on the thread's recorder, and would not see an open tape.
        sampled = context.journal is not None and context.journal.detailed
        if modes.recording and self.misses < MOST_MISSES and context.recorder is None and not sampled:
            with engine.lock:
                if engine.recorder is None and threading.current_thread() is threading.main_thread():
                    engine.owner, engine.context = self, context
                    engine.recorder = self.compiled._threads.recorder
                    return engine.join(self._function, *args)
        return self.compiled(*args)


class _Engine:
    recorder: Any = None
    """That of the open tape. Callers ask `admits` whenever there is one and it is not on."""
    owner: Any = None
    context: Any = None
    lock = threading.RLock()

    def admits(self, belongs: bool, arrays: Iterable[Any] = ()) -> bool:
        """Whether work that `belongs` to a step is to join the tape. If not, it can go ahead on `arrays`."""
        context, recorder = local.context, self.recorder
        if context is not self.context:
            if any(each is not None and not hasattr(each._tensor._data, "array") for each in arrays):
                self.settle()
            return False
        if belongs and context.recorder is None and recorder is not None:
            if len(recorder._forms) < LONGEST_TAPE:
                return True
            self.owner.misses = MOST_MISSES
        self.settle()
        return False

    def join(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        with self.lock:
            try:
                context.recorder = self.recorder
                return function(*args, **kwargs)
            finally:
                context.recorder = None

    @uninterrupted
    def settle(self) -> None:
        """Run the open tape, unless this is in the middle of joining it."""
        context = local.context
        with self.lock:
            recorder, owner, outer = self.recorder, self.owner, context.recorder
            if recorder is None or recorder is outer:
                return
            self.recorder = self.owner = None
            before = owner.stats.eager_runs
            try:
                context.recorder = None
                recorder.flush()
            finally:
                context.recorder = outer
            missed = owner.stats.eager_runs > before
            owner.misses = owner.misses + 1 if missed else max(owner.misses - 1 / MOST_MISSES, 0)

    def ready(self, array: Any) -> Any:
        """The array's tensor, whose values can be read."""
        if self.recorder is not None:
            self.admits(False, (array,))
        return array._tensor

    def waits(self) -> bool:
        """Whether this thread's backward pass or step is to join the tape."""
        if self.recorder is None or local.context.recorder is self.recorder:
            return False
        if local.context is not self.context:
            self.settle()
        return self.admits(True)


engine = _Engine()
