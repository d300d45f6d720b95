"""Broadcasts that nobody meant."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nbdl.diagnose.checks.check import Check, compared, finding, forward, loss_function
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.trace import Call, Datum, Trace, downstream
from nbdl.ops import TABLE, Kind

_BINARY = ("add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum")
_ADDING_DIMENSIONS = frozenset({"unsqueeze", "__getitem__", "view", "reshape", "outer"})
_SIZES = ("abs", "square", "pow", "norm")
_LOSSES = ("bce", "bce_with_logits")


def _squeezed(datum: Datum) -> list[int]:
    return [size for size in datum.shape if size != 1]


def _is_crossed(call: Call) -> bool:
    """Whether two tensors that pair off one to one were paired all with all."""
    a, b = call.operands[:2]
    size = math.prod(a.shape)
    return size > 1 and _squeezed(a) == _squeezed(b) and math.prod(call.results[0].shape) > size


def _was_shaped_for_it(call: Call) -> bool:
    """Whether an operand was given its extra dimension by hand, on the way here."""
    for operand in call.operands:
        for maker in _makers(operand):
            if maker.name == "permute" or (
                maker.name in ("reshape", "slice")
                and len(maker.results[0].shape) > len(maker.operands[0].shape)
                and not _ADDING_DIMENSIONS.isdisjoint(maker.within)
                and not maker.modules[len(call.modules) :]
            ):
                return True
    return False


def _makers(datum: Datum) -> Iterator[Call]:
    """Back through the ops that keep its shape, to the one that gave it."""
    while (maker := datum.maker) is not None:
        yield maker
        same = [each for each in maker.operands if each.shape == datum.shape]
        if not same or not _is_elementwise(maker):
            return
        datum = same[0]


def _is_elementwise(call: Call) -> bool:
    op = TABLE.get(call.name)
    if op is None or op.kind is Kind.ELEMENTWISE:
        return call.name == "detach" or op is not None
    plain = op.kind is Kind.COMPOSITE and not op.attrs and call.name not in ("linear", "rescale")
    return plain and bool(call.results)


def _is_only_averaged(call: Call) -> Call | None:
    """The reduction that folds all the pairs into one number, if nothing else treats them as a table."""
    shape, total = call.results[0].shape, None
    later = list(downstream(call.results, _is_elementwise))
    made = {each.results[0] for each in (call, *later) if each.results}
    for each in later:
        if each.name in ("mean", "sum", "norm") and math.prod(each.results[0].shape) == 1:
            total = total or each
        elif not _is_elementwise(each):
            return None
        tables = [x for x in each.operands if x.shape == shape and x not in made]
        if any(not any(_is_crossed(m) for m in _makers(x) if m.name in _BINARY) for x in tables):
            return None
    return total


def _origin(datum: Datum) -> Datum:
    while datum.maker is not None and datum.maker.name in ("reshape", "permute", "slice", "detach", "cast"):
        datum = datum.maker.operands[0]
    return datum


def _is_plain_error(call: Call, trace: Trace) -> bool:
    """Whether it is the size of output minus target, with no other table of these outputs.

    Over all pairs that is least when every output is the same. An energy distance sets the outputs' distances
    to each other against it.
    """
    pair = compared(call)
    if pair is None or not all(each.name in _SIZES for each in call.results[0].users):
        return False
    output = _origin(pair[0])
    return not any(
        each is not call and _is_crossed(each) and all(_origin(x) is output for x in each.operands)
        for each in forward(trace, *_BINARY)
    )


class Broadcast(Check):
    """(N, 1) with (N,) gives (N, N), and a mean over that still looks like a loss."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        covered: set[Call] = set()
        for call in forward(trace, *_BINARY, *_LOSSES):
            if call in covered or not _is_crossed(call):
                continue
            a, b = call.operands
            function, total = loss_function(call), _is_only_averaged(call)
            if not function and (len(a.shape) == len(b.shape) or _origin(a) is _origin(b)):
                continue
            if not function and _was_shaped_for_it(call) and not _is_plain_error(call, trace):
                continue
            if total is None or (function and _was_shaped_for_it(call) and len(a.shape) == len(b.shape)):
                continue
            covered.update(downstream(call.results, _is_elementwise))
            long, short = sorted((a, b), key=lambda each: -len(each.shape))
            extra = next((d for d, size in enumerate(long.shape) if size == 1), -1)
            shape = call.results[0].shape
            yield finding(
                "broadcast",
                f"{function or call.name} broadcasts {a.shape} with {b.shape} to {shape}, "
                "so every sample is paired with every other",
                f"give both one shape, with .squeeze({extra}) on the {long.shape}"
                if len(long.shape) > len(short.shape)
                else "give both one shape",
                [
                    ("broadcast at", call.raw_site),
                    (f"{long.shape} from", long.site),
                    (f"{short.shape} from", short.site),
                    ("reduced at", total.raw_site),
                ],
                [f"{math.prod(shape):,} values go into one number, in place of {math.prod(a.shape):,}"],
            )


def _looked_up(datum: Datum) -> Call | None:
    """The indexing of a table that a vector comes from, as `alphas[t].sqrt()` does."""
    for maker in _makers(datum):
        if maker.name == "index" and all(each.shape[1:] == () for each in maker.operands):
            return maker
    return None


class AlongTheWidth(Check):
    """One number for each sample meets images whose width happens to be the batch size."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for call in forward(trace, "add", "sub", "mul", "div"):
            vector, batch = sorted(call.operands[:2], key=lambda each: len(each.shape))
            if (
                len(batch.shape) < 4
                or batch.shape[0] == 1
                or not vector.shape == batch.shape[:1] == batch.shape[-1:]
            ):
                continue
            if (lookup := _looked_up(vector)) is not None:
                yield finding(
                    "broadcast",
                    f"{call.name} lines {vector.shape} up with the last dimension of {batch.shape}, so each "
                    "column gets a number, and not each sample",
                    f"index the {vector.shape} with [:{', None' * (len(batch.shape) - 1)}]",
                    [("broadcast at", call.raw_site), ("looked up at", lookup.raw_site)],
                    ["the shapes fit only because the batch size equals the width"],
                )
                return
