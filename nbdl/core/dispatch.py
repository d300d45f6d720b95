"""The one path that every op takes: run or record it, and give its result an autograd node.

A small model's compiled step spends most of its time here. So whatever can be known from shapes alone comes
from the op's `Form`, and the rest is plain loops over slots, which CPython runs faster than `map` or `zip`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import Context, local
from nbdl.base.sites import RawSite, here
from nbdl.core import escapes, moving, native, placing
from nbdl.core.node import Node, new_node, new_storage
from nbdl.core.origins import hand_on
from nbdl.core.tensors import Tensor, expect_tensor, over, wrap
from nbdl.core.values import FORMS, ROUTINE_FORMS, Form, Value, missing_value, value_of
from nbdl.ops import Op, views
from nbdl.ops.memory import CACHE_LINE

_new = object.__new__
_NEVER_WRITTEN = new_storage()
"""Stands for the storage of a residual, which no tensor can reach."""


def arrays_of(values: Sequence[Value]) -> list[np.ndarray]:
    try:
        return [value.array for value in values]
    except AttributeError:
        raise missing_value(next(value for value in values if not hasattr(value, "array"))) from None


def compute(context: Context, op: Op, arrays: Sequence[Any], attrs: tuple[Any, ...]) -> list[Any]:
    """Run the op's kernel, now."""
    if gpu.cupy is not None and (index := placing.index_for(op, arrays, attrs)) is not None:
        return placing.run(context, op, arrays, attrs, index)
    try:
        result = context.quietly(op.kernel, *arrays, *attrs)
    except Exception as failure:
        escapes.in_kernel(failure, op, arrays)
        raise
    if op.is_view:
        return [result]
    if op.is_routine:
        return own(result, arrays)
    if isinstance(result, tuple | list):
        return [np.asarray(each, order="C") for each in result]
    return [np.asarray(result, order="C")]


