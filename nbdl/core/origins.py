"""What a tensor outside the graph remembers of its past, so that an error can point further back.

A tensor in the graph has its node for that. Any other has two marks, which most ops only hand on, so
that they cost no search of the stack and form no chain that could grow:

- `Value.origin`: where the numbers were loaded, or last computed in a way that an error might be about;
- `Tensor._cut`: where a gradient was lost on the way to it.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nbdl.base.context import local
from nbdl.base.dtypes import FLOATS
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, here
from nbdl.ops import Kind, Op, elementwise
from nbdl.ops.spec import INT64

if TYPE_CHECKING:
    from nbdl.core.tensors import Tensor
    from nbdl.core.values import Form, Layout

Origin = tuple[Any, RawSite | None, Scope | None]
"""The op's form, or a word such as "detach" for what is no op; then where it happened."""


def mark(what: str) -> Origin:
    scope = local.context.scope
    return what, (scope and scope[3]) or here(2), scope


def lead_of(op: Op, operands: Sequence[Layout], result: Layout) -> int | None:
    """The operand whose origin is the result's too, or None if the op itself is the origin."""
    if op.is_view or (op is elementwise.cast and result.dtype in (INT64, operands[0].dtype)):
        return 0
    moves = op.kind is Kind.MOVE or op is elementwise.copy
    is_layer = op.kind in (Kind.COMPOSITE, Kind.LIBRARY) and len(operands) > 1
    if not moves and (is_layer or result.dtype.kind not in FLOATS):
        return None
    alike = [i for i, each in enumerate(operands) if each.dtype == result.dtype]
    lead = max(alike, key=lambda i: bool(operands[i].shape), default=None)
    return None if lead is None or (result.shape and not operands[lead].shape) else lead


def hand_on(form: Form, inputs: Sequence[Tensor], out: Tensor, site: RawSite | None, scope: Any) -> None:
    """Mark `out`, a result that got no node."""
    lead = form.lead
    if lead is None:
        out._data.origin = origin = form, site or (scope and scope[3]) or here(3), scope
        if form.cuts or not inputs:
            out._cut = origin if form.cuts else None
            return
    try:
        out._cut = inputs[0]._cut or inputs[-1]._cut
    except AttributeError:
        out._cut = None
    if lead is not None:
        try:
            out._data.origin = inputs[lead]._data.origin
        except AttributeError:
            out._data.origin = None


def taken_from(source: Tensor, made: Tensor) -> Tensor:
    """For a tensor that holds some of another's numbers, although no op made it."""
    made._data.origin = getattr(source._data, "origin", None)
    return made


def entered(how: str, made: Tensor) -> Tensor:
    """For a tensor of numbers that come from outside."""
    made._data.origin = mark(how)
    return made


def cut_off(how: str, source: Tensor, made: Tensor) -> Tensor:
    """For an alias of `source` outside the graph, which may be `source` itself before it leaves."""
    made._cut = mark(how) if source._tracked else getattr(source, "_cut", None)
    if (node := source._node) is not None and not hasattr(node.form, "is_custom"):  # which holds its `ctx`
        made._data.origin = node.form, node.site, node.scope
    return made


def returns_of(function: Any) -> list[RawSite]:
    """Its `return` statements, the last first. Once it has ended, which of them it took is not known."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return []
    ends = [each for each in dis.get_instructions(code) if each.opname in ("RETURN_VALUE", "RETURN_CONST")]
    return [(code, each.offset) for each in reversed(ends)]
