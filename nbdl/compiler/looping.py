"""The recorder of `hybrid()`, which has no calls to go by and cuts the stream of ops into tapes itself.

Every cut is correct. The aim is that a loop gives the same few tapes again and again, so cuts depend only on
the ops and never on the clock, which also keeps a seeded run repeatable. They come:

- at the end of an optimizer's step, and before a loader fetches a batch;
- where a forward pass begins, so that the bookkeeping between two steps, which varies, stays out of them;
- before an anchor: an op that has been seen to come once a round in a loop that has neither of those.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from nbdl.base.context import local
from nbdl.base.interrupts import uninterrupted
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite
from nbdl.compiler.history import Entry, History
from nbdl.compiler.recorder import Recorder
from nbdl.compiler.tape import Tape, run_op
from nbdl.compiler.thrift import Thrift
from nbdl.core.dispatch import arrays_of
from nbdl.core.engine import BACKWARD
from nbdl.core.values import Form, Value

SEARCH_OPS = 64
"""A tape is searched for an anchor whenever it has grown by this much."""
FIRST_FORWARD_OPS = 1024
"""The same for a forward pass, until a backward pass has shown how long those are."""
LONGEST_TAPE = 16_384
SHORTEST_ROUND = 16
LIKE_OPS = 4
"""How many ops must follow an anchor in the same way twice."""
MOST_ANCHORS = 256
LARGE_INPUT = 256 << 10
MOST_INPUT_BYTES = 64 << 20
"""Of large inputs to ops that need no gradient. Eagerly they might have been freed by now."""
PROBE_TAPES = 48
"""After this many more eager tapes than native ones, recording pauses, since it only costs time."""
PROBE_OPS = 8192
"""The same, for the ops of tapes that were all new."""
REST_RATIO = 16
"""The ops that then run at once, for each that was recorded in vain."""
LONGEST_REST = 100_000

Anchors = dict[Form, Any]
"""Each with the module that it is in, which tells the rounds of a loop from the like layers of a model."""


def _module_of(scope: Scope | None) -> Any:
    return scope and scope[1]


def _start_of_round(ops: Sequence[Hashable]) -> int | None:
    """The position of the rarest op that keeps coming. Of equals, the first is where the loop began."""
    positions: dict[Hashable, list[int]] = {}
    for position, op in enumerate(ops):
        positions.setdefault(op, []).append(position)
    for first, *later in sorted(positions.values(), key=len):
        lasting = later and 3 * (later[-1] - first) >= len(ops) and 2 * later[-1] >= len(ops)
        if lasting and ops[first : first + LIKE_OPS] == ops[later[0] : later[0] + LIKE_OPS]:
            return first
    return None


@uninterrupted
class LoopRecorder(Recorder):
    serves_calls = False
    _COUNTS = (
        "_patience", "_misses", "_forward", "_learning", "_longest_graph", "_room", "_since_backward",
        "_vain_tapes", "_vain_ops", "_new_ops", "_rest",
    )  # fmt: skip

    def __init__(self, history: History, later: Callable[..., Any] | None) -> None:
        super().__init__(history, later)
        self._thrift = Thrift()
        self._forward = False
        """Whether a forward pass has begun and its backward pass has not."""
        self._learning = False
        """Whether the tape has, or follows, part of a training step."""
        self._longest_graph = 0
        self._room = SEARCH_OPS
        self._anchors: Anchors = {}
        self._forward_anchors: Anchors = {}
        """Found inside what looked like a forward pass. A backward pass proves them wrong."""
        self._large: dict[int, int] = {}
        self._large_bytes = 0
        self._since_backward = 1 << 30
        """In tapes."""
        self._vain_tapes = self._vain_ops = self._new_ops = self._rest = 0

    def record(
        self, form: Form, values: Sequence[Value], site: RawSite | None, scope: Scope | None
    ) -> list[Value]:
        if self._rest and form.op is not BACKWARD:
            self._rest -= 1
            results = form.promises()
            arrays = run_op(local.context, form, arrays_of(values))
            for value in reversed(results):
                value.array = arrays.pop()
            return results
        # An op on memory shared with NumPy comes without its place in autograd.
        if form.recipe is not None or (
            self._shared_at == len(self._forms) and scope is not None and local.context.grad_enabled
        ):
            if not self._forward:
                self.cut()
                self._forward = self._learning = True
                self._room = self._forward_room()
        elif form.op is BACKWARD:
            self._note_backward(form)
        elif not form.op.is_routine:
            self._weigh(form, values, scope)
        self._room -= 1
        if self._room < 0:
            self._search()
        anchors = self._forward_anchors if self._learning else self._anchors
        if (
            form in anchors
            and anchors[form] is _module_of(scope)
            and (len(self._forms) >= SHORTEST_ROUND or self._large_bytes > MOST_INPUT_BYTES // 4)
        ):
            self._cut_round()
        if self._rest:  # it began at one of those cuts
            return self.record(form, values, site, scope)
        return Recorder.record(self, form, values, site, scope)

    # ---- where to cut

    def _forward_room(self) -> int:
        return SEARCH_OPS + 3 * self._longest_graph if self._longest_graph else FIRST_FORWARD_OPS

    def _note_backward(self, form: Form) -> None:
        self._longest_graph = max(self._longest_graph, len(form.attrs[0]))
        self._forward_anchors.clear()
        self._forward, self._learning, self._since_backward, self._rest = False, True, 0, 0
        # Clipping and a hand-written update take a few ops a parameter.
        self._room = SEARCH_OPS + 8 * (len(form.operands) + len(form.results))

    def note_gradients(self, leaves: Collection[Any]) -> None:
        # A backward pass with hooks is not one routine, and this is its only sign.
        if self._forward:
            self._forward, self._since_backward, self._rest = False, 0, 0
        self._graded += leaves
        if len(self._graded) > LONGEST_TAPE:
            self._graded = list(dict.fromkeys(self._graded))

    def _weigh(self, form: Form, values: Sequence[Value], scope: Scope | None) -> None:
        for value in values:
            array = getattr(value, "array", None)
            if array is not None and array.nbytes >= LARGE_INPUT and id(array) not in self._large:
                if self._large_bytes > MOST_INPUT_BYTES:
                    self._add_anchor(form, scope)
                    self._cut_round()
                self._large[id(array)] = array.nbytes
                self._large_bytes += array.nbytes

    def _search(self) -> None:
        forms, scopes = self._forms, [scope for _, scope in self._places]
        start = _start_of_round([(form, id(_module_of(at))) for form, at in zip(forms, scopes, strict=False)])
        if start is not None:
            self._add_anchor(forms[start], scopes[start])
        self._room = max(SEARCH_OPS, len(forms))
        if len(forms) >= (LONGEST_TAPE if self._learning else LONGEST_TAPE // 4):
            self._cut_round()

    def _add_anchor(self, form: Form, scope: Scope | None) -> None:
        anchors = self._forward_anchors if self._learning else self._anchors
        if len(anchors) >= MOST_ANCHORS:
            anchors.clear()
        anchors[form] = _module_of(scope)

    def _cut_round(self) -> None:
        graded, learning = self._graded, self._learning
        self._run_tape()
        self._graded = list(dict.fromkeys(graded))  # a backward pass may still be on its way to these
        self._learning = learning

    _run_part = _cut_round

    def cut(self) -> None:
        """Run the tape at a point where the loop repeats."""
        self._forward = False
        self._run_tape()

    after_step = cut

    def step_aside(self) -> None:
        self._run_tape()

    def _run_tape(self) -> None:
        context = local.context
        recorder = context.recorder
        try:
            # A signal handler or an observer that reads a tensor meanwhile must not run the tape again.
            context.recorder = None
            Recorder._run_tape(self)
        finally:
            context.recorder = recorder
            self._learning = self._forward
            self._room = self._forward_room() if self._forward else SEARCH_OPS
            if self._large:
                self._large, self._large_bytes = {}, 0

    def snapshot(self, value: Value) -> Value | None:
        # Between steps, running the tape is cheaper than copying a whole data set to pick a batch from it.
        between = not self._learning and local.context.scope is None
        if self._rest or (between and value.array.nbytes >= LARGE_INPUT):
            return None
        return super().snapshot(value)

    # ---- what to compile

    def _is_training(self) -> bool:
        return self._learning and self._since_backward < 8

    def _compiles_at_once(self, tape: Tape) -> bool:
        return False  # nobody has said that it will come again

    def _sightings_needed(self, tape: Tape) -> int:
        return self._thrift.sightings_needed(tape, self._is_training(), self._patience)

    def _missed(self, seen: int) -> None:
        if self._is_training():
            self._count_miss(not seen)
        elif seen < PROBE_TAPES // 2:  # one that comes more often will be compiled
            self._vain_tapes += 1
            self._vain_ops += len(self._forms)
            self._new_ops = 0 if seen else self._new_ops + len(self._forms)
            # Many reads between two steps are no reason to pause, which would swallow the next one's start.
            many = self._vain_tapes >= PROBE_TAPES and self._since_backward > 4 * PROBE_TAPES
            if many or self._new_ops >= PROBE_OPS:
                self._rest = min(REST_RATIO * self._vain_ops, LONGEST_REST)
                self._vain_tapes = self._vain_ops = self._new_ops = 0
                self.history.add_fallback("runs ops at once, for a while, where they do not repeat")

    def _compiled(self, entry: Entry, remembered: bool) -> None:
        if remembered:
            self._thrift.take_over(entry)
        else:
            self._thrift.owe(entry, self._is_training())

    def memoir(self) -> dict[str, Any]:
        return {**super().memoir(), "thrift": self._thrift.memoir()}

    def remember(self, saved: dict[str, Any]) -> None:
        super().remember(saved)
        self._thrift.remember(saved["thrift"], self._entries.values())

    def _ran(self, tape: Tape, entry: Entry | None, *_: Any) -> None:
        self._since_backward += 1
        self._thrift.clock += 1
        if entry is not None and self._vain_tapes:
            self._new_ops = 0
            self._vain_ops -= self._vain_ops // self._vain_tapes
            self._vain_tapes -= 1
