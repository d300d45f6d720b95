"""The errors and findings that still stand, for the panel's list and the editor's marks.

`extension/src/view/problems.ts` is the other half.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypedDict

from nbdl.base.sites import Cell, Site, cells, resolve, site_at
from nbdl.diagnose.findings import MOST_SITES, Finding, located, of_error
from nbdl.diagnose.graph import Source, source_of

TARGET = "nbdl:problems"
VERSION = 1

MOST_PROBLEMS = 50
LONGEST_TEXT = 2000
LONGEST_PATH = 200


class Spot(Source):
    role: str
    """What happened here, such as "cut at"."""
    count: int | None
    """The cell's execution count, which finds a cell that ran before nbdl could learn its id."""
    indent: int
    """The bytes that `text` has lost at its front."""
    end: list[int] | None
    """The last line and its byte, for an expression of several lines."""
    marked: bool
    """False once the cell has run again."""


class Problem(TypedDict):
    id: int
    kind: str
    message: str
    fix: str
    evidence: list[str]
    sites: list[Spot]
    path: list[Source]
    cell: str | None
    """The cell that was running."""


class Message(TypedDict):
    version: int
    problems: list[Problem]


@dataclass
class _Entry:
    id: int
    finding: Finding
    cell: Cell | None
    cleared: set[Site] = field(default_factory=set)


class Problems:
    """`changed` is called after each change, on the thread that made it."""

    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        self._changed = changed
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._entries: list[_Entry] = []
        self._cell: Cell | None = None

    def cell_started(self, cell: Cell) -> None:
        """What the cell's last run found goes: this run finds it again if it is still there."""
        self._cell = cell
        if cell.id is not None:
            self._drop(lambda entry: entry.cell is not None and entry.cell.id == cell.id)

    def cell_ended(self, failure: BaseException | None) -> None:
        cell = self._cell
        if isinstance(failure, Exception):
            self.add(as_finding(failure))
        elif failure is None and cell is not None and cell.id is not None:
            self._unmark(cell)

    def add(self, finding: Finding) -> None:
        with self._lock:
            key = (finding.kind, finding.sites or finding.message)
            kept = [e for e in self._entries if (e.finding.kind, e.finding.sites or e.finding.message) != key]
            self._entries = [*kept, _Entry(next(self._ids), finding, self._cell)][-MOST_PROBLEMS:]
        self._changed()

    def dismiss(self, ident: int | None) -> None:
        """Forget one problem, or all of them."""
        self._drop(lambda entry: ident in (None, entry.id))

    def message(self) -> Message:
        with self._lock:
            return Message(version=VERSION, problems=[_problem(entry) for entry in self._entries])

    def _drop(self, unwanted: Callable[[_Entry], bool]) -> None:
        with self._lock:
            before, self._entries = self._entries, [entry for entry in self._entries if not unwanted(entry)]
        if len(before) != len(self._entries):
            self._changed()

    def _unmark(self, cell: Cell) -> None:
        changed = False
        with self._lock:
            for entry in self._entries:
                here = {site for site in entry.finding.sites if site.cell and site.cell.id == cell.id}
                if entry.cell != cell and not here <= entry.cleared:
                    entry.cleared |= here
                    changed = True
        if changed:
            self._changed()


def as_finding(failure: BaseException) -> Finding:
    """An exception, with a site in a cell even if it was raised deep inside a library."""
    finding = of_error(failure)
    if isinstance(failure, SyntaxError) and failure.filename in cells and failure.lineno:
        message = f"{type(failure).__name__}: {failure.msg}"
        return replace(finding, message=message, sites=(_syntax_site(failure),), labels=("at",))
    called = _lines_in_cells(failure)
    if not called:
        return finding
    if vars(failure).get("sites"):
        places = list(zip(finding.labels, finding.sites, strict=True))
        if all(site.cell != called[-1].cell for site in finding.sites):
            places[MOST_SITES - 1 :] = [("called at", called[-1])]
    else:
        places = [("at", called[0]), *(("called at", site) for site in called[1:])]
    sites, labels = located(places)
    return replace(finding, sites=sites, labels=labels)


def _lines_in_cells(failure: BaseException) -> list[Site]:
    """The traceback's, innermost first. A magic's own line is left out when it ran one of them."""
    sites: list[Site] = []
    entry = failure.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_filename in cells and (site := resolve((code, entry.tb_lasti))):
            sites = [site, *(outer for outer in sites if outer.col is not None)]
        entry = entry.tb_next
    return sites


def _syntax_site(failure: SyntaxError) -> Site:
    """A SyntaxError counts characters from 1, where code objects count bytes from 0."""
    assert failure.filename and failure.lineno
    line, start, end = (failure.text or "").rstrip("\n"), failure.offset or 0, failure.end_offset or 0
    if failure.end_lineno != failure.lineno or not 0 < start < end:
        return site_at(failure.filename, failure.lineno, failure.lineno, None, None)
    col, end_col = (len(line[: offset - 1].encode()) for offset in (start, end))
    return site_at(failure.filename, failure.lineno, failure.lineno, col, end_col)


def _problem(entry: _Entry) -> Problem:
    finding = entry.finding
    labelled = zip(finding.labels, finding.sites, strict=True)
    return Problem(
        id=entry.id,
        kind=finding.kind,
        message=_cut(finding.message),
        fix=_cut(finding.fix),
        evidence=[_cut(line) for line in finding.evidence],
        sites=[_spot(label, site, site not in entry.cleared) for label, site in labelled],
        path=[source_of(site) for site in finding.path[:LONGEST_PATH]],
        cell=entry.cell.id if entry.cell else None,
    )


def _spot(role: str, site: Site, marked: bool) -> Spot:
    text = site.text
    return Spot(
        **source_of(site),
        role=role,
        count=site.cell.number if site.cell else None,
        indent=len(text.encode()) - len(text.lstrip().encode()),
        end=[site.end_lineno, site.end_col] if site.end_lineno != site.lineno and site.end_col else None,
        marked=marked,
    )


def _cut(text: str) -> str:
    # A lone surrogate, as in the name of a file, could not be sent or stored.
    text = text.encode(errors="replace").decode()
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
