"""A tape as CUDA kernels, with the arrays that a run needs. It serves as a `compiler.program.Program`."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from sys import getrefcount
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbdl.base import gpu
from nbdl.base.settings import settings
from nbdl.compiler import fusion
from nbdl.compiler.cuda import host, script
from nbdl.compiler.cuda.body import ceiling
from nbdl.compiler.cuda.executable import Executable
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Graph, Role, Unsupported
from nbdl.compiler.overlap import Overlaps
from nbdl.compiler.tape import Step
from nbdl.core import placing
from nbdl.ops import arrays, views
from nbdl.ops.spec import Shape, Spec

MOST_INLINE = 256
"""Bytes of an input on the host that travel with a launch, as a learning rate or a dropout's key does."""
MOST_FROM_HOST = 1 << 20
"""Bytes. A little work on the CPU's tensors is done by the GPU, so that the tape stays one program."""


class _Output:
    """An array for one result, which serves again if nothing refers to it or to its memory any more."""

    __slots__ = ("address", "array", "dtype", "memory", "pointer", "shape", "unused")

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.forget()

    def forget(self) -> None:
        self.array: Any = None
        self.pointer: Any = None
        self.memory: Any = None
        self.unused = self.address = -1

    def renew(self) -> None:
        self.forget()
        self.array = gpu.cupy.empty(self.shape, self.dtype)
        # A view shares the array's pointer, or has one of its own into the same memory.
        self.pointer, self.memory, self.address = self.array.data, self.array.data.mem, self.array.data.ptr
        self.unused = getrefcount(self.array) + getrefcount(self.pointer) + getrefcount(self.memory)


def _flat(array: np.ndarray, spec: Spec) -> np.ndarray:
    """All the memory from a host array's first element to its last."""
    return as_strided(array, (spec.extent,), (array.itemsize,))


