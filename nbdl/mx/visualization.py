"""`mx.viz`: a symbol as a picture or a table."""

from __future__ import annotations

import math
import os
import webbrowser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbdl.base.errors import error
from nbdl.diagnose.snapshot.building import Built
from nbdl.diagnose.snapshot.public import Graph
from nbdl.diagnose.snapshot.stored import store
from nbdl.diagnose.snapshot.taking import take
from nbdl.formats.files import replacing
from nbdl.mx import _drawing
from nbdl.mx.base import explain_missing
from nbdl.mx.symbol import Symbol, _inference
from nbdl.mx.symbol._graph import Node, in_order

__all__ = ["plot_network", "print_summary"]

_WEIGHTS = tuple(
    [
        "_weight",
        "_bias",
        "_beta",
        "_gamma",
        "_moving_mean",
        "_moving_var",
        "_running_mean",
        "_running_var",
        "_parameters",
    ]
)


class Plot(Graph):
    """A graph with the members of Graphviz's Digraph that programs use. It writes SVG by itself."""

    name = "plot"
    source = property(Graph.to_dot)

    def _write(self, filename: str | None, directory: str | None, ending: str, text: str) -> str:
        path = os.path.join(directory or "", filename or f"{self.name}.gv") + ending
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
        return path

    def save(self, filename: str | None = None, directory: str | None = None) -> str:
        """Write it in the language of Graphviz."""
        return self._write(filename, directory, "", self.to_dot())

    def render(self, filename: str | None = None, directory: str | None = None, view: bool = False) -> str:
        """Write `FILENAME.svg`, and give its path."""
        path = self._write(filename, directory, ".svg", self.to_svg())
        if view:
            webbrowser.open(Path(path).resolve().as_uri())
        return path

    def view(self, filename: str | None = None, directory: str | None = None) -> str:
        return self.render(filename, directory, True)


def _measured(symbol: Any, shape: Mapping[str, Any] | None) -> tuple[list[Node], dict[Any, Any]]:
    if not isinstance(symbol, Symbol):
        fix = "for a Gluon block, pass net(mx.sym.var('data'))"
        raise error(TypeError, f"expected a Symbol, got {type(symbol).__name__}", fix)
    nodes = in_order(symbol._entries)
    return nodes, _inference.shapes_of(nodes, symbol._by_name("shape", (), shape or {}, ()))


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Plot:
    """The symbol in the inspector's view, whose look `save_format` and `node_attrs` do not change."""
    nodes, shapes = _measured(symbol, shape)
    hidden = {node for node in nodes if hide_weights and node.op is None and node.name.endswith(_WEIGHTS)}
    calls, names = _drawing.of_symbol(nodes, shapes, _inference.types_of(nodes, dtype or {}), hidden)
    if not calls:
        raise error(ValueError, f"plot_network: {symbol} has no operators to draw")
    built = Built(calls, None, {node.name: node for node in nodes if node.op is not None})
    for described, datum in zip(built.graph["nodes"], built.data, strict=True):
        if datum in names:
            described["name"] = names[datum]
        if not described["shape"]:  # not known
            described["dtype"] = ""
    plot = Plot(store(take(built, 1, None), title))
    plot.name = title
    return plot


def print_summary(symbol: Symbol, shape: Mapping[str, Any] | None = None, line_length: int = 120) -> None:
    """Each operator's output shape without the batch, its parameters, and its inputs."""
    nodes, shapes = _measured(symbol, shape)
    rows: list[tuple[Any, ...]] = [("Layer (type)", "Output Shape", "Param #", "Previous Layer")]
    learned, sizes = set(symbol.list_arguments()), {}
    for node in nodes:
        weights = [each for each in node.inputs if each[0].op is None and each[0].name.endswith(_WEIGHTS)]
        own = {each: math.prod(shapes.get(each, (0,))) for each in weights if each[0].name in learned}
        sizes.update(own)
        if node.op is not None or node.name in (shape or ()):
            inputs = ", ".join(each[0].name for each in node.inputs if each not in weights)
            size = "x".join(map(str, shapes.get((node, 0), ())[1:]))
            rows.append(
                (f"{node.name}({node.op.name if node.op else 'null'})", size, sum(own.values()), inputs)
            )
    widths = [int(line_length * share) for share in (0.44, 0.2, 0.1, 0.26)]
    head, *body = (
        "".join(f"{cell!s:{n}}" for cell, n in zip(row, widths, strict=True)).rstrip() for row in rows
    )
    rule = "=" * line_length
    print(head, rule, *body, rule, f"Total params: {sum(sizes.values())}", sep="\n")


explain_missing(__name__)
