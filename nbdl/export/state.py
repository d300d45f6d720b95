"""The variables and objects of a notebook as the analysis goes through it, and who last changed each."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nbdl.export import libraries
from nbdl.export.text import DROPPED, Code, Statement, bound_names
from nbdl.export.things import (
    NOTHING,
    Binding,
    Effect,
    Facts,
    Frame,
    Function,
    Thing,
    Things,
    Trait,
    Variables,
    having,
    merged,
    reachable,
)

BUILTINS = frozenset(dir(builtins)) - {"_"} | {"display", "get_ipython", "exit", "quit", "__class__", DROPPED}
Snapshot = tuple[dict[str, Binding | None], Variables]
"""The globals that the statement has bound or deleted so far, and the frame's variables."""


class State:
    statement: Statement
    now: Facts

    def __init__(self) -> None:
        self.facts: dict[Statement, Facts] = {}
        self.variables: Variables = {}
        """The globals. A generator that has been seeded is one too, under a name that code cannot have."""
        self._at_first: dict[str, Binding | None] = {}
        """What the globals that this statement has changed were before it. Snapshots hold only these."""
        self.frame: Frame | None = None
        self.values: dict[ast.AST, set[Thing]] = defaultdict(set)
        """All that each expression has stood for."""
        self.effectful: set[ast.AST] = set()
        """The calls and loops that have done more than compute a value."""
        self.writing: set[ast.AST | None] = set()
        """The calls of libraries that write files."""
        self.rereading: set[ast.AST | None] = set()
        """Those that read a file after one was written."""
        self.callees: dict[ast.AST | None, list[Function]] = defaultdict(list)
        """The notebook's functions that each call runs, but for the methods of models."""
        self.star_imports: list[tuple[Statement, str]] = []
        self.saves: list[Statement] = []
        self.branches = 0
        """How many conditions the code being followed is under."""
        self._log: list[int] = []
        """For each change so far, when its thing was born."""
        self._births = 0
        self.expression: ast.AST | None = None
        """The one being evaluated."""
        self._made: dict[tuple[Any, ...], Thing] = {}
        self._observed: set[Any] = set()

    def begin(self, statement: Statement) -> None:
        self.statement, self.now = statement, self.facts.setdefault(statement, Facts())
        self._observed, self._made, self._at_first = set(), {}, {}

    @property
    def code(self) -> Code:
        return self.frame.code if self.frame else self.statement.code

    def new(self, traits: Trait = Trait.NONE, parts: Iterable[Thing] = (), **fields: Any) -> Thing:
        self._births += 1
        return Thing(
            self._births, self.statement, traits, parts=set(parts), expression=self.expression, **fields
        )

    def one(self, traits: Trait = Trait.NONE, parts: Iterable[Thing] = (), **fields: Any) -> Things:
        """A new thing. However often a statement reaches an expression, its plain results count as one."""
        thing = self.new(traits, parts, **fields)
        if fields.keys() <= {"sources", "dotted"}:
            first = self._made.setdefault((self.expression, traits, thing.dotted), thing)
            first.parts |= thing.parts
            first.sources |= thing.sources
            first.born, thing = thing.born, first
        return frozenset({thing})

    def imported(self, dotted: str) -> Things:
        dotted = libraries.canonical(dotted)
        return self.one(Trait.DISPLAY if libraries.is_display(dotted) else Trait.NONE, dotted=dotted)

    # ---- names

    def _frame_of(self, name: str) -> Frame | None:
        frame = self.frame
        while frame is not None and name not in frame.names:
            frame = frame.outer
        return frame

    def set_global(self, name: str, binding: Binding | None) -> None:
        self._at_first.setdefault(name, self.variables.get(name))
        if binding is None:
            self.variables.pop(name, None)
        else:
            self.variables[name] = binding

    def bind(self, name: str, things: Things) -> None:
        frame = self._frame_of(name)
        if frame is None:
            self.now.binds.add(name)
            self.set_global(name, Binding(things, frozenset({self.statement})))
        else:
            old = frame.variables.get(name) if frame is not self.frame else None
            frame.variables[name] = Binding(things | old.things if old else things, frozenset())
            if self.frame is not None and name in self.frame.nonlocals:
                frame.closure = frame.closure or self.new()
                self.change([frame.closure])
        if self.frame is not None and (frame is None or name in self.frame.nonlocals):
            self._log.append(0)

    def read(self, name: str) -> Things | None:
        """None if it is not defined."""
        frame = self._frame_of(name)
        if frame is not None and name in frame.variables:
            things = frame.variables[name].things
            self.observe(frozenset({frame.closure} if frame.closure else ()))
        elif name in self.variables and (frame is None or frame.is_class):
            things = self._read_global(name)
        elif frame is not None:
            return NOTHING
        else:
            return self._from_nowhere(name)
        self.change(having(self.observe(things), Trait.CONSUMED))
        return things

    def _read_global(self, name: str) -> Things:
        self.now.reads.add(name)
        self.now.needs |= self.variables[name].binders
        return self.variables[name].things

    def _from_nowhere(self, name: str) -> Things | None:
        self.now.needs.update(statement for statement, _ in self.star_imports)
        if name in BUILTINS:
            return self.imported(f"builtins.{name}")
        if self.star_imports:
            modules = {module for _, module in self.star_imports}
            return self.imported(f"{modules.pop() if len(modules) == 1 else 'unknown'}.{name}")
        return NOTHING if name in bound_names(self.statement.node) and self.branches else None

    def observe(self, things: Things) -> Things:
        """Depend on the state of all that they hold, and on the globals of code that a library may call."""
        within = reachable(things)
        for thing in within - self._observed:
            self._observed.add(thing)
            if thing.writer is not None:
                self.now.needs.add(thing.writer)
            for name in thing.uses.union(*(each.uses for each in thing.classes)):
                if name in self.variables:
                    self.observe(self._read_global(name))
                else:
                    self._from_nowhere(name)
        return within

    def read_everything(self) -> None:
        self.did(Effect.DYNAMIC)
        for name in list(self.variables):
            self.observe(self._read_global(name))

    # ---- changes

    def change(self, things: Iterable[Thing], functions_too: bool = False) -> None:
        for thing in things:
            if (
                not thing.dotted
                and thing.traits is not Trait.DISPLAY
                and (functions_too or not thing.function)
            ):
                if thing.writer is not None:
                    self.now.needs.add(thing.writer)
                thing.writer = self.statement
                self.now.changes.add(thing)
                self._log.append(thing.born)

    def read_gradients(self, things: Iterable[Thing]) -> None:
        self.now.needs.update(*(thing.gradient_writers for thing in things))

    def add_gradients(self, things: Things) -> None:
        for thing in things:
            thing.gradient_writers.add(self.statement)
        self._log.append(0)

    def did(self, effect: Effect) -> None:
        self.now.effects |= effect
        self._log.append(0)
        if effect & Effect.SAVES:
            self.saves.append(self.statement)

    def seed(self, stream: str) -> None:
        self.did(Effect.SEEDS)
        self.set_global(f"<{stream}>", Binding(NOTHING, frozenset({self.statement})))

    def draw(self, streams: Iterable[str]) -> None:
        """Nothing can depend on the numbers of a generator that was never seeded."""
        for name in (f"<{stream}>" for stream in streams):
            if name in self.variables:
                self.now.follows |= self.variables[name].binders
                self.set_global(name, Binding(NOTHING, frozenset({self.statement})))
                self._log.append(0)

    @contextmanager
    def noting_effects(self, node: ast.AST) -> Iterator[None]:
        start, births = len(self._log), self._births
        yield
        if len(self._log) > start:
            oldest = min(self._log[start:])
            self._log[start:] = [oldest]
            if oldest <= births:
                self.effectful.add(node)

    # ---- paths

    def snapshot(self) -> Snapshot:
        changed = {name: self.variables.get(name) for name in self._at_first}
        return changed, dict(self.frame.variables) if self.frame else {}

    def globals_at(self, snapshot: Snapshot) -> Variables:
        """Those that the statement has changed, before or since."""
        return {name: each for name, each in (self._at_first | snapshot[0]).items() if each is not None}

    def restore(self, *snapshots: Snapshot) -> None:
        """To what may hold after any of them."""
        possible = merged(map(self.globals_at, snapshots))
        for name in self._at_first:
            self.set_global(name, possible.get(name))
        if self.frame is not None:
            self.frame.variables = merged(each[1] for each in snapshots)

    @contextmanager
    def maybe(self) -> Iterator[None]:
        before = self.snapshot()
        self.branches += 1
        yield
        self.branches -= 1
        self.restore(before, self.snapshot())

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        yield
        self.frame = outer
