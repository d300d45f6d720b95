"""The helper for long loops.

A checkpoint is taken between two rounds of a loop. To resume, the script runs again up to that loop, with the
generators and the state put back at each stage as they were then, so that it computes the same. The finished
rounds are skipped, and only then does everything get its saved state.
"""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, overload

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite
from nbdl.compiler import memoir
from nbdl.core.deferred import refuse_replay, unrecorded
from nbdl.distributed import GroupMember
from nbdl.distributed._channel import Alone
from nbdl.runs import checkpoints, metrics
from nbdl.runs.folder import START_AGAIN, Folder
from nbdl.runs.loops import END, Loop, Rounds
from nbdl.runs.progress import Progress
from nbdl.runs.state import State
from nbdl.runs.stopping import Termination

T = TypeVar("T")
_STOP, _SAVE, _ROWS = 1, 2, 4


def _channel() -> Alone:
    return Alone() if GroupMember.WORLD is None else GroupMember.WORLD._channel


class Run:
    """Progress, metrics and checkpoints for a training loop, which goes on from its last checkpoint.

    `state` names what the loop changes: models, optimizers, schedulers, and lists or dicts of your own. It is
    saved in `folder` every `save_seconds` or `save_steps`, on SIGTERM and at the end. With no folder
    nothing is written.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        state: Mapping[str, Any] | None = None,
        *,
        save_seconds: float | None = 60.0,
        save_steps: int | None = None,
        resume: bool = True,
        progress: bool = True,
    ) -> None:
        if not isinstance(folder, str | os.PathLike | None) or folder == "":
            raise error(TypeError, f"Run: expected a folder's path or None first, got {folder!r:.60}")
        for name, value in {"save_seconds": save_seconds, "save_steps": save_steps}.items():
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise error(ValueError, f"Run: expected a positive number or None as {name}, got {value!r}")
        if folder is not None and not state:
            message = "Run: with no state, a resumed run would skip its training and keep nothing of it"
            raise error(ValueError, message, "pass {'model': model, 'optimizer': optimizer} after the folder")
        self.step = 0
        """How many steps have been finished, in all epochs."""
        self.epoch: int | None = None
        """How many epochs have been finished, if there is a loop over them."""
        self._folder = None if folder is None else Folder(Path(folder).expanduser().absolute())
        self._state = State({} if state is None else state)
        self._save_seconds, self._save_steps = save_seconds, save_steps
        self._resume, self._shows_progress = resume, progress
        self._loops: list[Loop] = []
        self._site: RawSite | None = None
        """That of the outer loop, once it has begun."""
        self._resuming: dict[str, Any] | None = None
        """The checkpoint, until the script has come to its place."""
        self._channel, self._progress, self._termination = _channel(), Progress(False), Termination()
        self._metrics = metrics.Metrics()
        self._began = self._saved_at = time.monotonic()
        self._saved_step = 0

    @overload
    def epochs(self, items: int) -> Iterable[int]: ...
    @overload
    def epochs(self, items: Iterable[T]) -> Iterable[T]: ...
    def epochs(self, items: Any) -> Iterable[Any]:
        """The outer loop, over a count or any items. Those that a checkpoint has finished are skipped."""
        return Rounds("epoch", items, self._drive)

    @overload
    def steps(self, items: int) -> Iterable[int]: ...
    @overload
    def steps(self, items: Iterable[T]) -> Iterable[T]: ...
    def steps(self, items: Any) -> Iterable[Any]:
        """The same for a loader or any other source of steps, inside `epochs` or with no epochs at all."""
        return Rounds("step", items, self._drive)

    def log(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Add a line to metrics.jsonl. A number that several ranks log is averaged."""
        refuse_replay("it logs to a Run")
        if not isinstance(values, Mapping | None):
            raise error(TypeError, "Run.log: expected values with names", "write run.log(loss=loss)")
        given = {str(name): metrics.plain(name, value) for name, value in {**(values or {}), **named}.items()}
        if taken := given.keys() & metrics.POSITION:
            raise error(ValueError, f"Run.log: every line has its {min(taken)!r} already", "leave it out")
        if self._resuming is None:  # otherwise the file has this line
            epoch = {} if self.epoch is None else {"epoch": self.epoch}
            self._metrics.waiting.append(
                {"step": self.step, **epoch, "seconds": round(self._seconds(), 3), **given}
            )
            if self._site is not None and not self._loops:
                self._record(Alone())

    def mean(self, name: str) -> float:
        """The mean of what has been logged under `name` in this epoch, before a resume too."""
        return self._metrics.mean(name)

    def __repr__(self) -> str:
        return f"<Run{f' in {self._folder.path}' if self._folder else ''} at {self._position()}>"

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _position(self) -> str:
        return ("" if self.epoch is None else f"epoch {self.epoch}, ") + f"step {self.step}"

    def _say(self, text: str) -> None:
        if self._channel.rank == 0:
            self._progress.clear()
            print(f"nbdl: {text}", file=sys.stderr, flush=True)

    # ---- loops

    def _drive(self, loop: Loop) -> Iterator[Any]:
        outer = self._loops[-1] if self._loops else None
        if outer is not None and (outer.unit, loop.unit) != ("epoch", "step"):
            message = f"Run.{loop.unit}s cannot be inside Run.{outer.unit}s"
            raise error(
                RuntimeError, message, "wrap the loop over epochs and the one over steps, and no other"
            )
        if outer is not None and outer.has_steps:  # an evaluation, say, which need not be on all ranks
            yield from loop.items
            return
        try:
            self._loops.append(loop)
            if outer is None:
                self._begin(loop)
            else:
                outer.has_steps = True
            yield from self._rounds(loop)
        finally:
            self._leave(loop, outer is None)

    @uninterrupted
    def _leave(self, loop: Loop, is_outer: bool) -> None:
        self._loops.remove(loop)
        self._progress.clear(for_good=is_outer)
        if is_outer:
            self._end()

    def _rounds(self, loop: Loop) -> Iterator[Any]:
        iterator, item = self._enter(loop)
        total, is_outer = loop.total, loop is self._loops[0]
        label = "" if is_outer else f"epoch {self.epoch}"
        while item is not END:
            if loop.unit == "step" or not loop.has_steps:
                self._progress.show(label, loop.unit, loop.done, total, self._metrics.latest)
            if loop.unit == "epoch" and self._resuming is None:
                self._metrics.totals = {}
                loop.state_at_round = self._snapshot() if loop.has_steps else None
            loop.has_steps = False
            yield item
            flags = self._finish_round(loop)
            wanted = flags & (_STOP | _SAVE) or (is_outer and (total is None or loop.done >= total))
            random = self._random() if wanted or loop.unit == "epoch" else None
            contents = self._capture(random) if flags & (_STOP | _SAVE) else None
            loop.random_at_round, item = random, next(iterator, END)
            # None after an epoch's last step: the statements that follow it may need that step's variables.
            if is_outer if item is END else contents is not None:
                self._save(contents or self._capture(random or self._random()), item, bool(flags & _STOP))

    def _enter(self, loop: Loop) -> tuple[Iterator[Any], Any]:
        """The loop's iterator and its first item, after any that are finished."""
        saved, depth, randomness = self._resuming, len(self._loops) - 1, self._state.randomness
        if self._folder is not None:
            loop.check_resumable()
        if saved is None:
            loop.random_at_start = self._random()
            iterator = loop.iterator()
            loop.random_at_round = self._random()
            return iterator, next(iterator, END)
        rest = saved["rest"]
        loop.done = saved["loops"][depth][1]
        loop.random_at_start, loop.random_at_round = rest["random_of_loops"][depth]
        randomness.restore(loop.random_at_start)
        iterator = loop.iterator()
        if depth + 1 < len(saved["loops"]):
            if (start := rest["epoch_start"]) is not None:
                loop.state_at_round = start
                with unrecorded():
                    label = f"Run: the epoch's start in {self._folder and self._folder.checkpoint}"
                    self._state.restore(start["state"], start, label, START_AGAIN)
                    memoir.read(start["recorders"])
            randomness.restore(loop.random_at_round)
            return iterator, next(iterator, END)
        if depth:  # again, since the epoch's first statements have run
            self._restore(saved)
        with unrecorded():
            memoir.read(rest["recorders"])
        randomness.restore(rest["random"])
        loop.random_at_round, self._resuming = rest["random"], None
        item = next(iterator, END)
        if item is not END or depth:  # an epoch's steps are not saved after their last
            checkpoints.check_next(saved, loop.unit, item)
        return iterator, item

    def _finish_round(self, loop: Loop) -> int:
        """Count the round, and agree with the other ranks on what to do before the next."""
        if self._resuming is not None:
            message = "Run: the checkpoint is from inside run.steps(), and this epoch has no such loop"
            raise error(RuntimeError, message, START_AGAIN)
        with unrecorded():  # in every round, so that a checkpoint does not change which ops run together
            loop.done += 1
        what = f"the end of a run's {loop.unit}" + ("" if self.epoch is None else f" (epoch {self.epoch})")
        if loop.unit == "step":
            self.step += 1
        else:
            self.epoch = loop.done
            self.step += not loop.has_steps
        note = _STOP * self._termination.asked + _SAVE * self._is_due() + _ROWS * bool(self._metrics.waiting)
        flags = functools.reduce(operator.or_, self._channel.agree(what, note))
        if flags & _ROWS:
            self._record(self._channel)
        return flags

    def _is_due(self) -> bool:
        seconds, steps = self._save_seconds or math.inf, self._save_steps or math.inf
        late = time.monotonic() - self._saved_at >= seconds
        return self._folder is not None and (late or self.step // steps > self._saved_step // steps)

    @uninterrupted
    def _record(self, among: Alone) -> None:
        rows = self._metrics.take(among)
        if self._folder is not None and self._channel.rank == 0:
            self._folder.append(rows)

    # ---- the outer loop's start and end, and checkpoints

    def _begin(self, loop: Loop) -> None:
        if self._folder is not None:
            loop.check_not_second(self._site)
        self._channel = _channel()
        self._progress = Progress(self._shows_progress and self._channel.rank == 0)
        self.step, self.epoch, self._metrics.totals = 0, 0 if loop.unit == "epoch" else None, {}
        self._began = self._saved_at = time.monotonic()
        if self._folder is not None:
            with unrecorded():
                self._state.try_saving()
                self._state.randomness.search()
                saved = checkpoints.begin(self._folder, self._channel, self._resume)
            if saved is not None:
                self._take_up(self._folder, saved, loop)
            self._termination.hold()
        self._site, self._resume, self._saved_step = loop.site, True, self.step

    def _take_up(self, folder: Folder, saved: dict[str, Any], loop: Loop) -> None:
        unit, done = saved["loops"][0]
        if unit != loop.unit:
            message = (
                f"Run: {folder.checkpoint} is from a loop over {unit}s, and this one is over {loop.unit}s"
            )
            raise error(ValueError, message, START_AGAIN)
        for states in filter(None, chain([saved["rest"]["random"]], *saved["rest"]["random_of_loops"])):
            if (name := self._state.randomness.misfit(states)) is not None:
                message = (
                    f"Run: {folder.checkpoint} does not fit the generator {name.removeprefix('state ')!r}"
                )
                raise error(ValueError, f"{message}: it was of another kind, or is damaged", START_AGAIN)
        optimizers = saved["rest"].get("optimizers", {})
        self._state.check_optimizers(optimizers, f"Run: {folder.checkpoint}", START_AGAIN)
        self._restore(saved)
        self._state.randomness.check(saved["rest"]["random"])
        self._resuming, self._metrics.waiting = saved, []
        self.step, self.epoch = saved["step"], saved["epoch"]
        self._began -= saved["seconds"]
        if self._channel.rank == 0:
            folder.rewind(saved["metrics_size"])
        if loop.total is not None and done >= loop.total:
            self._say(f"{folder.checkpoint} has finished {done} {unit}s, so none is left; {START_AGAIN}")
        else:
            self._say(f"resuming from {folder.checkpoint} at {self._position()}")

    @uninterrupted
    def _restore(self, saved: dict[str, Any]) -> None:
        with unrecorded():
            label = f"Run: {self._folder and self._folder.checkpoint}"
            self._state.restore(saved["state"], saved["rest"], label, START_AGAIN)
        self._metrics.totals = dict(saved["rest"]["totals"])

    def _end(self) -> None:
        began, self._resuming = self._site is not None, None
        memoir.forget()
        try:
            if began:
                self._record(Alone())
        finally:
            if self._folder is not None:
                self._folder.end()
            self._termination.release()

    def _random(self) -> Any:
        with unrecorded():
            return None if self._folder is None else self._state.randomness.capture()

    def _snapshot(self) -> dict[str, Any] | None:
        with unrecorded():
            found = None if self._folder is None else self._state.snapshot()
        return found and {**found, "recorders": memoir.write()}

    def _capture(self, random: Any) -> dict[str, Any]:
        if self._folder is None:
            return {}
        with unrecorded():
            state, rest = self._state.capture()
        rest |= {
            "random": random,
            "random_of_loops": [(each.random_at_start, each.random_at_round) for each in self._loops],
            "optimizers": self._state.optimizers(),
            "totals": self._metrics.totals,
            "epoch_start": self._loops[0].state_at_round if len(self._loops) > 1 else None,
            "recorders": memoir.write(),
        }
        position = {"step": self.step, "epoch": self.epoch, "seconds": self._seconds()}
        return {
            **position,
            "loops": [(each.unit, each.done) for each in self._loops],
            "state": state,
            "rest": rest,
        }

    def _save(self, contents: dict[str, Any], item: Any, stop: bool) -> None:
        if self._folder is None:
            return
        with unrecorded():
            contents["rest"]["next"] = None if item is END else checkpoints.digest_of_batch(item)
            checkpoints.write(self._folder, self._channel, contents)
        self._saved_at, self._saved_step = time.monotonic(), self.step
        if stop:
            self._say(f"stopped by SIGTERM at {self._position()}; run it again to go on from there")
            self._termination.stop()
