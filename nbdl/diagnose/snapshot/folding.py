"""Making a graph readable: repeats fold, long sequences are cut into spans, and a few groups open."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nbdl.diagnose.graph import Graph, Group

FEWEST_TURNS = 3
FEWEST_FOLDED = 8
"""Single ops and plain layers. A shorter repeat is read sooner as it is."""
PERIODS_TRIED = 6
MOST_CHILDREN = 48
"""Laying out more in one frame takes long, and nobody reads them."""
SPAN = 24
COMFORTABLE_ROWS = 23


@dataclass(eq=False)
class Part:
    """A group while it is being made. Its children are ops, by position, and other parts."""

    role: Literal["module", "turn", "span", "data", "function"] = "module"
    name: str = ""
    kind: str = ""
    settings: str = ""
    source: int | None = None
    called: int | None = None
    children: list[Child] = field(default_factory=list)
    learns: bool = False
    open: bool = False

    @property
    def is_nested(self) -> bool:
        return any(
            isinstance(each, Series) or (isinstance(each, Part) and each.role == "module")
            for each in self.children
        )


@dataclass(eq=False)
class Series:
    turns: list[Part]


Child = int | Part | Series


def fold(graph: Graph, top: Part) -> None:
    """Give the graph its groups, from the module calls under `top`, and each node its place in them."""
    _Folder(graph).fold(top)
    _open_some(top)
    _number(graph, top.children, None, itertools.count())
    _place_leaves(graph)
    if graph["failure"]:
        group = graph["nodes"][graph["failure"]["node"]]["group"]
        while group is not None:
            graph["groups"][group]["open"] = True
            group = graph["groups"][group]["parent"]


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph["nodes"]
        self._numbers: dict[Hashable, int] = {}

    def fold(self, part: Part) -> int:
        """Returns a number that parts share if they ran the same ops from the same lines."""
        marks = [
            self.fold(child) if isinstance(child, Part) else self._mark(child) for child in part.children
        ]
        part.learns = any(map(self._learns, part.children))
        whole = self._intern(part.kind, part.settings, *marks)
        self._arrange(part, marks)
        return whole

    def _mark(self, op: Child) -> int:
        assert isinstance(op, int)
        return self._intern(self._nodes[op]["name"], self._nodes[op]["source"])

    def _intern(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _learns(self, child: Child) -> bool:
        if isinstance(child, int):
            return any(self._nodes[i]["kind"] == "parameter" for i in self._nodes[child]["inputs"])
        return (child.turns[0] if isinstance(child, Series) else child).learns

    def _arrange(self, part: Part, marks: list[int]) -> None:
        # An outer loop can be hidden by the many turns of an inner one, until those are folded.
        while len(marks) >= FEWEST_TURNS:
            part.children, shorter = self._fold_repeats(part.children, marks)
            if len(shorter) == len(marks):
                break
            marks = shorter
        while len(part.children) > MOST_CHILDREN:
            pieces = [part.children[i : i + SPAN] for i in range(0, len(part.children), SPAN)]
            part.children = [self._span(piece, i) for i, piece in enumerate(pieces)]

    def _fold_repeats(self, children: list[Child], marks: list[int]) -> tuple[list[Child], list[int]]:
        again, latest = [0] * len(marks), dict[int, int]()
        for i in reversed(range(len(marks))):
            again[i], latest[marks[i]] = latest.get(marks[i], 0), i
        found: list[tuple[int, int, int]] = []  # each series' start, period and end
        at = 0
        while at < len(marks):
            period, length = _longest_repeat(marks, again, at)
            turns = length // period
            heavy = any(isinstance(each, Part) and each.is_nested for each in children[at : at + period])
            if turns < FEWEST_TURNS or (turns * period < FEWEST_FOLDED and not heavy):
                at += 1
                continue
            # The first turn may have begun with an inner loop, which was taken for a series of its own.
            start, end = at, at + length
            while start > 0 and marks[start - 1] == marks[start - 1 + period]:
                start -= 1
            while found and found[-1][0] >= start:
                found.pop()
            start = max(start, found[-1][2] if found else 0)
            # Linear then ReLU reads better than ReLU then Linear.
            starts = range(start, start + (end - start) % period + 1)
            start = next((i for i in starts if self._learns(children[i])), start)
            at = end - (end - start) % period
            found.append((start, period, at))
        folded, new_marks, at = list[Child](), list[int](), 0
        for start, period, end in found:
            body = marks[start : start + period]
            pieces = [children[i : i + period] for i in range(start, end, period)]
            folded += [*children[at:start], Series(self._turns(pieces, body))]
            new_marks += [*marks[at:start], self._intern(None, *body)]
            at = end
        return folded + children[at:], new_marks + marks[at:]

    def _turns(self, pieces: list[list[Child]], marks: list[int]) -> list[Part]:
        if len(marks) == 1 and isinstance(pieces[0][0], Part) and pieces[0][0].role != "data":
            return [child for (child,) in pieces if isinstance(child, Part)]
        names = [_module_range(piece) for piece in pieces]
        if "" in names or len(set(names)) < len(names):
            names = [f"turn {i + 1}" for i in range(len(pieces))]
        kind, learns = self._summary(pieces[0]), any(map(self._learns, pieces[0]))
        turns = [
            Part("turn", name, kind, "", None, None, each, learns)
            for name, each in zip(names, pieces, strict=True)
        ]
        for turn in turns:
            self._arrange(turn, marks)
        return turns

    def _span(self, children: list[Child], index: int) -> Part:
        name = _module_range(children) or f"part {index + 1}"
        return Part(
            "span", name, self._summary(children), "", None, None, children, any(map(self._learns, children))
        )

    def _summary(self, children: Sequence[Child]) -> str:
        def kind(child: Child) -> str:
            if isinstance(child, int):
                return self._nodes[child]["name"]
            return "loop" if isinstance(child, Series) else child.kind or child.name

        # Modules say more about a turn than the slicing and adding between them.
        modules = [child for child in children if isinstance(child, Part) and child.role == "module"]
        kinds = list(dict.fromkeys(map(kind, modules or children)))
        return ", ".join(kinds[:2]) + (", …" if len(kinds) > 2 else "")


def _longest_repeat(marks: list[int], again: list[int], start: int) -> tuple[int, int]:
    """The period and the length of the longest stretch from `start` that repeats itself."""
    best, other = (1, 1), start
    for _ in range(PERIODS_TRIED):
        other = again[other]
        period = other - start
        if not other or start + FEWEST_TURNS * period > len(marks):
            break
        if period % best[0] == 0 and period <= best[1] and best[1] > 1:
            continue
        end = other
        while end < len(marks) and marks[end] == marks[end - period]:
            end += 1
        if end - start >= FEWEST_TURNS * period and end - start > best[1]:
            best = period, end - start
    return best


def _module_range(children: Sequence[Child]) -> str:
    """Such as "net[2-3]" for a Sequential's neighbours, or the name of the only module among ops."""
    names = [child.name for child in children if isinstance(child, Part) and child.role == "module"]
    if len(names) > 1 and len(names) == len(children):
        first, last = (re.fullmatch(r"(.*)\[(\d+)\]", name) for name in (names[0], names[-1]))
        return f"{first[1]}[{first[2]}-{last[2]}]" if first and last and first[1] == last[1] else ""
    return names[0] if len(names) == 1 and len(children) <= FEWEST_FOLDED else ""


