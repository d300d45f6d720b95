"""`nbdl.inspect`: the panel's view as an ipywidgets widget, which needs no extension of ours."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import Cell
from nbdl.diagnose.snapshot.capture import needs_inputs
from nbdl.diagnose.snapshot.public import Graph, snapshot_of
from nbdl.diagnose.snapshot.stored import store
from nbdl.nn import Module
from nbdl.notebook import channel_of_shell
from nbdl.notebook.feed import Feed
from nbdl.notebook.protocol import Message
from nbdl.notebook.requests import asked

_STATIC = Path(__file__).parent / "static"


class Inspector(anywidget.AnyWidget):
    """`nbdl.inspect` makes one."""

    _esm = (_STATIC / "widget.js").read_text("utf-8")
    _css = (_STATIC / "widget.css").read_text("utf-8")

    selection = traitlets.Dict(default_value=None, allow_none=True).tag(sync=True)
    """The selection's `name`, `kind`, `shape`, `dtype` and `source`, or None. Setting a `name` selects."""

    _stored = traitlets.Unicode("").tag(sync=True)
    """A fixed graph's JSON. What a live widget shows is in messages, so that it is never saved."""

    def __init__(self, graph: Graph | None, module: Module | ForeignLayer | None) -> None:
        super().__init__(_stored="" if graph is None else graph.to_json())
        self._module = None if module is None else weakref.ref(module)
        self._leave: Callable[[], None] | None = None
        self._channel = channel_of_shell()
        if graph is None:
            self._join()

    def _join(self) -> None:
        if self._channel is not None:
            self._feed = self._channel.feed
            self._leave = self._channel.share(self._send_runs, self._send_problems)
        else:
            self._feed = Feed(self._send_runs, lambda: vars(sys.modules["__main__"]))
            self._feed.cell_started(Cell(None, None))
            self._leave = self._feed.stop
        self.on_msg(self._received)

    def _send_runs(self, message: Message) -> None:
        if self._module is not None:
            ours = self._feed.runs_through(self._module())
            updates = [each for each in message["updates"] if each["id"] in ours]
            message = {
                **message,
                "runs": [each for each in message["runs"] if each in ours],
                "updates": updates,
            }
        self.send({"runs": message})

    def _send_problems(self, message: object) -> None:
        self.send({"problems": message})

    def _received(self, _widget: object, content: Any, _buffers: object) -> None:
        if not isinstance(content, dict):  # It has no id to answer to.
            return
        if content.get("name") == "everything":
            self._send_runs(self._feed.request("everything", {}))  # type: ignore[arg-type]
            if self._channel is not None:
                self._send_problems(self._channel.problems.message())
            return
        try:
            self.send({"id": content.get("id"), "answer": self._feed.request(*asked(content))})
        except (LookupError, TypeError, ValueError) as refusal:
            self.send({"id": content.get("id"), "refusal": str(refusal)})

    def close(self) -> None:
        if (leave := getattr(self, "_leave", None)) is not None:
            self._leave = None
            leave()
        super().close()

    def __repr__(self) -> str:
        return "<nbdl's inspector>"


def inspect(source: Any = None, /, *inputs: Any, **named_inputs: Any) -> Inspector:
    """A widget with the graph, the gradients and the loss.

    With no argument it follows all that the kernel runs, and with a module alone what runs through that.
    With a tensor, a module and its inputs, or a `Graph`, it shows that one graph, as `nbdl.graph` does.
    """
    if not inputs and not named_inputs:
        if source is None or (isinstance(source, Module | ForeignLayer) and needs_inputs(source)):
            return Inspector(None, source)
        if isinstance(source, Graph):
            return Inspector(source, None)
    return Inspector(Graph(store(*snapshot_of("inspect", source, inputs, named_inputs))), None)
