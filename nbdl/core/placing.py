"""Which device an op runs on, and running it on a GPU."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from nbdl.base import devices, gpu
from nbdl.base.context import Context
from nbdl.base.devices import CPU
from nbdl.base.errors import error
from nbdl.base.sites import RawSite
from nbdl.base.wording import size_text
from nbdl.core import native
from nbdl.ops import Op, activations, half

_LARGEST_NAMED = 5


class OutOfMemoryError(RuntimeError):
    """A GPU has no room for a new tensor."""


class Apart(RuntimeError):
    """The operands at these two `positions` cannot meet in one op."""

    positions: tuple[int, int]


def device_of(op: Op, attrs: tuple[Any, ...], operands: Sequence[Any], tracked: Sequence[bool]) -> Any:
    """Where the op runs and its results are, given its operands' layouts.

    An op on a GPU may have operands on the CPU that are settings and not data, and that it only reads: 0-d
    ones that need no gradient, a dropout's key, and a routine's row of numbers.
    """
    if op is half.fill_on:
        return attrs[-1]
    first = next((i for i, each in enumerate(operands) if each.device is not CPU), None)
    if first is None:
        return CPU
    device, last = operands[first].device, len(operands) - 1
    for i, each in enumerate(operands):
        if each.device is CPU and not (tracked and tracked[i]):
            if op.is_routine:
                setting = op.name == "backward" or i == last
            else:
                setting = not each.shape or (op is activations.dropout and i == last)
            if setting:
                continue
        if each.device is not device:
            a, b = sorted((first, i))
            failure = error(Apart, mixed_devices(op.name, operands[a], operands[b]))
            failure.positions = a, b
            raise failure
    return device


def mixed_devices(name: str, a: Any, b: Any) -> str:
    return (
        f"{name}: Expected all tensors to be on the same device, but found one of shape {a.shape} on "
        f"{a.device} and one of shape {b.shape} on {b.device}"
    )


def origin(storage: Any) -> RawSite | None:
    """Where a tensor in this storage was made, or failing that last written."""
    return getattr(storage, "made_at", None) or storage.written_at


def apart(name: str, a: Any, b: Any) -> RuntimeError:
    """The error for two tensors on different devices."""
    stray, settled = (a, b) if a.device is CPU else (b, a)
    what = "its module" if type(stray).__name__ == "Parameter" else f"the tensor on {stray.device}"
    return error(
        RuntimeError,
        mixed_devices(name, a._data.layout, b._data.layout),
        f"move {what} with .to({str(settled.device)!r})",
        [(f"the one on {each.device} was made at", origin(each._storage)) for each in (stray, settled)],
    )


# ---- running


@functools.cache
def kernels() -> Any:
    from nbdl.ops import gpu as package

    return package


def index_for(op: Op, arrays: Sequence[Any], attrs: tuple[Any, ...]) -> int | None:
    """The GPU that the op runs on, if any."""
    for array in arrays:
        if array.__class__ is gpu.ndarray:
            return array.data.device_id
    return attrs[-1].index if op is half.fill_on else None


def run(
    context: Context,
    op: Op,
    arrays: Sequence[Any],
    attrs: tuple[Any, ...],
    index: int,
    generated: bool = False,
) -> list[Any]:
    """A backward pass uses generated kernels, except on a tape that may soon be compiled whole."""
    gradients = native.generated_gradients if generated or context.replayed is None else None
    quietly = context.quiet_pass if op.is_routine else context.quietly
    return allocating(index, quietly, kernels().run, op, arrays, attrs, index, gradients)


def direct(device: devices.device, name: str, *arguments: Any) -> Any:
    """Run a function of `nbdl.ops.gpu.moves` that is no op, since it writes in place or decides a shape."""
    with gpu.on(device.index):
        return allocating(device.index, getattr(kernels().moves, name), *arguments)


def allocating(index: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with an error that says what fills GPU `index` if it is full."""
    try:
        return function(*arguments)
    except gpu.cupy.cuda.memory.OutOfMemoryError as failure:
        said = str(failure)
    # Out here the failed call's frames are gone, and with them the arrays that it had made so far.
    raise out_of_memory(index, said)


def _live(device: devices.device) -> dict[int, tuple[int, Any, RawSite | None]]:
    """By address, each block that a tensor or a graph holds: its size, a value in it and its origin."""
    from nbdl.core.node import Node
    from nbdl.core.tensors import Tensor

    held: list[tuple[Any, RawSite | None]] = []
    for each in gc.get_objects():
        if issubclass(type(each), Tensor) and hasattr(each, "_storage"):
            held.append((each._data, origin(each._storage)))
        elif type(each) is Node and isinstance(each.saved, list):
            held += [(v, origin(s) or each.site) for v, s in zip(each.saved, each.storages, strict=False)]
    blocks: dict[int, tuple[int, Any, RawSite | None]] = {}
    for value, site in sorted(held, key=lambda pair: prod(pair[0].shape)):
        if value.layout.device is device and getattr(value, "array", None) is not None:
            memory = value.array.data.mem
            blocks[memory.ptr] = memory.size, value, site
    return blocks


def out_of_memory(index: int, said: str) -> OutOfMemoryError:
    """Names the lines whose tensors take the most, so that a list of many small ones counts as one."""
    lines: dict[Any, list[tuple[int, Any, RawSite | None]]] = {}
    for block in _live(devices.cuda(index)).values():
        lines.setdefault(block[2] and (id(block[2][0]), block[2][1]), []).append(block)
    totals = sorted(((sum(each[0] for each in blocks), blocks) for blocks in lines.values()), key=_first)
    related, unplaced = [], ""
    for total, blocks in totals[: -_LARGEST_NAMED - 1 : -1]:
        _, value, site = max(blocks, key=_first)
        what = "a tensor" if len(blocks) == 1 else f"{len(blocks)} tensors, the largest"
        label = f"{size_text(total)} in {what} of shape {value.shape}, {value.dtype.name}"
        if site is None:
            unplaced = f" Made on no known line: {label}."
        related.append((f"{label}, made at", site))
    held = size_text(sum(total for total, _ in totals))
    return error(
        OutOfMemoryError,
        f"CUDA out of memory on cuda:{index}, where live tensors hold {held}. {said}{unplaced}",
        "use a smaller batch, evaluate under nbdl.no_grad(), or delete the tensors above",
        related,
    )


def _first(items: Sequence[Any]) -> Any:
    return items[0]
