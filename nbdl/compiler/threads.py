"""How many threads native code runs on, and is compiled on."""

from __future__ import annotations

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nbdl.base.errors import error

Made = TypeVar("Made")


def _quotas(root: Path) -> Iterator[float]:
    """The cores' worth of time that each control group above this process allows, in either version."""
    try:
        listed = os.fsdecode((root / "proc/self/cgroup").read_bytes())
        groups = [line.split(":", 2) for line in listed.splitlines()]
    except (OSError, ValueError):
        groups = []
    for *_, controllers, path in [each for each in groups if len(each) == 3] or [["", "/"], ["cpu", "/"]]:
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A container often has its own group mounted as the root, and then the longer paths do not exist.
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            at = root / "sys/fs/cgroup" / controllers / folder
            try:
                quota, period = map(int, b" ".join((at / name).read_bytes() for name in names).split())
            except (OSError, ValueError):  # no limit is spelled "max"
                continue
            if quota > 0 and period > 0:  # or -1
                yield quota / period


def _available(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += map(math.ceil, _quotas(root))  # a container may see many more cores than it may keep busy
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


class _Setting:
    count = _available()
    chosen = bool(os.environ.get("OMP_NUM_THREADS"))


setting = _Setting()


def get_num_threads() -> int:
    return setting.count


def set_num_threads(count: int, /) -> None:
    """Use this many threads in generated code, compiled or eager, and in NumPy's BLAS."""
    if isinstance(count, bool) or not hasattr(count, "__index__") or operator.index(count) < 1:
        raise error(RuntimeError, f"set_num_threads expects a positive integer, got {count!r}")
    from threadpoolctl import threadpool_limits

    count = operator.index(count)
    threadpool_limits(count, user_api="blas")
    setting.count, setting.chosen = count, True


def share_cores(ranks: int) -> None:
    """Keep to this process's share of the cores that `ranks` processes have, unless the user has chosen."""
    if not setting.chosen:
        set_num_threads(max(1, setting.count // ranks))


def together(job: Callable[[str], Made], texts: Sequence[str]) -> list[Made]:
    """One thread for each. What another fails at, or could not be started for, this thread does itself."""
    done: dict[str, Made] = {}

    def attempt(text: str) -> None:
        with suppress(Exception):
            done[text] = job(text)

    started = []
    try:
        for text in texts[1:]:
            with suppress(RuntimeError):
                (thread := threading.Thread(target=attempt, args=(text,), name="nbdl-compile")).start()
                started.append(thread)
        done.update((text, job(text)) for text in texts[:1])
    finally:
        for thread in started:
            thread.join()
    return [done.get(text) or job(text) for text in texts]
