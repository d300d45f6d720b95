"""Holding SIGTERM back until a run can save."""

from __future__ import annotations

import signal
import threading
from typing import Any

from nbdl.base.interrupts import uninterrupted
from nbdl.distributed._job import Stopped


class Termination:
    def __init__(self) -> None:
        self.asked = self._stopping = False
        self._earlier: Any = None

    @uninterrupted
    def hold(self) -> None:
        if (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) is not None
        ):
            self._earlier = signal.signal(signal.SIGTERM, self._note)

    def _note(self, number: int, frame: Any) -> None:
        self.asked = True

    def stop(self) -> None:
        self._stopping = True
        raise Stopped(128 + signal.SIGTERM)

    def release(self) -> None:
        """A signal that the run has not acted on goes to whoever would have had it."""
        earlier, asked, stopping = self._earlier, self.asked, self._stopping
        self._earlier, self.asked, self._stopping = None, False, False
        if earlier is None or threading.current_thread() is not threading.main_thread():
            return
        signal.signal(signal.SIGTERM, earlier)
        if asked and (not stopping or callable(earlier)):
            signal.raise_signal(signal.SIGTERM)
