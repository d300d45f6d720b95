"""`nbdl.hybrid`: the recorder left on around code that nobody has wrapped."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

from nbdl.base.context import local
from nbdl.base.sites import RawSite, here
from nbdl.compiler import memoir
from nbdl.compiler.compiled import Compiled
from nbdl.compiler.handover import guard
from nbdl.compiler.history import History
from nbdl.compiler.looping import LoopRecorder
from nbdl.core.deferred import unrecorded
from nbdl.core.dispatch import submit

MOST_BLOCKS = 8
BRIEF_RUNS = 16
"""A block that is left after so few runs is probably inside its loop, and keeps its working memory."""


class _PerThread(threading.local):
    def __init__(self, history: History, later: Callable[..., Any]) -> None:
        self.recorder = LoopRecorder(history, later)
        self.entries: list[int | None] = []
        """For each `with` that is open, the native calls before it; None if another recorder was on."""


class Hybrid(ContextDecorator):
    """What `nbdl.hybrid()` gives. `stats` counts its runs and compilations."""

    def __init__(self) -> None:
        self.history = History("hybrid() block")
        self.stats = self.history.stats
        self._later = Compiled(submit)
        self._threads = _PerThread(self.history, self._later)
        memoir.claim(self._threads.recorder)

    def __enter__(self) -> Hybrid:
        context, mine = local.context, self._threads
        if context.recorder is not None:  # part of a compiled call or of a larger block
            mine.entries.append(None)
            return _open.block if isinstance(context.recorder, LoopRecorder) else self
        guard.open()
        mine.entries.append(self.stats.native_calls)
        context.recorder, _open.block = mine.recorder, self
        return self

    def __exit__(self, *_: object) -> None:
        context, recorder = local.context, self._threads.recorder
        before = self._threads.entries.pop()
        if before is None:
            self.flush()
            return
        try:
            if context.recorder is recorder:
                context.recorder = None
            recorder.cut()
        finally:
            guard.close()
            if self.stats.native_calls - before > BRIEF_RUNS:
                recorder.release_memory()

    def flush(self) -> None:
        """Run what this thread has recorded so far."""
        with unrecorded():
            pass

    def __repr__(self) -> str:
        return f"<hybrid() block: {self.stats}>"


class _Open(threading.local):
    block: Hybrid
    """The outermost one, while a thread is inside any."""


_open = _Open()
_blocks: dict[tuple[int, int], tuple[RawSite | None, Hybrid]] = {}
"""The latest, by the place of the call, so that a block that is entered once an epoch compiles once."""
_lock = threading.Lock()


def hybrid() -> Hybrid:
    """A context manager, or a decorator, under which a plain training loop runs as native code.

    Ops are recorded as under `compile`. They run together at the end of each optimizer step, when a value is
    read, and when the block is left. Those that keep coming in the same order are compiled.
    """
    site = here()
    key = (id(site[0]), site[1]) if site else (0, 0)
    with _lock:
        _blocks[key] = _blocks.pop(key) if key in _blocks else (site, Hybrid())
        block = _blocks[key][1]
        if len(_blocks) > MOST_BLOCKS:
            del _blocks[next(iter(_blocks))]
    return block
