"""What is visible of a graph at first sight. The view's `outline.ts` does this for any choice of groups."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from nbdl.diagnose.graph import Graph, Sample, shape_text

RAMP = ((72, 40, 140), (50, 100, 168), (28, 150, 144), (104, 186, 76), (204, 186, 16))
"""As in the view's light theme. It grows lighter all the way, so it needs no colour vision."""
IDLE, BROKEN, CUT = "#8d8d8d", "#d32f2f", "#c25e00"
MOST_DECADES = 12
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d++)(?:-(\d++))?(\D*+)")


@dataclass(eq=False)
class Box:
    """A node, a closed group, or a stack of closed groups."""

    kind: str
    name: str
    detail: str
    frames: tuple[int, ...]
    """The open groups around it, outermost first."""
    output: int
    groups: list[int] = field(default_factory=list)
    learns: bool = False
    failed: bool = False
    shape: str = ""


@dataclass(frozen=True)
class Link:
    start: Box
    end: Box
    colour: str
    width: float
    dashed: bool
    note: str


class Outline:
    def __init__(self, graph: Graph, sample: Sample | None) -> None:
        self.graph = graph
        self._sizes = [None if size is None else float(size) for size in (sample or {}).get("nodes", [])]  # type: ignore[call-overload]
        self.decades = _decades(self._sizes)
        self.boxes: list[Box] = []
        """In the order that they ran."""
        self._paths: dict[int | None, tuple[int, ...]] = {None: ()}
        self._covers = self._closed_groups()
        self._pairs: dict[tuple[Box, Box], tuple[int, int]] = {}
        self._collect()
        self.links = [self._link(*boxes, *nodes) for boxes, nodes in self._pairs.items()]

    def title(self, frame: int) -> str:
        group = self.graph["groups"][frame]
        return self._local(group["name"], group["parent"])

    def _frames(self, group: int | None) -> tuple[int, ...]:
        unknown = []
        while group is not None and group not in self._paths:
            unknown.append(group)
            group = self.graph["groups"][group]["parent"]
        path = self._paths[group]
        for each in reversed(unknown):
            path = self._paths[each] = (*path, each)
        return path

    def _local(self, name: str, frame: int | None) -> str:
        """A name without the part that a frame around it already shows."""
        for group in reversed(self._frames(frame)):
            prefix = self.graph["groups"][group]["name"]
            if name.startswith(prefix) and name.startswith((".", "["), len(prefix)):
                return name[len(prefix) :].removeprefix(".")
        return name

    def _closed_groups(self) -> list[Box | None]:
        groups, covers = self.graph["groups"], list[Box | None]()
        stacks: dict[int | None, Box] = {}
        for i, group in enumerate(groups):
            parent, series = group["parent"], group["series"]
            box = None if parent is None else covers[parent]
            if box is None and group["open"]:
                stacks.pop(series, None)
            elif box is None:
                kind = {"data": "input", "function": "op"}.get(group["role"], "layer")
                box = stacks.get(series) or Box(kind, "", group["kind"], self._frames(parent), -1)
                box.groups.append(i)
                if series is not None:
                    stacks[series] = box
            covers.append(box)
        for box in {*covers} - {None}:
            assert box is not None
            box.name = _range(self.title(box.groups[0]), self.title(box.groups[-1]))
            box.detail = "" if box.detail == box.name else box.detail
            if len(box.groups) > 1:
                box.kind, box.detail = "stack", f"{box.detail} ×{len(box.groups):,}".strip()
        return covers

    def _collect(self) -> None:
        nodes, failure = self.graph["nodes"], self.graph["failure"]
        shown: dict[Box, None] = {}
        homes: dict[int, Box] = {}
        copies: dict[tuple[int, int | None], Box] = {}
        used = {position for node in nodes for position in node["inputs"]}

        def box_of(position: int, group: int | None) -> Box:
            node = nodes[position]
            cover = None if group is None else self._covers[group]
            name = self._local(node["name"], group) or node["kind"]
            box = cover or Box(node["kind"], name, "", self._frames(group), position)
            box.learns |= node["kind"] == "parameter" and node["tracked"]
            return box

        for i, node in enumerate(nodes):
            if node["kind"] in ("parameter", "buffer") and i in used:
                continue  # drawn beside each op that uses it
            box = homes[i] = box_of(i, node["group"])
            for position in node["inputs"]:
                if position not in homes:
                    source = copies.get((position, node["group"])) or box_of(position, node["group"])
                    copies[position, node["group"]] = source
                else:
                    source = homes[position]
                shown[source] = None
                # Of the links between two boxes, the one that a gradient takes says most.
                flows = nodes[position]["tracked"] and node["tracked"]
                if source is not box and (flows or (source, box) not in self._pairs):
                    self._pairs[source, box] = position, i
            shown[box] = None
            box.output = i
            box.failed |= failure is not None and failure["node"] == i
        for (source, _), (position, _) in sorted(self._pairs.items(), key=lambda pair: pair[1]):
            source.output = position
        self.boxes = list(shown)
        for box in self.boxes:
            output = nodes[box.output]
            variable = "" if output["variable"] == box.name else output["variable"]
            box.shape = "" if box.failed else f"{variable} {shape_text(output)}".strip()

    def _link(self, start: Box, end: Box, source: int, user: int) -> Link:
        nodes = self.graph["nodes"]
        size = self._sizes[source] if self._sizes else None
        if (
            nodes[source]["kind"] == "op"
            and nodes[source]["tracked"]
            and not nodes[user]["tracked"]
            and not end.failed
        ):
            return Link(start, end, CUT, 1.5, True, "cut")
        if size is None or size == 0:
            return Link(start, end, IDLE, 1.25, size is None and bool(self._sizes), "")
        if not math.isfinite(size):
            return Link(start, end, BROKEN, 3, True, "NaN" if math.isnan(size) else "inf")
        assert self.decades is not None
        low, high = self.decades
        position = min(max((math.log10(size) - low) / (high - low), 0), 1)
        return Link(start, end, colour_at(position), 1.25 + 2.75 * position, False, f"{size:.3g}")


def colour_at(position: float) -> str:
    along = position * (len(RAMP) - 1)
    stop = min(int(along), len(RAMP) - 2)
    mixed = (a + (b - a) * (along - stop) for a, b in zip(RAMP[stop], RAMP[stop + 1], strict=True))
    return "#" + "".join(f"{round(part):02x}" for part in mixed)


def _decades(sizes: list[float | None]) -> tuple[int, int] | None:
    logs = [math.log10(size) for size in sizes if size is not None and 0 < size < math.inf]
    if not logs:
        return None
    high = math.ceil(max(logs))
    return max(min(math.floor(min(logs)), high - 2), high - MOST_DECADES), high


def _range(first: str, last: str) -> str:
    """ "blocks[1]" and "blocks[11]" give "blocks[1-11]"."""
    if first == last:
        return first
    start, end = (_NUMBERED.fullmatch(name) for name in (first, last))
    if start and end and (start[1], start[4]) == (end[1], end[4]):
        return f"{'turns ' if start[1] == 'turn ' else start[1]}{start[2]}-{end[3] or end[2]}{start[4]}"
    return f"{first} … {last}"
