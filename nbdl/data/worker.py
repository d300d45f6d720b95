"""What runs in a loader's worker process."""

from __future__ import annotations

import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base import events
from nbdl.base.context import Context, local
from nbdl.base.tracebacks import folded

# A request is one of these with its argument.
FETCH, ADVANCE, RESTART = range(3)
# So is a reply.
BATCH, FAILURE, END = range(3)

_SECONDS_TO_FINISH = 0.2


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any
    """This worker's own copy."""


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker: its `id`, `num_workers`, `seed` and `dataset`. Anywhere else, None."""
    return _info


def serve(connection: Any, parcel: Any, number: int, count: int, base_seed: int) -> None:
    """Answer requests in order, until the loader's end of the connection closes."""
    from nbdl.data.transport import dumps

    # Ctrl-C reaches the whole process group, and it is for the loader to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # A fork inherits the recorder, and observers that would write to the notebook's sockets.
    local.context = Context()
    events.observers.clear()
    # With a thread for each direction, neither process can block on a full pipe while the other does too.
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(connection, requests), daemon=True).start()
    threading.Thread(target=_send, args=(connection, replies), daemon=True).start()

    broken, stream = None, None
    try:
        fetcher = _start(parcel, number, count, base_seed)
    except Exception as failure:
        broken = _described(failure)
    for request in iter(requests.get, None):
        try:
            kind, index = pickle.loads(request)
            if kind == RESTART:
                stream = None
                continue
            if broken is not None:
                reply = broken
            elif kind == FETCH:
                reply = BATCH, fetcher.at(index)
            else:
                stream = stream or fetcher.stream()
                reply = _next_reply(stream)
            replies.put(dumps(reply))
        except Exception as failure:
            replies.put(dumps(_described(failure)))


def _start(parcel: Any, number: int, count: int, base_seed: int) -> Any:
    global _info
    import threadpoolctl

    fetcher, initialise = parcel.open()
    threadpoolctl.threadpool_limits(1)
    if (compiler := sys.modules.get("nbdl.compiler")) is not None:
        compiler.set_num_threads(1)
    seed = base_seed + number
    random.seed(seed)
    core.manual_seed(seed)
    # NumPy's generator is the same twister as Python's, so it must not get the same seed.
    np.random.seed(np.random.SeedSequence([number, base_seed % 2**32, base_seed >> 32, 0]).generate_state(4))
    _info = WorkerInfo(number, count, seed, fetcher.dataset)
    if initialise is not None:
        initialise(number)
    return fetcher


def _next_reply(stream: Iterator[Any]) -> tuple[int, Any]:
    try:
        return BATCH, next(stream)
    except StopIteration:
        return END, None


def _described(failure: Exception) -> tuple[int, Any]:
    with folded(failure, failure.__traceback__):
        return FAILURE, (type(failure), "".join(traceback.format_exception(failure)))


def _receive(connection: Any, requests: queue.SimpleQueue[bytes | None]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(connection.recv_bytes())
    # The loader is done or dead. Nobody wants the rest, and a sample that hangs must not keep us alive.
    with suppress(queue.Empty):
        while True:
            requests.get_nowait()
    requests.put(None)
    time.sleep(_SECONDS_TO_FINISH)
    os._exit(0)


def _send(connection: Any, replies: queue.SimpleQueue[bytes]) -> None:
    with suppress(OSError):
        while True:
            connection.send_bytes(replies.get())
