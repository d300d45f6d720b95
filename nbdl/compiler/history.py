"""What became of the ops that a recorder was given, as plain and bounded data for `explain`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nbdl.base.context import Place
from nbdl.base.errors import error
from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import RawSite
from nbdl.compiler.program import Program
from nbdl.compiler.tape import Tape, steps_of
from nbdl.core.engine import BACKWARD
from nbdl.core.values import Form
from nbdl.nn import Module

MOST_SPLITS = 64
MOST_FALLBACKS = 64
MOST_NEWCOMERS = 8
_BACKWARD_SETTINGS = (
    "backward goes through another graph",
    "backward starts from other gradients",
    "backward makes other gradients, as when they were not cleared first",
    "backward adds to other gradients",
)


@dataclass
class Stats:
    """How a compiled function has run so far. A call that reads values on the way is several runs."""

    native_calls: int = 0
    """Runs that were one call to native code."""
    eager_runs: int = 0
    """Runs on the eager kernels, as every sequence of ops is the first time."""
    compiles: int = 0


class Reason(NamedTuple):
    """The first difference between a program's tape and the nearest earlier one."""

    kind: Literal["op", "shape", "dtype", "strides", "gradient", "setting", "operands", "kept"]
    message: str
    site: RawSite | None
    earlier: int
    """The `number` of the program that it was compared with; 0 for a tape that has none."""


class Newcomer(NamedTuple):
    """A tape at its first coming, when it runs eagerly."""

    tape: Tape
    places: Sequence[Place]
    number: int = 0


@dataclass(eq=False)
class Entry:
    """One program."""

    number: int
    """Counts from 1, in the order of compiling."""
    program: Program
    tape: Tape
    places: Sequence[Place]
    """Where each of the tape's ops was, in the recording that was compiled."""
    compile_seconds: float
    reason: Reason | None
    """None for the first, and for one that starts with another op on another line, as after a split."""
    runs: int = 0
    last_run: int = 0
    """What `Stats.native_calls` was then."""


@dataclass
class Split:
    """A line that made the recorded ops run before the end of the call, or of the step."""

    cause: Literal["read", "numpy", "ranks"]
    """It reads a value, has an op on memory that NumPy code can reach, or talks to other ranks."""
    site: RawSite | None
    count: int = 0


@dataclass(eq=False)
class History:
    """Of one compiled function or `hybrid()` block, on all threads."""

    name: str
    stats: Stats = field(default_factory=Stats)
    programs: list[Entry] = field(default_factory=list)
    """Oldest first. One that is evicted leaves, so `stats.compiles` may be more."""
    splits: list[Split] = field(default_factory=list)
    """The first `MOST_SPLITS` lines."""
    fallbacks: list[str] = field(default_factory=list)
    """Each continues a sentence that starts with the name, as "runs eagerly: ..." does."""

    def __post_init__(self) -> None:
        self._splits: dict[tuple[str, int, int], Split] = {}
        self.newcomers: deque[Newcomer] = deque(maxlen=MOST_NEWCOMERS)

    def why_still_eager(self) -> Reason | None:
        """How the latest new tape differs from those before it, unless it has been compiled since."""
        if not self.newcomers:
            return None
        *earlier, latest = self.newcomers
        if any(entry.tape == latest.tape for entry in self.programs):
            return None
        return _why(latest.tape, latest.places, [*reversed(earlier), *self.programs])

    def add_program(self, program: Program, tape: Tape, places: Sequence[Place], seconds: float) -> Entry:
        self.stats.compiles += 1
        entry = Entry(self.stats.compiles, program, tape, places, seconds, _why(tape, places, self.programs))
        entry.last_run = self.stats.native_calls
        self.programs.append(entry)
        return entry

    def add_split(self, cause: Literal["read", "numpy", "ranks"], site: RawSite | None) -> None:
        # Equal text in two cells makes equal code objects. The split keeps its own alive, and so its id.
        key = (cause, id(site[0]), site[1]) if site else (cause, 0, 0)
        split = self._splits.get(key)
        if split is None:
            if len(self.splits) >= MOST_SPLITS:
                return
            split = self._splits[key] = Split(cause, site)
            self.splits.append(split)
        split.count += 1

    def add_fallback(self, what: str) -> bool:
        """Whether it is new."""
        new = what not in self.fallbacks and len(self.fallbacks) < MOST_FALLBACKS
        if new:
            self.fallbacks.append(what)
        return new


