"""Copying a tensor to another device. Such a copy is made at once, even while recording."""

from __future__ import annotations

from typing import Any

from nbdl.base import devices, gpu
from nbdl.base.context import local
from nbdl.base.devices import CPU
from nbdl.base.sites import here
from nbdl.core import placing
from nbdl.core.deferred import refuse_replay
from nbdl.core.origins import taken_from
from nbdl.core.tensors import Tensor, wrap


def carry(array: Any, device: devices.device, non_blocking: bool = False) -> Any:
    """The array if it is on `device`, and otherwise a copy there."""
    source = devices.of_array(array)
    if source is device:
        return array
    if device is CPU:
        return placing.allocating(source.index, gpu.download, array, non_blocking)
    if source is CPU:
        return placing.allocating(device.index, gpu.upload, array, device.index, non_blocking)
    return placing.allocating(device.index, gpu.hand_over, array, device.index)


def copied(tensor: Tensor, device: devices.device, non_blocking: bool = False) -> Tensor:
    """Outside the graph."""
    refuse_replay("it copies a tensor from one device to another")
    moved = wrap(carry(tensor._array(), device, non_blocking))
    moved._storage.made_at = here()
    return taken_from(tensor, moved)


def move(tensor: Tensor, device: devices.device, non_blocking: bool = False) -> Tensor:
    """The tensor on `device`, which comes from `devices.resolve`. Its gradient goes back the same way."""
    if tensor._data.layout.device is device:
        return tensor
    if local.context.grad_enabled and tensor.requires_grad:
        from nbdl.core.function import ToCopy  # which is built on modules that move tensors

        return ToCopy.apply(tensor, device, non_blocking)
    return copied(tensor, device, non_blocking)
