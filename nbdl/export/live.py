"""Exporting what a kernel ran, and saying where that is not what its notebook shows."""

from __future__ import annotations

import ast
import itertools
import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from nbdl.export.cells import SKIP, Cell, ExportError, Note, Notebook
from nbdl.export.pipeline import Draft, Script, room_for_nesting
from nbdl.export.text import Statement
from nbdl.export.things import Effect


@room_for_nesting()
def export_runs(
    runs: Sequence[Cell],
    deleted: Collection[str],
    notebook: Notebook | None,
    path: str | os.PathLike[str],
    distributed: bool = False,
    notebook_is_fresh: bool = False,
) -> Script:
    """The script for `runs`, oldest first. `deleted` has the ids of cells that are known to be gone.

    A notebook that is not fresh was saved some time ago, so a cell that it lacks may be a new one.
    """
    shown = notebook.cells if notebook else []
    places = _places(runs, shown)
    keys = {run: place or run.id or run.source for run, place in places.items()}
    latest = {key: run for run, key in keys.items()}
    gone = {run for run in runs if places[run] is None and (notebook_is_fresh or run.id in deleted)}
    cells = {
        replace(
            run, current=latest[keys[run]] is run and run not in gone, tags=(places[run] or run).tags
        ): run
        for run in runs
    }
    draft = Draft(list(cells))
    kept = [each for each in draft.chosen.kept if each.cell in cells and not _is_import(each)]

    notes = []
    firsts = {cell: next(group) for cell, group in itertools.groupby(kept, lambda each: each.cell)}
    repeats = Counter((keys[cells[each.cell]], each.line, each.text) for each in kept)
    for cell, first in firsts.items():
        run = cells[cell]
        place, key = places[run], keys[run]
        now = place.source if place and notebook_is_fresh else latest[key].source
        mine = [each for each in kept if each.cell is cell]
        edited = [each for each in mine if now != run.source and not _appears_in(each, now)]
        repeated = [each for each in mine if repeats[key, each.line, each.text] > 1]
        if run in gone:
            message = "this cell has been deleted, but what ran depends on it, so the script has it"
            notes.append(Note(message, cell, first.line, warning=True))
        elif edited:
            message = f"the script has `{cell.quote(edited[0].line)}` as it ran; the cell has changed since"
            notes.append(Note(message, cell, edited[0].line, warning=True))
        elif repeated and cell.current:
            times = repeats[key, repeated[0].line, repeated[0].text]
            message = f"this ran {times} times and each counts, so the script repeats it; Run All would not"
            notes.append(Note(message, cell, repeated[0].line, warning=True))

    positions = {cell: shown.index(place) for cell, run in cells.items() if (place := places[run])}
    notes += _about_order(draft, kept, positions)
    if notebook is not None and not notes:
        notes += _about_run_all(draft, notebook, set(places.values()), notebook_is_fresh)
    return draft.script(path, notes, distributed)


def trains(runs: Sequence[Cell]) -> bool:
    try:
        flow = Draft(runs).flow
    except ExportError:
        return False
    return any(facts.effects & Effect.TRAINS for facts in flow.facts.values())


def _places(runs: Sequence[Cell], shown: Sequence[Cell]) -> dict[Cell, Cell | None]:
    """The cell that each run was of. Without ids, cells of equal text are taken to have run in turn."""
    places, seen = dict[Cell, Cell | None](), Counter[str]()
    for run in runs:
        text = run.source.strip()
        alike = [cell for cell in shown if run.id is not None and cell.id == run.id]
        alike = alike or [cell for cell in shown if not (run.id and cell.id) and cell.source.strip() == text]
        places[run] = alike[seen[text] % len(alike)] if alike else None
        seen[text] += 1
    return places


def _is_import(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Import | ast.ImportFrom)


def _appears_in(statement: Statement, source: str) -> bool:
    lines = range(statement.line, (statement.node.end_lineno or 0) + 1)
    return {statement.cell.quote(line) for line in lines} <= {line.strip() for line in source.split("\n")}


def _about_order(draft: Draft, kept: list[Statement], positions: dict[Cell, int]) -> list[Note]:
    placed = [each for each in kept if each.cell in positions]
    for each in placed:
        facts = draft.flow.facts[each]
        for other in placed:
            if other in facts.needs | facts.follows and positions[other.cell] > positions[each.cell]:
                message = (
                    f"this depends on {other.cell.place(other.line)}, which is further down the notebook. "
                    "The script keeps the order in which they ran; Run All would give something else"
                )
                return [Note(message, each.cell, each.line, warning=True)]
    return []


def _about_run_all(draft: Draft, notebook: Notebook, ran: set[Cell | None], fresh: bool) -> list[Note]:
    """Where the script for the notebook from top to bottom has a statement that this one lacks."""
    if not fresh and not ran <= {*notebook.cells}:
        return []
    try:
        other = Draft([cell for cell in notebook.cells if not cell.tags & SKIP], notebook.widget_states)
    except ExportError as failure:
        return [Note(f"Run All would fail at {str(failure).splitlines()[0]}", warning=True)]
    ours = {ast.dump(each.node) for each in draft.chosen.kept}
    for each in other.chosen.kept:
        is_widget = other.flow.facts[each].binds & other.widgets.names
        if ast.dump(each.node) not in ours and not _is_import(each) and not is_widget:
            reason = "had no part in what ran" if each.cell in ran else "has not run"
            message = f"this {reason}, so the script lacks it; Run All would use it"
            return [Note(message, each.cell, each.line, warning=True)]
    return []
