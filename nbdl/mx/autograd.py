"""Recording and differentiating."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.engine import run_grad
from nbdl.mx._engine import engine
from nbdl.mx._modes import Mode, modes
from nbdl.mx._ops.heads import with_gradient
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError, explain_missing, listed
from nbdl.mx.ndarray import _backward
from nbdl.mx.ndarray._calls import call, holding, step_to
from nbdl.mx.ndarray._trail import Inputs
from nbdl.mx.ndarray.ndarray import NDArray, attach
from nbdl.mx.symbol import Symbol, var
from nbdl.mx.symbol._recorded import entry_of

__all__ = [
    "Function", "backward", "get_symbol", "grad", "is_recording", "is_training", "mark_variables", "pause",
    "predict_mode", "record", "set_recording", "set_training", "train_mode",
]  # fmt: skip


def record(train_mode: bool = True) -> Mode:
    """What is computed inside `with record():` can be differentiated."""
    return Mode(True, train_mode)


def pause(train_mode: bool = False) -> Mode:
    return Mode(False, train_mode)


def train_mode() -> Mode:
    return Mode(None, True)


def predict_mode() -> Mode:
    return Mode(None, False)


def is_recording() -> bool:
    return modes.recording


def is_training() -> bool:
    return modes.training


def set_recording(is_recording: bool) -> bool:
    before, modes.recording = modes.recording, bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    before, modes.training = modes.training, bool(train_mode)
    return before


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    """`attach_grad`, with gradients that go into the arrays given."""
    variables = listed(variables)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for array, gradient, request in zip(variables, listed(gradients), requests, strict=True):
        attach(array, request).buffer = gradient._tensor


def _flat(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple):
        for each in nested:
            yield from _flat(each)
    else:
        yield nested


def _heads(heads: Any, head_grads: Any) -> tuple[list[Any], list[Any]]:
    flat = list(_flat(heads))
    if not flat:
        raise error(MXNetError, "backward: got no arrays to differentiate")
    return flat, [None] * len(flat) if head_grads is None else list(_flat(head_grads))


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """One pass for the sum of all `heads`, which may be in nested lists."""
    _backward.backward(*_heads(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients as new arrays. No variable's `grad` changes."""
    if engine.waits():
        return engine.join(grad, heads, variables, head_grads, retain_graph, create_graph, train_mode)
    heads, head_grads = _heads(heads, head_grads)
    wanted, reached = listed(variables), _backward.graph_of(heads)[1]
    for i, array in enumerate(wanted):
        if array._variable not in reached:
            fix = "call attach_grad() on it before recording, and compute the heads from it"
            raise error(MXNetError, f"grad: variable {i} is not among those that the heads came from", fix)
    roots, seeds = _backward.roots_of(heads, head_grads)
    retain = create_graph if retain_graph is None else retain_graph
    leaves = [array._tensor for array in wanted]
    with Mode(create_graph, train_mode):
        found = run_grad(roots, seeds, retain, create_graph, leaves, True) if roots else [None] * len(leaves)
    grads = [
        holding(array._results, core.zeros_like(array._tensor) if g is None else g.contiguous(), array._ctx)
        for array, g in zip(wanted, found, strict=True)
    ]
    sources = [each._trail for each in heads + head_grads if each is not None and each._trail is not None]
    for each in grads if create_graph else ():
        each._trail = step_to(each._tensor, "grad", Inputs(sources))
    return grads[0] if isinstance(variables, NDArray) else grads


def get_symbol(x: Any) -> Symbol:
    """What was recorded on the way to `x`, for `tojson` and `viz`. `nbdl.graph(x)` shows more."""
    _backward.graph_of([x])
    return var("var0") if x._variable is not None else Symbol([entry_of(x._trail)])


class Function:
    """A function with a gradient of its own. Subclass it, and call a new instance each time."""

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no forward method")

    def backward(self, *output_grads: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no backward method")

    def __call__(self, *inputs: Any) -> Any:
        name, kind, ctx = type(self).__name__, inputs[0]._results, inputs[0]._ctx

        def through(method: Any, tensors: tuple[Tensor, ...]) -> Any:
            with pause():
                result = method(*[holding(kind, constant(each), ctx) for each in tensors])
            for each in listed(result) or [None]:
                if not isinstance(each, NDArray):
                    got = type(each).__name__
                    raise error(MXNetError, f"{name}.{method.__name__} has to return NDArrays, got {got}")
            return result._tensor if isinstance(result, NDArray) else tuple(each._tensor for each in result)

        def run(*tensors: Tensor) -> Any:
            return with_gradient(
                name,
                lambda *given: through(self.forward, given),
                lambda *grads: listed(through(self.backward, grads)),
                *tensors,
            )

        run.__name__ = name
        return call(run, inputs)


explain_missing(__name__)
