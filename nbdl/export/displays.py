"""Taking plots, displays and widgets out of the code, wherever they are, and leaving what else it does."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from nbdl.export.cells import Cell
from nbdl.export.flow import Flow
from nbdl.export.text import DEFINITIONS, DROPPED, Code, bound_names, in_scope
from nbdl.export.things import all_displays


def without_displays(codes: list[Code]) -> tuple[list[Code], set[tuple[Cell, int]]]:
    """With the places of the statements that a display depended on."""
    flow = Flow(codes)
    flow.follow_the_rest()
    finder = _Finder(flow, [code for code in codes if not code.cell.forced])
    for code in codes:
        if not code.cell.forced:
            finder.edit(code, code.tree.body, top=True)
            continue
        for node in ast.walk(code.tree):
            match node:
                case ast.Call(ast.Name("display") as name):
                    code.replace(name, "print")
                case ast.Expr(ast.Call(ast.Name(called))) if called == DROPPED:
                    code.replace(node, "pass")
    watched = {each for each in flow.statements if finder.has_display(each.node)}
    for each in reversed(flow.statements):
        watched |= flow.facts[each].needs if each in watched else set()
    return [code.edited() for code in codes], {(each.cell, each.line) for each in watched}


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(owner, name, None), list) and block:
                yield block


def _loads(nodes: Sequence[ast.AST]) -> Counter[str]:
    names = (x for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name))
    found = Counter(name.id for name in names if not isinstance(name.ctx, ast.Store))
    changed = (x.target for node in nodes for x in ast.walk(node) if isinstance(x, ast.AugAssign))
    return found + Counter(target.id for target in changed if isinstance(target, ast.Name))


class _Finder:
    def __init__(self, flow: Flow, codes: list[Code]) -> None:
        self._flow = flow
        self._gone: dict[ast.stmt, list[ast.expr]] = {}
        """The statements to remove, each with the parts of it that must still be evaluated."""
        self._plotting: set[ast.AST] = set()
        """The functions that have lost a statement."""
        everything = [statement.node for statement in flow.statements]
        before = -1
        while before < len(self._gone):
            before = len(self._gone)
            needed = self._everywhere = self._needed(everything)
            for code in codes:
                for node in code.tree.body:
                    self._visit(node, needed, set(), top=True)

    def _needed(self, nodes: Sequence[ast.AST]) -> Counter[str]:
        """How often each name, and each `.attribute`, is used by what stays."""
        count, waiting = Counter[str](), list(nodes)
        while waiting:
            node = waiting.pop()
            if node in self._gone:
                waiting += self._gone[node]
            elif isinstance(node, ast.Name):
                count[node.id] += not isinstance(node.ctx, ast.Store)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                count.update(node.names)
            else:
                if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                    count[node.target.id] += 1
                elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                    count[f".{node.attr}"] += 1
                waiting += ast.iter_child_nodes(node)
        return count

    def has_display(self, node: ast.stmt) -> bool:
        return any(each in self._gone for each in ast.walk(node))

    def _is_display(self, node: ast.expr) -> bool:
        things = frozenset(self._flow.values.get(node, ()))
        if isinstance(node, ast.Call) and node not in self._flow.effectful:
            callees = self._flow.values.get(node.func, ())
            if callees and all(x.function and x.function.node in self._plotting for x in callees):
                return True
        return all_displays(things)

    def _remains(self, node: ast.AST) -> list[ast.expr]:
        """The outermost parts of a display that do something else."""
        if isinstance(node, ast.expr) and node in self._flow.effectful:
            own = isinstance(node, ast.Call) and any(x.function for x in self._flow.values.get(node.func, ()))
            if isinstance(node, ast.Starred):
                return [ast.copy_location(ast.List([node], ast.Load()), node)]
            if own or not (isinstance(node, ast.Call | ast.Subscript) and self._is_display(node)):
                return [node]
        if isinstance(node, ast.Lambda):
            return []
        return [part for child in ast.iter_child_nodes(node) for part in self._remains(child)]

    def _visit(self, node: ast.stmt, needed: Counter[str], mentioned: set[str], top: bool = False) -> None:
        """`mentioned` has the names that were used at all, in the function or statement that this is in."""
        if node in self._gone:
            return
        if top or isinstance(node, DEFINITIONS):
            mentioned = set(_loads([node]))
        if isinstance(node, ast.FunctionDef):
            needed = self._needed([node])
        if not isinstance(node, ast.ClassDef):
            blocks = list(_blocks(node))
        else:
            blocks = [[each for each in node.body if isinstance(each, DEFINITIONS)]]
        for child in (child for block in blocks for child in block):
            self._visit(child, needed, mentioned)
        if isinstance(node, ast.FunctionDef):
            if any(each in self._gone for statement in node.body for each in in_scope(statement)):
                self._plotting.add(node)
            return
        names = bound_names(node)
        unused = not any(needed[name] for name in names)
        match node:
            case ast.Expr(value) if self._is_display(value) and self._remains(value) != [value]:
                self._gone[node] = self._remains(value)
            case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner)]) | ast.AugAssign(
                ast.Attribute(owner) | ast.Subscript(owner)
            ) if self._is_display(owner):
                self._gone[node] = self._remains(node.value)
            case ast.Assign(targets, value) if unused and all(map(_only_names, targets)):
                # What was computed only to be shown goes too. At the top level, selection sees to that.
                if self._is_display(value) or (not top and names <= mentioned and not self._remains(value)):
                    self._gone[node] = self._remains(value)
            case ast.Assign(targets, value) if unused and self._is_display(value):  # `self.ax = plt.gca()`
                stored = [x for target in targets for x in ast.walk(target) if isinstance(x, ast.Attribute)]
                if stored and not any(self._everywhere[f".{each.attr}"] for each in stored):
                    self._gone[node] = self._remains(value)
            case ast.Import() | ast.ImportFrom() if unused and not top and names <= mentioned:
                self._gone[node] = []
            case ast.If(header) | ast.For(_, header) if unused and self._is_empty(blocks):
                if not self._remains(header):
                    self._gone[node] = []
            case ast.With(items) if unused and self._is_empty(blocks):
                if not any(self._remains(item.context_expr) for item in items):
                    self._gone[node] = []

    def _is_empty(self, blocks: list[list[ast.stmt]]) -> bool:
        return all(self._gone.get(each) == [] for block in blocks for each in block)

    def edit(self, code: Code, block: list[ast.stmt], top: bool = False) -> None:
        emptied = not top and self._is_empty([block])
        for node in block:
            if node not in self._gone:
                self._edit_within(code, node)
            elif remains := self._gone[node]:
                code.replace(node, "; ".join(map(ast.unparse, remains)))
            elif emptied and node is block[0]:
                code.replace(node, "pass")
            else:
                code.remove(node)

    def _edit_within(self, code: Code, node: ast.stmt) -> None:
        for block in _blocks(node):
            if isinstance(node, ast.If) and block is node.orelse and self._is_empty([block]):
                code.remove_lines((node.body[-1].end_lineno or 0) + 1, block[-1].end_lineno or 0)
            else:
                self.edit(code, block)
        if isinstance(node, ast.FunctionDef):
            for hint in (node.returns, *(getattr(each, "annotation", None) for each in ast.walk(node.args))):
                if hint is not None and self._is_display(hint):
                    code.replace(hint, "object")
        for item in node.items if isinstance(node, ast.With) else ():
            if item.optional_vars is None and self._is_display(item.context_expr):  # as an Output widget
                code.replace(item.context_expr, "contextlib.nullcontext()")


def _only_names(target: ast.expr) -> bool:
    return not any(isinstance(each, ast.Attribute | ast.Subscript) for each in ast.walk(target))
