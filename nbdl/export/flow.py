"""Following a notebook's statements without running them, to learn what each needs and does."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from nbdl.export.arguments import Arguments
from nbdl.export.calls import ancestry, methods
from nbdl.export.expressions import Expressions
from nbdl.export.libraries import STREAMS
from nbdl.export.state import Snapshot
from nbdl.export.text import Code, Statement, bound_name, bound_names, globals_within, own_nodes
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
    having,
    reachable,
)

_MOST_CALLS = 3000
"""That are followed for one statement. Beyond that, a call is taken to do everything."""
_MOST_NESTED = 200
"""Calls inside one another, likewise."""


class Flow(Expressions):
    def __init__(self, codes: Iterable[Code]) -> None:
        super().__init__()
        self.statements = [Statement(code, node) for code in codes for node in code.tree.body]
        self.imports: dict[ast.alias, str] = {}
        """The full name that each import binds, or "" if its name had that value already."""
        self.followed: set[ast.AST] = set()
        """The functions that have been called."""
        self._metaclasses: dict[Thing, Things] = {}
        self._stack: list[ast.AST] = []
        self._jumps: list[Snapshot] = []
        self._returns: list[Snapshot] = []
        for statement in self.statements:
            self.begin(statement)
            self._calls = 0
            if statement.failed:
                with self.maybe():
                    self.run([statement.node])
            else:
                self.run([statement.node])
            self.now.needs.discard(statement)
            self.now.follows.discard(statement)

    def follow_the_rest(self) -> None:
        """The functions that nothing was seen to call, to complete the values."""
        self.now = Facts()
        for function in list(self.functions):
            if function.node not in self.followed:
                self._calls = 0
                self.follow(function, Arguments(named={None: self.one()}))

    def follow(self, function: Function, given: Arguments, receiver: Things = NOTHING) -> Things:
        node = function.node
        if node in self._stack:
            return given.things
        self._calls += 1
        if self._calls > _MOST_CALLS or len(self._stack) >= _MOST_NESTED:
            self.did(Effect.UNKNOWN)
            self.draw(STREAMS)
            self.change(reachable(given.things | receiver))
            return given.things | receiver
        self.followed.add(node)
        if not having(receiver, Trait.MODEL):
            self.callees[given.node].append(function)
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        inside = own_nodes(node)
        nonlocals = {name for x in inside if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
        variables = self._parameters(function, given, receiver)
        names = set(variables).union(*map(bound_names, body)) - nonlocals
        frame = Frame(function.code, function.outer, names, variables, nonlocals)
        frame.receiver, frame.owner = receiver, function.owner
        outer, self._returns = (self._returns, self._jumps), []
        self._jumps = []
        self._stack.append(node)
        with self.inside(frame):
            self.run(body)
            self.restore(self.snapshot(), *self._returns)
        self._stack.pop()
        self._returns, self._jumps = outer
        if any(isinstance(each, ast.Yield | ast.YieldFrom) for each in inside):
            return self.one(Trait.CONSUMED | Trait.FOREIGN, frame.results, uses=globals_within(node))
        return frozenset(frame.results)

    def _parameters(self, function: Function, given: Arguments, receiver: Things) -> dict[str, Binding]:
        spec = function.node.args
        bound = function.owner is not None and receiver and "staticmethod" not in function.decorators
        unbound = (
            all(thing.traits & Trait.CLASS for thing in receiver) and "classmethod" not in function.decorators
        )
        positional = [receiver] * bool(bound and not unbound) + given.positional
        ordered = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        values = dict(zip(ordered, positional, strict=False))
        for name in (*ordered, *(each.arg for each in spec.kwonlyargs)):
            otherwise = function.defaults.get(name, NOTHING) | given.named.get(None, NOTHING)
            values.setdefault(name, given.named.get(name, otherwise))
        for starred in filter(None, (spec.vararg, spec.kwarg)):
            values[starred.arg] = self.one(Trait.CONTAINER, given.things)
        return {name: Binding(things, frozenset()) for name, things in values.items()}

    def run(self, block: Sequence[ast.stmt]) -> None:
        outer = self.expression
        for node in block:
            self.expression = node
            getattr(self, f"_run_{type(node).__name__}", self._run_other)(node)
        self.expression = outer

    def _run_other(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.value(child)
        for name in bound_names(node):
            self.bind(name, NOTHING)

    def _run_Expr(self, node: ast.Expr) -> None:
        self.value(node.value, ignored=True)

    def _run_Assign(self, node: ast.Assign) -> None:
        things = self.value(node.value)
        for target in node.targets:
            self.assign(target, things)

    def _run_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation)
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def _annotation(self, node: ast.expr | None) -> None:
        if node is not None:
            with self.maybe():
                self.value(node)

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        old, new = self.value(node.target), self.value(node.value)
        self.operate(old | new)
        lists = [thing for thing in old if thing.traits & Trait.CONTAINER]
        self.change(reachable(old - set(lists)) | set(lists))
        for thing in lists:
            thing.parts |= self.items(new)
        # An attribute keeps all that it ever held, so a new thing for each update would pile up there.
        plain = [x for x in old if not (x.traits or x.dotted or x.function or x.classes or x.parts)]
        if plain and isinstance(node.target, ast.Attribute):
            for thing in plain:
                thing.sources |= new
            self.assign(node.target, old)
        else:
            self.assign(node.target, old | self.one(sources={*old, *new}))

    def _run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.assign(target, NOTHING)
            elif self.frame is None and target.id in self.variables:
                self.now.needs |= self.variables[target.id].binders
                self.set_global(target.id, None)
            else:
                self.value(target)

    def _run_Return(self, node: ast.Return) -> None:
        if self.frame is not None:
            self.frame.results |= self.value(node.value) if node.value else NOTHING
            self._returns.append(self.snapshot())

    def _run_Break(self, node: ast.stmt) -> None:
        self._jumps.append(self.snapshot())

    _run_Continue = _run_Break

    def _either(self, blocks: Iterable[Sequence[ast.stmt]]) -> None:
        before, ends = self.snapshot(), []
        self.branches += 1
        for block in blocks:
            self.restore(before)
            self.run(block)
            ends.append(self.snapshot())
        self.branches -= 1
        self.restore(*ends)

    def _run_If(self, node: ast.If) -> None:
        self.value(node.test)
        if ast.unparse(node.test) == "__name__ == '__main__'":
            self.run(node.body)
        else:
            self._either([node.body, node.orelse])

    def _run_Match(self, node: ast.Match) -> None:
        subject = reachable(self.value(node.subject))
        for case in node.cases:
            for name in bound_names(case.pattern):
                self.bind(name, subject)
            for each in ast.walk(case.pattern):
                if isinstance(each, ast.Name):
                    self.value(each)
            self._annotation(case.guard)
        self._either([[], *(case.body for case in node.cases)])

    def _repeat(self, body: Sequence[ast.stmt]) -> None:
        """Again while a variable comes to stand for an older object than the loop, as in `a, b = b, a`."""
        births, seen = self._births, set[tuple[str, Thing]]()

        def held() -> set[tuple[str, Thing]]:
            variables = (self.frame or self).variables
            return {
                (x, thing)
                for x in names
                for thing in getattr(variables.get(x), "things", ())
                if thing.born <= births
            }

        names = {x for each in body for x in bound_names(each) if x in (self.frame or self).variables}
        while True:
            seen |= held()
            self.run(body)
            if held() <= seen:
                return

    def _run_For(self, node: ast.For) -> None:
        """A loop is taken to run at least once, but a value set before it stays in case it does not."""
        before, outer, self._jumps = self.snapshot(), self._jumps, []
        with self.noting_effects(node.iter):
            self.assign(node.target, self.items(self.value(node.iter)))
        self._repeat(node.body)
        rebound = {
            name: old for name, old in self.globals_at(before).items() if self.variables.get(name) is not old
        }
        constants = {name: old for name, old in rebound.items() if _is_initial_value(old)}
        after = self.snapshot()
        self.restore(after, (after[0] | constants, before[1]), *self._jumps)
        self._jumps = outer
        if node.orelse:
            self._either([node.orelse, []])

    _run_AsyncFor = _run_For

    def _run_While(self, node: ast.While) -> None:
        self.value(node.test)
        before, outer, self._jumps = self.snapshot(), self._jumps, []
        self._repeat(node.body)
        self.restore(before, self.snapshot(), *self._jumps)
        self._jumps = outer
        self._either([node.orelse, []])

    def _run_With(self, node: ast.With) -> None:
        for item in node.items:
            manager = self.value(item.context_expr)
            self.hand_over(frozenset(x for x in manager if x.classes), ("__enter__", "__exit__"))
            if item.optional_vars is not None:
                self.assign(item.optional_vars, manager)
        self.run(node.body)

    _run_AsyncWith = _run_With

    def _run_Try(self, node: ast.Try) -> None:
        before = self.snapshot()
        self.branches += 1
        self.run(node.body)
        partly = self.snapshot()
        self.run(node.orelse)
        ends = [self.snapshot()]
        for handler in node.handlers:
            self.restore(before, partly)
            self._annotation(handler.type)
            if handler.name:
                self.bind(handler.name, NOTHING)
            self.run(handler.body)
            ends.append(self.snapshot())
        self.branches -= 1
        self.restore(*ends)
        self.run(node.finalbody)

    _run_TryStar = _run_Try

    def _run_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name, module = bound_name(alias), getattr(node, "module", "")
            if name == "*":
                self.star_imports.append((self.statement, module or "unknown"))
                continue
            dotted = f"{module}.{alias.name}" if module != "" else alias.name if alias.asname else name
            things = self.imported(dotted)
            old = self.variables.get(name) if node is self.statement.node else None
            same = old is not None and [x.dotted for x in old.things] == [x.dotted for x in things]
            self.imports[alias] = dotted
            if old is None or not same or not all(isinstance(x.node, _IMPORTS) for x in old.binders):
                self.bind(name, things)
            elif "." in alias.name and not alias.asname:  # a submodule, which the first import may not load
                self.set_global(name, Binding(old.things, old.binders | {self.statement}))
            else:
                self.imports[alias] = ""

    _run_ImportFrom = _run_Import

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        for each in (*ast.walk(node.args), node):
            self._annotation(getattr(each, "annotation", None) or getattr(each, "returns", None))
        self._decorate(node, self.define(node))

    _run_AsyncFunctionDef = _run_FunctionDef

    def _decorate(self, node: Any, things: Things) -> None:
        for decorator in reversed(node.decorator_list):
            wrapper = self.value(decorator)
            owner = getattr(decorator, "func", decorator)
            owners = frozenset(self.values[owner.value] if isinstance(owner, ast.Attribute) else ())
            if getattr(decorator, "attr", "") in ("getter", "setter", "deleter"):
                things |= owners
            elif owners and not any(x.dotted or x.classes or x.traits & Trait.CLASS for x in owners):
                self.change(owners, functions_too=True)  # as `@convert.register` does
                for each in owners:
                    each.parts |= things
            elif any(thing.function for thing in wrapper):
                things |= self.call(wrapper, Arguments([things]))
            elif any(thing.dotted.rpartition(".")[2] == "register" for thing in wrapper):
                self.did(Effect.UNKNOWN)
        self.bind(node.name, things)

    def _run_ClassDef(self, node: ast.ClassDef) -> None:
        bases = [thing for base in node.bases for thing in self.value(base)]
        metaclasses = NOTHING.union(*(self.value(keyword.value) for keyword in node.keywords))
        frame = Frame(self.code, self.frame, set().union(*map(bound_names, node.body)), is_class=True)
        with self.inside(frame):
            self.run(node.body)
        fields = {name: binding.things for name, binding in frame.variables.items()}
        members = NOTHING.union(*fields.values())
        kind = self.new(Trait.CLASS, [*members, *bases], classes=bases, fields=fields, uses=self.uses(node))
        for member in members:
            if member.function is not None and member.maker is self.statement:
                member.function.owner = kind
        self._metaclasses[kind] = metaclasses = metaclasses.union(
            *(self._metaclasses.get(x, ()) for x in bases)
        )
        made = frozenset({kind})
        hooks = [methods(base, "__init_subclass__") for base in bases]
        hooks += [methods(each, name) for each in metaclasses for name in ("__new__", "__init__")]
        for hook in NOTHING.union(*hooks):
            if hook.function is not None:
                self.follow(hook.function, Arguments(named={None: made}))
        self._decorate(node, made)

    def call_inherited(self, name: str, given: Arguments) -> Things:
        frame = self.frame
        while frame is not None and frame.owner is None:
            frame = frame.outer
        if frame is None or frame.owner is None:
            return given.things
        found = next((each for base in ancestry(frame.owner) if (each := methods(base, name))), NOTHING)
        for member in found:
            if member.function is not None:
                return self.follow(member.function, given, frame.receiver)
        if name not in ("__init__", "forward"):
            return self.library_method(frame.receiver, name, given)
        if name == "forward":
            layers = having(NOTHING.union(*(thing.parts for thing in frame.receiver)), Trait.MODEL)
            return self.call(layers, given)
        for thing in frame.receiver:
            thing.parts |= given.things
        return NOTHING


_IMPORTS = (ast.Import, ast.ImportFrom)


def _is_initial_value(binding: Binding) -> bool:
    costly = Trait.MODEL | Trait.OPTIMIZER | Trait.FOREIGN | Trait.DISPLAY
    plain = not having(reachable(binding.things, through_sources=True), costly)
    return plain and all(isinstance(each.node, ast.Assign) for each in binding.binders)
