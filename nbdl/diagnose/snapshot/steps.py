"""The pictures in a step's trace: one for each `backward()` call, and one for ops that none followed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from nbdl.base.context import local
from nbdl.base.sites import RawSite
from nbdl.core import native
from nbdl.core.dispatch import arrays_of
from nbdl.core.engine import BACKWARD
from nbdl.core.plan import Plan, in_order
from nbdl.diagnose.entries import Taped
from nbdl.diagnose.journal import key_of
from nbdl.diagnose.reading import read
from nbdl.diagnose.shadows import Shadows
from nbdl.diagnose.snapshot import choosing
from nbdl.diagnose.snapshot.building import Built
from nbdl.diagnose.snapshot.recovering import Ancestry, array_of, failing_call, message_of
from nbdl.diagnose.snapshot.taking import Snapshot, take
from nbdl.diagnose.trace import Call, Pass, Trace
from nbdl.diagnose.window import Window
from nbdl.nn import Parameter

MOST_REPLAYED = 8
"""Steps."""

Variables = Mapping[str, object]
Older = tuple[Ancestry, list[int]]
"""What autograd knew of a pass's root, and the `id()` of each of its slots' owners."""


class Part(NamedTuple):
    site: RawSite | None
    trains: bool
    take: Callable[[int, Variables], Snapshot]
    """Given the step's number."""


def parts_of(trace: Trace, older: Mapping[int, Older]) -> Iterator[Part]:
    """`older` has the passes that go back through ops from before the trace, by their position in it."""
    passes = {
        key_of(each.raw_site): (i, each) for i, each in enumerate(trace.passes) if each.adds and each.roots
    }
    failure = trace.failure if isinstance(trace.failure, Exception) else None
    if failure is not None:
        trace.evaluate()
        if trace.failed is not None:  # what was recorded after it never ran
            passes = {key: (i, each) for key, (i, each) in passes.items() if each.index < trace.failed.index}
    for position, each in passes.values():
        if failure is None or each.saved or any(slot.flow for slot in each.slots):
            yield Part(each.raw_site, True, partial(_of_pass, trace, each, older.get(position)))
    if passes and failure is None:
        return
    start = max((each.index for _, each in passes.values()), default=0)
    calls, failed = choosing.of_forward(trace, start), None
    if failure is not None:
        call = trace.failed if trace.failed is not None and trace.failed.phase == "forward" else None
        if (call := call or failing_call(trace, failure)) is not None:
            before = (each for each in calls if each.index < call.index)
            calls, failed = choosing.with_sources_of([*before, call], []), message_of(failure)
    if failed is not None or (calls and not passes):
        model = next((choosing.outermost(each.scope) for each in calls if each.scope is not None), None)
        site = calls[-1].raw_site if model is None else model[2]
        yield Part(site, False, partial(_of_forward, calls, failed))


def of_plan(plan: Plan, step: int, variables: Variables) -> Snapshot:
    """A pass that is about to run, where the ops before it were not traced."""
    ancestry, seen = Ancestry(plan.owners[0]), dict[int, Any]()
    root = ancestry.root
    if ancestry.nodes and math.prod(root.shape) == 1 and not plan.hooked:
        attrs = plan.steps, (ancestry.nodes[-1].form.results[0][0],), (), ()
        local.context.quiet_pass(BACKWARD.body, native.eager, *arrays_of(plan.saved), *attrs, seen=seen)
    gradients = {ancestry.data.get(id(plan.owners[slot])): array for slot, array in seen.items()}
    return take(Built(ancestry.calls, root, variables), step, gradients.get if seen else None)


def last_of(window: Window) -> Iterator[Trace]:
    """The step that an error has just ended. Its values are left out if they would keep the user waiting."""
    # Compiled steps run again quickly, and only doing so shows which of their ops failed.
    if len(window.steps) <= MOST_REPLAYED or any(isinstance(each, Taped) for each in window.steps[-1]):
        traces = window.traces(1)
    else:
        trace = read(window.steps[-1], window.passes, Shadows(window.undo))
        trace.replay = None
        traces = iter([trace])
    for trace in traces:
        trace.failure = window.failure
        yield recognised(trace)


def recognised(trace: Trace) -> Trace:
    """A step that was not sampled knows parameters and buffers only as arrays."""
    unknown = {each.memory: each for each in trace.data if each.memory and each.shape and each.tensor is None}
    scopes = {id(scope): scope for call in trace.ops if unknown and (scope := choosing.outermost(call.scope))}
    for model in {scope[1]() for scope in scopes.values()} - {None}:
        for tensor in (*model.parameters(), *model.buffers()):
            if (datum := unknown.get(id(array_of(tensor)))) is not None:
                datum.reference, datum.requires_grad = weakref.ref(tensor), tensor.requires_grad
                datum.role = "parameter" if isinstance(tensor, Parameter) else datum.role
    return trace


def _link(differentiated: Pass) -> None:
    """A step that was not sampled has not noted which value each gradient is of. Its plan follows its ops."""
    slots = differentiated.slots
    if slots[0].datum is not None or not differentiated.steps:
        return
    slots[0].datum = differentiated.roots[0]
    for position, form, targets, _ in in_order(differentiated.steps, 1):
        call = getattr(slots[position].datum, "maker", None)
        if form is not None and call is not None and call.name == form.op.name:
            for target, operand in zip(targets, call.operands, strict=False):
                if target is not None:
                    slots[target].datum, operand.requires_grad = operand, True


def _of_pass(
    trace: Trace, differentiated: Pass, older: Older | None, step: int, variables: Variables
) -> Snapshot:
    if older is None:
        _link(differentiated)
    trace.evaluate()
    if older is None:
        calls, root = choosing.of_pass(trace, differentiated), differentiated.roots[0]
        gradients = {slot.datum: slot.known_grad for slot in differentiated.slots}
    else:
        ancestry, owners = older
        calls, root = ancestry.calls, ancestry.root
        root.known = differentiated.roots[0].array
        slots = zip(owners, differentiated.slots, strict=True)
        gradients = {ancestry.data.get(owner): slot.known_grad for owner, slot in slots}
    # If the step could not be run again, as for want of memory, its gradients are unknown and not absent.
    known = any(each is not None for each in gradients.values())
    return take(Built(calls, root, variables), step, gradients.get if known else None, trace.updates)


def _of_forward(calls: list[Call], failed: str | None, step: int, variables: Variables) -> Snapshot:
    return take(Built(calls, None, variables, failed), step, None)
