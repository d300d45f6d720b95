"""Laying out a backward pass: which nodes run, and where each gradient goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core.node import Cut, Node, Storage
from nbdl.core.tensors import Tensor
from nbdl.core.values import Form, Value

Steps = tuple[Any, ...]
"""The roots' slots. Then for each node that runs: its slot, its form and the slots of its inputs.

It says all that a pass does, and is equal for passes that do the same. An input without a gradient has no
entry, and one whose gradient is not wanted has None.
"""


def check_intact(node: Node, values: Sequence[Value] | None, storages: Sequence[Storage]) -> None:
    """Raise unless the node still has these saved values, as they were."""
    name = node.form.op.name
    if values is None:
        raise error(
            RuntimeError,
            f"Trying to backward through the graph a second time: {name} has let go of the values it saved, "
            "because an optimizer has stepped or a newer graph has been differentiated since",
            "detach() state carried from one step to the next, or pass retain_graph=True the first time",
            [(f"{name} ran at", node.site), ("first differentiated at", node.spent and node.spent[1])],
            clue=("spent", node),
        )
    for value, storage in zip(values, storages, strict=True):
        if storage.written > node.time:
            raise error(
                RuntimeError,
                "one of the variables needed for gradient computation has been modified by an inplace "
                f"operation: {name} saved a tensor of shape {value.shape}",
                "write to a clone(), or use the op that makes a new tensor",
                [("saved at", node.site)],
                causes=[("overwritten at", storage.written_at), ("saved at", node.site)],
                clue=("overwritten", storage),
            )


def _may_lead(node: Any, wanted: Collection[Any]) -> bool:
    """Whether a node that has lost its edges could have had a path to one of `wanted`."""
    return any(
        each.time < node.time if each.__class__ is Node else id(each) in node.edges.leaves for each in wanted
    )


def _unwanted(roots: Sequence[Any], wanted: Collection[Any]) -> tuple[list[Any], set[Node]]:
    """The edges that lead to none of `wanted`, and the wanted nodes that lead to no other."""
    edges, seen = list(dict.fromkeys(roots)), {None, *roots}
    for edge in edges:
        for further in edge.edges if edge.__class__ is Node else ():
            if further not in seen:
                seen.add(further)
                edges.append(further)
    useful = set(wanted)
    ends: set[Node] = set()
    for node in sorted((edge for edge in edges if edge.__class__ is Node), key=lambda node: node.time):
        leads = _may_lead(node, wanted) if isinstance(node.edges, Cut) else not useful.isdisjoint(node.edges)
        (useful if leads else ends).add(node)
    return [edge for edge in edges if edge not in useful], ends


class Plan:
    """Each node and leaf that is reached has a slot for its gradient, which is its position in `owners`."""

    __slots__ = (
        "exposed",
        "hooked",
        "later",
        "leaves",
        "nodes",
        "owners",
        "retaining",
        "saved",
        "slots",
        "steps",
    )

    def __init__(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor] | None) -> None:
        """With `inputs`, only gradients on a path to them are computed. Views come refreshed."""
        roots = []
        for output in outputs:
            roots.append(output._node or output)
        slots: dict[Any, Any] = {}
        ends: Collection[Node] = ()
        if inputs is not None:
            unwanted, ends = _unwanted(roots, [each._node or each for each in inputs])
            slots = dict.fromkeys(unwanted)
        self.slots = slots
        self.owners: list[Any] = []
        self.nodes: list[Node] = []
        """Those that run."""
        self.leaves: list[Tensor] = []
        self.saved: list[Value] = []
        self.exposed: tuple[Value, ...] = ()
        """The saved values that NumPy code can reach."""
        self.hooked = self.retaining = False
        self.later: Any = None
        owners, steps, waiting = self.owners, [], []
        edges: Sequence[Any] = roots
        while True:
            for edge in edges:
                if edge is None:
                    continue
                if edge not in slots:
                    slots[edge] = len(owners)
                    owners.append(edge)
                    if edge._hooks:
                        self.hooked = True
                    if edge.__class__ is Node:
                        waiting.append(edge)
                    elif edge._tracked:  # unless it has been frozen since the forward pass
                        self.leaves.append(edge)
                steps.append(slots[edge])
            if not waiting:
                break
            node, edges = waiting.pop(), ()
            if node.retained is not None:
                self.retaining = True
            if node in ends:
                continue
            saved, edges = node.saved, node.edges
            if saved is None:
                check_intact(node, None, ())
            for storage in node.storages:
                if storage.written > node.time or storage.exports:
                    check_intact(node, saved, node.storages)
                    self.exposed += tuple(
                        v for v, its in zip(saved, node.storages, strict=True) if its is storage
                    )
            if node.later is not None:
                self.later = node.later
            self.saved += saved
            self.nodes.append(node)
            steps.append(slots[node])
            steps.append(node.form)
        self.steps: Steps = tuple(steps)


def in_order(steps: Steps, roots: int) -> Iterator[tuple[int, Form | None, list[int | None], slice]]:
    """Each slot after all that add to it: with its form, its inputs' slots and its saved values' places."""
    rows: dict[int, tuple[Form, list[int | None], slice]] = {}
    items, start = iter(steps[roots:]), 0
    for slot in items:
        form = next(items)
        targets = [next(items) if tracked else None for tracked in form.tracked]
        rows[slot] = form, targets, slice(start, start := start + len(form.recipe.picks))
    waiting = Counter(target for _, targets, _ in rows.values() for target in targets)
    ready = [slot for slot in dict.fromkeys(steps[:roots]) if slot is not None and not waiting[slot]]
    while ready:
        slot = ready.pop()
        form, targets, saved = rows.get(slot) or (None, [], slice(0))
        yield slot, form, targets, saved
        for target in targets:
            waiting[target] -= 1
            if target is not None and not waiting[target]:
                ready.append(target)
