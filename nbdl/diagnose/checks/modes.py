"""Training in eval mode, evaluating in train mode, and evaluating with gradients on."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nbdl.base.sites import RawSite
from nbdl.base.wording import counted
from nbdl.core.tensors import Tensor
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, finding, forward, held, is_data, loss_function, made_by
from nbdl.diagnose.cutting import way_out
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import Key, key_of
from nbdl.diagnose.trace import Call, Datum, Trace, downstream
from nbdl.nn.modules.batchnorm import _BatchNorm

LEAST_PREDICTIONS = 8
LEAST_GRAPHS = 4
MOST_GRAPHS = 4096


def _minds_mode(module: Any) -> bool:
    if isinstance(module, _BatchNorm):
        return bool(module.track_running_stats)
    rate = vars(module).get("p" if "Dropout" in type(module).__name__ else "dropout")
    return isinstance(rate, float) and rate > 0


def _outermost(call: Call) -> tuple[Any, RawSite | None]:
    scope = call.scope
    while scope is not None and scope[0] is not None:
        scope = scope[0]
    return (None, None) if scope is None else (scope[1](), scope[2])


class TrainingInEval(Check):
    """Freezing a part, or the batch norms of a model that is in train mode, is not this."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        stepped = {id(c.before.tensor) for update in trace.updates for c in update.changes if c.gradient}
        calls = [call for call in forward(trace) if call.scope and call.results and call.results[0].reached]
        for model, called in dict(map(_outermost, calls)).items() if stepped else ():
            if model is None or model.training or any(each.training for each in model.modules()):
                continue
            layers = [each for each in model.modules() if _minds_mode(each)]
            parameters = list(model.parameters())
            if layers and parameters and all(id(each) in stepped for each in parameters):
                name = naming.name_of(model)
                kinds = ", ".join(dict.fromkeys(type(each).__name__ for each in layers))
                yield finding(
                    "wrong-mode",
                    f"{name} is trained in eval mode",
                    f"call {name}.train() before training, and again after each evaluation",
                    [("put in eval mode at", model._mode_at), ("called at", called)],
                    [f"that switches off {counted(len(layers), 'layer')}: {kinds}"],
                )


class EvaluatingInTrain(Check):
    """Targets, samples and repeated draws are also made under `no_grad()` in train mode. A score is not."""

    def __init__(self) -> None:
        self._drawing: set[Key] = set()
        """The lines that give a model the same input again, as Monte Carlo dropout does."""
        self._trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for slot in (slot for each in trace.passes for slot in each.leaves):
            if slot.datum and (leaf := slot.datum.tensor) is not None:
                self._trained[id(leaf)] = leaf
        random: dict[Key, list[Call]] = {}
        inputs: dict[Any, tuple[Key, Datum | None]] = {}
        for call in forward(trace):
            if call.scope is None:
                continue
            scope = call.scope
            while scope[0] is not None:
                scope = scope[0]
            given = next((each for each in call.operands if each.role != "parameter"), None)
            inputs.setdefault(id(scope), (key_of(scope[2]), given))
            innermost = call.scope[1]()
            if call.name == "dropout" or (call.name == "moments" and _minds_mode(innermost)):
                random.setdefault(key_of(scope[2]), []).append(call)
        pairs = Counter((key, given and _whole(given)) for key, given in inputs.values())
        self._drawing |= {key for (key, _), count in pairs.items() if count > 1}
        for key, calls in random.items():
            model, called = _outermost(calls[0])
            if key in self._drawing or model is None:
                continue
            unruly = [call for call in calls if call.name == "dropout" and not call.modules[-1].training]
            if not model.training and not unruly:
                continue
            starts = [
                each for call in calls for each in (call.results if call.name == "dropout" else call.operands)
            ]
            later = list(downstream(starts))
            if any(each.reached for call in later for each in call.results):
                continue
            # A loss that has a graph may be differentiated in the next cell.
            if any(each.requires_grad and not each.shape for call in later for each in call.results):
                continue
            scores = (call for call in later if not call.scope or loss_function(call))
            score = next((call for call in scores if _is_score(call)), None)
            known = held() if score else set()
            if score is None or not any(id(p) in known or id(p) in self._trained for p in model.parameters()):
                continue
            if not model.training:
                yield finding(
                    "wrong-mode",
                    f"{naming.layer_of(unruly[0])} is in eval mode, and its dropout is still on",
                    "pass training=self.training to the function, or use nn.Dropout",
                    [("dropout at", unruly[0].raw_site), ("scored at", score.raw_site)],
                )
            else:
                name = naming.name_of(model)
                layers = dict.fromkeys(naming.layer_of(call) for call in calls[:8])
                yield finding(
                    "wrong-mode",
                    f"{name} is evaluated in train mode",
                    f"call {name}.eval() first, and {name}.train() afterwards",
                    [("called at", called), ("scored at", score.raw_site)],
                    [f"dropout is on, or batch statistics are used and stored, in {', '.join(layers)}"],
                )


