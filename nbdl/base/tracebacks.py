"""Leaving nbdl's own frames out of a traceback. Only the display changes: a debugger finds every frame."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from types import TracebackType
from typing import Any, NamedTuple

from nbdl.base.account import account_of
from nbdl.base.sites import RawSite, own_files


class Line(NamedTuple):
    """A frame that has ended, as plain data."""

    filename: str
    function: str
    position: tuple[Any, ...]


def note_recorded(failure: BaseException, calls: Sequence[RawSite | None], was_read: bool) -> None:
    """Have the traceback end in `calls`, where the op that failed was recorded.

    If the ops ran because a value `was_read`, the line that read it is left out.
    """
    lines = [
        Line(code.co_filename, code.co_name, next(islice(code.co_positions(), offset // 2, None)))
        for code, offset in filter(None, calls)
    ]
    vars(failure)["_recorded"] = (
        [line for line in dict.fromkeys(lines) if None not in line.position],
        was_read,
    )


def fold(failure: BaseException, entry: TracebackType | None, recorded: bool = True) -> TracebackType | None:
    """The user's frames. If nbdl failed without meaning to, its last frames stay too, for the bug report."""
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    account = account_of(failure)
    meant = account is not None and not account.is_foreign
    meant = meant or (isinstance(failure, AttributeError | ImportError) and "nbdl lacks" in str(failure))
    meant = meant or isinstance(failure, KeyboardInterrupt | MemoryError)
    users = [i for i, each in enumerate(entries) if not own_files[each.tb_frame.f_code.co_filename]]
    last = max((i for i in users if not _is_numpys(entries[i])), default=-1)
    kept = [entries[i] for i in users if i <= last] + ([] if meant else entries[last + 1 :])
    lines, was_read = vars(failure).get("_recorded", ((), False))
    if lines and meant and recorded:
        codes = [each.tb_frame.f_code for each in kept]
        again = [i for i, code in enumerate(codes) if (code.co_filename, code.co_name) == lines[0][:2]]
        kept = kept[: again[-1] if again else max(len(kept) - was_read, 0)] + list(map(_revive, lines))
    folded = None
    for each in reversed(kept or entries):
        folded = TracebackType(folded, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return folded


def _is_numpys(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] == "numpy"


def _revive(line: Line) -> TracebackType:
    """A traceback needs a frame, so this runs one statement that claims to be at that place."""
    place: Any = dict(
        zip(("lineno", "end_lineno", "col_offset", "end_col_offset"), line.position, strict=True)
    )
    statement = ast.Raise(ast.Name("LookupError", ast.Load(), **place), None, **place)
    code = compile(ast.Module([statement], []), line.filename, "exec")
    try:
        exec(code.replace(co_name=line.function, co_qualname=line.function), {})
    except LookupError as raised:
        entry = raised.__traceback__
    assert entry is not None and entry.tb_next is not None
    return entry.tb_next


@contextlib.contextmanager
def folded(failure: Any, entry: TracebackType | None) -> Iterator[TracebackType | None]:
    """Fold the tracebacks of an exception and of those chained to it, for as long as they are being shown."""
    if not isinstance(failure, BaseException) or os.environ.get("NBDL_TRACEBACK") == "full":
        yield entry
        return
    chain = [failure]
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, each.__context__, *members):
            if other is not None and not any(other is seen for seen in chain):
                chain.append(other)
    whole = [each.__traceback__ for each in chain]
    try:
        for each, start in zip(chain, [entry, *whole[1:]], strict=True):
            each.with_traceback(fold(each, start))
        yield failure.__traceback__
    finally:
        for each, start in zip(chain, whole, strict=True):
            each.with_traceback(start)


def is_plain(hook: Any) -> bool:
    """Whether an excepthook only prints, as Python's does and ours."""
    return hook is sys.__excepthook__ or getattr(hook, "__module__", "") == __name__


def install() -> None:
    """Fold what Python itself prints. A hook of anyone else's, such as a debugger's, is left alone."""
    show, show_for_thread = sys.excepthook, threading.excepthook

    def excepthook(kind: Any, failure: Any, entry: TracebackType | None) -> None:
        with folded(failure, entry) as entry:
            show(kind, failure, entry)

    def threads_excepthook(args: Any) -> None:
        with folded(args.exc_value, args.exc_traceback) as entry:
            show_for_thread(threading.ExceptHookArgs([args.exc_type, args.exc_value, entry, args.thread]))

    # Ubuntu's Python starts with a crash reporter, which prints as the default does.
    if show is sys.__excepthook__ or getattr(show, "__module__", "") == "apport_python_hook":
        sys.excepthook = excepthook
    if show_for_thread is getattr(threading, "__excepthook__", None):
        threading.excepthook = threads_excepthook
