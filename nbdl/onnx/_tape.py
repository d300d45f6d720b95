"""Recording one call of a model. No op on its inputs is computed, so any size costs the same."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from nbdl import core, linalg
from nbdl.base.context import Place, local
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, own_files
from nbdl.core import Tensor
from nbdl.core.deferred import unrecorded
from nbdl.core.dispatch import apply, compute
from nbdl.core.values import Form, Value
from nbdl.nn import functional
from nbdl.ops import Kind, Op, move
from nbdl.ops.spec import Shape, dense

UNKNOWN = "its values are not known while a model is exported to ONNX"
_PUBLIC = {*vars(core)["__all__"], *vars(functional)["__all__"], *linalg.__all__}


def _unknown(*_: Any) -> NoReturn:
    raise RuntimeError(UNKNOWN)


RESIZE = Op(
    Kind.ROUTINE,  # so that it stays out of the table: only a tape holds it, and never runs it
    "resize(x; sizes, scales, cubic, aligned)",
    rule=lambda x, sizes, *_: dense((*x.shape[:2], *sizes), x.dtype),
    kernel=_unknown,
)
RESIZE.kind, RESIZE.is_routine = Kind.LIBRARY, False


class Step(NamedTuple):
    form: Form
    operands: Sequence[Value]
    results: Sequence[Value]
    place: Place
    function: str
    """The one of nbdl's that the user called."""


def _called_functions() -> list[str]:
    """The public functions that are running below the user's line, from the innermost."""
    names = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and own_files[frame.f_code.co_filename]:
        # A family of functions shares one code object, and each knows its own name.
        known = frame.f_locals if frame.f_code.co_freevars else {}
        name = known.get("name") or known.get("title") or frame.f_code.co_name
        if isinstance(name, str) and name in _PUBLIC and frame.f_globals["__package__"] != __package__:
            names.append(name)
        frame = frame.f_back
    return names


class Tape:
    """A recorder (see `nbdl.core.deferred`). What does not depend on the inputs is computed if it is read."""

    replays = False
    later = None

    def __init__(self, expressible: Callable[[Op], bool]) -> None:
        self.steps: list[Step] = []
        self.arrays: dict[Value, Any] = {}
        """Of the operands that no step made."""
        self.random: dict[int, tuple[Any, str]] = {}
        """By its id, each array that was drawn and the function that drew it."""
        self.written: set[Value] = set()
        self._expressible = expressible
        self._owners: dict[Value, Value] = {}
        """The value whose memory each is in."""
        self._variable: set[Value] = set()
        """The owners whose contents depend on the inputs."""
        self._pending: list[Step] = []
        self._saved: list[tuple[Any, Any]] = []

    def add_input(self, value: Value) -> None:
        self._owners[value] = value
        self._make_variable(value)

    def _make_variable(self, owner: Value) -> None:
        if owner not in self._variable:
            self._variable.add(owner)
            for value in (owner, *(each for each, home in self._owners.items() if home is owner)):
                _hide(value)

    def see(self, value: Value) -> None:
        if value not in self._owners:
            self._owners[value], self.arrays[value] = value, value.read()

    def record(
        self, form: Form, values: Sequence[Value], site: RawSite | None, scope: Scope | None
    ) -> list[Value]:
        for value in values:
            self.see(value)
        results = form.promises()
        step = Step(form, list(values), results, (site, scope), [form.op.name, *_called_functions()][-1])
        variable = any(
            self._owners[x] in self._variable or id(self.arrays.get(x)) in self.random for x in values
        )
        if not variable and not self._expressible(form.op):  # Its result will do.
            self._pending.append(step)
            self.flush()
            return results
        self.steps.append(step)
        if form.op is move.write:
            self.written.add(owner := self._owners[values[0]])
            if variable and owner not in self._variable:
                self.flush()
                self._make_variable(owner)
        for result in results:
            self._owners[result] = self._owners[values[0]] if form.op.is_view else result
            if variable:
                self._variable.add(self._owners[result])
                _hide(result)
        if not variable:
            self._pending.append(step)
        return results

    def flush(self) -> None:
        steps, self._pending = self._pending, []
        for form, operands, results, _, _ in steps:
            arrays = [value.array for value in operands]
            if form.op is move.write and self._owners[operands[0]] in self.arrays:
                self._saved.append((arrays[0], arrays[0].copy()))
            for value, array in zip(
                results, compute(local.context, form.op, arrays, form.attrs), strict=True
            ):
                value.array = array

    before_reading = before_exchange = flush

    def source(self, array: Any, make: Callable[[], Any], draws: bool) -> None:
        if draws:
            self.random[id(array)] = array, [*_called_functions(), ""][0]

    def resize(self, x: Tensor, sizes: Shape, scales: Any, cubic: bool, aligned: bool) -> Tensor | None:
        """For `interpolate`. None leaves it to its own ops."""
        # The runtime multiplies by a scale in float32, which must round as Python has.
        inexact = scales is not None and not aligned and any(scale * 64 % 1 for scale in scales)
        if inexact or self._owners.get(x._data) not in self._variable:
            return None
        return apply(RESIZE, (x,), (sizes, None if aligned else scales, cubic, aligned))

    def can_slice_now(self, value: Value) -> bool:
        return False

    def guards_shared_memory(self) -> bool:
        return False

    def step_aside(self) -> Tape:
        return self

    def _nothing(self, *_: Any) -> None:
        pass

    snapshot = on_failure = refuse_replay = afterwards = note_gradients = note_writes = after_step = _nothing

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Afterwards every tensor that existed before is as it was."""
        context = local.context
        with unrecorded():
            outer = context.recorder, context.grad_enabled, context.journal
            context.recorder, context.grad_enabled, context.journal = self, False, None
            try:
                yield
            finally:
                context.recorder, context.grad_enabled, context.journal = outer
                for array, contents in reversed(self._saved):
                    array[...] = contents
                for value in self._owners:
                    if value in self.arrays:
                        value.array = self.arrays[value]
                    elif not hasattr(value, "array"):
                        _hide(value)


def _hide(value: Value) -> None:
    value.failure = UNKNOWN
    if hasattr(value, "array"):
        del value.array


def is_in_onnx_export() -> bool:
    return isinstance(local.context.recorder, Tape)
