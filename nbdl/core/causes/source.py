"""Reading the user's statements, for the causes that are no op: an assignment, a `with`, a `return`."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from nbdl.base.sites import RawSite, Site, site_at

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_LOOPS = (ast.For, ast.While)
_CUTS = ("detach", "data", "item")


class Statement(NamedTuple):
    filename: str
    node: Any
    around: list[Any]
    """What holds it, innermost first."""

    @property
    def text(self) -> str:
        return ast.unparse(self.node)

    def site(self, node: Any = None) -> Site:
        node = node or self.node
        return site_at(self.filename, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


@functools.lru_cache(4)
def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # the file has been edited since it was run
        return None


def statement_at(raw: RawSite | None) -> Statement | None:
    """None if the source is gone."""
    if raw is None:
        return None
    code, offset = raw
    lineno, _, col, _ = next(islice(code.co_positions(), max(offset, 0) // 2, None))
    node: Any = _parse("".join(linecache.getlines(code.co_filename)))
    if node is None or lineno is None:
        return None
    path = []
    while node is not None:
        path.append(node)
        node = next((each for each in _statements_in(node) if _holds(each, lineno, col or 0)), None)
    return Statement(code.co_filename, path[-1], path[-2::-1]) if len(path) > 1 else None


def _statements_in(node: ast.AST) -> Iterator[Any]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _holds(node: Any, lineno: int, col: int) -> bool:
    return bool((node.lineno, node.col_offset) <= (lineno, col) < (node.end_lineno, node.end_col_offset))


def _within(node: ast.AST) -> Iterator[Any]:
    """The statements of a function or a loop in order, without those of functions inside it."""
    for each in _statements_in(node):
        yield each
        if not isinstance(each, (*_FUNCTIONS, ast.ClassDef)):
            yield from _within(each)


def _variables(nodes: Iterable[Any], kind: type) -> set[str]:
    """The names and attributes, such as `self.state`, that are loaded or stored."""
    return {
        ast.unparse(part.value if isinstance(part, ast.Subscript) else part)
        for node in nodes
        for part in ast.walk(node)
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript) and isinstance(part.ctx, kind)
    }


def _header(statement: Any) -> list[Any]:
    """Its expressions, without the statements that it holds."""
    return [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]


def stored_by(statement: Any) -> set[str]:
    return _variables(_header(statement), ast.Store)


def loaded_by(statement: Any) -> set[str]:
    both = stored_by(statement) if isinstance(statement, ast.AugAssign) else set()
    return _variables(_header(statement), ast.Load) | both


def _detaches(statement: Any) -> bool:
    return any(isinstance(part, ast.Attribute) and part.attr in _CUTS for part in ast.walk(statement))


def _carried_by(loop: Any) -> set[str]:
    """The variables that a round of the loop reads before it assigns them."""
    carried: set[str] = set()
    assigned = stored_by(loop)
    for statement in _within(loop):
        carried |= loaded_by(statement) - assigned
        assigned |= stored_by(statement)
    return carried & assigned


def carrying(start: Statement, wanted: set[str]) -> tuple[Site, str] | None:
    """The assignment, and its variable, by which a result of `start` lasts into the next step.

    Among several, one of the variables `wanted` is preferred.
    """
    function = next(each for each in start.around if isinstance(each, _FUNCTIONS))
    body = list(_within(function))
    lasting = {name for each in body if isinstance(each, ast.Nonlocal | ast.Global) for name in each.names}
    for loop in start.around[: start.around.index(function)]:
        lasting |= _carried_by(loop) if isinstance(loop, _LOOPS) else set()
    if isinstance(function, ast.Module):  # a cell that is run again is a loop too
        lasting |= _carried_by(function)
    holding: set[str] = set()
    found = []
    for statement in body[body.index(start.node) :]:
        if statement is start.node or (loaded_by(statement) & holding and not _detaches(statement)):
            holding |= stored_by(statement)
            kept = [name for name in sorted(stored_by(statement)) if name in lasting or "." in name]
            found += [(start.site(statement), name) for name in kept]
        else:
            holding -= stored_by(statement)
    return next((each for each in found if each[1] in wanted), found[0] if found else None)


def carried_around(inside: Statement) -> Iterator[tuple[Site, str]]:
    """The assignments that the innermost loop around a statement carries from round to round."""
    loop = next((each for each in inside.around if isinstance(each, _LOOPS + _FUNCTIONS)), None)
    if isinstance(loop, _LOOPS):
        carried = _carried_by(loop)
        for statement in _within(loop):
            for name in sorted(stored_by(statement) & carried) if not _detaches(statement) else ():
                yield inside.site(statement), name


def gradients_off_around(statement: Statement) -> Site | None:
    """The `with` or the decorator that turns gradients off for a statement."""
    for node in statement.around:
        items = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
        for each in (*items, *getattr(node, "decorator_list", ())):
            if any(word in ast.unparse(each) for word in ("no_grad", "inference_mode", "set_grad_enabled")):
                return statement.site(each)
    return None


def without_writing(statement: Statement) -> str:
    """How to say the same without writing in place, or "" if the statement does not show it."""
    node = statement.node
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Subscript):
        target = ast.unparse(node.target)
        return f"write `{target} = {ast.unparse(ast.BinOp(node.target, node.op, node.value))}`"
    for part in ast.walk(node):
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            return "put `{0} = {0}.clone()` before the write".format(ast.unparse(part.value))
        if isinstance(part, ast.keyword) and part.arg == "inplace":
            return "remove inplace=True"
        if isinstance(part, ast.Attribute) and part.attr.endswith("_") and not part.attr.startswith("_"):
            return f"use the result of {part.attr[:-1]}() in place of {part.attr}()"
    return ""
