"""A recorded sequence of ops, and running it on the eager kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress
from math import prod
from operator import itemgetter
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from nbdl.base.context import Context, Place
from nbdl.core import native, placing
from nbdl.core.dispatch import compute, own
from nbdl.core.engine import BACKWARD
from nbdl.core.values import Form, Value
from nbdl.ops import Op

_WHILE_COUNTED = next(map(getrefcount, (Value(),)))
"""The references that counting them adds."""


class Tape(NamedTuple):
    """All that decides what a program does, and nothing else: no sites, and no array's identity."""

    forms: tuple[Form, ...]
    wiring: tuple[int, ...]
    """Every op's operands in turn. Results fill slots from 0, and `~i` is the i-th input to be used."""
    wanted: tuple[bool, ...]
    """For each slot, whether anything still refers to that result."""


def _picker(positions: Sequence[int]) -> Callable[[tuple[Value, ...]], tuple[Value, ...]]:
    """The tuple is always a new one, so that it adds one reference to each item."""
    return (
        itemgetter(*positions) if len(positions) > 1 else lambda values: tuple([values[i] for i in positions])
    )


class Pattern:
    """Recognises a tape among recordings with its forms, in a tenth of the time that spelling it out takes.

    A recording's `values` are each op's operands and then its results. The recorder holds them in one list
    and one tuple, so any further reference to a result is from a tensor or a node, and means that it is
    wanted.
    """

    __slots__ = ("_counts", "_firsts", "_results", "entry", "inputs", "live", "tape")

    def __init__(self, forms: tuple[Form, ...], values: tuple[Value, ...]) -> None:
        identities = list(map(id, values))
        first: dict[int, int] = {}
        firsts = [first.setdefault(identity, position) for position, identity in enumerate(identities)]
        numbers: dict[int, int] = {}
        inputs: list[int] = []
        results: list[int] = []
        wiring, position = [], 0
        for form in forms:
            for at in firsts[position : (position := position + len(form.operands))]:
                if at not in numbers:
                    numbers[at] = ~len(inputs)
                    inputs.append(at)
                wiring.append(numbers[at])
            for at in range(position, position := position + len(form.results)):
                numbers[at] = len(results)
                results.append(at)
        self._firsts, self._results, self.inputs = _picker(firsts), _picker(results), _picker(inputs)
        self._counts = list(map(getrefcount, self._results(values)))
        uses = Counter(firsts)
        wanted = tuple(
            count > 2 * uses[at] + _WHILE_COUNTED for at, count in zip(results, self._counts, strict=True)
        )
        self.live = _picker(list(compress(results, wanted)))
        self.tape = Tape(forms, tuple(wiring), wanted)
        self.entry: Any = None
        """That of the program, once there is one."""

    def match(self, values: tuple[Value, ...]) -> list[np.ndarray] | None:
        """The arrays of the inputs, if the program serves for this recording.

        Inputs that were separate may now be one. That matters only if one is written, and the program tests
        for it.
        """
        if self._firsts(values) != values or list(map(getrefcount, self._results(values))) != self._counts:
            return None
        arrays = []
        try:
            for value in self.inputs(values):
                arrays.append(value.array)
        except AttributeError:  # a result has taken an input's place
            return None
        return arrays


class Step(NamedTuple):
    op: Op
    attrs: tuple[Any, ...]
    operands: list[int]
    slots: range


def steps_of(tape: Tape) -> list[Step]:
    wiring = iter(tape.wiring)
    steps, slot = [], 0
    for form in tape.forms:
        slots = range(slot, slot := slot + len(form.results))
        steps.append(Step(form.op, form.attrs, [next(wiring) for _ in form.operands], slots))
    return steps


def elements_of(tape: Tape) -> int:
    """Of all that it computes."""
    return sum(prod(shape) for form in tape.forms if not form.op.is_view for _, shape, _ in form.results)


def run_op(context: Context, form: Form, arrays: list[np.ndarray]) -> list[np.ndarray]:
    """On the kernels that eager code would choose."""
    if form.op is BACKWARD:
        if form.device.index is not None:
            return placing.run(context, BACKWARD, arrays, form.attrs, form.device.index, generated=True)
        return own(context.quiet_pass(form.op.body, native.eager, *arrays, *form.attrs), arrays)
    found = form.native and native.slot.run(form.op, arrays, form.attrs)
    return found or compute(context, form.op, arrays, form.attrs)


def run_eagerly(
    context: Context,
    tape: Tape,
    places: Sequence[Place],
    inputs: Sequence[Any],
    wanted: Collection[int],
    values: dict[int, Any],
    generated: bool = False,
) -> Iterator[None]:
    """Fill `values` by slot, yielding after each op. One that raises names the line that recorded it."""
    steps = steps_of(tape)
    last_use = {operand: i for i, step in enumerate(steps) for operand in step.operands}
    for i, (step, place) in enumerate(zip(steps, places, strict=False)):
        arrays = [inputs[~operand] if operand < 0 else values[operand] for operand in step.operands]
        try:
            context.replayed = place
            made = (
                run_op(context, tape.forms[i], arrays)
                if generated
                else compute(context, step.op, arrays, step.attrs)
            )
            values.update(zip(step.slots, made, strict=True))
        finally:
            context.replayed = None
        for slot in (*step.operands, *step.slots):
            if last_use.get(slot, i) == i and slot not in wanted:
                values.pop(slot, None)
        yield
