"""`nbdl run -n`: the same command in several processes, which MPI's own launcher starts."""

from __future__ import annotations

import faulthandler
import io
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec

from nbdl.distributed import _job, _launcher

_INSTALL = f"{sys.executable} -m pip install mpi4py mpich"
_WITHIN_THIS_MACHINE = {"UCX_TLS": "self,sm"}
"""Shared memory, so that MPI neither looks for network cards nor listens on them."""


class LaunchError(Exception):
    """Something the user can put right, so it is shown without a traceback."""


def _mpiexec() -> list[str]:
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()]
    path = shutil.which("mpiexec", path=os.pathsep.join(folders))
    if path is None or find_spec("mpi4py") is None:
        raise LaunchError(f"several ranks need MPI; run: {_INSTALL}")
    version = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
    if "HYDRA" in version:  # MPICH's, which would otherwise spread over a batch job's machines
        return [path, "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
    return [path, "--oversubscribe", "--bind-to", "none"] if "Open" in version else [path]


def command(count: int, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """What runs Python with these arguments on `count` ranks, and its environment."""
    from nbdl.compiler.threads import get_num_threads

    environment = {
        **_WITHIN_THIS_MACHINE,
        "OMP_NUM_THREADS": str(max(1, get_num_threads() // count)),
        "MASTER_ADDR": "127.0.0.1",  # scripts for torchrun may read these two, and nothing uses them
        "MASTER_PORT": "29500",
        **os.environ,
        _launcher.OURS: "terminal" if sys.stderr.isatty() else "pipe",
        _STARTING: "1",
    }
    return [*_mpiexec(), "-n", str(count), sys.executable, *arguments], environment


_STARTING = "NBDL_STARTING_RANK"
"""Tells a rank from its launcher, which has the same arguments. The rank's own children do not get it."""


def prepare(count: int | None, arguments: Sequence[str], script: str) -> None:
    """Become the launcher of `count` ranks, or if this process is a rank, get it ready for the script."""
    place = _launcher.place()
    if os.environ.pop(_STARTING, None) and place is not None:
        become_rank(place)
    elif count is None:
        if place is not None:
            _launcher.publish(place)
    elif count == 1 or not os.path.exists(script):  # which is then said once
        _launcher.publish(_launcher.Place(0, 1, 0, 1))
    elif place is not None and place.size > 1:
        raise LaunchError(f"this is one of {place.size} ranks already; leave out -n under mpiexec or srun")
    else:
        line, environment = command(count, ["-m", "nbdl", *arguments])
        if sys.platform == "win32":
            sys.exit(subprocess.call(line, env=environment))
        os.execve(line[0], line, environment)  # so that signals reach it, and through it the ranks


def become_rank(place: _launcher.Place) -> None:
    if hasattr(os, "fork") and (child := os.fork()):
        _attend(child, place)
    faulthandler.enable()
    for stream in sys.stdout, sys.stderr:  # whole lines, at once, although they go to a pipe
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    try:
        _job.join()  # now, so that a rank that ends before init_process_group() is missed
    except _job.DistError as failure:
        raise LaunchError(str(failure)) from None


def _attend(child: int, place: _launcher.Place) -> None:
    """Wait for the rank's real process, which cannot say so itself if it is killed."""
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)  # the launcher sends them to the whole group
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        hint = "; it may have run out of memory" if -code == signal.SIGKILL else ""
        cause = f"signal {-code} ({signal.strsignal(-code)}){hint}"
        print(f"nbdl: rank {place.rank} of {place.size} was ended by {cause}", file=sys.stderr, flush=True)
    os._exit(128 - code if code < 0 else code)


def ended(how: SystemExit | None) -> None:
    """Called when the script has come to its end or called `sys.exit`."""
    job = _job.current.job
    if job is None or isinstance(how, _job.Stopped):
        return
    if how is not None and how.code not in (0, None):
        job.fail(how, how.__traceback__)
    elif how is None and job.rank == 0 and not job.calls:
        note = f"the script never called init_process_group(), so its {job.size} ranks each worked alone"
        print(f"nbdl: {note}", file=sys.stderr)
