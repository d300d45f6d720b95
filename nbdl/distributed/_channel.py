"""Moving arrays and bytes among the ranks of one group.

Every collective call starts with `agree`. MPI itself would pair any two calls, and then hang or mix up data.
"""

from __future__ import annotations

import functools
import hashlib
import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl.base.dtypes import is_half
from nbdl.base.errors import error
from nbdl.base.sites import here, resolve
from nbdl.distributed._job import DistError, Job
from nbdl.distributed._shared import MOST_RANKS, Shared

SAME_STEPS = (
    "give every rank the same number of steps, as DistributedSampler does, and make every collective call "
    "on all ranks"
)
_SECONDS_IN_FLIGHT = 2.0
"""How long a message from a rank that has left may still take."""
_ON_BOOLS = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "BXOR": "LXOR"}


@functools.lru_cache(256)
def fingerprint(text: str | bytes) -> int:
    data = text.encode() if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())


def raw(array: np.ndarray) -> np.ndarray:
    """The bytes of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def listed(ranks: Sequence[int]) -> str:
    shown = ", ".join(map(str, ranks[:8])) + (", ..." if len(ranks) > 8 else "")
    return f"rank{'s' * (len(ranks) > 1)} {shown}"


class Alone:
    """A group of one, which needs no MPI. Arrays are contiguous, and ranks count within the group."""

    rank, size = 0, 1

    def shared(self) -> Shared | None:
        """The memory that the ranks share, if they are few and on one machine. All ask at the same point."""
        return None

    def agree(self, what: str, note: int = 0) -> list[int]:
        """Raise on all ranks unless all are about to do `what`. Gives every rank's `note`."""
        return [note]

    def reduce(self, arrays: Sequence[np.ndarray], op: str) -> None:
        """Combine each array with the other ranks', in place."""

    def broadcast(self, arrays: Sequence[np.ndarray], root: int) -> None:
        """Overwrite each array with the root's."""

    def gather(self, array: np.ndarray) -> np.ndarray:
        """Every rank's array, stacked."""
        return array[None].copy()

    def deal(self, parts: Sequence[Any]) -> list[np.ndarray]:
        """Send each rank its part, a buffer of bytes of any length. Gives what each sent here."""
        return [np.frombuffer(parts[0], np.uint8).copy()]

    def swap(self, value: Any, senders: int | None = None, receivers: int | None = None) -> list[Any]:
        """Every rank's object. With one sender or one receiver, the rest are None."""
        data = pickle.dumps(value) if senders in (None, self.rank) else b""
        parts = [data if receivers in (None, rank) else b"" for rank in range(self.size)]
        return [pickle.loads(part.data) if len(part) else None for part in self.deal(parts)]

    def close(self) -> None:
        """Leave the group."""


