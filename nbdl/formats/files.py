"""Writing a file whole or not at all, and reading one whose sizes cannot be trusted."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from nbdl.base.account import account_of
from nbdl.base.errors import adopt
from nbdl.base.room import MAKE_ROOM, is_full_disk

AGAIN = "copy, download or save it again"
_CHUNK = 2**22
_LONGEST = 400
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)


class Unreadable(Exception):
    """What is wrong with a file, and one fix. Whoever opened the file adds its name."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(printable(problem))
        self.fix = printable(fix)


class Refused(Unreadable):
    """A file names a class or a function that is not allowed."""


DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, EOFError)
"""What Python raises when a reader meets a value of the wrong kind."""


def printable(text: str) -> str:
    """A message quotes the file, whose text can have any length and can hold a terminal's commands."""
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def damaged(failure: Exception) -> Unreadable:
    """For one of `DAMAGE`."""
    if isinstance(failure, KeyError):
        return Unreadable(f"it is damaged: {failure} is missing or unknown", AGAIN)
    return Unreadable(f"it is damaged ({getattr(failure, 'summary', failure)})", AGAIN)


def expect(value: Any, what: str, *kinds: type) -> Any:
    """`value`, if it has exactly one of these types.

    A file can make look-alikes: an endless `range` for a list, or an object whose `items` is any function
    that the file may name. So a reader asks this before it iterates, prints or calls a method.
    """
    if type(value) not in kinds:
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise Unreadable(f"it is damaged: expected {wanted} as {what}, got {type(value).__name__}", AGAIN)
    return value


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file to fill, which takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    old = target.stat() if target.exists() else None
    # A rename needs only the folder's permission, so it would get past a write-protected file.
    if old is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:12]}.part")
    try:
        try:
            draft.touch(0o666 if old is None else 0o600, exist_ok=False)
        except OSError as failure:
            raise OSError(failure.errno, failure.strerror, os.fspath(path)) from None
        mode = stat.S_IMODE((old or draft.stat()).st_mode)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if old is not None and hasattr(os, "chown"):
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.chown(draft, *owner)
        with suppress(OSError):  # Some mounted file systems have no modes.
            draft.chmod(mode)
        rename_over(draft, target)
    except OSError as failure:
        if is_full_disk(failure) and account_of(failure) is None:
            if failure.strerror:  # a failed write names no file, or the draft
                failure.filename = os.fspath(path)
            account = adopt(failure, "nothing was written" if old is None else "the old file is unchanged")
            account.fix = MAKE_ROOM
            account.write_to(failure)
        raise
    finally:
        draft.unlink(missing_ok=True)


def rename_over(draft: Path, target: Path) -> None:
    """Windows refuses while anyone has either file open, as a virus scanner or a viewer does for a moment."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def remaining(file: IO[bytes]) -> int:
    position = file.tell()
    file.seek(0, os.SEEK_END)
    end = file.tell()
    file.seek(position)
    return end - position


def fill(file: IO[bytes], memory: np.ndarray) -> None:
    """Read exactly as many bytes as `memory` has."""
    done = 0
    while done < len(memory):
        if not (piece := file.read(min(_CHUNK, len(memory) - done))):
            raise truncated(len(memory), done)
        memory[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
        done += len(piece)


def truncated(wanted: int, found: int) -> Unreadable:
    return Unreadable(f"it is truncated: expected {wanted} bytes, got {found}", AGAIN)
