"""`cupy.cuda`: devices, streams and events. All work is done at once, but for copies to the host."""

import itertools
import time

from tests.gpu.standin import memory, raw
from tests.gpu.standin.machine import machine
from tests.gpu.standin.memory import MemoryPointer, UnownedMemory, alloc_pinned_memory

__all__ = [
    "Device",
    "Event",
    "MemoryHook",
    "MemoryPointer",
    "Stream",
    "UnownedMemory",
    "alloc_pinned_memory",
    "get_current_stream",
    "get_elapsed_time",
]  # fmt: skip


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA's error {status}")
        self.status = status


def getDeviceCount():
    if not machine.gpus:
        raise CUDARuntimeError(100)
    return machine.gpus


def setDevice(device):
    if not 0 <= device < machine.gpus:
        raise CUDARuntimeError(101)
    machine.current.device = device


def getDeviceProperties(device):
    assert 0 <= device < machine.gpus
    major, minor = divmod(int(machine.capability), 10)
    return {
        "name": b"Stand-in",
        "major": major,
        "minor": minor,
        "totalGlobalMem": 16 << 30,
        "multiProcessorCount": 4,
    }


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id, self._outer = machine.current.device if device is None else device, []

    def __enter__(self):
        self._outer.append(machine.current.device)
        setDevice(self.id)
        return self

    def __exit__(self, *args):
        setDevice(self._outer.pop())

    def synchronize(self):
        machine.wait()

    compute_capability = property(lambda self: machine.capability)
    mem_info = property(lambda self: ((16 << 30) - machine.used[self.id], 16 << 30))


class MemoryHook:
    def __enter__(self):
        machine.hooks.append(self)
        return self


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device, self._timed, self._time = machine.current.device, not disable_timing, None
        self._asked, self._after = 0, []

    def record(self, stream=None):
        machine.refuse_in_capture("an event for the host")
        stream = stream or get_current_stream()
        assert stream._device() == self._device == machine.current.device, "cudaErrorInvalidResourceHandle"
        self._time, self._after = time.perf_counter(), list(machine.in_flight)

    def synchronize(self):
        machine.wait()

    @property
    def done(self):
        """A GPU gets there in the end: here, once it has been asked twice."""
        self._asked += 1
        while self._asked > 2 and machine.in_flight and machine.in_flight[0] in self._after:
            machine.in_flight.pop(0)()
        return not any(each in machine.in_flight for each in self._after)


def get_elapsed_time(start_event, end_event):
    if not all(each._timed and each._time for each in (start_event, end_event)):
        raise CUDARuntimeError(400)
    return (end_event._time - start_event._time) * 1000


class Stream:
    _pointers = itertools.count(16, 16)

    def __init__(self, null=False, non_blocking=False, *, priority=None):
        self.ptr, self.device_id = (0, -1) if null else (next(self._pointers), machine.current.device)

    def _device(self):
        """The null stream is that of whichever GPU is current."""
        return machine.current.device if self.device_id < 0 else self.device_id

    def _stack(self):
        if self._device() != machine.current.device:
            raise RuntimeError(f"This stream was not created on device {machine.current.device}")
        return machine.current.streams.setdefault(machine.current.device, [Stream.null])

    def __enter__(self):
        self._stack().append(self)
        return self

    def __exit__(self, *args):
        self._stack().pop()

    def use(self):
        self._stack()[-1] = self
        return self

    def synchronize(self):
        machine.wait()

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        machine.refuse_in_capture("another capture")
        assert self is get_current_stream(), "launches would go to another stream, and run"
        machine.current.captured = []

    def end_capture(self):
        launches, machine.current.captured = machine.current.captured, None
        if launches is None:
            raise CUDARuntimeError(401)
        return raw.Graph(launches)

    def wait_event(self, event):
        machine.counts["orderings"] += 1

    done = property(lambda self: not machine.in_flight)


Stream.null = Stream(null=True)


def get_current_stream():
    return Stream.null._stack()[-1]


SUBMODULES = {
    "runtime": {
        "CUDARuntimeError": CUDARuntimeError,
        "getDeviceCount": getDeviceCount,
        "getDevice": lambda: machine.current.device,
        "setDevice": setDevice,
        "getDeviceProperties": getDeviceProperties,
        "driverGetVersion": lambda: 13000,
        "runtimeGetVersion": lambda: 13000,
        "CUDA_R_32F": 0,
        "CUDA_R_64F": 1,
        "CUDA_R_16F": 2,
        "CUDA_R_16BF": 14,
    },
    "compiler": {"CompileException": raw.CompileException},
    "nvrtc": {"getVersion": lambda: (13, 0)},
    "device": {"get_cublas_handle": lambda: 1 + machine.current.device},
    "memory": {"OutOfMemoryError": memory.OutOfMemoryError},
    "pinned_memory": {
        "is_memory_pinned": memory.is_memory_pinned,
        "_add_to_watch_list": lambda event, obj: None,
    },
}
