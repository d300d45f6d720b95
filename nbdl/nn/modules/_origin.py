"""The user's line that made a module."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

from nbdl.base.sites import RawSite, own_files

MOST_CALLERS = 3


class Origin(NamedTuple):
    """A raw site that a deep copy keeps, and that pickles as None because code objects cannot be pickled."""

    code: CodeType
    offset: int

    def __deepcopy__(self, memo: dict[int, Any]) -> Origin:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def origin_of(module: object) -> Origin | None:
    """The innermost line outside nbdl and outside the module's own `__init__` methods."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not own_files[frame.f_code.co_filename] and not _initialises(frame, module):
            return Origin(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None


def line_of_user() -> Origin | None:
    """The innermost line outside nbdl, and outside the standard library's copying."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not own_files[frame.f_code.co_filename] and frame.f_globals.get("__name__") != "copy":
            return Origin(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return None


def callers_of(origin: RawSite | None) -> tuple[Origin, ...]:
    """The user's calls that led to that line, innermost first. A model is often made in a function."""
    found: list[Origin] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and origin is not None and len(found) <= MOST_CALLERS:
        if not own_files[frame.f_code.co_filename] and (found or frame.f_code is origin[0]):
            found.append(Origin(frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return tuple(found[1:])


def _initialises(frame: FrameType, module: object) -> bool:
    # The class alone would not do: a tree's `__init__` makes children of its own class.
    code = frame.f_code
    if code.co_name not in ("__init__", "__post_init__") or code.co_argcount == 0:
        return False
    return frame.f_locals.get(code.co_varnames[0]) is module
