"""How random numbers become tensors: drawn at once even while recording, they enter a program as inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base import devices, dtypes, formats, gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import placing
from nbdl.core.arguments import into, pinned
from nbdl.core.creation import Device, DType, adopt, kind_of
from nbdl.core.deferred import drawn
from nbdl.core.generator import Generator, default_for
from nbdl.core.inplace import assign
from nbdl.core.moving import carry
from nbdl.core.tensors import Tensor, expect_tensor
from nbdl.ops.spec import FLOAT32, Shape

Numbers = Callable[[Generator, int], np.ndarray]
"""Takes a count, and draws that many."""


def stream_of(generator: Generator | None, device: devices.device) -> Generator:
    if generator is not None and not isinstance(generator, Generator):
        raise error(TypeError, f"expected an nbdl.Generator, got {type(generator).__name__}")
    return default_for(device) if generator is None else generator


def memory_order(like: Tensor | None) -> Shape | None:
    """The dimensions from the slowest in memory to the fastest, or None if they are in that order."""
    if like is None or like._data.layout.is_dense or 0 in (strides := like.stride()):
        return None
    order = tuple(sorted(range(len(strides)), key=lambda d: -strides[d]))
    return None if order == tuple(range(len(order))) else order


def draw(
    shape: Shape,
    kind: np.dtype,
    device: devices.device,
    generator: Generator | None,
    numbers: Numbers,
    like: Tensor | None = None,
) -> Tensor:
    """A new tensor. PyTorch fills memory from its start, so the numbers follow the layout of `like`.

    They are drawn on the generator's device.
    """
    stream, order = stream_of(generator, device), memory_order(like)
    index = stream.device.index

    def make() -> np.ndarray:
        flat = numbers(stream, math.prod(shape))
        if flat.dtype != kind:
            flat = local.context.quietly(flat.astype, kind)
        if order is None:
            return flat.reshape(shape)
        return flat.reshape([shape[d] for d in order]).transpose(np.argsort(order).tolist()).copy()

    def make_and_carry() -> Any:
        if index is None:
            return carry(make(), device)
        with gpu.on(index):
            return carry(placing.allocating(index, make), device)

    return adopt(drawn(make if index is None and device is devices.CPU else make_and_carry))


def refill(target: Tensor, generator: Generator | None, numbers: Numbers) -> Tensor:
    data = target._data
    return assign(target, draw(data.shape, data.dtype, target.device, generator, numbers, target))


def working(kind: np.dtype) -> np.dtype:
    """The dtype that floats of `kind` are drawn in."""
    return FLOAT32 if dtypes.is_half(kind) else kind


def kind_and_device(
    name: str,
    otherwise: dtypes.dtype | None,
    out: Tensor | None,
    dtype: DType,
    layout: Any,
    device: Device,
) -> tuple[np.dtype, devices.device]:
    """Check the arguments that every maker of tensors takes, and give their dtype and device."""
    formats.check_layout(name, layout)
    if out is not None:
        otherwise, device = expect_tensor(name, out).dtype, out.device if device is None else device
    return kind_of(dtype, otherwise), devices.resolve(device)


def deliver(result: Tensor, out: Tensor | None, requires_grad: bool = False, pin: bool = False) -> Tensor:
    result = into(out, result) if out is not None else pinned(result) if pin else result
    return result.requires_grad_() if requires_grad else result
