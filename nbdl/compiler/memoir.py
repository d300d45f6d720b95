"""What this thread's recorders have seen, as plain data that a resumed run gives back to its own.

A tape runs eagerly before it is compiled, and the two round differently. So a run goes on bit for bit only if
its recorders go on deciding as they would have. A tape from before stands in a recorder's tables as its
digest, until it comes again.
"""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections import defaultdict
from typing import Any

from nbdl.base.sites import RawSite, here, resolve
from nbdl.core.values import Form, Layout
from nbdl.ops import Op

Memoirs = dict[str, list[dict[str, Any]]]
"""By the text of the line that made the recorders, oldest first."""


class _Local(threading.local):
    def __init__(self) -> None:
        self.recorders: weakref.WeakKeyDictionary[Any, RawSite | None] = weakref.WeakKeyDictionary()
        self.forms: weakref.WeakKeyDictionary[Form, str] = weakref.WeakKeyDictionary()
        self.unclaimed: Memoirs = {}


_local = _Local()


def enrol(recorder: Any) -> None:
    _local.recorders[recorder] = here()


def _spelled(part: Any) -> str:
    if isinstance(part, Form):
        if part not in _local.forms:
            _local.forms[part] = digest((part.op, part.attrs, part.operands, part.tracked))
        return _local.forms[part]
    if isinstance(part, tuple):
        return f"({','.join(map(_spelled, part))})"
    if isinstance(part, Layout):
        return _spelled(part.spec)
    return part.name if isinstance(part, Op) else repr(part).partition(" at 0x")[0]


def digest(tape: Any) -> str:
    """A name that the same tape has in any process."""
    if isinstance(tape, str):
        return tape
    return hashlib.blake2b(_spelled(tape).encode(), digest_size=8).hexdigest()


def _key(recorder: Any) -> str:
    site = resolve(_local.recorders[recorder])
    return f"{recorder.history.name}: {site.text.strip() if site else ''}"


def _by_key() -> dict[str, list[Any]]:
    found = defaultdict(list)
    for recorder in list(_local.recorders):
        found[_key(recorder)].append(recorder)
    return found


def write() -> Memoirs:
    found = {key: [recorder.memoir() for recorder in recorders] for key, recorders in _by_key().items()}
    return _local.unclaimed | found


def read(memoirs: Memoirs) -> None:
    """Nothing may be waiting on a tape."""
    _local.unclaimed = dict(memoirs)
    for key, recorders in _by_key().items():
        # Of those from one line the newest count: the others may only be waiting to be collected.
        for recorder, memoir in zip(recorders[::-1], memoirs.get(key, [])[::-1], strict=False):
            recorder.remember(memoir)


def claim(recorder: Any) -> None:
    """For one that lasts from round to round of a loop, although it is made inside."""
    for memoir in _local.unclaimed.pop(_key(recorder), [])[-1:] if _local.unclaimed else ():
        recorder.remember(memoir)


def forget() -> None:
    _local.unclaimed = {}
