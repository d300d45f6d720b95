"""One checkpoint for all ranks. Rank 0 alone touches the file, so the others need not see its disk."""

from __future__ import annotations

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbdl import serialization
from nbdl.base.errors import warn
from nbdl.core import Tensor
from nbdl.distributed._channel import Alone, raw
from nbdl.distributed._memory import read
from nbdl.formats.encode import encode
from nbdl.runs.folder import Folder, load

_SECTIONS = ("state", "rest")


def _packed(value: Any) -> bytes:
    serialization.save(value, file := io.BytesIO())
    return file.getvalue()


def _unpacked(data: bytes) -> Any:
    """A pickle would put a tensor on the GPU of the rank that sent it."""
    return load(io.BytesIO(data))


def _digest(part: Any) -> bytes:
    arrays, metadata = encode(part)
    digest = hashlib.sha1(re.sub(r"cuda:\d+", "cuda", repr(metadata)).encode(), usedforsecurity=False)
    for array in arrays.values():
        digest.update(raw(array).data)
    return digest.digest()


def write(folder: Folder, channel: Alone, contents: Mapping[str, Any]) -> None:
    """Of the other ranks, only what differs from rank 0's is stored."""
    others = []
    if channel.size > 1:
        channel.agree("a run's checkpoint")
        mine = {
            (section, name): _digest(part)
            for section in _SECTIONS
            for name, part in contents[section].items()
        }
        first = channel.swap(mine, senders=0)[0]
        own = {
            section: {
                name: part
                for name, part in contents[section].items()
                if mine[section, name] != first.get((section, name))
            }
            for section in _SECTIONS
        }
        others = [_unpacked(each) for each in channel.swap(_packed(own), receivers=0)[1:] if each]
    if channel.rank == 0:
        folder.write({**contents, "other_ranks": others})
    channel.agree("the end of a run's checkpoint")  # no rank may exit, and end the job, before it is written


def begin(folder: Folder, channel: Alone, resume: bool) -> dict[str, Any] | None:
    """The checkpoint as this rank left it."""
    saved = folder.begin(resume) if channel.rank == 0 else None
    if channel.size > 1:
        channel.agree("the start of a run")
        saved = _unpacked(channel.swap(_packed(saved), senders=0)[0])
    if saved is None:
        return None
    others = saved["other_ranks"]
    if channel.rank == 0 and len(others) + 1 != channel.size:
        warn(
            f"Run: the checkpoint is from {len(others) + 1} ranks, and there are {channel.size} now, so the "
            "batches will not be those of an unbroken run"
        )
    saved["same_ranks"] = len(others) + 1 == channel.size
    for own in others[channel.rank - 1 : channel.rank] if channel.rank else ():
        for section in _SECTIONS:
            saved[section] |= own[section]
    return saved


def digest_of_batch(batch: Any) -> str:
    """By which a resumed run sees whether its data goes on as before."""
    digest = hashlib.sha1(usedforsecurity=False)
    waiting = [batch]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Tensor):
            item = read(item)
        if isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject:
            digest.update(item.tobytes())
        elif isinstance(item, int | float | str | bytes):
            digest.update(repr(item).encode())
        elif isinstance(item, list | tuple | Mapping):
            waiting += item.values() if isinstance(item, Mapping) else item
    return digest.hexdigest()[:16]


def check_next(saved: Mapping[str, Any], unit: str, item: Any) -> None:
    if saved["same_ranks"] and saved["rest"]["next"] not in (None, digest_of_batch(item)):
        warn(
            f"Run: the next {unit}'s data is not what it was at the checkpoint, so the run will not go on "
            "bit for bit; seed what splits or shuffles it, and give run.steps() the loader"
        )
