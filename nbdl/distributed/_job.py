"""This process as one rank of an MPI job: joining it, waiting for the others, and leaving it.

MPI's own waits spin, take no signals, and last for ever if a rank has gone. So every call here is a
non-blocking one, and a rank that leaves tells the others how far it came.
"""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import os
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple

from nbdl.base.errors import error
from nbdl.base.sites import own_files
from nbdl.base.tracebacks import folded, is_plain
from nbdl.distributed import _launcher

SECONDS_TO_EXIT = 3.0
"""For a failed rank's exit handlers and threads."""
_SECONDS_FOR_OUTPUT = 0.2
"""A launcher that is told to abort may drop the lines that it has yet to pass on."""
_LONGEST_SLEEP = 0.005
_yield = getattr(os, "sched_yield", lambda: time.sleep(0))


class DistError(RuntimeError):
    """The ranks do not agree on what to do, or one of them is gone or late."""


class Stopped(SystemExit):
    """An exit on which all ranks have agreed, and so no failure of one."""


class Farewell(NamedTuple):
    rank: int
    calls: dict[int, int]
    """How many collective calls it made, by the number of each group that it has left."""
    final: bool
    """Whether its process is ending."""


def _load_mpi() -> tuple[Any, bool]:
    """mpi4py's module, and whether ending MPI is left to us."""
    try:
        import mpi4py

        if ours := "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.finalize = False  # it waits for all ranks, which a failed one must not
        return importlib.import_module("mpi4py.MPI"), ours
    except (ImportError, RuntimeError) as missing:
        message = f"several ranks need MPI, which cannot be loaded ({str(missing).splitlines()[0]})"
        raise error(DistError, message, "install it with: pip install mpi4py mpich") from None


