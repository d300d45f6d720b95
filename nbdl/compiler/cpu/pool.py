"""The threads that share a kernel's work.

Workers are Python threads parked in a native call. A kernel's tasks are dealt out in runs, so that a thread
meets the same data step after step; whoever finishes takes tasks from the end of another's run. So a worker
that is asleep, or stays away because another process wants its core, delays nobody. An idle worker spins
briefly and then sleeps.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable

import numpy as np

from nbdl.base.errors import FallbackWarning, warn
from nbdl.base.interrupts import uninterrupted
from nbdl.compiler.cpu import jit
from nbdl.compiler.cpu.crowding import Watch, core
from nbdl.compiler.cpu.ir import Function, Int
from nbdl.compiler.cpu.jit import python_function
from nbdl.ops.memory import aligned_bytes

SPIN_SECONDS = 2e-3
"""Long enough to span the Python between two steps. Waking a sleeper takes from 50 to 300 µs."""
_PATIENCE = 8
"""A thread that has waited for another for this part of a spin is probably on that one's core."""

# The shared table, in 64-bit words. What different threads write is 128 bytes apart.
_THREADS, _SPINS, _STOP, _NAP_LOCK = range(4)
_KERNEL, _ARGUMENTS, _UNITS, _GRAIN, _TASKS, _SCRATCH, _SCRATCH_SIZE, _BUSY, _CORE = range(16, 25)
_DONE, _FAILED = 32, 33
_SEATS, _SEAT_WORDS = 48, 16
_RUN, _ASLEEP, _LOCK = range(3)  # in a seat; a run is `next << 32 | stop`

SHARE_SIGNATURE = (
    "ptr %pool, ptr %kernel, ptr %arguments, i64 %units, i64 %grain, i64 %tasks, ptr %scratch, i64 %size"
)


def _read(f: Function, table: str, word: int) -> str:
    return f.let(f"load atomic i64, ptr {f.at(table, word)} seq_cst, align 8")


def _change(f: Function, how: str, table: str, word: int, value: Int) -> str:
    return f.let(f"atomicrmw {how} ptr {f.at(table, word)}, i64 {value} seq_cst")


def _publish(f: Function, table: str, word: int, value: Int) -> None:
    f.do(f"store atomic i64 {value}, ptr {f.at(table, word)} release, align 8")


def _seat(f: Function, thread: Int) -> str:
    return f.at("%pool", f.add(_SEATS, f.mul(thread, _SEAT_WORDS)))


def _has_tasks(f: Function, run: str) -> str:
    return f.test("ult", f.let(f"lshr i64 {run}, 32"), f.let(f"and i64 {run}, 4294967295"))


def _pause(f: Function) -> None:
    triple = jit.host().triple
    if triple.startswith("x86"):
        f.need("declare void @llvm.x86.sse2.pause()")
        f.do("call void @llvm.x86.sse2.pause()")
    elif triple.startswith(("aarch64", "arm64")):
        f.need("declare void @llvm.aarch64.hint(i32)")
        f.do("call void @llvm.aarch64.hint(i32 1)")


def _wake(f: Function, seat: str) -> None:
    with (
        f.when(f.test("ne", _read(f, seat, _ASLEEP), 0)),
        f.when(f.test("ne", _change(f, "xchg", seat, _ASLEEP, 0), 0)),
    ):
        f.do(f"call void {python_function('PyThread_release_lock')}(ptr {f.get(seat, _LOCK, 'ptr')})")


def _nap(f: Function, microseconds: Int) -> None:
    """Wait for a lock that is never released."""
    arguments = f"ptr {f.get('%pool', _NAP_LOCK, 'ptr')}, i64 {microseconds}, i32 0"
    f.let(f"call i32 {python_function('PyThread_acquire_lock_timed')}({arguments})")


