"""Holding Python's cycle collector back while a long tape is recorded.

Such a tape's objects live long enough to count as old, so every few steps the collector would search the
whole process, which takes longer than the steps. They form no cycles, and all go when the step ends.
"""

from __future__ import annotations

import gc
import os

MANY_OPS = 256

_holders: set[int] = set()


def hold(holder: object) -> None:
    if gc.isenabled():  # or it is not this holder's to turn on again
        _holders.add(id(holder))
        gc.disable()


def release(holder: object) -> None:
    if id(holder) in _holders:
        gc.enable()
        _holders.discard(id(holder))


def _in_a_child() -> None:
    if _holders:
        _holders.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_a_child)
