"""The comm between a kernel and JupyterLab's panel, and the decision whether anyone is there.

The kernel opens one comm and pushes on it. Waiting for the panel to subscribe would not do: under Run All
its message queues behind every cell. Pushes are broadcast, so a reloaded page sees them with no handshake
and leaves no dead subscription behind.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import comm

from nbdl.base.sites import Cell
from nbdl.diagnose import findings
from nbdl.notebook import problems
from nbdl.notebook.feed import Feed
from nbdl.notebook.protocol import TARGET, VERSION, Message
from nbdl.notebook.requests import Requests


class Channel:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.feed = Feed(self._send, lambda: shell.user_ns)
        self.problems = problems.Problems(self._send_problems)
        self._comm: Any = None
        self._offered_to: str | None = None
        self._cell = Cell(None, None)
        self._widgets: list[Callable[[object], None]] = []
        self.requests = Requests(shell.kernel, self.feed.request)
        self.requests.register("resend", lambda _: self._resend())
        self.requests.register("dismiss", lambda args: self.problems.dismiss(args.get("id")))
        findings.listeners.append(self.problems.add)

    def cell_started(self, cell: Cell) -> None:
        # Notebook editors say which cell they run; nbclient, papermill and terminals do not. An editor
        # without the extension closes the comm, and only a new page is asked again.
        client = self._shell.parent_header.get("header", {}).get("session")
        if self._comm is None and cell.id is not None and client != self._offered_to:
            self._offered_to = client
            self._open()
        self.problems.cell_started(cell)
        self._cell = cell
        if self._comm is not None or self._widgets:
            self.feed.cell_started(cell)

    def cell_ended(self, failure: BaseException | None) -> None:
        self.feed.cell_ended(failure)
        self.problems.cell_ended(failure)

    def share(self, runs: Callable[[Message], None], found: Callable[[object], None]) -> Callable[[], None]:
        """Send a widget what the panel gets, whether or not there is one, until the result is called."""
        if self._comm is None and not self._widgets:
            self.feed.cell_started(self._cell)
        self.feed.listeners.append(runs)
        self._widgets.append(found)

        def leave() -> None:
            self.feed.listeners.remove(runs)
            self._widgets.remove(found)
            if self._comm is None and not self._widgets:
                self.feed.stop()

        return leave

    def _open(self) -> None:
        self._comm = comm.create_comm(target_name=TARGET, data={"version": VERSION})
        self._comm.on_msg(self._received)
        self._comm.on_close(self._closed)

    def _send(self, message: Message) -> None:
        if self._comm is not None:
            # A page that has just loaded does not know the comm, so each message names it.
            self._comm.send(message, metadata={"target": TARGET})

    def _send_problems(self) -> None:
        if self._comm is not None:
            self._comm.send(self.problems.message(), metadata={"target": problems.TARGET})
        for send in self._widgets:
            send(self.problems.message())

    def _resend(self) -> None:
        self.feed.send_everything()
        self._send_problems()

    def _received(self, message: dict[str, Any]) -> None:
        match message["content"]:
            case {"data": {"request": "everything"}}:
                self.feed.send_everything()

    def _closed(self, _message: object) -> None:
        self._comm = None
        if not self._widgets:
            self.feed.stop()
