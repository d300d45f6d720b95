"""How many threads native code gets, and what they survive."""

import ctypes
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nbdl
from nbdl.compiler import threads
from nbdl.compiler.cpu import crowding, jit, pool
from nbdl.compiler.cpu.ir import Function

V1 = "cpu,cpuacct/job/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "limits", "variable", "expected"),
    [
        (None, {}, "", 8),
        (None, {"cpu.max": "250000 100000"}, "", 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, "", 2),
        ("0::/seen/from/the/host", {"cpu.max": "50000 100000"}, "", 1),
        ("0::/a", {"a/cpu.max": "6400000 100000", "b/cpu.max": "1 1"}, "", 8),
        ("5:cpuset:/\n4:cpu,cpuacct:/job", {V1 + "quota_us": "400\n", V1 + "period_us": "100\n"}, "", 4),
        ("4:cpu,cpuacct:/job", {V1 + "quota_us": "-1", V1 + "period_us": "100"}, "", 8),
        ("nonsense", {"cpu.max": "1 0"}, "", 8),
        (None, {}, "3,2", 3),
        (None, {"cpu.max": "2 1"}, "64", 2),
        (None, {}, "0", 8),
        (None, {}, "many", 8),
    ],
)
def test_the_tightest_limit_counts(groups, limits, variable, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(0, 16, 2)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads._available(tmp_path) == expected


@pytest.fixture
def product(monkeypatch):
    """A check that has run on a pool of two."""
    monkeypatch.setattr(threads.setting, "count", 2)
    fast, x = nbdl.compile(lambda x: (x @ x).amax(0)), nbdl.ones(200, 200)

    def product(scale=1):
        return fast(x * scale).tolist() == [200 * scale**2] * 200

    assert product() and product() and pool.current.pool.threads == 2
    return product


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def test_set_num_threads_replaces_the_workers(product):
    old = pool.current.pool.workers
    with threadpool_limits():  # puts BLAS back
        nbdl.set_num_threads(np.int64(3))
        assert nbdl.get_num_threads() == 3 and product()
        assert 3 in [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
    assert len(pool.current.pool.workers) == 2 and eventually(lambda: not old[0].is_alive())
    for bad in 0, -1, 1.5, True, "2":
        with pytest.raises(RuntimeError, match="positive integer"):
            nbdl.set_num_threads(bad)


def test_a_sleeping_worker_is_woken_and_sleeps_again(product):
    asleep = pool._SEATS + pool._SEAT_WORDS + pool._ASLEEP
    clock = time.pthread_getcpuclockid(pool.current.pool.workers[0].ident)
    assert eventually(lambda: pool.current.pool._table[asleep])
    used = time.clock_gettime_ns(clock)
    assert eventually(lambda: product() and time.clock_gettime_ns(clock) > used)

    def still():
        before = time.clock_gettime_ns(clock)
        time.sleep(0.02)
        return time.clock_gettime_ns(clock) == before and pool.current.pool._table[asleep]

    assert eventually(still)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin threads")
def test_a_worker_on_the_callers_core_stays_away(product, monkeypatch):
    monkeypatch.setattr(pool, "current", pool._Current())
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})  # the new pool's worker inherits this
    try:
        product()
        clock, began = time.pthread_getcpuclockid(pool.current.pool.workers[0].ident), time.thread_time()
        while time.thread_time() < began + 0.5:
            assert product()
        assert time.clock_gettime(clock) < 0.1
    finally:
        os.sched_setaffinity(0, allowed)
        pool.current.pool.dismiss()


@pytest.mark.skipif(
    not crowding._CAN_MOVE or len(os.sched_getaffinity(0)) < 2, reason="needs two cores, and to pin threads"
)
def test_a_worker_leaves_the_callers_core_and_keeps_its_affinity():
    f = Function("i64", "i64 %callers")
    crowding.Watch(f, lambda: "%callers")
    f.do(f"ret i64 {crowding.core(f)}")
    (code,) = jit.build([f.source().cold()], jit.host())
    core_after_start = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address)
    allowed, moves = os.sched_getaffinity(0), 0
    try:
        for core in sorted(allowed)[:2] * 10:
            os.sched_setaffinity(0, {core})
            assert core_after_start(core) == core and os.sched_getaffinity(0) == {core}
            os.sched_setaffinity(0, allowed)
            moves += core_after_start(core) != core
            assert os.sched_getaffinity(0) == allowed
    finally:
        os.sched_setaffinity(0, allowed)
    assert moves >= 15  # The system is free to move it back.


def test_python_threads_run_while_the_pool_is_resized(product):
    def work(i):
        threads.setting.count = 1 + i % 4
        return product(i % 5)

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(work, range(90)))


def test_a_system_that_refuses_threads_gets_fewer(product, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    threads.setting.count = 5
    with pytest.warns(nbdl.FallbackWarning, match="1 of 5 threads"):
        assert product() and product(2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_compiles(product):
    jit._lock.acquire()
    threading.Timer(0.05, jit._lock.release).start()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            new = nbdl.compile(lambda x: x * 3 + x.sin().sum())
            results = [new(nbdl.zeros(77)).sum().item() for _ in range(2)]
            os._exit(int(not (product() and pool.current.pool.workers[0].is_alive() and results == [0, 0])))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and product()


@pytest.mark.parametrize("receiver", ["caller", "worker"])
def test_ctrl_c_leaves_the_pool_working(product, receiver):
    target = threading.get_ident() if receiver == "caller" else pool.current.pool.workers[0].ident
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for delay in 0.001, 0.002, 0.004:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(delay, signal.pthread_kill, (target, signal.SIGINT)).start()
                eventually(lambda: not product())
            assert product(2) and pool.current.pool.workers[0].is_alive()
    finally:
        signal.signal(signal.SIGINT, previous)
