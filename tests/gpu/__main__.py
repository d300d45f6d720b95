"""`python -m tests.gpu`: these tests on a real GPU, and then the GPU benchmark, which takes the arguments.

It needs only NumPy, CuPy, pytest and torch.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu.__main__ import parse
from nbdl.base import gpu


def main(argv):
    parse(argv)
    if problem := gpu.problem():
        print(f"error: there is no GPU to test, because {problem.missing}; {problem.fix}", file=sys.stderr)
        return 1
    root, environment = Path(__file__).parents[2], {**os.environ, "NBDL_TEST_GPU": "1"}
    # Both run whatever the first finds: a GPU may be at hand only once.
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/gpu"], cwd=root, env=environment)
    benchmark = subprocess.run([sys.executable, "-m", "benchmarks.gpu", *argv], cwd=root)
    for name, done in ("tests", tests), ("benchmark", benchmark):
        print(f"{name}: {'FAILED' if done.returncode else 'passed'}")
    return int(bool(tests.returncode or benchmark.returncode))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
