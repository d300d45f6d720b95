"""What Python, `nbdl run` and IPython print for an error."""

import re
import subprocess
import sys
import threading
import traceback

import pytest

import nbdl
from nbdl.base import tracebacks

WRONG_SIZE = """\
import nbdl
from nbdl import nn
class Net(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x))
model = Net(nn.Linear(2, 3), nn.Linear(4, 1))
def main():
    model(nbdl.ones(5, 2))
"""

LATE = """\
import nbdl
def score(y):
    return nbdl.nn.functional.nll_loss(nbdl.zeros(2, 3), y)
def main():
    with nbdl.hybrid():
        loss = score(nbdl.tensor([0, 7]))
        print(loss.item())
main()
"""


def stderr_of(tmp_path, text, *command):
    (tmp_path / "script.py").write_text(text)
    done = subprocess.run(
        [sys.executable, *command, str(tmp_path / "script.py")], capture_output=True, text=True, input=""
    )
    return done.stderr


def frames(text):
    return re.findall(r'File ".*?([\w.]+)", line (\d+), in (\S+)', text)


def shown(failure):
    with tracebacks.folded(failure, failure.__traceback__):
        return "".join(traceback.format_exception(failure))


@pytest.mark.parametrize("command", [(), ("-m", "nbdl", "run")])
def test_a_script_shows_only_its_own_frames(tmp_path, command):
    text = stderr_of(tmp_path, WRONG_SIZE + "main()\n", *command)
    assert frames(text) == [
        ("script.py", "9", "<module>"),
        ("script.py", "8", "main"),
        ("script.py", "5", "forward"),
    ]
    assert "in layer model[1]" in text


def test_a_thread_does_too_and_a_debugger_finds_every_frame(tmp_path):
    ending = """
import atexit, sys, threading, traceback
worker = threading.Thread(target=main)
worker.start(), worker.join()
@atexit.register
def last_frame():
    print("LAST", traceback.extract_tb(sys.last_value.__traceback__)[-1].filename, file=sys.stderr)
main()
"""
    text, last = stderr_of(tmp_path, WRONG_SIZE + ending).split("LAST")
    assert {name for name, _, _ in frames(text)} == {"script.py", "threading.py"}
    assert text.count("RuntimeError: linear") == 2 and "script.py" not in last


def test_a_late_error_ends_on_the_line_that_recorded_it(tmp_path):
    text = stderr_of(tmp_path, LATE)
    assert frames(text) == [("script.py", "8", "<module>"), ("script.py", "3", "score")]
    assert "item()" not in text


def test_the_hooks_of_others_are_left_alone(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", print)
    monkeypatch.setattr(threading, "excepthook", print)
    tracebacks.install()
    assert sys.excepthook is print and threading.excepthook is print


def test_a_compiled_call_keeps_its_caller_and_gains_the_failing_line():
    @nbdl.compile
    def pick(index):
        return nbdl.ones(3)[index]

    with pytest.raises(IndexError) as caught:
        pick(nbdl.tensor([5]))
    assert [name for _, _, name in frames(shown(caught.value))][1:] == ["pick"]


def test_chained_errors_are_folded_and_restored(monkeypatch):
    with pytest.raises(ValueError) as caught:
        try:
            nbdl.ones(2) + nbdl.ones(3)
        except RuntimeError as failure:
            raise ValueError("mine") from failure
    whole = "".join(traceback.format_exception(caught.value))
    assert {name for name, _, _ in frames(shown(caught.value))} == {"test_folding.py"}
    assert "dispatch.py" in whole == "".join(traceback.format_exception(caught.value))
    monkeypatch.setenv("NBDL_TRACEBACK", "full")
    assert shown(caught.value) == whole


def test_a_fault_of_ours_keeps_its_last_frames():
    model = nbdl.nn.Sequential(nbdl.nn.Linear(2, 2))
    del model[0].weight
    with pytest.raises(AttributeError) as caught:
        model(nbdl.ones(2))
    assert "linear.py" in shown(caught.value)


def test_ipython_shows_the_recorded_line_and_debugs_real_frames(tmp_path):
    driver = f"""
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
sys.stdout = sys.stderr
shell.run_cell("import nbdl", store_history=True)
shell.run_cell({LATE!r}, store_history=True)
entry = shell.InteractiveTB.tb
while entry.tb_next:
    entry = entry.tb_next
print("LOCALS", list(entry.tb_frame.f_locals))
"""
    text, variables = stderr_of(tmp_path, driver).split("LOCALS")
    assert re.findall(r"--> *(\d+)", text) == ["8", "3"] and "nbdl/core" not in text
    assert "loss" in variables
