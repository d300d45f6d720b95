"""The cells that an export starts from, and what it has to say about them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any

from nbdl.formats import documents
from nbdl.formats.files import Unreadable, printable

KEEP = frozenset({"nbdl-keep", "keep"})
SKIP = frozenset({"nbdl-skip", "skip", "skip-execution"})
INTERRUPTED = "KeyboardInterrupt"
_KINDS = ("code", "markdown", "raw", "heading", "html", "plaintext")
"""Of cells. The last three are those of format 3."""
_UNKNOWN = "cell {} has the type {!r:.80}, so it is left out, as Jupyter would not run it"


@dataclass(eq=False)
class Cell:
    """A code cell of a notebook, or one run of it in a kernel."""

    source: str
    label: str
    id: str | None = None
    tags: frozenset[str] = frozenset()
    count: int | None = None
    """The number in its prompt."""
    error: str = ""
    """The name of the exception that ended it."""
    stopped_at: int | None = None
    """For a run that ended so, the line that it had reached."""
    current: bool = True
    """False for a run whose cell has since run again, or been deleted."""
    widgets: dict[str, Any] = field(default_factory=dict)
    """For a run, the values that the kernel's widgets had, by variable."""
    preface: list[str] = field(default_factory=list)
    """The comments of the cells before it that have nothing else."""

    @property
    def forced(self) -> bool:
        return bool(self.tags & KEEP)

    @property
    def failed(self) -> bool:
        return bool(self.error) or "raises-exception" in self.tags

    def place(self, line: int) -> str:
        return f"{self.label}, line {line}"

    def quote(self, line: int) -> str:
        lines = self.source.split("\n")
        return lines[line - 1].strip() if 0 < line <= len(lines) else ""


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a script. A warning means that its numbers may differ."""

    message: str
    cell: Cell | None = None
    line: int = 1
    warning: bool = False

    def __str__(self) -> str:
        place = f"{self.cell.place(self.line)}: " if self.cell else ""
        return f"{'warning' if self.warning else 'note'}: {place}{self.message}"


class ExportError(Exception):
    """Why there is no script."""


def problem(cell: Cell, line: int, message: str, fix: str) -> ExportError:
    quoted = printable(cell.quote(line).expandtabs())
    return ExportError(f"{cell.place(line)}: {message}\n    {quoted}\n  fix: {fix}")


@dataclass
class Notebook:
    cells: list[Cell]
    widget_states: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def plain_text(source: str) -> str:
    return re.sub(r"\r\n?", "\n", source).removeprefix("\ufeff")


def read_notebook(path: str | os.PathLike[str]) -> Notebook:
    name = repr(os.fspath(path))
    try:
        content = documents.read(path)
        if not content.strip():
            raise ExportError(f"expected a notebook, but {name} is empty")
        return notebook_from(documents.parse(content, unique=False), name)
    except OSError as failure:
        raise ExportError(f"cannot open {name}: {failure.strerror}") from None
    except documents.NotJson as failure:
        raise ExportError(f"expected a notebook, but {name} is not valid JSON: {failure.reason}") from None
    except Unreadable as failure:
        raise ExportError(f"cannot read {name}: {failure}") from None


def notebook_from(document: Any, name: str = "this") -> Notebook:
    """From the JSON of format 3 or 4. Only what is used is checked, since editors bend the schema."""
    try:
        if type(version := document.get("nbformat")) is int and version > 4:
            raise ExportError(f"expected a notebook of format 3 or 4, but {name} has format {version}")
        about = document.get("metadata") or {}
        kernel = about.get("kernelspec")
        language = kernel.get("language") if isinstance(kernel, dict) else None
        if isinstance(language, str) and language and "python" not in language.lower():
            raise ExportError(f"expected a Python notebook, but {name} is in {printable(language)}")
        sheets = document.get("worksheets", [document])
        every = [cell for sheet in sheets for cell in sheet["cells"]]
        notes = [
            Note(_UNKNOWN.format(i, each["cell_type"]), warning=True)
            for i, each in enumerate(every, 1)
            if each["cell_type"] not in _KINDS
        ]
        cells = [_cell(each, i) for i, each in enumerate(every, 1) if each["cell_type"] == "code"]
    except (AttributeError, KeyError, TypeError, RecursionError) as failure:
        detail = f"has no {failure}" if isinstance(failure, KeyError) else "has another structure"
        raise ExportError(f"expected a notebook of format 3 or 4, but {name} {detail}") from None
    return Notebook([cell for cell in cells if cell.source.strip()], _widget_states(about), notes)


def _cell(saved: dict[str, Any], position: int) -> Cell:
    source = saved.get("source", saved.get("input")) or ""
    if "input" in saved and isinstance(source, list) and not any("\n" in line for line in source):
        source = "\n".join(source)  # Early writers of format 3 left the ends of lines out.
    count = saved.get("execution_count", saved.get("prompt_number"))
    count = count if isinstance(count, int) else None
    errors = [str(each["ename"]) for each in saved.get("outputs") or () if "ename" in each]
    identity, tags = saved.get("id"), (saved.get("metadata") or {}).get("tags") or ()
    if not isinstance(source, str | list):
        raise TypeError
    return Cell(
        plain_text("".join(source)),
        f"cell {position}" + (f" (prompt [{count}])" if count else ""),
        identity if isinstance(identity, str) else None,
        frozenset(tag for tag in (tags if isinstance(tags, list) else [tags]) if isinstance(tag, str)),
        count,
        errors[0] if errors else "",
    )


def _widget_states(about: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        saved = about["widgets"]["application/vnd.jupyter.widget-state+json"]
        return [dict(model["state"]) for model in saved.get("state", saved).values()]
    except (AttributeError, KeyError, TypeError, ValueError):
        return []
