"""In-place ops: the ordinary op, one `write`, and a new autograd node for the base that was written."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection
from typing import Any

from nbdl.base import dtypes
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite, here
from nbdl.core import moving, placing, release
from nbdl.core.deferred import on_failure
from nbdl.core.dispatch import apply, linking, rebase, refresh, submit
from nbdl.core.node import Node, Storage, new_storage, tick
from nbdl.core.tensors import Tensor, method, over
from nbdl.ops import elementwise, move, views
from nbdl.ops.spec import broadcast, dense


def check_writable(target: Tensor) -> None:
    if target._storage.readonly:
        raise error(
            RuntimeError, "this tensor shares the memory of a read-only NumPy array", "clone() it first"
        )
    layout = target._data.layout
    if not layout.is_dense and any(
        n > 1 and not step for n, step in zip(layout.shape, layout.spec.strides, strict=True)
    ):
        raise error(
            RuntimeError,
            f"more than one element of this tensor of shape {target._data.shape} refers to a single memory "
            "location, so it cannot be written in place",
            "clone() the expanded tensor first",
        )


def mark_written(storages: Collection[Storage], site: RawSite | None) -> None:
    now, spent = tick(), False
    for storage in storages:
        storage.written = now
        storage.written_at = site
        if storage.spent:
            storage.spent, spent = False, True
    context = local.context
    if spent:
        release.after_write(context, storages)
    if context.recorder is not None:
        context.recorder.note_writes(storages, site)


@uninterrupted
def assign(target: Tensor, source: Tensor, computed: bool = False) -> Tensor:
    """Store `source`, which has the target's dtype, in `target`.

    `computed` says that nothing else refers to `source`, so that the target may take over its node.
    """
    context, site = local.context, here()
    shape = target._data.shape
    if source._data.shape != shape and broadcast("copy_", shape, source._data.shape) != shape:
        raise error(
            RuntimeError,
            f"a result of shape {source._data.shape} cannot be stored in a tensor of shape {shape}",
            "use the op that makes a new tensor, such as `x = x + y` for `x += y`",
        )
    check_writable(target)
    device = target._data.layout.device
    if source._data.layout.device is not device and (source.ndim or source.is_cuda or source.requires_grad):
        source, computed = moving.move(source, device), False
    refresh(target)
    refresh(source)
    base = target if target._base is None else target._base
    node = None
    if context.grad_enabled and (base._tracked or source._tracked) and base.is_floating_point():
        if base._tracked and base._node is None:
            what = "a leaf" if base is target else "a view of a leaf"
            raise error(
                RuntimeError,
                f"{what} Variable that requires grad is being used in an in-place operation",
                "do it inside `with nbdl.no_grad():`, or make a new tensor",
            )
        node = source._node if computed and base is target else None
        node = node or update_node(base, source, target._chain, site)
    exposed = [each._data for each in (target, source) if each._storage.exports]
    submit(context, move.write, (target._data, source._data), (), site, exposed, 1)
    mark_written((target._storage,), site)
    if context.journal is not None and base.__class__ is not Tensor:
        context.journal.editing(base, site)
    if target._data.dtype.kind == "i":  # labels, perhaps, and a recorded op that rejects them sees no storage
        target._data.origin = base._data.origin = "write", site, context.scope
    if node is not None:
        on_failure(restorer(base))
        rebase(base, node)
    return target


def restorer(base: Tensor) -> Callable[[], None]:
    """Gives `base` its present node back. To hold either would make compiled code store their values."""
    earlier: list[Any] = [base._node]
    # The callback is a built-in, since an interrupt inside one in Python would be lost.
    ref = weakref.ref(base, functools.partial(earlier.__setitem__, 0))

    def restore() -> None:
        if (tensor := ref()) is not None:
            rebase(tensor, earlier[0])

    return restore


def update_node(base: Tensor, source: Tensor, chain: views.Chain, site: RawSite | None) -> Node | None:
    if views.locate(dense(base._data.shape, base._data.dtype), chain) is None:
        raise error(
            RuntimeError,
            "cannot track gradients through a write to a reshaped view of a tensor that is not contiguous",
            "call .contiguous() on that tensor before taking views of it",
        )
    return linking(move.update, (base, source), (chain,), site)._node


def overwrite(target: Tensor, function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Store `function(target, ...)` in `target`."""
    began = tick()
    result = function(target, *args, **kwargs)
    if result._data.layout.device is not target._data.layout.device and result.is_cuda:
        raise placing.apart(function.__name__ + "_", target, result)
    if result._data.dtype != target._data.dtype:
        if not dtypes.can_cast(result.dtype, target.dtype):
            raise error(
                RuntimeError,
                f"result type {result.dtype} can't be cast to the type of the tensor written, {target.dtype}",
                "use the op that makes a new tensor, such as `x = x / 2` for `x /= 2`",
            )
        result = apply(elementwise.cast, (result,), (target._data.dtype,))
    # Whatever these ops saved of the target is about to be overwritten, so they keep a copy instead.
    stack = [result._node]
    while stack:
        node = stack.pop()
        if node.__class__ is Node and node.time > began and node.saved is not None:
            for i, storage in enumerate(node.storages):
                if storage is target._storage:
                    node.saved[i], node.storages[i] = (
                        over(node.saved[i], storage).clone()._data,
                        new_storage(),
                    )
            stack += node.edges
    return assign(target, result, result._node is not None and result._node.time > began)


def with_inplace(function: Callable[..., Tensor], *names: str) -> Any:
    """Make `function` a method, and add its in-place twin, which also gets `names`."""

    @functools.wraps(function)
    def twin(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return overwrite(self, function, *args, **kwargs)

    twin.__name__ = twin.__qualname__ = function.__name__ + "_"
    method(twin, *names)
    return method(function)
