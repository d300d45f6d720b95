"""Collective calls in which ranks hand each other whole tensors, whose sizes may differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core.tensors import Tensor
from nbdl.distributed._channel import raw
from nbdl.distributed._collectives import Work, done, one_each
from nbdl.distributed._groups import ProcessGroup, member_of, place_in
from nbdl.distributed._memory import described, read, settle, writing


def _deal(
    name: str, group: ProcessGroup, sent: Sequence[Tensor | None], into: Sequence[Tensor | None]
) -> None:
    """Send each rank its tensor, if any, and store what each sends here."""
    channel = group._channel
    parts = [b"" if each is None else raw(read(each)) for each in sent]
    # A part starts with its dtype and size, which need not be the same for all.
    found = channel.deal([_label(each) + bytes(part) for each, part in zip(sent, parts, strict=True)])
    for rank, tensor, data in zip(group._members, into, found, strict=True):
        if tensor is not None:
            label = _label(tensor)
            if (came := data[: len(label)].tobytes()) != label:
                message = f"{name}: expected {label.decode().strip()} from rank {rank}"
                raise error(ValueError, f"{message}, got {came.decode().strip()}")
            with writing(tensor) as array:
                raw(array)[...] = data[len(label) :]


def _label(tensor: Tensor | None) -> bytes:
    return b"" if tensor is None else f"{tensor.numel()} of {tensor._data.dtype.name}".ljust(32).encode()


def _only(group: ProcessGroup, place: int, tensor: Tensor) -> list[Tensor | None]:
    return [tensor if rank == place else None for rank in range(group.size())]


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fill the list with every rank's tensor. Their sizes may differ."""
    if (found := member_of(group)) is None:
        return None
    described("all_gather", tensor)
    into = one_each("all_gather", found, tensor_list)
    settle()
    found._channel.agree("all_gather")
    _deal("all_gather", found, [tensor] * found.size(), into)
    return done(async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill the list of rank `dst`, by default 0, with every rank's tensor."""
    if (found := member_of(group)) is None:
        return None
    described("gather", tensor)
    root = place_in(found, dst, group_dst, 0)
    into = one_each("gather", found, gather_list) if found.rank() == root else [None] * found.size()
    settle()
    found._channel.agree(f"gather to rank {found._members[root]}")
    _deal("gather", found, _only(found, root, tensor), into)
    return done(async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Give every rank's tensor its item of the list of rank `src`, by default 0."""
    if (found := member_of(group)) is None:
        return None
    described("scatter", tensor)
    root = place_in(found, src, group_src, 0)
    sent = one_each("scatter", found, scatter_list) if found.rank() == root else [None] * found.size()
    settle()
    found._channel.agree(f"scatter from rank {found._members[root]}")
    _deal("scatter", found, sent, _only(found, root, tensor))
    return done(async_op)


def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Item j of the inputs of rank i becomes item i of the outputs of rank j."""
    if (found := member_of(group)) is None:
        return None
    sent, into = (one_each("all_to_all", found, each) for each in (input_tensor_list, output_tensor_list))
    settle()
    found._channel.agree("all_to_all")
    _deal("all_to_all", found, sent, into)
    return done(async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_to_all`, on pieces along the first dimension, which are equal unless their sizes are given."""
    if (found := member_of(group)) is None:
        return None

    def pieces(tensor: Tensor, sizes: Sequence[int] | None) -> list[Tensor]:
        what = described("all_to_all_single", tensor)
        if not sizes and len(tensor) % found.size():
            raise error(
                ValueError, f"all_to_all_single: {what} does not split into {found.size()} equal pieces"
            )
        return list(tensor.detach().split(list(sizes or [len(tensor) // found.size()] * found.size())))

    return all_to_all(pieces(output, output_split_sizes), pieces(input, input_split_sizes), group, async_op)
