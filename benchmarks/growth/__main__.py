"""Runs each job at its usual size and at ten times that, each in a new process, and prints the ratios."""

from __future__ import annotations

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import process_time

from benchmarks.growth.jobs import CASES, Case, Deep, compiling
from benchmarks.worker import _forget_peak, _resident

FACTOR = 10
LEAST_MB = 1.0
"""Less than this is lost among the allocator's pages."""


def _measure(case: Case, size: int) -> tuple[float, float]:
    """Seconds of CPU for the work, and the most megabytes above a process that has done a tiny job."""
    compiling(Deep(1))()  # loads LLVM, which eager code too does from some size on
    case.make(max(case.size // 10, 2))()
    _forget_peak()
    idle = _resident("VmRSS")
    work = case.make(size)
    gc.collect()  # what making the job has left due is not the work's
    began = process_time()
    work()
    return process_time() - began, max((_resident("VmHWM") - idle) / 2**20, LEAST_MB)


def _in_a_new_process(position: int, size: int) -> list[float]:
    root = str(Path(__file__).parents[2])
    environment = {**os.environ, "PYTHONPATH": root, "OMP_NUM_THREADS": "1", "NBDL_CACHE_MB": "0"}
    line = [sys.executable, "-m", "benchmarks.growth", "--measure", str(position), str(size)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{CASES[position].job} failed with {size} {CASES[position].unit}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("words", nargs="*", help="keep to the rows whose job or unit has each of these")
    parser.add_argument("--measure", nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.measure:
        position, size = options.measure
        return print(json.dumps(_measure(CASES[position], size)))
    chosen = [
        (position, case)
        for position, case in enumerate(CASES)
        if all(word.lower() in f"{case.job} {case.unit}".lower() for word in options.words)
    ]
    if not chosen:
        parser.error(f"no row has {' and '.join(options.words)}")
    print(f"| Job | Usual size | CPU s | Times, at {FACTOR} times the size | Peak MB | Times |")
    print("| --- | --- |" + " ---: |" * 4)
    sizes = [(position, factor * case.size) for position, case in chosen for factor in (1, FACTOR)]
    pool = ThreadPoolExecutor(min(2, os.cpu_count() or 1))
    results = pool.map(lambda pair: _in_a_new_process(*pair), sizes)
    for _, case in chosen:
        (seconds, memory), (more_seconds, more_memory) = next(results), next(results)
        figures = f"{seconds:.3f} | {more_seconds / seconds:.1f} | {memory:.0f} | {more_memory / memory:.1f}"
        print(f"| {case.job} | {case.size:,} {case.unit} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