def _open_some(top: Part) -> None:
    """Open level after level while the drawing stays short. Of a series, the first turn stands for all.

    A module made of modules is worth seeing inside; one made of ops is best known by its name.
    """
    rows, level = len(top.children), _openable(top)
    first = True
    while level:
        # A whole level opens or none of it does, so that twins look alike.
        rows += sum(len(part.children) + in_series for part, in_series in level)
        if rows > COMFORTABLE_ROWS and not (first and len(level) <= 2):
            return
        for part, _ in level:
            part.open = True
        level, first = [each for part, _ in level for each in _openable(part)], False


def _openable(parent: Part) -> list[tuple[Part, bool]]:
    found = []
    for child in parent.children:
        if isinstance(child, Series):
            turn = child.turns[0]
            if turn.is_nested or (turn.role == "turn" and len(turn.children) > 2):
                found.append((turn, True))
        elif isinstance(child, Part) and child.role == "module":
            models = (each for each in parent.children if isinstance(each, Part) and each.learns)
            alone = not parent.name and sum(1 for _ in models) == 1
            if child.is_nested or (alone and child.learns and len(child.children) > 1):
                found.append((child, False))
    return found


def _number(graph: Graph, children: Sequence[Child], parent: int | None, counter: Iterator[int]) -> None:
    for child in children:
        if isinstance(child, int):
            graph["nodes"][child]["group"] = parent
            continue
        parts, series = (child.turns, next(counter)) if isinstance(child, Series) else ([child], None)
        for part in parts:
            graph["groups"].append(
                Group(
                    role=part.role,
                    name=part.name,
                    kind=part.kind,
                    settings=part.settings,
                    parent=parent,
                    source=part.source,
                    called=part.called,
                    series=series,
                    open=part.open,
                )
            )
            _number(graph, part.children, len(graph["groups"]) - 1, counter)


def _place_leaves(graph: Graph) -> None:
    """A parameter or buffer goes with the op that first uses it. An input stays outside every module.

    But if each of a thousand turns has an input of its own, those have to fold with their turns.
    """
    nodes, groups = graph["nodes"], graph["groups"]
    folded: list[int | None] = []
    firsts: dict[int, int] = {}
    for i, group in enumerate(groups):
        later = group["series"] is not None and firsts.setdefault(group["series"], i) != i
        outer = None if group["parent"] is None else folded[group["parent"]]
        folded.append(
            outer if outer is not None else i if later or group["role"] in ("span", "data") else None
        )
    seen: set[int] = set()
    for node in nodes:
        for position in node["inputs"]:
            leaf = nodes[position]
            if leaf["kind"] != "op" and leaf["group"] is None and position not in seen:
                seen.add(position)
                home = node["group"]
                leaf["group"] = folded[home] if leaf["kind"] == "input" and home is not None else home
