"""Optimizers that miss the parameters being trained."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import RawSite
from nbdl.base.wording import counted
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, finding, held
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import made_at, parameters_of
from nbdl.diagnose.trace import Call, Datum, Trace, Update
from nbdl.nn import Module, Parameter


def _orphans(trace: Trace) -> list[Datum]:
    """The leaves that got a gradient and that no optimizer holds."""
    known = held()
    leaves = [slot.datum for each in trace.passes if each.adds for slot in each.leaves if slot.datum]
    found = [each for each in dict.fromkeys(leaves) if id(each.tensor) not in known and each.users]
    return sorted(found, key=lambda each: each.users[0].index)


def _listed(data: list[Datum]) -> dict[int, set[int]]:
    """By `id()`: the parameters of each outermost module that used one of these."""
    models = {id(model): model for each in data for model in each.users[0].modules[:1]}
    return {ident: set(map(id, model.parameters())) for ident, model in models.items()}


def _made_beside(module: Any, other: RawSite | None) -> list[RawSite | None]:
    """Where a module was made. If a function made it, first the call that stands beside `other`."""
    chain = [site for site in (module._copied_at, module._made, *module._made_by) if site is not None]
    beside = [site for site in chain if other is not None and site[0] is other[0]]
    top = [site for site in chain if site[0].co_name == "<module>"]
    return [module._copied_at, *(beside or top)[:1], module._made]


class StaleOptimizer(Check):
    """It holds parameters that the model no longer has, as when the model's cell has been run again."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        if not trace.passes:
            return
        orphans = [
            each for each in _orphans(trace) if isinstance(each.tensor, Parameter) and each.users[0].modules
        ]
        active = {id(each.tensor) for each in trace.data if each.role == "parameter" and each.users}
        present = set[int]().union(*_listed(orphans).values())
        for update in trace.updates if orphans else ():
            holds = [each for each in parameters_of(update.optimizer) if each.requires_grad]
            gone = [each for each in holds if id(each) not in active and id(each) not in present]
            if holds and len(gone) == len(holds):
                served = len(trace.updates) > 1 and any(each.gradient for each in update.changes)
                if not served:  # by a pass of an earlier step
                    yield _stale(update, orphans, gone, whole=True)
            elif any(id(each) in present for each in holds):
                late = [each for each in orphans if id(each.tensor) in present and _is_later(each, update)]
                if late or (gone and naming.owner_of(gone[0]) is None):
                    yield _stale(update, late or orphans, gone, whole=False)


def _is_later(datum: Datum, update: Update) -> bool:
    """Whether its layer was made after the optimizer. Nothing has written it since."""
    storage, made = datum.tensor._storage, getattr(update.optimizer, "_made_when", None)
    return (
        made is not None and storage.written > made and storage.written_at == datum.users[0].modules[-1]._made
    )


def _stale(update: Update, orphans: list[Datum], gone: list[Any], whole: bool) -> Finding:
    modules, made = orphans[0].users[0].modules, getattr(update.optimizer, "_made", None)
    module = modules[0 if whole else -1]
    name = naming.name_of(module, modules)
    places = [(f"{name} made at", site) for site in _made_beside(module, made)]
    if not whole:
        places.insert(0, ("parameter made at", made_at(orphans[0].tensor)))
    evidence = [f"no optimizer holds {naming.parameters(orphans)}, which got gradients"]
    if gone:
        evidence.append(f"this one holds {counted(len(gone), 'tensor')} that took no part in the step")
    return finding(
        "stale-optimizer",
        f"the optimizer does not hold the parameters of {name}, so they never change",
        "make the optimizer again after making the model, or changing its layers",
        [*places, ("optimizer made at", made), ("stepped at", update.raw_site)],
        evidence,
    )


def _kept_in(owner: Any, thing: Any) -> str:
    """The plain attribute that holds `thing`, or ""."""

    def holds(value: Any, depth: int) -> bool:
        items = value.values() if isinstance(value, dict) else value
        inside = depth and isinstance(value, list | tuple | dict | set)
        return value is thing or bool(inside and any(holds(item, depth - 1) for item in items))

    tables = ("_modules", "_parameters", "_buffers")
    return next((name for name, value in vars(owner).items() if name not in tables and holds(value, 3)), "")


class Unregistered(Check):
    """Layers and tensors that a model uses and `parameters()` does not list."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        orphans, known = _orphans(trace) if trace.updates else [], held()
        trained = {model: own for model, own in _listed(orphans).items() if not own.isdisjoint(known)}
        for datum in orphans:
            user = datum.users[0]
            modules = user.modules
            # A leaf that is gone was an input, such as the one that a gradient penalty is taken at.
            if not modules or id(modules[0]) not in trained or datum.tensor is None:
                continue
            if id(datum.tensor) not in trained[id(modules[0])]:
                yield from self._explain(datum, user, modules)

    def _explain(self, datum: Datum, user: Call, modules: list[Module]) -> Iterator[Finding]:
        missed = "so parameters(), the optimizer, to() and state_dict() all miss it"
        calls = [module._made for module in modules]
        for depth, owner in enumerate(modules):
            thing = modules[depth + 1] if depth + 1 < len(modules) else datum.tensor
            if any(thing is each for each in (*owner.modules(), *owner.parameters())):
                continue
            where, attribute = naming.name_of(owner, modules), _kept_in(owner, thing)
            made = calls[depth + 1] if isinstance(thing, Module | ForeignLayer) else made_at(thing)
            if attribute and vars(owner)[attribute] is thing:
                message = f"{where}.{attribute} is a plain tensor, {missed}"
                fix = "wrap it in nn.Parameter(...), last of all"
            elif attribute:
                container = type(vars(owner)[attribute]).__name__
                message = (
                    f"a {type(thing).__name__} is in the plain {container} {where}.{attribute}, {missed}"
                )
                kind = "Module" if isinstance(thing, Module | ForeignLayer) else "Parameter"
                fix = f"use nn.{kind}{'Dict' if container.endswith('ict') else 'List'}"
            else:
                return
            places = [
                ("kept at", owner._plain_at.get(attribute)),
                ("made at", made),
                ("used at", user.raw_site),
            ]
            yield finding("unregistered-module", message, fix, places)
            return


class MadeInForward(Check):
    """A layer that is made anew in every call, and so starts from random weights each time."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for datum in _orphans(trace) if trace.updates else ():
            user = datum.users[0]
            scope = user.scope
            if scope and scope[0] and scope[1]() is None and user.modules and user.operands[0] is not datum:
                yield finding(
                    "unregistered-module",
                    f"{naming.layer_of(user)} makes a layer anew in every call, so that layer never learns",
                    "make it once, in __init__",
                    [("called at", scope[2]), ("first written at", datum.origin)],
                )
