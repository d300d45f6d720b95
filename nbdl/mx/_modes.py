"""What each thread is doing, in MXNet's terms."""

from __future__ import annotations

import threading
from typing import Any


class _Modes(threading.local):
    recording = False
    training = False
    last_pass: Any = None
    array_class: type | None = None
    """After `npx.set_np()`: the class of the arrays that parameters and data loaders give."""


modes = _Modes()


class Mode:
    """Sets recording and training inside a `with` block. None leaves one as it is."""

    __slots__ = ("_outer", "_wanted")

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._wanted = recording, training

    def __enter__(self) -> None:
        self._outer = modes.recording, modes.training
        recording, training = self._wanted
        if recording is not None:
            modes.recording = recording
        if training is not None:
            modes.training = training

    def __exit__(self, *_: object) -> None:
        modes.recording, modes.training = self._outer
