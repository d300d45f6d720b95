"""The recorder: the user's Python runs on every call, and its ops only go on a tape.

The tape is the key to a program. So a changed flag, global or layer simply gives another key, and nothing
goes stale. Arrays count by layout and by which of them are the same, and sites are no part of a key.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from itertools import compress, count
from time import perf_counter
from typing import Any

import numpy as np

from nbdl.base.account import account_of
from nbdl.base.context import Place, local
from nbdl.base.errors import FallbackWarning, error, warn
from nbdl.base.interrupts import abandonable, postpone, uninterrupted
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, here
from nbdl.compiler import availability, collector, memoir
from nbdl.compiler.graph import Unavailable, Unsupported
from nbdl.compiler.history import Entry, History, Newcomer
from nbdl.compiler.overlap import may_share_memory
from nbdl.compiler.program import Program, Workspace, program_for
from nbdl.compiler.tape import Pattern, Tape, elements_of, run_eagerly, steps_of
from nbdl.core.causes import investigate_recorded
from nbdl.core.dispatch import arrays_of
from nbdl.core.node import Storage
from nbdl.core.values import Form, Layout, Value, value_of

MOST_PROGRAMS = 64
MOST_SIGHTINGS = 256
"""Tapes that are remembered without having been compiled."""
MOST_PATTERNS = 8
LARGEST_SNAPSHOT = 4 << 20
MOST_MISSES = 100
"""Calls in a row with a new tape before that is reported."""
LARGE_TAPE, LARGE_OP = 2 << 20, 16 << 10
"""Elements."""
LONG_TAPE = 2000
"""Ops. A longer tape takes seconds to compile, so it has to come once for every hundred of them first."""
NUMPY_MISSES = 3
"""After these, tapes use eager code's generated kernels, which one that is soon compiled would waste."""
MOST_SLICES = 1024
"""Slices taken at once that are remembered, in case one turns out to overlap a write."""


@abandonable
def _compile(*arguments: Any) -> Program:
    return program_for(*arguments)


