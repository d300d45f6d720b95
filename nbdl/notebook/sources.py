"""Which cell each piece of compiled code came from, and where in it.

IPython drops a cell's leading blank lines and its indentation, gives cells with equal text one file name,
and compiles whatever `%time` runs under a name that belongs to no cell. All of that is put right here, so a
site counts lines and columns as the editor does.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from nbdl.base.sites import Cell, Typed, cells, typed

_TIMED = ("<timed exec>", "<timed eval>", "<magic-timeit>")
_REWRITTEN = "get_ipython()."


class Sources:
    """Takes over the shell's compiler. `running(number)` gives the cell that runs now, if one does."""

    def __init__(self, shell: Any, running: Callable[[int], Cell | None]) -> None:
        self._shell = shell
        self._running = running
        self._blank_lines: dict[str, int] = {}
        compiler, sources = shell.compile, self
        self._plain = type(compiler)

        # A subclass, because calling an object ignores a `__call__` that is set on the object itself.
        class Compiler(self._plain):  # type: ignore[name-defined]
            def cache(self, transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
                return sources._cache(transformed_code, number, raw_code or transformed_code)

            def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.AST:
                return sources._parse(source, filename, symbol)

            def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
                return super().__call__(source, _home_of(source, filename), *args, **kwargs)

        compiler.__class__ = Compiler

    def register_earlier(self, current: Cell | None, text: str) -> None:
        """Cells that were compiled before nbdl was imported. `current`, with `text`, is importing it."""
        history = self._shell.history_manager.input_hist_raw
        for filename in list(linecache.cache):
            label = self._shell.compile.format_code_name(filename)
            if label and (digits := re.search(r"\d+", label[1])):
                number = int(digits[0])
                cell = current if current and current.number == number else Cell(None, number)
                raw = text if cell is current else history[number] if number < len(history) else ""
                _register(filename, cell, _lines(raw), "".join(linecache.getlines(filename)), 1)
        magic = re.match(r"\s*%%time\b.*\n", text)
        if current and magic:
            body = self._shell.transform_cell(text[magic.end() :])
            for filename in _TIMED:
                _register(filename, current, _lines(text), body, magic[0].count("\n") + 1)

    def _cache(self, code: str, number: int, raw: str) -> str:
        # No event carries the file name, and versions of IPython disagree on whether `execution_count` has
        # advanced by the time of `pre_run_cell`. This call has both.
        cell = self._running(number)
        if cell is None:
            return self._plain.cache(self._shell.compile, code, number, raw_code=raw)
        if _calling_line() is None:
            return self._store(code, number, raw, cell, _lines(raw), 1)
        return self._store_part(code) or self._store(
            code, number, raw, Cell(None, cell.number), _lines(raw), 1
        )

    def _parse(self, source: str, filename: str, symbol: str) -> ast.AST:
        home = self._store_part(source) if filename == "<unknown>" else None
        filename = home or filename
        padded = "\n" * self._blank_lines.get(filename, 0) + source
        tree: ast.AST = self._plain.ast_parse(self._shell.compile, padded, filename, symbol)
        if home:
            for node in ast.walk(tree):
                if isinstance(node, ast.stmt | ast.expr):
                    vars(node)["_nbdl_home"] = home
        return tree

    def _store_part(self, code: str) -> str | None:
        """The file name for code that a magic has cut out of a cell, or None if it is from elsewhere."""
        caller = _calling_line()
        if caller is None:
            return None
        filename, row = caller
        cell, lines = cells[filename], typed[filename].lines
        is_cell_magic = lines[row - 1].lstrip().startswith("%%")
        for start in (row + 1, row) if is_cell_magic else (row,):
            if _starts_with(lines[start - 1 :], _lines(code)):
                key = "\n".join([*lines, f"# line {start}", code])
                return self._store(code, cell.number or 0, key, cell, lines, start)
        return None

    def _store(self, code: str, number: int, key: str, cell: Cell, lines: Sequence[str], start: int) -> str:
        """Keep `code`, which is `lines` from row `start` on, in a file that is named after `key`."""
        # With its blank lines back, IPython's own traceback agrees with nbdl's line numbers.
        blank = max(0, start - 1 + _leading_blanks(lines[start - 1 :]) - _leading_blanks(_lines(code)))
        code = "\n" * blank + code
        compiler = self._shell.compile
        twin = cells.get(compiler.get_code_name(key, code, number))
        # The debugger finds a cell's breakpoints by the file name that its text alone gives.
        debugging = getattr(getattr(getattr(self._shell, "kernel", None), "debugger", None), "is_started", 0)
        if twin and twin.id not in (None, cell.id) and not debugging:
            key += f"\n# cell {cell.id}"
        filename: str = self._plain.cache(compiler, code, number, raw_code=key)
        self._blank_lines[filename] = blank
        _register(filename, cell, lines, code, start)
        return filename


def _register(filename: str, cell: Cell, lines: Sequence[str], code: str, start: int) -> None:
    cells[filename] = cell
    compiled = _lines(code)
    if _starts_with(lines[start - 1 :], compiled):
        typed[filename] = Typed(lines, compiled, list(_rows(lines, compiled, start)))
    else:
        typed[filename] = Typed(compiled, compiled, range(1, len(compiled) + 1))


def _rows(lines: Sequence[str], compiled: Sequence[str], start: int) -> Iterator[int]:
    row = start + _leading_blanks(lines[start - 1 :]) - _leading_blanks(compiled)
    for line in compiled:
        yield min(max(row, 1), len(lines))
        # A magic that is continued with backslashes becomes one line.
        while (
            _REWRITTEN in line and 0 < row < len(lines) and lines[row - 1].endswith("\\") and line[-1] != "\\"
        ):
            row += 1
        row += 1


def _starts_with(lines: Sequence[str], compiled: Sequence[str]) -> bool:
    """Whether the first line of code in `compiled` could have been made from the first in `lines`."""
    firsts = (next(filter(str.strip, each), "") for each in (lines, compiled))
    line, made = ("".join(first.split()) for first in firsts)
    return bool(line and made) and (line.endswith(made) or _REWRITTEN in made)


def _calling_line() -> tuple[str, int] | None:
    """The innermost running line of any cell: that of the magic, if a magic is compiling something."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        filename = frame.f_code.co_filename
        if filename in typed and frame.f_lineno is not None and frame.f_lineno <= len(typed[filename].rows):
            return filename, typed[filename].locate(frame.f_lineno, None)[0]
        frame = frame.f_back
    return None


def _home_of(source: Any, filename: str) -> str:
    """The file that a timed statement was parsed as. `%%timeit` joins two, and the later is the one timed."""
    if filename not in _TIMED or not isinstance(source, ast.AST):
        return filename
    parsed = [vars(node) for node in ast.walk(source) if "_nbdl_home" in vars(node)]
    return max(parsed, key=lambda node: node["lineno"])["_nbdl_home"] if parsed else filename


def _lines(text: str) -> list[str]:
    # `splitlines` also splits at characters that neither Python nor the editor takes for line ends.
    return re.split(r"\r\n?|\n", text)


def _leading_blanks(lines: Sequence[str]) -> int:
    return next((i for i, line in enumerate(lines) if line.strip()), 0)
