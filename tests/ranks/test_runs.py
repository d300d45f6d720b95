"""`nbdl.Run`: a resumed run equals an unbroken one, bit for bit."""

import errno
import importlib
import json
import math
import os
import random
import shutil
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import nbdl
from nbdl import nn
from nbdl.runs import progress
from nbdl.utils.data import DataLoader, Dataset
from tests.ranks.launching import PROGRAMS, finish, nbdl_run, start, succeed
from tests.ranks.programs import resumable

PROGRAM = PROGRAMS / "resumable.py"
pytestmark = pytest.mark.filterwarnings("error:Run")


class Crash(Exception):
    pass


@pytest.fixture(autouse=True)
def _generators_put_back():
    states = random.getstate(), np.random.get_state()
    with nbdl.random.fork_rng():
        yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def rows(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if name != "seconds"} for line in lines]


def assert_same(folder, expected):
    got, wanted = (nbdl.load(each / "checkpoint.safetensors")["state"] for each in (folder, expected))
    for state in got, wanted:
        state["optimizer"] = state["optimizer"]["state"]
    for name in "model", "optimizer":
        nbdl.testing.assert_close(got[name], wanted[name], rtol=0, atol=0)
    assert got["history"] == wanted["history"]
    assert rows(folder) == rows(expected)


def crashing(step):
    def after_step(run):
        if run.step == step:
            raise Crash

    return after_step


def train(*arguments, **options):
    importlib.import_module("nbdl.compiler.hybrid")._blocks.clear()  # as in a new process
    return resumable.train(*arguments, **options)


@pytest.mark.parametrize("mode", ["eager", "compile", "static", "hybrid", "hybridize"])
def test_a_run_goes_on_bit_for_bit(mode, tmp_path):
    _, history = train(tmp_path / "whole", mode)
    assert train(None, mode)[1] == history, "checkpoints change no number"
    for step in 1, 6, 9, 17:  # before anything is compiled, between epochs, between two updates, and last
        with pytest.raises(Crash):
            train(tmp_path / "broken", mode, 3, crashing(step), save_steps=1)
    train(tmp_path / "broken", mode)
    assert_same(tmp_path / "broken", tmp_path / "whole")


def test_twenty_kills(tmp_path):
    done = finish(start([sys.executable, PROGRAM, "kills", tmp_path / "broken", "compile", 40, 20]))
    assert list(map(int, done.stdout.split())) == [-signal.SIGALRM] * 20 + [0], done.stderr
    train(tmp_path / "whole", "compile", 40)
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert {*os.listdir(tmp_path / "broken")} - {"metrics.jsonl.old"} == {*os.listdir(tmp_path / "whole")}


def test_ranks_stop_together_and_go_on(tmp_path):
    def line(name, *more):
        return ["-n", 2, PROGRAM, "ranks", tmp_path / name, "compile", 3, *more]

    succeed(*line("whole"))
    stopped = finish(start(nbdl_run(*line("broken", "SIGTERM", 2))))
    assert (stopped.returncode, stopped.stdout) == (143, "")
    assert stopped.stderr == "nbdl: stopped by SIGTERM at epoch 0, step 3; run it again to go on from there\n"
    assert finish(start(nbdl_run(*line("broken", "SIGKILL", 10)))).returncode
    assert succeed(*line("broken")).stderr.count("resuming") == 1
    assert_same(tmp_path / "broken", tmp_path / "whole")
    for rank in 0, 1:
        got, expected = (nbdl.load(tmp_path / f"{name}.{rank}") for name in ("broken", "whole"))
        nbdl.testing.assert_close(got, expected, rtol=0, atol=0)
    assert [row["step"] for row in rows(tmp_path / "whole") if "loss" in row] == list(range(18))


class Noisy(Dataset):
    loaded = 0

    def __len__(self):
        return 10

    def __getitem__(self, index):
        self.loaded += 1
        return index + nbdl.rand(()) + random.random()


def collect(folder, make_items, crash_at=None, epochs=2, **state):
    nbdl.manual_seed(0)
    random.seed(0)
    items, seen = make_items(), []
    run = nbdl.Run(folder, {"seen": seen, **state}, save_steps=1)
    for _ in run.epochs(epochs):
        for batch in run.steps(items):
            crashing(crash_at)(run)
            seen.append(batch.tolist())
    return seen


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_goes_on_with_its_order_and_its_noise(workers, tmp_path):
    def loader():
        return DataLoader(Noisy(), 3, True, num_workers=workers, generator=nbdl.Generator().manual_seed(3))

    with pytest.raises(Crash) as crash:
        collect(tmp_path, loader, 6)
    del crash
    assert collect(tmp_path, loader) == collect(None, loader)


