"""Loss terms and parameters that get no gradient."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nbdl.base.wording import counted
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, finding, forward, held
from nbdl.diagnose.cutting import FLAT, Cut, Flow, cut_at, passes_gradient
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import Key, key_of, made_at
from nbdl.diagnose.measures import number, total
from nbdl.diagnose.trace import Call, Datum, Trace, Update, downstream, upstream
from nbdl.nn import Parameter

_LINEAR = frozenset({"add", "sub", "neg", "sum", "mean", "cat", "reshape", "cast", "copy"})


def _terms(root: Datum) -> Iterator[tuple[Call, Datum]]:
    """The numbers that are added to the loss and require no gradient, each with the op that adds it."""

    def is_linear(call: Call) -> bool:
        scales = call.name in ("mul", "div") and sum(each.requires_grad for each in call.operands) == 1
        return (call.name in _LINEAR or scales) and passes_gradient(call)

    for datum in upstream([root], is_linear):
        call = datum.maker
        if call is None or not datum.requires_grad or call.name not in ("add", "sub", "cat"):
            continue
        # A Gluon loss has one number for each sample, and its terms are added in that form.
        if all(math.prod(each.shape) == 1 or each.shape == root.shape[:1] for each in call.operands):
            yield from ((call, each) for each in call.operands if not each.requires_grad)


def _report(cut: Cut, added: Call, behind: list[Datum], value: Any) -> Finding:
    evidence = [] if value is None else [f"the term is {number(total(value))}, a constant to autograd"]
    return finding(
        "cut-gradient",
        f"a term of the loss trains nothing: {cut.how} cuts it off from {naming.parameters(behind)}",
        cut.fix,
        [("cut at", cut.call.raw_site), ("added to the loss at", added.raw_site)],
        evidence,
    )


def _without_a_graph(slope: Call, added: Call) -> Finding:
    return finding(
        "cut-gradient",
        "a term of the loss trains nothing: it is made of a gradient that was taken without a graph",
        "take it with autograd.grad(..., create_graph=True)",
        [("cut at", slope.raw_site), ("added to the loss at", added.raw_site)],
    )


class DeadTerms(Check):
    """A term that is computed from parameters, and that only the loss's printed value depends on."""

    def __init__(self) -> None:
        self._numbers: dict[Key, tuple[float, dict[Key, float]]] = {}
        """By the line that adds a Python number: that number, and what was read before it."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for root in (root for each in trace.passes if each.adds for root in each.roots):
            terms = list(_terms(root))
            if any(_cancels(term) for _, term in terms):
                continue
            # A loop adds many terms on one line, and each would have the whole graph searched.
            numbers: dict[Key, tuple[Call, Datum]] = {}
            reported: set[Key] = set()
            for added, term in terms:
                made = list(upstream([term], lambda call: call.phase == "forward" and _is_constant(call)))
                cuts = [each.maker for each in made if each.maker and not _is_constant(each.maker)]
                if slope := next(filter(_is_bare_gradient, (each.maker for each in made)), None):
                    if key_of(slope.raw_site) not in reported:
                        reported.add(key_of(slope.raw_site))
                        yield _without_a_graph(slope, added)
                    continue
                if not cuts:
                    numbers.setdefault(key_of(added.raw_site), (added, term))
                for call in cuts:
                    if key_of(call.raw_site) in reported:
                        break
                    cut = cut_at(call)
                    if cut and not _serves_elsewhere(call, term) and (behind := parameters_behind(call)):
                        reported.add(key_of(call.raw_site))
                        yield _report(cut, added, behind, term.array)
                        break
            for added, term in numbers.values():
                yield from self._from_python(trace, added, term)

    def _from_python(self, trace: Trace, added: Call, term: Datum) -> Iterator[Finding]:
        """A number that changes from step to step, after values have been read that it may come from."""
        since = max((each.index for each in trace.passes if each.index <= added.index), default=0)
        calls = (call for call in forward(trace, "read") if since <= call.index < added.index)
        reads = list(filter(None, map(cut_at, calls)))
        last = {key_of(cut.call.raw_site): cut.call for cut in reads}
        lines = {key for key, call in last.items() if parameters_behind(call)}
        reads = [cut for cut in reads if key_of(cut.call.raw_site) in lines]
        if not reads or term.array is None:
            return
        value, totals = total(term.array), dict[Key, float]()
        for cut in reads:
            if (array := cut.call.operands[0].array) is not None:
                key = key_of(cut.call.raw_site)
                totals[key] = totals.get(key, 0.0) + total(array)
        before, earlier = self._numbers.get(key_of(added.raw_site), (value, {}))
        self._numbers[key_of(added.raw_site)] = value, totals

        def is_in_proportion(cut: Cut) -> bool:
            now, then = (each.get(key_of(cut.call.raw_site), math.nan) for each in (totals, earlier))
            return math.isclose(now * before, then * value, rel_tol=1e-6)

        # What the loss also uses with its gradient may only have been read to be logged.
        likely = [*filter(is_in_proportion, reads)] or [
            cut for cut in reads if cut.how == "NumPy" or not any(x.reached for x in _sources(cut.call))
        ]
        if before != value and likely:
            yield _report(likely[-1], added, parameters_behind(likely[-1].call), term.array)

    def conclude(self) -> Iterator[Finding]:
        self._numbers.clear()
        return iter(())


def _is_bare_gradient(call: Call | None) -> bool:
    return call is not None and call.phase == "backward" and not call.results[0].requires_grad


def _is_constant(call: Call) -> bool:
    return not any(each.requires_grad for each in call.operands)


def _sources(call: Call) -> list[Datum]:
    """The values in the graph that its operands are, or were taken from."""
    behind = upstream(call.operands, lambda each: not each.results[0].requires_grad)
    return [each for each in behind if each.requires_grad]


def parameters_behind(call: Call) -> list[Datum]:
    """Those that are being trained."""
    trained = held()
    leaves = [each for each in upstream(_sources(call)) if each.role == "parameter" and each.requires_grad]
    return [each for each in leaves if each.reached or id(each.tensor) in trained]


def _cancels(term: Datum) -> bool:
    """Whether it takes a differentiated term's value out again, as `soft + (hard - soft).detach()` does."""
    parts = upstream([term], lambda call: call.name in ("add", "sub", "neg", "mul", "detach"))
    return any(each.reached and math.prod(each.shape) == 1 for each in parts)


