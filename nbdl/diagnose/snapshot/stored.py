"""A graph as a JSON document of its own. `extension/src/view/stored.ts` writes and checks the same format."""

from __future__ import annotations

import sys
import types
import typing
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal, TypedDict

from nbdl.base.errors import error
from nbdl.diagnose.graph import Details, Graph, Sample, Trail
from nbdl.diagnose.snapshot.taking import Snapshot
from nbdl.formats.limits import MOST_DEPTH

FORMAT = "nbdl-graph"
VERSION = 1

MOST_DETAILED = 1000
"""Nodes. Of a larger graph, only the first and last half of these have their statistics stored."""
JSON_DEPTH = 16
"""The format's own is 6."""


class Stored(TypedDict):
    format: str
    version: int
    title: str
    graph: Graph
    sample: Sample | None
    details: list[Details | None]
    """By node. It may end early."""
    trail: Trail | None


def store(snapshot: Snapshot, title: str) -> Stored:
    if max(_depths(snapshot.graph), default=0) > MOST_DEPTH:
        raise error(ValueError, f"graph: these calls are nested more than the limit of {MOST_DEPTH} deep")
    count = len(snapshot.graph["nodes"])
    details = [
        snapshot.details(i) if min(i, count - 1 - i) < MOST_DETAILED // 2 else None for i in range(count)
    ]
    sample = snapshot.measured.sample() if snapshot.measured else None
    return Stored(
        format=FORMAT,
        version=VERSION,
        title=title,
        graph=snapshot.graph,
        sample=sample,
        details=details,
        trail=snapshot.trail,
    )


def checked(document: Any) -> Stored:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise error(
            ValueError,
            "expected a graph that nbdl saved, got other JSON",
            "pass what to_json() or the panel's export gave",
        )
    if (version := document.get("version")) != VERSION:
        raise error(
            ValueError,
            f"this graph has version {version!r:.20} of the format, and this nbdl reads version {VERSION}",
            "upgrade nbdl",
        )
    stored = typing.cast(Stored, document)
    wrong = _misfit(document, Stored)
    if wrong is not None or (wrong := next(_dangling(stored), None)) is not None:
        raise error(
            ValueError, f"this graph is damaged: {wrong.lstrip('.')} is missing or wrong", "save it again"
        )
    return stored


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _misfit(value: Any, kind: Any) -> str | None:
    """The path of what does not have its declared type, or None."""
    if kind in (str, bool, float, int, type(None)):
        fits = type(value) is kind or (kind is float and type(value) is int)
        if fits and kind in (int, float):  # JSON's numbers have no bounds, and 1e999 arrives as infinity.
            fits = 0 <= value < 2**63 if kind is int else abs(value) <= sys.float_info.max
        return None if fits else ""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return None if value in arguments else ""
    if origin in (types.UnionType, typing.Union):
        if float in arguments and isinstance(value, str):
            return None if value in ("NaN", "Infinity", "-Infinity") else ""
        wrongs = [_misfit(value, each) for each in arguments]
        return None if None in wrongs else wrongs[0]
    if not isinstance(value, origin or dict):
        return ""
    if origin is list:
        parts = ((f"[{i}]", each, arguments[0]) for i, each in enumerate(value))
    else:
        parts = ((f".{name}", value.get(name, ...), field) for name, field in _fields(kind).items())
    for step, each, expected in parts:
        if (wrong := _misfit(each, expected)) is not None:
            return step + wrong
    return None


def _depths(graph: Graph) -> list[int]:
    depths: list[int] = []
    for group in graph["groups"]:
        depths.append(1 if group["parent"] is None else depths[group["parent"]] + 1)
    return depths


def _dangling(stored: Stored) -> Iterator[str]:
    """The paths of the numbers that refer to nothing or cannot be, and of lists of the wrong length."""
    graph, sample, trail = stored["graph"], stored["sample"], stored["trail"]
    nodes, groups, sources = len(graph["nodes"]), len(graph["groups"]), len(graph["sources"])

    def beyond(path: str, limit: int, *positions: int | None) -> Iterator[str]:
        if any(each is not None and each >= limit for each in positions):
            yield path

    yield from beyond("graph.nodes", nodes, 0)
    for i, node in enumerate(graph["nodes"]):
        yield from beyond(f"graph.nodes[{i}].inputs", i, *node["inputs"])
        yield from beyond(f"graph.nodes[{i}].group", groups, node["group"])
        yield from beyond(f"graph.nodes[{i}].source", sources, node["source"])
    for i, group in enumerate(graph["groups"]):
        yield from beyond(f"graph.groups[{i}].parent", i, group["parent"])
        yield from beyond(f"graph.groups[{i}].source", sources, group["source"], group["called"])
    for i, depth in enumerate(_depths(graph)):
        yield from beyond(f"graph.groups[{i}].parent", MOST_DEPTH + 1, depth)
    for i, layer in enumerate(graph["layers"]):
        yield from beyond(f"graph.layers[{i}].parameters", nodes, *layer["parameters"] or [nodes])
    yield from beyond("graph.root", nodes, graph["root"])
    yield from beyond("graph.failure.node", nodes, graph["failure"]["node"] if graph["failure"] else None)
    yield from beyond("trail.path", nodes, *(trail["path"] or [nodes]) if trail else ())
    if sample is not None:
        lengths = len(sample["nodes"]), len(sample["layers"]), len(sample["ratios"])
        if lengths != (nodes, len(graph["layers"]), len(graph["layers"])):
            yield "sample"
        if any(isinstance(norm, int | float) and norm < 0 for norm in sample["nodes"]):
            yield "sample.nodes"
