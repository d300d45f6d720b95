"""Changing source text by its syntax tree, so that comments and line numbers stay as they were."""

from __future__ import annotations

import ast
import functools
import io
import symtable
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbdl.export.cells import Cell

GONE = "# nbdl: gone"
"""Holds the place of a line that has been removed, until the script is written."""
DROPPED = "__dropped__"
"""A name that stands for a magic or a widget, and is removed as displays are."""
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about escapes in the user's strings
        return ast.parse(text)


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


class Code:
    """Python with its tree, and the cell whose lines it has."""

    def __init__(self, cell: Cell, text: str) -> None:
        self.cell, self.text, self.tree = cell, text, parse(text)
        self.lines = text.split("\n")
        self._starts = [0]
        for line in self.lines:
            self._starts.append(self._starts[-1] + len(line) + 1)
        self._edits: list[tuple[int, int, str]] = []

    def _offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    def span(self, node: Any) -> tuple[int, int]:
        start = self._offset(node.lineno, node.col_offset)
        if getattr(node, "decorator_list", None):
            first = node.decorator_list[0]
            start = self.text.rindex("@", 0, self._offset(first.lineno, first.col_offset))
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def segment(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def around(self, node: Any) -> tuple[str, str]:
        """What is before it on its first line, and after it on its last."""
        start, end = self.span(node)
        return self.text[:start].rpartition("\n")[2], self.text[end:].partition("\n")[0]

    def has_lines_to_itself(self, node: ast.stmt) -> bool:
        before, after = self.around(node)
        return not before.strip() and after.strip("; \t")[:1] in ("", "#")

    def remark(self, node: ast.stmt) -> str:
        """The comment that ends its last line."""
        after = self.around(node)[1].strip("; \t")
        return after if after.startswith("#") else ""

    def replace(self, node: Any, new: str) -> None:
        start, end = self.span(node)
        lost = self.text.count("\n", start, end) - new.count("\n")
        self._edits.append((start, end, new))
        if lost > 0:
            stop = self._starts[node.end_lineno] - 1
            self._edits.append((stop, stop, f"\n{GONE}" * lost))

    def insert(self, offset: int, new: str) -> None:
        self._edits.append((offset, offset, new))

    def remove(self, node: ast.stmt) -> None:
        """With the comments right above it. Its block must have another statement."""
        if not self.has_lines_to_itself(node):
            self.replace(node, "pass")
            return
        first = first_line(node)
        ends = {getattr(each, "end_lineno", None) for each in ast.walk(self.tree)}
        while first > 1 and self.lines[first - 2].lstrip().startswith("#") and first - 1 not in ends:
            first -= 1
        self.remove_lines(first, node.end_lineno or first)

    def remove_lines(self, first: int, last: int) -> None:
        gone = "\n".join([GONE] * (last - first + 1))
        self._edits.append((self._starts[first - 1], self._starts[last] - 1, gone))

    def surround(self, node: ast.AST, before: str, after: str) -> None:
        start, end = self.span(node)
        self._edits += [(start, start, before), (end, end, after)]

    def cut_after(self, inner: ast.AST, outer: ast.AST) -> None:
        self._edits.append((self.span(inner)[1], self.span(outer)[1], ""))

    def _with_edits(self, done: int, stop: int) -> str:
        """A change that lies within another is void."""
        pieces = []
        for start, end, new in sorted(self._edits, key=lambda edit: (edit[0], edit[1] > edit[0], -edit[1])):
            if done <= start and end <= stop:
                pieces += [self.text[done:start], new]
                done = end
        return "".join([*pieces, self.text[done:stop]])

    def edited(self) -> Code:
        """With the changes so far."""
        return Code(self.cell, self._with_edits(0, len(self.text))) if self._edits else self

    def rendered(self, node: ast.stmt) -> str:
        """Its text with the changes so far."""
        return self._with_edits(*self.span(node))

    def comments_above(self, node: ast.stmt) -> list[str]:
        """The comments and blank lines between a top-level statement and the one before."""
        index = self.tree.body.index(node)
        after = (self.tree.body[index - 1].end_lineno or 0) if index else 0
        return ([] if index else self.cell.preface) + self._comments(after, first_line(node) - 1)

    def comments_below(self, node: ast.stmt) -> list[str]:
        return self._comments(node.end_lineno or 0, len(self.lines)) if node is self.tree.body[-1] else []

    def _comments(self, start: int, stop: int) -> list[str]:
        lines = (line.strip() for line in self.lines[start:stop])
        return [line for line in lines if line[:1] in ("", "#") and line != GONE]


@dataclass(eq=False)
class Statement:
    """One at the top level of a cell."""

    code: Code
    node: ast.stmt

    @property
    def cell(self) -> Cell:
        return self.code.cell

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def text(self) -> str:
        return self.code.segment(self.node)

    @property
    def failed(self) -> bool:
        """Whether a run of its cell got no further."""
        stop = self.cell.stopped_at
        return stop is not None and first_line(self.node) <= stop <= (self.node.end_lineno or 0)


def indent(text: str) -> str:
    """One level deeper, except within strings."""
    inside: set[int] = set()
    opened: list[int] = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            opened.append(token.start[0])
        elif kind in ("STRING", "FSTRING_END", "TSTRING_END"):
            inside.update(range((token.start[0] if kind == "STRING" else opened.pop()) + 1, token.end[0] + 1))
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(line if number in inside or not line else f"    {line}" for number, line in lines)


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but not into the bodies of functions and classes."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        for name in reversed(node._fields):
            if not (name == "body" and isinstance(node, SCOPES)):
                value = getattr(node, name, None)
                children = reversed(value) if isinstance(value, list) else [value]
                waiting += [child for child in children if isinstance(child, ast.AST)]


@functools.lru_cache(4096)
def own_nodes(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.AST]:
    """Those of its body that are in its own scope."""
    body = function.body if isinstance(function.body, list) else [function.body]
    return [each for statement in body for each in in_scope(statement)]


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


@functools.lru_cache(4096)
def bound_names(node: ast.AST) -> frozenset[str]:
    """Those that it binds or deletes in its own scope."""
    nodes = list(in_scope(node))
    private = {x for each in nodes if isinstance(each, ast.comprehension) for x in ast.walk(each.target)}
    names = set()
    for each in nodes:
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load) and each not in private:
            names.add(each.id)
        elif isinstance(each, ast.alias):
            names.add(bound_name(each))
        elif isinstance(each, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) and each.name:
            names.add(each.name)
        elif isinstance(each, ast.MatchMapping) and each.rest:
            names.add(each.rest)
    return frozenset(names)


def loaded_names(node: ast.AST) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store)}


def _globals_within(text: str) -> frozenset[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tables = symtable.symtable(text, "cell", "exec").get_children()
    except SyntaxError:  # a nested function's `nonlocal`
        return frozenset(loaded_names(parse(text)))
    names: set[str] = set()
    while tables:
        table = tables.pop()
        names.update(each.get_name() for each in table.get_symbols() if each.is_global())
        if table.get_type() == "class":  # `rate = rate` reads the global
            names.update(each.get_name() for each in table.get_symbols() if each.is_referenced())
        tables += table.get_children()
    return frozenset(names)


@functools.lru_cache(4096)
def globals_within(node: ast.AST) -> frozenset[str]:
    """The global names that the body of a function or class uses."""
    return _globals_within(ast.unparse(node))


def literal(value: Any) -> str:
    return f'float("{value}")' if isinstance(value, float) and value - value != 0 else repr(value)
