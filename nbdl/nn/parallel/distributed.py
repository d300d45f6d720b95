"""A model whose copies on several ranks stay equal, because each backward pass averages their gradients."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.errors import error, unsupported
from nbdl.core import Tensor, engine
from nbdl.core.node import Node, tick
from nbdl.core.tensors import wrap
from nbdl.distributed import DistError, _buckets
from nbdl.distributed._channel import fingerprint
from nbdl.distributed._groups import member_of
from nbdl.distributed._memory import described, settle, writing
from nbdl.nn.modules.module import Module
from nbdl.nn.parameter import is_lazy

__all__ = ["DistributedDataParallel"]

_MOST_CALLS = 1 << 14
"""Forward calls that are remembered. A backward pass has to go through one of them."""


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
            model._synchronize()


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
        settle()
        group._channel.agree("DistributedDataParallel()")
        self._check_models()
        if init_sync:
            with writing(list(module.parameters())) as arrays:
                _buckets.broadcast(group, arrays + self._buffer_arrays(), self.bucket_bytes_cap)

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

    def _buffer_arrays(self) -> list[Any]:
        return [each._data.read() for each in self.module.buffers()] if self.broadcast_buffers else []

    def forward(self, /, *inputs: Any, **kwargs: Any) -> Any:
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

    def _synchronize(self) -> None:
        parameters = [each for each in self.module.parameters() if each._tracked]
        group = member_of(self.process_group)
        if not parameters or group is None or group.size() == 1:
            return
        settle()
        buffers, channel = self._buffer_arrays(), group._channel
        sizes = sum(each.nbytes for each in parameters), sum(each.nbytes for each in buffers)
        what = f"backward() of {type(self.module).__name__} with {sizes[0]:,} bytes of gradients"
        present = bytes(each._grad is not None for each in parameters)
        what += f" and {sizes[1]:,} of buffers" if buffers else ""
        if len({*channel.agree(what, fingerprint(present))}) > 1:
            anywhere = np.frombuffer(present, bool).copy()
            channel.reduce([anywhere], "MAX")
            for parameter, used in zip(parameters, anywhere, strict=True):
                if used and parameter._grad is None:
                    parameter._grad = wrap(np.zeros_like(parameter._data.read(), order="C"))
        grads: list[Tensor] = [each._grad for each in parameters if each._grad is not None]
        with writing(grads) as arrays:
            _buckets.average(group, arrays, self.bucket_bytes_cap, group.size())
        # PyTorch sends these before the next forward call, which hangs an evaluation on one rank alone.
        _buckets.broadcast(group, buffers, self.bucket_bytes_cap)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_calls": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._calls = _Calls(self)
