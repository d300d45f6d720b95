"""A short, seeded round of `python -m tests.fuzz`, whose docstring says how to run a long one."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.readers import READERS

SLOW = {"run": 40, "metrics": 8, "notebook": 20, "states": 60, "csv": 60}


def test_each_reader_loads_a_damaged_file_or_refuses_it_by_name(tmp_path):
    counts = {name: SLOW.get(name, 200) for name in READERS}
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *(f"{name}={count}" for name, count in counts.items())],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    loaded = {name: int(n) for name, n in re.findall(r"(\S+): \d+ inputs, (\d+) loaded", done.stdout)}
    # Damage that never got past a reader's first check, or never mattered, would test nothing.
    assert all(0 < loaded[name] < counts[name] for name, reader in READERS.items() if reader.errors), loaded
