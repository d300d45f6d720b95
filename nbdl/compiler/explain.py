"""`nbdl.explain`: what a compiled function became, and where its time goes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from nbdl.base.scopes import Scope, layers_of
from nbdl.base.sites import Site, resolve
from nbdl.base.wording import counted
from nbdl.compiler import fusion
from nbdl.compiler.graph import Node, Origin, Role
from nbdl.compiler.history import Entry, History, histories
from nbdl.compiler.tables import Row, Section, as_html, as_text, quoted

_MOST_ROWS = 15
_OPEN_PROGRAMS = 2
_SPLIT_CAUSES = {
    "read": "reads a value",
    "numpy": "uses memory that NumPy code can reach",
    "ranks": "exchanges tensors with other ranks",
}


@dataclass(frozen=True)
class Kernel:
    kind: str
    """"matmul", "reduce", "elementwise", "gather", "copy", or "numpy" for an op that has no native kernel."""
    ops: tuple[str, ...]
    """Those that it does a part of. More than one is a fusion."""
    shape: tuple[int, ...]
    """Of its loops."""
    layer: str
    """The module that its main op was in, as "blocks.0.conv (Conv2d)"; "" for none."""
    site: Site | None
    calls: int
    """In one run of the program: a recurrent layer's kernels run once for each step of the sequence."""
    seconds: float
    """The mean for one run of the program."""


@dataclass(frozen=True)
class Program:
    function: str
    number: int
    runs: int
    compile_seconds: float
    reason: str
    """Why the programs before it did not serve; "" if none of them starts as it does."""
    site: Site | None
    """Of that difference, or else of its first op."""
    kernels: tuple[Kernel, ...]
    """In the order that they run."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)


@dataclass(frozen=True)
class Split:
    function: str
    cause: str
    site: Site | None
    count: int


@dataclass(frozen=True, repr=False)
class Explanation:
    """Shows itself as tables in a notebook, and as text elsewhere."""

    programs: tuple[Program, ...]
    splits: tuple[Split, ...]
    notes: tuple[str, ...]
    """How often each function has run natively, and its fallbacks."""

    def _sections(self) -> Iterator[Section]:
        yield Section(self.notes[0], self.notes[1:])
        eager = [
            (_time(kernel.seconds), f"{program.function}, program {program.number}", *_described(kernel)[1:])
            for program in self.programs
            for kernel in program.kernels
            if kernel.kind == "numpy"
        ]
        if eager:
            title = "Ops with no native kernel, which run eagerly between native parts"
            yield Section(title, (), ("Time", "In", "Ops", "Shape", "Layer"), eager)
        if self.splits:
            rows = [(f"{s.count:,}", s.function, s.cause, s.site) for s in self.splits]
            yield Section(
                "Splits: lines that make the ops so far run early", (), ("Times", "In", "Cause"), rows
            )
        for rank, program in enumerate(sorted(self.programs, key=lambda each: -each.seconds * each.runs)):
            title = (
                f"{program.function}, program {program.number}: {_time(program.seconds)} a run, "
                f"{counted(program.runs, 'run')}, {counted(len(program.kernels), 'kernel')}, "
                f"compiled in {_time(program.compile_seconds)}"
            )
            lines = [f"Recompiled because {program.reason}"] if program.reason else []
            if program.site:
                lines.append(f"{'At' if lines else 'Starts at'} {quoted(program.site)}")
            head = ("Time", "Share", "Calls", "Kernel", "Ops", "Shape", "Layer")
            yield Section(title, lines, head, _kernel_rows(program), rank >= _OPEN_PROGRAMS)

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.{1 if seconds * scale < 100 else 0}f} {unit}"


def _described(kernel: Kernel) -> Row:
    shape = "×".join(map(str, kernel.shape)) or "1"
    return kernel.kind, " + ".join(kernel.ops), shape, kernel.layer, kernel.site


def _kernel_rows(program: Program) -> list[Row]:
    """The slowest first. Kernels that repeat, as those of a model's blocks do, share a row."""
    groups: dict[Row, list[Kernel]] = {}
    for kernel in program.kernels:
        like = replace(kernel, layer=re.sub(r"\b\d+\b", "*", kernel.layer))
        groups.setdefault(_described(like), []).append(kernel)
    ranked = sorted(groups.items(), key=lambda item: -sum(kernel.seconds for kernel in item[1]))
    total = program.seconds or 1

    def costs(kernels: list[Kernel]) -> Row:
        seconds = sum(kernel.seconds for kernel in kernels)
        return _time(seconds), f"{seconds / total:.0%}", str(sum(kernel.calls for kernel in kernels))

    rows = [
        (*costs(group), *(_described(group[0]) if len({k.layer for k in group}) == 1 else like))
        for like, group in ranked[:_MOST_ROWS]
    ]
    if rest := [kernel for _, group in ranked[_MOST_ROWS:] for kernel in group]:
        rows.append((*costs(rest), counted(len(rest), "other"), "", "", "", None))
    return rows


