"""`%nbdl hybrid` in an IPython shell."""

import subprocess
import sys

SCRIPT = r'''
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance(colors="nocolor")
names = shell.user_ns


def run(code):
    return shell.run_cell(code, store_history=True).error_in_exec


assert not run("""import nbdl
%nbdl hybrid
from nbdl.base import events
block = %nbdl block
class Observer:
    losses = []
    def on_backward(self, site, loss): self.losses.append(loss)
events.subscribe(Observer())
w = nbdl.tensor([1.0], requires_grad=True)
optimizer = nbdl.optim.SGD([w], lr=0.25)
def train():
    for _ in range(4):
        optimizer.zero_grad()
        (w * w).sum().backward()
        optimizer.step()
""")
assert not run("train()") and not run("%%capture\ntrain()\nlast = w * 256")
assert names["Observer"].losses == [0.25**i for i in range(8)]
assert names["last"].item() == 1 and names["block"].stats.native_calls == 7

failure = run("x = nbdl.ones(2)\nx = x[nbdl.tensor([5])]\nreached = True")
assert isinstance(failure, IndexError) and str(failure.sites[0]) == "cell [4], line 2", failure
assert "reached" not in names and not run("w + 1")

assert "expected `hybrid`" in str(run("%nbdl hybird"))
before = repr(names["block"].stats)
assert not run("%nbdl hybrid off\ntrain()") and repr(names["block"].stats) == before
'''


def test_cells_run_hybrid_until_it_is_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "IndexError" in done.stdout