def test_skipped_batches_are_not_loaded(tmp_path):
    with pytest.raises(Crash):
        collect(tmp_path, lambda: DataLoader(Noisy(), 2), 9)
    data = Noisy()
    collect(tmp_path, lambda: DataLoader(data, 2))
    assert data.loaded == 2


def test_other_data_is_noticed(tmp_path):
    with pytest.raises(Crash):
        collect(tmp_path, lambda: nbdl.arange(4), 2)
    with pytest.warns(UserWarning, match="next step's data is not what it was"):
        collect(tmp_path, lambda: nbdl.arange(4) + 1)


def draws(folder, seeds, crash_at=None, named=False):
    generators, seen = [np.random.default_rng(seed) for seed in seeds], []
    run = nbdl.Run(folder, {"seen": seen, "generators": generators if named else []}, save_steps=1)
    try:
        for _ in run.steps(4):
            crashing(crash_at)(run)
            seen.append([each.random(i + 1).sum() for i, each in enumerate(generators)])
    except Crash:
        return None
    return seen


@pytest.mark.parametrize(("seeds", "problem"), [([None], "in another state"), ([81, 81], "the same seed")])
def test_generators_that_cannot_be_found_have_to_be_named(seeds, problem, tmp_path):
    draws(tmp_path / "unnamed", seeds, 2)
    with pytest.warns(UserWarning, match=problem):
        draws(tmp_path / "unnamed", seeds)
    draws(tmp_path / "named", [1] * len(seeds), 2, named=True)
    assert draws(tmp_path / "named", seeds, named=True) == draws(None, [1] * len(seeds))


def count(folder, steps, state=None, **options):
    run = nbdl.Run(folder, {"nothing": {}} if state is None else state, **options)
    return [step for step in run.steps(steps) if not run.log(value=step)]


def test_a_finished_run_can_be_made_longer_or_started_again(tmp_path, capsys):
    assert [count(tmp_path, steps) for steps in (2, 2, 5)] == [[0, 1], [], [2, 3, 4]]
    assert "has finished 2 steps, so none is left" in capsys.readouterr().err
    assert count(tmp_path, 1, resume=False) == [0]
    assert rows(tmp_path) == [{"step": 0, "value": 0}]
    assert nbdl.load(tmp_path / "checkpoint.safetensors.old")["step"] == 5


def test_enumerate_outside_is_noticed(tmp_path):
    count(tmp_path, 2)
    with pytest.warns(UserWarning, match=r"run.steps\(enumerate"):
        list(enumerate(nbdl.Run(tmp_path, {"nothing": {}}).steps(3)))


def test_sigterm_saves_and_gives_the_handler_back(tmp_path):
    heard, total = [], nbdl.zeros(())
    earlier = signal.signal(signal.SIGTERM, handler := lambda *_: heard.append(total.item()))
    try:
        with pytest.raises(SystemExit) as stop:
            for step in nbdl.Run(tmp_path, {"total": total}).steps(9):
                if step == 3:
                    signal.raise_signal(signal.SIGTERM)
                total += 1
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert (stop.value.code, heard) == (143, [4])
    assert count(tmp_path, 6, {"total": total.zero_()}) == [4, 5]
    assert total == 4


def test_metrics_are_json(tmp_path):
    run = nbdl.Run(tmp_path, {"nothing": {}})
    for _ in run.epochs(["only"]):
        for step in run.steps(2):
            run.log({"train/loss": nbdl.tensor([step])}, größe=np.float32(0.5))
        for _ in run.steps(3):
            pass
        assert run.mean("train/loss") == 0.5
        run.log(odd=[math.nan, -math.inf], note="a\nb", sizes=nbdl.ones(2))
    run.log(final=True)
    assert rows(tmp_path)[1:] == [
        {"step": 1, "epoch": 0, "train/loss": 1, "größe": 0.5},
        {"step": 2, "epoch": 0, "odd": ["NaN", "-Infinity"], "note": "a\nb", "sizes": [1, 1]},
        {"step": 2, "epoch": 1, "final": True},
    ]


@pytest.mark.parametrize("live", [False, True])
def test_progress(live, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_is_live", lambda: live)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    run = nbdl.Run()
    for _ in run.epochs(2):
        for _ in run.steps(3):
            run.log(loss=0.25)
    out, err = capsys.readouterr()
    assert not out
    assert all(
        part in err
        for part in (("epoch 1:", "0/3", "loss 0.25") if live else ("epoch 1, step 2/3, loss 0.25\n",))
    )
    count(None, 3, progress=False)
    assert capsys.readouterr() == ("", "")


def test_a_checkpoint_that_does_not_fit_is_kept(tmp_path):
    count(tmp_path, 1, {"model": nn.Linear(2, 2)})
    before = (tmp_path / "checkpoint.safetensors").read_bytes()
    for state, message in (
        ({"model": nn.Linear(3, 2)}, "does not fit 'model'"),
        ({"net": []}, r"holds \['model'\]"),
    ):
        with pytest.raises(ValueError, match=f"(?s){message}.*resume=False"):
            count(tmp_path, 2, state)
    with pytest.raises(ValueError, match="from a loop over steps"):
        list(nbdl.Run(tmp_path, {"model": nn.Linear(2, 2)}).epochs(2))
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == before
    nbdl.save({"nbdl.run": 2}, tmp_path / "checkpoint.safetensors")
    with pytest.raises(ValueError, match="has format 2"):
        count(tmp_path, 2)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"?"])
