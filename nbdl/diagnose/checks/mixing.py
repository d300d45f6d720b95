"""An op that mixes the samples of a batch, on the way to a loss that takes them one by one.

Each element is followed from the input with the number of its sample. Most mixing is meant: batch norm,
tables of similarities, shuffles. So only three things are accused: a reshape that scrambles the samples, and
a softmax or a sequence layer that runs along them. After anything else that mixes, nothing is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, entering, finding, forward, is_data, loss_function, made_by
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.trace import Call, Datum, Trace, upstream
from nbdl.ops import TABLE, Kind

MOST_ELEMENTS = 1 << 24
_ALONG = ("softmax", "log_softmax", "recurrent", "attention", "cumsum")
_PER_SAMPLE = frozenset({"conv", "conv_transpose", "max_pool", "sum_pool"})


class _Samples(NamedTuple):
    """Sample numbers that broadcast to a value's shape, and the reshape that scrambled them, if one did."""

    numbers: np.ndarray
    scrambled: Call | None = None


class _Mixed(NamedTuple):
    """`culprit` is None if the mixing may be meant."""

    culprit: Call | None
    combined: Call | None = None


_MEANT = _Mixed(None)
_NOT_SAMPLES = _Mixed(None, Call("", [], [], None, None))
"""The dimension that was followed is summed over by a layer, so it is one of features."""
State = _Samples | _Mixed | None


def _compact(numbers: np.ndarray) -> np.ndarray:
    for d in range(numbers.ndim):
        first = numbers[(slice(None),) * d + (slice(1),)]
        if numbers.shape[d] > 1 and (not numbers.strides[d] or (numbers == first).all()):
            numbers = first
    return np.ascontiguousarray(numbers).reshape(numbers.shape)


def _viewed(call: Call, state: _Samples, count: int) -> State:
    shape = call.operands[0].shape
    if math.prod(shape) > MOST_ELEMENTS:
        return _MEANT
    whole = np.broadcast_to(state.numbers, shape)
    if call.name != "reshape":
        return state._replace(numbers=_compact(TABLE[call.name].kernel(whole, *call.settings.values())))
    to = call.results[0].shape
    numbers = _compact(whole.reshape(to))
    varying = [d for d, size in enumerate(numbers.shape) if size > 1]
    astray = len(varying) == 1 and to[varying[0]] < count and count in to
    if numbers.size == count and len(varying) == 1 and (np.diff(numbers.reshape(-1)) == 1).all():
        return _Samples(numbers)
    if astray or (len(varying) > 1 and numbers.size != count):
        return _Samples(numbers, state.scrambled or call)
    return state._replace(numbers=numbers)


def _combined(call: Call, state: _Samples, dims: Sequence[int]) -> _Mixed | None:
    """What comes of combining the elements along `dims`, unless that keeps the samples apart."""
    if all(state.numbers.shape[d] == 1 for d in dims):
        return None
    if state.scrambled is not None:
        return _Mixed(state.scrambled, call)
    if call.name in _ALONG:
        return _Mixed(call, call)
    return _NOT_SAMPLES if call.name in ("linear", *_PER_SAMPLE) else _MEANT


def _merged(states: Sequence[_Samples], rank: int) -> State:
    numbers = [
        each.numbers.reshape((1,) * (rank - each.numbers.ndim) + each.numbers.shape) for each in states
    ]
    scrambled = next((each.scrambled for each in states if each.scrambled), None)
    if any(each.shape != numbers[0].shape or (each != numbers[0]).any() for each in numbers[1:]):
        return _Mixed(scrambled)
    return _Samples(numbers[0], scrambled)


