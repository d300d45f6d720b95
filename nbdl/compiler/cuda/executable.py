"""A script on one GPU: its kernels, the table of their arguments, and the graphs that replay them."""

from __future__ import annotations

import itertools
import operator
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.compiler.cuda import modules
from nbdl.compiler.cuda.body import THREADS, ceiling
from nbdl.compiler.cuda.host import HostStep, Stopped
from nbdl.compiler.cuda.launches import binder
from nbdl.compiler.cuda.script import HostCall, Script
from nbdl.compiler.fusion import Kernel
from nbdl.core import placing
from nbdl.ops.spec import INT64

_WORD = np.dtype("uint64")
_STATE_WORDS = 2
_FEW_WORDS, _MOST_WORDS = 64, 480
"""In one launch of the binder. A kernel's parameters may take 4 KB."""

Step = Callable[[], Any]


def _graph_of(launches: Sequence[Step]) -> Any:
    """Nothing runs, so the stream needs no order with the user's. The default one cannot be captured."""
    with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = stream.end_capture()
    return graph


class Executable:
    """It is made and called with its GPU as the current one.

    Its table holds, in 64-bit words: the `State`, each array's address, the values of small inputs from the
    host, the kernels' arguments, two totals of time for each call, and the counters. A run sends the first
    three, where they have changed.
    """

    def __init__(self, script: Script, arrays: int, inline: int, index: int) -> None:
        """`arrays` counts the inputs and the outputs, and `inline` is the bytes that come from the host."""
        cupy, self._calls = gpu.cupy, script.calls
        self._inline_at = _STATE_WORDS + arrays + 3
        head = self._inline_at + ceiling(inline, 8)
        self._chunk = _FEW_WORDS if head <= _FEW_WORDS else _MOST_WORDS
        self._arguments_at = self._chunk * ceiling(head, self._chunk)
        self._times_at = self._arguments_at + len(script.arguments)
        counters_at = self._times_at + 2 * len(self._calls)

        launched = {i: call for i, call in enumerate(self._calls) if not isinstance(call, HostCall)}
        kernels = modules.load(
            [binder(self._chunk), *(call.launch.source for call in launched.values())], index
        )
        self._binder, self._words = (
            kernels[binder(self._chunk).name],
            np.dtype([("at", _WORD, (self._chunk,))]),
        )
        self._table = placing.kernels().backend.filled(0, (counters_at + ceiling(script.counters, 2),), _WORD)
        pairs = [(_STATE_WORDS + array, offset) for array, offset in script.arguments]
        self._pairs = gpu.upload(np.array(pairs or [(0, 0)], np.int64), index)
        self.inline_address = self._address(self._inline_at)

        self._last_check = max((i for i, call in launched.items() if call.checks), default=-1)
        self._checked: Any = None
        self._alarm: Any = (0,)
        alarm_address = 0
        if self._last_check >= 0:
            # With unified addressing, a kernel reaches pinned memory at the host's own address.
            alarm = gpu.pinned_empty((1,), INT64)
            self._alarm, alarm_address = alarm.data, alarm.ctypes.data
            self._alarm[0] = 0
            self._checked = cupy.cuda.Event(disable_timing=True)
        self._pack = partial(struct.Struct(f"{self._inline_at}Q").pack, 0, alarm_address)
        self._counters = self._address(counters_at)
        self._sent, self._stream = b"", cupy.cuda.get_current_stream()

        self._addresses: list[int] = []
        """Those of this run, for the steps on the host."""
        self._steps: list[Any] = [
            HostStep(call, self._addresses, self._alarm, index)
            if isinstance(call, HostCall)
            else partial(
                kernels[call.launch.source.name],
                (call.launch.blocks,),
                (THREADS,),
                tuple(
                    np.uint64(self._address(at))
                    for at in (self._arguments_at + call.first, 0, self._times_at + 2 * i)
                ),
            )
            for i, call in enumerate(self._calls)
        ]
        self._has_host_steps = len(launched) < len(self._calls)
        self._committing = min((i for i, call in launched.items() if call.commits), default=len(self._calls))
        self.captured = self._committed = self._unheard = False
        self._arrange()

    def _address(self, word: int) -> int:
        return self._table.data.ptr + 8 * word

    def _segments(self) -> Iterator[list[int]]:
        """The calls' numbers, in runs that can be a graph. One ends at the last check."""

        def key(i: int) -> Any:
            return i if isinstance(self._calls[i], HostCall) else (i <= self._last_check,)

        return (list(numbers) for _, numbers in itertools.groupby(range(len(self._calls)), key))

    def _arrange(self) -> None:
        trials: list[Step] = []
        commits: list[Step] = []
        for numbers in self._segments():
            steps = [self._steps[number] for number in numbers]
            if self.captured and len(steps) > 1:
                steps = [_graph_of(steps).launch]
            if numbers[-1] == self._last_check:
                steps.append(self._checked.record)
            (trials if numbers[-1] < self._committing else commits).extend(steps)
        self._trials, self._commits = trials, commits

    def capture(self) -> None:
        """From now on each run of kernels is one launch, of a CUDA graph."""
        self.captured = True
        self._arrange()

    def _bind(self, head: bytes) -> None:
        size, sent, self._sent = 8 * self._chunk, self._sent, b""
        starts = [at for at in range(0, len(head), size) if head[at : at + size] != sent[at : at + size]]
        moved = head[: 8 * self._inline_at] != sent[: 8 * self._inline_at]
        arguments = np.uint64(self._address(self._arguments_at))
        for at in starts:
            words = np.frombuffer(head[at : at + size].ljust(size, b"\0"), self._words)
            total = np.uint32(self._times_at - self._arguments_at if moved and at == starts[-1] else 0)
            self._binder(
                (1,), (THREADS,), (words, self._table, np.uint32(at // 8), self._pairs, arguments, total)
            )
        self._sent = head

    def call(self, addresses: list[int], inline: bytes) -> bool:
        """Start a run on the inputs, outputs and arena at `addresses`. False if it stops, changing no input.

        It waits for the checks and no further, so the GPU has work while the host prepares the next run.
        """
        self._committed, self._unheard = False, self._checked is not None
        stream = gpu.cupy.cuda.get_current_stream()
        if stream.ptr != self._stream.ptr:  # the last run may still be reading the table
            stream.wait_event(self._stream.record())
            self._stream = stream
        if self._alarm[0]:
            stream.synchronize()  # an interrupted run may have checks to come
            self._sent = b""  # sending the `State` again clears the flag on the device
            self._alarm[0] = 0
        head = self._pack(*addresses, self._counters, 0) + inline
        if head != self._sent:
            self._bind(head)
        if self._has_host_steps:
            self._addresses[:] = *addresses, self._counters, 0
        try:
            for step in self._trials:
                step()
        except Stopped:
            return False
        launching = map(operator.call, self._commits)
        self._committed = True
        deque(launching, 0)  # it is all C, so Ctrl-C cannot come between these
        return self._passed()

    def _passed(self) -> bool:
        if self._unheard:
            self._checked.synchronize()
            self._unheard = False
        return not self._alarm[0]

    def take_finished(self) -> bool:
        """Whether a run has been started in full, and has passed its checks, since this was last asked."""
        committed, self._committed = self._committed, False
        return committed and self._passed()

    def timings(self) -> list[tuple[Kernel, float]]:
        """Each run of a kernel within the program, with its seconds over all runs of the program so far."""
        times = gpu.download(self._table[self._times_at : self._times_at + 2 * len(self._calls)]).tolist()
        found = []
        for numbers in self._segments():
            for i in numbers:
                if isinstance(call := self._calls[i], HostCall):
                    found.append((call.kernel, self._steps[i].seconds()))
                    continue
                # Within a graph a launch lasts until the next one starts.
                spent = (times[2 * i + 1 + (i != numbers[-1])] - times[2 * i]) % 2**64
                seconds = spent * 1e-9 if spent < 2**63 else 0.0
                found += [(kernel, share * seconds) for kernel, share in call.launch.shares.items()]
        return found
