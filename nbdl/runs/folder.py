"""A run's files. docs/runs.md describes them."""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nbdl import serialization
from nbdl.base import gpu
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.room import is_full_disk
from nbdl.formats.files import rename_over
from nbdl.runs import layout

VERSION = 1
START_AGAIN = "to start again, choose another folder or pass resume=False"
_RESTORE = f"put back a good copy; or {START_AGAIN}"
_taken: weakref.WeakValueDictionary[str, Folder] = weakref.WeakValueDictionary()


def _lock(descriptor: int) -> bool:
    """The system lets go of this kind of lock when its process ends, and a forked worker does not hold it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as failure:  # some file systems have no locks
        return failure.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def load(source: Any) -> Any:
    """What was on any rank's GPU comes to this rank's."""

    def place(storage: Any, location: str) -> Any:
        return storage.cuda() if location != "cpu" and gpu.count() else storage

    return serialization.load(source, place, weights_only=False)


def _storable(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text that `float` reads."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return list(map(_storable, value)) if isinstance(value, list) else value


@uninterrupted
class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint, self.metrics = path / "checkpoint.safetensors", path / "metrics.jsonl"
        self._drafts = path / ".nbdl-drafts"
        """A folder, because a save that is killed also leaves a file whose name safetensors chose."""
        self._open = ExitStack()

    def begin(self, resume: bool) -> dict[str, Any] | None:
        """Take the folder for this process, and read its checkpoint."""
        # A cell that was interrupted may still have its run, and Windows would take that for another process.
        if (earlier := _taken.get(name := os.path.realpath(self.path))) is not None:
            earlier.end()
        _taken[name] = self
        with self._writing():
            lock = self._open.enter_context((self.path / ".lock").open("ab"))
        if not _lock(lock.fileno()):
            message = f"Run: another process is running in {self.path}"
            raise error(
                RuntimeError, message, "give each run a folder; ranks share one after init_process_group()"
            )
        with self._writing():  # now, and not after the training that the first checkpoint would keep
            self._drafts.mkdir(exist_ok=True)
        shutil.rmtree(self._drafts, ignore_errors=True)
        if resume and self.checkpoint.exists():
            return self._read()
        for file in self.checkpoint, self.metrics:
            if file.exists():
                rename_over(file, Path(f"{file}.old"))
        return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if not self.path.is_dir():  # it may also have been removed during the run
                self.path.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as failure:
            said = os.strerror(failure.errno) if failure.errno else failure
            reason = "it is a file" if self.path.is_file() else failure.strerror or said
            fix = "make room on its disk" if is_full_disk(failure) else "choose another folder"
            refusal = error(type(failure), f"Run: cannot write in the folder {self.path}: {reason}", fix)
            refusal.errno = failure.errno
            raise refusal from None

    def _read(self) -> dict[str, Any]:
        try:
            saved = load(self.checkpoint)
        except (RuntimeError, EOFError) as failure:
            reason = getattr(failure, "summary", failure)
            raise error(type(failure), f"Run: {reason}", _RESTORE) from None
        version = saved.get("nbdl.run") if isinstance(saved, dict) else None
        if version is None:
            raise error(ValueError, f"Run: {self.checkpoint} is not the checkpoint of a Run", START_AGAIN)
        if type(version) is not int:
            raise error(ValueError, f"Run: {self.checkpoint} is damaged: its format is no number", _RESTORE)
        if version != VERSION:
            message = f"Run: {self.checkpoint} has format {version}, and this nbdl reads format {VERSION}"
            raise error(ValueError, message, "upgrade nbdl")
        if (wrong := layout.misfit(saved)) is not None:
            raise error(
                ValueError, f"Run: {self.checkpoint} is damaged: {wrong} is missing or wrong", _RESTORE
            )
        return saved

    def rewind(self, size: int) -> None:
        """Drop the metrics of the steps that will be taken again, and a line that was cut short."""
        with self._writing(), self.metrics.open("a+b") as file:
            end = min(size, file.seek(0, os.SEEK_END))
            while end:
                start = file.seek(max(end - 2**16, 0))
                found = file.read(end - start).rfind(b"\n")
                end = start + found + 1
                if found >= 0:
                    break
            file.truncate(end)

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        lines = [json.dumps({name: _storable(value) for name, value in row.items()}) + "\n" for row in rows]
        if lines:
            with self._writing():
                self._append("".join(lines).encode())

    def _append(self, lines: bytes) -> None:
        with self.metrics.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while lines:
                    lines = lines[file.write(lines) :]
            except OSError:
                with suppress(OSError):  # half a line would stop whatever reads the file
                    file.truncate(size)
                raise

    def write(self, contents: Mapping[str, Any]) -> None:
        draft = self._drafts / self.checkpoint.name
        try:
            with self._writing(), self.metrics.open("ab") as file:
                os.fsync(file.fileno())
                self._drafts.mkdir(exist_ok=True)
                own = {"nbdl.run": VERSION, "metrics_size": file.tell()}
                serialization.save({**own, **contents}, draft)
                rename_over(draft, self.checkpoint)
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def end(self) -> None:
        self._open.close()