def _layer(scope: Scope | None, paths: dict[int, dict[int, str]]) -> str:
    if not (layers := layers_of(scope, paths)):
        return ""
    path = ".".join(layer.name or layer.kind for layer in layers[1:])
    return f"{path} ({layers[-1].kind})" if layers[-1].name else path or layers[0].kind


_KINDS = {Role.FOREIGN: "numpy", Role.MATMUL: "matmul", Role.REDUCE: "reduce", Role.GATHER: "gather"}


def _main(kernel: fusion.Kernel) -> Node:
    return min(kernel.members, key=lambda node: [*_KINDS, node.role].index(node.role))


def origins_of(kernel: fusion.Kernel) -> tuple[str, list[Origin]]:
    """The kernel's kind, and the ops that it does a part of, the main one first."""
    main = _main(kernel)
    copies = all(node.op is None or node.op.name == "copy" for node in kernel.members)
    origins = [node.origin for node in (main, *kernel.members) if node.origin is not None]
    # What a backward pass does by itself, such as adding up gradients, says least.
    origins = [origin for origin in origins if origin.name != "backward"] or origins
    return _KINDS.get(main.role, "copy" if copies else "elementwise"), origins


def _kernel(
    kernel: fusion.Kernel, locate: Callable[[int], tuple[str, Site | None]], calls: int, seconds: float
) -> Kernel:
    main, (kind, origins) = _main(kernel), origins_of(kernel)
    return Kernel(
        kind,
        tuple(dict.fromkeys(origin.name for origin in origins)),
        main.domain or main.shape,
        *(locate(origins[0].step) if origins else ("", None)),
        calls,
        seconds,
    )


def _program(history: History, entry: Entry) -> Program:
    calls, seconds = Counter[fusion.Kernel](), dict[fusion.Kernel, float]()
    for kernel, spent in entry.program.timings():
        calls[kernel] += 1
        seconds[kernel] = seconds.get(kernel, 0) + spent

    paths: dict[int, dict[int, str]] = {}

    @cache
    def locate(step: int) -> tuple[str, Site | None]:
        site, scope = entry.places[step]
        return _layer(scope, paths), resolve(site)

    runs = max(entry.runs, 1)
    kernels = tuple(_kernel(kernel, locate, calls[kernel], spent / runs) for kernel, spent in seconds.items())
    reason = entry.reason
    why = f"{reason.message} (compared with program {reason.earlier})" if reason else ""
    site = resolve(reason.site if reason else entry.places[0][0])
    return Program(history.name, entry.number, entry.runs, entry.compile_seconds, why, site, kernels)


def explain(compiled: Any, /) -> Explanation:
    """The kernels, fusions, splits and recompiles of what has run so far, each with its line and time.

    It takes a compiled function or module, a hybridized module, or the block that `nbdl.hybrid()` gives.
    """
    found, notes = histories(compiled), []
    for history in found:
        stats = history.stats
        counts = {"native run": stats.native_calls, "eager run": stats.eager_runs, "program": stats.compiles}
        hint = (
            ""
            if stats.compiles
            else ". Ops are compiled when the same ones come again, so call it a few times"
        )
        notes.append(f"{history.name}: {', '.join(counted(n, noun) for noun, n in counts.items())}{hint}")
        notes += [f"{history.name} {fallback}" for fallback in history.fallbacks]
        if reason := history.why_still_eager():
            site = resolve(reason.site)
            at = f", at {quoted(site)}" if site else ""
            notes.append(
                f"{history.name} last met a new sequence, which ran eagerly, because {reason.message}{at}"
            )
    return Explanation(
        tuple(_program(history, entry) for history in found for entry in history.programs),
        tuple(
            Split(history.name, _SPLIT_CAUSES[split.cause], resolve(split.site), split.count)
            for history in found
            for split in history.splits
        ),
        tuple(notes),
    )