def _work() -> str:
    """Run tasks until none is left unclaimed."""
    f = Function("void", "ptr %pool, i64 %me", "work")
    threads = f.get("%pool", _THREADS)

    def drain(turn: Int) -> None:
        seat, own = _seat(f, f.mod(f.add("%me", turn), threads)), f.test("eq", turn, 0)
        with f.forever() as leave_if:
            run = _read(f, seat, _RUN)
            leave_if(f.let(f"xor i1 {_has_tasks(f, run)}, true"))
            rest = f.add(run, f.pick(own, 1 << 32, -1))
            swap = f.let(f"cmpxchg ptr {seat}, i64 {run}, i64 {rest} seq_cst seq_cst")
            # A claimed task keeps its job from ending, so only now is it safe to read what the job is.
            with f.when(f.let(f"extractvalue {{ i64, i1 }} {swap}, 1")):
                task = f.pick(own, f.let(f"lshr i64 {run}, 32"), f.let(f"and i64 {rest}, 4294967295"))
                units, grain, tasks = (f.get("%pool", word) for word in (_UNITS, _GRAIN, _TASKS))
                grains = f.div(f.add(units, f.sub(grain, 1)), grain)
                begin, end = (f.mul(f.div(f.mul(grains, t), tasks), grain) for t in (task, f.add(task, 1)))
                scratch = f.at(
                    f.get("%pool", _SCRATCH, "ptr"), f.mul("%me", f.get("%pool", _SCRATCH_SIZE)), "i8"
                )
                frame = f.get("%pool", _ARGUMENTS, "ptr")
                arguments = f"ptr {frame}, i64 {begin}, i64 {f.least(end, units)}, ptr {scratch}"
                failed = f.let(f"call i64 {f.get('%pool', _KERNEL, 'ptr')}({arguments})")
                with f.when(f.test("ne", failed, 0)):
                    _publish(f, "%pool", _FAILED, 1)
                _change(f, "add", "%pool", _DONE, 1)

    f.each(0, threads, 1, drain)
    f.do("ret void")
    return f.source().cold().text


def _share() -> jit.Source:
    """Run a kernel on all threads, and return its status."""
    f = Function("i64", SHARE_SIGNATURE)
    f.need(_work())
    waited = f.let("alloca i64")
    with f.when(f.test("ne", _change(f, "xchg", "%pool", _BUSY, 1), 0)):  # another Python thread has the pool
        f.leave("i64 " + f.let("call i64 %kernel(ptr %arguments, i64 0, i64 %units, ptr %scratch)"))
    for word, value in {_KERNEL: "%kernel", _ARGUMENTS: "%arguments", _SCRATCH: "%scratch"}.items():
        f.put("%pool", word, value, "ptr")
    for word, number in {
        _UNITS: "%units",
        _GRAIN: "%grain",
        _TASKS: "%tasks",
        _SCRATCH_SIZE: "%size",
        _CORE: core(f),
        _DONE: "0",
        _FAILED: "0",
    }.items():
        f.put("%pool", word, number)
    threads = f.get("%pool", _THREADS)

    def deal(thread: Int) -> None:
        first, stop = (
            f.div(f.add(f.mul("%tasks", t), f.sub(threads, 1)), threads) for t in (thread, f.add(thread, 1))
        )
        with f.when(f.test("slt", first, stop)):
            seat = _seat(f, thread)
            _publish(f, seat, _RUN, f.add(f.mul(first, 1 << 32), stop))
            _wake(f, seat)

    f.each(0, threads, 1, deal)
    f.do("call void @work(ptr %pool, i64 0)")
    f.put(waited, 0, 0)
    with f.forever() as leave_if:
        leave_if(f.test("eq", _read(f, "%pool", _DONE), "%tasks"))
        _pause(f)
        spins = f.add(f.get(waited), 1)
        f.put(waited, 0, spins)
        # The last worker may need this very core.
        with f.when(f.test("sgt", f.mul(spins, _PATIENCE), f.get("%pool", _SPINS))):
            _nap(f, 20)
    failed = _read(f, "%pool", _FAILED)
    _publish(f, "%pool", _BUSY, 0)
    f.do(f"ret i64 {failed}")
    return f.source()


