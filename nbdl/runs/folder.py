"""A run's files. docs/runs.md describes them."""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nbdl import serialization
from nbdl.base import gpu
from nbdl.base.errors import error

VERSION = 1
START_AGAIN = "to start again, choose another folder or pass resume=False"


def _lock(descriptor: int) -> bool:
    """The system lets go of this kind of lock when its process ends, and a forked worker does not hold it."""
    if sys.platform != "win32":
        import fcntl

        try:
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


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint, self.metrics = path / "checkpoint.safetensors", path / "metrics.jsonl"
        self._drafts = path / ".nbdl-drafts"
        """A folder, because a save that is killed also leaves a file whose name safetensors chose."""
        self._open = ExitStack()

    def begin(self, resume: bool) -> dict[str, Any] | None:
        """Take the folder for this process, and read its checkpoint."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not _lock(self._open.enter_context((self.path / ".lock").open("ab")).fileno()):
            message = f"Run: another process is running in {self.path}"
            raise error(
                RuntimeError, message, "give each run a folder; ranks share one after init_process_group()"
            )
        shutil.rmtree(self._drafts, ignore_errors=True)
        if resume and self.checkpoint.exists():
            return self._read()
        for file in self.checkpoint, self.metrics:
            if file.exists():
                file.replace(f"{file}.old")
        return None

    def _read(self) -> dict[str, Any]:
        saved = load(self.checkpoint)
        version = saved.get("nbdl.run") if isinstance(saved, dict) else None
        if version is None:
            raise error(ValueError, f"Run: {self.checkpoint} is not the checkpoint of a Run", START_AGAIN)
        if version != VERSION:
            message = f"Run: {self.checkpoint} has format {version!r}, and this nbdl reads format {VERSION}"
            raise error(ValueError, message, "upgrade nbdl")
        return saved

    def rewind(self, size: int) -> None:
        """Drop the metrics of the steps that will be taken again."""
        if self.metrics.exists() and self.metrics.stat().st_size > size:
            os.truncate(self.metrics, size)

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        lines = [json.dumps({name: _storable(value) for name, value in row.items()}) + "\n" for row in rows]
        if lines:
            with self.metrics.open("ab") as file:
                file.write("".join(lines).encode())

    def write(self, contents: Mapping[str, Any]) -> None:
        with self.metrics.open("ab") as file:
            os.fsync(file.fileno())
            size = file.tell()
        self._drafts.mkdir(exist_ok=True)
        try:
            draft = self._drafts / self.checkpoint.name
            serialization.save({"nbdl.run": VERSION, **contents, "metrics_size": size}, draft)
            draft.replace(self.checkpoint)
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def end(self) -> None:
        self._open.close()
