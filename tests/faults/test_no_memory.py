import subprocess
import sys
from pathlib import Path

import pytest

import nbdl
from nbdl.optim import fused


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_a_failed_allocation_is_named_and_loses_nothing(tmp_path):
    script = Path(__file__).with_name("starved.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and done.stdout.split()[-1] == "files", done.stdout + done.stderr


@pytest.mark.parametrize("name", ["NAdam", "Adam"])
def test_a_parameter_that_is_updated_in_pieces_gets_the_same_bits(name, monkeypatch):
    results = []
    for piece in 7, 99:
        monkeypatch.setattr(fused, "_PIECE", piece)
        w = nbdl.linspace(-1, 1, 30).reshape(3, -1).requires_grad_()
        optimizer = getattr(nbdl.optim, name)([w], lr=0.1)
        for _ in range(3):
            w.grad = w.detach() + 2
            optimizer.step()
        results.append([w.tolist(), *(each.tolist() for each in optimizer.state[w].values())])
    assert results[0] == results[1]
