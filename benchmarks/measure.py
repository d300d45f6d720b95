"""Takes the measurements. Times drift between runs far more than ratios inside one, so all take turns."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.contenders import find_contender
from benchmarks.process import Worker

Timings = dict[str, list[float]]
"""Seconds or bytes by contender, one entry a round."""

# A few float32 roundings. Over the checked steps the loss falls by many times as much, so a contender
# with a wrong gradient or update is caught too.
LOSS_TOLERANCE = 5e-6

BESIDE, ALONE = "beside a busy process", "alone on one thread"


@dataclass(frozen=True)
class Effort:
    """How long to measure for."""

    seconds: float
    """For each contender's turns together, on average."""
    turn_seconds: float
    rounds: int | None

    def rounds_of(self, turns: Sequence[float]) -> int:
        return self.rounds or max(3, round(self.seconds * len(turns) / sum(turns)))


@dataclass
class Race:
    """One model's steps."""

    seconds: Timings = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)
    losses: dict[str, list[float]] = field(default_factory=dict)


def _environment(contender: str, cache: Path | None) -> dict[str, str]:
    names = () if cache is None else ("XDG_CACHE_HOME", "NBDL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    return find_contender(contender).environment | {name: f"{cache}/{contender}/{name}" for name in names}


def race(model: str, contenders: Sequence[str], threads: int, effort: Effort, cache: Path | None) -> Race:
    """Time steps. Compilers keep their code under `cache`, or else where they usually do."""
    result = Race(seconds={name: [] for name in contenders})
    with ExitStack() as stack:
        workers, turns = {}, []
        for name in contenders:
            workers[name] = stack.enter_context(Worker(name, threads, _environment(name, cache)))
            prepared = workers[name].ask("prepare", name, model, threads, effort.turn_seconds)
            result.variants[name] = prepared["variant"]
            turns.append(prepared["turn"])
            for variant, losses in prepared["losses"].items():
                result.losses[f"{name} ({variant})" if variant else name] = losses
        # Shuffled, so that nobody always follows the same neighbour.
        order = random.Random(0)
        for _ in range(effort.rounds_of(turns)):
            for name in order.sample(contenders, len(contenders)):
                result.seconds[name].append(workers[name].ask("turn"))
    return result


def cold_starts(model: str, contenders: Sequence[str], threads: int, rounds: int, cache: Path) -> Timings:
    """Seconds from the first call until a step has run natively, each in a new process with empty caches.

    The first round fills `cache`, which must be empty. A contender that has used ten seconds stops there.
    """
    seconds: Timings = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in contenders:
            if sum(seconds[name]) < 10:
                with TemporaryDirectory() as empty:
                    environment = _environment(name, Path(empty) if seconds[name] else cache)
                    with Worker(name, threads, environment) as worker:
                        seconds[name].append(worker.ask("cold_start", name, model, threads))
    return seconds


def memory(model: str, contenders: Sequence[str], threads: int) -> tuple[Timings, Timings]:
    """The most bytes above the idle process: in a step at full speed, and in the first four steps."""
    steady, early = {}, {}
    for name in contenders:
        # glibc has its defaults, since memory that it keeps would count. With an empty cache, the idle
        # process has had to load its compiler.
        with TemporaryDirectory() as empty, Worker(name, threads, {"NBDL_CACHE_DIR": empty}) as worker:
            steady[name], early[name] = ([size] for size in worker.ask("memory", name, model, threads))
    return steady, early


def beside_a_busy_process(model: str, threads: int, effort: Effort) -> Timings:
    """A compiled step that shares its cores with a process that never rests, and one on a quiet core."""
    seconds: Timings = {BESIDE: [], ALONE: []}
    # A turn has to span many of the system's time slices.
    length = max(effort.turn_seconds, min(0.25, effort.seconds / 4))
    with (
        Worker(BESIDE, threads) as beside,
        Worker(ALONE, 1) as alone,
        Worker("the busy one", threads) as busy,
    ):
        busy.ask("keep_busy")
        turns = [
            worker.ask("prepare", "nbdl-compiled", model, count, length)["turn"]
            for worker, count in ((beside, threads), (alone, 1))
        ]
        for _ in range(effort.rounds_of(turns)):
            with busy.running():
                seconds[BESIDE].append(beside.ask("turn"))
            seconds[ALONE].append(alone.ask("turn"))
    return seconds


def imports(packages: Sequence[str], threads: int, rounds: int) -> Timings:
    seconds: Timings = {package: [] for package in packages}
    for _ in range(rounds + 1):
        for package in packages:
            with Worker(f"import {package}", threads) as worker:
                seconds[package].append(worker.ask("import_time", package))
    # The first round may have read the disk and written bytecode.
    return {package: times[1:] for package, times in seconds.items()}


def peak(threads: int) -> float:
    """The machine's best rate of float32 multiply-adds, in GFLOP/s."""
    with Worker("the peak measurement", threads) as worker:
        return max(worker.ask("peak", threads) for _ in range(3))


def speedup(seconds: Timings, ours: str, theirs: str) -> float:
    """How many times faster `ours` is: the median of the rounds' ratios."""
    return median(slow / fast for fast, slow in zip(seconds[ours], seconds[theirs], strict=False))


def disagreements(losses: Mapping[str, Sequence[float]]) -> list[str]:
    """A line for each contender whose losses leave those of torch eager, or else of the first contender."""
    referee = "torch-eager" if "torch-eager" in losses else next(iter(losses))
    lines = []
    for name, own in losses.items():
        for step, (loss, expected) in enumerate(zip(own, losses[referee], strict=True), start=1):
            if not abs(loss - expected) <= LOSS_TOLERANCE * abs(expected):
                lines.append(f"{name} has loss {loss:.7f} at step {step}, and {referee} has {expected:.7f}")
                break
    return lines
