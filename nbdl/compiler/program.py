"""A tape as native code, with the arrays that a run of it needs."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from typing import Any, cast

import numpy as np

from nbdl.base import devices
from nbdl.base.interrupts import uninterrupted
from nbdl.compiler import availability, fusion, memory, tracing
from nbdl.compiler.graph import Role, Unsupported
from nbdl.compiler.overlap import Overlaps
from nbdl.compiler.tape import Step
from nbdl.core.values import Layout
from nbdl.ops import arrays, views
from nbdl.ops.memory import aligned_bytes, empty
from nbdl.ops.spec import Shape, Spec

_MOST_KEPT_OUTPUTS = 4
_LARGEST_KEPT_ARENA = 32 << 20


class Workspace:
    """The memory that the programs of one recorder take turns in: an arena, and a few sets of outputs."""

    def __init__(self) -> None:
        self.array = aligned_bytes(0)
        self.on_gpus: dict[int, tuple[Any, Any]] = {}
        """By GPU: its arena, and the stream that last used it."""
        self.latest: list[_Output] | None = None
        self._recent: dict[int, list[_Output]] = {}

    def switch_to(self, outputs: list[_Output]) -> None:
        self._recent.pop(id(outputs), None)
        self.latest = self._recent[id(outputs)] = outputs
        if len(self._recent) > _MOST_KEPT_OUTPUTS:
            for output in self._recent.pop(next(iter(self._recent))):
                output.forget()


class _Output:
    """An array for one result, which serves again if nothing refers to it any more.

    Large ones would otherwise get fresh pages from the system, faulted in one by one on every step.
    """

    __slots__ = ("array", "dtype", "owner", "shape", "unused")

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.forget()

    def forget(self) -> None:
        self.array: Any = None
        self.owner: Any = None
        self.unused = -1

    def renew(self) -> None:
        self.array = empty(self.shape, self.dtype)
        # Every view of the array, and every view of those, has the owner of its memory as its base.
        self.owner = self.array if self.array.base is None else self.array.base
        self.unused = getrefcount(self.array) + getrefcount(self.owner)


def program_for(
    steps: Sequence[Step],
    inputs: Sequence[Layout],
    results: Sequence[devices.device],
    wanted: Sequence[int],
    workspace: Workspace,
) -> Program:
    """For the CPU, or for the GPU that the steps use. `results` are the devices of all their slots."""
    specs = [layout.spec for layout in inputs]
    gpus = {device.index for device in (*(layout.device for layout in inputs), *results)} - {None}
    if not gpus:
        return Program(steps, specs, wanted, workspace)
    if len(gpus) > 1:
        raise Unsupported("it uses several GPUs")
    from nbdl.compiler.cuda import program

    on_host = [layout.device is devices.CPU for layout in inputs], [results[i] is devices.CPU for i in wanted]
    return cast(Program, program.Program(steps, specs, wanted, workspace, gpus.pop(), *on_host))


class Program:
    library = "NumPy"
    """Where the `eager_ops` run."""

    def __init__(
        self, steps: Sequence[Step], inputs: list[Spec], wanted: Sequence[int], workspace: Workspace
    ) -> None:
        availability.require()
        from nbdl.compiler.cpu.executable import OVERLAP, Executable
        from nbdl.compiler.cpu.launches import panel_width

        graph = tracing.trace(steps, inputs, wanted, panel_width)
        self.kernels = fusion.fuse(graph)
        self.written = graph.written
        self.eager_ops = [node.op.name for node in graph.nodes if node.role is Role.FOREIGN]
        self.overlapped = False
        """Whether the last run that stopped did so because an input that it writes overlaps another."""
        self._executable = Executable(graph, self.kernels, memory.plan(graph, self.kernels))
        self.take_finished, self.timings = self._executable.take_finished, self._executable.timings
        self._overlap, self._overlaps = OVERLAP, Overlaps(graph)
        self._workspace = workspace
        self._outputs = [_Output(shape, node.dtype) for node, shape in graph.outputs]
        plain = graph.results == [(i, ()) for i in range(len(graph.outputs))]
        self._results = None if plain else graph.results

    def is_view_of_input(self, position: int) -> bool:
        return self._results is not None and self._results[position].array < 0

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray] | None:
        """The wanted arrays, or None if the program stopped before changing anything."""
        executable, workspace = self._executable, self._workspace
        if workspace.latest is not self._outputs:
            workspace.switch_to(self._outputs)
        outputs = []
        for output in self._outputs:
            if getrefcount(output.array) + getrefcount(output.owner) != output.unused:
                output.renew()
            outputs.append(output.array)
        size = executable.prepare()
        if len(workspace.array) < size:
            workspace.array = aligned_bytes(size)
        given = self._overlaps.separate(inputs) if self._overlaps.pairs else inputs
        status = executable.call([*given, *outputs, workspace.array])
        if status == self._overlap and self._overlaps.find(inputs):
            status = executable.call([*self._overlaps.separate(inputs), *outputs, workspace.array])
        if status:
            self.overlapped = status == self._overlap
            if executable.interrupts:
                raise executable.interrupts.pop()
            return None
        return outputs if self._results is None else self.results(inputs)

    @uninterrupted
    def run_once(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """As `run`, but it keeps no outputs to use again, and no large arena."""
        executable, workspace = self._executable, self._workspace
        outputs = [empty(output.shape, output.dtype) for output in self._outputs]
        size, arena = executable.prepare(), workspace.array
        if len(arena) < size:
            arena = aligned_bytes(size)
            if size <= _LARGEST_KEPT_ARENA:
                workspace.array = arena
        if executable.call([*inputs, *outputs, arena]):
            if executable.interrupts:
                raise executable.interrupts.pop()
            return None
        return outputs if self._results is None else self._viewed(outputs, inputs)

    def results(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The wanted arrays of the last run."""
        return self._viewed([output.array for output in self._outputs], inputs)

    def _viewed(self, outputs: list[np.ndarray], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._results is None:
            return outputs
        return [
            views.follow(arrays, outputs[i] if i >= 0 else inputs[~i], chain) for i, chain in self._results
        ]
