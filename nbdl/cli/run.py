"""`nbdl run`: a script as `python` would run it, under the alias or at compiled speed."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from nbdl.base.sites import own_files
from nbdl.cli import ranks
from nbdl.distributed import _launcher


def run(
    argv: Sequence[str], alias: str | None, hybrid: bool, record: str | None = None, watch: bool = False
) -> int:
    """Run the script `argv[0]` as `__main__`, and return its exit code."""
    path = os.path.abspath(argv[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as failure:
        print(f"nbdl run: cannot open {argv[0]!r}: {failure.strerror}", file=sys.stderr)
        return 2
    script = ModuleType("__main__")
    vars(script).update(__file__=path, __builtins__=builtins, __loader__=SourceFileLoader("__main__", path))
    try:
        recording = _recording(record, argv, script)
    except OSError as failure:
        print(f"nbdl run: cannot record to {record!r}: {failure.strerror}", file=sys.stderr)
        return 2
    # Left in place afterwards, for the script's threads and exit handlers.
    sys.modules["__main__"], sys.argv = script, list(argv)
    try:
        if alias is not None:
            importlib.import_module("nbdl.aliasing").alias(alias)
        block = importlib.import_module("nbdl.compiler").hybrid() if hybrid else contextlib.nullcontext()
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(path))
        with recording, _doctor(watch), block:
            exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    except SystemExit as how:
        ranks.ended(how)
        raise
    except (Exception, KeyboardInterrupt) as failure:
        failure.__traceback__ = _from_the_script_on(failure.__traceback__)
        sys.excepthook(type(failure), failure, failure.__traceback__)
        return 130 if isinstance(failure, KeyboardInterrupt) else 1
    ranks.ended(None)
    return 0


def _doctor(watch: bool) -> contextlib.AbstractContextManager[object]:
    return importlib.import_module("nbdl.diagnose.watching").watch() if watch else contextlib.nullcontext()


def _recording(
    path: str | None, argv: Sequence[str], script: ModuleType
) -> contextlib.AbstractContextManager[None]:
    place = _launcher.place()
    if path is None or (place is not None and place.rank != 0):
        return contextlib.nullcontext()
    from nbdl.notebook.record import Record

    return Record(path, argv, lambda: vars(script))


def _from_the_script_on(entry: TracebackType | None) -> TracebackType | None:
    while entry is not None and own_files[entry.tb_frame.f_code.co_filename]:
        entry = entry.tb_next
    return entry
