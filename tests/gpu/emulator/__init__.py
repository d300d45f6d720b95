"""Running CUDA C on the CPU: g++ compiles the source that NVRTC gets, and `machine.cpp` plays the GPU."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
WATCHED = [
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
]
_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)')
_SHARED = re.compile(r"__shared__ __align__\(16\) char (\w+)\[(\d+)\];")
_CLOCK = re.compile(r'asm volatile\("mov.u64 %0, %%globaltimer;" : "=l"\((\w+)\)\);')
_lock = threading.RLock()


class Fault(AssertionError):
    """A kernel did what is an error, or undefined, on a GPU."""


class CompileError(Exception):
    pass


class settings:
    watched = True
    """Whether new modules have each access checked. Without that they run about twenty times as fast."""


def is_available():
    return shutil.which("g++") is not None


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="nbdl-emulator-")


def _build(text, options, needs=()):
    """Linking is a step of its own, which leaves the sanitizer's library out."""
    stem = Path(tempfile.mkdtemp(dir=_folder().name)) / "module"
    common = [
        "-std=c++17",
        "-fPIC",
        "-pipe",
        "-w",
        "-fno-exceptions",
        "-fno-strict-aliasing",
        "-ffp-contract=off",
    ]
    for command in (
        ["g++", *common, *options, "-x", "c++", "-c", "-", "-o", f"{stem}.o"],
        ["gcc", "-shared", f"{stem}.o", *needs, "-lm", "-o", f"{stem}.so"],
    ):
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise CompileError(done.stderr[:4000])
    return ctypes.CDLL(f"{stem}.so")


@functools.cache
def _machine():
    machine = _build((HERE / "machine.cpp").read_text(), ["-O2"])
    machine.emulated_launch.restype = ctypes.c_char_p
    machine.emulated_launch.argtypes = [
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_uint] * 2,
        ctypes.c_void_p,
        ctypes.c_uint,
    ]
    return machine


class Module:
    def __init__(self, source):
        self.names = _KERNEL.findall(source)
        source = _SHARED.sub(r"char* \1 = emulated_shared(\2);", source)
        source = _CLOCK.sub(r"\1 = emulated_clock();", source)
        text = "\n".join([(HERE / "cuda.h").read_text(), source, *(f"EXPORT({name})" for name in self.names)])
        with _lock:
            machine = _machine()
        options = ["-O0", *WATCHED] if settings.watched else ["-O1"]
        self._library = _build(text, options, [machine._name])

    def sizes(self, name):
        """Of the kernel's parameters, in bytes."""
        function = self._library[f"sizes_{name}"]
        function.restype = ctypes.POINTER(ctypes.c_uint)
        return list(iter(iter(function()).__next__, 0))

    def launch(self, name, blocks, threads, parameters, regions):
        """`parameters` are bytes. `regions` are the sorted starts and ends of all that it may touch."""
        buffers = [ctypes.create_string_buffer(each, len(each)) for each in parameters]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        regions = np.asarray(regions, np.uint64)
        with _lock:
            fault = _machine().emulated_launch(
                self._library[f"run_{name}"], pointers, blocks, threads, regions.ctypes.data, len(regions)
            )
        if fault:
            raise Fault(f"{name}: {fault.decode()}")
