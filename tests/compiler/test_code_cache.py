"""Machine code on disk."""

import ctypes
import dataclasses
import errno
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import llvmlite
import pytest

from nbdl.compiler.cpu import cache, jit
from nbdl.compiler.cpu.ir import Function

KEY = cache.key_of("a")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NBDL_CACHE_DIR", str(tmp_path))
    cache._say.cache_clear()
    return tmp_path


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def build(monkeypatch):
    """Builds and calls one function as a new process would, and says whether code was generated."""
    number, emitted, emit = uuid.uuid4().int >> 70, [], jit._emit
    monkeypatch.setattr(jit, "_emit", lambda *given: emitted.append(1) or emit(*given))

    def build(target=None):
        f = Function("i64", "i64 %x")
        f.do(f"ret i64 {f.add('%x', number)}")
        monkeypatch.setattr(jit, "_compiled", {})
        emitted.clear()
        (code,) = jit.build([f.source()], target or jit.host())
        assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address)(1) == number + 1
        return bool(emitted)

    return build


def test_code_is_reused_only_for_the_same_processor_and_versions(folder, build, monkeypatch):
    assert [build(), build()] == [True, False]
    assert build(dataclasses.replace(jit.host(), features=""))
    monkeypatch.setattr(llvmlite, "__version__", "another")
    assert build()
    assert {path.stat().st_mode & 0o077 for path in folder.rglob("*")} == {0}


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]],
)
def test_a_damaged_file_is_replaced(folder, build, damage):
    build()
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert [build(), build()] == [True, False]


def test_a_file_under_another_name_is_a_miss(folder):
    cache.store(KEY, b"code")
    (path,) = files(folder)
    path.rename(path.with_name(other := KEY[0] * 64))
    assert cache.load(other) is None


@pytest.mark.parametrize(("call", "number"), [("replace", errno.ENOSPC), ("open", errno.EROFS)])
@pytest.mark.filterwarnings("ignore:compiled code is not cached")
def test_a_disk_that_takes_no_writes_costs_only_time(folder, build, monkeypatch, call, number):
    cache.store(KEY, b"code")

    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        for name in call, "utime":
            patch.setattr(os, name, refuse)
        assert [build(), build(), cache.load(KEY)] == [True, True, b"code"]
    assert len(files(folder)) == 1


def test_a_file_in_place_of_the_folder(folder, build):
    (folder / "code").write_text("mine")
    assert [build(), build(), (folder / "code").read_text()] == [True, True, "mine"]


def test_what_others_could_have_written_is_not_loaded(folder, monkeypatch):
    cache.store(KEY, b"code")
    (path,) = files(folder)
    path.chmod(0o666)
    assert cache.load(KEY) is None
    path.chmod(0o600)
    (folder / "code").chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write") as caught:
        assert cache.load(KEY) is cache.load(KEY) is None
    (folder / "code").chmod(0o700)
    assert len(caught) == 1 and cache.load(KEY) == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.load(KEY) is None


def test_it_can_be_turned_off(folder, build, monkeypatch):
    monkeypatch.setenv("NBDL_CACHE_MB", "0")
    assert [build(), build(), list(folder.iterdir())] == [True, True, []]
    monkeypatch.setenv("NBDL_CACHE_MB", "lots")
    with pytest.warns(RuntimeWarning, match="NBDL_CACHE_MB"):
        assert build()


def test_it_is_bounded_and_keeps_what_is_used(folder, monkeypatch):
    monkeypatch.setenv("NBDL_CACHE_MB", "0.5")
    cache.store(KEY, b"code")
    (stranger := files(folder)[0].with_name("notes.txt")).write_text("mine")
    for i in range(150):
        for path in files(folder):  # the clock may be too coarse to tell these apart
            os.utime(path, ns=(0, path.stat().st_mtime_ns - 10**9))
        assert cache.load(KEY) == b"code"
        cache.store(cache.key_of(str(i)), bytes(9000))
    assert 2**18 < sum(path.stat().st_size for path in files(folder)) <= 2**19 and stranger.exists()


def test_a_reader_sees_a_whole_file_while_others_write_it(folder):
    cache.store(KEY, code := os.urandom(300_000))
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: cache.store(KEY, code) or cache.load(KEY) == code, range(60)))
    assert len(files(folder)) == 1


SCRIPT = """
import nbdl
from nbdl.compiler.cpu import jit
nbdl.set_num_threads(2)
emitted, emit = [], jit._emit
jit._emit = lambda *given: emitted.append(1) or emit(*given)
fast = nbdl.compile(lambda x: (x @ x).sum())
print({fast(nbdl.ones(256, 256)).item() for _ in range(3)}, fast.stats.native_calls, bool(emitted))
"""


def test_processes_fill_it_at_once_and_a_later_one_generates_nothing(folder):
    def run(count):
        started = [
            subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE) for _ in range(count)
        ]
        return [each.communicate(timeout=120)[0].decode().split() for each in started]

    first = run(2)
    assert [each[:2] for each in first] == [["{16777216.0}", "2"]] * 2 and "True" in first[0] + first[1]
    assert run(1) == [["{16777216.0}", "2", "False"]]
