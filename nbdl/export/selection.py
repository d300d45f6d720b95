"""Choosing the statements that training, evaluation and saving depend on."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from nbdl.export import libraries
from nbdl.export.cells import INTERRUPTED, Cell, ExportError, Note
from nbdl.export.flow import Flow
from nbdl.export.review import review
from nbdl.export.state import BUILTINS
from nbdl.export.text import SCOPES, Statement, globals_within, in_scope, own_nodes
from nbdl.export.things import Effect, Things, Trait, having, reachable


@dataclass
class Selection:
    kept: list[Statement]
    shown: set[Statement]
    """Results that the notebook displayed, and that the script prints."""
    for_randomness: set[Statement]
    """Those that are kept only because they draw random numbers."""
    failing: set[Statement]
    """Those that may raise, as they did in the notebook."""
    notes: list[Note]


class _Selector:
    def __init__(self, flow: Flow, watched: set[tuple[Cell, int]]) -> None:
        self._watched = watched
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
            and (each.cell.error in ("", INTERRUPTED) or (each.cell.stopped_at and not each.failed))
        ]
        if not self.having(Effect.TRAINS, sound):  # then the error is in what the notebook is for
            saved = [
                x for x in current if x.cell.stopped_at is None and "raises-exception" not in x.cell.tags
            ]
            either = {*saved, *sound}
            return [each for each in current if each in either]
        return sound

    def roots(self, candidates: list[Statement]) -> set[Statement]:
        trains = self.having(Effect.TRAINS, candidates)
        roots = {each for each in self.flow.statements if each.cell.forced and each.cell.current}
        roots.update(self.having(Effect.SAVES | Effect.UNKNOWN, candidates), self._settings())
        roots |= self._results(candidates, self._downstream(trains) if trains else set(candidates))
        # Training that nothing reports on was abandoned if later training is reported on.
        needed = self.closure(roots, randomness=False)
        last = max((i for i, each in enumerate(trains) if each in needed), default=0)
        alive = reachable({thing for each in self.flow.variables.values() for thing in each.things})
        roots.update(trains[last:], (each for each in trains if self._is_still_watched(each, alive)))
        needed = self.closure(roots, randomness=False)
        for each in trains:
            if each not in needed:
                message = "this training is left out, since nothing prints or saves what it learns"
                self.notes.append(Note(message, each.cell, each.line))
        trains = [each for each in trains if each in needed]
        models = {thing for each in trains for thing in having(self.facts[each].changes, Trait.MODEL)}
        roots |= self._results(candidates, self._downstream(model.maker for model in models))
        reporting = {each.cell for each in (*trains, *self.having(Effect.PRINTS, roots))}
        roots.update(each for each in self.having(Effect.PRINTS, candidates) if each.cell in reporting)
        self.shown &= roots
        if not trains and roots:
            self.notes.append(Note("no training was found, so the script keeps all that prints or saves"))
        return roots

    def _is_still_watched(self, training: Statement, alive: Things) -> bool:
        models = having(self.facts[training].changes, Trait.MODEL)
        return (training.cell, training.line) in self._watched and bool(not models or models & alive)

    def _downstream(self, sources: Iterable[Statement | None]) -> set[Statement]:
        found = {each for each in sources if each is not None}
        for each in self.flow.statements:
            if self.facts[each].needs & found:
                found.add(each)
        return found

    def _results(self, candidates: list[Statement], among: set[Statement]) -> set[Statement]:
        prints = set(self.having(Effect.PRINTS, candidates))
        return {x for x in candidates if x in among and (x in prints or x in self.shown or _measures(x))}

    def _settings(self) -> Iterable[Statement]:
        """They last, even if their cell is gone. One that sets the same again is not needed."""
        latest: dict[frozenset[str], object] = {}
        for each in self.having(Effect.SETS, self.flow.statements):
            facts = self.facts[each]
            what, how = frozenset(facts.calls), (each.cell.id or each.cell.source, each.text, facts.needs)
            is_news = latest.get(what) != how or "os.chdir" in what
            latest[what] = how
            if not each.failed and (is_news if facts.effects == Effect.SETS else each.cell.current):
                yield each

    def select(self) -> Selection:
        candidates = self.candidates()
        roots = self.roots(candidates)
        core = self.closure(roots, randomness=False)
        # These cost the script nothing: all that they need is there.
        for each in candidates:
            facts = self.facts[each]
            checks = isinstance(each.node, ast.Assert | ast.Delete)
            free = facts.needs <= core and not facts.undefined and not facts.follows
            if free and (facts.effects == Effect.PRINTS or checks):
                core.add(each)
        while unseen := self._unseen_uses(core) - core:
            core |= self.closure(unseen, randomness=False)
        kept = self.closure(core)
        kept |= self.closure(self._last_seeds(kept))
        if not any(not isinstance(each.node, ast.Import | ast.ImportFrom) for each in roots):
            raise ExportError(
                "nothing to export: expected code that trains, prints or saves\n"
                "  fix: to keep a cell whatever it does, tag it nbdl-keep"
            )
        draws = {each for each in kept - core if self.facts[each].follows}
        draws -= set(self.having(Effect.SEEDS, draws))
        # What failed in the notebook fails in the script too, having changed the same things first.
        failing = {
            each
            for each in kept
            if (
                each.failed
                if each.cell.stopped_at is not None
                else each.cell.failed and each not in candidates
            )
            and each.cell.error != INTERRUPTED
            and not each.cell.forced
        }
        self.notes += review(self.flow, kept, failing, {each.cell for each in roots})
        ordered = [each for each in self.flow.statements if each in kept]
        return Selection(ordered, self.shown, draws - failing, failing, self.notes)

    def _unseen_uses(self, kept: set[Statement]) -> set[Statement]:
        """What defines the globals of a function that may be called in a way that was not followed."""
        scopes = [node for each in kept for node in in_scope(each.node) if isinstance(node, SCOPES)]
        names = (
            set()
            .union(*map(globals_within, scopes))
            .difference(BUILTINS, *(self.facts[x].binds for x in kept))
        )
        return {
            binder
            for name in names & self.flow.variables.keys()
            for binder in self.flow.variables[name].binders
        }

    def _last_seeds(self, kept: set[Statement]) -> Iterable[Statement]:
        """In case something draws from a generator unseen."""
        last = {}
        for each in self.having(Effect.SEEDS, self.flow.statements):
            if self.facts[each].effects == Effect.SEEDS and not self.facts[each].follows:
                last[frozenset(self.facts[each].calls)] = each
            if each in kept:
                last[frozenset(self.facts[each].calls)] = each
        places = {each: i for i, each in enumerate(self.flow.statements)}
        end = max((places[each] for each in kept), default=0)
        return [each for each in last.values() if places[each] < end]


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


def select(flow: Flow, watched: set[tuple[Cell, int]]) -> Selection:
    """`watched` has the places of the statements that the notebook's plots depended on."""
    return _Selector(flow, watched).select()
