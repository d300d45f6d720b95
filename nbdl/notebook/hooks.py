"""Following the cells that an IPython shell runs."""

from __future__ import annotations

import os
import sys
from typing import Any

from nbdl.base.interrupts import install, uninterrupted
from nbdl.base.sites import Cell
from nbdl.diagnose import findings, watching
from nbdl.notebook import displays
from nbdl.notebook.channel import Channel
from nbdl.notebook.exporting import Exporter
from nbdl.notebook.magic import Magic
from nbdl.notebook.sources import Sources
from nbdl.notebook.tracebacks import fold_tracebacks


@uninterrupted
class Hooks:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._channel = Channel(shell) if getattr(shell, "kernel", None) else None
        self._running: Any = None
        """The `ExecutionInfo` of the cell that the user ran. Magics such as %%capture run others in it."""
        self._cell: Cell | None = None
        self._shown_before = 0
        """The `id` of the last exception that IPython had shown when the cell started."""

        sources = Sources(shell, self._compiling)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        findings.listeners.append(self._show)
        findings.display.elsewhere = True
        fold_tracebacks(shell)
        displays.register(shell)
        self._exporter = Exporter(shell)
        Magic(shell, self._exporter.magic).watch(os.environ.get("NBDL_WATCH") != "0")
        if self._channel:
            self._channel.requests.register("export", self._exporter.preview)

        # The cell that imports nbdl started before any of this was in place.
        importing = shell.displayhook.exec_result
        if importing is not None:
            self._before(importing.info)
            self._start(importing.execution_count)
        sources.register_earlier(self._cell, importing.info.raw_cell if importing else "")

    def _show(self, finding: findings.Finding) -> None:
        """Put a finding in the running cell's output. An error has its traceback there already."""
        if finding.kind != "error":
            html, _ = self._shell.display_formatter.format(finding, include=["text/html"])
            self._shell.display_pub.publish({**html, "text/plain": str(finding)})

    def _compiling(self, number: int) -> Cell | None:
        return None if self._running is None else self._cell or self._start(number)

    def _before(self, info: Any) -> None:
        install()  # a kernel puts Python's own handler back for every cell
        if self._running is not None and not info.store_history:
            return
        self._running, self._cell = info, None
        self._shown_before = id(getattr(sys, "last_value", None))
        self._exporter.cell_started(info)
        fold_tracebacks(self._shell)  # %colors replaces the formatter.

    def _start(self, number: int) -> Cell:
        self._cell = Cell(self._running.cell_id, number if self._running.store_history else None)
        watching.cell_started()
        if self._channel:
            self._channel.cell_started(self._cell)
        return self._cell

    def _after(self, result: Any) -> None:
        if self._running is None or (result is not None and result.info is not self._running):
            return
        started, self._running, self._cell = self._cell, None, None
        failure = self._failure(result)
        watching.cell_ended(failure)
        self._exporter.cell_ended(result, failure)
        if self._channel and started:
            self._channel.cell_ended(failure)

    def _failure(self, result: Any) -> BaseException | None:
        """`%%capture`, an Output widget and an older `%time` show an error, and let the cell succeed."""
        if result is not None and not result.success:
            return result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        shown = getattr(sys, "last_value", None)
        return None if id(shown) == self._shown_before else shown
