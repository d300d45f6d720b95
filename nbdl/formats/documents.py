"""JSON that cannot be trusted, and room on the stack for as much nesting as the limits allow."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl.formats.files import AGAIN, Unreadable, printable
from nbdl.formats.limits import MOST_DEPTH, MOST_DOCUMENT_BYTES

_FRAMES = 8 * MOST_DEPTH
_OTHERS = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_CHUNK = 2**22
_lock = threading.Lock()
_inside: list[int] = []
"""For each `headroom` block that is open in any thread, the recursion limit from before the first."""


class NotJson(Unreadable):
    """`reason` is the parser's own."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"it is truncated, or is not JSON: {reason}", AGAIN)
        self.reason = printable(reason)


@contextmanager
def headroom() -> Iterator[None]:
    """So that what can be written and read does not depend on how deep the caller's stack is."""
    with _lock:
        _inside.append(_inside[0] if _inside else sys.getrecursionlimit())
    try:
        sys.setrecursionlimit(min(_inside[0] + _FRAMES, 2**31 - 1))
        yield
    finally:
        with _lock:
            usual = _inside.pop()
            if not _inside:
                sys.setrecursionlimit(usual)


def read(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        content = bytearray()
        while piece := file.read(_CHUNK):  # A pipe has no size to ask for.
            content += piece
            check_size(len(content))
    return bytes(content)


def check_size(size: int) -> None:
    if size > MOST_DOCUMENT_BYTES:
        raise Unreadable(f"it has more than the limit of {MOST_DOCUMENT_BYTES:,} bytes")


def parse(
    text: str | bytes,
    depth: int = MOST_DEPTH,
    *,
    unique: bool = True,
    constant: Callable[[str], Any] | None = None,
) -> Any:
    """`unique` refuses an object that has a key twice. `constant` gives the value of NaN and Infinity."""
    try:
        if not isinstance(text, str):
            text = text.decode(json.detect_encoding(text), "surrogatepass")
        # Beforehand, since under a raised recursion limit the parser of Python 3.11 overruns the C stack.
        if _is_deeper(text, depth):
            raise Unreadable(f"its JSON is nested more than {depth} levels deep")
        with headroom():
            return json.loads(text, object_pairs_hook=_object if unique else None, parse_constant=constant)
    except (ValueError, RecursionError) as failure:
        raise NotJson(str(failure)) from None


def _is_deeper(text: str, most: int) -> bool:
    plain = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(plain.translate(None, _OTHERS), np.uint8)
    depth, quoted = 0, False
    for start in range(0, len(marks), _CHUNK):
        piece = marks[start : start + _CHUNK]
        inside = np.logical_xor.accumulate(piece == ord('"')) ^ quoted
        depths = depth + np.cumsum(_STEPS[piece] * ~inside, dtype=np.int64)
        if depths.max() > most:
            return True
        depth, quoted = depths[-1], inside[-1]
    return False


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Unreadable(f"it is damaged: it has the key {key!r} twice", AGAIN)
    return made
