import ctypes
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import nbdl
from nbdl.base.context import local
from nbdl.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Calling:
    def __init__(self, function, length=6):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Unreadable:
    def __reduce__(self):
        return int, ("text",)


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("streamed", "options"),
    [
        (False, {"batch_size": 2, "shuffle": True}),
        (False, {"batch_size": None, "persistent_workers": True, "prefetch_factor": 1, "shuffle": True}),
        (True, {"batch_size": 2, "persistent_workers": True}),
    ],
)
def test_batches_and_every_workers_random_numbers_match_torch(streamed, options):
    def run(fw):
        def sample(index):
            info = fw.utils.data.get_worker_info()
            known = [index, info.id, info.num_workers, info.seed % 1000, info.dataset.mark]
            return np.array([*known, fw.rand(1).item(), random.random(), np.random.rand()])

        class Stream(fw.utils.data.IterableDataset):
            def __iter__(self):
                return map(sample, range(1 + 6 * fw.utils.data.get_worker_info().id))

        def mark(number):
            fw.utils.data.get_worker_info().dataset.mark = 10 + number

        fw.manual_seed(1)
        dataset = Stream() if streamed else Calling(sample, 11)
        loader = fw.utils.data.DataLoader(dataset, num_workers=2, worker_init_fn=mark, **options)
        return [[batch.tolist() for batch in loader] for _ in range(2)], fw.rand(1).item()

    assert run(nbdl) == run(torch)
    assert nbdl.utils.data.get_worker_info() is None


def test_a_notebooks_classes_and_lambdas_reach_spawned_workers():
    cell = """if True:
        import collections, multiprocessing, nbdl
        Pair = collections.namedtuple("Pair", "x y")
        class Missing(KeyError): ...
        class Squares(nbdl.utils.data.Dataset):
            def __init__(self): self.count = multiprocessing.get_context("spawn").Value("i", 0)
            def __len__(self): return 3
            def __getitem__(self, i):
                self.count.value += 1
                if i == 2: raise Missing("no such square")
                return Pair(nbdl.tensor(i), square(i + 2))
        square = lambda i: i * i"""
    exec(compile(cell, "a cell", "exec"), names := {"__name__": "__main__"})
    batches = iter(
        DataLoader(squares := names["Squares"](), 2, num_workers=1, multiprocessing_context="spawn")
    )
    batch = next(batches)
    assert type(batch) is names["Pair"] and batch.y.tolist() == [4, 9]
    with pytest.raises(names["Missing"], match="no such square") as raised:
        next(batches)
    assert (raised.value.sites[0].filename, raised.value.sites[0].lineno, squares.count.value) == (
        "a cell",
        10,
        3,
    )
    assert list(batches) == [] and names["Squares"].__getitem__.__globals__ is names


def test_an_exception_keeps_its_type_and_traceback_and_the_pass_goes_on():
    batches = iter(DataLoader(Calling(lambda i: 6 // (i - 1)), None, num_workers=2))
    assert next(batches) == -6
    with pytest.raises(ZeroDivisionError, match=r"worker process 1(.|\n)*6 // \(i - 1\)"):
        next(batches)
    assert list(batches) == [6, 3, 2, 1]


@pytest.mark.parametrize(
    ("sample", "options", "kind", "complaint"),
    [
        (lambda i: os._exit(3), {}, RuntimeError, "exited unexpectedly with status 3"),
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "signal 9(.|\n)*out of memory"),
        (lambda i: time.sleep(600), {"timeout": 0.05}, RuntimeError, "timed out"),
        (lambda i: sys.stdin.buffer, {}, TypeError, "cannot be pickled(.|\n)*return only data"),
        (lambda i: Unreadable(), {}, ValueError, "while unpickling a batch"),
        (lambda i: sys.exit("no licence"), {}, RuntimeError, "Caught SystemExit(.|\n)*no licence"),
        (lambda i: next(iter([])), {}, RuntimeError, "Caught StopIteration"),
        (int, {"worker_init_fn": lambda number: {}["setting"]}, KeyError, "setting"),
    ],
)
def test_a_failing_worker_is_reported(sample, options, kind, complaint):
    with pytest.raises(kind, match=complaint):
        list(DataLoader(Calling(sample), None, num_workers=1, **options))


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return ctypes.string_at(0)


def leave_a_child_behind(released):
    if os.fork() == 0:
        released.wait(60)
    os._exit(4)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_crash_names_its_line_and_sample_and_the_loader_works_again(persistent):
    dataset = Calling(lambda i: crash() if i == 4 else i, 5)
    loader = DataLoader(dataset, None, num_workers=2, persistent_workers=persistent)
    with pytest.raises(RuntimeError, match=r"signal 11(.|\n)*yet to deliver .*Calling\[4\]") as raised:
        list(loader)
    assert raised.value.sites[0].text == "    return ctypes.string_at(0)"
    assert multiprocessing.active_children() == []
    dataset.function = int
    assert list(loader) == [0, 1, 2, 3, 4]
    del loader  # `raised` keeps this frame.


def test_a_dead_workers_own_child_does_not_hide_its_death():
    released = multiprocessing.Event()
    try:
        with pytest.raises(RuntimeError, match="status 4"):
            list(DataLoader(Calling(lambda i: leave_a_child_behind(released)), num_workers=1, timeout=30))
    finally:
        released.set()


def test_a_kept_exception_points_into_the_dataset_and_keeps_no_worker():
    def sample(index):
        return int("seven")

    with pytest.raises(ValueError, match=r"while loading Calling\[0\]") as raised:
        list(DataLoader(Calling(sample), num_workers=2))
    assert multiprocessing.active_children() == []
    assert raised.value.summary == "invalid literal for int() with base 10: 'seven'"
    assert raised.value.sites[0].text == '        return int("seven")'
    assert raised.value.labels[-1] == "asked for at"


def test_an_interrupt_after_a_request_does_not_shift_the_next_pass(monkeypatch):
    from nbdl.data.workers import Workers

    def interrupted(*arguments):
        send(*arguments)
        raise KeyboardInterrupt

    send, loader = Workers._send, DataLoader(range(9), None, num_workers=2, persistent_workers=True)
    batches = iter(loader)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workers, "_send", interrupted)
        next(batches)
    assert list(loader) == list(range(9))


def test_a_script_that_spawns_with_a_large_dataset_and_no_guard_is_told_so(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "from nbdl.utils.data import DataLoader\n"
        "list(DataLoader([bytes(2**21)], num_workers=1, multiprocessing_context='spawn'))"
    )
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(nbdl.__path__[0])}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=120, env=environment
    )
    assert "fix: a script has to start workers under" in done.stderr.splitlines()[-1]


