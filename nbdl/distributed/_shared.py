"""Averaging among a few ranks of one machine, through memory that they share.

Each rank scales its values into its own slot, and after a barrier adds up everybody's. That is two passes
over the values, where packing, MPI's sum and scaling take five. With more ranks MPI's way reads less.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl.ops.memory import CACHE_LINE

MOST_RANKS = 4
SLOT = 256 << 10
"""Bytes. It is small because a container's shared memory is, and so that it stays in the caches."""

Round = list[tuple[int, slice, list[list[np.ndarray]]]]
"""Pieces that fill a slot: which array, which of its elements, and their place by turn and by rank."""


class Shared:
    def __init__(self, channel: Any) -> None:
        """All the channel's ranks make one together."""
        self._channel, self._turn = channel, 0
        mpi = channel.job.mpi
        self._window = mpi.Win.Allocate_shared(2 * SLOT, comm=channel.comm)
        self._window.Lock_all(mpi.MODE_NOCHECK)
        # Two slots take turns. A rank that has passed one barrier knows that all have read the round before.
        self._slots = [
            np.frombuffer(self._window.Shared_query(rank)[0], np.uint8, 2 * SLOT).reshape(2, SLOT)
            for rank in range(channel.size)
        ]

    def plan(self, arrays: Sequence[np.ndarray]) -> list[Round]:
        rounds: list[Round] = []
        used = SLOT
        for position, array in enumerate(arrays):
            start = 0
            while start < array.size:
                if used == SLOT:
                    rounds.append([])
                    used = 0
                count = min(array.size - start, (SLOT - used) // array.itemsize)
                part = slice(used, used + count * array.itemsize)
                places = [[slots[turn, part].view(array.dtype) for slots in self._slots] for turn in (0, 1)]
                rounds[-1].append((position, slice(start, start := start + count), places))
                used = part.stop + -part.stop % CACHE_LINE
        return rounds

    def average(self, rounds: list[Round], arrays: Sequence[np.ndarray], divisor: int) -> None:
        """The arrays are contiguous. All ranks add in the same order, so they get the same bits."""
        rank, share = self._channel.rank, 1 / divisor
        flat = [array.reshape(-1) for array in arrays]
        for pieces in rounds:
            turn = self._turn = 1 - self._turn
            for position, elements, places in pieces:
                np.multiply(flat[position][elements], share, places[turn][rank])
            self._window.Sync()
            self._channel.barrier()
            self._window.Sync()
            for position, elements, places in pieces:
                first, second, *others = places[turn]
                total = np.add(first, second, flat[position][elements])
                for other in others:
                    np.add(total, other, total)

    def close(self) -> None:
        self._window.Unlock_all()
        self._window.Free()
