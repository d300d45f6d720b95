"""`nbdl run --record`."""

import json
import subprocess
import sys

import pytest

import nbdl
from nbdl.base import events
from nbdl.diagnose import findings
from nbdl.notebook import record

SCRIPT = """\
import os
import nbdl
os.chdir("..")
model = nbdl.nn.Linear(3, 2)
for _ in range(5):
    model(nbdl.ones(4, 3)).sum().backward()
"""


def run(folder, source, *options):
    (folder / "train.py").write_text(source)
    command = [sys.executable, "-m", "nbdl", "run", *options, "train.py", "a b"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def train(steps):
    w = nbdl.ones(2, requires_grad=True)
    for step in range(steps):
        (w * step).sum().backward()


def test_a_failing_script_leaves_its_runs_and_its_error(tmp_path):
    done = run(tmp_path, SCRIPT + "model(nbdl.ones(4, 5))", "--watch", "--hybrid", "--record", "run.nbdl")
    assert done.returncode == 1 and "RuntimeError" in done.stderr
    stored = json.loads((tmp_path / "run.nbdl").read_text())
    assert (stored["version"], stored["state"], stored["command"]) == (1, "failed", "train.py 'a b'")
    update = stored["view"]["updates"][0]
    assert (update["passes"], update["live"]) == (5, False)
    assert [layer["name"] for layer in update["graph"]["layers"]] == ["model"]
    (error,) = (problem for problem in stored["problems"] if problem["kind"] == "error")
    assert [site["line"] for site in error["sites"][:2]] == [4, 7]
    assert error["sites"][0]["file"] == str(tmp_path / "train.py")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.nbdl", "train.py"]


@pytest.mark.parametrize(
    ("name", "reason"), [("train.py", "is not a record"), ("no/run.nbdl", "No such file")]
)
def test_a_bad_name_is_refused_before_the_script_runs(tmp_path, name, reason):
    done = run(tmp_path, "print('ran')", "--record", name)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"cannot record to {name!r}" in done.stderr and reason in done.stderr
    assert (tmp_path / "train.py").read_text() == "print('ran')"


@pytest.mark.parametrize(
    ("failure", "state"),
    [(SystemExit(0), "finished"), (SystemExit(3), "failed"), (KeyboardInterrupt(), "interrupted")],
)
def test_the_record_says_how_the_script_ended(tmp_path, failure, state):
    path = tmp_path / "run.nbdl"
    before = [*events.observers], [*findings.listeners]
    with pytest.raises(type(failure)), record.Record(str(path), ["train.py"], dict):
        train(1)
        during = json.loads(path.read_text())
        raise failure
    assert (during["state"], during["view"]["updates"][0]["passes"]) == ("running", 1)
    assert json.loads(path.read_text())["state"] == state
    assert (events.observers, findings.listeners) == before


def test_the_file_does_not_grow_with_the_run(tmp_path):
    path, sizes = tmp_path / "run.nbdl", []
    for steps, found in [(1024, 50), (8192, 80)]:
        with record.Record(str(path), ["train.py"], dict):
            train(steps)
            for number in range(found):
                findings.listeners[-1](findings.Finding("odd", f"{number:05} " + "x" * steps * 2))
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]


def test_a_file_that_cannot_be_written_any_more_does_not_stop_training(tmp_path):
    folder = tmp_path / "runs"
    folder.mkdir()
    recording = record.Record(str(folder / "run.nbdl"), ["train.py"], dict)
    folder.rename(tmp_path / "moved")
    with pytest.warns(RuntimeWarning, match="out of date") as caught, recording:
        train(3)
    assert len(caught) == 1
