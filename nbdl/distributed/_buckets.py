"""Sending many tensors in few messages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.dtypes import is_half
from nbdl.distributed._groups import ProcessGroup

LARGE = 128 << 10
"""Bytes. Copying an array of this size into a bucket and back costs more than a message of its own."""


def _buckets(arrays: Sequence[Any], cap: int) -> Iterator[list[Any]]:
    bucket: list[Any] = []
    size = 0
    for array in arrays:
        if bucket and size + array.nbytes > cap:
            yield bucket
            bucket, size = [], 0
        bucket.append(array)
        size += array.nbytes
    if bucket:
        yield bucket


def _through(arrays: Sequence[Any], cap: int, send: Callable[[list[Any]], None], store: bool = True) -> None:
    """Have `send` change the arrays, a bucket at a time, with a bucket's small ones joined by dtype."""
    for bucket in _buckets(arrays, cap):
        # Strides may differ between ranks, so sizes and dtypes alone decide what the messages are.
        joined: dict[Any, list[Any]] = {}
        for position, array in enumerate(bucket):
            joined.setdefault(position if array.nbytes >= LARGE else array.dtype.name, []).append(array)
        messages = [
            parts[0] if len(parts) == 1 and parts[0].flags.carray else np.concatenate(parts, axis=None)
            for parts in joined.values()
        ]
        send(messages)
        for parts, message in zip(joined.values(), messages, strict=True):
            start = 0
            for part in parts if store and message is not parts[0] else ():
                values = message[start : (start := start + part.size)].reshape(part.shape)
                if part.flags.writeable:
                    part[...] = values


def average(group: ProcessGroup, arrays: Sequence[Any], cap: int, divisor: int) -> None:
    """Give each array the sum of all ranks', over `divisor`."""

    def send(messages: list[Any]) -> None:
        wide = [each.astype(np.float32) if is_half(each.dtype) else each for each in messages]
        group._channel.reduce(wide, "SUM")
        for total, message in zip(wide, messages, strict=True):
            local.context.quietly(np.multiply, total, 1 / divisor, out=message, casting="unsafe")

    _through(arrays, cap, send)


def broadcast(group: ProcessGroup, arrays: Sequence[Any], cap: int, root: int = 0) -> None:
    _through(arrays, cap, lambda messages: group._channel.broadcast(messages, root), group.rank() != root)
