"""Choosing the statements that training, evaluation and saving depend on."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from nbdl.export import libraries
from nbdl.export.cells import ExportError, Note, problem
from nbdl.export.flow import Flow
from nbdl.export.state import BUILTINS
from nbdl.export.text import (
    DROPPED,
    SCOPES,
    Statement,
    bound_names,
    globals_within,
    in_scope,
    loaded_names,
    own_nodes,
)
from nbdl.export.things import Effect, Trait, Undefined, having, reachable

_INTERRUPTED = "KeyboardInterrupt"


@dataclass
class Selection:
    kept: list[Statement]
    shown: set[Statement]
    """Results that the notebook displayed, and that the script prints."""
    for_randomness: set[Statement]
    """Those that are kept only because they draw random numbers."""
    notes: list[Note]


class _Selector:
    def __init__(self, flow: Flow) -> None:
        self.flow, self.facts, self.notes = flow, flow.facts, list[Note]()
        self.shown = {each for each in flow.statements if self._shows_a_result(each)}

    def closure(self, roots: Iterable[Statement], randomness: bool = True) -> set[Statement]:
        found = set(roots)
        for statement in reversed(self.flow.statements):
            if statement in found:
                facts = self.facts[statement]
                found |= facts.needs | facts.follows if randomness else facts.needs
        return found

    def having(self, effects: Effect, statements: Iterable[Statement]) -> list[Statement]:
        return [each for each in statements if self.facts[each].effects & effects]

    def _shows_a_result(self, statement: Statement) -> bool:
        node, code = statement.node, statement.code
        if (
            not isinstance(node, ast.Expr)
            or node is not code.tree.body[-1]
            or ";" in code.around(node)[1][:2]
        ):
            return False
        if not code.cell.source.rstrip().removesuffix(code.remark(node)).rstrip().endswith(statement.text):
            return False  # it was not the cell's last statement, or was part of a plot
        value = node.value
        if having(self.flow.values[value], Trait.MODEL | Trait.OPTIMIZER):
            return False
        if isinstance(value, ast.Call):
            own = [each.function.node for each in self.flow.values.get(value.func, ()) if each.function]
            if own:
                return not self.facts[statement].effects & (Effect.TRAINS | Effect.SAVES) and all(
                    map(_returns, own)
                )
            name = ast.unparse(value.func).rpartition(".")[2]
            if name == "item":
                return True
            if name not in libraries.GIVES_A_COPY and not libraries.METRIC.search(name):
                return False
        text = ast.unparse(value)
        return bool(libraries.METRIC.search(text) or "==" in text) and not text.endswith(".shape")

    def candidates(self) -> list[Statement]:
        """Those that may be kept for their own sake."""
        current = [each for each in self.flow.statements if each.cell.current]
        sound = [
            each
            for each in current
            if "raises-exception" not in each.cell.tags
            and (each.cell.error in ("", _INTERRUPTED) or (each.cell.stopped_at and not each.failed))
        ]
        if not self.having(Effect.TRAINS, sound):  # then the error is in what the notebook is for
            saved = [
                x for x in current if x.cell.stopped_at is None and "raises-exception" not in x.cell.tags
            ]
            return [each for each in current if each in {*saved, *sound}]
        return sound

    def roots(self) -> set[Statement]:
        candidates = self.candidates()
        alive = reachable({thing for each in self.flow.variables.values() for thing in each.things})
        trains = self.having(Effect.TRAINS, candidates)
        roots = {each for each in self.flow.statements if each.cell.forced and each.cell.current}
        roots.update(self.having(Effect.SAVES | Effect.UNKNOWN, candidates))
        roots.update(self._settings())
        trained: set[Statement | None] = set(trains)
        for each in trains:
            models = having(self.facts[each].changes, Trait.MODEL)
            if not models or models & alive or self.facts[each].effects & Effect.PRINTS:
                roots.add(each)
                trained.update(model.maker for model in models)
        training_cells = {each.cell for each in trains if each in roots}
        downstream: set[Statement] = set()
        for each in self.flow.statements:
            if each in trained or self.facts[each].needs & downstream:
                downstream.add(each)
        for each in candidates:
            prints = self.facts[each].effects & Effect.PRINTS
            if prints and (each in downstream or each.cell in training_cells or not trains):
                roots.add(each)
            if (each in downstream or not trains) and (each in self.shown or _measures(each)):
                roots.add(each)
        reporting = {each.cell for each in self.having(Effect.PRINTS, roots)}
        roots.update(each for each in self.having(Effect.PRINTS, candidates) if each.cell in reporting)
        self.shown &= roots
        if not trains and roots:
            self.notes.append(Note("no training was found, so the script keeps all that prints or saves"))
        return roots

    def _settings(self) -> Iterable[Statement]:
        """They last, even if their cell is gone. A cell that ran again needs them once."""
        seen = set()
        for each in self.having(Effect.SETS, self.flow.statements):
            key = (each.cell.id or each.cell.source, each.line, each.text)
            alone = self.facts[each].effects == Effect.SETS
            if not each.failed and (key not in seen if alone else each.cell.current):
                seen.add(key)
                yield each

    def select(self) -> Selection:
        roots = self.roots()
        core = self.closure(roots, randomness=False)
        # These cost the script nothing: all that they need is there.
        for each in self.candidates():
            facts = self.facts[each]
            checks = isinstance(each.node, ast.Assert | ast.Delete)
            free = facts.needs <= core and not facts.undefined and not facts.follows
            if free and (facts.effects == Effect.PRINTS or checks):
                core.add(each)
        kept = self.closure(core)
        kept |= self.closure(self._last_seeds(kept))
        if not any(not isinstance(each.node, ast.Import | ast.ImportFrom) for each in roots):
            raise ExportError(
                "nothing to export: expected code that trains, prints or saves\n"
                "  fix: to keep a cell whatever it does, tag it nbdl-keep"
            )
        draws = {each for each in kept - core if self.facts[each].follows}
        draws -= set(self.having(Effect.SEEDS, draws))
        self._check(kept, {each.cell for each in roots})
        ordered = [each for each in self.flow.statements if each in kept]
        emitted = [each for each in ordered if not each.failed or each.cell.error == _INTERRUPTED]
        return Selection(emitted, self.shown, draws, self.notes)

    def _last_seeds(self, kept: set[Statement]) -> Iterable[Statement]:
        """In case something draws from a generator unseen."""
        last = {}
        for each in self.having(Effect.SEEDS, self.flow.statements):
            if self.facts[each].effects == Effect.SEEDS and not self.facts[each].follows:
                last[frozenset(self.facts[each].calls)] = each
            if each in kept:
                last[frozenset(self.facts[each].calls)] = each
        end = max(map(self.flow.statements.index, kept), default=0)
        return [each for each in last.values() if self.flow.statements.index(each) < end]

    def _check(self, kept: set[Statement], important: set[object]) -> None:
        defined = set(BUILTINS).union(*(facts.binds for facts in self.facts.values()))
        reported: set[object] = set()
        for each in self.flow.statements:
            cell = each.cell
            expected = bool(cell.error) or "raises-exception" in cell.tags
            if each in kept and not each.failed and DROPPED in loaded_names(each.node):
                message = "the script needs the result of a magic or a widget that has no translation"
                raise problem(cell, each.line, message, "compute it in Python, or tag the cell nbdl-skip")
            for missing in self.facts[each].undefined + (self._never_defined(each, defined) * (each in kept)):
                if (
                    (missing.code, missing.name) in reported
                    or each.failed
                    or not (cell.current or each in kept)
                ):
                    continue
                reported.add((missing.code, missing.name))
                message, fix = self._explain(missing, defined)
                if missing.certain and (each in kept or (cell in important and not expected)):
                    raise problem(missing.code.cell, missing.line, message, fix)
                if each in kept or (missing.certain and not expected):
                    more = (
                        "the script fails if it gets there" if each in kept else "the script does not need it"
                    )
                    self.notes.append(
                        Note(f"{message}; {more}", missing.code.cell, missing.line, each in kept)
                    )
            if cell.error and cell not in reported and (note := self._about_error(each, each in kept)):
                reported.add(cell)
                self.notes.append(note)

    def _about_error(self, statement: Statement, kept: bool) -> Note | None:
        cell = statement.cell
        if cell.stopped_at is not None and not (statement.failed and kept):
            return None
        if cell.error == _INTERRUPTED:
            message = "this was interrupted, and the script runs it to its end"
        elif cell.stopped_at is not None:
            message = f"this raised {cell.error} and is left out, but it may have changed something first"
        elif kept:
            message = f"this cell raised {cell.error} when it last ran, and the script needs it"
        elif self.facts[statement].effects & (Effect.TRAINS | Effect.SAVES | Effect.PRINTS):
            message = (
                f"left out, since the cell raised {cell.error} when it last ran; nbdl-keep would keep it"
            )
            return None if "raises-exception" in cell.tags else Note(message, cell, statement.line)
        else:
            return None
        return Note(message, cell, statement.line, warning=True) if kept else None

    def _never_defined(self, statement: Statement, defined: set[str]) -> list[Undefined]:
        """In functions that were not seen to be called."""
        scopes = [each for each in in_scope(statement.node) if isinstance(each, SCOPES)]
        if self.flow.star_imports or not scopes:
            return []
        called = {x.name for facts in self.facts.values() for x in facts.undefined}
        names = set().union(*map(globals_within, scopes)) - defined - called
        names -= set().union(*(bound_names(x) for x in ast.walk(statement.node) if isinstance(x, ast.stmt)))
        uses = [x for x in ast.walk(statement.node) if isinstance(x, ast.Name) and x.id in names]
        return [Undefined(use.id, statement.code, use.lineno, False) for use in uses]

    def _explain(self, missing: Undefined, defined: set[str]) -> tuple[str, str]:
        message = f"name {missing.name!r} is not defined"
        for each in self.flow.statements:
            if missing.name in self.facts[each].binds:
                return (
                    f"{message} yet",
                    f"it is defined at {each.cell.place(each.line)}: put that before its use",
                )
        close = difflib.get_close_matches(missing.name, defined, 1, 0.8)
        if close:
            return message, f"did you mean {close[0]!r}?"
        return message, "define it in a cell that is not skipped, or tag this cell nbdl-skip"


def _returns(function: ast.AST) -> bool:
    return isinstance(function, ast.Lambda) or any(
        isinstance(x, ast.Return) and x.value for x in own_nodes(function)
    )


def _measures(statement: Statement) -> bool:
    """As `accuracy = evaluate(model)` does, even if nothing prints it."""
    match statement.node:
        case ast.Assign(_, ast.Call(ast.Name(name))):
            return "eval" in name or "test" in name or "valid" in name or "accuracy" in name
    return False


def select(flow: Flow) -> Selection:
    return _Selector(flow).select()
