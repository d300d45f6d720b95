"""Errors of a backward pass, whose cause is in the forward pass or in the step before."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from nbdl.base.account import Account, users_frames
from nbdl.base.context import local
from nbdl.base.dtypes import FLOATS
from nbdl.base.scopes import Scope, modules_of
from nbdl.base.sites import RawSite, Site, resolve
from nbdl.core.causes import source
from nbdl.core.causes.calls import Call
from nbdl.core.node import Node, Storage
from nbdl.core.tensors import Tensor

_ASSUMED = "backward needs every step from a parameter to this tensor to be in the graph, but"
_LEFT = {
    "detach": ("a tensor was detached, or copied by tensor(...)", "detached at", "use that tensor as it is"),
    "data": ("a tensor's .data was used", "detached at", "remove .data"),
    "frozen": ("the parameters are frozen", "frozen at", "call requires_grad_() on those that should learn"),
    "numpy": (
        "its numbers came through NumPy, which keeps no graph",
        "made from NumPy at",
        "compute on tensors all the way",
    ),
    "numbers": (
        "it was made from plain numbers, which keep no graph",
        "made at",
        "join tensors with stack() and not tensor(), and give new weights requires_grad=True",
    ),
}


def _statements(site: RawSite | None, scope: Scope | None) -> list[source.Statement]:
    """Those of the module calls around an op, and then its own."""
    sites = dict.fromkeys([*(called for _, called in modules_of(scope)), site])
    return [found for each in sites if (found := source.statement_at(each)) is not None]


def no_graph(account: Account, call: Call, tensor: Tensor) -> None:
    what: Any
    origin = getattr(tensor, "_cut", None) or getattr(tensor._data, "origin", None)
    what, site, scope = origin or (None, None, None)
    if what in _LEFT:
        why, label, fix = _LEFT[what]
        if what == "numbers" and any(".item()" in each.text for each in _statements(site, None)):
            fix = "keep the tensor, and use item() only for printing"
    elif not getattr(what, "cuts", False):
        why, label = "nothing that it was computed from requires a gradient", "computed at"
        fix = "make the weights with requires_grad=True, or as nn.Parameter"
    elif what.tracked:
        dtype = what.results[0][2]
        why = f"{what.op.name} has no gradient" if dtype.kind in FLOATS else f"{what.op.name} gave {dtype}"
        why += "" if dtype.kind in FLOATS else " values, which have no gradient"
        label, fix = "gradient lost at", "compute the loss from the values before that op"
    else:
        why, label = f"gradients were off when {what.op.name} ran", "computed without gradients at"
        account.evidence.append(f"{_ASSUMED} {why}")
        account.blame(label, site)
        account.sharpen(_gradients_back_on(account, _statements(site, scope)))
        return
    account.evidence.append(f"{_ASSUMED} {why}")
    account.blame(label, site)
    account.sharpen(fix)


def _gradients_back_on(account: Account, statements: list[source.Statement]) -> str:
    running = (source.statement_at((frame.f_code, frame.f_lasti)) for frame in users_frames())
    still_off = not local.context.grad_enabled
    for statement in [*reversed(statements), *(filter(None, running) if still_off else ())]:
        if (switch := source.gradients_off_around(statement)) is not None:
            account.blame("gradients turned off at", switch)
            replaced = source.stored_by(statement.node) & source.loaded_by(statement.node)
            if replaced and ".grad" in statement.text:
                return f"update in place, with `{min(replaced)} -= ...`, so that it stays a parameter"
            return "move that line out of the block that turns gradients off"
    if still_off:
        return "gradients are still off, so call set_grad_enabled(True)"
    return "run the forward pass outside no_grad()"


def _nodes_from(roots: list[Any], past_spent: bool) -> list[Node]:
    nodes = [root for root in roots if root is not None]
    seen = set(nodes)
    for node in nodes:
        for edge in node.edges if past_spent or node.spent is None else ():
            if edge.__class__ is Node and edge not in seen:
                seen.add(edge)
                nodes.append(edge)
    return nodes


def spent(account: Account, call: Call, released: Node) -> None:
    nodes = _nodes_from([each.tensor._node for each in call.operands if each.tensor is not None], False)
    fresh = [node for node in nodes if node.spent is None]
    crossings = (
        (node, edge)
        for node in fresh
        for edge in node.edges
        if edge.__class__ is Node and edge.spent is not None and released in _nodes_from([edge], True)
    )
    user, old = next(crossings, (None, None))
    if user is None or old is None or old.spent is None:
        if not fresh:
            account.sharpen("this loss has been differentiated already, so compute it again after each step")
        return
    # The op that took the state out of the last graph, such as a slice, may never have been differentiated.
    while user.time < old.spent[0] and (later := [node for node in fresh if user in node.edges]):
        user = later[0]
    carry = _carry(old, user)
    if carry is not None:
        site, name = carry
        account.evidence.append(f"`{name}` still holds the graph of the step before")
        account.blame("carried to the next step at", site)
        account.sharpen(_detaching(name, old))
    else:
        account.evidence.append(f"this step uses a result of {old.form.op.name} from before the last one")
        account.blame("computed in an earlier step at", old.site)
        account.sharpen("compute it again in every step, or detach() it if it needs no gradient")
    if all(site != resolve(user.site) for _, site in account.places):
        account.mention("used again at", user.site)


def _detaching(name: str, old: Node) -> str:
    if any(type(module).__name__.startswith("LSTM") for module, _ in modules_of(old.scope)):
        return f"detach both parts of the state, as in `{name} = [part.detach() for part in {name}]`"
    return f"start each step with `{name} = {name}.detach()`"


def _carry(old: Node, user: Node) -> tuple[Site, str] | None:
    wanted = {name for each in _statements(user.site, user.scope) for name in source.loaded_by(each.node)}
    found = [carry for each in _statements(old.site, old.scope) if (carry := source.carrying(each, wanted))]
    return next(chain((carry for carry in found if carry[1] in wanted), _in_loops(), found), None)


def _in_loops() -> Iterator[tuple[Site, str]]:
    """Variables that hold a graph, and that a loop which is running now carries from round to round."""
    for frame in users_frames():
        statement = source.statement_at((frame.f_code, frame.f_lasti))
        for site, name in source.carried_around(statement) if statement else ():
            held = frame.f_locals.get(name)
            parts = held if isinstance(held, tuple | list) else [held]
            if any(isinstance(part, Tensor) and part._node and part._node.spent is None for part in parts):
                yield site, name


def overwritten(account: Account, call: Call, storage: Storage) -> None:
    statement = source.statement_at(storage.written_at)
    if statement is not None and ".step(" in statement.text:
        account.sharpen(
            "the optimizer changed it, so step after this backward, or run the forward pass again"
        )
    elif statement is not None and (advice := source.without_writing(statement)):
        account.sharpen(advice)
    elif resolve(storage.written_at) is not None:
        account.sharpen("if that line calls a layer made with inplace=True, remove the argument")
