"""What a call was given, and what its form says about it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from nbdl.export import libraries
from nbdl.export.things import NOTHING, Thing, Things


@dataclass
class Arguments:
    positional: list[Things] = field(default_factory=list)
    named: dict[str | None, Things] = field(default_factory=dict)
    """Under None is what was passed with a star."""
    node: ast.Call | None = None
    ignored: bool = False
    """Whether the result is thrown away."""
    unseen: bool = False
    """Whether the notebook does not show it either."""
    reached: set[Thing] = field(default_factory=set)
    """The objects that this call has been passed on to."""

    @property
    def things(self) -> Things:
        return NOTHING.union(*self.positional, *self.named.values())

    def is_on(self, keyword: str) -> bool:
        given = [each.value for each in self.node.keywords if each.arg == keyword] if self.node else []
        return any(not isinstance(value, ast.Constant) or value.value for value in given)

    def is_in_place(self, name: str) -> bool:
        last = self.node.args[-1] if self.node and self.node.args else None
        by_position = isinstance(last, ast.Constant) and last.value is True
        return self.is_on("inplace") or (by_position and bool(libraries.TAKES_INPLACE.search(name)))

    def changed_by(self, dotted: str) -> Things:
        """Those that a known library's function may write to."""
        name, changed = dotted.rpartition(".")[2], self.named.get("out", NOTHING)
        if libraries.CHANGES_EVERY_ARGUMENT.search(dotted):
            return self.things
        if (
            libraries.changes_arguments(dotted)
            or self.is_in_place(name)
            or (self.ignored and "copy" in self.named)
        ):
            changed |= self.positional[0] if self.positional else self.things
        elif self.unseen and libraries.may_be_called_to_change(dotted):
            return self.things
        if (first := libraries.first_output(dotted)) is not None:
            changed = changed.union(*self.positional[first:])
        return changed

    def opens_to_write(self) -> bool:
        given = [*self.node.args[:2], *(each.value for each in self.node.keywords)] if self.node else []
        modes = [set(x.value) for x in given if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        return any(mode <= set("rwaxbt+") and mode & set("wax+") for mode in modes)
