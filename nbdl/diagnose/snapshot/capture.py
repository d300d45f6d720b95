"""Taking a snapshot on request, of a tensor or of a call, and leaving the program as it was."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

from nbdl import random
from nbdl.autograd import grad
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import own_files
from nbdl.core import Tensor
from nbdl.diagnose.reading import read
from nbdl.diagnose.sampling import Sampler
from nbdl.diagnose.shadows import Shadows
from nbdl.diagnose.snapshot.building import Built
from nbdl.diagnose.snapshot.choosing import with_sources_of, without_asides
from nbdl.diagnose.snapshot.recovering import Ancestry, array_of, failing_call, message_of
from nbdl.diagnose.snapshot.taking import Snapshot, take
from nbdl.diagnose.trace import Datum, Trace
from nbdl.nn import Module


class _Whole(Sampler):
    """Writes everything down as one step."""

    owners: list[Any]
    """Of the last backward pass's slots."""

    def calling(self, module: Any, site: Any) -> None:
        return None

    def differentiating(self, plan: Any, *others: Any, **named: Any) -> None:
        self.owners = plan.owners
        super().differentiating(plan, *others, **named)

    def finish(self, failure: BaseException | None = None, restart: bool = False) -> None:
        pass

    def trace(self) -> Trace:
        return read(self.entries, self.passes, Shadows(self.undo))


@contextmanager
def _apart() -> Iterator[_Whole]:
    """The ops inside run eagerly, and the panel and the doctor do not take them for the program's."""
    context = local.context
    if context.recorder is not None:
        context.recorder.flush()
    whole = _Whole(context)
    whole.detailed = whole.opened = True
    before = context.journal, context.recorder, context.scope, context.spent
    try:
        context.journal, context.recorder, context.scope, context.spent = whole, None, None, []
        yield whole
    finally:
        context.journal, context.recorder, context.scope, context.spent = before


def _variables() -> Mapping[str, object]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and own_files[frame.f_code.co_filename]:
        frame = frame.f_back
    return {} if frame is None else {**frame.f_globals, **frame.f_locals}


def _differentiate(result: Any, ancestry: Ancestry, any_shape: bool = False) -> bool:
    """Run a backward pass that adds to no `grad` and frees nothing, if `result` is a loss that still can."""
    if not (any_shape or result.numel() == 1) or not result.requires_grad:
        return False
    leaves = [each.tensor for each in ancestry.data.values() if each.maker is None and each.requires_grad]
    marks = [(node, node.spent, node.retained) for node in ancestry.nodes]
    try:
        for node in ancestry.nodes:
            node.retained = None
        grad(
            result,
            leaves,
            result.new_ones(result.shape) if any_shape else None,
            retain_graph=True,
            allow_unused=True,
        )
    except RuntimeError:
        return False  # An optimizer has stepped since, and the saved values are gone.
    finally:
        for node, spent, retained in marks:
            node.spent, node.retained = spent, retained
    return True


def of_tensor(tensor: Tensor, retell: Any = None) -> Snapshot:
    """`retell(ancestry)` gives the calls and the root to draw, for a front that has ops of its own."""
    with _apart() as whole:
        ancestry = Ancestry(tensor.grad_fn or tensor)
        ancestry.root.known = tensor._data.read()
        variables = _variables()
        ancestry.recover(variables)
        gradients: dict[Datum, Any] = {}
        if _differentiate(tensor, ancestry, retell is not None):
            local.context.journal = None
            trace = whole.trace()
            trace.evaluate()
            slots = zip(whole.owners, trace.passes[-1].slots, strict=True)
            gradients = {ancestry.data[id(owner)]: slot.known_grad for owner, slot in slots}
        calls, root = (ancestry.calls, ancestry.root) if retell is None else retell(ancestry)
        built = Built(calls, root, variables)
        if gradients:
            return take(built, 1, gradients.get)
        snapshot = take(built, 1, None)
        # Links stay uncoloured, but a click on a parameter shows the gradient that it has.
        snapshot.digests = take(
            built, 1, lambda datum: array_of(getattr(datum.tensor, "_grad", None))
        ).digests
        return snapshot


def of_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Snapshot:
    """If the call fails inside the module, the snapshot has the ops up to the failure."""
    variables = _variables()
    result = failure = None
    with _apart() as whole, _undone(module):
        try:
            result = module(*args, **kwargs)
        except Exception as raised:
            failure = raised
        is_loss = False
        if isinstance(result, Tensor) and result.ndim == 0:
            is_loss = _differentiate(result, Ancestry(result.grad_fn or result))
        local.context.journal = None
        trace = whole.trace()
        calls = without_asides(trace.ops, [])
        failed = None
        if failure is not None:
            call = failing_call(trace, failure)
            if call is None or not call.operands:
                raise failure
            calls, failed = [*calls, call], message_of(failure)
        if not calls:
            kind = type(module).__name__
            raise error(ValueError, f"graph: expected {kind} to run ops, but it ran none", "pass it tensors")
        root = trace.passes[-1].roots[0] if is_loss else None
        built = Built(with_sources_of(calls, []), root, variables, failed)
        return take(built, 1, (lambda datum: datum.grad) if is_loss else None)


@contextmanager
def _undone(module: Module) -> Iterator[None]:
    """Put back the random numbers that were drawn, and the buffers, such as BatchNorm's statistics."""
    tables = [(each._buffers, dict(each._buffers)) for each in module.modules()]
    arrays = [(array, array.copy()) for each in module.buffers() if (array := array_of(each)) is not None]
    try:
        with random.fork_rng():
            yield
    finally:
        for table, before in tables:
            if any(table.get(name) is not buffer for name, buffer in before.items()):
                table.update(before)
        for array, copy in arrays:
            if array.flags.writeable:
                array[...] = copy


def needs_inputs(module: Any) -> bool:
    if isinstance(module, ForeignLayer):
        return True
    try:
        inspect.signature(module.forward).bind()
    except TypeError:
        return True
    return False
