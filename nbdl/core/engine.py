"""The backward pass.

A pass is described by a hashable plan and a flat list of arrays, and runs as one routine. So a recorder
sees a whole `backward()` as a single op, and its formulas are traced only the first time. Hooks, custom
functions and `create_graph` need real tensors, and `stepwise` runs the same plan op by op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

from nbdl.base import events
from nbdl.base.context import Context, local
from nbdl.base.devices import CPU
from nbdl.base.errors import error
from nbdl.base.sites import RawSite, here
from nbdl.core import escapes, native, release, report, stepwise
from nbdl.core.dispatch import arrays_of, own, submit
from nbdl.core.gradmode import set_grad_enabled
from nbdl.core.inplace import assign, mark_written
from nbdl.core.node import Node
from nbdl.core.plan import Plan, Steps, in_order
from nbdl.core.tensors import Tensor, over
from nbdl.core.values import Form, Value, value_of
from nbdl.ops import Kind, Op, half, views

finishers: tuple[Callable[[Sequence[Node]], None], ...] = ()
"""Called with the nodes of each `backward()` once its gradients are in place: data parallel models."""


@functools.lru_cache(64)
def _in_order(steps: Steps, roots: int) -> list[Any]:
    return list(in_order(steps, roots))


def _propagate(
    m: Any,
    steps: Steps,
    seeds: Sequence[Any],
    saved: Sequence[Any],
    arrive: Callable[[int, Any], Any],
) -> None:
    """Push gradients through a plan. `arrive(slot, gradient)` sees each whole, and may replace it."""
    grads: dict[int, Any] = {}
    own: set[int] = set()

    def add(parts: Any) -> None:
        for slot, part in parts:
            if slot is not None:
                grads[slot] = half.add(m, grads[slot], part) if slot in grads else part

    def add_to_part(slot: int, g: Any, form: Form) -> None:
        # A whole array of zeros for each slice would make a loop over a sequence quadratic.
        if slot not in own:
            own.add(slot)
            whole = form.operands[0]
            grads[slot] = m.fill(grads[slot] if slot in grads else m.constant(0, whole.dtype), whole.shape)
        part = m.slice(grads[slot], *form.attrs)
        m.write(part, half.add(m, part, g))

    add(zip(steps, seeds, strict=False))
    for slot, form, targets, part in _in_order(steps, len(seeds)):
        g = arrive(slot, grads.pop(slot))
        if form is None:
            continue
        if form.op is views.slice_ and form.operands[0].shape and targets[0] is not None:
            add_to_part(targets[0], g, form)
        else:
            try:
                add(m.gradients(form, g, saved[part], targets))
            except Exception as failure:
                escapes.in_formula(failure, slot, form)
                raise


def _run_plan(m: Any, *arguments: Any, seen: dict[int, Any] | None = None) -> list[Any]:
    """Takes the gradients to add to, the seeds that were given, and the saved arrays, in that order.

    `seen` is filled with every slot's gradient.
    """
    *arrays, steps, ones, returned, accumulated = arguments
    values = iter(arrays)
    totals = list(islice(values, len(accumulated)))
    # A given seed is copied because it may itself be one of the gradients that are added to.
    seeds = [
        m.copy(next(values)) if one is None else m.reshape(m.constant(1, one.dtype), one.shape)
        for one in ones
    ]
    saved = list(values)
    keep = {*returned, *accumulated}
    found = {}

    def arrive(slot: int, g: Any) -> Any:
        if seen is not None:
            seen[slot] = g
        if slot in keep:
            found[slot] = g
        return g

    _propagate(m, steps, seeds, saved, arrive)
    for slot, total in zip(accumulated, totals, strict=True):
        m.write(total, half.add(m, total, found[slot]))
    return [found[slot] for slot in returned]


BACKWARD = Op(Kind.ROUTINE, "backward(*arrays; steps, ones, returned, accumulated)", body=_run_plan)
half.AS_THEY_ARE.add(BACKWARD)


def _run_op_by_op(
    plan: Plan,
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    returned: Collection[int],
    accumulated: dict[int, Tensor],
    create_graph: bool,
) -> list[Any]:
    whole = [
        out.new_ones(out.shape) if seed is None else seed for out, seed in zip(outputs, seeds, strict=True)
    ]
    grads = stepwise.run(plan, whole, [*returned, *accumulated], create_graph)
    with set_grad_enabled(False):
        for old, new in zip(accumulated.values(), grads[len(returned) :], strict=True):
            if new is not None:
                assign(old, stepwise.tensors.add(old, new))
    return grads[: len(returned)]


def _run(
    context: Context,
    plan: Plan,
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    returned: Collection[int],
    accumulated: dict[int, Tensor],
    create_graph: bool,
    site: RawSite | None,
) -> list[Any]:
    """The gradients in the slots `returned`. Adds to `accumulated`.

    A gradient is a tensor if it may have a graph, None if a custom function gave none, and otherwise a value.
    """
    device = outputs[0]._data.layout.device if outputs else CPU
    apart = len(outputs) > 1 and any(each.device is not device for each in outputs)
    if create_graph or plan.hooked or stepwise.anomaly.enabled or apart:
        op_by_op = functools.partial(_run_op_by_op, plan, outputs, seeds, returned, accumulated, create_graph)
        later = context.later = None if context.recorder or stepwise.anomaly.enabled else plan.later
        return op_by_op() if later is None else later.around(op_by_op)
    given = [*accumulated.values()]
    ones: list[Any] = []
    for seed in seeds:
        if seed is None and device is not CPU:  # a routine runs where its operands are, so it needs one there
            seed = outputs[len(ones)].new_ones(outputs[len(ones)].shape)
        if seed is None:
            ones.append(outputs[len(ones)]._data.layout)
        else:
            ones.append(None)
            given.append(seed)
    values, exposed = plan.saved, plan.exposed
    if given:
        values = [each._data for each in given] + values
        exposed += tuple(each._data for each in given if each._storage.exports)
    attrs = (plan.steps, tuple(ones), tuple(returned), tuple(accumulated))
    run = context.later = plan.later if context.recorder is None else None
    try:
        if run is None and context.recorder is None and device is CPU:
            arrays, journal = arrays_of(values), context.journal
            if journal is not None and accumulated:
                journal.writing(values[: len(accumulated)])
            results = list(
                map(value_of, own(context.quiet_pass(_run_plan, native.eager, *arrays, *attrs), arrays))
            )
            if journal is not None:
                journal.submitted(BACKWARD, attrs, values, results, site, context.scope)
        else:
            results = (run or submit)(context, BACKWARD, values, attrs, site, exposed, len(accumulated))
    except Exception as failure:
        escapes.in_pass(failure, plan.owners)
        raise
    if accumulated:
        mark_written([each._storage for each in accumulated.values()], site)
    return results


def run_backward(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain: bool,
    create_graph: bool,
    inputs: Sequence[Tensor] | None,
) -> None:
    """Add to the `grad` of every leaf upstream, or of `inputs` alone. A seed of None stands for 1."""
    context, site = local.context, here(2)
    if context.wrote_quietly:
        release.after_write(context)
    plan = Plan(outputs, inputs)
    slots = plan.slots
    receivers = (
        plan.leaves
        if inputs is None
        else [each for each in inputs if slots.get(each._node or each) is not None]
    )
    if plan.retaining:
        retained = [node.retained() for node in plan.owners if isinstance(node, Node) and node.retained]
        receivers = receivers + [each for each in retained if each is not None and each._node in slots]
    if context.recorder is not None:
        context.recorder.note_gradients(receivers)
    fresh, accumulated = {}, {}
    for tensor in receivers:
        if tensor._grad is None or create_graph:
            fresh[slots[tensor._node or tensor]] = tensor
        else:
            accumulated[slots[tensor._node or tensor]] = tensor._grad
    if context.journal is not None:
        context.journal.differentiating(plan, outputs, site, True)
    results = _run(context, plan, outputs, seeds, fresh, accumulated, create_graph, site)
    count = 0
    for tensor in fresh.values():
        grad = results[count]
        count += 1
        if grad.__class__ is Value:
            grad = over(grad)
        elif grad is None:
            continue
        elif tensor._grad is not None:
            with set_grad_enabled(True):
                grad = stepwise.tensors.add(tensor._grad, grad)
        tensor._grad = grad
    release.after_backward(context, plan.nodes, plan.leaves, retain, site)
    if events.observers:
        report.publish(context, site, outputs[0])
    if finishers:
        plan.saved.clear()  # a finisher may run the tape, which stores whatever is still referred to
        for finish in finishers:
            finish(plan.nodes)
    if plan.hooked:
        stepwise.after_accumulation(receivers, create_graph)
    if context.journal is not None:
        context.journal.differentiated()


def run_grad(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain: bool,
    create_graph: bool,
    inputs: Sequence[Tensor],
    allow_unused: bool,
) -> list[Tensor | None]:
    """The gradients of `inputs`, with None for one that the outputs do not depend on."""
    context, site = local.context, here()
    if context.wrote_quietly:
        release.after_write(context)
    plan = Plan(outputs, inputs)
    slots = [plan.slots.get(each._node or each) for each in inputs]
    _check_used(slots, allow_unused, inputs, outputs)
    returned = [slot for slot in slots if slot is not None]
    if context.journal is not None:
        context.journal.differentiating(plan, outputs, site, False)
    results = _run(context, plan, outputs, seeds, returned, {}, create_graph, site)
    if context.journal is not None:
        context.journal.differentiated()
    grads = (over(grad) if grad.__class__ is Value else grad for grad in results)
    release.after_backward(context, plan.nodes, plan.leaves, retain, site)
    found = [None if slot is None else next(grads) for slot in slots]
    _check_used(found, allow_unused, inputs, outputs)
    return found


def _check_used(
    found: Sequence[Any], allow_unused: bool, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    for position, each in enumerate(found):
        if each is None and not allow_unused:
            fix, node = "pass allow_unused=True to get None for it", inputs[position]._node
            is_late = node is not None and all(out._node and out._node.time < node.time for out in outputs)
            raise error(
                RuntimeError,
                f"input {position} appears to not have been used in the graph of the outputs",
                "it was made after them, so pass the very tensor that they were computed from"
                if is_late
                else fix,
                causes=[(f"it is the result of {node.form.op.name} at", node.site)]
                if node and is_late
                else (),
            )
