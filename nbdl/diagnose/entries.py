"""What a journal writes down. Entries hold the arrays that enter a step, and nothing that it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nbdl.base.context import Place
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.core.plan import Steps
from nbdl.ops import Op

Cell = Any
"""A value: the serial number of one of the step's results, an array from outside, or None if not known."""

LEAF = -1


class Use(NamedTuple):
    """A tensor at the moment that something was done with it."""

    cell: Cell
    edge: int
    """Its node's time, `LEAF`, or 0 if it requires no gradient."""
    tensor: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: Any
    origin: RawSite | None
    """The line that last wrote it, or else the one that made it."""


class Detail(NamedTuple):
    uses: list[Use]
    time: int
    node: int
    """The time of the result's node, or 0."""
    grad_enabled: bool
    within: tuple[str, ...]


Ran = tuple[Op, tuple[Any, ...], Any, list[Cell], int, RawSite | None, Scope | None, Detail | None]
"""An op, its attributes, its form, its operands, its first result's serial, and where it ran. It is a plain
tuple because every eager op makes one."""


class Results(NamedTuple):
    """Stands for the form of a write or a routine."""

    results: list[tuple[Any, tuple[int, ...], Any]]
    native: bool = False
    recipe: None = None


class Taped(NamedTuple):
    """Recorded ops that ran together."""

    tape: Any
    places: Sequence[Place]
    inputs: list[Cell]
    first: int
    """The serial of the tape's first slot."""
    program: Any
    entry: Any
    """The program's, in its function's history. Both are None if the ops ran eagerly."""


class Visited(NamedTuple):
    """A node of a backward pass."""

    time: int
    name: str
    site: RawSite | None
    scope: Scope | None


class Began(NamedTuple):
    """A backward pass."""

    site: RawSite | None
    steps: Steps
    owners: list[Visited | Use]
    roots: list[Use]
    adds: bool
    totals: list[Use | None]
    """For each of `owners` that is a leaf with a `grad` already: that."""


class Note(NamedTuple):
    """Anything else. `what` says what `uses` and `about` are."""

    what: str
    uses: Sequence[Any]
    site: RawSite | None
    scope: Scope | None
    about: Any = None
