"""What an expression may stand for, and what assigning to one changes."""

from __future__ import annotations

import ast
from typing import Any

from nbdl.export import libraries
from nbdl.export.arguments import Arguments
from nbdl.export.calls import Calls, ancestry, methods, one_of_each_class
from nbdl.export.text import COMPREHENSIONS, globals_within
from nbdl.export.things import NOTHING, Effect, Frame, Function, Things, Trait, Undefined, having, reachable

_NUMBERS = frozenset({"shape", "ndim", "dtype", "device", "in_features", "out_features", "__name__"})
"""Attributes through which nothing can be changed."""


class Expressions(Calls):
    def __init__(self) -> None:
        super().__init__()
        self.functions: list[Function] = []

    def call_inherited(self, name: str, given: Arguments) -> Things:
        """`super().name(...)`"""
        raise NotImplementedError

    def value(self, node: ast.expr, ignored: bool = False) -> Things:
        outer, self.expression = self.expression, node
        if (
            isinstance(node, ast.Call | ast.Subscript | ast.NamedExpr | ast.Starred)
            or type(node) in COMPREHENSIONS
        ):
            with self.noting_effects(node):
                things = self._call_of(node, ignored) if isinstance(node, ast.Call) else self._value(node)
        else:
            things = self._value(node)
        self.values[node] |= things
        self.expression = outer
        return things

    def _value(self, node: ast.expr) -> Things:
        match node:
            case ast.Constant():
                return NOTHING
            case ast.Name(name):
                if (things := self.read(name)) is not None:
                    return things
                self.now.undefined.append(Undefined(name, self.code, node.lineno, not self.branches))
                return self.one()
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(owner, index):
                things = self.value(owner)
                self.value(index)
                self.change(having(things, Trait.GROWS))
                return self.items(things, iterating=False)
            case ast.Starred(inner):
                return self.items(self.value(inner))
            case ast.Tuple(elements) | ast.List(elements) | ast.Set(elements):
                values = [self.value(each) for each in elements]
                known = isinstance(node, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in elements)
                fields = {str(i): each for i, each in enumerate(values)} if known else {}
                return self.one(Trait.CONTAINER, NOTHING.union(*values), fields=fields)
            case ast.Dict(keys, entries):
                return self.one(
                    Trait.CONTAINER, NOTHING.union(*map(self.value, filter(None, keys + entries)))
                )
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Lambda():
                return self.define(node)
            case ast.NamedExpr(target, inner):
                self.assign(target, things := self.value(inner))
                self.effectful.add(node)
                return things
            case ast.IfExp(first) | ast.BoolOp(_, [first, *_]):
                things = self.value(first)
                things = things if isinstance(node, ast.BoolOp) else NOTHING
                for other in node.values[1:] if isinstance(node, ast.BoolOp) else (node.body, node.orelse):
                    with self.maybe():
                        things |= self.value(other)
                return things
        operands = NOTHING.union(
            *(self.value(x) for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr))
        )
        if isinstance(node, ast.Yield | ast.YieldFrom) and self.frame is not None:
            self.frame.results |= operands
        if isinstance(node, ast.Await):
            return operands
        if not operands or isinstance(node, ast.JoinedStr | ast.FormattedValue):
            return NOTHING
        lists = having(operands, Trait.CONTAINER)  # `+` and `*` on lists copy no items
        parts = NOTHING.union(*(each.parts for each in lists))
        self.operate(operands)
        result = self.one(Trait.CONTAINER if lists == operands else Trait.NONE, parts, sources=set(operands))
        # An operator of the notebook's may give its operand's like, whose methods have to be followed.
        return result | {
            x for x in one_of_each_class(operands) if any(methods(x, y) for y in libraries.OPERATORS)
        }

    def operate(self, operands: Things) -> None:
        self.call_special(operands, libraries.OPERATORS, operands)

    def _attribute(self, owners: Things, name: str) -> Things:
        results = NOTHING
        for owner in owners:
            holders = [each for each in (owner, *ancestry(owner)) if name in each.fields]
            if owner.dotted:
                results |= self.imported(f"{owner.dotted}.{name}")
            elif owner.traits & Trait.DISPLAY or name == "plot":
                results |= self.one(Trait.DISPLAY)
            elif name == "__class__" and owner.classes:
                results |= set(owner.classes)
            elif found := methods(owner, name):
                for function in (each.function for each in found if each.function):
                    if function.decorators & {"property", "cached_property"}:
                        results |= self.follow(function, Arguments(), frozenset({owner}))
                    elif not function.decorators & {"setter", "deleter"}:
                        results |= self.one(parts=[owner, *found])
            elif holders:
                results |= holders[0].fields[name]
            elif name not in _NUMBERS:
                results |= {owner}
                if libraries.is_changing_method(name):  # as in `push = items.append`
                    results |= self.one(parts=[owner], method=name)
        if name in ("grad", "grad_fn"):
            self.read_gradients(reachable(owners))
        return results

    def _call_of(self, node: ast.Call, ignored: bool) -> Things:
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return self.call_inherited(name, self._arguments(node, ignored))
            case ast.Call(ast.Name("getattr"), [owner, _]) if ignored:
                unknown = frozenset(thing for thing in self.value(owner) if not thing.dotted)
                self.hand_over(unknown, None)
                self.change(reachable(unknown))
            case ast.Attribute(owner, name):
                receivers = self.value(owner)
                given = self._arguments(node, ignored)
                modules = frozenset(thing for thing in receivers if thing.dotted)
                results = self.call(self._attribute(modules, name), given) if modules else NOTHING
                if receivers != modules or not modules:
                    results |= self.call_method(receivers - modules, name, given)
                return results
        callees = self.value(node.func)
        return self.call(callees, self._arguments(node, ignored))

    def _arguments(self, node: ast.Call, ignored: bool) -> Arguments:
        given, starred = Arguments(node=node, ignored=ignored), NOTHING
        given.unseen = ignored and not self._is_shown(node)
        for each in node.args:
            if isinstance(each, ast.Starred) or None in given.named:
                given.named[None] = starred = starred | self.value(each)
            else:
                given.positional.append(self.value(each))
        for keyword in node.keywords:
            things = self.value(keyword.value)
            if keyword.arg is None:
                starred = things = starred | self.items(things, iterating=False)
            given.named[keyword.arg] = things
        return given

    def _is_shown(self, node: ast.expr) -> bool:
        last = self.code.tree.body[-1]
        return isinstance(last, ast.Expr) and last.value is node and ";" not in self.code.around(last)[1][:2]

    def _comprehension(self, node: Any) -> Things:
        targets = [x for each in node.generators for x in ast.walk(each.target) if isinstance(x, ast.Name)]
        first = self.value(node.generators[0].iter)
        with self.inside(Frame(self.code, self.frame, {target.id for target in targets})):
            for i, each in enumerate(node.generators):
                self.assign(each.target, self.items(self.value(each.iter) if i else first))
                for condition in each.ifs:
                    self.value(condition)
            elements = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            things = NOTHING.union(*map(self.value, elements))
        if isinstance(node, ast.GeneratorExp):
            return self.one(Trait.CONSUMED, things, uses=self.uses(node))
        return (
            things
            if things and having(things, Trait.DISPLAY) == things
            else self.one(Trait.CONTAINER, things)
        )

    def uses(self, node: ast.AST) -> frozenset[str]:
        names, frame = globals_within(node), self.frame
        while frame is not None:
            names, frame = names if frame.is_class else names - frame.names, frame.outer
        return names

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Things:
        spec = node.args
        ordered = [*spec.posonlyargs, *spec.args]
        pairs = [
            *zip(reversed(ordered), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        defaults = {each.arg: self.value(default) for each, default in pairs if default is not None}
        decorators = {
            ast.unparse(each).partition("(")[0].rpartition(".")[2]
            for each in getattr(node, "decorator_list", ())
        }
        outer = self.frame.outer if self.frame and self.frame.is_class else self.frame
        function = Function(node, self.code, outer, defaults, decorators)
        self.functions.append(function)
        return self.one(parts=NOTHING.union(*defaults.values()), function=function, uses=self.uses(node))

    def assign(self, target: ast.expr, things: Things) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, things)
            case ast.Starred(inner):
                self.assign(inner, things)
            case ast.Tuple(elements) | ast.List(elements):
                exact = frozenset(
                    x for x in having(things, Trait.CONTAINER) if len(x.fields) == len(elements)
                )
                others = self.items(things - exact)
                for i, element in enumerate(elements):
                    self.assign(element, others.union(*(each.fields.get(str(i), ()) for each in exact)))
            case ast.Attribute(owner, _) | ast.Subscript(owner, _):
                owners = self.value(owner)
                if isinstance(target, ast.Subscript):
                    self.value(target.slice)
                self._store(owners, things, getattr(target, "attr", None))

    def _store(self, owners: Things, things: Things, attribute: str | None) -> None:
        owners -= having(owners, Trait.DISPLAY)
        self.call_special(owners, ["__setattr__"] if attribute else ["__setitem__", "__delitem__"], things)
        for owner in owners if attribute else ():
            for function in (each.function for each in methods(owner, attribute or "")):
                if function is not None and "setter" in function.decorators:
                    self.follow(function, Arguments([things]), frozenset({owner}))
        holders = having(owners, Trait.CONTAINER) | {owner for owner in owners if owner.classes}
        self.change(holders | reachable(owners - holders))
        self.change((owner for owner in owners if owner.function and attribute), functions_too=True)
        for owner in owners:
            if owner.dotted and all(each.dotted for each in owners):
                self.now.calls.add(owner.dotted)
                self.did(Effect.SETS)
            elif not owner.dotted and owner.function is None:
                if attribute not in ("data", "grad") and (attribute or owner in holders):
                    owner.parts |= things
                if attribute is not None and owner.classes:
                    owner.fields[attribute] = owner.fields.get(attribute, NOTHING) | things
                owner.sources |= things
