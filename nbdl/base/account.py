"""All that is known about one error, as plain data, and its text."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from nbdl.base.scopes import Layer, Scope, layers_of
from nbdl.base.sites import RawSite, Site, own_files, resolve

Where = RawSite | Site | None
MOST_CAUSES = 3
"""So that the line that failed is among the first four sites."""


class _Verbatim(str):
    """A KeyError prints the repr of its argument, which would put the message on one escaped line."""

    __repr__ = str.__str__


@dataclass
class Account:
    message: str
    fix: str
    clue: tuple[Any, ...] = ()
    """Which way the cause lies, for `nbdl.core.causes`: a word, and then what that word needs."""
    is_foreign: bool = False
    """The exception is NumPy's or Python's, so its own text stays and ours is a note."""
    at: Site | None = None
    evidence: list[str] = field(default_factory=list)
    places: list[tuple[str, Site]] = field(default_factory=list)
    """Labelled, in the order of the text."""
    causes: list[tuple[str, Site]] = field(default_factory=list)
    """Those of `places` that are more likely to be wrong than the line that failed."""
    layer_made: Site | None = None
    differentiating: tuple[int, int] = (0, 0)
    """For an error in a gradient's formula: the node's slot in its pass, and the `id` of its form."""
    note: str = ""

    def begin(self, raw: RawSite | None, scope: Scope | None) -> Account:
        """Say where the error happened."""
        self.at = self.mention("at", raw)
        if layers := layers_of(scope):
            self.evidence.append(f"in layer {path_of(layers)}: {layers[-1].kind}({layers[-1].settings})")
            self.layer_made = self.mention("layer made at", layers[-1].made)
        return self

    def mention(self, label: str, where: Where) -> Site | None:
        site = where if isinstance(where, Site) else resolve(where)
        if site is not None and (label, site) not in self.places:
            self.places.append((label, site))
        return site

    def blame(self, label: str, where: Where) -> None:
        """Name a cause. The likeliest comes first."""
        site = self.mention(label, where)
        if site is not None and (label, site) not in self.causes and len(self.causes) < MOST_CAUSES:
            self.causes.append((label, site))

    def sharpen(self, advice: str) -> None:
        """Add what the general fix means in this program."""
        self.fix = f"{self.fix}. Here: {advice}" if self.fix else advice

    def write_to(self, exception: BaseException) -> None:
        lines = [f"  {line}" for line in self.evidence]
        for label, site in self.places:
            lines += [f"  {label} {site}", *(f"    {line}" for line in site.excerpt())]
        lines += [f"  fix: {self.fix}"] if self.fix else []
        if self.is_foreign:
            notes = [note for note in getattr(exception, "__notes__", ()) if note != self.note]
            self.note = "\n".join(lines)
            exception.__notes__ = [*notes, self.note]
        else:
            text = "\n".join([self.message, *lines])
            exception.args = (_Verbatim(text) if isinstance(exception, KeyError) else text,)
        rest = [place for place in self.places if place not in self.causes]
        ranked = self.causes + sorted(rest, key=lambda place: place[0] == "layer made at")
        vars(exception).update(
            summary=self.message,
            fix=self.fix,
            sites=tuple(site for _, site in ranked),
            labels=tuple(label for label, _ in ranked),
            evidence=tuple(self.evidence),
            _account=self,
        )


def account_of(exception: BaseException) -> Account | None:
    found = vars(exception).get("_account")
    return found if isinstance(found, Account) else None


def path_of(layers: Sequence[Layer]) -> str:
    """The innermost layer as the user would write it, such as `model.blocks[2].fc`."""
    start = max(i for i, layer in enumerate(layers) if not layer.name)
    path = _variable_holding(layers[start].ident) or layers[start].kind
    for layer in layers[start + 1 :]:
        path += _written(layer.name)
    return path


def users_frames() -> Iterator[FrameType]:
    """Those on the stack now, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not own_files[frame.f_code.co_filename]:
            yield frame
        frame = frame.f_back


def _written(name: str) -> str:
    return "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in name.split("."))


def _variable_holding(ident: int) -> str | None:
    """The outermost name for a module: `model`, and not that of a parameter that it was passed as.

    One that no variable holds, such as `model.head` called by itself, is looked for inside the others.
    """
    frames = [[*frame.f_globals.items(), *frame.f_locals.items()] for frame in users_frames()]
    variables = [(name, value) for frame in reversed(frames) for name, value in frame if str(name)[:1] != "_"]
    for name, value in variables:
        if id(value) == ident and name != "self":
            return name
    for name, value in variables:
        if hasattr(type(value), "named_modules") and {"_modules", "_children"} & vars(value).keys():
            for path, member in value.named_modules():
                if path and id(member) == ident:
                    return name + _written(path)
    return None
