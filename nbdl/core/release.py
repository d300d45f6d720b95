"""When a node that has been differentiated lets go of the arrays that it saved.

`backward()` only marks nodes as spent, so that a second pass over a shared graph works. A spent node is
released once no sound program can want it: when a leaf upstream of it is written, as by an optimizer's
step, or when a pass whose root was built later does not visit it.

If the root is still alive some passes later, as after `losses.append(loss)`, the graph behind it goes too.
"""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from nbdl.base.context import Context, local
from nbdl.base.sites import RawSite
from nbdl.core.node import Cut, Node, Storage, tick
from nbdl.core.tensors import Tensor

_Nodes = list["weakref.ref[Node]"]
_Pass = tuple[tuple[int, RawSite | None], _Nodes, Any, dict[int, _Nodes] | None]
"""The mark on its nodes, those nodes, and its leaves' storages. Dropping a loss still frees its graph.

Once some leaves have been written, the storages are a set of the others, and the last member has the users
of each node and storage by its `id`. So a loop that writes one parameter at a time walks the graph once.
"""

_PATIENCE = 8
"""Passes. A loop that keeps no loss has dropped it by then, and so pays nothing for pruning."""
_shared: weakref.WeakValueDictionary[str, Cut] = weakref.WeakValueDictionary()


def after_backward(
    context: Context, nodes: Sequence[Node], leaves: Collection[Tensor], retain: bool, site: RawSite | None
) -> None:
    """Note a pass over `nodes`."""
    mark = None if retain else (tick(), site)
    references, storages = [], []
    for node in nodes:
        node.spent = mark
        references.append(weakref.ref(node))
    spent = context.spent
    if spent and nodes:
        # Passes are in order of time, so those that ended before this graph was built come first.
        older = bisect.bisect(spent, max(node.time for node in nodes), key=lambda old: old[0][0])
        for old in spent[:older]:
            _retire(context, old)
        del spent[:older]
        if len(spent).bit_count() == 1:  # now and then, drop those whose nodes are gone or were spent again
            spent[:] = [
                old for old in spent if any((n := ref()) is not None and n.spent is old[0] for ref in old[1])
            ]
    if mark is not None:
        for leaf in leaves:
            leaf._storage.spent = True
            storages.append(leaf._storage)
        context.spent.append((mark, references, storages, None))


def at_once(context: Context, nodes: Sequence[Node]) -> None:
    """Release the pass that has just gone over `nodes`, unless it retained its graph."""
    if nodes and context.spent and context.spent[-1][0] is nodes[0].spent:
        _release(context.spent[-1])


class Unwatched(Storage):
    """That of a leaf's `data`. A write to it overwrites no saved tensor, but is a step all the same."""

    __slots__ = ("_written_at", "behind")

    def __init__(self, behind: Storage) -> None:
        self.behind: Storage = behind
        self._written_at: RawSite | None = None
        self.written, self.spent = 0, False

    @property
    def written_at(self) -> RawSite | None:
        return self._written_at

    @written_at.setter
    def written_at(self, site: RawSite | None) -> None:
        self._written_at = site
        note_quiet_write(self.behind)


def note_quiet_write(storage: Storage) -> None:
    """The next pass releases what depended on it, so that a loop over parameters pays once."""
    if storage.spent:
        storage.spent = False
        local.context.wrote_quietly = True


def after_write(context: Context, written: Collection[Storage] = ()) -> None:
    quietly, context.wrote_quietly = context.wrote_quietly, False
    waiting = []
    for old in context.spent:
        mark, references, storages, users = old
        if users is None:
            for storage in storages:
                if storage.spent and storage.written < mark[0]:
                    break
            else:
                _retire(context, old)
                continue
            old = mark, references, set(storages), _users(references)
        unwritten = old[2]
        suspects = unwritten if quietly or users is None else unwritten.intersection(written)
        changed = [each for each in suspects if not each.spent or each.written > mark[0]]
        unwritten.difference_update(changed)
        if unwritten:
            _release_downstream(old, changed)
            waiting.append(old)
        else:
            _retire(context, old)
    context.spent = waiting


def _retire(context: Context, old: _Pass) -> None:
    _release(old)
    roots = context.released
    roots += old[1][:1]
    if len(roots) > _PATIENCE and (root := roots.pop(0)()) is not None:
        _prune(root)


def _prune(root: Node) -> None:
    """Cut the edges of the released nodes upstream. No pass can follow them: it raises there first."""
    released, leaves = _survey(root)
    cut = Cut()
    cut.leaves = leaves
    for node in released:
        node.edges, node.storages, node.scope = cut, cut, None
        if hasattr(node.form, "is_custom"):
            vars(node.form).update(ctx=None, origins=())
    # Leaves that only this graph held are gone by now, and those left are the same step after step.
    last = _shared.setdefault("last", cut)
    _shared["last"] = cut = last if set(last.leaves) == set(leaves) else cut
    for node in released:
        node.edges = node.storages = cut


def _survey(root: Node) -> tuple[list[Node], weakref.WeakValueDictionary[int, Any]]:
    """The released nodes and the leaves upstream of `root`."""
    leaves: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
    nodes, seen = [root], {root}
    for node in nodes:
        if isinstance(node.edges, Cut):
            leaves.update(node.edges.leaves)
        for edge in node.edges:
            if isinstance(edge, Tensor):
                leaves[id(edge)] = edge
            elif edge is not None and edge not in seen:
                seen.add(edge)
                nodes.append(edge)
    return [node for node in nodes if node.saved is None], leaves


def _release(old: _Pass) -> None:
    mark, references, _, _ = old
    for ref in references:
        node = ref()
        if node is not None and node.spent is mark and node.saved:
            node.saved = node.inputs = None


def _users(references: _Nodes) -> dict[int, _Nodes]:
    users: dict[int, _Nodes] = {}
    for ref in references:
        for edge in getattr(ref(), "edges", ()):
            users.setdefault(id(edge._storage if isinstance(edge, Tensor) else edge), []).append(ref)
    return users


def _release_downstream(old: _Pass, changed: Sequence[Storage]) -> None:
    """Release the nodes that depend on these leaves, and that no earlier write has reached."""
    users: Any = old[3]
    stale = [ref for storage in changed for ref in users.pop(id(storage), ())]
    for ref in stale:
        if (node := ref()) is not None:
            stale += users.pop(id(node), ())
    _release((old[0], stale, (), None))
