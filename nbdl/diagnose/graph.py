"""A step's graph and measurements, as the plain data that is sent to the view and stored as JSON.

The structure is kept apart from the measurements: it rarely changes from step to step, and a view lays a
graph out again only when it has. `extension/src/view/protocol.ts` is the other half.
"""

from __future__ import annotations

import math
from typing import Literal, NotRequired, TypedDict

from nbdl.base.sites import Site

Number = float | str | None
"""JSON has no NaN or infinity, so they travel as the strings that JavaScript's `Number` reads."""


class Source(TypedDict):
    label: str
    """Such as "cell [3], line 7"."""
    text: str
    cell: str | None
    """The notebook cell's id."""
    line: int
    columns: list[int] | None
    """The bytes of the line that the expression spans."""
    file: str | None
    """The path of a source that is in no cell."""


class Node(TypedDict):
    kind: Literal["op", "parameter", "buffer", "input"]
    name: str
    """An op's name, or what the user's code calls any other tensor."""
    variable: str
    """What an op's result was assigned to, or ""."""
    shape: list[int]
    dtype: str
    tracked: bool
    """Whether it requires a gradient. An edge from a tracked node to an untracked one is cut."""
    inputs: list[int]
    """Always before this node."""
    group: int | None
    source: int | None


class Group(TypedDict):
    """Ops that ran one after another. A parent comes before its children."""

    role: Literal["module", "turn", "span", "data", "function"]
    """A call of a module or function, a turn of a loop, a piece of a long sequence, or an input's making."""
    name: str
    kind: str
    settings: str
    parent: int | None
    source: int | None
    """The line that made the module."""
    called: int | None
    series: int | None
    """Shared by neighbours that repeat each other. Those of them that are closed are drawn as one stack."""
    open: bool
    """At first sight."""


class Layer(TypedDict):
    """A module that directly owns parameters which can learn, or such a parameter that no module owns."""

    name: str
    kind: str
    size: int
    parameters: list[int]


class Failure(TypedDict):
    node: int
    message: str


class Graph(TypedDict):
    """Numbers that refer to a node, group or source are positions in these lists."""

    nodes: list[Node]
    groups: list[Group]
    layers: list[Layer]
    sources: list[Source]
    root: int | None
    """The node that the backward pass started from."""
    failure: Failure | None


class Sample(TypedDict):
    """One measured step. Gradients are 2-norms, and None where none arrived."""

    step: int
    layers: list[Number]
    ratios: list[Number]
    """For each layer, the norm of the optimizer's update over the norm of the weights before it."""
    nodes: NotRequired[list[Number]]


class Statistics(TypedDict):
    """Of an array's finite elements, apart from the counts of the others."""

    count: int
    mean: Number
    std: Number
    min: Number
    max: Number
    zeros: int
    nans: int
    infinities: int
    histogram: list[int]
    """Equal bins from `min` to `max`. Of a large array, they count only some elements."""


class Details(TypedDict):
    step: int
    value: Statistics | None
    gradient: Statistics | None


class Trail(TypedDict):
    """The nodes that carried a NaN or an infinity, from its birth on."""

    step: int
    path: list[int]
    what: str
    """"NaN" or "inf", at its birth."""
    backward: bool
    """Whether it was born in a gradient."""


class Change(TypedDict):
    """How a node or a group differs from the cell's last run. It has one of the two."""

    node: NotRequired[int]
    group: NotRequired[int]
    was: str | None
    """None if it is new."""


class Changes(TypedDict):
    marks: list[Change]
    removed: list[str]


def number(value: float | None) -> Number:
    """Five digits are more than the view shows, and a third of the bytes."""
    if value is None:
        return None
    if math.isfinite(value):
        rounded = float(f"{value:.5g}")
        return rounded if math.isfinite(rounded) else value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def shape_text(node: Node) -> str:
    shape = "×".join(map(str, node["shape"])) or ("scalar" if node["dtype"] else "")
    return shape if node["dtype"] in ("float32", "") else f"{shape} {node['dtype']}"


def source_of(site: Site) -> Source:
    cell = site.cell.id if site.cell else None
    text, columns = site.text, None
    if site.col is not None and site.end_col is not None:
        columns = [site.col, site.end_col if site.end_lineno == site.lineno else len(text.encode())]
    file = None if site.cell else site.filename
    return Source(label=str(site), text=text.strip(), cell=cell, line=site.lineno, columns=columns, file=file)