class Job:
    def __init__(self, place: _launcher.Place) -> None:
        self.mpi, self._owns_mpi = _load_mpi()
        world = self.mpi.COMM_WORLD
        if world.size != place.size:
            message = f"the launcher started {place.size} ranks, and this MPI library sees {world.size}"
            fix = (
                "use the mpiexec that belongs to the MPI that mpi4py loads; under Slurm, try srun --mpi=pmi2"
            )
            raise error(DistError, message, fix)
        self.rank, self.size = world.rank, world.size
        self.calls: dict[int, int] = {}
        self.farewells: list[Farewell] = []
        self.closers: list[Callable[[], None]] = []
        """What has to be freed by all its ranks together, which is safe only when all are leaving."""
        self.on_end: Callable[[], None] = lambda: None
        """Called when this rank leaves in order, or has said why it fails."""
        self._pid = os.getpid()
        self._failed = 0
        """The status with which this rank is to end the job."""
        self._control, self.everyone = world.Dup(), world.Dup()
        self._sent: list[Any] = []
        self._earlier_hook, sys.excepthook = sys.excepthook, self._on_exception
        atexit.register(self._leave)

        neighbours = world.Split_type(self.mpi.COMM_TYPE_SHARED)
        _launcher.publish(_launcher.Place(self.rank, self.size, neighbours.rank, neighbours.size))
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {*range(os.cpu_count() or 1)}
        sharing = sum(bool(cores & theirs) for theirs in neighbours.allgather(cores))
        self.neighbours = {*neighbours.allgather(self.rank)}
        """The ranks on this machine."""
        neighbours.Free()
        self._spin = 0.005 if sharing <= len(cores) else 0.0001
        importlib.import_module("nbdl.compiler.threads").share_cores(sharing)

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise error(DistError, "a forked process, such as a loader's worker, cannot talk to the ranks")

    def wait(self, done: Callable[[], Any], check: Callable[[float], None], busy: bool = False) -> None:
        """Poll `done`. In a long wait `check` gets the seconds so far, and raises if the wait is in vain.

        It is `busy` if data is known to be moving, which it does only while MPI is polled.
        """
        began = time.monotonic()
        while not done():
            waited = time.monotonic() - began
            if waited < self._spin:
                _yield()
                continue
            while (message := self._control.improbe()) is not None:
                self.farewells.append(message.recv())
            check(waited)
            if busy:
                _yield()
            else:
                time.sleep(min(waited / 20, _LONGEST_SLEEP))

    def has_left(self, rank: int, group: int, calls: float) -> Farewell | None:
        """The rank's farewell, if it left the group after fewer than `calls` collective calls."""
        for farewell in self.farewells:
            if farewell.rank == rank and farewell.calls.get(group, 0 if farewell.final else calls) < calls:
                return farewell
        return None

    def say_farewell(self, calls: dict[int, int], final: bool = False) -> None:
        farewell = Farewell(self.rank, calls, final)
        self._sent += [self._control.isend(farewell, rank) for rank in range(self.size) if rank != self.rank]

    def _leave(self) -> None:
        if os.getpid() != self._pid:
            return
        self.on_end()
        if self.mpi.Is_finalized():
            return
        _flush()
        if self._failed:
            self._abort()
        self.say_farewell(self.calls, final=True)
        self.wait(lambda: sum(each.final for each in self.farewells) == self.size - 1, lambda waited: None)
        self.mpi.Request.Waitall(self._sent)
        for close in self.closers:
            close()
        if self._owns_mpi:
            self.mpi.Finalize()

    def _abort(self) -> None:
        for each in gc.get_objects():  # as Python would at its exit, which this comes before
            if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    each.flush()
        time.sleep(_SECONDS_FOR_OUTPUT)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own line would only bury the reason
        self.mpi.COMM_WORLD.Abort(self._failed)

    def _on_exception(self, kind: Any, failure: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() != self._pid or not is_plain(self._earlier_hook):
            self._earlier_hook(kind, failure, trace)
            self.fail(failure, trace)
        elif isinstance(failure, KeyboardInterrupt):
            self.fail(failure, trace)
        else:
            with folded(failure, trace) as shown:
                details = "".join(traceback.format_exception(kind, failure, shown))
            self.fail(failure, trace, details)

    def fail(self, failure: BaseException, trace: TracebackType | None, details: str = "") -> None:
        """Say which rank failed and where, and see to it that this process ends the job."""
        if os.getpid() != self._pid:
            return
        self.on_end()
        code = getattr(failure, "code", 1) if isinstance(failure, SystemExit) else 1
        self._failed = 130 if isinstance(failure, KeyboardInterrupt) else code if code in range(1, 256) else 1
        lines = [
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(trace)
            if _is_users(frame.f_code.co_filename)
        ]
        where = "".join(f" at {each}" for each in getattr(failure, "sites", ())[:1] or lines[-1:])
        cause = str(getattr(failure, "summary", failure)).partition("\n")[0]
        what = (
            f"was interrupted{where}"
            if isinstance(failure, KeyboardInterrupt)
            else f"failed{where}: {type(failure).__name__}: {cause}"
        )
        marked = "".join(f"[rank {self.rank}] {line}\n" for line in details.splitlines())
        _flush()
        sys.stderr.write(f"{marked}nbdl: rank {self.rank} of {self.size} {what}\n")  # whole, in one write
        _flush()
        backstop = threading.Timer(SECONDS_TO_EXIT, self._abort)
        backstop.daemon = True
        backstop.start()


def _is_users(filename: str) -> bool:
    pythons = filename.startswith(("<frozen", sysconfig.get_path("stdlib") + os.sep))
    return not (own_files[filename] or pythons or "site-packages" in filename)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):
            stream.flush()


class _Current:
    job: Job | None = None


current = _Current()


def join() -> Job | None:
    """The job that this process is a rank of, or None if it is alone. All its ranks have to call this."""
    if current.job is None and (place := _launcher.place()) is not None:
        if place.size > 1:
            current.job = Job(place)
        else:
            _launcher.publish(place)
    return current.job
