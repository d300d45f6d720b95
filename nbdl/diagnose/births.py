"""Following a NaN or an infinity back to the op where it was born.

The search starts at the damage, a loss or a parameter, and goes back through what is not finite.
So one that a `where` drops, or a mask of -inf that softmax turns to zeros, is never met.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.base.sites import RawSite, resolve
from nbdl.core import native
from nbdl.core.plan import in_order
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import PASSING, compared, finding, has_weights, loss_function
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import origin_of
from nbdl.diagnose.measures import has_nan, is_finite, is_float, number, span
from nbdl.diagnose.trace import Call, Datum, Pass, Trace, downstream, upstream
from nbdl.distributed._memory import has_arrived

MOST_PATH = 64
_FORWARD_FIXES = {
    ("log", "log2", "log10", "log1p", "xlogy"): "clamp the input above 0, or use log_softmax or logsigmoid",
    ("sqrt", "rsqrt", "pow"): "clamp the input at 0, or add a small number such as 1e-8",
    ("div", "reciprocal"): "add a small number such as 1e-8 to the divisor, or clamp it",
    (
        "exp",
        "expm1",
        "cosh",
        "sinh",
    ): "subtract the largest value first, or use softmax, softplus or logsumexp",
    ("softmax", "log_softmax", "attention"): "leave at least one position of every row unmasked",
    ("acos", "asin", "atanh"): "clamp the input inside -1 and 1",
    ("mean", "cross_entropy"): "skip a batch in which nothing is selected",
}
_BACKWARD_FIXES = {
    ("sqrt", "pow", "rsqrt", "norm"): "add a small number before the root, as in sqrt(x + 1e-8)",
    ("acos", "asin", "atanh"): "clamp the input strictly inside -1 and 1",
}
_HIDDEN = (
    "make the input safe before the op, as in log(where(ok, x, 1)): where() hides a value, but not its slope"
)


def _fix(fixes: dict[tuple[str, ...], str], name: str, otherwise: str) -> str:
    return next((fix for names, fix in fixes.items() if name in names), otherwise)


def _what(array: Any) -> str:
    return "NaN" if has_nan(array) else "infinity"


def _offenders(bad: Any, names: Sequence[str], arrays: Sequence[Any]) -> list[str]:
    """How much of `bad` is, and what went into its first bad element."""
    bad, arrays = gpu.to_host(bad), list(map(gpu.to_host, arrays))
    wrong = ~np.isfinite(bad)
    place = tuple(map(int, np.unravel_index(int(wrong.argmax()), bad.shape))) if bad.shape else ()
    parts, ranges = [], []
    for name, array in zip(names, arrays, strict=False):
        if array is None:
            continue
        fits = array.ndim <= bad.ndim and all(
            a in (1, b) for a, b in zip(array.shape[::-1], bad.shape[::-1], strict=False)
        )
        if fits and array.size:
            parts.append(f"{name} = {number(float(np.broadcast_to(array, bad.shape)[place]))}")
        elif is_float(array.dtype):
            ranges.append(f"{name} {array.shape} is {span(array) if array.size else 'empty'}")
    first = f"; at {list(place)}" if place else ""
    head = f"{int(wrong.sum()):,} of {bad.size:,} values are not finite{first}"
    return [f"{head}: {', '.join(parts)} gave {number(float(bad[place]))}" if parts else head, *ranges]


def _input_names(name: str, count: int) -> list[str]:
    from nbdl.ops import TABLE

    declared = [each.lstrip("*") for each in TABLE[name].inputs] if name in TABLE else []
    return [declared[min(i, len(declared) - 1)] if declared else f"input {i}" for i in range(count)]


def _masks_behind(datum: Datum) -> set[Datum]:
    """The values whose infinities were all written down as such, and not computed."""
    bad = {each for each in upstream([datum], _is_spoilt) if not is_finite(each.array)}
    masks: set[Datum] = set()
    for each in sorted(bad, key=lambda each: each.maker.index if each.maker else -1):
        sources = bad.intersection(each.maker.operands if each.maker else ())
        written = sources <= masks if sources else each.maker is None or each.maker.name == "tensor"
        if written and each.role != "parameter" and not has_nan(each.array):
            masks.add(each)
    return masks


def _is_spoilt(call: Call) -> bool:
    return any(not is_finite(each.array) for each in call.results)


def _with_path(found: Finding, sites: Sequence[RawSite | None]) -> Finding:
    path = [site for each in sites if (site := resolve(each)) is not None]
    return replace(found, path=tuple(dict.fromkeys(path))[:MOST_PATH])


def _masked(datum: Datum) -> RawSite | None:
    last = None
    for each in upstream([datum], _is_spoilt):
        if not is_finite(each.array):
            last = each.maker.raw_site if each.maker else last or each.origin
    return last


def from_value(datum: Datum, damage: str, seen_at: RawSite | None) -> Finding | None:
    """None if it was in a parameter before the step began."""
    path: list[RawSite | None] = []
    meant = _masks_behind(datum)
    while (call := datum.maker) is not None and call.name not in ("tensor", "backward"):
        path.append(call.slot.raw_site if call.slot and call.within[:1] == ("_backward",) else call.raw_site)
        bad = [each for each in call.operands if not is_finite(each.array)]
        if call.phase == "forward" and not call.results[0].requires_grad and call.name == "where":
            bad = bad[::-1]
        earlier = sorted((each for each in bad if each not in meant), key=lambda x: not has_nan(x.array))
        if call.within[:1] == ("logdet",) and earlier and all(each.role == "number" for each in earlier):
            message = (
                f"NaN is born in logdet, of a matrix whose determinant is negative, and reaches {damage}"
            )
            lines = [("born at", call.raw_site), ("seen at", seen_at)]
            fix = "use slogdet(matrix)[1], the logarithm of its size"
            return _with_path(finding("non-finite", message, fix, lines), path[::-1])
        if not earlier and (not bad or has_nan(datum.array) or not _passes_on(call)):
            masks = [("masked at", _masked(each)) for each in bad]
            return _with_path(_born(call, datum, damage, [*masks, ("seen at", seen_at)]), path[::-1])
        datum = (earlier or bad)[0]
    if datum.role == "parameter" or (call is not None and call.name == "backward"):
        return None
    used = path[-1] if path else None
    if has_arrived(datum.array):
        message = f"{_what(datum.array)} comes from another rank, and reaches {damage}"
        return finding(
            "non-finite", message, "see what that rank has found", [("seen at", seen_at), ("used at", used)]
        )
    name, holder = naming.holder_of(datum.array) or (f"a tensor of shape {datum.shape}", None)
    made = datum.site or (None if holder is None else origin_of(holder))
    what, places = _what(datum.array), [("made at", made), ("used at", used), ("seen at", seen_at)]
    evidence = _offenders(datum.array, [], [])
    if datum in meant and (not datum.shape or (len(path) > 1 and not _is_data(datum))):
        message = f"an infinity that was put in on purpose reaches {damage}"
        fix = "mask the loss in the same places, or use a large finite number such as -1e9"
    else:
        message = f"{name} holds {what} before the step begins, and that reaches {damage}"
        fix = "drop or fill the missing values of the data, or find the line that made them"
        if not has_nan(datum.array):
            fix = "look for a log of 0 or a division by 0 where the data is prepared"
        elif columns := _nan_columns(datum.array):
            evidence.append(f"every row has NaN in column {', '.join(map(str, columns[:6]))}")
            fix = "fill a column's gaps before scaling it, and do not divide a constant one by its deviation"
    return _with_path(finding("non-finite", message, fix, places, evidence), path[::-1])


def _is_data(datum: Datum) -> bool:
    """Whether it is a target or a layer's input. A mask is added, or chosen from."""
    users = downstream([datum], lambda call: call.name in (*PASSING, "index", "cat"))
    return any(compared(call) or has_weights(call) or loss_function(call) for call in users)


