"""What the kernel has run, for `%nbdl export` and for JupyterLab's command."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
import traceback
from collections.abc import Mapping
from typing import Any, NoReturn

from nbdl.base import sites
from nbdl.export.cells import Cell, ExportError, Notebook, notebook_from, plain_text, read_notebook
from nbdl.export.options import add_options, deliver
from nbdl.notebook.requests import argument

_RESETS = re.compile(r"\s*%reset(\s+-[fs]+)*\s*")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ExportError(f"{message}\n{self.format_usage().strip()}")


class Exporter:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._deleted: set[str] = set()
        self._running: Cell | None = None
        self._runs = self._earlier_runs()

    def _earlier_runs(self) -> list[Cell]:
        """Those before nbdl was imported. IPython has kept their text, and since version 9 their errors."""
        history = self._shell.history_manager
        importing = self._shell.displayhook.exec_result
        sources = list(enumerate(history.input_hist_raw if history else ()))[1:]
        if importing is not None and sources and sources[-1][1].strip() == importing.info.raw_cell.strip():
            sources.pop()
        runs = [Cell(plain_text(source), f"cell [{number}]", count=number) for number, source in sources]
        for run in runs:
            if failure := getattr(history, "exceptions", {}).get(run.count):
                shown = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(failure["traceback"]))
                line = re.search(rf"In ?\[{run.count}\], line (\d+)", shown)
                run.error = failure["ename"]
                run.stopped_at = int(line[1]) if line and not run.error.endswith(_NOT_COMPILED) else 0
        return runs

    def cell_started(self, info: Any) -> None:
        request = getattr(self._shell, "parent_header", None) or {}
        self._deleted.update((request.get("metadata") or {}).get("deletedCells") or ())
        self._running = None
        if info.store_history or info.cell_id:
            self._running = Cell(plain_text(info.raw_cell), "", info.cell_id, widgets=self._widget_values())

    def cell_ended(self, result: Any, failure: BaseException | None) -> None:
        run, self._running = self._running, None
        if run is None or result is None:
            return
        run.count = result.execution_count
        run.label = f"cell [{run.count}]" if run.count else "a cell"
        # An Output widget shows an error and lets the cell go on, where `%%capture` does not.
        if failure is not None and (not result.success or run.source.lstrip().startswith("%%")):
            run.error = type(failure).__name__
            run.stopped_at = 0 if result.error_before_exec else _line_reached(failure, run)
        self._runs = [] if _RESETS.fullmatch(run.source) else [*self._runs, run]

    def _widget_values(self) -> dict[str, Any]:
        kind = getattr(sys.modules.get("ipywidgets"), "ValueWidget", None)
        if kind is None:
            return {}
        widgets = {name: x for name, x in list(self._shell.user_ns.items()) if issubclass(type(x), kind)}
        return {name: x.value for name, x in widgets.items() if _is_plain(x.value)}

    def magic(self, line: str) -> None:
        from IPython.core.error import UsageError

        from nbdl.export.live import export_runs
        from nbdl.export.pipeline import export_notebook

        parser = _Parser(prog="%nbdl export", allow_abbrev=False, add_help=False)
        parser.add_argument("notebook", nargs="?", metavar="NOTEBOOK")
        add_options(parser)
        try:
            options = parser.parse_args(
                shlex.split(line.replace("\\", "/") if os.name == "nt" else line, True)
            )
            if options.output is None and (options.notebook or "").endswith(".py"):
                options.notebook, options.output = None, options.notebook
            path = options.output = options.output and os.path.expanduser(options.output)
            if options.notebook:
                script = export_notebook(
                    read_notebook(options.notebook), path or "train.py", options.distributed
                )
            else:
                runs = [*self._runs, *self._so_far()]
                script = export_runs(
                    runs, self._deleted, self._saved(), path or "train.py", options.distributed
                )
            report = deliver(script, options)
        except (ExportError, ValueError) as failure:
            raise UsageError(f"%nbdl export: {failure}") from None
        print(*([script.text] if path in (None, "-") else []), *report, sep="\n")

    def _so_far(self) -> list[Cell]:
        """The lines of this cell above the magic."""
        run = self._running
        magic = re.search(r"(?m)^%nbdl\s+export", run.source) if run else None
        if run is None or magic is None:
            return []
        return [Cell(run.source[: magic.start()], "this cell", run.id, widgets=run.widgets)]

    def _saved(self) -> Notebook | None:
        """This kernel's notebook as it was last saved, if the editor has said where that is."""
        names = self._shell.user_ns
        path = (
            names.get("__session__") or names.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        )
        try:
            return read_notebook(path) if path else None
        except ExportError:
            return None

    def preview(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """For `extension/src/export.ts`, which sends the notebook as it is now and writes the file itself."""
        from nbdl.export.live import export_runs, trains
        from nbdl.export.pipeline import export_notebook

        path, distributed = os.path.basename(argument(request, "path", str)), bool(request.get("distributed"))
        runs, live = list(self._runs), request.get("live")
        if live is None:
            live = trains(runs)
        try:
            notebook = notebook_from(argument(request, "notebook", dict))
            if live:
                script = export_runs(runs, self._deleted, notebook, path, distributed, notebook_is_fresh=True)
            else:
                script = export_notebook(notebook, path, distributed)
        except ExportError as failure:
            return {"error": str(failure), "live": live}
        notes = [{"text": str(note), "warning": note.warning} for note in script.notes]
        return {"script": script.text, "notes": notes, "live": live}


_NOT_COMPILED = ("SyntaxError", "IndentationError", "TabError")


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value)) if type(value) in (tuple, list) else type(value) in (int, float, str, bool)
    )


def _line_reached(failure: BaseException, run: Cell) -> int:
    lines = [
        sites.site_at(frame.f_code.co_filename, line, line, None, None).lineno
        for frame, line in traceback.walk_tb(failure.__traceback__)
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename in sites.cells
    ]
    if lines:  # A cell magic runs its body as a module too.
        return lines[-1] if run.source.lstrip().startswith("%%") else lines[0]
    # Under `%nbdl hybrid` an op may fail once its statement has ended.
    here = (x.lineno for x in getattr(failure, "sites", ()) if x.cell and x.cell.number == run.count)
    return next(here, run.source.rstrip().count("\n") + 1)
