"""`nbdl run --record FILE`: the panel's view of a script, in a file that JupyterLab opens.

The file is one JSON object. `view` is a message of `protocol.py` with the whole state, and `problems` is as
in `problems.py`. Both are bounded, so the file does not grow with the length of the run. A change to either
that would make an old file misread needs a new `VERSION` here, and a reader for the old one.
"""

from __future__ import annotations

import json
import os
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from nbdl.base.errors import warn
from nbdl.base.sites import Cell
from nbdl.diagnose import findings
from nbdl.formats.files import replacing
from nbdl.notebook.feed import Feed
from nbdl.notebook.problems import Problems

FORMAT = "nbdl-record"
VERSION = 1

INTERVAL = 2.0
TIME_SHARE = 0.01
"""A file so large, or a disk so slow, that writing would take more of the time is written less often."""

_OPENING = json.dumps({"format": FORMAT})[:-1].encode()


class Record:
    """Records what runs inside `with`. Making one raises OSError if the file cannot be written."""

    def __init__(self, path: str, argv: Sequence[str], variables: Callable[[], Mapping[str, object]]) -> None:
        self._path = os.path.abspath(path)
        self._command = shlex.join(argv).encode(errors="replace").decode()
        self._started = _now()
        self._feed = Feed(lambda _message: self._changed(), variables)
        self._problems = Problems(self._found)
        self._writing = threading.Lock()
        self._due = 0.0
        self._warned = False
        self._process = os.getpid()
        _check_replaceable(path)
        self._write("running")

    def __enter__(self) -> None:
        self._feed.cell_started(Cell(None, None))
        findings.listeners.append(self._problems.add)

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        self._feed.cell_ended(failure)
        self._feed.stop()
        findings.listeners.remove(self._problems.add)
        self._problems.cell_ended(failure)
        if failure is None or (isinstance(failure, SystemExit) and not failure.code):
            self._try_writing("finished")
        else:
            self._try_writing("interrupted" if isinstance(failure, KeyboardInterrupt) else "failed")

    def _changed(self) -> None:
        start = time.monotonic()
        if start >= self._due:
            self._try_writing("running")
            self._due = start + max(INTERVAL, (time.monotonic() - start) / TIME_SHARE)

    def _found(self) -> None:
        self._try_writing("running")

    def _try_writing(self, state: str) -> None:
        try:
            if os.getpid() == self._process:
                self._write(state)
        except OSError as failure:  # A full disk must not end the training.
            if not self._warned:
                self._warned = True
                warn(f"the record {self._path!r} is out of date: {failure.strerror}", RuntimeWarning)

    def _write(self, state: str) -> None:
        view: Any = self._feed.request("everything", {})
        for update in view["updates"]:
            update["live"] = False  # A script that is killed could never take it back.
        record = {
            "format": FORMAT,
            "version": VERSION,
            "command": self._command,
            "folder": os.path.dirname(self._path),
            "state": state,
            "started": self._started,
            "written": _now(),
            "view": view,
            "problems": self._problems.message()["problems"],
        }
        with self._writing, replacing(self._path) as draft:
            draft.write_text(json.dumps(record), "ascii")


def _check_replaceable(path: str) -> None:
    """`--record train.py` is an easy slip, and must not cost the user that file."""
    if not os.path.exists(path):
        return
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(len(_OPENING)) in (b"", _OPENING):
                return
    raise FileExistsError(0, "it exists and is not a record; choose another name, such as run.nbdl")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
