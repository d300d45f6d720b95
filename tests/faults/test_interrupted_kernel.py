"""Jupyter's stop button, at random moments. `NBDL_SWEEP=1` presses it many more times."""

import os
import random
import time

from jupyter_client.manager import start_new_kernel

SETUP = """
import nbdl, signal, sys
from nbdl import nn
from nbdl.base.context import local

model, x, y = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)), nbdl.randn(9, 8), nbdl.arange(9) % 3
first, last = (nbdl.zeros((), dtype=nbdl.float64, requires_grad=True) for _ in range(2))
optimizer = nbdl.optim.Adam([{"params": [first]}, {"params": [*model.parameters(), last]}], lr=1e-3)

def step():
    optimizer.zero_grad()
    (nn.functional.cross_entropy(model(x), y) + first + last).backward()
    optimizer.step()
    with nbdl.no_grad():
        model[0](x)

def check():
    (count,) = {state["step"].item() for state in optimizer.state.values()}
    assert first.item() == last.item() and abs(first.item() + count * 1e-3) < 1e-4
    context = local.context
    assert context.grad_enabled and context.journal and not context.recorder and not context.scope
    assert sys.getprofile() is None

fast, static = nbdl.compile(step), nbdl.compile(step, static=True)
step()
"""
LOOPS = [
    "while True: step()",
    "while True: fast()",
    "while True: static()",
    "with nbdl.hybrid():\n    while True: step()",
]


def test_training_goes_on_after_each(tmp_path):
    manager, client = start_new_kernel(
        env={**os.environ, "IPYTHONDIR": str(tmp_path)}, cwd=tmp_path, startup_timeout=180
    )
    moments = random.Random(0)

    def run(code):
        """The names of its errors, and all that it printed or displayed, such as findings."""
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        client.shell_channel.send(client.session.msg("execute_request", content, metadata={"cellId": "a"}))
        shown, busy, deadline = [], False, time.monotonic() + 120
        while (part := client.get_iopub_msg(timeout=120)["content"]).get(
            "execution_state"
        ) != "idle" or not busy:
            busy = busy or "code" in part
            assert time.monotonic() < deadline, "the cell is still running"
            if part.get("text") == "now":
                time.sleep(0.01 + moments.random() / 10)
                manager.interrupt_kernel()
            elif part.keys() & {"ename", "text", "transient"}:
                shown.append(part.get("ename") or part)
                assert "interrupts.py" not in str(part)
        return shown

    try:
        assert run(SETUP) == []
        for loop in LOOPS * (50 if os.environ.get("NBDL_SWEEP") else 2):
            assert run(f"print(end='now', flush=True)\n{loop}") == ["KeyboardInterrupt"], loop
            assert run("check(), step(), check()") == [], loop
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
