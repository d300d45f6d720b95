"""A loader's side of its worker processes.

Workers take turns, and each answers in order. So the next batch is always the next reply of a known worker,
and its random numbers are those that PyTorch's worker would have drawn.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any, Self

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.data import worker
from nbdl.data.failures import Failure, death
from nbdl.data.fetch import Fetcher
from nbdl.data.transport import Parcel, dumps, private_ends

_SECONDS_TO_EXIT = 1
_MOST_NAMED = 4


def context_for(given: Any) -> Any:
    methods = multiprocessing.get_all_start_methods()
    if given is None:
        return multiprocessing.get_context(multiprocessing.get_start_method(allow_none=True) or methods[0])
    if isinstance(given, multiprocessing.context.BaseContext):
        return given
    if given not in methods:
        message = (
            f"DataLoader: expected one of {methods} or a context as multiprocessing_context, got {given!r}"
        )
        raise error(ValueError if isinstance(given, str) else TypeError, message)
    return multiprocessing.get_context(given)


class Workers:
    """An iterator over batches, after `begin`. Its processes end when it is closed or collected."""

    def __init__(self, loader: Any, fetcher: Fetcher, base_seed: int) -> None:
        self._prefetch, self._timeout = loader.prefetch_factor or 2, loader.timeout or None
        self._in_order, self._persistent = loader.in_order, loader.persistent_workers
        self._processes: list[Any] = []
        self._connections: list[Any] = []
        self._crashes: list[Any] = []
        self._fetcher = fetcher
        self._owing: deque[tuple[int, Any]] = deque()
        """The worker and the index of each request that has no reply yet, oldest first."""
        self._indices: Iterator[Any] | None = None
        self.close = weakref.finalize(
            self, _stop, self._processes, self._connections, self._crashes, os.getpid()
        )
        if (recorder := local.context.recorder) is not None:
            recorder.flush()  # A worker cannot compute what the dataset's tensors are waiting for.
        context = context_for(loader.multiprocessing_context)
        with self._or_close():
            for number in range(loader.num_workers):
                parcel = Parcel((fetcher, loader.worker_init_fn))
                try:
                    self._start(context, parcel, number, loader.num_workers, base_seed)
                except OSError as failure:
                    message = f"DataLoader cannot start worker {number} of {loader.num_workers}: {failure}"
                    raise error(type(failure), message, "pass a smaller num_workers") from None
                if parcel.sealed is not None:
                    self._send(number, parcel.sealed)

    @uninterrupted
    def _start(self, context: Any, *arguments: Any) -> None:
        """Python would swallow an interrupt that came in the handlers of a fork."""
        ours, theirs = context.Pipe()
        private_ends.add(ours)
        self._connections.append(ours)
        with theirs:
            crashes, crash = context.Pipe(duplex=False)
            self._crashes.append(crashes)
            with crash:
                process = context.Process(target=worker.serve, args=(theirs, crash, *arguments), daemon=True)
                process.start()
        self._processes.append(process)

    @contextmanager
    def _or_close(self) -> Iterator[None]:
        """Ctrl-C can leave a message half sent, or sent and not noted, and a later pass out of step."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def begin(self, indices: Iterator[Any] | None) -> None:
        """Start a pass over a sampler's `indices`, or without them over each worker's stream."""
        with self._or_close():
            while self._owing:
                self._reply()
            self._indices = indices
            for number in range(len(self._processes)):
                self._send(number, dumps((worker.RESTART, None)))
            for number in [*range(len(self._processes))] * self._prefetch:
                self._request(number)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while self._owing:
            with self._or_close():
                number, reply = self._reply()
                kind, content = _unpacked(reply)
                if kind == worker.END:
                    continue
                self._request(number)
            if kind == worker.FAILURE:
                # A notebook keeps the traceback, which must not keep the workers.
                self = None  # type: ignore[assignment]
                raise content.raised_by(number)
            return content
        if not self._persistent:
            self.close()
        raise StopIteration

    def _request(self, number: int) -> None:
        with suppress(StopIteration):
            kind, index = (
                (worker.ADVANCE, None) if self._indices is None else (worker.FETCH, next(self._indices))
            )
            self._send(number, dumps((kind, index)))
            self._owing.append((number, index))

    def _send(self, number: int, message: bytes) -> None:
        with suppress(ConnectionError):  # The worker is dead, which waiting for its reply will report.
            self._connections[number].send_bytes(message)

    def _reply(self) -> tuple[int, bytes]:
        if not self.close.alive:
            message = "DataLoader: this pass was interrupted or failed, and its workers have stopped"
            raise error(RuntimeError, message, "start a new pass over the loader")
        owing = [number for number, _ in self._owing]
        wanted = owing[:1] if self._in_order else list(dict.fromkeys(owing))
        sentinels = [process.sentinel for process in self._processes]
        ready = wait([*(self._connections[number] for number in wanted), *sentinels], self._timeout)
        if not ready:
            message = f"DataLoader timed out after {self._timeout} seconds, waiting for worker {wanted[0]}"
            raise error(
                RuntimeError,
                message + self._owed_by(wanted[0]),
                "raise timeout=, or find the sample that hangs",
            )
        number = next((number for number in wanted if self._connections[number] in ready), None)
        if number is None:
            raise self._death(sentinels.index(ready[0]))
        try:
            reply = self._connections[number].recv_bytes()
        except (EOFError, OSError):
            raise self._death(number) from None
        del self._owing[owing.index(number)]
        return number, reply

    def _owed_by(self, number: int) -> str:
        """A line that names the samples that a worker has been asked for and has not sent."""
        owed = [] if self._indices is None else [index for each, index in self._owing if each == number]
        samples = [sample for index in owed for sample in self._fetcher.describe(index)]
        more = f" and {len(samples) - _MOST_NAMED} more" if len(samples) > _MOST_NAMED else ""
        return f"\n  it had yet to deliver {', '.join(samples[:_MOST_NAMED])}{more}" if samples else ""

    def _death(self, number: int) -> Exception:
        self._processes[number].join(_SECONDS_TO_EXIT)
        crashes, stack = self._crashes[number], b""
        if os.name == "posix" and crashes.poll():
            stack = os.read(crashes.fileno(), 1 << 16)
        return death(number, self._processes[number], self._owed_by(number), stack.decode(errors="replace"))


def _unpacked(reply: bytes) -> tuple[int, Any]:
    try:
        return pickle.loads(reply)
    except Exception as failure:
        failure.add_note("  while unpickling a batch that the worker had sent")
        return worker.FAILURE, Failure.of(failure)


def _stop(processes: list[Any], connections: list[Any], crashes: list[Any], owner: int) -> None:
    if os.getpid() != owner:
        return
    for connection in [*connections, *crashes]:
        connection.close()
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.exitcode is None:
            process.kill()
            process.join()
