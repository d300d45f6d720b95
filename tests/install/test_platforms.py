"""Machines unlike this one: without native code, with another encoding, and with Windows's files."""

import errno
import io
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

import nbdl
from nbdl.compiler import availability
from nbdl.formats import files
from nbdl.runs import folder

ROOT = Path(__file__).parents[2]

WORK = """
import warnings
import numpy as np
import nbdl
from nbdl.cli import info

x = nbdl.randn(256, 256, requires_grad=True)
a = x.detach().numpy()
def product(): np.testing.assert_allclose((x @ x).detach(), a @ a, atol=1e-3)
def large_op(): np.testing.assert_allclose(x.softmax(1).sum(1).detach(), 1, atol=1e-5)
def compiled():
    for step in nbdl.compile(lambda: (x * 2).sum().backward()), nbdl.compile(lambda: x.sum().backward()):
        for _ in range(3):
            step()
    assert (x.grad == 9).all() and "not available" in str(nbdl.explain(step))

with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    for work in {order}:
        work()
assert [each.category for each in said] == [nbdl.FallbackWarning], [str(each) for each in said]
print(said[0].message, info.report(), sep="\\n")
"""
MISSING = "import sys; sys.modules['llvmlite'] = None"
# PR_SET_MDWE, which is what systemd's MemoryDenyWriteExecute sets.
REFUSED = (
    "import ctypes, sys; ctypes.CDLL(None).prctl(65, *map(ctypes.c_long, [1, 0, 0, 0])) and sys.exit(77)"
)


@pytest.mark.parametrize(
    ("start", "order", "cause"),
    [
        (MISSING, "compiled, product, large_op", "llvmlite"),
        (REFUSED, "product, large_op, compiled", "refuses executable memory"),
    ],
    ids=["missing", "refused"],
)
def test_without_native_code_everything_works_and_says_so_once(start, order, cause):
    if start is REFUSED and sys.platform != "linux":
        pytest.skip("needs Linux")
    command = [sys.executable, "-c", start + WORK.format(order=order)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert done.returncode == 0, done.stderr
    warning, *report = done.stdout.splitlines()
    assert "native code is not available here" in warning and cause in warning
    assert any(line.startswith("Native code  not available") and cause in line for line in report)


def broken():
    raise AttributeError("undefined symbol:\n LLVMPY_GetProcessTriple")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("llvmlite.binding.get_process_triple", lambda: "riscv64-unknown-linux-gnu", "this is riscv64"),
        ("llvmlite.binding.get_process_triple", broken, "undefined symbol: LLVMPY"),
        ("llvmlite.binding.llvm_version_info", (15, 0, 7), "install llvmlite 0.45"),
        ("sys.maxsize", 2**31 - 1, "64-bit"),
        ("platform.python_implementation", lambda: "PyPy", "CPython"),
    ],
)
def test_what_would_crash_is_found_beforehand(monkeypatch, name, value, cause):
    assert availability.problem() is None
    with monkeypatch.context() as patch:
        patch.setattr(name, value)
        found = availability.problem.__wrapped__()
    assert cause in found


@pytest.mark.parametrize(("encoding", "shape"), [("utf-8", "2×3"), ("ascii", "2x3"), ("cp1251", "2x3")])
def test_a_report_can_be_printed_in_any_encoding(monkeypatch, encoding, shape):
    @nbdl.compile
    def größe(x):
        return x.exp()

    for _ in range(3):
        größe(nbdl.ones(2, 3))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    print(nbdl.explain(größe), flush=True)
    assert shape in written.getvalue().decode(encoding)


@pytest.mark.parametrize("refusals", [2, 100])
def test_windows_waits_a_while_for_a_file_that_is_open(monkeypatch, tmp_path, refusals):
    (target := tmp_path / "weights").write_bytes(b"old")
    pauses, replace = [], Path.replace

    def refuse(draft, to):
        if len(pauses) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied", os.fspath(to))
        return replace(draft, to)

    monkeypatch.setattr(files, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files, "time", types.SimpleNamespace(sleep=pauses.append))
    monkeypatch.setattr(Path, "replace", refuse)
    if refusals == 2:
        with files.replacing(target) as draft:
            draft.write_bytes(b"new")
    else:
        with pytest.raises(PermissionError, match="weights"), files.replacing(target) as draft:
            draft.write_bytes(b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new" if refusals == 2 else b"old"]


def test_windows_locks_a_run_s_folder_against_others_but_not_its_own_process(monkeypatch, tmp_path):
    fcntl = pytest.importorskip("fcntl")

    def locking(descriptor, _mode, _size):  # like Windows's lock, this one belongs to an open file
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    monkeypatch.setattr(folder, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "msvcrt", types.SimpleNamespace(locking=locking, LK_NBLCK=2))
    first, second = folder.Folder(tmp_path), folder.Folder(tmp_path)
    first.begin(True)
    second.begin(True)
    with (tmp_path / ".lock").open("ab") as other:
        with pytest.raises(BlockingIOError):
            locking(other, 2, 1)
        second.end()
        locking(other, 2, 1)
        with pytest.raises(RuntimeError, match="another process is running"):
            first.begin(True)
    first.end()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_works_in_a_path_with_spaces(tmp_path):
    (programs := tmp_path / "my clone/.venv/bin").mkdir(parents=True)
    for name in "pip", "python", "nbdl":
        (programs / name).write_text(f'#!/bin/sh\necho "ran {name} $*"\n')
        (programs / name).chmod(0o755)
    for name in "Makefile", "pyproject.toml", "extension":
        (tmp_path / "my clone" / name).symlink_to(ROOT / name)
    alone = {"PATH": os.environ["PATH"]}  # without the variables of a `make test` around this
    said = subprocess.check_output(["make", "-s", "lab"], cwd=tmp_path / "my clone", env=alone, text=True)
    assert said.splitlines() == ["ran python -m pip install --editable .", "ran nbdl lab"]
