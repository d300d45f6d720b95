"""A model whose copies on several ranks stay equal, because each backward pass averages their gradients."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, zip_longest
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base.context import local, structure
from nbdl.base.errors import error, unsupported
from nbdl.core import Tensor, engine, release
from nbdl.core.node import Node, tick
from nbdl.distributed import DistError, ProcessGroup
from nbdl.distributed._buckets import Buckets
from nbdl.distributed._channel import fingerprint, listed
from nbdl.distributed._groups import member_of
from nbdl.distributed._memory import described, receiving, settle
from nbdl.nn.modules.module import Module
from nbdl.nn.parameter import is_lazy

__all__ = ["DistributedDataParallel"]

_MOST_CALLS = 1 << 14
"""Forward calls that are remembered. A backward pass has to go through one of them."""


class _Joining(NamedTuple):
    divides_by_all: bool
    throws: bool


class _Calls:
    """When a model's forward calls began and ended, by the clock that nodes note.

    That tells whether a backward pass goes through one, whatever the model returned. Hooks on the parameters
    would too, but a pass with hooks runs op by op.
    """

    def __init__(self, model: DistributedDataParallel) -> None:
        self.times: list[int] = []
        self._model = weakref.ref(model, self._retire)
        engine.finishers = (*engine.finishers, self)

    def _retire(self, _: object) -> None:
        engine.finishers = tuple(each for each in engine.finishers if each is not self)

    def add(self, began: int) -> None:
        if len(self.times) > 2 * _MOST_CALLS:
            del self.times[:_MOST_CALLS]
        self.times += began, tick()

    def __call__(self, nodes: Sequence[Node]) -> None:
        model, times = self._model(), self.times
        if model is not None and any(bisect.bisect(times, node.time) % 2 for node in nodes):
            model._synchronize(nodes)


class _Members:
    """What is worked out about a model's tensors once, for as long as they stay the same."""

    def __init__(self, model: DistributedDataParallel) -> None:
        self.edits, self._cap = structure.edits, model.bucket_bytes_cap
        self.parameters = [each for each in model.module.parameters() if each._tracked]
        self.buffers = list(model.module.buffers()) if model.broadcast_buffers else []
        sizes = f"{sum(each.nbytes for each in self.parameters):,} bytes of gradients"
        sizes += f" and {sum(each.nbytes for each in self.buffers):,} of buffers" if self.buffers else ""
        self.what = f"backward() of {type(model.module).__name__} with {sizes}"
        self._buckets: dict[str, tuple[list[Any], Buckets]] = {}

    def buckets(self, name: str, group: ProcessGroup, tensors: list[Tensor]) -> Buckets:
        layouts = [each._data.layout for each in tensors]
        if name not in self._buckets or self._buckets[name][0] != layouts:
            self._buckets[name] = layouts, Buckets(group, _arrays_of(tensors), self._cap)
        return self._buckets[name][1]


def _arrays_of(tensors: list[Tensor]) -> list[Any]:
    return [each._data.read() for each in tensors]


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) is dict:
        return {name: _moved(item, device) for name, item in value.items()}
    if type(value) in (list, tuple) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))([_moved(item, device) for item in value])
    return value


