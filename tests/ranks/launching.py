import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]
ENDS_WITHIN = 240
"""Seconds. It only keeps a hang from lasting."""


def environment(**more):
    path = os.pathsep.join([str(ROOT), str(PROGRAMS)])
    cached = {"PYTHONDONTWRITEBYTECODE": ""}  # or each of many processes would spend its time on imports
    return {**os.environ, **cached, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", "UCX_TLS": "self,sm", **more}


def start(line, **options):
    pytest.importorskip("mpi4py")
    options.setdefault("env", environment())
    line = list(map(str, line))
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    try:
        out, err = process.communicate(timeout=ENDS_WITHIN)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def nbdl_run(*arguments):
    return [sys.executable, "-m", "nbdl", "run", *arguments]


def succeed(*arguments, **options):
    done = finish(start(nbdl_run(*arguments), **options))
    assert done.returncode == 0, done.stderr
    return done