def histories(compiled: Any) -> list[History]:
    """Those of a compiled function, a `hybrid()` block, or the compiled and hybridized parts of a module.

    Each one's own comes first. If its backward passes and optimizer steps ran on their own, theirs follows.
    """
    found: list[History] = []
    for path, each in _compiled_parts(compiled):
        found.append(each.history)
        if each.history.name == "module":  # a hybridized module's call does not know whose it is
            each.history.name = path
        if (later := each._later) is not None and later.stats != Stats():
            found.append(later.history)
    if not found:
        raise error(
            TypeError,
            f"expected something that is compiled, got a plain {type(compiled).__name__}",
            "pass the result of nbdl.compile(), a hybridized module, or the block that nbdl.hybrid() gives",
        )
    return list(dict.fromkeys(found))


def _compiled_parts(compiled: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(compiled, ForeignLayer):
        for name, layer in compiled.named_modules():
            if (native := vars(layer).get("_hybrid")) is not None:
                yield name or type(layer).__name__, native.compiled
        return
    is_module = isinstance(compiled, Module)
    parts = [getattr(compiled, "_call", None), compiled._hybrid] if is_module else [compiled]
    for part in parts:
        if isinstance(getattr(part, "history", None), History):
            yield path or type(compiled).__name__, part
    for name, child in compiled.named_children() if is_module else ():
        yield from _compiled_parts(child, f"{path}.{name}" if path else name)


def _why(tape: Tape, places: Sequence[Place], earlier: Sequence[Entry | Newcomer]) -> Reason | None:
    def nearness(entry: Entry | Newcomer) -> tuple[int, int, int]:
        pairs = list(zip(tape.forms, entry.tape.forms, strict=False))
        same_ops = next((i for i, (a, b) in enumerate(pairs) if a.op is not b.op), len(pairs))
        same_forms = next((i for i, (a, b) in enumerate(pairs) if a is not b), len(pairs))
        return same_ops, same_forms, entry.number

    if not earlier:
        return None
    nearest = max(earlier, key=nearness)
    position, kind, message = _difference(tape, nearest.tape)
    if not position and kind == "op" and tape != nearest.tape and places[0][0] != nearest.places[0][0]:
        return None
    return Reason(kind, message, places[min(position, len(places) - 1)][0], nearest.number)


def _difference(new: Tape, old: Tape) -> tuple[int, Any, str]:
    steps, old_steps = steps_of(new), steps_of(old)
    for i, (form, before) in enumerate(zip(new.forms, old.forms, strict=False)):
        if form is not before:
            return i, *_form_difference(form, before)
        if steps[i].operands != old_steps[i].operands:
            return i, "operands", f"{form.op.name} takes other tensors"
    if len(steps) > len(old_steps):
        return len(old_steps), "op", f"it goes on to {steps[len(old_steps)].op.name}"
    if len(steps) < len(old_steps):
        return len(steps), "op", f"it ends before {old_steps[len(steps)].op.name}"
    for i, step in enumerate(steps):
        for slot in step.slots:
            if new.wanted[slot] != old.wanted[slot]:
                return (
                    i,
                    "kept",
                    f"a result of {step.op.name} is {'now' if new.wanted[slot] else 'no longer'} kept",
                )
    return 0, "op", "the same ops ran on another thread"


def _form_difference(form: Form, before: Form) -> tuple[str, str]:
    name = form.op.name
    if form.op is not before.op:
        return "op", f"it has {name} in place of {before.op.name}"
    if form.op is BACKWARD:
        for what, now, then in zip(_BACKWARD_SETTINGS, form.attrs, before.attrs, strict=True):
            if now != then:
                return "setting", what
    if len(form.operands) != len(before.operands):
        return "operands", f"{name} takes {len(form.operands)} tensors in place of {len(before.operands)}"
    for kind in "shape", "dtype", "strides":
        for layout, old in zip(form.operands, before.operands, strict=True):
            if (now := getattr(layout.spec, kind)) != (then := getattr(old.spec, kind)):
                return kind, f"{name} gets {kind} {now} in place of {then}"
    if form.attrs == before.attrs:
        return (
            "gradient",
            f"{name} has other operands that need a gradient, or gradients were turned on or off",
        )
    if form.op.is_routine:  # its settings are too long to show
        return "setting", f"{name} has other settings"
    return "setting", f"{name} has the settings {form.attrs} in place of {before.attrs}"
