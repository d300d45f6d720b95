"""Machine code kept on disk between processes.

A file is a checksum and an object file, under the hash of all that the code was made from. It appears by a
rename, so a reader sees all of it or none, and anything that fails the checksum is a miss. What is loaded
gets executed, so only files that nobody else could have written are read.
"""

from __future__ import annotations

import errno
import functools
import hashlib
import os
import re
from contextlib import suppress

from nbdl.base.errors import warn
from nbdl.base.room import is_full_disk

VERSION = 1
DEFAULT_MEGABYTES = 64
_SHARDS = 16
"""A key's first digit names a folder with an equal share of the space, so a store lists few files."""
_SUM_BYTES = 32
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+\.tmp)?")


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join([str(VERSION), *parts]).encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


@functools.cache
def _say(message: str) -> None:
    warn(message, RuntimeWarning)


def _most_bytes() -> int:
    given = os.environ.get("NBDL_CACHE_MB") or DEFAULT_MEGABYTES
    with suppress(ValueError, OverflowError):
        if float(given) >= 0:
            return int(float(given) * 2**20)
    _say(f"NBDL_CACHE_MB should be a number of megabytes, or 0 for no cache; got {given!r}, so there is none")
    return 0


def _shard(key: str) -> str | None:
    """The folder for a key, or None if there is to be no cache. Raises `OSError` if it cannot be made."""
    if not _most_bytes():
        return None
    root = os.environ.get("NBDL_CACHE_DIR")
    if not root:
        from platformdirs import user_cache_dir

        root = user_cache_dir("nbdl", appauthor=False)
    code = os.path.join(os.path.expanduser(root), "code")
    shard = os.path.join(code, key[0])
    for folder in code, shard:
        if not os.path.isdir(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        if not _is_private(os.stat(folder)):
            _say(
                f"compiled code is not cached, because other users can write to {folder}; "
                "delete it, or set NBDL_CACHE_DIR to a folder of your own"
            )
            return None
    return shard


def load(key: str) -> bytes | None:
    try:
        if (shard := _shard(key)) is None:
            return None
        with open(path := os.path.join(shard, key), "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, code = file.read(_SUM_BYTES), file.read(_most_bytes())
    except OSError:
        return None
    if checksum != _checksum(key, code):
        return None
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return code


def store(key: str, code: bytes) -> None:
    """Keep the code if that is possible. A full or read-only disk costs only the time to compile again."""
    room = _most_bytes() // _SHARDS - _SUM_BYTES - len(code)
    shard = None
    try:
        if room >= 0 and (shard := _shard(key)) is not None:
            _trim(shard, room)
            _write(os.path.join(shard, key), _checksum(key, code) + code)
    except OSError as failure:
        if shard is not None and (is_full_disk(failure) or failure.errno == errno.ENOTEMPTY):
            folder = os.path.dirname(shard)
            _say(f"compiled code is not cached in {folder}: {failure.strerror}; you can delete that folder")


def _write(path: str, contents: bytes) -> None:
    if os.path.isdir(path):
        os.rmdir(path)
    partial = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(contents)
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def _trim(shard: str, room: int) -> None:
    """Delete the files that were used longest ago, and any that a killed process left half written."""
    files = []
    with os.scandir(shard) as entries:
        for entry in entries:
            with suppress(OSError):  # another process is trimming too
                if _OURS.fullmatch(entry.name):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, max(status.st_size, 4096), entry.path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                os.unlink(path)