def own(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """The results, each in memory of its own. A backward pass hands one array on to many."""
    taken = set(map(id, inputs)) if results else set()
    owned, bases = [], None
    for result in results:
        fresh = result.__class__ is np.ndarray and result.flags.c_contiguous
        owner = result if not fresh or result.base is None else result.base
        # A view will do if its owner is little more than aligned room for it, which no input shares.
        if owner is not result:
            fresh = (
                owner.__class__ is np.ndarray
                and owner.base is None
                and owner.nbytes <= result.nbytes + CACHE_LINE
            )
            if bases is None:
                bases = {id(each.base) for each in inputs}
                taken |= bases
        if not fresh or id(owner) in taken:
            owner = result = np.array(result, order="C")
        taken.add(id(owner))
        owned.append(result)
    return owned


def form_of(op: Op, attrs: tuple[Any, ...], values: Sequence[Value]) -> Form:
    """The form of an op outside autograd."""
    key = [op, attrs, False]
    if not op.is_routine:
        return FORMS[(*key, *[part for value in values for part in (value.layout, False)])]
    for value in values:
        key.append(value.layout)
    return ROUTINE_FORMS[tuple(key)]


def submit(
    context: Context,
    op: Op,
    values: Sequence[Value],
    attrs: tuple[Any, ...],
    site: RawSite | None,
    exposed: Collection[Value],
    written: int,
) -> list[Value]:
    """Run or record an op that changes its first `written` operands. NumPy can reach the `exposed`."""
    recorder, journal = context.recorder, context.journal
    if journal is not None and (recorder is None or journal.detailed):
        journal.writing(values[:written])
    if recorder is None:
        results = [value_of(array) for array in compute(context, op, arrays_of(values), attrs)]
    else:
        results = _record(context, op, values, attrs, site, exposed, written)
    if journal is not None and (recorder is None or journal.detailed):
        journal.submitted(op, attrs, values, results, site, context.scope)
    return results


def _record(
    context: Context,
    op: Op,
    values: Sequence[Value],
    attrs: tuple[Any, ...],
    site: RawSite | None,
    exposed: Collection[Value],
    written: int,
) -> list[Value]:
    recorder, at_once = context.recorder, False
    if exposed and recorder.guards_shared_memory():
        writes = any(value in values[:written] for value in exposed)
        copies = {value: None if writes else recorder.snapshot(value) for value in exposed}
        at_once = None in copies.values()
        values = [copies.get(value) or value for value in values]
    results = recorder.record(form_of(op, attrs, values), values, site, context.scope)
    if at_once:
        recorder.flush()
    return results


def apply(op: Op, inputs: Sequence[Tensor], attrs: tuple[Any, ...] = ()) -> Tensor:
    """The result of an op on tensors whose dtypes already agree."""
    context = local.context
    key = [op, attrs, context.grad_enabled]
    values, edges = [], []
    exposed: tuple[Value, ...] = ()
    try:
        for tensor in inputs:
            if tensor._base is not None:
                refresh(tensor)
            value = tensor._data
            values.append(value)
            key.append(value.layout)
            key.append(tensor._tracked)
            edges.append((tensor._node or tensor) if tensor._tracked else None)
            if tensor._storage.exports:
                exposed += (value,)
    except AttributeError:
        for tensor in inputs:
            expect_tensor(op.name, tensor)
        raise
    try:
        form = FORMS[tuple(key)]
    except placing.Apart as apart:
        return apply(op, _together(op, inputs, apart.positions), attrs)
    recorder, scope, recipe = context.recorder, context.scope, form.recipe
    site = None if recorder is None and recipe is None else (scope and scope[3]) or here(2)

    if recorder is None or (op.is_view and _views_at_once(recorder, op, tensor)):
        results = form.promises()
        given = arrays_of(values)
        arrays = (form.native and native.slot.run(form.op, given, attrs)) or compute(
            context, form.op, given, attrs
        )
        for value in reversed(results):
            value.array = arrays.pop()
    elif exposed:
        results = _record(context, form.op, values, attrs, site, exposed, 0)
    else:
        results = recorder.record(form, values, site, scope)

    out = _new(Tensor)
    out._data = results[0]
    out._grad = out._base = None
    if op.is_view:
        out._storage = tensor._storage
        if recipe is not None or not tensor._tracked:  # a view taken under no_grad is cut off from the graph
            out._base = tensor if tensor._base is None else tensor._base
            out._chain = (*tensor._chain, (op, attrs))
            out._seen = tensor._storage.written
    else:
        out._storage = new_storage()
        if gpu.cupy is not None:
            out._storage.made_at = site or here(2)
    if recipe is None:
        out._node = None
        out._tracked = False
        hand_on(form, inputs, out, site, scope)
        if context.journal is not None and (recorder is None or context.journal.detailed):
            context.journal.applied(form, inputs, results, site, out)
        return out

    out._tracked = True
    out._node = node = new_node(form, edges, site, scope)
    if recorder is not None:
        node.later = recorder.later
    count = len(values)
    for pick in recipe.picks:
        if pick < count:
            node.saved.append(values[pick])
            node.storages.append(inputs[pick]._storage)
        else:
            node.saved.append(results[pick - count])
            node.storages.append(out._storage if pick == count else _NEVER_WRITTEN)
    if op.recompute:
        node.inputs = values, []
        for tensor in inputs:
            node.inputs[1].append(tensor._storage)
    if context.journal is not None and (recorder is None or context.journal.detailed):
        context.journal.applied(form, inputs, results, site, out)
    return out


def row_of(tensor: Tensor, index: int) -> Tensor:
    """`tensor[index]`, for an index from 0 that is in range.

    A dataset does this for every sample. A form for each row would take longer than the training, and push
    the model's forms out of their cache, so there is none unless something has to know of the op.
    """
    context, value, attrs = local.context, tensor._data, ((index,),)
    if tensor._base is not None:
        refresh(tensor)
    array: Any = getattr(value, "array", None)
    known = context.recorder is not None or context.journal is not None
    if known or tensor._tracked or array.__class__ is not np.ndarray:
        return apply(views.slice_, (tensor,), attrs)
    out = over(value_of(array[index, ...]), tensor._storage)
    out._base = tensor if tensor._base is None else tensor._base
    out._chain = (*tensor._chain, (views.slice_, attrs))
    out._seen = tensor._storage.written
    out._cut, out._data.origin = getattr(tensor, "_cut", None), getattr(value, "origin", None)
    return out


def _together(op: Op, inputs: Sequence[Tensor], positions: tuple[int, int]) -> list[Tensor]:
    """A 0-d tensor on the CPU may meet others on a GPU. For its gradient to come back, it is moved there."""
    a, b = (inputs[i] for i in positions)
    for number, other in ((a, b), (b, a)):
        whole = number if number._base is None else number._base  # a number stays one when it is expanded
        if number.is_cpu and not (number.ndim and whole.ndim):
            return [moving.move(each, other.device) if each is number else each for each in inputs]
    raise placing.apart(op.name, a, b) from None


def _views_at_once(recorder: Any, op: Op, source: Tensor) -> bool:
    if source._storage.exports:
        return recorder.guards_shared_memory()
    return op is views.slice_ and not source._tracked and recorder.can_slice_now(source._data)


def linking(op: Op, inputs: Sequence[Tensor], attrs: tuple[Any, ...], site: RawSite | None) -> Tensor:
    """What `apply` would give for an op that saves nothing, but with no array: only the node is wanted."""
    form = FORMS[(op, attrs, True, *[part for each in inputs for part in (each._data.layout, each._tracked)])]
    edges = [(each._node or each) if each._tracked else None for each in inputs]
    link = over(form.promises()[0])
    rebase(link, new_node(form, edges, site, local.context.scope))
    return link


def refresh(view: Tensor) -> None:
    """Rebuild a view's node from its base's if their memory has been written since."""
    link = view._base
    if link is None or view._seen == view._storage.written:
        return
    view._seen = view._storage.written
    if link._tracked:
        site = here() if view._node is None else view._node.site
        for op, attrs in view._chain:
            link = linking(op, (link,), attrs, site)
        rebase(view, link._node)


def rebase(tensor: Tensor, node: Node | None) -> None:
    """Make `node` the op that `tensor` comes from."""
    old = tensor._node
    if old is not None and node is not None and old.retained is not None:
        node.retained, old.retained = old.retained, None
    tensor._node, tensor._tracked = node, node is not None


def scalar(number: Any, dtype: np.dtype) -> Tensor:
    """A Python number as a 0-d tensor. A compiled program takes it as an input, so it may change freely."""
    if dtype.kind == "f" and dtype.itemsize > 2 and -3e38 < number < 3e38:
        return wrap(np.array(number, dtype))
    # Out of range, integers wrap and floats become infinite.
    return wrap(local.context.quietly(np.array(number).astype, dtype))
