"""`nbdl run -n`: the same command in several processes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

from nbdl.distributed import _job, _launcher, _starting


def prepare(count: int | None, arguments: Sequence[str], script: str) -> bool:
    """Become the launcher of `count` ranks, or get ready for the script. False after an error."""
    try:
        if _starting.become_rank():
            return True
        if count is not None and count > 1 and os.path.exists(script):  # a missing one is reported once
            line, environment = _starting.command(count, ["-m", "nbdl", *arguments])
            if sys.platform == "win32":
                sys.exit(subprocess.call(line, env=environment))
            os.execve(line[0], line, environment)  # so that signals reach it, and through it the ranks
    except _job.DistError as failure:
        message = str(failure).splitlines()
        print(f"nbdl run: {message[0]}; {message[-1].removeprefix('  fix: ')}", file=sys.stderr)
        return False
    if place := _launcher.place() or (count and _launcher.Place(0, 1, 0, 1)):
        _launcher.publish(place)
    return True


def ended(how: SystemExit | None) -> None:
    """Called when the script has come to its end or called `sys.exit`."""
    if how is not None:
        _starting.note_exit(how)
    elif (job := _job.current.job) and job.rank == 0 and not job.calls:
        note = f"the script never called init_process_group(), so its {job.size} ranks each worked alone"
        print(f"nbdl: {note}", file=sys.stderr)
