"""Sending many arrays in few messages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl.base import devices, gpu
from nbdl.base.context import local
from nbdl.base.dtypes import is_half
from nbdl.distributed._groups import ProcessGroup
from nbdl.distributed._memory import dense, store
from nbdl.distributed._shared import Round

LARGE = 128 << 10
"""Bytes. Copying an array of this size into a message and back costs more than a message of its own."""


def _is_writable(array: Any) -> bool:
    return array.__class__ is gpu.ndarray or array.flags.writeable


class _Message:
    """Arrays of one dtype on one device. Small ones are joined, in memory that is kept from step to step."""

    def __init__(self, positions: list[int], arrays: Sequence[Any], stays: bool) -> None:
        self._positions, self._stays = positions, stays
        first, *others = (arrays[position] for position in positions)
        self._parts: list[Any] = []
        if others:
            size, start = first.size + sum(each.size for each in others), 0
            with gpu.beside(first):
                self._joined = (gpu.cupy if stays else np).empty(size, first.dtype)
            for each in first, *others:
                self._parts.append(self._joined[start : (start := start + each.size)].reshape(each.shape))

    def pack(self, arrays: Sequence[Any]) -> Any:
        if not self._parts:
            alone = dense(arrays[self._positions[0]], self._stays)
            return alone if _is_writable(alone) else alone.copy()
        for position, part in zip(self._positions, self._parts, strict=True):
            store(part, arrays[position])
        return self._joined

    def unpack(self, message: Any, arrays: Sequence[Any]) -> None:
        for position, part in zip(self._positions, self._parts or [message], strict=True):
            target = arrays[position]
            if target is not part and _is_writable(target):
                store(target, part)


class Buckets:
    """How arrays like these go between the ranks: at most `cap` bytes at a time, or one larger array.

    Strides may differ between ranks, so sizes, dtypes and devices alone decide.
    """

    def __init__(self, group: ProcessGroup, arrays: Sequence[Any], cap: int) -> None:
        self._channel = group._channel
        self._plain = all(each.__class__ is np.ndarray and each.dtype.char in "fd" for each in arrays)
        self._rounds: list[Round] = []
        self._buckets: list[tuple[Any, list[_Message]]] = []
        bucket: dict[Any, list[int]] = {}
        size, device = 0, None

        def close() -> None:
            if bucket:
                carrier = group._carrier(device)
                stays = carrier is not group._channel
                self._buckets.append((carrier, [_Message(each, arrays, stays) for each in bucket.values()]))
                bucket.clear()

        for position, array in enumerate(arrays):
            if size + array.nbytes > cap or devices.of_array(array) is not device:
                close()
                size, device = 0, devices.of_array(array)
            bucket.setdefault(position if array.nbytes >= LARGE else array.dtype.name, []).append(position)
            size += array.nbytes
        close()

    def _through(self, arrays: Sequence[Any], send: Callable[[Any, list[Any]], None]) -> None:
        for carrier, messages in self._buckets:
            packed = [message.pack(arrays) for message in messages]
            send(carrier, packed)
            for message, values in zip(messages, packed, strict=True):
                message.unpack(values, arrays)

    def average(self, arrays: Sequence[Any], divisor: int) -> None:
        """Give each array the sum of all ranks', over `divisor`."""

        def send(carrier: Any, packed: list[Any]) -> None:
            with gpu.beside(packed[0]):
                wide = [each.astype(np.float32) if is_half(each.dtype) else each for each in packed]
                carrier.reduce(wide, "SUM")
                for total, message in zip(wide, packed, strict=True):
                    share = total.dtype.type(1 / divisor)
                    if message.__class__ is np.ndarray:
                        local.context.quietly(np.multiply, total, share, message, casting="unsafe")
                    else:
                        message[...] = total * share

        if not self._plain or (shared := self._channel.shared()) is None:
            self._through(arrays, send)
            return
        self._rounds = self._rounds or shared.plan(arrays)
        contiguous = [np.asarray(each, order="C") for each in arrays]
        local.context.quietly(shared.average, self._rounds, contiguous, divisor)
        for array, values in zip(arrays, contiguous, strict=True):
            if array is not values:
                array[...] = values

    def broadcast(self, arrays: Sequence[Any], root: int) -> None:
        self._through(arrays, lambda carrier, packed: carrier.broadcast(packed, root))
