"""What the analysis keeps in place of a notebook's objects, and what it learns about each statement."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from nbdl.export.text import Code, Statement


class Trait(enum.Flag):
    NONE = 0
    DISPLAY = enum.auto()
    """A figure, a widget, or something that makes them."""
    MODEL = enum.auto()
    OPTIMIZER = enum.auto()
    LOADER = enum.auto()
    DATASET = enum.auto()
    RANDOM = enum.auto()
    """Calling it draws random numbers."""
    STATEFUL = enum.auto()
    """Calling it changes it."""
    IN_PLACE = enum.auto()
    """Calling it changes its argument."""
    PASSES_ON = enum.auto()
    """Calling it may give its argument, or a view of that."""
    GROWS = enum.auto()
    """Looking a key up may add it."""
    CONSUMED = enum.auto()
    """Any use changes it: an iterator, a file, a generator of random numbers."""
    FOREIGN = enum.auto()
    """Made by code that is out of sight."""
    CONTAINER = enum.auto()
    """A list, tuple, set or dict, whose items are its parts."""
    CLASS = enum.auto()


class Effect(enum.Flag):
    NONE = 0
    TRAINS = enum.auto()
    PRINTS = enum.auto()
    SAVES = enum.auto()
    SETS = enum.auto()
    """Changes the process: a default, the environment, the path of imports."""
    SEEDS = enum.auto()
    UNKNOWN = enum.auto()
    """Calls code that is out of sight, and ignores the result."""
    DYNAMIC = enum.auto()
    """Reaches variables by their names as strings."""


@dataclass(eq=False)
class Thing:
    """An object, or all those that one expression makes in a loop. Numbers and strings have none."""

    born: int
    maker: Statement | None
    traits: Trait = Trait.NONE
    dotted: str = ""
    """The full name of a module or of something in one."""
    expression: ast.AST | None = None
    """That made it."""
    function: Function | None = None
    method: str = ""
    """If it may be a method of a library's object, which is its part, the name."""
    classes: list[Thing] = field(default_factory=list)
    """An instance's class, or the bases of a class."""
    parts: set[Thing] = field(default_factory=set)
    """What it holds, or may share memory with."""
    fields: dict[str, Things] = field(default_factory=dict)
    """Those parts whose attribute or position is known."""
    sources: set[Thing] = field(default_factory=set)
    """What it was computed from, and so what its gradient reaches."""
    uses: frozenset[str] = frozenset()
    """The global names in its code."""
    writer: Statement | None = None
    gradient_writers: set[Statement] = field(default_factory=set)


Things = frozenset[Thing]
NOTHING: Things = frozenset()


def reachable(things: Iterable[Thing], through_sources: bool = False) -> Things:
    found = set(things)
    waiting = list(found)
    while waiting:
        thing = waiting.pop()
        new = (thing.parts | thing.sources if through_sources else thing.parts) - found
        found |= new
        waiting += new
    return frozenset(found)


def having(things: Iterable[Thing], traits: Trait) -> Things:
    mask = traits._value_  # Operators on flags take a microsecond.
    return frozenset([thing for thing in things if thing.traits._value_ & mask])


def all_displays(things: Things) -> bool:
    return bool(things) and having(things, Trait.DISPLAY) == things


class Binding(NamedTuple):
    things: Things
    binders: frozenset[Statement]


Variables = dict[str, Binding]


def merged(states: Iterable[Variables]) -> Variables:
    """What may hold where several paths meet."""
    result: Variables = {}
    for state in states:
        for name, new in state.items():
            old = result.get(name, new)
            result[name] = new if old is new else Binding(old.things | new.things, old.binders | new.binders)
    return result


@dataclass(eq=False)
class Frame:
    """One call of a notebook's function, the body of a class, or a comprehension."""

    code: Code
    outer: Frame | None
    names: set[str]
    variables: Variables = field(default_factory=dict)
    nonlocals: set[str] = field(default_factory=set)
    results: set[Thing] = field(default_factory=set)
    is_class: bool = False
    receiver: Things = NOTHING
    owner: Thing | None = None
    """The class that the function was defined in."""
    closure: Thing | None = None
    """Stands for its variables, once an inner function has assigned to one."""


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    code: Code
    outer: Frame | None
    defaults: dict[str, Things]
    decorators: set[str]
    owner: Thing | None = None


class Undefined(NamedTuple):
    name: str
    code: Code
    line: int
    certain: bool
    """Whether no condition stands between the statement and the use."""


@dataclass
class Facts:
    """About one top-level statement, with all that it calls."""

    needs: set[Statement] = field(default_factory=set)
    follows: set[Statement] = field(default_factory=set)
    """Those that seeded, or last drew from, the generators that it draws from."""
    effects: Effect = Effect.NONE
    changes: set[Thing] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    """The full names of library functions."""
    undefined: list[Undefined] = field(default_factory=list)
