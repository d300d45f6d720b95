"""Following each element of a batch through a step's ops, with the number of its sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbdl.diagnose.trace import Call, Datum
from nbdl.ops import TABLE, Kind

MOST_ELEMENTS = 1 << 24
_ALONG = ("softmax", "log_softmax", "recurrent", "attention", "cumsum")
_UNMOVED = frozenset({"detach", "check_rows", "check_index", "clip_index"})
"""They leave each element in its place, and are not elementwise ops."""
_PER_SAMPLE = frozenset({"conv", "conv_transpose", "max_pool", "sum_pool"})


class Samples(NamedTuple):
    """Sample numbers that broadcast to a value's shape, and the reshape that scrambled them, if one did."""

    numbers: np.ndarray
    scrambled: Call | None = None


class Mixed(NamedTuple):
    """`culprit` is None if the mixing may be meant."""

    culprit: Call | None
    combined: Call | None = None


_MEANT = Mixed(None)
NOT_SAMPLES = Mixed(None, Call("", [], [], None, None))
"""The dimension that was followed is summed over by a layer, so it is one of features."""
State = Samples | Mixed | None


def _compact(numbers: np.ndarray) -> np.ndarray:
    for d in range(numbers.ndim):
        first = numbers[(slice(None),) * d + (slice(1),)]
        if numbers.shape[d] > 1 and (not numbers.strides[d] or (numbers == first).all()):
            numbers = first
    return np.ascontiguousarray(numbers).reshape(numbers.shape)


def _viewed(call: Call, state: Samples, count: int) -> State:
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
        return Samples(numbers)
    if astray or (len(varying) > 1 and numbers.size != count):
        return Samples(numbers, state.scrambled or call)
    return state._replace(numbers=numbers)


def _combined(call: Call, state: Samples, dims: Sequence[int]) -> Mixed | None:
    """What comes of combining the elements along `dims`, unless that keeps the samples apart."""
    if all(state.numbers.shape[d] == 1 for d in dims):
        return None
    if state.scrambled is not None:
        return Mixed(state.scrambled, call)
    if call.name in _ALONG:
        return _MEANT if _has_no_other_way(call) else Mixed(call, call)
    return NOT_SAMPLES if call.name in ("linear", *_PER_SAMPLE) else _MEANT


def _has_no_other_way(call: Call) -> bool:
    """Whether the rows are one list to rank, with no classes, or a batch's only sequence."""
    shape = call.operands[0].shape
    if call.name == "recurrent":
        return shape[1] == 1
    if call.name in ("attention", "matmul") or "attend" in call.within:
        return len(shape) < 3 or shape[0] == 1
    return sum(size > 1 for size in shape) < 2


def _merged(states: Sequence[Samples], rank: int) -> State:
    numbers = [
        each.numbers.reshape((1,) * (rank - each.numbers.ndim) + each.numbers.shape) for each in states
    ]
    scrambled = next((each.scrambled for each in states if each.scrambled), None)
    if any(each.shape != numbers[0].shape or (each != numbers[0]).any() for each in numbers[1:]):
        return Mixed(scrambled)
    return Samples(numbers[0], scrambled)


def _through(call: Call, states: list[State], count: int) -> State:
    mixed = [each for each in states if isinstance(each, Mixed)]
    known = [each for each in states if isinstance(each, Samples)]
    if mixed or not known:
        return min(mixed, key=lambda each: each.culprit is not None, default=None)
    name, settings, first, rank = call.name, call.settings, states[0], len(call.results[0].shape)
    op = TABLE.get(name)
    if name == "index" and first is None and len(states) == 2:  # an embedding
        return known[0]._replace(numbers=known[0].numbers[(..., *[None] * (rank - known[0].numbers.ndim))])
    if name == "index" and len(known) == 1 and isinstance(first, Samples):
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
    if (op is not None and (op.kind is Kind.ELEMENTWISE or _is_pointwise(call))) or name in _UNMOVED:
        return _merged(known, rank)
    if not isinstance(first, Samples):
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
        keys = states[1] if isinstance(states[1], Samples) else first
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
        if isinstance(state, Samples):
            if mixed := _combined(call, state, [summed]):
                return mixed
            kept.append(state)
    merged = _merged(kept, rank)
    # An attention layer that returns its weights spells out the product of queries and keys.
    if isinstance(merged, Mixed) and not merged.culprit and "attend" in call.within:
        return _MEANT if _has_no_other_way(call) else Mixed(call, call)
    return merged


def follow(batch: Datum, axis: int, calls: list[Call], guess: Datum) -> State:
    count = batch.shape[axis]
    start = np.arange(count, dtype=np.int32).reshape(
        [-1 if d == axis else 1 for d in range(len(batch.shape))]
    )
    states: dict[Datum, State] = {batch: Samples(start)}
    for call in calls:
        if call is not batch.maker:
            state = _through(call, [states.get(each) for each in call.operands], count)
            states.update(dict.fromkeys(call.results, _MEANT if state else None) | {call.results[0]: state})
    state = states.get(guess)
    if isinstance(state, Samples) and state.scrambled is not None and guess.shape[0] == count:
        rows = state.numbers.reshape(len(state.numbers), -1)
        if len(rows) != count or (rows != np.arange(count)[:, None]).any():
            return Mixed(state.scrambled)
    return state