class _Overlaps(Overlaps):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._cleared = [-1] * len(graph.inputs)
        self._written: list[tuple[int, int, int]] = []

    @staticmethod
    def address(array: Any) -> int:
        return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

    def copy(self, array: Any, size: int) -> Any:
        if isinstance(array, np.ndarray):
            flat = as_strided(array, (size // array.itemsize,), (array.itemsize,)).copy()
            return as_strided(flat, array.shape, array.strides)
        return host.view(array.data.ptr, Spec((size,), np.dtype("uint8"), (1,)), array.data.device_id).copy()

    def are_separate(self, starts: list[int]) -> bool:
        """Whether no input that is written overlaps another. Only those that moved are tested again."""
        sizes, moved = self._sizes, list(compress(count(), map(ne, starts, self._cleared)))
        if not self._first_writes.keys().isdisjoint(moved):
            self._written = sorted((starts[i], starts[i] + sizes[i], i) for i in self._first_writes)
            moved, self._cleared = list(range(len(starts))), [-1] * len(starts)
        for i in moved:
            at = bisect.bisect_left(self._written, (starts[i] + sizes[i],))
            # Written ones are tested too, and unless they overlap they end in the order that they start.
            for _, end, other in self._written[max(at - 2, 0) : at]:
                if end > starts[i] and other != i and sizes[i]:
                    return False
        self._cleared = starts
        return True


class Program:
    library = "CuPy"

    def __init__(
        self,
        steps: Sequence[Step],
        inputs: list[Spec],
        wanted: Sequence[int],
        workspace: Any,
        index: int,
        host_inputs: Sequence[bool],
        host_results: Sequence[bool],
    ) -> None:
        """It runs on GPU `index`. The last two say which of the inputs and wanted results are on the CPU."""
        graph = script.trace(steps, inputs, wanted)
        self.kernels = fusion.fuse(graph)
        self.written = graph.written
        self.eager_ops = [node.op.name for node in graph.nodes if node.role is Role.FOREIGN]
        self.overlapped = False
        """Whether the last run that stopped did so because an input that it writes overlaps another."""
        self._index, self._specs, self._workspace = index, inputs, workspace
        self._outputs = [_Output(shape, node.dtype) for node, shape in graph.outputs]
        self._overlaps = _Overlaps(graph)

        self._inline: list[tuple[int, int, int]] = []
        """Each input that travels with the launch: its number, its place in bytes, and its room."""
        self._uploaded: list[int] = []
        size = 0
        for i in compress(count(), host_inputs):
            room = 8 * ceiling(inputs[i].size * inputs[i].dtype.itemsize, 8)
            if inputs[i].is_dense and room <= MOST_INLINE and i not in self.written:
                self._inline.append((i, size, room))
                size += room
            else:
                self._uploaded.append(i)
        self._on_host = {
            i for (i, _), there in zip(graph.results, host_results, strict=True) if there and i >= 0
        }
        carried = [inputs[i] for i in self._uploaded]
        carried += [graph.outputs[i][0].whole.spec for i in self._on_host]
        if sum(spec.extent * spec.dtype.itemsize for spec in carried) > MOST_FROM_HOST:
            raise Unsupported("it works on large tensors on the CPU as well as on a GPU")
        self._host_inputs = host_inputs
        self._writes_host = not self.written.keys().isdisjoint(self._uploaded)
        plain = not self._on_host and graph.results == [(i, ()) for i in range(len(graph.outputs))]
        self._results = None if plain else graph.results
        self._copies: dict[int, Any] = {}
        """The uploaded inputs of a run whose writes have yet to come back."""

        self._graph, self._inline_size, self._runs = graph, size, 0
        with gpu.on(index):
            placing.allocating(index, self._build)

    def _build(self) -> None:
        planned, count = script.Script(self._graph, self.kernels), len(self._specs) + len(self._outputs)
        self._executable = Executable(planned, count, self._inline_size, self._index)
        self._arena_size, self._deterministic = planned.arena_size, settings.deterministic

    def take_finished(self) -> bool:
        return self._executable.take_finished()

    def timings(self) -> list[tuple[Kernel, float]]:
        with gpu.on(self._index):
            return self._executable.timings()

    def is_view_of_input(self, position: int) -> bool:
        return self._results is not None and self._results[position].array < 0

    def run(self, inputs: list[Any]) -> list[Any] | None:
        """The wanted arrays, or None if the program stopped before changing anything."""
        with gpu.on(self._index):
            return placing.allocating(self._index, self._run, inputs)

    def _run(self, inputs: list[Any]) -> list[Any] | None:
        if self._deterministic is not settings.deterministic:
            self._build()
        workspace, places = self._workspace, []
        if workspace.latest is not self._outputs:
            workspace.switch_to(self._outputs)
        for output in self._outputs:
            references = getrefcount(output.array) + getrefcount(output.pointer) + getrefcount(output.memory)
            if references != output.unused:
                output.renew()
            places.append(output.address)
        places.append(self._arena().data.ptr)
        if not self._executable.captured:
            self._executable.capture()
        given = self._overlaps.separate(inputs) if self._overlaps.pairs else inputs
        self.overlapped = False
        if not self._are_separate(given, addresses := self._addresses(given)):
            self._overlaps.find(inputs)
            given = self._overlaps.separate(inputs)
            self.overlapped = not self._are_separate(given, addresses := self._addresses(given))
        if self.overlapped or not self._call(given, addresses + places):
            return None
        return self.results(inputs)

    def _arena(self) -> Any:
        """The workspace's. Work on another stream might still be using it, or the outputs."""
        stream = gpu.cupy.cuda.get_current_stream()
        arena, last = self._workspace.on_gpus.get(self._index, (None, stream))
        if last.ptr != stream.ptr:
            last.synchronize()
        if arena is None or last.ptr != stream.ptr or arena.size < self._arena_size:
            del arena  # with the next line, so that its memory can serve again
            self._workspace.on_gpus.pop(self._index, None)
            arena = gpu.cupy.empty(self._arena_size, np.uint8)
            self._workspace.on_gpus[self._index] = arena, stream
        return arena

    def run_once(self, inputs: Sequence[Any]) -> list[Any] | None:
        """As `run`, but it keeps no memory."""
        with gpu.on(self._index):
            return placing.allocating(self._index, self._run_once, inputs)

    def _run_once(self, inputs: Sequence[Any]) -> list[Any] | None:
        if self._deterministic is not settings.deterministic:
            self._build()
        cupy = gpu.cupy
        outputs = [cupy.empty(output.shape, output.dtype) for output in self._outputs]
        arena = cupy.empty(self._arena_size, np.uint8)
        self._runs += 1
        if self._runs > 1 and not self._executable.captured:
            self._executable.capture()
        addresses, places = self._addresses(inputs), [each.data.ptr for each in (*outputs, arena)]
        if not self._are_separate(inputs, addresses) or not self._call(inputs, addresses + places):
            return None
        return self._viewed(outputs, inputs)

    def _addresses(self, inputs: Sequence[Any]) -> list[int]:
        """Of those on the GPU. The others get 0."""
        return [0 if there else each.data.ptr for each, there in zip(inputs, self._host_inputs, strict=True)]

    def _are_separate(self, inputs: Sequence[Any], addresses: list[int]) -> bool:
        starts = list(map(_Overlaps.address, inputs)) if self._writes_host else addresses
        return not self.written or self._overlaps.are_separate(starts)

    def _call(self, inputs: Sequence[Any], addresses: list[int]) -> bool:
        parts, first = [], self._executable.inline_address
        for i, place, room in self._inline:
            addresses[i] = first + place
            parts.append(inputs[i].tobytes().ljust(room, b"\0"))
        if self._uploaded:
            self._copies = {
                i: gpu.upload(_flat(inputs[i], self._specs[i]), self._index) for i in self._uploaded
            }
            for i, copy in self._copies.items():
                addresses[i] = copy.data.ptr
        return self._executable.call(addresses, b"".join(parts))

    def results(self, inputs: list[Any]) -> list[Any]:
        """The wanted arrays of the last run."""
        if self._writes_host:
            for i in self.written.keys() & self._copies.keys():
                _flat(inputs[i], self._specs[i])[...] = gpu.download(self._copies[i])
        return self._viewed([output.array for output in self._outputs], inputs)

    def _viewed(self, outputs: list[Any], inputs: Sequence[Any]) -> list[Any]:
        if self._results is None:
            return outputs
        for i in self._on_host:
            outputs[i] = gpu.download(outputs[i])
        on_gpu = placing.kernels().OnGpu()
        bases = [outputs[i] if i >= 0 else inputs[~i] for i, _ in self._results]
        with gpu.on(self._index):
            return [
                views.follow(arrays if isinstance(base, np.ndarray) else on_gpu, base, chain)
                for base, (_, chain) in zip(bases, self._results, strict=True)
            ]
