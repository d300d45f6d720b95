"""What runs in a loader's worker process."""

from __future__ import annotations

import faulthandler
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base import events
from nbdl.base.context import Context, local
from nbdl.base.errors import error
from nbdl.base.sites import own_files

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


def serve(connection: Any, crashes: Any, parcel: Any, number: int, count: int, base_seed: int) -> None:
    """Answer requests in order, until the loader's end of the connection closes.

    If native code crashes, Python's stack is written to `crashes`.
    """
    from nbdl.data.transport import private_ends

    # Ctrl-C reaches the whole process group, and it is for the loader to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.setprofile(None)  # An interrupt may have been waiting for the fork to end.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    private_ends.add(connection)
    if os.name == "posix":
        os.set_inheritable(connection.fileno(), False)
        faulthandler.enable(crashes.fileno(), all_threads=False)
    # A fork inherits the recorder, and observers that would write to the notebook's sockets.
    local.context = Context()
    events.observers.clear()
    # No error is about the lines that started this process.
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__package__") == "multiprocessing" or frame.f_code.co_filename == "<string>":
            own_files[frame.f_code.co_filename] = True
    # With a thread for each direction, neither process can block on a full pipe while the other does too.
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(connection, requests), daemon=True).start()
    threading.Thread(target=_send, args=(connection, replies), daemon=True).start()

    broken, stream = None, None
    try:
        fetcher, initialise = parcel.open(requests.get)
        _start(fetcher, initialise, number, count, base_seed)
    except BaseException as failure:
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
                reply = _packed(BATCH, fetcher.at(index))
            else:
                stream = stream or fetcher.stream()
                reply = _packed(*_next_reply(stream))
        except BaseException as failure:
            reply = _described(failure)
        replies.put(reply)


def _start(
    fetcher: Any, initialise: Callable[[int], None] | None, number: int, count: int, base_seed: int
) -> None:
    global _info
    import threadpoolctl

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


def _next_reply(stream: Iterator[Any]) -> tuple[int, Any]:
    try:
        return BATCH, next(stream)
    except StopIteration:
        return END, None


def _packed(kind: int, content: Any) -> bytes:
    from nbdl.data.transport import dumps

    try:
        return dumps((kind, content))
    except MemoryError:
        raise
    except Exception as failure:
        message = f"a batch cannot be sent from its worker, since it cannot be pickled: {failure}"
    fix = "return only data, such as tensors, numbers and text, or pass num_workers=0"
    raise error(TypeError, message, fix)


def _described(failure: BaseException) -> bytes:
    from nbdl.data.failures import Failure

    told = Failure.of(failure)
    try:
        return _packed(FAILURE, told)
    except TypeError:
        return _packed(FAILURE, told._replace(kind=RuntimeError))


def _receive(connection: Any, requests: queue.SimpleQueue[bytes | None]) -> None:
    with _or_exit(), suppress(EOFError, OSError):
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
    with _or_exit(), suppress(ConnectionError):
        while True:
            connection.send_bytes(replies.get())


@contextmanager
def _or_exit() -> Iterator[None]:
    """With one of its threads gone, a worker would keep the loader waiting for ever."""
    try:
        yield
    except BaseException:
        try:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)