class Recorder:
    """Serves one compiled function on one thread. The core's side is `nbdl.core.deferred.Recorder`."""

    replays = False
    serves_calls = True
    """Whether a tape ends with a call, and not at whatever line comes to need its results."""
    whole = False
    """Whether reading a value in mid-call is an error."""
    is_long = False
    """Whether it has compiled a tape of so many ops that `collector` pays."""
    _COUNTS: tuple[str, ...] = ("_patience", "_misses")

    def __init__(self, history: History, later: Callable[..., Any] | None) -> None:
        self.history, self.stats, self.later = history, history.stats, later
        self._forms: list[Form] = []
        self._values: list[Value] = []
        """Each op's operands and then its results."""
        self._places: list[Place] = []
        self._patterns: dict[tuple[Form, ...], list[Pattern]] = {}
        self.programs: dict[Any, Program | None] = {}
        """By tape; None for one that cannot be compiled, and for a remembered one's digest."""
        self._entries: dict[Tape, Entry] = {}
        self._sightings: dict[Any, int] = {}
        self._workspace = Workspace()
        self._patience = 1
        """How often a tape runs eagerly before it is compiled. It grows if programs keep being evicted."""
        self._misses = 0
        self._records_slices: set[tuple[int, Any]] = set()
        """The places on a tape, each with a layout, where a slice must not be taken at once."""
        self._actions: list[tuple[Callable[..., None], Sequence[Value]]] = []
        self._graded: list[Any] = []
        self._sliced: list[tuple[int, Layout, weakref.ref[np.ndarray]]] = []
        self._undos: list[tuple[int, Callable[[], object]]] = []
        self._done = 0
        """How many ops had taken effect when the tape failed."""
        self._writes = False
        self._shared_at = -1
        """The place on the tape of the last op on memory that NumPy can reach."""
        self._remembers = False
        """Whether its tables may have digests in place of tapes (see `memoir`)."""
        memoir.enrol(self)

    @uninterrupted
    def record(
        self, form: Form, values: Sequence[Value], site: RawSite | None, scope: Scope | None
    ) -> list[Value]:
        results = form.promises()
        self._values += values
        self._values += results
        self._places.append((site, scope))
        self._forms.append(form)
        return results

    def can_slice_now(self, value: Value) -> bool:
        if not hasattr(value, "array") or (len(self._forms), value.layout) in self._records_slices:
            return False
        if len(self._sliced) >= MOST_SLICES:
            del self._sliced[: MOST_SLICES // 2]
        owner = value.array.base if isinstance(value.array.base, np.ndarray) else value.array
        self._sliced.append((len(self._forms), value.layout, weakref.ref(owner)))
        return True

    def guards_shared_memory(self) -> bool:
        self._shared_at = len(self._forms)
        return True

    def snapshot(self, value: Value) -> Value | None:
        if value.array.nbytes > LARGEST_SNAPSHOT:
            return None
        copy = value_of(value.array.copy())
        copy.origin = getattr(value, "origin", None)
        return copy

    def on_failure(self, undo: Callable[[], object]) -> None:
        if self._forms:
            self._undos.append((len(self._forms), undo))

    def refuse_replay(self, reason: str) -> None:
        pass  # the Python runs on every call

    def before_exchange(self) -> None:
        self.refuse_replay("it exchanges tensors with other ranks")
        if self._forms:
            self.history.add_split("ranks", here())
            self._run_part()

    def _run_part(self) -> None:
        """Run the tape, in the middle of a step."""
        self._run_tape()

    def before_reading(self) -> None:
        if self._writes:
            self.flush()

    def afterwards(self, action: Callable[..., None], values: Sequence[Value]) -> None:
        self._actions.append((action, values))

    def source(self, array: np.ndarray, make: Callable[[], np.ndarray | None], draws: bool) -> None:
        pass  # the Python runs again next time, and makes it anew

    def note_gradients(self, leaves: Collection[Any]) -> None:
        self._graded += leaves

    def note_writes(self, storages: Collection[Storage], site: RawSite | None) -> None:
        self._writes = True

    def after_step(self) -> None:
        pass  # the end of the call is the boundary

    def step_aside(self) -> Recorder | None:
        return self

    def release_memory(self) -> None:
        """Let go of what the programs keep from run to run."""
        self._workspace.array = self._workspace.array[:0].copy()
        self._workspace.on_gpus.clear()
        for entry in self._entries.values():
            for output in getattr(entry.program, "_outputs", ()):
                output.forget()

    @uninterrupted
    def flush(self) -> None:
        if not self._forms or local.context.recorder is not self:
            return self._run_tape()
        site = here()
        shared = self._shared_at == len(self._forms) - 1 and site == self._places[-1][0]
        self.history.add_split("numpy" if shared else "read", site)
        self._run_tape()
        if self.whole and not shared:
            raise error(
                RuntimeError,
                f"compiled {self.history.name} reads a tensor's values in mid-call, although fullgraph=True",
                "return the tensor and read it outside, or drop fullgraph=True",
            )

    @uninterrupted
    def _run_tape(self) -> None:
        actions, self._done = self._actions, 0
        try:
            if self._forms:
                self._run()
        except BaseException as failure:
            self._take_back(failure)
            raise
        finally:
            self._forms, self._values, self._places, self._graded = [], [], [], []
            if actions or self._sliced or self._undos:
                self._actions, self._sliced, self._undos = [], [], []
            self._writes, self._shared_at = False, -1
            if self.is_long:
                collector.release(self)
        for action, values in actions:
            action(*arrays_of(values))
        if (journal := local.context.journal) is not None:
            journal.settled()

    def _take_back(self, failure: BaseException) -> None:
        """The ops from the failing one on never happened, so neither should what the Python made of them."""
        account = account_of(failure)
        cause = f"{type(failure).__name__}: {getattr(failure, 'summary', failure)}" + (
            f" ({account.at})" if account and account.at else ""
        )
        for value in self._values:
            if not hasattr(value, "array") and not hasattr(value, "failure"):
                value.failure = cause
        for position, undo in reversed(self._undos):
            if position > self._done:
                undo()
        for leaf in self._graded:
            if leaf._grad is not None and not hasattr(leaf._grad._data, "array"):
                leaf._grad = None

    def _run(self) -> None:
        forms, values = tuple(self._forms), tuple(self._values)
        for pattern in self._patterns.get(forms, ()):
            if (inputs := pattern.match(values)) is not None and self._run_natively(pattern, values, inputs):
                return
        pattern = Pattern(forms, values)
        given = pattern.inputs(values)
        inputs = arrays_of(given)
        try:
            pattern.entry = self._consider(pattern.tape, given)
        except (KeyboardInterrupt, FallbackWarning):
            # The call's Python has already run, and its tensors would be left with no values.
            self._run_eagerly(pattern, values, inputs)
            raise
        if pattern.entry is not None:
            if self._run_natively(pattern, values, inputs):
                self._patterns[forms] = [pattern, *self._patterns.get(forms, ())[:MOST_PATTERNS]]
                return
            # A program that stops has changed nothing. Either two inputs overlap, or a check failed, and then
            # the tape raises that error again on its own line.
            if (program := pattern.entry.program).overlapped:
                self._avoid_overlap([inputs[i] for i in program.written])
            else:
                self._run_eagerly(pattern, values, inputs)
                self.say("ran eagerly where a check of values failed in native code alone")
                return
        self._run_eagerly(pattern, values, inputs)

    def _run_natively(self, pattern: Pattern, values: tuple[Value, ...], inputs: list[np.ndarray]) -> bool:
        entry, live = pattern.entry, pattern.live(values)
        program = entry.program
        program.take_finished()
        self._tell_journal(pattern, values, inputs, entry)
        try:
            arrays = program.run(inputs)
            if arrays is None:
                return False
            for value in live[::-1]:
                value.array = arrays.pop()
        except KeyboardInterrupt:
            # Ctrl-C during native code arrives once that has ended, and then its results must not be lost.
            if program.take_finished():
                for value, array in zip(live, program.results(inputs), strict=True):
                    value.array = array
                self._done = len(self._forms)
            else:
                self._run_eagerly(pattern, values, inputs)
            raise
        self._done = len(self._forms)
        self.stats.native_calls += 1
        entry.runs += 1
        entry.last_run = self.stats.native_calls
        self._misses = 0
        self._ran(pattern.tape, entry, inputs, live)
        return True

    def _run_eagerly(self, pattern: Pattern, values: tuple[Value, ...], inputs: list[np.ndarray]) -> None:
        self.stats.eager_runs += 1
        self._tell_journal(pattern, values, inputs, None)
        tape, live = pattern.tape, pattern.live(values)
        wanted = dict(zip(compress(count(), tape.wanted), live, strict=True))
        arrays: dict[int, Any] = {}
        try:
            generated = self.programs.get(tape, True) is None or self._misses > NUMPY_MISSES
            for _ in run_eagerly(local.context, tape, self._places, inputs, wanted, arrays, generated):
                self._done += 1
        except Exception as failure:
            was_read = local.context.recorder is self or not self.serves_calls
            investigate_recorded(failure, tape.forms, values, self._places, arrays, self._done, was_read)
            raise
        finally:
            for slot in wanted.keys() & arrays:
                wanted[slot].array = arrays[slot]
        self._ran(tape, None, inputs, live)

    def _tell_journal(
        self, pattern: Pattern, values: tuple[Value, ...], inputs: list[np.ndarray], entry: Entry | None
    ) -> None:
        journal = local.context.journal
        if journal is not None and not journal.detailed:
            journal.running(
                pattern.tape,
                self._places,
                inputs,
                entry,
                lambda: (pattern.inputs(values), pattern.live(values)),
            )

    def _ran(self, tape: Tape, entry: Entry | None, inputs: list[np.ndarray], live: Sequence[Value]) -> None:
        """Called after each tape. `entry` is None if it ran eagerly."""

    def _avoid_overlap(self, written: list[np.ndarray]) -> None:
        """A slice that was taken at once enters as a separate input. Recorded, it is known for an alias."""
        culprits = {
            (place, layout)
            for place, layout, owner in self._sliced
            if (whole := owner()) is not None and any(may_share_memory(whole, each) for each in written)
        }
        self._records_slices |= culprits
        if not culprits:
            self.say("runs eagerly where it writes to memory that overlaps or interleaves another input's")

    def _consider(self, tape: Tape, given: Sequence[Value]) -> Entry | None:
        """Compile the tape, if it has come often enough."""
        if tape in self.programs:
            return self._entries.get(tape)
        name = memoir.digest(tape) if self._remembers else None
        seen = self._sightings.pop(tape, 0) or self._sightings.pop(name, 0)
        wait = len(tape.forms) // 100 if len(tape.forms) > LONG_TAPE else 0
        if remembered := name in self.programs:
            del self.programs[name]
        elif seen < wait or not self._is_due(tape, seen):
            self._sightings[tape] = seen + 1
            if len(self._sightings) > MOST_SIGHTINGS:
                del self._sightings[next(iter(self._sightings))]
            if not seen:
                self.history.newcomers.append(Newcomer(tape, self._places))
            if 0 < seen < wait:
                self.say(f"runs {len(tape.forms)} ops eagerly until they have come {wait} times")
            else:
                self._missed(seen)
            return None
        if len(self.programs) >= MOST_PROGRAMS:
            self._evict()
        layouts, wanted = [value.layout for value in given], list(compress(count(), tape.wanted))
        devices = [form.device for form in tape.forms for _ in form.results]
        began = perf_counter()
        try:
            program = _compile(steps_of(tape), layouts, devices, wanted, self._workspace)
        except KeyboardInterrupt:
            if postpone():  # the tape runs eagerly, and whatever it is a part of is finished
                return None
            raise
        except MemoryError as failure:
            self._sightings[tape], self._patience = 1, self._patience + 1
            self.say(f"runs eagerly for now: {getattr(failure, 'summary', 'out of memory in compiling')}")
            return None
        except Unsupported as reason:
            self.programs[tape] = None
            if not isinstance(reason, Unavailable):
                self.say(f"runs eagerly: {reason}")
            elif self.history.add_fallback(what := f"runs eagerly: {reason}"):
                availability.say(f"compiled {self.history.name} {what}")
            return None
        places = self._places[: len(tape.forms)]
        setattr(program, "places", places)  # noqa: B010
        entry = self._entries[tape] = self.history.add_program(program, tape, places, perf_counter() - began)
        self.programs[tape] = program
        self.is_long |= len(tape.forms) >= collector.MANY_OPS
        self._compiled(entry, remembered)
        for op in program.eager_ops:
            self.say(
                f"has no native kernel for {op}, which runs on {program.library} between the native parts"
            )
        return entry

    def _is_due(self, tape: Tape, seen: int) -> bool:
        return seen >= self._sightings_needed(tape) if seen else self._compiles_at_once(tape)

    def _compiles_at_once(self, tape: Tape) -> bool:
        """A large first tape would take NumPy about as long as it takes to compile."""
        large = max(LARGE_TAPE, len(tape.forms) * LARGE_OP)
        return not self.programs and not self._sightings and elements_of(tape) >= large

    def _sightings_needed(self, tape: Tape) -> int:
        return self._patience

    def _missed(self, seen: int) -> None:
        """Called for a tape that has come `seen` times before, which is not enough."""
        self._count_miss(local.context.recorder is None)  # once a call

    def _count_miss(self, counts: bool) -> None:
        self._misses += counts
        if self._misses >= MOST_MISSES:
            self.say("runs eagerly, because its shapes, slices or ops are new on every call")

    def _compiled(self, entry: Entry, remembered: bool) -> None:
        """Called for each new program."""

    def _evict(self) -> None:
        self.say(f"has needed more than {MOST_PROGRAMS} programs, so its rarer shapes and slices run eagerly")
        self._drop(min(self.programs, key=self._last_run))
        self._patience += 1

    def _last_run(self, tape: Tape) -> int:
        return self._entries[tape].last_run if tape in self._entries else -1

    def _drop(self, tape: Tape) -> None:
        del self.programs[tape]
        if (entry := self._entries.pop(tape, None)) is not None:
            self.history.programs.remove(entry)
        self._patterns.clear()

    def memoir(self) -> dict[str, Any]:
        """All that decides which of the tapes to come will run natively."""
        return {
            "programs": list(map(memoir.digest, sorted(self.programs, key=self._last_run))),
            "sightings": {memoir.digest(tape): seen for tape, seen in self._sightings.items()},
            "counts": {name: getattr(self, name) for name in self._COUNTS},
        }

    def remember(self, saved: dict[str, Any]) -> None:
        own = {memoir.digest(tape): tape for tape in self.programs}
        for name in own.keys() - saved["programs"]:
            self._drop(own[name])
        self.programs |= {name: None for name in saved["programs"] if name not in own}
        self._sightings, self._remembers = dict(saved["sightings"]), True
        vars(self).update({name: saved["counts"][name] for name in self._COUNTS if name in saved["counts"]})

    def say(self, what: str) -> None:
        """Report a fallback, once."""
        if self.history.add_fallback(what):
            warn(f"compiled {self.history.name} {what}", FallbackWarning)