class Channel(Alone):
    def __init__(self, job: Job, comm: Any, members: Sequence[int], number: int, timeout: float) -> None:
        self.job, self.comm, self.members, self.timeout = job, comm, members, timeout
        self.rank, self.size = comm.rank, comm.size
        self._number = number
        self._doing = ""
        self._words = memoryview(bytearray(16 * self.size)).cast("q")
        self._abandoned: list[Any] = []
        """Requests that were never finished, whose buffers MPI may still write to."""
        self._shared: Shared | None = None
        job.calls[number] = 0

    def shared(self) -> Shared | None:
        if self._shared is None and self.size <= MOST_RANKS and self.job.neighbours >= {*self.members}:
            self._shared = Shared(self)
            self.job.closers.append(self._shared.close)
        return self._shared

    def agree(self, what: str, note: int = 0) -> list[int]:
        self.job.check_process()
        if self._abandoned:
            raise error(DistError, f"{what}: an earlier call of this group failed, so it is out of step")
        self._doing = what
        self.job.calls[self._number] += 1
        words, call = self._words, fingerprint(what)
        words[2 * self.rank], words[2 * self.rank + 1] = call, note
        self._finish([self.comm.Iallgather(self.job.mpi.IN_PLACE, words)], busy=False)
        found = words.tolist()
        if found[::2].count(call) != self.size:
            raise self._disagreement(what)
        return found[1::2]

    def _disagreement(self, what: str) -> Exception:
        site = resolve(here())
        ranks: dict[str, list[int]] = {}
        for rank, doing in zip(self.members, self.swap(f"{what}, at {site}" if site else what), strict=True):
            ranks.setdefault(doing, []).append(rank)
        places = "; ".join(f"{listed(those)} in {doing}" for doing, those in ranks.items())
        return error(DistError, f"the ranks are not making the same call: {places}", SAME_STEPS)

    def _finish(self, requests: list[Any], busy: bool = True) -> None:
        try:
            self.job.wait(functools.partial(self.job.mpi.Request.Testall, requests), self._check, busy)
        except BaseException:
            self._abandoned += requests
            raise

    def _check(self, waited: float) -> None:
        calls = self.job.calls[self._number]
        for rank in self.members if self.job.farewells else ():
            if farewell := self.job.has_left(rank, self._number, calls):
                how = "come to its end" if farewell.final else "destroyed its process group"
                message = f"rank {rank} has {how}, and rank {self.job.rank} waits for it in {self._doing}"
                raise error(DistError, message, SAME_STEPS)
        self._check_time(waited, self._doing)

    def _check_time(self, waited: float, what: str) -> None:
        if waited > self.timeout:
            message = f"rank {self.job.rank} timed out after {self.timeout:g} seconds in {what}"
            raise error(
                DistError, message, "find the rank that is stuck, or give init_process_group a timeout"
            )

    def reduce(self, arrays: Sequence[np.ndarray], op: str) -> None:
        mpi, requests = self.job.mpi, []
        wide = [array.astype(np.float32) if is_half(array.dtype) else array for array in arrays]
        for array in wide:
            name = _ON_BOOLS.get(op, "LAND") if array.dtype == bool else op
            requests.append(self.comm.Iallreduce(mpi.IN_PLACE, array.reshape(-1), getattr(mpi, name)))
        self._finish(requests)
        for array, result in zip(arrays, wide, strict=True):
            if result is not array:
                array[...] = result

    def barrier(self) -> None:
        self._finish([self.comm.Ibarrier()])

    def broadcast(self, arrays: Sequence[np.ndarray], root: int) -> None:
        self._finish([self.comm.Ibcast(raw(array), root) for array in arrays])

    def gather(self, array: np.ndarray) -> np.ndarray:
        found = np.empty((self.size, *array.shape), array.dtype)
        self._finish([self.comm.Iallgather(raw(array), raw(found))])
        return found

    def deal(self, parts: Sequence[Any]) -> list[np.ndarray]:
        sizes, coming = np.array(list(map(len, parts))), np.empty(self.size, np.int64)
        self._finish([self.comm.Ialltoall(sizes, coming)], busy=False)
        found = np.empty(coming.sum(), np.uint8)
        sent = np.concatenate([np.frombuffer(part, np.uint8) for part in parts])
        self._finish([self.comm.Ialltoallv([sent, sizes.tolist()], [found, coming.tolist()])])
        return np.split(found, np.cumsum(coming)[:-1])

    def waiter(self, what: str, peer: int | None) -> Callable[[Callable[[], Any]], None]:
        """What waits for a message to or from one rank, or from any."""
        peers = (
            [rank for rank in self.members if rank != self.job.rank] if peer is None else [self.members[peer]]
        )
        gone_at = math.inf

        def check(waited: float) -> None:
            nonlocal gone_at
            if all(self.job.has_left(rank, self._number, math.inf) for rank in peers):
                gone_at = min(gone_at, waited)
            if waited > gone_at + _SECONDS_IN_FLIGHT:
                message = (
                    f"rank {self.job.rank} waits in {what} for {listed(peers)}, which ended or left the group"
                )
                raise error(DistError, message, "match every send with one recv")
            self._check_time(waited, what)

        return lambda done: self.job.wait(done, check)

    def close(self) -> None:
        self.job.say_farewell({self._number: self.job.calls[self._number]})