class DistributedDataParallel(Module):
    """Starts every rank from rank 0's parameters and buffers, and averages gradients in each `backward()`.

    A parameter that only some ranks used counts as zero on the others, so `find_unused_parameters` is not
    needed. `gradient_as_bucket_view` and `static_graph` choose among PyTorch's ways to one result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise error(TypeError, f"DistributedDataParallel: expected a module, got {type(module).__name__}")
        if device_ids is not None and len(device_ids) > 1:
            raise unsupported("DistributedDataParallel", "device_ids", device_ids)
        if device_ids and not all(each.is_cuda for each in module.parameters()):
            message = (
                f"DistributedDataParallel: device_ids={device_ids} is for a model on a GPU, and this is not"
            )
            raise error(ValueError, message, "leave device_ids out, or move the model first")
        if any(map(is_lazy, module.parameters())):
            message = "DistributedDataParallel: the model has lazy parameters, whose shapes are not known yet"
            raise error(RuntimeError, message, "call it on one batch first")
        if (group := member_of(process_group)) is None:
            raise error(ValueError, "DistributedDataParallel: this rank is not in the process_group")
        self.module, self.process_group = module, group
        self.device_ids, self.output_device, self.dim = device_ids or None, output_device, dim
        self.broadcast_buffers, self.find_unused_parameters = broadcast_buffers, find_unused_parameters
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = True
        self._calls = _Calls(self)
        self._members: _Members | None = None
        self._joining: _Joining | None = None
        settle()
        group._channel.agree("DistributedDataParallel()")
        self._check_models()
        if init_sync:
            self._share_model(group, 0)

    def _share_model(self, group: ProcessGroup, root: int) -> None:
        if group.size() > 1:
            with receiving(list(self.module.parameters())) as parameters:
                arrays = parameters + _arrays_of(
                    list(self.module.buffers()) if self.broadcast_buffers else []
                )
                Buckets(group, arrays, self.bucket_bytes_cap).broadcast(arrays, root)

    def _check_models(self) -> None:
        group = self.process_group
        named = [
            *self.module.named_parameters(),
            *(self.module.named_buffers() if self.broadcast_buffers else ()),
        ]
        mine = [
            f"{name} of {described(name, each)}{'' if each.requires_grad else ', not trained'}"
            for name, each in named
        ]
        if len({*group._channel.agree("DistributedDataParallel's check", fingerprint("\n".join(mine)))}) == 1:
            return
        first, *others = group._channel.swap(mine)
        for rank, theirs in zip(group._members[1:], others, strict=True):
            for expected, got in zip_longest(first, theirs, fillvalue="nothing more"):
                if expected != got:
                    message = f"rank {group._members[0]} has {expected} where rank {rank} has {got}"
                    fix = "build the same model on every rank"
                    raise error(DistError, f"DistributedDataParallel: the models differ: {message}", fix)

    def forward(self, /, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.device_ids[0])
        if not (local.context.grad_enabled and self.require_backward_grad_sync):
            return self.module(*inputs, **kwargs)
        began = tick()
        result = self.module(*inputs, **kwargs)
        self._calls.add(began)
        return result

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of the forward calls inside add up on each rank, until a later pass averages them."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    @contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Lets the ranks take different numbers of steps inside the block.

        One that has finished adds zeros to the others' gradients, and in the end gets their model.
        """
        before = self._joining
        self._joining = _Joining(divide_by_initial_world_size, throw_on_early_termination) if enable else None
        try:
            yield
            group = member_of(self.process_group)
            if enable and group is not None and group.size() > 1:
                steps = 0
                while self._synchronize(None):
                    steps += 1
                waits = group._channel.agree("the end of join()", steps)
                self._share_model(group, waits.index(0))
        finally:
            self._joining = before

    def _synchronize(self, nodes: Sequence[Node] | None) -> bool:
        """Average the gradients of a pass. With no pass, give zeros, and say whether any rank had one."""
        group, members = member_of(self.process_group), self._members
        if members is None or members.edits != structure.edits:
            members = self._members = _Members(self)
        if not members.parameters or group is None or group.size() == 1:
            return False
        if nodes is not None:
            # Otherwise a compiled step would store every activation, in case of a second pass.
            release.at_once(local.context, nodes)
        settle()
        present = bytes([each._grad is not None and nodes is not None for each in members.parameters])
        notes = group._channel.agree(members.what, -1 if nodes is None else fingerprint(present))
        working = [rank for rank, note in enumerate(notes) if note >= 0]
        if not working:
            return False
        joining = self._joining or _Joining(True, False)
        if joining.throws and len(working) < group.size():
            message = f"only {listed([group._members[rank] for rank in working])} had inputs left"
            raise error(RuntimeError, f"join(throw_on_early_termination=True): {message}")
        if len({*notes}) > 1:
            group._channel.reduce([anywhere := np.frombuffer(present, bool).copy()], "MAX")
            present = anywhere.tobytes()
        grads = []
        for parameter in compress(members.parameters, present):
            grad = parameter._grad
            grads.append(core.zeros_like(parameter) if nodes is None or grad is None else grad)
            if nodes is not None:
                parameter._grad = grads[-1]
        divisor = group.size() if joining.divides_by_all else len(working)
        with receiving(grads) as arrays:
            members.buckets("gradients", group, grads).average(arrays, divisor)
        # PyTorch sends these before the next forward call, which hangs an evaluation on one rank alone.
        if members.buffers:
            buckets = members.buckets("buffers", group, members.buffers)
            buckets.broadcast(_arrays_of(members.buffers), working[0])
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_calls": None, "_members": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._calls, self._members = _Calls(self), None
