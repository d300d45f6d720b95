"""From cells to a script, stage by stage."""

from __future__ import annotations

import ast
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbdl.export import libraries, magics
from nbdl.export.cells import SKIP, Cell, ExportError, Note, Notebook
from nbdl.export.displays import without_displays
from nbdl.export.distribute import Additions, distribute
from nbdl.export.flow import Flow
from nbdl.export.script import Layout
from nbdl.export.selection import Selection, select
from nbdl.export.text import Code, bound_name, first_line, loaded_names
from nbdl.export.tidy import tidy
from nbdl.export.widgets import Widgets
from nbdl.formats.documents import headroom
from nbdl.formats.files import replacing

_CALLS_BACK = re.compile(r"\b(interact|interact_manual|interactive|on_click)$")


@dataclass
class Script:
    text: str
    notes: list[Note]
    flags: list[str]


class Draft:
    """The statements that a script will have."""

    def __init__(self, cells: Sequence[Cell], widget_states: Sequence[dict[str, Any]] = ()) -> None:
        self.translation, self.widgets = magics.Translation(), Widgets(widget_states)
        codes = [self._translate(cell) for cell in cells if not cell.tags & SKIP]
        codes = _with_modules(self.widgets.rewrite(_with_loose_comments(codes)))
        self._callbacks = [note for code in codes for note in _about_callbacks(code)]
        codes, watched = without_displays(codes)
        self.flow = Flow(codes)
        self.chosen: Selection = select(self.flow, watched)

    def _translate(self, cell: Cell) -> Code:
        try:
            code = self.translation.translate(cell)
        except ExportError:
            if cell.stopped_at is None and "raises-exception" not in cell.tags:
                raise
            return Code(cell, "")  # None of it has run.
        if cell.stopped_at is not None:
            for node in code.tree.body:
                if first_line(node) > cell.stopped_at:
                    code.remove(node)
        return code.edited()

    def notes(self) -> list[Note]:
        notes = [note for note in self.translation.notes if note.cell is None or note.cell.current]
        notes += self.chosen.notes
        draws = [each for each in self.chosen.kept if each in self.chosen.for_randomness]
        for cell, (first, *_) in itertools.groupby(draws, lambda each: each.cell):
            message = "kept only because it draws random numbers; seeding again after it would let it go"
            notes.append(Note(message, cell, first.line))
        notes += self._callbacks
        used = set().union(*(loaded_names(each.node) for each in self.chosen.kept))
        for each in self.chosen.kept:
            for alias in each.node.names if isinstance(each.node, ast.Import | ast.ImportFrom) else ():
                full = self.flow.imports.get(alias, "")
                if libraries.within(full, *libraries.NOTEBOOK_ONLY) and bound_name(alias) in used:
                    notes.append(Note(f"the script still needs {full}", each.cell, each.line, warning=True))
        return notes

    def script(
        self, path: str | os.PathLike[str], notes: Sequence[Note] = (), distributed: bool = False
    ) -> Script:
        more = distribute(self.flow, self.chosen.kept) if distributed else Additions()
        notes = [*self.notes(), *notes, *more.notes]
        layout = Layout(self.flow, self.chosen, self.translation, self.widgets.names, more)
        flags = [f"--{flag.attribute.strip('_').replace('_', '-')}" for flag in layout.options]
        unique = {str(note): note for note in notes}
        return Script(tidy(layout.text(), path), list(unique.values()), flags)


def _about_callbacks(code: Code) -> Iterator[Note]:
    for node in ast.walk(code.tree):
        if isinstance(node, ast.Call | ast.FunctionDef):
            callers = [node.func] if isinstance(node, ast.Call) else node.decorator_list
            if any(_CALLS_BACK.search(ast.unparse(each)) for each in callers):
                yield Note("what this widget calls is not in the script", code.cell, node.lineno)


def _with_loose_comments(codes: list[Code]) -> list[Code]:
    """A cell of prose comments speaks of the next one, so that is where they go."""
    for code, following in itertools.pairwise(codes):
        if not code.tree.body and not code.cell.source.lstrip().startswith(("%", "!")):
            prose = [line.strip() for line in code.lines if re.match(r"\s*#[^=()\[\]!%]*$", line)]
            whole = len(prose) == len([line for line in code.lines if line.strip()])
            following.cell.preface = [*code.cell.preface, *prose] if whole else []
    return codes


def _with_modules(codes: list[Code]) -> list[Code]:
    """With imports for what translations may use. Those that nothing needs are dropped as any others are."""
    unbound = [
        x
        for x in magics.MODULES
        if x == "contextlib" or any(f"{x}." in c.text and f"{x}." not in c.cell.source for c in codes)
    ]
    text = "\n".join(f"import {module}" for module in unbound)
    return [Code(Cell(text, "the imports for magics"), text), *codes]


@contextmanager
def room_for_nesting() -> Iterator[None]:
    """A long sum or a chain of `elif` is a deep tree, which the stages follow by recursion."""
    try:
        with headroom():
            yield
    except RecursionError:
        raise ExportError(
            "a statement is nested too deeply to be followed\n"
            "  fix: split the longest expression or chain of elif, or tag its cell nbdl-skip"
        ) from None


@room_for_nesting()
def export_notebook(notebook: Notebook, path: str | os.PathLike[str], distributed: bool = False) -> Script:
    """The script for a notebook's cells from top to bottom. `path` decides only whose ruff settings hold."""
    draft = Draft(notebook.cells, notebook.widget_states)
    return draft.script(path, [*notebook.notes, *_about_prompts(draft)], distributed)


def _about_prompts(draft: Draft) -> list[Note]:
    counted = [
        each
        for each in draft.chosen.kept
        if each.cell.count and not isinstance(each.node, ast.Import | ast.ImportFrom)
    ]
    places = {each: i for i, each in enumerate(counted)}
    for each in counted:
        facts = draft.flow.facts[each]
        for other in sorted(filter(places.__contains__, facts.needs | facts.follows), key=places.__getitem__):
            if (other.cell.count or 0) > (each.cell.count or 0):
                message = (
                    f"this last ran before {other.cell.label}, which it depends on. The script goes from "
                    "top to bottom, so its numbers may differ; `%nbdl export` follows what ran"
                )
                return [Note(message, each.cell, each.line, warning=True)]
    return []


def write(text: str, path: str | os.PathLike[str], force: bool) -> None:
    target = Path(path)
    if target.suffix == ".ipynb":
        raise ExportError(f"expected a name for the script, such as train.py, got the notebook {str(path)!r}")
    if target.is_dir():
        raise ExportError(f"expected a name for the script, but {str(path)!r} is a folder")
    if os.path.lexists(target) and not force:
        raise ExportError(
            f"{str(path)!r} exists already\n  fix: add --force to replace it, or choose another name"
        )
    try:
        with replacing(target) as draft:
            draft.write_bytes(text.encode())
    except OSError as failure:
        raise ExportError(f"cannot write {str(path)!r}: {failure.strerror}") from None