def _serves_elsewhere(call: Call, term: Datum) -> bool:
    """Whether what was cut off is a target or a weight, in another term that does have a gradient."""
    return any(
        each.results and each.results[0].reached and term not in each.operands
        for each in downstream(call.results, _is_constant)
    )


class _Suspect(NamedTuple):
    finding: Finding
    parameters: weakref.WeakValueDictionary[int, Any]
    due: int
    least: int
    """Counts of backward passes: at which it is reported, and from which the end of the run reports it."""
    sums: dict[int, float]
    """Of each parameter's values, where no step can change them."""

    def is_kept_by_hand(self) -> bool:
        """As a codebook is that follows a moving average."""
        return any(abs(now - self.sums.get(ident, now)) > 0 for ident, now in _sums(self.parameters).items())


def _sums(parameters: Mapping[int, Any]) -> dict[int, float]:
    arrays = {ident: getattr(each._data, "array", None) for ident, each in parameters.items()}
    return {ident: total(array) for ident, array in arrays.items() if array is not None}


class Starved(Check):
    """A parameter that an optimizer holds and that never gets a gradient.

    An expert may wait for its turn, and a layer be frozen for a warm-up, so the verdict waits too.
    """

    def __init__(self) -> None:
        self._fed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._suspects: list[_Suspect] = []
        self._passes = 0

    def is_waiting(self) -> bool:
        return bool(self._suspects)

    def on_pass(self, plan: Any) -> Iterator[Finding] | None:
        self._passes += 1
        return self._review(plan) if self._suspects else None

    def _review(self, plan: Any) -> Iterator[Finding]:
        for suspect in list(self._suspects):
            members = list(suspect.parameters.values())
            fed = [each for each in members if each in plan.slots or not each._tracked]
            if fed:
                self._fed.update({id(each): each for each in fed})
                self._suspects.remove(suspect)
            elif self._passes >= suspect.due:
                self._suspects.remove(suspect)
                self._fed.update(suspect.parameters)
                yield suspect.finding

    def conclude(self) -> Iterator[Finding]:
        suspects, self._suspects = self._suspects, []
        self._fed.clear()
        yield from (each.finding for each in suspects if self._passes >= each.least)

    def examine(self, trace: Trace) -> Iterator[Finding]:
        if not trace.passes:
            return
        for suspect in [each for each in self._suspects if each.is_kept_by_hand()]:
            self._suspects.remove(suspect)
            self._fed.update(suspect.parameters)
        flow = Flow(trace)
        flat = bool(forward(trace, *FLAT))
        used: dict[int, Datum] = {}
        for datum in trace.data:
            if datum.role == "parameter" and datum.maker is None and datum.requires_grad:
                if datum.users:
                    used.setdefault(id(datum.tensor), datum)
                if datum.reached and datum.tensor is not None and not (flat and _is_flattened(datum, flow)):
                    self._fed[id(datum.tensor)] = datum.tensor
        waiting = {ident for each in self._suspects for ident in each.parameters}
        for update in trace.updates:
            groups: dict[Any, list[Datum]] = {}
            cuts: dict[Any, Cut | None] = {}
            for change in update.changes:
                ident = id(change.before.tensor)
                datum = used.get(ident, change.before)
                if not datum.requires_grad or ident in self._fed or ident in waiting:
                    continue
                if change.gradient is None or (flat and datum.reached):
                    cut = flow.cause(datum)
                    key = (cut and key_of(cut.call.raw_site), bool(datum.users))
                    groups.setdefault(key, []).append(datum)
                    cuts[key] = cut
            for key, data in groups.items():
                if _is_replaced(data[0]):
                    self._fed.update({id(each.tensor): each.tensor for each in data})
                elif cuts[key] or key[1] or len(data) < len(update.changes):  # or the optimizer is stale
                    self._suspect(data, cuts[key], update)
                    if data[0].reached:  # a gradient that is always 0 is no matter of waiting
                        yield self._suspects.pop().finding

    def _suspect(self, data: list[Datum], cut: Cut | None, update: Update) -> None:
        names, size = naming.parameters(data), counted(sum(math.prod(each.shape) for each in data), "value")
        get = "gets" if len(data) == 1 else "get"
        evidence = [f"the optimizer holds {size} there, and its steps have had no gradient for them"]
        places = [("optimizer stepped at", update.raw_site)]
        if cut is not None:
            first = data[0].users[0].raw_site
            fix = cut.fix + (", or freeze the layers with requires_grad_(False)" if cut.meant else "")
            message = f"{names} {get} no gradient: {cut.how} cuts the only path from the loss"
            places = [("cut at", cut.call.raw_site), ("used at", first), *places]
            found, due, least = (
                finding("cut-gradient", message, fix, places, evidence),
                100 if cut.meant else 20,
                0,
            )
        else:
            ends = [call for call in downstream(data, passes_gradient) if passes_gradient(call)]
            owner = naming.owner_of(data[0].tensor)
            places.insert(0, ("layer made at", getattr(owner, "_made", None)))
            if not getattr(owner, "_built_in", False):
                places.insert(0, ("made at", made_at(data[0].tensor)))
            if ends:
                last = max(ends, key=lambda call: call.index)
                places.insert(0, ("its result is last used at", last.raw_site))
                why, fix = "what is computed there is no part of the loss", "add that result to the loss"
            else:
                why, fix = "the forward pass does not use that", "call the layer in forward(), or remove it"
            found = finding("unused-parameter", f"{names} {get} no gradient: {why}", fix, places, evidence)
            due, least = 500, 4
        alive = weakref.WeakValueDictionary(
            {id(each.tensor): each.tensor for each in data if each.tensor is not None}
        )
        self._suspects.append(_Suspect(found, alive, self._passes + due, self._passes + least, _sums(alive)))


def _is_replaced(datum: Datum) -> bool:
    """Whether the module that used it has put a new parameter in its place."""
    modules = datum.users[0].modules if datum.users else []
    return bool(modules) and isinstance(datum.tensor, Parameter) and not naming.path_to(datum.tensor, modules)


def _is_flattened(datum: Datum, flow: Flow) -> bool:
    cut = None if datum in flow.live else flow.cause(datum)
    return cut is not None and cut.call.name in FLAT
