"""A snapshot of one backward pass.

The structure is kept apart from the gradient sizes: it rarely changes from step to step, and a view lays a
graph out again only when it has.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict

from nbdl.base.events import GraphNode
from nbdl.base.sites import Site
from nbdl.diagnose.names import Names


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
    kind: str
    name: str
    shape: list[int]
    dtype: str
    inputs: list[int]
    group: int | None
    source: int | None


class Group(TypedDict):
    """The calls that one place in the code made to one module. A parent comes before its children."""

    name: str
    kind: str
    settings: str
    parent: int | None
    source: int | None


class Owner(TypedDict):
    """A module that directly owns parameters, or a parameter that no module owns."""

    name: str
    kind: str
    size: int
    parameters: list[int]


class Graph(TypedDict):
    """Numbers that refer to a node, group or source are positions in these lists."""

    nodes: list[Node]
    groups: list[Group]
    layers: list[Owner]
    sources: list[Source]


class Gradients(TypedDict):
    """2-norms, in the order of the graph's lists; None where no gradient arrived."""

    nodes: list[float | None]
    layers: list[float | None]


def source_of(site: Site) -> Source:
    cell = site.cell.id if site.cell else None
    text, columns = site.text, None
    if site.col is not None and site.end_col is not None:
        columns = [site.col, site.end_col if site.end_lineno == site.lineno else len(text.encode())]
    file = None if site.cell else site.filename
    return Source(label=str(site), text=text.strip(), cell=cell, line=site.lineno, columns=columns, file=file)


def snapshot(nodes: Sequence[GraphNode], variables: Mapping[str, object]) -> tuple[Graph, Gradients]:
    """`variables` are the user's, and name the models, loss modules and free parameters."""
    graph = _Builder(nodes, Names(variables)).graph
    norms = [node.grad_norm for node in nodes]
    layers = [_joint_norm([norms[i] for i in layer["parameters"]]) for layer in graph["layers"]]
    return graph, Gradients(nodes=norms, layers=layers)


def _joint_norm(norms: Sequence[float | None]) -> float | None:
    known = [norm for norm in norms if norm is not None]
    return math.hypot(*known) if known else None


class _Builder:
    def __init__(self, nodes: Sequence[GraphNode], names: Names) -> None:
        self.graph = Graph(nodes=[], groups=[], layers=[], sources=[])
        self._names = names
        self._groups: dict[tuple[int | None, int, Site | None], int] = {}
        self._owners: dict[int, Owner] = {}
        self._sources: dict[Site, int] = {}
        placed: set[int] = set()
        for node in nodes:
            group = self._group(node) if node.kind == "op" else None
            self.graph["nodes"].append(self._node(node, group))
            # Parameters are drawn with the op that first uses them, which also lists layers in the order
            # that data flows through them.
            for position in node.inputs:
                if nodes[position].kind == "parameter" and position not in placed:
                    placed.add(position)
                    self.graph["nodes"][position]["group"] = group
                    self._own(nodes[position], position)
        for position, node in enumerate(nodes):
            if node.kind == "parameter" and position not in placed:
                self._own(node, position)

    def _node(self, node: GraphNode, group: int | None) -> Node:
        return Node(
            kind=node.kind,
            name=self._names.of_parameter(node) if node.kind == "parameter" else node.name,
            shape=list(node.shape),
            dtype=node.dtype,
            inputs=list(node.inputs),
            group=group,
            source=self._source(node.site),
        )

    def _group(self, node: GraphNode) -> int | None:
        groups = self.graph["groups"]
        parent = None
        for depth, layer in enumerate(node.layers, 1):
            key = (parent, layer.ident, layer.called)
            if key not in self._groups:
                self._groups[key] = len(groups)
                name = self._names.of_layer(node.layers[:depth])
                source = self._source(layer.made)
                groups.append(
                    Group(name=name, kind=layer.kind, settings=layer.settings, parent=parent, source=source)
                )
            parent = self._groups[key]
        return parent

    def _own(self, node: GraphNode, position: int) -> None:
        if node.layers and node.name:
            ident, kind, name = node.layers[-1].ident, node.layers[-1].kind, self._names.of_layer(node.layers)
        else:
            ident, kind, name = node.ident, "Tensor", self._names.of_parameter(node)
        if ident not in self._owners:
            self._owners[ident] = Owner(name=name, kind=kind, size=0, parameters=[])
            self.graph["layers"].append(self._owners[ident])
        self._owners[ident]["size"] += math.prod(node.shape)
        self._owners[ident]["parameters"].append(position)

    def _source(self, site: Site | None) -> int | None:
        if site is None:
            return None
        if site not in self._sources:
            self._sources[site] = len(self._sources)
            self.graph["sources"].append(source_of(site))
        return self._sources[site]
