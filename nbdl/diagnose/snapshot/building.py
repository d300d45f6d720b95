"""From the ops of a trace to a graph."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.diagnose.graph import Failure, Graph, Layer, Node
from nbdl.diagnose.journal import Key, key_of
from nbdl.diagnose.names import assigned_to
from nbdl.diagnose.snapshot.choosing import outermost, preparations, with_sources_of
from nbdl.diagnose.snapshot.folding import Part, fold
from nbdl.diagnose.snapshot.labels import Labels, dtype_name, is_data, origin_of
from nbdl.diagnose.trace import Call, Datum
from nbdl.nn import Module

MOST_PREPARING = 32
"""Ops that are kept of the making of one input. Collating a batch takes more, and says nothing."""
MOST_PREPARED = 8
"""Inputs whose making is kept at all."""
LONGEST_SETTINGS = 300

Place = tuple[Key, int, str]
"""An op by its site, its innermost module's `id()` and its name, which the compiler knows it by too."""


def place_of(site: RawSite | None, scope: Scope | None, name: str) -> Place:
    return key_of(site), id(scope[1]()) if scope else 0, name


class Built:
    """The graph of some ops, and the values that its nodes stand for. It is valid while their trace is."""

    def __init__(
        self,
        calls: Sequence[Call],
        root: Datum | None,
        variables: Mapping[str, object],
        failure: str | None = None,
    ) -> None:
        """`failure` is the message of the error that the last of the calls raised, if it did."""
        self._labels = labels = Labels(variables)
        self.graph = Graph(nodes=[], groups=[], layers=[], sources=labels.sources, root=None, failure=None)
        self.data: list[Datum | None] = []
        """For each node."""
        self.places: dict[Place, list[int]] = {}
        self.tensors: dict[int, int] = {}
        """The node of each parameter and buffer, by the tensor's `id()`."""
        self.modules: set[int] = set()
        """Those that were called, by `id()`."""
        self._nodes = self.graph["nodes"]
        self._positions: dict[Datum, int] = {}
        self._top = Part()
        self._parts: dict[int, Part] = {}
        """By the `id()` of a scope."""
        self._expressions: dict[int, tuple[RawSite | None, list[int]]] = {}
        """The site and the ops of each call of a function or a module."""

        self._add_calls(calls, root)
        if failure is not None:
            self.graph["failure"] = Failure(node=len(self._nodes) - 1, message=failure)
        if root is not None:
            if root not in self._positions:
                self._positions[root] = self._leaf(root, labels.of_tensor(root))
            self.graph["root"] = self._positions[root]
            self._add_unused()
        self._name_results()
        self._list_layers()
        fold(self.graph, self._top)

    def _add_calls(self, calls: Sequence[Call], root: Datum | None) -> None:
        preparing = preparations(calls, root)
        # What a function does to its own argument, as a loss to its labels, belongs in its box.
        drawn = {(id(call.scope), key_of(call.raw_site)) for call in calls if call not in preparing}
        preparing = {call for call in preparing if (id(call.scope), key_of(call.raw_site)) not in drawn}
        calls = [call for call in calls if call not in preparing]
        taken = {each for call in calls for each in call.operands if each.maker in preparing}
        few = sum(bool(each.maker and each.maker.operands) for each in taken) <= MOST_PREPARED
        before, start = None, 0
        for ops in _functions(calls):
            model = outermost(ops[0].scope)
            if taken and (before is None or model is None or model is not outermost(before.scope)):
                # What a model takes comes before all of its ops, which have to be neighbours.
                self._add_prepared(_within(calls, start, model) or ops, before, taken, few)
            part = self._part(ops[0].scope)
            name = self._labels.of_function(ops)
            if len(ops) > 1:
                outer, part = part, Part("function", name, called=self._labels.source(ops[0].raw_site))
                outer.children.append(part)
                name = ""
            positions = []
            for call in ops:
                positions.append(self._add_call(call, name, part, self._positions, before))
                before = call
            self._note(ops[0], positions)
            start += len(ops)

    def _add_prepared(self, users: Sequence[Call], before: Call | None, taken: set[Datum], few: bool) -> None:
        """The ops that made an input become one closed box. Those that two inputs share are in both."""
        model = outermost(users[0].scope)
        if model is not None and (module := model[1]()) is not None:
            self._labels.of_module(module, model[2])
        for user, earlier in zip(users, [before, *users], strict=False):
            for datum in user.operands:
                if datum not in taken or datum in self._positions or not self._labels.is_input(datum):
                    continue
                name = self._labels.of_tensor(datum, user, earlier)
                calls = with_sources_of([], [datum]) if few else []
                if not 0 < len(calls) <= MOST_PREPARING or calls[-1].name == "tensor":
                    self._positions[datum] = self._leaf(datum, name)
                    continue
                part = Part("data", name or "input", called=self._labels.source(calls[-1].raw_site))
                self._top.children.append(part)
                positions: dict[Datum, int] = {}
                for call in calls:
                    self._add_call(call, "", part, positions, None)
                self._positions[datum] = positions[datum]

    def _add_call(
        self, call: Call, name: str, part: Part, positions: dict[Datum, int], before: Call | None
    ) -> int:
        inputs: dict[int, None] = {}
        for each in call.operands:
            if each not in positions and is_data(each):
                positions[each] = self._leaf(each, self._labels.of_tensor(each, call, before), call.scope)
                # Such as the positions that a loss over pixels counts out for itself.
                if part.role == "function" and key_of(origin_of(each)) == key_of(call.raw_site):
                    part.children.append(positions[each])
            if each in positions:
                inputs[positions[each]] = None
        result = max(call.results, key=lambda each: (each.reached, bool(each.users)), default=None)
        position = self._add("op", name or call.name, result, list(inputs), call.raw_site)
        positions.update(dict.fromkeys(call.results, position))
        part.children.append(position)
        self.places.setdefault(place_of(call.raw_site, call.scope, call.name), []).append(position)
        return position

    def _note(self, first: Call, positions: list[int]) -> None:
        """These ops belong to their own expression, and to the call of each module around it."""
        scope, site, key = first.scope, first.raw_site, id(first)
        while True:
            # Inside one of nbdl's own modules, everything has the site of that module's call.
            if scope is None or scope[3] is None:
                self._expressions.setdefault(key, (site, []))[1].extend(positions)
            if scope is None:
                return
            site, key = scope[2], id(scope)
            scope = scope[0]

    def _add(self, kind: Any, name: str, value: Any, inputs: list[int], site: RawSite | None) -> int:
        """`value` is a datum, a tensor that the step did not touch, or None."""
        node = Node(
            kind=kind,
            name=name,
            variable="",
            shape=[] if value is None else list(value.shape),
            dtype="" if value is None else dtype_name(value.dtype),
            tracked=value is not None and value.requires_grad,
            inputs=inputs,
            group=None,
            source=self._labels.source(site),
        )
        self._nodes.append(node)
        self.data.append(value if isinstance(value, Datum) else None)
        return len(self._nodes) - 1

    def _leaf(self, datum: Datum, name: str, scope: Scope | None = None) -> int:
        """`scope` is that of the first op to take it."""
        tensor = datum.tensor
        if tensor is not None and id(tensor) in self.tensors:
            return self.tensors[id(tensor)]
        owner = self._labels.owner(tensor)
        kind = "parameter" if datum.role == "parameter" else "input" if owner is None else "buffer"
        # A parameter's last write is the optimizer's, which says nothing about it.
        site = origin_of(datum) if kind == "input" else getattr(owner, "_made", None)
        position = self._add(kind, name or kind, datum, [], site)
        if tensor is not None and kind != "input":
            self.tensors[id(tensor)] = position
        # What a module's own code made, such as positions or a mask, is drawn inside that module.
        while kind == "input" and site is not None and scope is not None:
            if getattr(getattr(scope[1](), "forward", None), "__code__", None) is site[0]:
                self._part(scope).children.append(position)
                break
            scope = scope[0]
        return position

    def _part(self, scope: Scope | None) -> Part:
        if scope is None:
            return self._top
        if id(scope) not in self._parts:
            part = parent = self._part(scope[0])
            if (module := scope[1]()) is not None:
                self.modules.add(id(module))
                part = self._module_part(module, scope[2])
                parent.children.append(part)
            self._parts[id(scope)] = part
        return self._parts[id(scope)]

    def _module_part(self, module: Module, called: RawSite | None) -> Part:
        labels, settings = self._labels, str(module.extra_repr())[:LONGEST_SETTINGS]
        lines = labels.source(module._made), labels.source(called)
        return Part("module", labels.of_module(module, called), type(module).__name__, settings, *lines)

    def _add_unused(self) -> None:
        """Parameters that no op took are drawn in their modules, inside the nearest that was called."""
        parts = {part.name: part for part in reversed(self._parts.values())}
        paths = self._labels.paths
        for tensor, owner in self._labels.state.values():
            if not tensor.requires_grad or id(tensor) in self.tensors:
                continue
            name = paths[id(owner)]
            if name not in parts:
                around = (each for each in parts if name.startswith((f"{each}.", f"{each}[")))
                outer = parts.get(max(around, key=len, default=""), self._top)
                parts[name] = self._module_part(owner, None)
                outer.children.append(parts[name])
            self.tensors[id(tensor)] = self._add("parameter", paths[id(tensor)], tensor, [], owner._made)
            parts[name].children.append(self.tensors[id(tensor)])

    def _name_results(self) -> None:
        """The outermost expression has the last word: `logits = model(x)` says more than `out` inside."""
        last_use = {position: i for i, node in enumerate(self._nodes) for position in node["inputs"]}
        last_use[self.graph["root"] or -1] = len(self._nodes)
        turns = Counter[Key]()
        for site, positions in sorted(self._expressions.values(), key=lambda each: len(each[1])):
            turns[key_of(site)] += 1
            if name := assigned_to(site, turns[key_of(site)] - 1):
                leaving = (i for i in reversed(positions) if last_use.get(i, 0) > positions[-1])
                self._nodes[next(leaving, positions[-1])]["variable"] = name

    def _list_layers(self) -> None:
        state = self._labels.state
        owners = {position: state[ident][1] for ident, position in self.tensors.items() if ident in state}
        layers: dict[int, Layer] = {}
        for position, node in enumerate(self._nodes):
            if node["kind"] == "parameter" and node["tracked"]:
                key, name, kind = position, node["name"], "Tensor"
                if (owner := owners.get(position)) is not None:
                    key, name, kind = id(owner), self._labels.paths[id(owner)], type(owner).__name__
                layer = layers.setdefault(key, Layer(name=name, kind=kind, size=0, parameters=[]))
                layer["size"] += math.prod(node["shape"])
                layer["parameters"].append(position)
        self.graph["layers"] = list(layers.values())


def _functions(calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    """The ops of each call of one of nbdl's functions together."""

    def expression(call: Call) -> object:
        in_layer = call.scope is not None and call.scope[3] is not None
        return call if in_layer or not call.results else (id(call.scope), key_of(call.raw_site))

    for _, neighbours in itertools.groupby(calls, expression):
        ops = list(neighbours)
        names, count = [call.name for call in ops], len(ops)
        # A loop around one expression gives the same ops over and over.
        period = next(n for n in range(1, count + 1) if count % n == 0 and names[n:] == names[: count - n])
        yield from (ops[i : i + period] for i in range(0, count, period))


def _within(calls: Sequence[Call], start: int, model: Scope | None) -> Sequence[Call]:
    end = start
    while model is not None and end < len(calls) and outermost(calls[end].scope) is model:
        end += 1
    return calls[start:end]
