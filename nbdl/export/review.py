"""What is wrong with the statements that were chosen, and with those that were not."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator

from nbdl.export.cells import INTERRUPTED, Cell, Note, problem
from nbdl.export.flow import Flow
from nbdl.export.state import BUILTINS
from nbdl.export.text import DROPPED, SCOPES, Statement, bound_names, globals_within, in_scope, loaded_names
from nbdl.export.things import Effect, Undefined


def review(flow: Flow, kept: set[Statement], failing: set[Statement], important: set[Cell]) -> list[Note]:
    """Raises for what would stop the script, or one of the `important` cells."""
    for each in flow.statements:
        if each in kept and DROPPED in loaded_names(each.node):
            message = "the script needs the result of a magic or a widget that has no translation"
            raise problem(each.cell, each.line, message, "compute it in Python, or tag the cell nbdl-skip")
    notes = list(_undefined_names(flow, kept - failing, important))
    errors: dict[Cell, Note] = {}
    for each in sorted(flow.statements, key=lambda each: each in kept):
        if each.cell.error and (note := _about_error(flow, each, each in kept)):
            errors[each.cell] = note if each in kept else errors.get(each.cell, note)
    return notes + list(errors.values())


def _undefined_names(flow: Flow, kept: set[Statement], important: set[Cell]) -> Iterator[Note]:
    defined = set(BUILTINS).union(*(facts.binds for facts in flow.facts.values()))
    reported = set()
    for each in flow.statements:
        needed = each in kept
        if each.failed or not (needed or (each.cell.current and not each.cell.failed)):
            continue
        for missing in flow.facts[each].undefined + (_never_defined(flow, each, defined) if needed else []):
            if (missing.code, missing.name) in reported or not (needed or missing.certain):
                continue
            reported.add((missing.code, missing.name))
            message, fix = _explain(flow, missing.name, defined)
            if missing.certain and (needed or each.cell in important):
                raise problem(missing.code.cell, missing.line, message, fix)
            more = "the script fails if it gets there" if needed else "the script does not need it"
            yield Note(f"{message}; {more}", missing.code.cell, missing.line, warning=needed)


def _never_defined(flow: Flow, statement: Statement, defined: set[str]) -> list[Undefined]:
    """In functions that were not seen to be called."""
    scopes = [each for each in in_scope(statement.node) if isinstance(each, SCOPES)]
    if flow.star_imports or not scopes:
        return []
    called = {each.name for facts in flow.facts.values() for each in facts.undefined}
    names = set().union(*map(globals_within, scopes)) - defined - called
    names -= set().union(*(bound_names(x) for x in ast.walk(statement.node) if isinstance(x, ast.stmt)))
    uses = [x for x in ast.walk(statement.node) if isinstance(x, ast.Name) and x.id in names]
    return [Undefined(use.id, statement.code, use.lineno, False) for use in uses]


def _explain(flow: Flow, name: str, defined: set[str]) -> tuple[str, str]:
    message = f"name {name!r} is not defined"
    for each in flow.statements:
        if name in flow.facts[each].binds:
            return f"{message} yet", f"it is defined at {each.cell.place(each.line)}: put that before its use"
    if close := difflib.get_close_matches(name, sorted(defined), 1, 0.8):
        return message, f"did you mean {close[0]!r}?"
    return message, "define it in a cell that is not skipped, or tag this cell nbdl-skip"


def _about_error(flow: Flow, statement: Statement, kept: bool) -> Note | None:
    cell = statement.cell
    if cell.stopped_at is not None and not (statement.failed and kept):
        return None
    if not kept:
        matters = flow.facts[statement].effects & (Effect.TRAINS | Effect.SAVES | Effect.PRINTS)
        if not matters or "raises-exception" in cell.tags or cell.error == INTERRUPTED:
            return None
        message = f"left out, since the cell raised {cell.error} when it last ran; nbdl-keep would keep it"
        return Note(message, cell, statement.line)
    if cell.error == INTERRUPTED:
        message = "this cell was interrupted, and the script runs it to its end"
    elif cell.stopped_at is not None:
        message = (
            f"this raised {cell.error}, but may have changed something first, so the script repeats that"
        )
    else:
        message = f"this cell raised {cell.error} when it last ran, and the script needs it"
    return Note(message, cell, statement.line, warning=True)
