"""What went wrong in a worker, as an error in the loader's process that points to the same lines."""

from __future__ import annotations

import re
import signal
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from nbdl.base.account import account_of
from nbdl.base.errors import error, is_installed
from nbdl.base.sites import Site, cells, here, own_files, resolve, site_at
from nbdl.base.tracebacks import folded

_FILE = re.compile(r'File "(.+)", line (\d+)')


def _is_users(filename: str) -> bool:
    return not (own_files[filename] or is_installed(filename))


class Failure(NamedTuple):
    """An exception as plain data, since it and its traceback may not survive pickling."""

    kind: type[BaseException]
    name: str
    trace: str
    summary: str
    fix: str
    evidence: tuple[str, ...]
    places: list[tuple[str, Site]]

    @classmethod
    def of(cls, failure: BaseException) -> Failure:
        with folded(failure, failure.__traceback__):
            told = traceback.TracebackException.from_exception(failure)
        places = []
        if (account := account_of(failure)) is not None:
            if not account.is_foreign and all(own_files[frame.filename] for frame in told.stack):
                told.stack.clear()
            places = [*account.causes, *(each for each in account.places if each[0] != "at")]
        for entry in _entries(failure):
            if site := resolve((entry.tb_frame.f_code, entry.tb_lasti)):
                places.insert(len(account.causes) if account else 0, ("raised in the worker at", site))
        known = vars(failure) if account else {}
        return cls(
            type(failure),
            type(failure).__name__,
            "".join(told.format()).rstrip(),
            known.get("summary", str(told)),
            known.get("fix", ""),
            tuple(account.evidence) if account else tuple(each.strip() for each in told.__notes__ or ()),
            [place for place in places if _is_users(place[1].filename)],
        )

    def raised_by(self, number: int) -> Exception:
        trace = _FILE.sub(_as_cell, self.trace)
        message = f"Caught {self.name} in DataLoader worker process {number}.\nOriginal {trace}"
        made: Exception = error(RuntimeError, message, related=[("at", here())])
        # StopIteration would quietly end the pass, and SystemExit the program.
        if issubclass(self.kind, Exception) and self.kind is not StopIteration:
            with suppress(Exception):  # Some kinds cannot be made from a message, or do not show it.
                same = error(self.kind, message, related=[("at", here())])
                made = same if message in str(same) else made
        # The text has all this already. The editor and the panel take it from here.
        known = vars(made)
        labels: dict[Site, str] = {}
        for label, site in [*self.places[:3], *(("asked for at", site) for site in known["sites"])]:
            labels.setdefault(_in_its_cell(site), label)
        known.update(summary=self.summary, fix=self.fix, sites=tuple(labels), labels=tuple(labels.values()))
        known["evidence"] = (*self.evidence, f"in DataLoader worker {number}")
        return made


def _in_its_cell(site: Site) -> Site:
    """A spawned worker knows nothing of the notebook."""
    if site.cell is not None:
        return site
    return site_at(site.filename, site.lineno, site.end_lineno, site.col, site.end_col)


def _as_cell(found: re.Match[str]) -> str:
    line = int(found[2])
    return str(site_at(found[1], line, line, None, None)) if found[1] in cells else found[0]


def _entries(failure: BaseException) -> list[Any]:
    entries, entry = [], failure.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def death(number: int, process: Any, owed: str, stack: str) -> Exception:
    """For a worker that has gone. `owed` tells of its samples, and `stack` is faulthandler's."""
    code = process.exitcode or 0
    how = f"by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"with status {code}"
    message = f"DataLoader worker {number} (pid {process.pid}) exited unexpectedly {how}{owed}"
    frames = _FILE.findall(stack)
    users = [site_at(name, int(line), int(line), None, None) for name, line in frames if _is_users(name)]
    fix = "pass num_workers=0 to see the cause"
    if code == -9:
        fix = "it may have run out of memory; try fewer workers or smaller batches"
    elif code == -getattr(signal, "SIGBUS", 0) != 0:
        fix = "a file that it had mapped into memory has shrunk or cannot be read, or /dev/shm is full"
    elif stack:
        fix = (
            "native code crashed, on a damaged file or on a handle that was opened before the workers "
            "started: open files in __getitem__, or pass multiprocessing_context='spawn'"
        )
    elif code == 1 and type(process).__name__ != "ForkProcess":
        fix = f"a script has to start workers under `if __name__ == '__main__':`; otherwise {fix}"
    return error(RuntimeError, message, fix, causes=[("crashed at", site) for site in users[:1]])