def _serve() -> jit.Source:
    """A worker's whole life."""
    f = Function("void", "ptr %pool, i64 %me")
    f.need(_work())
    seat, idle = _seat(f, "%me"), f.let("alloca i64")
    f.put(idle, 0, 0)
    watch = Watch(f, lambda: _read(f, "%pool", _CORE))
    with f.forever():
        with f.when(_has_tasks(f, _read(f, seat, _RUN))):
            f.do("call void @work(ptr %pool, i64 %me)")
            f.put(idle, 0, 0)
            watch.look(functools.partial(_nap, f))
        _pause(f)
        spins = f.add(f.get(idle), 1)
        f.put(idle, 0, spins)
        with f.when(f.test("eq", spins, f.div(f.get("%pool", _SPINS), _PATIENCE))):
            finished = f.test("eq", _read(f, "%pool", _DONE), _read(f, "%pool", _TASKS))
            with f.when(finished), f.when(f.test("ne", _read(f, "%pool", _BUSY), 0)):
                watch.blame()  # the caller has not noticed that its kernel ended
                f.put(idle, 0, f.add(f.get("%pool", _SPINS), 1))
        with f.when(f.test("sgt", f.get(idle), f.get("%pool", _SPINS))):
            watch.look(functools.partial(_nap, f))
            # A task dealt just now is missed, and its dealer takes it back.
            _change(f, "xchg", seat, _ASLEEP, 1)
            with f.when(f.test("ne", _read(f, "%pool", _STOP), 0)):
                f.leave("void")
            f.let(
                f"call i32 {python_function('PyThread_acquire_lock')}(ptr {f.get(seat, _LOCK, 'ptr')}, i32 1)"
            )
            f.put(idle, 0, 0)
            watch.restart()
    f.do("ret void")
    return f.source()


def _dismiss() -> jit.Source:
    f = Function("void", "ptr %pool, i64 %threads")
    _change(f, "xchg", "%pool", _STOP, 1)
    f.each(1, "%threads", 1, lambda thread: _wake(f, _seat(f, thread)))
    f.do("ret void")
    return f.source()


def _spin() -> jit.Source:
    f = Function("void", "ptr %pool, i64 %count")

    def once(_: Int) -> None:
        _read(f, "%pool", _STOP)
        _pause(f)

    f.each(0, "%count", 1, once)
    f.do("ret void")
    return f.source()


@functools.cache
def _code() -> list[jit.Code]:
    code = jit.build([each().cold() for each in (_share, _serve, _dismiss, _spin)], jit.host())
    code[0].engine.detach()  # workers may still be running this while the interpreter shuts down
    return code


_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
        ("PyThread_acquire_lock", ctypes.pythonapi)
    )(lock, 1)
    return lock


class Pool:
    def __init__(self, threads: int) -> None:
        share, serve, dismiss, spin = (code.address for code in _code())
        self.threads, self.share, self._dismiss = threads, share, _CALL(dismiss)
        self._table = aligned_bytes(8 * (_SEATS + threads * _SEAT_WORDS)).view(np.int64)
        self._table[:] = 0
        self.address = self._table.ctypes.data
        self._table[[_THREADS, _NAP_LOCK, _CORE]] = threads, _held_lock(), -1
        self._table[_SPINS] = SPIN_SECONDS / min(self._time_a_spin(_CALL(spin)) for _ in range(3))
        self.workers: list[threading.Thread] = []
        try:
            for thread in range(1, threads):
                self._table[_SEATS + thread * _SEAT_WORDS + _LOCK] = _held_lock()
                worker = threading.Thread(None, self._serve, f"nbdl-{thread}", (serve, thread), daemon=True)
                worker.start()
                self.workers.append(worker)
        except RuntimeError as refusal:  # the tasks of an empty seat are taken like those of a sleeper
            warn(f"native code runs on {thread} of {threads} threads: {refusal}", FallbackWarning)
        except BaseException:
            self.dismiss()
            raise

    def _time_a_spin(self, spin: Callable[[int, int], None]) -> float:
        """A pause takes from one to 140 cycles, depending on the processor."""
        began = time.perf_counter()
        spin(self.address, 2000)
        return max(time.perf_counter() - began, 1e-7) / 2000

    def _serve(self, serve: int, thread: int) -> None:
        _CALL(serve)(self.address, thread)  # this frame keeps the table alive

    def dismiss(self) -> None:
        self._dismiss(self.address, self.threads)


class _Current:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.pool: Pool | None = None
        self._lock = threading.Lock()

    @uninterrupted
    def of_size(self, threads: int) -> Pool:
        with self._lock:
            if self.pool is None or self.pool.threads != threads:
                old, self.pool = self.pool, Pool(threads)
                if old is not None:
                    old.dismiss()
            return self.pool


current = _Current()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=current.forget)  # a child has none of its parent's threads
