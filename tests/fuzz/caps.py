"""A cap on memory and time, so that a reader that runs away fails a test and harms nothing else."""

import contextlib
import resource
import signal
from pathlib import Path

SECONDS = 10
"""Of CPU time."""
MEMORY = 2**30


class Fault(BaseException):
    """No reader catches it."""


def _late(*_):
    raise Fault(f"it took more than {SECONDS} seconds")


@contextlib.contextmanager
def capped():
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, _late)
    with contextlib.suppress(FileNotFoundError):  # Only Linux enforces it.
        most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MEMORY
        if limits[0] == resource.RLIM_INFINITY or most < limits[0]:
            resource.setrlimit(resource.RLIMIT_AS, (most, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
