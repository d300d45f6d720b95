"""What differs between two graphs that one cell made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nbdl.diagnose.graph import Change, Changes, Graph, shape_text


class _Entry(NamedTuple):
    is_group: bool
    position: int
    within: int | None
    """The number of the key of the module call that it is in."""
    title: str
    state: str


def compare(old: Graph, new: Graph) -> Changes | None:
    """None if nothing differs. Things are matched by name and by the module calls around them."""
    keys: dict[tuple[int | None, str, str, int], int] = {}
    before, after = dict(_entries(old, keys)), dict(_entries(new, keys))
    marks = []
    for key, entry in after.items():
        was = before.get(key)
        if (was is None and (entry.within is None or entry.within in before)) or (
            was and was.state != entry.state
        ):
            state = was.state if was else None
            marks.append(
                Change(group=entry.position, was=state)
                if entry.is_group
                else Change(node=entry.position, was=state)
            )
    gone = Counter(
        entry.title
        for key, entry in before.items()
        if key not in after and (entry.within is None or entry.within in after)
    )
    removed = [title if count == 1 else f"{title} ×{count}" for title, count in gone.items()]
    return Changes(marks=marks, removed=removed) if marks or removed else None


def _entries(graph: Graph, keys: dict[tuple[int | None, str, str, int], int]) -> Iterator[tuple[int, _Entry]]:
    seen = Counter[tuple[int | None, str, str]]()

    def key_of(within: int | None, kind: str, name: str) -> int:
        seen[within, kind, name] += 1
        return keys.setdefault((within, kind, name, seen[within, kind, name]), len(keys))

    calls: dict[int | None, int | None] = {None: None}
    for position, group in enumerate(graph["groups"]):
        within = calls[position] = calls[group["parent"]]
        if group["role"] == "module":
            key = calls[position] = key_of(within, group["kind"], group["name"])
            yield key, _Entry(True, position, within, group["name"], f"{group['kind']}({group['settings']})")
    for position, node in enumerate(graph["nodes"]):
        within = calls[node["group"]]
        state = shape_text(node) + (", frozen" if node["kind"] == "parameter" and not node["tracked"] else "")
        name = "" if node["kind"] == "input" else node["name"]
        yield key_of(within, node["kind"], name), _Entry(False, position, within, node["name"], state)