def _through(call: Call, states: list[State], count: int) -> State:
    mixed = [each for each in states if isinstance(each, _Mixed)]
    known = [each for each in states if isinstance(each, _Samples)]
    if mixed or not known:
        return min(mixed, key=lambda each: each.culprit is not None, default=None)
    name, settings, first, rank = call.name, call.settings, states[0], len(call.results[0].shape)
    op = TABLE.get(name)
    if name == "index" and first is None and len(states) == 2:  # an embedding
        return known[0]._replace(numbers=known[0].numbers[(..., *[None] * (rank - known[0].numbers.ndim))])
    if name == "index" and len(known) == 1 and isinstance(first, _Samples):
        picked = len(states) - 1
        if first.numbers.shape[:picked] == (1,) * picked:
            rest = first.numbers.shape[picked:]
            return first._replace(numbers=first.numbers.reshape((1,) * (rank - len(rest)) + rest))
    if name == "cat":
        if len(known) < len(states) or any(each.numbers.shape[settings["dim"]] > 1 for each in known):
            apart = all(each.numbers.shape[settings["dim"]] == 1 for each in known)
            return _merged(known, rank) if apart else _MEANT
        return _merged(known, rank)
    if name == "matmul":
        return _product(call, states, rank)
    if (op is not None and (op.kind is Kind.ELEMENTWISE or _is_pointwise(call))) or name == "detach":
        return _merged(known, rank)
    if not isinstance(first, _Samples):
        return _MEANT
    if name in ("reshape", "permute", "slice", "expand"):
        return _viewed(call, first, count)
    if name in ("normalize", "pad") and (name == "normalize" or first.numbers.size == count):
        return first if first.numbers.shape[0] in (1, call.results[0].shape[0]) or name != "pad" else _MEANT
    if name == "linear" or name in _PER_SAMPLE:
        return _combined(call, first, [-1] if name == "linear" else range(1, rank)) or first
    if name == "recurrent":
        return _combined(call, first, [0, 2]) or first._replace(numbers=first.numbers[None])
    if name == "attention":
        keys = states[1] if isinstance(states[1], _Samples) else first
        return _combined(call, keys, [-2, -1]) or first
    dims = settings.get("dims", [settings["dim"]] if "dim" in settings else None)
    if dims is None:
        return _MEANT
    if first.numbers.ndim != rank:
        return _combined(call, first, dims) or first._replace(numbers=first.numbers.squeeze(tuple(dims)))
    return _combined(call, first, dims) or first


def _is_pointwise(call: Call) -> bool:
    op, shape = TABLE[call.name], call.results[0].shape
    simple = op.kind is Kind.COMPOSITE and not op.attrs and call.name != "linear"
    return simple and call.operands[0].shape == shape


def _product(call: Call, states: list[State], rank: int) -> State:
    kept = []
    for state, summed in zip(states, (-1, -2), strict=True):
        if isinstance(state, _Samples):
            if mixed := _combined(call, state, [summed]):
                return mixed
            kept.append(state)
    merged = _merged(kept, rank)
    # An attention layer that returns its weights spells out the product of queries and keys.
    return (
        _Mixed(call, call)
        if isinstance(merged, _Mixed) and not merged.culprit and "attend" in call.within
        else merged
    )


def _is_loss_by_hand(call: Call) -> bool:
    """A difference from targets, log-probabilities weighted by them, or one score picked for each label."""
    if call.name == "index":
        scores, *indices = call.operands
        return len(scores.shape) == len(indices) == 2 and all(map(is_data, indices))
    if call.name not in ("sub", "mul") or call.operands[0].shape != call.operands[1].shape:
        return False
    return call.name == "sub" or any(made_by(each) in ("log", "log_softmax") for each in call.operands)


def _predictions(trace: Trace) -> Iterator[tuple[Datum, set[int], Call]]:
    """What a loss compares with targets, with the sizes that the targets have, and that loss."""
    groups: dict[Any, list[tuple[Datum, Call]]] = {}
    for call in forward(trace):
        if loss_function(call) or (not call.scope and _is_loss_by_hand(call)):
            key = call.raw_site and (id(call.raw_site[0]), call.raw_site[1])
            groups.setdefault(key, []).extend((each, call) for each in entering(call) if each.shape)
    for given in groups.values():
        guesses = [pair for pair in given if pair[0].reached and pair[0].role != "parameter"]
        targets = [each for each, _ in given if not each.requires_grad]
        for guess, call in guesses[:1]:
            for target in [each for each in targets if each.shape[0] == guess.shape[0]][:1]:
                views = upstream([target], lambda each: each.name == "reshape")
                yield guess, {size for each in views for size in each.shape if size > 1}, call


