"""Autograd as users call it: `backward`, `grad`, hooks, and a tensor's place in the graph."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from nbdl.base.context import local, structure
from nbdl.base.errors import error, unsupported
from nbdl.core import engine, placing, release, stepwise
from nbdl.core.deferred import on_failure
from nbdl.core.dispatch import refresh
from nbdl.core.node import Node, Storage, new_storage
from nbdl.core.origins import cut_off
from nbdl.core.tensors import Tensor, expect_tensor, method, note, over
from nbdl.core.values import Value

__all__ = ["detach"]

Tensors = Tensor | Iterable[Tensor]
_REDUCE = "reduce it first, with .mean() or .sum()"
_FOR_EACH = "for each sample's own gradient, reduce it with .sum() or pass grad_outputs=ones_like(outputs)"


def _listed(name: str, tensors: Tensors) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else [expect_tensor(name, each) for each in tensors]
    if not listed:
        raise error(RuntimeError, f"{name}: got an empty list of tensors")
    return listed


def _seed(out: Tensor, seed: Tensor | None, fix: str = _REDUCE) -> Tensor | None:
    if out._base is not None:
        refresh(out)
    if not out._tracked:
        raise error(
            RuntimeError,
            "this tensor does not require grad and does not have a grad_fn: nothing to differentiate",
            "compute it from parameters, outside no_grad(), with no detach(), item() or argmax() between",
            clue=("no graph", out),
        )
    shape = out._data.shape
    if seed is None:
        if shape and out.numel() != 1:
            raise error(
                RuntimeError,
                f"grad can be implicitly created only for scalar outputs, and this one has shape {shape}",
                fix,
                clue=("shape", shape),
            )
        return None
    if expect_tensor("backward", seed)._data.shape != shape:
        raise error(
            RuntimeError,
            f"Mismatch in shape: an output of {shape} was given a gradient of {seed._data.shape}",
        )
    if seed.device is not out.device and shape:
        raise placing.apart("backward", out, seed)
    return seed.to(out)


def _seeds(outputs: list[Tensor], given: Any, fix: str = _REDUCE) -> list[Tensor | None]:
    seeds = [None] * len(outputs) if given is None else [given] if isinstance(given, Tensor) else list(given)
    if len(seeds) != len(outputs):
        raise error(RuntimeError, f"got {len(outputs)} outputs and {len(seeds)} gradients for them")
    return [_seed(out, seed, fix) for out, seed in zip(outputs, seeds, strict=True)]


def _differentiable(name: str, inputs: Tensors) -> list[Tensor]:
    listed = _listed(name, inputs)
    for i, tensor in enumerate(listed):
        if not tensor.requires_grad:
            raise error(
                RuntimeError, f"{name}: input {i} does not require grad", "call .requires_grad_() on it first"
            )
    return listed


def backward(
    tensors: Tensors,
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf that they depend on, or of `inputs` alone."""
    outputs = _listed("backward", tensors)
    wanted = None if inputs is None else _differentiable("backward", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    engine.run_backward(outputs, _seeds(outputs, grad_tensors), retain, create_graph, wanted)


def _backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf that it depends on, or of `inputs` alone."""
    wanted = None if inputs is None else _differentiable("backward", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    engine.run_backward((self,), (_seed(self, gradient),), retain, create_graph, wanted)


_backward.__name__ = "backward"
method(_backward)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `grad` attribute changes."""
    if not only_inputs:
        raise unsupported("grad", "only_inputs", only_inputs)
    if is_grads_batched:
        raise unsupported("grad", "is_grads_batched", is_grads_batched)
    roots, wanted = _listed("grad", outputs), _differentiable("grad", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    unused = materialize_grads if allow_unused is None else allow_unused
    grads = engine.run_grad(
        roots, _seeds(roots, grad_outputs, _FOR_EACH), retain, create_graph, wanted, unused
    )
    if materialize_grads:
        return tuple(x.new_zeros(x.shape) if g is None else g for x, g in zip(wanted, grads, strict=True))
    return tuple(grads)


# ---- a tensor's place in the graph


def _get_requires_grad(self: Tensor) -> bool:
    refresh(self)
    return self._tracked


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    if bool(requires_grad) == _get_requires_grad(self):
        return self
    if self._node is not None:
        raise error(RuntimeError, "you can only change requires_grad flags of leaf variables", "use detach()")
    if not self.is_floating_point():
        raise error(
            RuntimeError,
            f"only Tensors of floating point dtype can require gradients, and this one is {self.dtype}",
            "convert it with .float()",
        )
    cut_off("frozen", self, self)._tracked = bool(requires_grad)
    if self._base is not None:  # it starts a graph of its own
        self._base, self._chain = None, ()
    if self.__class__ is not Tensor:  # a parameter, frozen or thawed
        structure.edits += 1
    return self


def _get_grad(self: Tensor) -> Tensor | None:
    recorder = local.context.recorder
    if recorder is not None:
        recorder.note_gradients((self,))
    return self._grad


def _set_grad(self: Tensor, grad: Tensor | None) -> None:
    if grad is not None and (expect_tensor("grad", grad).shape != self.shape or grad.dtype != self.dtype):
        expected, got = (f"{tuple(each.shape)}, {each.dtype}" for each in (self, grad))
        raise error(RuntimeError, f"a tensor of {expected} cannot be given a gradient of {got}")
    if grad is not None and grad.device is not self.device:
        raise placing.apart("grad", self, grad)
    _get_grad(self)
    if grad is None:
        note("cleared", self)
    self._grad = grad


def _get_grad_fn(self: Tensor) -> Node | None:
    refresh(self)
    return self._node


def _get_data(self: Tensor) -> Tensor:
    """An alias whose writes autograd does not notice."""
    storage = self._storage
    unwatched = release.Unwatched(storage) if storage.spent else new_storage()
    unwatched.exports = storage.exports = storage.exports if storage.exports != () else []
    unwatched.readonly, unwatched.made_at = storage.readonly, placing.origin(storage)
    return cut_off("data", self, over(note("detach", self)._data, unwatched))


def _set_data(self: Tensor, other: Tensor) -> None:
    if self._tracked and not expect_tensor("data", other).is_floating_point():
        raise error(RuntimeError, f"a tensor that requires grad cannot hold data of {other.dtype}")
    if other._data is self._data:  # the second half of `p.data -= step`
        return
    on_failure(partial(_hold, self, self._data, self._storage))
    release.note_quiet_write(self._storage)
    _hold(self, other._data, _get_data(other)._storage)


def _hold(self: Tensor, value: Value, storage: Storage) -> None:
    self._data, self._storage = value, storage
    self._base, self._chain = None, ()
    structure.edits += 1


for _name, _property in {
    "requires_grad": property(_get_requires_grad, requires_grad_),  # type: ignore[arg-type]
    "grad": property(_get_grad, _set_grad, lambda self: _set_grad(self, None)),
    "grad_fn": property(_get_grad_fn),
    "is_leaf": property(lambda self: _get_grad_fn(self) is None),
    "retains_grad": property(lambda self: getattr(_get_grad_fn(self), "retained", None) is not None),
    "data": property(_get_data, _set_data),
}.items():
    setattr(Tensor, _name, _property)


@method
def detach(input: Tensor) -> Tensor:
    """An alias that is outside the graph."""
    return cut_off("detach", input, over(note("detach", input)._data, input._storage))


@method
def detach_(self: Tensor) -> Tensor:
    if self._base is not None:
        raise error(RuntimeError, "Can't detach views in-place", "use `x = x.detach()`")
    cut_off("detach", note("detach", self), self)
    self._node, self._tracked = None, False
    return self


def _needs_grad(name: str, tensor: Tensor) -> None:
    if not tensor.requires_grad:
        raise error(RuntimeError, f"{name}: this tensor does not require grad, so it gets no gradient")


@method
def retain_grad(self: Tensor) -> None:
    """Keep this tensor's gradient in `grad`, although it is not a leaf."""
    _needs_grad("retain_grad", self)
    if self._node is not None:
        self._node.retained = weakref.ref(self)


class RemovableHandle:
    """What `register_hook` returns."""

    _ids = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self.id = hooks, next(self._ids)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)
        structure.edits += 1

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(gradient)` in every backward pass. What it returns, unless None, replaces the gradient."""
    _needs_grad("register_hook", self)
    holder = self._node or self
    if holder is self:
        structure.edits += 1
    if holder._hooks is None:
        holder._hooks = stepwise.Hooks()
    return RemovableHandle(holder._hooks, hook)


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook(self)` at the end of every backward pass that adds to this leaf's `grad`."""
    _needs_grad("register_post_accumulate_grad_hook", self)
    if self._node is not None:
        raise error(RuntimeError, "post accumulate grad hooks cannot be registered on non-leaf tensors")
    structure.edits += 1
    hooks = self._hooks = self._hooks if isinstance(self._hooks, stepwise.Hooks) else stepwise.Hooks()
    return RemovableHandle(hooks.accumulated, hook)
