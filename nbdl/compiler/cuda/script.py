"""All that a run does, in order, with every address as an array and an offset. It needs no GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nbdl.base.settings import settings
from nbdl.compiler import memory, tracing
from nbdl.compiler.cuda import matmul, schedule
from nbdl.compiler.cuda.body import Address, Counters, Scratch, ceiling, writes_input
from nbdl.compiler.cuda.launches import Launch, launches
from nbdl.compiler.cuda.schedule import Task, Wave
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Graph, Node, Role
from nbdl.compiler.tape import Step
from nbdl.ops.spec import Spec, dense

Place = tuple[int, int]
"""An array's number and bytes into it. After the inputs and the outputs come the arena, the counters, and an
array at address 0, whose offsets are plain numbers."""


class Call(NamedTuple):
    launch: Launch
    first: int
    """Where its arguments start."""
    checks: bool
    commits: bool


class HostCall(NamedTuple):
    """A product or a foreign op, which CuPy computes."""

    kernel: Kernel
    views: list[tuple[Place, Spec]]
    """The operands, and then the result."""


class _Body(NamedTuple):
    """A loop's waves."""

    before: list[Wave]
    each: list[Wave]


def _replanned(node: Node) -> _Body:
    """Kernels that run side by side cannot share memory as they would in turn, so it gets a new plan."""
    loop = node.attrs[0]
    body = _Body(schedule.waves(loop.before, False), schedule.waves(loop.each, False))
    inputs = {home: place for home, place in loop.places.items() if home.role is Role.INPUT}
    graph = Graph(list(inputs), [dense((), node.dtype)] * (len(loop.walks) - 1), [], [], {}, [])
    lasting = {member.home for kernel in loop.before for member in kernel.members}
    plan = memory.plan(graph, [schedule.joined(wave) for wave in body.before + body.each], lasting)
    node.attrs = (dataclasses.replace(loop, places=plan.places),)
    node.operands[-1].node.shape = (max(plan.arena_size, 1),)
    return body


def trace(steps: Sequence[Step], inputs: list[Spec], wanted: Sequence[int]) -> Graph:
    graph = tracing.trace(steps, inputs, wanted, matmul.panel_width, splits=False)
    matmul.keep_narrow(graph)
    return graph


class Script:
    def __init__(self, graph: Graph, kernels: Sequence[Kernel]) -> None:
        bodies = {node: _replanned(node) for node in graph.nodes if node.role is Role.LOOP}
        waves = schedule.waves(kernels)
        self._plan = memory.plan(graph, [schedule.joined(wave) for wave in waves])
        self._arena = len(graph.inputs) + len(graph.outputs)
        self._guarded = any(map(schedule.checks, kernels))
        self._made: dict[int, list[Launch]] = {}
        self.calls: list[Call | HostCall] = []
        self.arguments: list[Place] = []
        self.arena_size, self.counters = self._plan.arena_size, 0
        for wave in waves:
            self._add([task for task in wave if task.node not in bodies], None, 0)
            for loop in (task.node for task in wave if task.node in bodies):
                for inner in bodies[loop].before:
                    self._add(inner, loop, 0)
                for step in range(loop.attrs[0].steps):
                    for inner in bodies[loop].each:
                        self._add(inner, loop, step)

    def _add(self, wave: list[Task], loop: Node | None, step: int) -> None:
        def locate(home: Node, offset: int) -> Place:
            home, further = (home, 0) if loop is None else loop.attrs[0].locate(loop, home, step)
            array, start = self._plan.places[home]
            return array, start + further + offset

        if not step:
            own = (task for task in wave if not schedule.on_host(task.node))
            self._made[id(wave)] = list(launches(own, self._guarded and loop is None, settings.deterministic))
        for launch in self._made[id(wave)]:
            commits = loop is None and any(map(writes_input, launch.shares))
            self.calls.append(
                Call(launch, len(self.arguments), any(map(schedule.checks, launch.shares)), commits)
            )
            self._resolve(launch, locate)
        for task in wave:
            if schedule.on_host(node := task.node):
                specs = [*(ref.spec for ref in node.operands), node.whole.spec]
                if node.role is Role.MATMUL and (pair := matmul.as_matrices(node)):
                    specs = [*pair, dense((*pair[0].shape[:-1], pair[1].shape[-1]), node.dtype)]
                nodes = [*(ref.node for ref in node.operands), node]
                views = [
                    (locate(each.home, spec.offset * spec.dtype.itemsize), spec)
                    for each, spec in zip(nodes, specs, strict=True)
                ]
                self.calls.append(HostCall(task.kernels[0], views))

    def _resolve(self, launch: Launch, locate: Callable[[Node, int], Place]) -> None:
        """Launches run one after the other, so each may use the same scratch memory and counters."""
        scratch, counters = self._plan.arena_size, 0
        for argument in launch.arguments:
            if isinstance(argument, Address):
                self.arguments.append(locate(*argument))
            elif isinstance(argument, Scratch):
                self.arguments.append((self._arena, scratch))
                scratch += 256 * ceiling(argument.size, 256)
            elif isinstance(argument, Counters):
                self.arguments.append((self._arena + 1, 4 * counters))
                counters += argument.number
            else:
                self.arguments.append((self._arena + 2, argument))
        self.arena_size, self.counters = max(self.arena_size, scratch), max(self.counters, counters)
