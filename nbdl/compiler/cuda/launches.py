"""A wave's tasks as launches: kernels in which each block finds its part, and their source."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources

from nbdl.compiler.cuda import loops, matmul
from nbdl.compiler.cuda.body import PROCESSORS, THREADS, Argument, Part, writes_input
from nbdl.compiler.cuda.schedule import Task
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Role

OPTIONS = ("--std=c++17", "--fmad=false")
"""A product is rounded before it is added, as in eager code. Otherwise `a * b - a * b` may not be 0."""

_PART_PARAMETERS = "const word* arguments, State* state, unsigned block, char* shared"

MANY_BLOCKS = 16 * PROCESSORS
"""A part with more fills the GPU by itself, and would only be slowed by the registers that others need."""


@dataclass(frozen=True)
class Source:
    """One kernel, with the functions that it calls."""

    name: str
    text: str
    parts: tuple[tuple[str, str], ...] = ()


@dataclass(eq=False)
class Launch:
    source: Source
    arguments: list[Argument]
    blocks: int
    shares: dict[Kernel, float]
    """The kernels that it runs, each with a guess at its share of the time."""


def _named(prefix: str, text: str) -> str:
    return f"{prefix}_{hashlib.sha256(text.encode()).hexdigest()[:20]}"


def module(sources: Iterable[Source]) -> str:
    sources = list(sources)
    parts = dict(part for source in sources for part in source.parts)
    functions = (f"INLINE void {name}({_PART_PARAMETERS}) {{\n{text}\n}}\n" for name, text in parts.items())
    return "\n".join([_prelude(), *functions, *(source.text for source in sources)])


@functools.cache
def _prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text("utf-8")


@functools.cache
def binder(count: int) -> Source:
    """Stores `count` words that come with the launch, and then works out `total` arguments of other kernels.

    Each is a word of the table, which is an array's address, plus an offset. Nothing here is read from the
    host's memory later, so the host may run ahead by any number of steps.
    """
    text = f"""struct Words{count} {{ word at[{count}]; }};
extern "C" __global__ void __launch_bounds__({THREADS}) bind{count}(
    Words{count} words, word* table, unsigned first, const word* pairs, word* arguments, unsigned total) {{
    for (unsigned i = threadIdx.x; i < {count}; i += {THREADS}) table[first + i] = words.at[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < total; i += {4 * THREADS}) {{
        word found[4];
#pragma unroll
        for (unsigned j = 0, k = i; j < 4; j++, k += {THREADS})
            found[j] = k < total ? table[pairs[2 * k]] + pairs[2 * k + 1] : 0;
#pragma unroll
        for (unsigned j = 0, k = i; j < 4; j++, k += {THREADS})
            if (k < total) arguments[k] = found[j];
    }}
}}
"""
    return Source(f"bind{count}", text)


def _part(task: Task, guarded: bool, ordered: bool) -> Part:
    kernel = task.kernels[0]
    if len(task.kernels) > 1:
        return loops.by_rows(task.kernels, task.rows, guarded)
    if kernel.having(Role.MATMUL):
        return matmul.product(kernel, guarded)
    if kernel.having(Role.REDUCE):
        return loops.reduction(kernel, guarded)
    if ordered and any(node.attrs[1] for node in kernel.having(Role.STORE)):
        return loops.in_order(kernel, guarded)
    return loops.elementwise(kernel, guarded)


def _search(cases: Sequence[tuple[int, str]]) -> str:
    """Statements that run the last of the cases whose first block is not after this one."""
    if len(cases) == 1:
        return cases[0][1]
    half = len(cases) // 2
    return f"if (blockIdx.x < {cases[half][0]}u) {_search(cases[:half])}\n    else {_search(cases[half:])}"


def _launch(members: Sequence[tuple[Task, Part]]) -> Launch:
    names = {part.text: _named("part", part.text) for _, part in members}
    arguments: list[Argument] = []
    cases, blocks = [], 0
    for _, part in members:
        which = list(names).index(part.text)
        cases.append((blocks, f"which = {which}, arguments += {len(arguments)}, block -= {blocks}u;"))
        arguments += part.arguments
        blocks += part.blocks
    shared = max(part.shared for _, part in members)
    calls = (
        f"if (which == {i}) {name}(arguments, state, block, {'shared' if shared else 0});"
        for i, name in enumerate(names.values())
    )
    lines = [
        *[f"__shared__ __align__(16) char shared[{shared}];"] * (shared > 0),
        "stamp(times, 0);",
        "unsigned which, block = blockIdx.x;",
        _search(cases),
        "\n    else ".join(calls),
        "stamp(times + 1, gridDim.x - 1);",
    ]
    rest = (
        "(const word* __restrict__ arguments, State* state, word* times) {\n    "
        + "\n    ".join(lines)
        + "\n}\n"
    )
    name = _named("kernel", rest)
    source = Source(
        name,
        # Two blocks at a time on a processor, so that one computes while the other waits.
        f'extern "C" __global__ void __launch_bounds__({THREADS}, 2) {name}{rest}',
        tuple((name, text) for text, name in names.items()),
    )
    shares = {
        kernel: part.blocks / blocks / len(task.kernels) for task, part in members for kernel in task.kernels
    }
    return Launch(source, arguments, blocks, shares)


def launches(tasks: Iterable[Task], guarded: bool, ordered: bool) -> Iterator[Launch]:
    """`ordered` asks for indexed stores that give the same result on every run."""
    together: list[tuple[Task, Part]] = []
    alone: list[tuple[Task, Part]] = []
    for task in tasks:
        part = _part(task, guarded, ordered)
        updates = not part.shared and any(map(writes_input, task.kernels))
        (together if updates or part.blocks < MANY_BLOCKS else alone).append((task, part))
    # Blocks start in order, so those of products, which take longest, come first.
    together.sort(key=lambda member: member[0].node.role is not Role.MATMUL)
    for members in itertools.chain([together] * bool(together), zip(alone)):
        yield _launch(members)
