"""Which of a trace's ops belong in a picture of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from nbdl.base.scopes import Scope
from nbdl.diagnose.journal import key_of
from nbdl.diagnose.trace import Call, Datum, Pass, Trace, upstream


def outermost(scope: Scope | None) -> Scope | None:
    while scope is not None and scope[0] is not None:
        scope = scope[0]
    return scope


def of_pass(trace: Trace, differentiated: Pass) -> list[Call]:
    """What the root was computed from, and what else the models did since the pass before."""
    start = max(
        (each.index for each in trace.passes if each.adds and each.index < differentiated.index), default=0
    )
    calls = trace.ops[start : differentiated.index]
    # An evaluation between two epochs falls into the next step. What the root needs of it is found again.
    first = next((i for i, call in enumerate(calls) if _is_tracked(call)), 0)
    calls = [call for call in calls[:first] if call.grad_enabled] + calls[first:]
    return without_asides(calls, differentiated.roots)


def of_forward(trace: Trace, start: int) -> list[Call]:
    """From that op on. An evaluation's trace may hold several batches, and one is enough."""
    firsts: dict[Any, Scope] = {}
    for position, call in enumerate(trace.ops[start:], start):
        scope = outermost(call.scope)
        if scope is None or call.grad_enabled or trace.failure is not None:
            continue
        if firsts.setdefault((key_of(scope[2]), id(scope[1]())), scope) is not scope:
            return without_asides(trace.ops[start:position], [])
    return without_asides(trace.ops[start:], [])


def preparations(calls: Sequence[Call], root: Datum | None) -> set[Call]:
    """The ops that only get data ready: outside every module, and with nothing that learns behind them."""
    found: set[Call] = set()
    for call in calls:
        learns = any(
            each.requires_grad or each.role == "parameter" for each in (*call.results, *call.operands)
        )
        behind = all(each.maker is None or each.maker in found for each in call.operands)
        if call.scope is None and call.results and behind and not learns and root not in call.results:
            found.add(call)
    # The last op is the result, or the one that failed.
    return found - {calls[-1]} if 0 < len(found) < len(calls) else set()


def _reads_nothing(call: Call) -> bool:
    """Whether it hands Python a value that has no gradient to lose."""
    return call.name == "read" and not call.operands[0].requires_grad


def with_sources_of(calls: Iterable[Call], data: Iterable[Datum]) -> list[Call]:
    """The calls, and those that made their operands and `data`, in the order that they ran."""
    calls = [call for call in calls if _is_shown(call)]
    starts = [*data, *(each for call in calls for each in call.operands)]
    makers = (each.maker for each in upstream(starts, _is_shown))
    return sorted(
        {*calls, *(call for call in makers if call and _is_shown(call))}, key=lambda call: call.index
    )


def _is_shown(call: Call) -> bool:
    """How a parameter got its first values is no part of the model, even if that happened in this step."""
    return call.name != "requires_grad_" or any(each.requires_grad for each in upstream(call.operands))


def _is_tracked(call: Call) -> bool:
    return any(each.requires_grad for each in call.results)


def without_asides(calls: Sequence[Call], roots: Sequence[Datum]) -> list[Call]:
    kept: dict[Call, None] = {}
    layers = {id(call.scope) for call in calls if call.scope and call.scope[3] and _is_tracked(call)}
    for call in calls:
        # Logging the loss is no part of the model.
        logs = call.name in ("read", "detach") and call.operands[0] in roots
        if call.phase != "forward" or logs or _reads_nothing(call):
            continue
        if "_require" in call.within:
            continue  # a distribution's check of its arguments
        if call.name == "detach" and all(each.phase != "forward" for each in call.results[0].users):
            continue
        tracked = _is_tracked(call)
        if id(call.scope) in layers and not tracked:
            continue  # a built-in layer's bookkeeping, such as its running statistics
        if call.scope is not None or tracked or any(each.maker in kept for each in call.operands):
            kept[call] = None
    return with_sources_of(kept, roots)
