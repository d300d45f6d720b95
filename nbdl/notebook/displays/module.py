"""A module as a tree with parameter counts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from nbdl.base.wording import counted, size_text
from nbdl.nn.modules.module import Module
from nbdl.nn.parameter import is_lazy
from nbdl.notebook.displays.markup import BLUE, MONO, MUTED, WASH, Markup, output, rgb, tag

OPEN_ROWS = 30
"""Levels of the tree start open while they fit in this many rows."""

MOST_ROWS = 600
LONGEST_SETTINGS = 160

_RULE = "1px solid rgba(128, 128, 128, 0.3)"
_HANGING = "padding-left: 28px; text-indent: -28px"


def html(module: Module) -> str | None:
    if type(module).__repr__ is not Module.__repr__ and not type(module).__module__.startswith("nbdl."):
        return None  # Its author has said how it should look.
    parameters = [each for each in module.parameters() if not is_lazy(each)]
    total = _count(parameters)
    frozen = _count(each for each in parameters if not each.requires_grad)
    notes = [counted(total, "parameter")]
    if total:
        notes.append(f"{total - frozen:,} trainable" if frozen else "all trainable")
        notes.append(size_text(sum(each.numel() * each.element_size() for each in parameters)))
    if any(map(is_lazy, module.parameters())):
        notes.append("lazy layers not counted")
    notes.append("training mode" if module.training else "eval mode")
    tree = _Tree(total, _open_depth(module)).branch("", module, 1, (), module.training)
    footer = tag("div", f"{MUTED}; border-top: {_RULE}; margin-top: 3px; padding-top: 3px", " · ".join(notes))
    return output("module", "max-width: 760px", tag("div", MONO, tree), footer)


class _Tree:
    def __init__(self, total: int, open_depth: int) -> None:
        self._total, self._open_depth = total, open_depth
        self._rows = 0

    def branch(self, name: str, module: Module, times: int, above: tuple[Module, ...], mode: bool) -> Markup:
        """`module` stands for `times` siblings like it. `mode` is whether its parent is training."""
        self._rows += 1
        parameters = [each for each in module.parameters() if not is_lazy(each)]
        settings = " ".join(module.extra_repr().split())
        settings = settings if len(settings) <= LONGEST_SETTINGS else settings[:LONGEST_SETTINGS] + "…"
        notes = ["frozen"] if parameters and not any(each.requires_grad for each in parameters) else []
        if times > 1 and parameters:
            notes.append(f"{_count(parameters):,} each")
        if module.training != mode:
            notes.append("training" if module.training else "eval")
        kind = tag("b", "", type(module).__name__ if times == 1 else f"{times} × {type(module).__name__}")
        label = [f"{name}: " if name else "", kind, tag("span", MUTED, f"({settings})" if settings else "")]
        count = _count(parameters) * times
        row = self._row(label, count, notes)
        inside = [] if any(module is each for each in above) else list(self._inside(module, above))
        if not inside:
            return tag("div", f"margin-left: 14px; {_HANGING}", row)
        body = tag("div", f"margin-left: 4px; padding-left: 10px; border-left: {_RULE}", *inside)
        opened = {"open": ""} if len(above) < self._open_depth and (module._modules or not above) else {}
        return tag(
            "details", "margin: 0", tag("summary", f"cursor: pointer; {_HANGING}", row), body, **opened
        )

    def _inside(self, module: Module, above: tuple[Module, ...]) -> Iterator[Markup]:
        for name, parameter in module.named_parameters(recurse=False):
            self._rows += 1
            shape = "not yet known" if is_lazy(parameter) else " × ".join(map(str, parameter.shape))
            label = [f"{name}: ", tag("span", MUTED, shape or "scalar")]
            count = 0 if is_lazy(parameter) else parameter.numel()
            row = self._row(label, count, [] if parameter.requires_grad else ["frozen"])
            yield tag("div", f"margin-left: 14px; {_HANGING}", row)
        runs = _runs(module)
        for done, (name, child, times) in enumerate(runs):
            if self._rows >= MOST_ROWS:
                yield tag("div", f"{MUTED}; padding-left: 14px", f"and {len(runs) - done:,} more")
                return
            yield self.branch(name, child, times, (*above, module), module.training)

    def _row(self, label: list[str], count: int, notes: list[str]) -> Markup:
        share = min(100, 100 * count / self._total) if self._total else 0
        bar = tag("span", f"display: block; height: 6px; width: {share:.1f}%; background: {rgb(BLUE)}")
        track = f"float: right; width: 56px; margin: 6px 0 0 10px; height: 6px; background: {WASH}"
        figures = [
            tag("span", track, bar),
            tag("span", "float: right; margin-left: 12px; text-indent: 0", f"{count:,}"),
        ]
        badges = [
            tag("span", f"background: {WASH}; padding: 0 5px; margin-left: 6px", note) for note in notes
        ]
        return tag("span", "", *(figures if count else []), *label, *badges)


def _runs(module: Module) -> list[tuple[str, Module, int]]:
    """The children. Numbered neighbours that are alike, and share no parameter, count as one."""
    children = [(name, child) for name, child in module._modules.items() if child is not None]
    runs = []
    for _, alike in groupby(children, lambda item: _likeness(item[1]) if item[0].isdigit() else item[0]):
        run = list(alike)
        owned = [id(parameter) for _, child in run for parameter in child.parameters()]
        if len(run) > 1 and len(set(owned)) == len(owned):
            runs.append((f"{run[0][0]}-{run[-1][0]}", run[0][1], len(run)))
        else:
            runs += [(name, child, 1) for name, child in run]
    return runs


def _likeness(module: Module) -> object:
    layers = [(name, type(each), each.extra_repr(), each.training) for name, each in module.named_modules()]
    return layers, [(is_lazy(each) or each.shape, each.requires_grad) for each in module.parameters()]


def _open_depth(module: Module) -> int:
    level, rows, depth = [module], 1, 0
    while level and depth < OPEN_ROWS:
        level = [child for parent in level for _, child, _ in _runs(parent)]
        rows += len(level)
        if rows > OPEN_ROWS and depth:
            break
        depth += 1
    return depth


def _count(parameters: Iterable[Any]) -> int:
    return sum(each.numel() for each in parameters)
