"""Making Ctrl-C wait for the end of work that must not be left half done.

Nothing is paid until an interrupt comes. Such work is only marked, and the handler looks for the marks on the
stack. Changing the handler around each piece would cost two system calls, and could not protect the start of
an `__exit__`, where Python looks for signals before the first line runs.
"""

from __future__ import annotations

import _thread
import _weakrefset
import contextlib
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

from nbdl.base.sites import own_files

T = TypeVar("T")

PATIENCE = 2.0
"""Seconds. A further interrupt after that long is raised wherever it lands, so that nothing can hang."""

_uninterrupted: set[CodeType] = set()
_abandonable: set[CodeType] = set()
_PYTHONS_OWN = signal.default_int_handler
_CALLBACK_FILES = weakref.__file__, _weakrefset.__file__


def uninterrupted(thing: T) -> T:
    """Mark a function, or each method of a class: an interrupt waits until it has returned."""
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    _uninterrupted.update(each.__code__ for each in members if isinstance(each, FunctionType))
    return thing


def abandonable(function: T) -> T:
    """Mark slow work that an interrupt ends, whoever has called it. That caller has to `postpone` it."""
    _abandonable.add(function.__code__)  # type: ignore[attr-defined]
    return function


def _holds(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in ("__enter__", "__exit__"):
        if code.co_filename == contextlib.__file__:
            code = getattr(getattr(frame.f_locals.get("self"), "gen", None), "gi_code", code)
        return own_files[code.co_filename] and code.co_filename != contextlib.__file__
    if code.co_name == "<module>":  # half an import would have declared some of its ops
        return own_files[code.co_filename] and frame.f_globals.get("__name__") != "__main__"
    # Python ignores what a finalizer raises, so there the interrupt would be lost.
    finalizes = code.co_name == "__del__" or code.co_filename in _CALLBACK_FILES
    return finalizes or code.co_qualname == "_get_module_lock.<locals>.cb" or code in _uninterrupted


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _holder(frame: FrameType | None) -> FrameType | None:
    frames = takewhile(lambda each: each.f_code not in _abandonable, _outwards(frame))
    return next(filter(_holds, reversed(list(frames))), None)


class _Resend:
    """`_Resend()[number]` sends a signal. After a call, Python would at once handle it in the sender."""

    __getitem__: Callable[..., None] = _thread.interrupt_main


class _Waiting:
    """An interrupt that waits. It is the thread's profile function, and so sees its frame return."""

    def __init__(self, frame: FrameType) -> None:
        self._frame: FrameType | None = frame
        self._profiler: Any = sys.getprofile()
        self.since = time.monotonic()

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        ends = event == "return" and frame is self._frame
        if ends and frame.f_code.co_name == "__init__":  # a `with` may be about to enter what it made
            self._frame = None
        elif ends or self._frame is None or (event == "call" and frame.f_code in _abandonable):
            self.end()
            _Resend()[signal.SIGINT]

    def end(self) -> None:
        sys.setprofile(self._profiler if callable(self._profiler) else None)
        if not callable(self._profiler) and hasattr(self._profiler, "enable"):  # cProfile, before 3.12
            self._profiler.enable()


def _handle(number: int, frame: FrameType | None) -> None:
    if isinstance(waiting := sys.getprofile(), _Waiting):
        if time.monotonic() - waiting.since < PATIENCE:
            return
        waiting.end()
    elif any(each.f_code in (_handle.__code__, _Waiting.__call__.__code__) for each in _outwards(frame)):
        return  # a launcher has passed on the terminal's signal, so it came twice
    elif (holder := _holder(frame)) is not None:
        return sys.setprofile(_Waiting(holder))
    raise KeyboardInterrupt


def is_waiting() -> bool:
    """For uninterrupted work that has earlier places to stop."""
    return isinstance(sys.getprofile(), _Waiting)


def postpone() -> bool:
    """Have a caught interrupt come again after the marked work. If this is False, it has to be raised."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = is_main and signal.getsignal(signal.SIGINT) is _handle
    if ours and not is_waiting() and (holder := _holder(sys._getframe(1))) is not None:
        sys.setprofile(_Waiting(holder))
    return is_waiting()


def install() -> None:
    """Take the place of Python's own handler. One of anyone else's is left alone."""
    if signal.getsignal(signal.SIGINT) is _PYTHONS_OWN:
        with contextlib.suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGINT, _handle)
            # asyncio and trio go by this name to see whether they may put in their own, and to put it back.
            signal.default_int_handler = _handle  # type: ignore[assignment]
