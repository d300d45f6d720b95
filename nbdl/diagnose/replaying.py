"""Running a step again on the eager kernels, to give a trace its arrays. Only copies are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbdl.base import gpu
from nbdl.base.context import Context, local
from nbdl.core import native, placing
from nbdl.core.dispatch import compute, own
from nbdl.core.engine import BACKWARD
from nbdl.diagnose.entries import Began, Cell, Taped
from nbdl.diagnose.measures import copy_of
from nbdl.diagnose.shadows import Shadows, owner_of
from nbdl.diagnose.trace import Call, Datum, Pass, Trace
from nbdl.ops import Op

MOST_BYTES = 512 << 20
"""Of arrays that a trace keeps. Past that it keeps only small ones."""
SMALL = 1 << 16


class Bind(NamedTuple):
    """From here on, `datum` is what the cell holds."""

    cell: Cell
    datum: Datum


class Run(NamedTuple):
    op: Op
    attrs: tuple[Any, ...]
    form: Any
    cells: list[Cell]
    first: int
    written: int
    call: Call
    differentiated: Pass | None
    updates: bool
    """Whether it is a built-in optimizer's routine."""


Instruction = Bind | Run


def _are_in_memory(later: Sequence[Instruction]) -> bool:
    """Whether the weights that these look at can be read. Those made in this step have no array here."""
    binds = (each for each in later if isinstance(each, Bind) and each.datum.role == "parameter")
    return all(each.cell.__class__ is not int for each in binds)


def replay(trace: Trace, instructions: Sequence[Instruction], shadows: Shadows, fresh: bool) -> None:
    """If the step is `fresh`, memory is as it left it. Then an optimizer that ended it need not run again."""
    context, runs = local.context, [(i, each) for i, each in enumerate(instructions) if isinstance(each, Run)]
    end = len(instructions)
    while fresh and runs and runs[-1][1].updates and _are_in_memory(instructions[runs[-1][0] :]):
        end = runs.pop()[0]
    shadows.will_write = not fresh or any(run.written for _, run in runs)
    last_use: dict[int, int] = {}
    for position, each in enumerate(instructions):
        for cell in each.cells if isinstance(each, Run) else (each.cell,):
            if cell.__class__ is int:
                last_use[cell] = position
    machine = _Machine(context, shadows)
    for position, each in enumerate(instructions):
        if isinstance(each, Bind):
            now = position > end and each.cell.__class__ is not int
            machine.bind(each.datum, each.cell if now else machine.fetch(each.cell))
        elif position < end:
            try:
                machine.run(each)
            except Exception:
                trace.failed = trace.failed or each.call
        for cell in each.cells if isinstance(each, Run) else (each.cell,):
            if cell.__class__ is int and last_use[cell] == position:
                machine.arrays.pop(cell, None)
    for slot in (slot for each in trace.passes for slot in each.slots):
        if slot.flow is not None:
            slot.known_grad = slot.flow.known
        if slot.datum is not None and slot.known_grad is not None:
            slot.datum.known_grad = slot.known_grad
    for change in (change for update in trace.updates for change in update.changes):
        if change.after is not None and change.after is not change.before:
            after = change.after.known
            change.after.known = None if after is None or shadows.is_real(after) else after


def run_program(entries: Sequence[Any], shadows: Shadows) -> bool:
    """Run a step that is one program as that, which repeats its rounding too. Gives whether it was one."""
    tapes = [each for each in entries if not isinstance(each, Began)]
    if len(tapes) != 1 or not isinstance(taped := tapes[0], Taped) or taped.program is None:
        return False
    if not all(form.op.repeatable for form in taped.tape.forms):
        return False
    arrays = list(map(shadows.of, taped.inputs))
    if any(shadows.is_real(arrays[position]) for position in taped.program.written):
        return False
    return taped.program.run_once(arrays) is not None


class _Machine:
    def __init__(self, context: Context, shadows: Shadows) -> None:
        self.arrays: dict[int, Any] = {}
        self._context, self._shadows = context, shadows
        self._bound: dict[int, list[Datum]] = {}
        """By the id of their memory's owner."""
        self._room = MOST_BYTES

    def fetch(self, cell: Cell) -> Any:
        if cell.__class__ is int:
            return self.arrays.get(cell)
        return None if cell is None else self._shadows.of(cell)

    def _fits(self, array: Any) -> bool:
        if array.nbytes > max(SMALL, self._room):
            return False
        self._room -= array.nbytes
        return True

    def bind(self, datum: Datum, array: Any) -> None:
        if array is not None:
            owner = id(owner_of(array))
            if owner in self._bound or self._shadows.is_real(array) or self._fits(array):
                datum.known = array
                self._bound.setdefault(owner, []).append(datum)

    def _before_write(self, array: Any) -> None:
        for datum in self._bound.pop(id(owner_of(array)), ()):
            datum.known = copy_of(datum.known) if self._fits(datum.known) else None

    def run(self, run: Run) -> None:
        """An op that cannot be run leaves its results unknown, and so those of all that depend on them."""
        op, arrays = run.op, list(map(self.fetch, run.cells))
        if not op.repeatable or any(each is None for each in arrays):
            return
        real = [i for i in range(run.written) if self._shadows.is_real(arrays[i])]
        if real and not run.form.results and (op.name == "write" or not self._shadows.complete):
            return
        for i in range(run.written):
            if i in real:
                arrays[i] = copy_of(arrays[i])
            else:
                self._before_write(arrays[i])
        if op is BACKWARD:
            results = self._differentiate(run, arrays)
        else:
            found = run.form.native and native.slot.run(op, arrays, run.attrs)
            results = found or compute(self._context, op, arrays, run.attrs)
        self.arrays.update(enumerate(results[: len(run.form.results)], run.first))

    def _differentiate(self, run: Run, arrays: list[Any]) -> list[Any]:
        seen: dict[int, Any] = {}
        quietly, index = self._context.quiet_pass, placing.index_for(BACKWARD, arrays, run.attrs)
        if index is None:
            results = own(quietly(BACKWARD.body, native.eager, *arrays, *run.attrs, seen=seen), arrays)
        else:
            with gpu.on(index):
                backward = placing.kernels().backward
                results = quietly(backward, BACKWARD, arrays, run.attrs, seen, native.generated_gradients)
        if (each := run.differentiated) is not None:
            seeds = sum(one is None for one in run.attrs[1])
            each.saved = arrays[run.written + seeds :]
            for position, gradient in seen.items():
                slot = each.slots[position]
                if not slot.name:  # clipping may write to a leaf's, once that is a result
                    gradient = copy_of(gradient)
                slot.known_grad = gradient if self._fits(gradient) else None
        return results