def test_a_damaged_checkpoint_is_refused_and_kept(damage, tmp_path):
    count(tmp_path, 1, {"model": nn.Linear(2, 2)})
    file = tmp_path / "checkpoint.safetensors"
    file.write_bytes(damaged := damage(file.read_bytes()))
    with pytest.raises((EOFError, RuntimeError, ValueError), match=r"(?s)checkpoint\.safe.*a good copy"):
        count(tmp_path, 2, {"model": nn.Linear(2, 2)})
    assert file.read_bytes() == damaged


def test_another_optimizer_or_rate_is_noticed(tmp_path):
    parameters = list(nn.Linear(2, 2).parameters())
    count(tmp_path, 1, {"optimizer": nbdl.optim.Adam(parameters, 0.1)})
    with pytest.raises(ValueError, match="it is AdamW, and was Adam"):
        count(tmp_path, 2, {"optimizer": nbdl.optim.AdamW(parameters, 0.1)})
    with pytest.warns(UserWarning, match=r"replaces lr=0\.5 in 'optimizer', which was made with 0\.1"):
        count(tmp_path, 2, {"optimizer": nbdl.optim.Adam(parameters, 0.5)})


def test_an_epoch_that_has_shrunk_is_noticed(tmp_path):
    with pytest.raises(Crash):
        collect(tmp_path, lambda: nbdl.arange(4), 3)
    with pytest.warns(UserWarning, match="next step's data is not what it was"):
        collect(tmp_path, lambda: nbdl.arange(2))


def test_a_folder_that_cannot_be_written_fails_before_the_first_step(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError, match=r"cannot write in the folder .*: it is a file"):
        next(iter(nbdl.Run(tmp_path / "file", {"a": []}).steps(1)))
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(PermissionError, match=r"(?s)cannot write in the folder .*choose another"):
        next(iter(nbdl.Run(tmp_path, {"a": []}).steps(1)))


def test_a_run_outlives_its_folder_and_a_torn_line(tmp_path):
    def log(steps):
        run = nbdl.Run(folder, {"a": []})
        for step in run.steps(steps):
            if step == 1:
                shutil.rmtree(folder)
            run.log(loss=1.0)

    folder = tmp_path / "run"
    log(3)
    (folder / "metrics.jsonl").write_bytes((folder / "metrics.jsonl").read_bytes()[:-5])
    log(4)
    assert [each["step"] for each in rows(folder)] == [1, 3]


def test_two_processes_cannot_share_a_folder(tmp_path):
    other = f"import nbdl; list(nbdl.Run({str(tmp_path)!r}, {{'a': []}}).steps(1))"
    for _ in nbdl.Run(tmp_path, {"a": []}).steps(1):
        assert "another process is running in" in finish(start([sys.executable, "-c", other])).stderr


def test_mistakes(tmp_path):
    run = nbdl.Run(tmp_path, {"a": []})
    for call, message in {
        lambda: nbdl.Run(nn.Linear(1, 1)): "expected a folder",
        lambda: nbdl.Run(tmp_path): "with no state",
        lambda: nbdl.Run(tmp_path, {"best": 0.0}): "as 'best', got float",
        lambda: nbdl.Run(save_steps=0): "positive number",
        lambda: count(tmp_path, 1, {"a": [lambda: 0]}): "cannot store a lambda",
        lambda: run.steps(1.5): "expected a count",
        lambda: run.log(0.5): "values with names",
        lambda: run.log(step=1): "has its 'step'",
        lambda: run.log(model=run): "got Run",
        lambda: run.mean("loss"): "no number as 'loss'",
        lambda: [epoch for _ in run.steps(1) for epoch in run.epochs(1)]: "cannot be inside",
        lambda: list(run.steps(1)): "one outer loop",
    }.items():
        with pytest.raises((TypeError, ValueError, RuntimeError, KeyError), match=message):
            call()


def test_a_stored_checkpoint_still_resumes(tmp_path):
    shutil.copy(
        Path(__file__).parent.parent / "stored/run-1.safetensors", tmp_path / "checkpoint.safetensors"
    )
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Run: the next step's data"
        )  # another processor may round otherwise
        _, history = train(tmp_path, "compile")
    assert rows(tmp_path)[0]["step"] == 9
    assert np.array(history) == pytest.approx(np.array(train(None, "compile")[1]), abs=1e-3)
