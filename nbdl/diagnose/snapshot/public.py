"""`nbdl.graph` and what it gives."""

from __future__ import annotations

import base64
import json
from html import escape
from typing import Any

from nbdl.base.errors import error
from nbdl.base.fronts import ForeignArray, ForeignLayer
from nbdl.base.wording import counted
from nbdl.core import Tensor
from nbdl.diagnose.snapshot import capture, drawing
from nbdl.diagnose.snapshot.outline import Outline
from nbdl.diagnose.snapshot.stored import JSON_DEPTH, Stored, checked, store
from nbdl.diagnose.snapshot.taking import Snapshot
from nbdl.formats import documents
from nbdl.formats.files import Unreadable
from nbdl.nn import Module

MIME_TYPE = "application/vnd.nbdl.graph+json"


class Graph:
    """The ops behind a tensor or a module's call, as plain data. `nbdl.graph` and `from_json` make one.

    It displays itself in a notebook, and still does once that is saved and opened with no kernel.
    """

    def __init__(self, stored: Stored, /) -> None:
        self._stored = stored

    @classmethod
    def from_json(cls, text: str | bytes, /) -> Graph:
        """Load what `to_json()` gave, or what the panel exported."""
        if not isinstance(text, str | bytes):
            raise error(
                TypeError,
                f"from_json: expected JSON text, got {type(text).__name__}",
                "pass path.read_text()",
            )
        try:
            document = documents.parse(text, JSON_DEPTH, constant=str)
        except Unreadable as failure:
            raise error(
                ValueError,
                f"this graph is damaged, or is not JSON: {getattr(failure, 'reason', failure)}",
                "pass the whole text of the file, not its name",
            ) from None
        return cls(checked(document))

    def to_json(self) -> str:
        """Everything, with the version of the format."""
        return json.dumps(self._stored, allow_nan=False)

    def to_svg(self) -> str:
        """A picture of the graph as it is at first sight."""
        return drawing.to_svg(self._outline())

    def to_dot(self) -> str:
        """The same boxes and links, in the language of Graphviz."""
        return drawing.to_dot(self._outline())

    def _outline(self) -> Outline:
        return Outline(self._stored["graph"], self._stored["sample"])

    def __repr__(self) -> str:
        graph = self._stored["graph"]
        ops = sum(node["kind"] == "op" for node in graph["nodes"])
        failure = f", up to {graph['failure']['message']}" if graph["failure"] else ""
        return f"<graph of {self._stored['title']}: {counted(ops, 'op')}{failure}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        # An untrusted notebook shows no SVG of its own, but does show one as an image.
        picture = base64.b64encode(self.to_svg().encode()).decode()
        text = repr(self).encode(errors="replace").decode()
        html = f'<img alt="{escape(text)}" src="data:image/svg+xml;base64,{picture}">'
        # As one string, since a notebook's file gives each number in a list a line of its own.
        return {MIME_TYPE: {"json": self.to_json()}, "text/html": html, "text/plain": text}


def snapshot_of(
    caller: str, source: Any, inputs: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Snapshot, str]:
    """And its title."""
    if isinstance(source, Tensor | ForeignArray):
        if inputs or named:
            raise error(
                TypeError,
                f"{caller}: expected no inputs with a tensor, got {len(inputs) + len(named)}",
                f"call {caller}(tensor), or {caller}(module, *inputs)",
            )
        snapshot = (
            capture.of_tensor(*source._history())
            if isinstance(source, ForeignArray)
            else capture.of_tensor(source)
        )
        root = snapshot.graph["nodes"][snapshot.graph["root"] or 0]
        return snapshot, root["variable"] or root["name"]
    if not isinstance(source, Module | ForeignLayer) or not callable(source):
        raise error(
            TypeError,
            f"{caller}: expected a tensor or a module, got {type(source).__name__}",
            f"call it yourself, and pass its result: {caller}(f(x))",
        )
    snapshot = capture.of_call(source, inputs, named)
    models = (group["name"] for group in snapshot.graph["groups"] if group["role"] == "module")
    return snapshot, next(models, type(source).__name__)


def graph(source: Tensor | Module, /, *inputs: Any, **named_inputs: Any) -> Graph:
    """The graph behind a tensor, or of a module's call on these inputs.

    For a loss it has the size of the gradient on every link. No `grad`, buffer or random state changes.
    """
    if (
        isinstance(source, Module | ForeignLayer)
        and not inputs
        and not named_inputs
        and capture.needs_inputs(source)
    ):
        raise error(
            TypeError,
            f"graph: expected inputs to call {type(source).__name__} with, got none",
            "pass a batch too, as in nbdl.graph(model, x)",
        )
    return Graph(store(*snapshot_of("graph", source, inputs, named_inputs)))