def _batch(guess: Datum, sizes: set[int]) -> tuple[Datum, list[Call]] | None:
    """The input, as far back as it is one batch, and the ops that the prediction comes from."""
    calls = sorted({each.maker for each in upstream([guess]) if each.maker}, key=lambda call: call.index)
    given = (
        operand
        for call in calls
        if call.results[0].requires_grad
        for operand in call.operands
        if not operand.requires_grad and operand.role != "parameter" and not sizes.isdisjoint(operand.shape)
    )
    batch = next(given, None)
    while batch is not None and (maker := batch.maker) is not None and maker.operands:
        earlier = maker.operands[0]
        moved = maker.name in ("reshape", "permute", "slice") or earlier.shape == batch.shape
        if not moved or guess.shape[0] not in earlier.shape or earlier.role == "parameter":
            break
        batch = earlier
    return None if batch is None else (batch, calls)


def _follow(batch: Datum, axis: int, calls: list[Call], guess: Datum) -> State:
    count = batch.shape[axis]
    start = np.arange(count, dtype=np.int32).reshape(
        [-1 if d == axis else 1 for d in range(len(batch.shape))]
    )
    states: dict[Datum, State] = {batch: _Samples(start)}
    for call in calls:
        if call is not batch.maker:
            state = _through(call, [states.get(each) for each in call.operands], count)
            states.update(dict.fromkeys(call.results, _MEANT if state else None) | {call.results[0]: state})
    state = states.get(guess)
    if isinstance(state, _Samples) and state.scrambled is not None and guess.shape[0] == count:
        rows = state.numbers.reshape(len(state.numbers), -1)
        if len(rows) != count or (rows != np.arange(count)[:, None]).any():
            return _Mixed(state.scrambled)
    return state


class MixedSamples(Check):
    def __init__(self) -> None:
        self._done: set[Any] = set()

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for guess, sizes, loss in _predictions(trace):
            key = (loss.site, len(trace.ops))
            found = None if key in self._done else _batch(guess, sizes)
            self._done.add(key)
            if found is None:
                continue
            batch, calls = found
            axes = [d for d, size in enumerate(batch.shape) if size in sizes]
            ends = [end for d in axes if (end := _follow(batch, d, calls, guess)) is not _NOT_SAMPLES]
            if ends and all(isinstance(end, _Mixed) and end.culprit is not None for end in ends):
                yield _report(ends[0], batch, axes[0], loss)

    def conclude(self) -> Iterator[Finding]:
        self._done.clear()
        return iter(())


def _report(mixed: Any, batch: Datum, axis: int, loss: Call) -> Finding:
    call: Call = mixed.culprit
    shape, modules = call.operands[0].shape, call.modules
    built_in = [
        each for each in modules if each._built_in and not type(each).__name__.startswith("Sequential")
    ]
    places = [("mixed at", call.raw_site), ("loss at", loss.raw_site)]
    if call.name == "reshape":
        message = (
            f"a reshape from {shape} to {call.results[0].shape} puts parts of different samples in one row"
        )
        fix = "move the dimensions with transpose() or permute() first: a reshape only regroups them"
    elif call.name in ("recurrent", "attention", "matmul"):
        name = naming.name_of(built_in[0], modules) if built_in else call.name
        message = f"{name} takes the samples of the batch for the steps of a sequence"
        fix = "make the layer with batch_first=True, or transpose its input"
    else:
        message = (
            f"{call.name} runs along dimension {call.settings['dim']} of {shape}, which holds the samples"
        )
        fix = "use dim=-1, or the dimension that holds the classes"
    if call.name != "reshape":
        places[:0] = [("layer made at", each._made) for each in built_in[:1]]
    evidence = f"the input {batch.shape} has {batch.shape[axis]} samples, and the loss a target for each"
    return finding("mixed-samples", message, fix, places, [evidence])
