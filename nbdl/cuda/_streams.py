"""Streams and events. Work that has only been recorded is launched before any of these looks at a stream."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from nbdl.base import devices, gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core.deferred import refuse_replay
from nbdl.cuda._devices import index_of


def _launch_recorded() -> None:
    refuse_replay("it uses a CUDA stream or event")
    if (recorder := local.context.recorder) is not None:
        recorder.flush()


def synchronize(device: Any = None) -> None:
    """Wait for all of a GPU's work."""
    index = index_of("cuda.synchronize", device)
    _launch_recorded()
    gpu.cupy.cuda.Device(index).synchronize()


class Stream:
    """A queue of work on one GPU, which runs beside other streams'. Inside `with` it is the current one."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = devices.cuda(index_of("cuda.Stream", device))
        with gpu.on(self.device.index):
            self._stream = gpu.cupy.cuda.Stream(non_blocking=True, priority=priority)

    @classmethod
    def _of(cls, index: int, stream: Any) -> Stream:
        made = object.__new__(cls)
        made.device, made._stream = devices.cuda(index), stream
        return made

    @property
    def cuda_stream(self) -> int:
        return self._stream.ptr

    def _ready(self) -> contextlib.AbstractContextManager[Any]:
        """CUDA takes the null stream to be the current GPU's."""
        _launch_recorded()
        return gpu.on(self.device.index)

    def synchronize(self) -> None:
        with self._ready():
            self._stream.synchronize()

    def query(self) -> bool:
        with self._ready():
            return self._stream.done

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        if event._event is not None:
            with self._ready():
                self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        entered = stream(self)
        entered.__enter__()
        vars(self).setdefault("_entered", []).append(entered)
        return self

    def __exit__(self, *exception: Any) -> None:
        vars(self)["_entered"].pop().__exit__(None, None, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (
            other.device,
            other.cuda_stream,
        )

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


def current_stream(device: Any = None) -> Stream:
    with gpu.on(index := index_of("cuda.current_stream", device)):
        return Stream._of(index, gpu.cupy.cuda.get_current_stream())


def default_stream(device: Any = None) -> Stream:
    return Stream._of(index_of("cuda.default_stream", device), gpu.cupy.cuda.Stream.null)


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Inside, work goes to this stream, and its GPU is the current one. None changes nothing."""
    if stream is None:
        yield
        return
    with stream._ready(), stream._stream:
        try:
            yield
        finally:
            _launch_recorded()


class Event:
    """A point in a stream's work. It belongs to the GPU on which it is first recorded."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        devices.need_gpu("cuda.Event")
        self._timed, self._blocking = enable_timing, blocking
        self._event: Any = None
        self.device: devices.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        if self.device not in (None, stream.device):
            raise error(RuntimeError, f"an event of {self.device} cannot be recorded on {stream.device}")
        with stream._ready():
            if self._event is None:
                self._event = gpu.cupy.cuda.Event(block=self._blocking, disable_timing=not self._timed)
            self._event.record(stream._stream)
        self.device = stream.device

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        return self._event is None or self._event.done

    def synchronize(self) -> None:
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds. It waits for both events."""
        for each in self, end_event:
            if not each._timed or each._event is None:
                fix = "make both with enable_timing=True, and record them"
                raise error(ValueError, "elapsed_time: an event has no time", fix)
            each.synchronize()
        return gpu.cupy.cuda.get_elapsed_time(self._event, end_event._event)
