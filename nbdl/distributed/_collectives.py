"""Collective calls on tensors. They write their results in place, outside autograd, as PyTorch's do."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from nbdl.base import devices
from nbdl.base.errors import error
from nbdl.core.tensors import Tensor
from nbdl.distributed._buckets import Buckets
from nbdl.distributed._groups import ProcessGroup, member_of, place_in
from nbdl.distributed._memory import described, read, settle, store, writing


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX = "SUM", "AVG", "PROD", "MIN", "MAX"
    BAND, BOR, BXOR = "BAND", "BOR", "BXOR"


class Work:
    """What a call with `async_op=True` gives, which has finished by then, and what `isend` and `irecv` do."""

    def __init__(self, poll: Callable[[bool], bool] = lambda block: True) -> None:
        self._poll = poll

    def is_completed(self) -> bool:
        return self._poll(False)

    def wait(self) -> bool:
        return self._poll(True)


def done(async_op: bool) -> Work | None:
    return Work() if async_op else None


def _check_op(name: str, op: ReduceOp, tensor: Tensor) -> str:
    what = described(name, tensor)
    if not isinstance(op, ReduceOp):
        raise error(TypeError, f"{name}: expected a ReduceOp, such as ReduceOp.SUM, got {op!r}")
    if op.name.startswith("B") if tensor.is_floating_point() else op is ReduceOp.AVG:
        raise error(TypeError, f"{name}: ReduceOp.{op.name} does not apply to a tensor of {tensor.dtype}")
    return f"{name}({what}, {op.name})"


def _combine(group: ProcessGroup, array: Any, op: ReduceOp) -> None:
    if op is ReduceOp.AVG:
        Buckets(group, [array], array.nbytes).average([array], group.size())
    else:
        group._carrier(devices.of_array(array)).reduce([array], op.value)


def one_each(name: str, group: ProcessGroup, tensors: Any) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple) or len(tensors) != group.size():
        got = f"{len(tensors)}" if isinstance(tensors, list | tuple) else type(tensors).__name__
        raise error(ValueError, f"{name}: expected a list of {group.size()} tensors, one a rank, got {got}")
    for tensor in tensors:
        described(name, tensor)
    return tensors


def _check_multiple(name: str, group: ProcessGroup, whole: Tensor, part: Tensor) -> None:
    texts = described(name, whole), described(name, part)
    if (whole.dtype, whole.device) != (
        part.dtype,
        part.device,
    ) or whole.numel() != group.size() * part.numel():
        raise error(ValueError, f"{name}: expected {texts[0]} to hold {group.size()} times {texts[1]}")


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Wait until every rank has come here."""
    if (found := member_of(group)) is None:
        return None
    settle()
    found._channel.agree("barrier")
    return done(async_op)


def monitored_barrier(
    group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """A barrier with a timeout of its own."""
    channel = getattr(member_of(group), "_channel", None)
    usual = getattr(channel, "timeout", None)
    if usual is None or timeout is None:
        barrier(group)
        return
    vars(channel)["timeout"] = timeout.total_seconds()
    try:
        barrier(group)
    finally:
        vars(channel)["timeout"] = usual


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Give every rank's tensor the sum of all, or what else `op` makes of them."""
    if (found := member_of(group)) is None:
        return None
    what = _check_op("all_reduce", op, tensor)
    with writing(tensor, found._has_nccl(tensor.device) and not op.name.startswith("B")) as array:
        found._channel.agree(what)
        _combine(found, array, op)
    return done(async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """As `all_reduce`, but only the tensor of rank `dst` changes."""
    if (found := member_of(group)) is None:
        return None
    what, root = _check_op("reduce", op, tensor), place_in(found, dst, group_dst)
    total = read(tensor).copy()
    found._channel.agree(f"{what} to rank {found._members[root]}")
    _combine(found, total, op)
    if found.rank() == root:
        with writing(tensor) as array:
            array[...] = total
    return done(async_op)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Give every rank's tensor the values that it has on rank `src`."""
    if (found := member_of(group)) is None:
        return None
    what, root = described("broadcast", tensor), place_in(found, src, group_src)
    values = read(tensor, stays := found._has_nccl(tensor.device))
    found._channel.agree(f"broadcast({what}) from rank {found._members[root]}")
    if found.rank() == root:
        found._carrier(tensor.device).broadcast([values], root)
    else:
        with writing(tensor, stays) as array:
            found._carrier(tensor.device).broadcast([array], root)
    return done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fill the output with every rank's input, stacked or joined along the first dimension."""
    if (found := member_of(group)) is None:
        return None
    name = "all_gather_into_tensor"
    _check_multiple(name, found, output_tensor, input_tensor)
    stays = found._has_nccl(input_tensor.device)
    with writing(output_tensor, stays) as array:
        found._channel.agree(f"{name}({described(name, input_tensor)})")
        stacked = found._carrier(input_tensor.device).gather(read(input_tensor, stays))
        store(array, stacked.reshape(array.shape))
    return done(async_op)


def _reduce_scatter(
    what: str, group: ProcessGroup, output: Tensor, parts: Sequence[Tensor], op: ReduceOp
) -> None:
    total = np.concatenate([read(part).reshape(-1) for part in parts])
    with writing(output) as array:
        group._channel.agree(what)
        _combine(group, total, op)
        array[...] = total.reshape(group.size(), *array.shape)[group.rank()]


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Give the output of rank i the sum of item i of every rank's list."""
    if (found := member_of(group)) is None:
        return None
    name = "reduce_scatter"
    what = _check_op(name, op, output)
    for part in one_each(name, found, input_list):
        if (got := described(name, part)) != described(name, output):
            raise error(ValueError, f"{name}: expected tensors of {described(name, output)}, got {got}")
    _reduce_scatter(what, found, output, input_list, op)
    return done(async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """As `reduce_scatter`, with the list stacked or joined along the first dimension."""
    if (found := member_of(group)) is None:
        return None
    _check_multiple("reduce_scatter_tensor", found, input, output)
    _reduce_scatter(_check_op("reduce_scatter_tensor", op, output), found, output, [input], op)
    return done(async_op)
