"""A worker's watch on whether it has its core to itself.

One that is put off its core in the middle of a task holds up the caller for a whole time slice, so sharing a
core is worse than having no worker. It compares the time that passes with the time that it gets, and if it
keeps losing some it stays away for a while, and the others take its tasks. It does the same if it keeps
taking the caller's own core.

First it tries another core. In a virtual machine Linux often wakes a thread beside the caller although a
core is idle, and the worker would go away again each time before it was moved.
"""

from __future__ import annotations

import ctypes
import sys
import time
from collections.abc import Callable

from nbdl.compiler.cpu import jit
from nbdl.compiler.cpu.ir import Function, Int

# In microseconds.
INTERVAL = 1_000
"""Between two looks at the thread's own clock, which takes a system call."""
SLICE = 3_000
"""The most that one loss counts, so that a process that was merely stopped does not seem crowded."""
MOST_LOST = 8_000
"""Every microsecond that the worker does get makes up for a quarter of a lost one."""
SHORTEST_ABSENCE, LONGEST_ABSENCE = 25_000, 400_000

_WALL_CLOCK, _THREAD_CLOCK = (
    getattr(time, f"CLOCK_{name}", -1) for name in ("MONOTONIC", "THREAD_CPUTIME_ID")
)
_HAS_CLOCKS = _THREAD_CLOCK != -1 and sys.maxsize > 2**32
_CAN_MOVE = sys.platform == "linux" and _HAS_CLOCKS and hasattr(ctypes.pythonapi, "sched_getcpu")
_MASK_WORDS = 16
_PASSED, _USED, _LOST, _ABSENCE = range(4)


def core(f: Function) -> Int:
    """The one that this thread runs on, or -1."""
    if not _CAN_MOVE:
        return -1
    return f.let(f"sext i32 {f.let('call i32 ' + jit.python_function('sched_getcpu') + '()')} to i64")


class Watch:
    """Writes the watch into a worker's function. It does nothing on a system without a thread's clock."""

    def __init__(self, f: Function, callers_core: Callable[[], Int]) -> None:
        self._f, self._state, self._time = f, f.let("alloca i64, i32 4"), f.let("alloca i64, i32 2")
        self._callers_core, self._mask = callers_core, f.let(f"alloca i64, i32 {_MASK_WORDS}")
        f.put(self._state, _LOST, 0)
        f.put(self._state, _ABSENCE, SHORTEST_ABSENCE)
        self.restart()

    def _now(self, clock: int) -> Int:
        f = self._f
        f.let(f"call i32 {jit.python_function('clock_gettime')}(i32 {clock}, ptr {self._time})")
        return f.add(f.mul(f.get(self._time), 1_000_000), f.div(f.get(self._time, 1), 1_000))

    def _affinity(self, verb: str) -> str:
        function = jit.python_function(f"sched_{verb}affinity")
        return self._f.let(f"call i32 {function}(i32 0, i64 {8 * _MASK_WORDS}, ptr {self._mask})")

    def _step_aside(self) -> None:
        """Forbids itself the caller's core for a moment, which the system refuses if it has no other."""
        f = self._f
        here = core(f)
        with (
            f.when(f.test("eq", here, self._callers_core())),
            f.when(f.test("ult", here, 64 * _MASK_WORDS)),
            f.when(f.let(f"icmp eq i32 {self._affinity('get')}, 0")),
        ):
            word = f.at(self._mask, f.div(here, 64))
            allowed, bit = f.get(word), f.let(f"shl i64 1, {f.mod(here, 64)}")
            for cores in (f.let(f"xor i64 {allowed}, {bit}"), allowed):
                f.put(word, 0, cores)
                self._affinity("set")

    def restart(self) -> None:
        """The time since the last look was spent asleep."""
        if _CAN_MOVE:
            self._step_aside()
        if _HAS_CLOCKS:
            self._f.put(self._state, _PASSED, self._now(_WALL_CLOCK))
            self._f.put(self._state, _USED, self._now(_THREAD_CLOCK))

    def blame(self) -> None:
        """The caller has been kept from running, probably by this worker. That counts as a slice lost."""
        if _HAS_CLOCKS:
            self._f.put(self._state, _PASSED, self._f.sub(self._f.get(self._state, _PASSED), SLICE))

    def look(self, stay_away: Callable[[Int], None]) -> None:
        if not _HAS_CLOCKS:
            return
        f, state = self._f, self._state
        passed = f.sub(self._now(_WALL_CLOCK), f.get(state, _PASSED))
        with f.when(f.test("sgt", passed, INTERVAL)):
            used = f.sub(self._now(_THREAD_CLOCK), f.get(state, _USED))
            loss = f.least(f.sub(passed, used), f.most(used, SLICE))
            lost = f.most(f.sub(f.add(f.get(state, _LOST), loss), f.div(used, 4)), 0)
            # On its return it is on probation: the next loss sends it away again, for longer.
            f.put(state, _LOST, f.least(lost, MOST_LOST))
            absence = f.pick(f.test("eq", lost, 0), SHORTEST_ABSENCE, f.get(state, _ABSENCE))
            f.put(state, _ABSENCE, absence)
            with f.when(f.test("sgt", lost, MOST_LOST)):
                stay_away(absence)
                f.put(state, _ABSENCE, f.least(f.mul(absence, 2), LONGEST_ABSENCE))
            self.restart()