def _nan_columns(array: Any) -> list[int]:
    if array.ndim != 2 or len(array) < 8:
        return []
    return np.flatnonzero(np.isnan(gpu.to_host(array)).all(0)).tolist()


def _passes_on(call: Call) -> bool:
    return call.name not in ("exp", "log", "div")


def _born(call: Call, datum: Datum, damage: str, places: list[tuple[str, Any]]) -> Finding:
    names = _input_names(call.name, len(call.operands))
    evidence = _offenders(datum.array, names, [each.array for each in call.operands])
    if call.slot is not None and call.slot.name:
        slot = call.slot
        own = call.raw_site if call.within[:1] != ("_backward",) and call.within else None
        return finding(
            "non-finite",
            f"{_what(datum.array)} is born in the gradient of {slot.name}, and reaches {damage}",
            _fix(_BACKWARD_FIXES, slot.name, _HIDDEN),
            [("born at", own), (f"{slot.name} ran at", slot.raw_site), *places],
            evidence,
        )
    inputs = [("its input from", each.site) for each in call.operands if each.role != "number"]
    huge = "its inputs are too large: lower the learning rate, or scale the data"
    overflowed = call.name == "mean" and not has_nan(datum.array)
    return finding(
        "non-finite",
        f"{_what(datum.array)} is born in {naming.op_of(call)}, and reaches {damage}",
        huge if overflowed else _fix(_FORWARD_FIXES, call.name, huge),
        [("born at", call.raw_site), *places[:-1], *inputs[:2], places[-1]],
        evidence,
    )


