"""Where in the user's code something happened.

Capturing a site is on every op's path, so it keeps only a code object and an offset. Lines and columns
are worked out for display. No frame is ever kept: it would keep the user's variables alive.
"""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType

RawSite = tuple[CodeType, int]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _OwnFiles(dict[str, bool]):
    def __missing__(self, filename: str) -> bool:
        ours = self[filename] = filename.startswith(_PACKAGE) or filename == contextlib.__file__
        return ours


own_files = _OwnFiles()
"""Maps a code object's file name to whether that file is part of nbdl, or of its context managers."""


@dataclass(frozen=True)
class Cell:
    """The notebook cell that a site is in. `number` is the execution count in its prompt."""

    id: str | None
    number: int | None


cells: dict[str, Cell] = {}
"""Cells by the file name that their code was compiled under. The notebook package fills it."""


@dataclass(frozen=True)
class Typed:
    """A cell as its editor shows it, beside the Python that IPython made of it or of a part of it."""

    lines: Sequence[str]
    compiled: Sequence[str]
    rows: Sequence[int]
    """For each compiled line, the number of the typed line that it came from."""

    def locate(self, lineno: int, col: int | None, is_end: bool = False) -> tuple[int, int | None]:
        """A position in the compiled code as one in the cell. A line that was rewritten has no columns."""
        if not 0 < lineno <= len(self.rows):
            return lineno, None
        row = self.rows[lineno - 1]
        typed, compiled = self.lines[row - 1].encode(), self.compiled[lineno - 1].encode()
        if col is None or typed == compiled:
            return row, col
        if not compiled.strip() or not b"".join(typed.split()).endswith(b"".join(compiled.split())):
            return row, None
        # Indents, prompts and `%time` come off the front, and `%time` changes spaces. The rest stays.
        visible = [i for i in range(len(typed)) if not typed[i : i + 1].isspace()]
        index = len(visible) - len(b"".join(compiled[col:].split()))
        return row, visible[index - 1] + 1 if is_end or index == len(visible) else visible[index]


typed: dict[str, Typed] = {}
"""By file name, as `cells` is."""


@dataclass(frozen=True)
class Site:
    """An expression in the user's code. Lines count from 1; columns count UTF-8 bytes from 0."""

    filename: str
    lineno: int
    end_lineno: int
    col: int | None
    end_col: int | None
    cell: Cell | None

    @property
    def text(self) -> str:
        """The site's first line, or "" when its source is gone."""
        cell = typed.get(self.filename)
        if cell is not None and 0 < self.lineno <= len(cell.lines):
            return cell.lines[self.lineno - 1].rstrip()
        return linecache.getline(self.filename, self.lineno).rstrip()

    def __str__(self) -> str:
        if self.cell is None:
            return f"{self.filename}, line {self.lineno}"
        number = "" if self.cell.number is None else f" [{self.cell.number}]"
        return f"cell{number}, line {self.lineno}"

    def excerpt(self) -> list[str]:
        """The source line without its indentation, and below it carets under the expression."""
        line = self.text
        shown = line.lstrip()
        if not shown:
            return []
        if self.col is None or self.end_col is None:
            return [shown]
        raw = line.encode()
        end_col = self.end_col if self.end_lineno == self.lineno else len(raw)
        start = len(raw[: self.col].decode(errors="ignore")) - (len(line) - len(shown))
        width = len(raw[self.col : end_col].decode(errors="ignore"))
        return [shown, " " * start + "^" * width] if 0 < width < len(shown) else [shown]


def here(skip: int = 1) -> RawSite | None:
    """The innermost frame outside nbdl. The first `skip` callers are known to be ours."""
    try:
        frame: FrameType | None = sys._getframe(skip + 1)
    except ValueError:
        return None
    while frame is not None:
        code = frame.f_code
        if not own_files[code.co_filename]:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def resolve(raw: RawSite | None) -> Site | None:
    if raw is None:
        return None
    code, offset = raw
    positions = islice(code.co_positions(), max(offset, 0) // 2, None)
    lineno, end_lineno, col, end_col = next(positions, (None, None, None, None))
    lineno = lineno or code.co_firstlineno
    return site_at(code.co_filename, lineno, end_lineno or lineno, col, end_col)


def site_at(filename: str, lineno: int, end_lineno: int, col: int | None, end_col: int | None) -> Site:
    """The site of a range in compiled code. In a cell it is counted as the cell's editor counts."""
    cell = typed.get(filename)
    if cell is not None:
        lineno, col = cell.locate(lineno, col)
        end_lineno, end_col = cell.locate(end_lineno, end_col, is_end=True)
        if col is None or end_col is None:
            col = end_col = None
    return Site(filename, lineno, end_lineno, col, end_col, cells.get(filename))
