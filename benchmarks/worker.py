"""The inside of a contender's process: it answers one JSON request a line until its input closes."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import threading
from pathlib import Path
from time import perf_counter
from typing import Any

_CALLS_TO_GO_NATIVE = 10


def _seconds_a_step(trainer: Any, steps: int) -> float:
    native_before = trainer.native_calls and trainer.native_calls()
    start = perf_counter()
    trainer.run(steps)
    seconds = perf_counter() - start
    if trainer.native_calls and (native := trainer.native_calls() - native_before) < steps:
        raise RuntimeError(f"{steps} timed steps made {native} native calls, so some ran eagerly")
    return seconds / steps


def _trainers(contender: str, model: str, threads: int) -> Any:
    # Imported late: NumPy has to load after the process is pinned, and inside a timed `import nbdl`.
    from benchmarks.contenders import find_contender
    from benchmarks.models import find_model

    return find_contender(contender).trainers(find_model(model), threads)


def _checked_steps(model: str) -> int:
    """How many first losses are compared. They also bring every contender to its full speed."""
    from benchmarks.models import find_model

    return max(4, min(30, int(2e10 / find_model(model).flops)))


def _resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def _forget_peak() -> None:
    """Hand freed memory back, and have the system's high-water mark start again from what is left."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _spin() -> None:
    while True:
        pass


class Requests:
    def prepare(self, contender: str, model: str, threads: int, turn_seconds: float) -> dict[str, Any]:
        """Record every variant's first losses, and keep the fastest variant for the turns."""
        trainers, checked = list(_trainers(contender, model, threads)), _checked_steps(model)
        losses = {trainer.variant: [trainer.run(1) for _ in range(checked)] for trainer in trainers}
        best = [_seconds_a_step(trainer, 1) for trainer in trainers]
        steps = max(1, round(turn_seconds / min(best)))
        for _ in range(min(5, int(1 / sum(best)))):
            best = [min(old, _seconds_a_step(each, steps)) for old, each in zip(best, trainers, strict=True)]
        self.trainer = trainers[best.index(min(best))]
        self.steps = max(1, round(turn_seconds / min(best)))
        # The contender before a turn leaves its own data in the caches, and our threads asleep. That is
        # nothing beside a long step.
        self.warming = max(1, self.steps // 5) if min(best) < 0.1 else 0
        length = (self.steps + self.warming) * min(best)
        return {"variant": self.trainer.variant, "losses": losses, "turn": length}

    def turn(self) -> float:
        if self.warming:
            self.trainer.run(self.warming)
        return _seconds_a_step(self.trainer, self.steps)

    def memory(self, contender: str, model: str, threads: int) -> tuple[int, int]:
        """The most bytes above the idle process: in a step at full speed, and on the way there.

        The idle process has trained a model of a few bytes, so its libraries are loaded. Parameters and
        optimizer state count as part of the step.
        """
        next(_trainers(contender, "2-2-2@2", threads)).run(4)
        _forget_peak()
        idle = _resident("VmRSS")
        trainer, peaks = next(_trainers(contender, model, threads)), []
        for steps in 4, 2:
            _forget_peak()
            trainer.run(steps)
            peaks.append(_resident("VmHWM") - idle)
        return peaks[1], peaks[0]

    def keep_busy(self) -> None:
        threading.Thread(target=_spin, daemon=True).start()

    def cold_start(self, contender: str, model: str, threads: int) -> float:
        """Seconds from the first call until a step has run as native code."""
        trainer = next(_trainers(contender, model, threads))
        start = perf_counter()
        for _ in range(_CALLS_TO_GO_NATIVE):
            trainer.run(1)
            if trainer.native_calls is None or trainer.native_calls():
                return perf_counter() - start
        raise RuntimeError(f"no step ran natively in {_CALLS_TO_GO_NATIVE} calls")

    def import_time(self, package: str) -> float:
        start = perf_counter()
        __import__(package)
        return perf_counter() - start

    def peak(self, threads: int) -> float:
        from nbdl.compiler.cpu.peak import measure

        return measure(threads)


def main() -> None:
    if cores := [int(core) for core in sys.argv[1:]]:
        os.sched_setaffinity(0, cores)
    # Whatever a framework prints must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    requests = Requests()
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(getattr(requests, name)(*arguments)), file=replies)


if __name__ == "__main__":
    main()