def _whole(datum: Datum) -> Any:
    """Equal for the same part of the same tensor."""
    views = []
    while (maker := datum.maker) is not None and maker.name in ("slice", "reshape"):
        views.append(repr(maker.settings))
        datum = maker.operands[0]
    return datum, *views


def _is_score(call: Call) -> bool:
    if call.name == "read":  # predicted classes, on their way to NumPy
        given = call.operands[0]
        return (
            way_out(call) != "" and made_by(given) == "argmax" and math.prod(given.shape) >= LEAST_PREDICTIONS
        )
    if call.results and call.results[0].requires_grad:
        return False
    compares = call.name in ("eq", "sub") and call.operands[0].shape == call.operands[1].shape
    return (compares or bool(loss_function(call))) and any(map(is_data, call.operands))


@dataclass
class _Graphs:
    """The results of the calls from one line since the last backward pass."""

    site: RawSite | None
    name: str
    nodes: list[weakref.ref[Any]] = field(default_factory=list)
    most: int = 0
    """How many were alive at once."""
    next_count: int = LEAST_GRAPHS
    kept_at: RawSite | None = None


class KeptGraphs(Check):
    """A recurrent loop keeps its graphs too, so the verdict waits until they are dropped or passed over."""

    def __init__(self) -> None:
        self._lines: dict[Key, _Graphs] = {}
        self._rollouts: set[Key] = set()
        """The lines whose kept graphs have been differentiated. The last episode may just be cut short."""

    def on_repeat(self, module: Any, site: RawSite | None, result: Any) -> None:
        while isinstance(result, tuple | list | dict) and result:
            result = next(iter(result.values() if isinstance(result, dict) else result))
        if not isinstance(result, Tensor) or result._node is None:
            return
        graphs = self._lines.get(key_of(site)) or self._lines.setdefault(key_of(site), _Graphs(site, ""))
        if len(graphs.nodes) < MOST_GRAPHS:
            graphs.nodes.append(weakref.ref(result._node))
        if len(graphs.nodes) >= graphs.next_count:
            graphs.nodes = [each for each in graphs.nodes if each() is not None]
            graphs.most = max(graphs.most, len(graphs.nodes))
            graphs.next_count = max(LEAST_GRAPHS, len(graphs.nodes) * 5 // 4)
            if graphs.most >= LEAST_GRAPHS and not graphs.name:
                graphs.name = naming.name_of(module)

    def is_waiting(self) -> bool:
        return bool(self._lines)

    def on_pass(self, plan: Any) -> Iterator[Finding] | None:
        return self._judge(plan.slots) if self._lines else None

    def examine(self, trace: Trace) -> Iterator[Finding]:
        """Find the op that joins the graphs of two calls, as `total += loss` does."""
        for key, graphs in self._lines.items():
            calls: dict[Datum, int] = {}
            for call in forward(trace) if graphs.most >= LEAST_GRAPHS and not graphs.kept_at else ():
                scope = call.scope
                while scope is not None and scope[0] is not None:
                    scope = scope[0]
                inside = {id(scope)} if scope is not None and key_of(scope[2]) == key else set()
                sources = inside or {calls[each] for each in call.operands if each in calls}
                if len(sources) > 1:
                    graphs.kept_at = call.raw_site
                    break
                calls.update({each: one for each in call.results if each.requires_grad for one in sources})
        return iter(())

    def conclude(self) -> Iterator[Finding]:
        yield from self._judge({}, final=True)
        self._rollouts.clear()

    def _judge(self, visited: Any, final: bool = False) -> Iterator[Finding]:
        lines, self._lines = self._lines, {}
        for key, graphs in lines.items():
            nodes = [node for each in graphs.nodes if (node := each()) is not None]
            if graphs.most < LEAST_GRAPHS or key in self._rollouts:
                continue
            if any(node in visited or node.spent for node in nodes):
                self._rollouts.add(key)
                continue
            if nodes and not final:  # a later pass may be theirs
                self._lines[key] = graphs
                continue
            yield finding(
                "kept-graphs",
                f"the results of {graphs.name} are kept with their graphs, and never differentiated",
                "evaluate inside `with nbdl.no_grad():`, or keep only .item() or .detach() of each result",
                [("kept at", graphs.kept_at), ("called with gradients on at", graphs.site)],
                [f"at least {graphs.most} graphs were alive at once, each with its activations"],
            )
