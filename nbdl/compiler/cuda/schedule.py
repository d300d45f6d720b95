"""From fused kernels to few launches. On a GPU a small kernel costs its launch, and little else.

Kernels that follow each other along the same rows become one task. Tasks that do not depend on each other
make a wave, whose blocks run side by side. The checks come in the first waves, so that the host soon knows
whether to raise, and the writes to the inputs in the last, so that an optimizer is one launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from nbdl.compiler import domains
from nbdl.compiler.cuda import hazards, matmul
from nbdl.compiler.cuda.body import PROCESSORS, cut, writes_input
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Node, Ref, Role
from nbdl.ops import elementwise

MOST_STAGES = 16
SHORT_ROW, LONG_ROW = 1 << 11, 1 << 16
"""Elements. One block is quick enough for a short row. Long ones have to be enough to keep all busy."""
LARGE_RESULT = 1 << 20
"""Bytes. A kernel that makes more is not run early, when it would only hold its memory for longer."""


@dataclass(eq=False)
class Task:
    kernels: list[Kernel]
    wave: int
    rows: int = 0
    """Those that the kernels keep to, if there are several."""

    @property
    def node(self) -> Node:
        """Its product, loop or foreign op, if it has one."""
        return self.kernels[0].members[0] if not (own := self.kernels[0].having(Role.MATMUL)) else own[0]


Wave = list[Task]


def checks(kernel: Kernel) -> bool:
    return any(node.op is elementwise.check for node in kernel.members)


def on_host(node: Node) -> bool:
    """Whether CuPy computes it, between graphs."""
    return node.role is Role.FOREIGN or (node.role is Role.MATMUL and matmul.as_matrices(node) is not None)


def joined(wave: Wave) -> Kernel:
    """The wave as the memory plan has to see it: everything in it is in use at once."""
    kernels = [kernel for task in wave for kernel in task.kernels]
    members = [node for kernel in kernels for node in kernel.members]
    return Kernel(members, [node for kernel in kernels for node in kernel.stored])


def _split(kernel: Kernel, first: list[Node]) -> list[Kernel]:
    rest = [node for node in kernel.members if node not in first]
    handed = {ref.node for node in rest for ref in node.operands}
    return [
        Kernel(first, [node for node in first if node in handed or node in kernel.stored]),
        Kernel(rest, [node for node in rest if node in kernel.stored]),
    ]


def _separated(kernel: Kernel, commits: bool, read: set[Node]) -> list[Kernel]:
    """A product goes alone if cuBLAS computes it. What an update needs is kept out of it, so that it can wait
    for the others: a gradient's product, and the numbers that follow from a count of steps.
    """
    waits = commits and writes_input(kernel)
    for node in kernel.having(Role.MATMUL):
        if len(kernel.members) > 1 and (waits or on_host(node)):
            return _split(kernel, [node])
    if waits and prod(kernel.domain) <= SHORT_ROW and not read.isdisjoint(kernel.stored):
        return _split(kernel, [node for node in kernel.members if node not in kernel.having(Role.STORE)])
    return [kernel]


def _rows_of(kernel: Kernel) -> int:
    """Of a reduction along the end of its domain; -1 for another reduction, and 0 for none."""
    for node in kernel.having(Role.REDUCE):
        going = node.attrs[0]
        return prod(node.domain[: going[0]]) if going[0] == len(node.domain) - len(going) else -1
    return 0


def _stays_in_row(ref: Ref, rows: int) -> bool:
    """Whether each row of the reader takes only from the same row of the node."""
    spec, length = ref.spec, prod(ref.node.shape) // rows
    if rows == 1:
        return True
    if (halves := cut(domains.runs(spec), spec.size // rows)) is None or list(halves[0]) != [(rows, length)]:
        return False
    reaches = [(size - 1) * step for size, step in halves[1]]
    least, most = (spec.offset + sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    return least >= 0 and most < length


def _keep_to(kernels: Sequence[Kernel], rows: int) -> bool:
    made: set[Node] = set()
    for kernel in kernels:
        length, rest = divmod(prod(kernel.domain), rows)
        if (
            rest
            or _rows_of(kernel) not in (0, rows)
            or length > (LONG_ROW if rows >= PROCESSORS else SHORT_ROW)
        ):
            return False
        for node in kernel.members:
            if node.role in (Role.MATMUL, Role.LOOP, Role.FOREIGN) or not made.isdisjoint(
                [node.into, *node.after]
            ):
                return False
            if node.into is not None and (node.attrs[1] or node.into.into is not None):
                return False
            for i, ref in enumerate(node.operands):
                anywhere = ref.node.into is not None or (node.role is Role.GATHER and not i)
                if ref.node.home in made and (rows > 1 if anywhere else not _stays_in_row(ref, rows)):
                    return False
        made.update(kernel.members, (node.home for node in kernel.members))
    return True


def _common_rows(kernels: Sequence[Kernel]) -> int:
    """The most rows that the kernels all keep to, or 0."""
    if len(kernels) > MOST_STAGES:
        return 0
    choices = {rows for kernel in kernels if (rows := _rows_of(kernel))}
    if not choices:
        domain = kernels[-1].domain
        choices = {prod(domain[:d]) for d in range(len(domain) + 1)}
        # With very short rows, neighbouring threads would not read neighbours in memory.
        longest = max(prod(kernel.domain) for kernel in kernels)
        choices = {rows for rows in choices if rows == 1 or longest == rows or longest >= 8 * rows}
    return next((rows for rows in sorted(choices, reverse=True) if rows > 0 and _keep_to(kernels, rows)), 0)


def _phases(
    kernels: Sequence[Kernel], needs: dict[Kernel, list[Kernel]], commits: bool
) -> list[list[Kernel]]:
    early, needed = set[Kernel](), set[Kernel]()
    for kernel in reversed(kernels):
        if kernel in early or checks(kernel):
            early.update([kernel, *needs[kernel]])
        if kernel in needed or not (commits and writes_input(kernel)):
            needed.update([kernel, *needs[kernel]])
    return [
        [kernel for kernel in kernels if kernel in phase]
        for phase in (early, needed - early, set(kernels) - needed - early)
    ]


def waves(kernels: Sequence[Kernel], commits: bool = True) -> list[Wave]:
    """`commits` is false for the body of a loop, whose inputs are only the steps' records."""
    read = {ref.node for kernel in kernels for ref in kernel.reads()}
    kernels = [each for kernel in kernels for each in _separated(kernel, commits, read)]
    needs = hazards.needs(kernels)
    task_of: dict[Kernel, Task] = {}
    found: list[Wave] = []
    for phase in _phases(kernels, needs, commits):
        first = latest_large = len(found)
        for kernel in phase:
            before = list(dict.fromkeys(task_of[other] for other in needs[kernel]))
            last = max((task.wave for task in before), default=-1)
            leaders = [task for task in before if task.wave == last >= first]
            chain = [*(each for task in leaders for each in task.kernels), kernel]
            made = sum(prod(node.shape) * node.dtype.itemsize for node in kernel.stored)
            large = made >= LARGE_RESULT and not (commits and writes_input(kernel))
            if leaders and (rows := _common_rows(chain)):
                found[last] = [task for task in found[last] if task not in leaders]
                task = Task(chain, last, rows)
            else:
                task = Task([kernel], max(last + 1, latest_large if large else first))
            found += [[] for _ in range(task.wave + 1 - len(found))]
            found[task.wave].append(task)
            task_of.update(dict.fromkeys(task.kernels, task))
            latest_large = max(latest_large, task.wave * large)
    return found
