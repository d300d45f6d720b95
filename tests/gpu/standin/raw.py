"""`cupy.RawModule` and graphs. A launch runs the kernel's own source in the emulator."""

import numpy as np
import pytest

from tests.gpu import emulator
from tests.gpu.standin import memory
from tests.gpu.standin.arrays import ndarray
from tests.gpu.standin.machine import machine

__all__ = ["RawModule"]


class CompileException(Exception):
    pass


def _parameter(value):
    if isinstance(value, ndarray):
        return np.uint64(value.data.ptr).tobytes()
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value.")
    assert isinstance(value, np.ndarray | np.generic), "a Python number would be passed as 64 bits, unchecked"
    return value.tobytes()


class RawKernel:
    def __init__(self, module, name):
        self._module, self._name, self._sizes = module, name, module.sizes(name)
        assert sum(self._sizes) <= 4096, "a kernel's parameters take more than 4 KB"

    def __call__(self, grid, block, args):
        (blocks,), (threads,), parameters = grid, block, list(map(_parameter, args))
        assert 0 < blocks < 2**31 and 0 < threads <= 1024, "CUDA_ERROR_INVALID_VALUE"
        assert list(map(len, parameters)) == self._sizes, "the arguments do not fit the kernel's parameters"
        launch = self._module, self._name, blocks, threads, parameters
        if machine.current.captured is not None:
            machine.current.captured.append(launch)
        else:
            machine.counts["launches"] += 1
            _run([launch])


def _run(launches):
    regions = memory.reachable()
    for module, *launch in launches:
        machine.counts["generated kernels"] += 1
        module.launch(*launch, regions)


class RawModule:
    def __init__(self, *, code=None, options=()):
        assert isinstance(code, str) and isinstance(options, tuple)
        self._code, self._module = code, None

    def get_function(self, name):
        machine.refuse_in_capture("loading a module")
        if not emulator.is_available():
            pytest.skip("the emulator needs g++")
        try:
            self._module = self._module or emulator.Module(self._code)
        except emulator.CompileError as failure:
            raise CompileException(str(failure)) from None
        return RawKernel(self._module, name)


class Graph:
    """It holds the launches' parameters as they were, and keeps no memory alive."""

    def __init__(self, launches):
        self._launches, self._device = launches, machine.current.device

    def launch(self, stream=None):
        assert stream is None and self._device == machine.current.device, "cudaErrorInvalidValue"
        machine.refuse_in_capture("launching a graph")
        machine.counts.update(launches=1, graphs=1)
        _run(self._launches)