def from_gradient(each: Pass, position: int) -> Finding | None:
    """For the leaf in that slot."""
    leaf = each.slots[position]
    damage = f"the gradient of {naming.parameter_of(leaf.datum)}" if leaf.datum else "a gradient"
    if leaf.flow is not None:
        return from_value(leaf.flow, damage, each.raw_site)
    roots = len(each.roots) or 1
    givers: dict[int | None, list[Any]] = {}
    for row in in_order(each.steps, roots):
        for target in dict.fromkeys(row[2]):
            givers.setdefault(target, []).append(row)
    path: list[RawSite | None] = []
    while True:
        for slot, form, targets, part in givers.get(position, ()):
            g = each.slots[slot].known_grad
            if g is not None and len(each.saved) >= part.stop:
                g, *saved = map(gpu.to_host, (g, *each.saved[part]))
                parts = local.context.quiet_pass(native.eager.gradients, form, g, saved, targets)
                if bad := [array for target, array in parts if target == position and not is_finite(array)]:
                    break
        else:
            return None
        node = each.slots[slot]
        path.append(node.raw_site)
        if is_finite(g):
            break
        position = slot
    assert form is not None
    names = [*_input_names(node.name, len(form.operands)), "its result", *form.op.residuals]
    evidence = _offenders(
        np.asarray(bad[0]),
        ["the incoming gradient", *(names[pick] for pick in form.recipe.picks)],
        [g, *saved],
    )
    hidden = not all(map(is_finite, saved)) or (has_nan(bad[0]) and node.name not in ("sqrt", "norm"))
    where = naming.op_of(Call(node.name, [], [], node.raw_site, node.scope))
    found = finding(
        "non-finite",
        f"{_what(bad[0])} is born in the gradient of {where}, and reaches {damage}",
        _HIDDEN
        if hidden
        else _fix(_BACKWARD_FIXES, node.name, "keep its input away from where its slope is infinite"),
        [(f"{node.name} ran at", node.raw_site), *_sources(node.datum), ("backward at", each.raw_site)],
        evidence,
    )
    return _with_path(found, path[::-1])


def _sources(datum: Datum | None) -> list[tuple[str, Any]]:
    operands = datum.maker.operands if datum and datum.maker else []
    return [("its input from", each.site) for each in operands if each.role == "result"][:2]


def births(trace: Trace, stepping: bool) -> Iterator[Finding | None]:
    """The causes of the step's damage, the earliest first. `stepping` says that gradients count as damage."""
    for each in trace.passes:
        for root in each.roots:
            if not is_finite(root.array):
                yield from_value(root, "the loss", each.raw_site)
        trace.evaluate()
        for position, slot in enumerate(each.slots if stepping else ()):
            if not slot.name and not is_finite(slot.known_grad):
                yield from_gradient(each, position)
    for call in trace.writes if stepping else ():
        if call.name == "write" and call.operands[0].role == "parameter":
            if is_finite(call.operands[0].array) and not is_finite(call.operands[1].array):
                yield from_value(call.operands[1], naming.parameter_of(call.operands[0]), call.raw_site)
        elif call.name == "write" and has_arrived(call.operands[1].array):
            if is_finite(call.operands[0].array) and not is_finite(call.operands[1].array):
                yield from_value(call.operands[1], "this one", call.raw_site)
        elif call.phase == "update":
            for operand in call.operands:
                if operand.maker is not None and not is_finite(operand.array):
                    yield from_value(operand, "the optimizer's step", call.raw_site)