def test_what_cannot_reach_a_spawned_worker_is_explained():
    with pytest.raises(TypeError, match="open files and connections in __getitem__"):
        iter(DataLoader([threading.Lock()], num_workers=1, multiprocessing_context="spawn"))


def test_a_worker_that_cannot_be_started_takes_the_others_with_it(monkeypatch):
    def fork():
        if multiprocessing.active_children():
            raise BlockingIOError(11, "Resource temporarily unavailable")
        return real()

    real = os.fork
    monkeypatch.setattr(os, "fork", fork)
    with pytest.raises(OSError, match=r"cannot start worker 1 of 2(.|\n)*smaller num_workers"):
        iter(DataLoader(range(4), num_workers=2))


def test_persistent_workers_stay_through_an_abandoned_pass():
    loader = DataLoader(Calling(lambda i: (i, os.getpid())), None, num_workers=2, persistent_workers=True)
    first = next(iter(loader))
    batches = list(loader)
    assert [index for index, _ in batches] == list(range(6)) and batches[0] == first
    assert len({pid for _, pid in batches} - {os.getpid()}) == 2


def test_without_order_a_slow_sample_holds_up_nothing():
    released = multiprocessing.Event()
    loader = DataLoader(Calling(lambda i: i or released.wait(60) - 1), None, num_workers=2, in_order=False)
    batches = iter(loader)
    assert next(batches) == 1
    released.set()
    assert sorted(batches) == [0, 2, 3, 4, 5]


def test_long_requests_and_replies_do_not_block_each_other():
    loader = DataLoader(range(600_000), 150_000, num_workers=1, collate_fn=list, timeout=60)
    assert [batch[-1] for batch in loader] == [149_999, 299_999, 449_999, 599_999]


def test_ctrl_c_stops_the_workers_though_the_iterator_is_kept():
    def sample(index):
        started.wait(60)
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)

    started, before = multiprocessing.Event(), multiprocessing.active_children()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        batches = iter(DataLoader(Calling(sample), num_workers=1))
        with pytest.raises(KeyboardInterrupt):
            started.set()
            next(batches)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert multiprocessing.active_children() == before
    with pytest.raises(RuntimeError, match="start a new pass"):
        next(batches)


def test_ctrl_c_during_a_fork_is_not_lost():
    code = """if True:
        import multiprocessing, os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import nbdl
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        try:
            list(nbdl.utils.data.DataLoader(range(9), num_workers=2))
        except KeyboardInterrupt:
            print("interrupted", multiprocessing.active_children())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "interrupted []\n"


def test_workers_leave_when_their_loader_is_killed():
    code = """if True:
        import os, time, nbdl
        slow = lambda batch: time.sleep(30 * batch[0])
        batches = iter(nbdl.utils.data.DataLoader(range(9), num_workers=2, collate_fn=slow))
        next(batches)
        os.kill(os.getpid(), 9)"""
    # The output ends only once every process that holds the pipe is gone.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=25).returncode == -9


def test_a_worker_sees_pending_values_and_no_recorder():
    @nbdl.compile
    def step(x):
        doubled = x * 2
        dataset = Calling(lambda i: (doubled[i].item(), local.context.recorder is None), 2)
        return list(DataLoader(dataset, None, num_workers=1))

    assert step(nbdl.ones(2)) == [[2, True]] * 2
