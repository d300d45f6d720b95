"""Starting ranks on this machine, through MPI's own launcher."""

from __future__ import annotations

import faulthandler
import importlib
import io
import mmap
import multiprocessing.spawn
import os
import pickle
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from nbdl.base.errors import error, unsupported
from nbdl.distributed import _job, _launcher

_STARTING = "NBDL_STARTING_RANK"
"""Tells a rank from its launcher, which has the same arguments. The rank's own children do not get it."""
_DEFAULTS = {
    "UCX_TLS": "self,sm",  # shared memory, so that MPI neither looks for network cards nor listens on them
    "MASTER_ADDR": "127.0.0.1",  # scripts for torchrun may read these two, and nothing uses them
    "MASTER_PORT": "29500",
}


def _mpiexec() -> list[str]:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()]
    path = shutil.which("mpiexec", path=os.pathsep.join(folders))
    if path is None or find_spec("mpi4py") is None:
        fix = f"run: {sys.executable} -m pip install mpi4py mpich"
        raise error(_job.DistError, "several ranks need MPI, which is not installed", fix)
    version = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
    if b"HYDRA" in version:  # MPICH's, which would otherwise spread over a batch job's machines
        return [path, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    return [path, "--oversubscribe", "--bind-to", "none"] if b"Open" in version else [path]


def command(count: int, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """What runs Python with these arguments on `count` ranks, and its environment."""
    if (place := _launcher.place()) is not None and place.size > 1:
        fix = "leave out -n under mpiexec or srun, and call spawn() only under `if __name__ == '__main__':`"
        raise error(_job.DistError, f"this process is one of {place.size} ranks, and cannot start more", fix)
    threads = importlib.import_module("nbdl.compiler.threads").get_num_threads()
    environment = {
        **_DEFAULTS,
        "OMP_NUM_THREADS": str(max(1, threads // count)),
        **os.environ,
        _launcher.TERMINALS: " ".join(name for name in ("stdout", "stderr") if getattr(sys, name).isatty()),
        _STARTING: "1",
    }
    return [*_mpiexec(), "-n", str(count), sys.executable, *arguments], environment


def become_rank() -> bool:
    """If `command` started this process, get it ready to be a rank."""
    if not os.environ.pop(_STARTING, None) or (place := _launcher.place()) is None:
        return False
    at_work = mmap.mmap(-1, 1)  # a flag that both sides of the fork see
    if sys.platform != "win32" and (child := os.fork()):
        _attend(child, place, at_work)
    faulthandler.enable()
    for stream in sys.stdout, sys.stderr:  # whole lines, at once, although they go to a pipe
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    if job := _job.join():  # now, so that a rank that ends before init_process_group() is missed
        at_work[0] = 1
        job.on_end = lambda: at_work.__setitem__(0, 0)
    return True


def _attend(child: int, place: _launcher.Place, at_work: mmap.mmap) -> None:
    """Wait for the rank's real process, which cannot say so itself if it is killed or calls `os._exit`."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows cannot fork")
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)  # the launcher sends them to the whole group
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        hint = "; it may have run out of memory" if -code == signal.SIGKILL else ""
        cause = f"signal {-code} ({signal.strsignal(-code)}){hint}"
        sys.stderr.write(f"nbdl: rank {place.rank} of {place.size} was ended by {cause}\n")
    elif at_work[0]:  # the launcher now kills the others, and would pass on a status of 0
        cause = f"os._exit({code}) or the like, which ends all ranks; use sys.exit"
        sys.stderr.write(f"nbdl: rank {place.rank} of {place.size} was ended by {cause}\n")
        code = code or 1
    sys.stderr.flush()
    os._exit(128 - code if code < 0 else code)


def note_exit(how: SystemExit) -> None:
    """A rank that exits with an error ends the job, as one that raises does."""
    if (job := _job.current.job) and how.code not in (0, None) and not isinstance(how, _job.Stopped):
        job.fail(how, how.__traceback__)


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """`torch.multiprocessing.spawn`: call `fn(rank, *args)` on `nprocs` ranks, and wait for them."""
    for name, value, usual in (
        ("join", join, True),
        ("daemon", daemon, False),
        ("start_method", start_method, "spawn"),
    ):
        if value != usual:
            raise unsupported("spawn", name, value)
    if nprocs < 1:
        raise error(ValueError, f"spawn: expected at least 1 as nprocs, got {nprocs}")
    preparation = multiprocessing.spawn.get_preparation_data("rank")
    del preparation["authkey"]
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "call"), "wb") as file:
            pickle.dump(preparation, file)
            pickle.dump((fn, tuple(args)), file)
        arguments = ["-c", f"import {__name__} as starting; starting._spawned()", path]
        line, environment = command(nprocs, arguments) if nprocs > 1 else ([sys.executable, *arguments], None)
        status = _wait_for(subprocess.Popen(line, env=environment))
    if status == 128 + signal.SIGTERM:
        raise SystemExit(status)
    if status:
        raise error(
            _job.DistError, f"spawn: the ranks ended with status {status}, for the reason shown above"
        )


def _wait_for(launcher: subprocess.Popen[bytes]) -> int:
    forwards = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, lambda *_: launcher.terminate()) if forwards else None
    try:
        return launcher.wait()
    finally:
        launcher.kill()
        if earlier is not None:
            signal.signal(signal.SIGTERM, earlier)


def _spawned() -> None:
    become_rank()
    with open(sys.argv[1], "rb") as file:
        multiprocessing.spawn.prepare(pickle.load(file))
        function, arguments = pickle.load(file)
    try:
        function(_job.current.job.rank if _job.current.job else 0, *arguments)
    except SystemExit as how:
        note_exit(how)
        raise
