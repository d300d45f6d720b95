"""The doctor and the inspector on a GPU: the same findings, and no waiting between samples."""

import contextlib

import numpy as np
import pytest

import nbdl
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.core import late
from nbdl.core.generator import default_generator, gpu_generators
from nbdl.diagnose import doctor, sampling, shadows
from nbdl.diagnose.snapshot import measuring
from tests.diagnose import programs
from tests.gpu import emulator
from tests.notebook.conftest import kernel  # noqa: F401

pytestmark = [pytest.mark.usefixtures("own_kernels"), pytest.mark.filterwarnings("error::RuntimeWarning")]


@pytest.fixture(autouse=True)
def _no_clock(monkeypatch):
    monkeypatch.setattr(doctor, "ALLOWANCE", 1e9)
    monkeypatch.setattr(late, "PATIENCE", 1e9)


def one_of_each_kind():
    chosen = {}
    for program in programs.load("unsound").values():
        if "numpy" not in program.name and "loaded" not in program.name:  # those data stay on the CPU
            chosen.setdefault(program.kind, program)
    return [*chosen.values(), programs.load("unsound")["too_few_outputs"]]


@pytest.mark.parametrize("program", one_of_each_kind(), ids=lambda program: program.name)
def test_findings_are_the_cpus(cuda, monkeypatch, program):
    monkeypatch.setitem(gpu_generators, cuda.index, default_generator)  # so that both get the same numbers
    found = []
    for device in nbdl.device("cpu"), cuda:
        raising = pytest.raises(program.raises) if program.raises else contextlib.nullcontext()
        with device, raising, nbdl.watch(quiet=True) as watch:
            program.run()
        found.append([(each.kind, each.sites[0].lineno) for each in watch.findings])
    assert found[0] and found[0] == found[1]


def trainer(device, width=8):
    nbdl.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)).to(device)
    optimizer, x = nbdl.optim.SGD(model.parameters(), 1e-3), nbdl.randn(width, width).to(device)

    def step(shift=1.0):
        optimizer.zero_grad()
        loss = (model(x).square().mean() + shift).sqrt()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@pytest.mark.parametrize("large", [False, True], ids=["small model", "model too large to copy"])
def test_unsampled_steps_do_not_wait(machine, monkeypatch, kernel, large):  # noqa: F811
    if large:
        monkeypatch.setattr(shadows, "MOST_BYTES", 1)
        monkeypatch.setattr(sampling, "LARGE_MODELS_COPY", 1)
    step, quiet, losses = trainer("cuda:1"), [], []
    with nbdl.watch(quiet=True) as watch:
        sampler = sampling.current()
        for _ in range(150):
            sampled = sampler.detailed
            counts = machine.counted(lambda: losses.append(step()))
            if not sampled and not sampler.detailed:
                quiet.append(counts)
    assert len(quiet) > 120 and not any(counts["waits"] for counts in quiet)
    assert sum(counts["downloads"] for counts in quiet) <= len(quiet) / late.BATCH
    update = kernel.end()
    assert update["passes"] == 150 and update["losses"]["last"] == pytest.approx(losses[-1].item(), rel=1e-4)
    assert not watch.findings


@pytest.mark.skipif(not emulator.is_available(), reason="it needs g++")
def test_a_replayed_step_is_watched_without_waiting_and_its_nan_is_found(machine):
    eager, shift = trainer("cuda"), nbdl.ones((), device="cuda")
    step, quiet = nbdl.compile(eager, static=True), []
    with nbdl.watch(quiet=True) as watch:
        sampler = sampling.current()
        for i in range(70):
            sampled = sampler.detailed
            counts = machine.counted(lambda: step(shift))
            if i > 20 and not sampled and not sampler.detailed:
                quiet.append(counts)
        step(shift * -9)
        step(shift)
    assert len(quiet) > 40 and all(counts["graphs"] == 1 and not counts["waits"] for counts in quiet)
    assert [".sqrt()" in each.sites[0].text for each in watch.findings] == [True]


def test_a_sample_brings_back_statistics_and_not_tensors(machine, kernel):  # noqa: F811
    step, sizes = trainer("cuda", 600), []
    with nbdl.watch(quiet=True):
        sizes.append(machine.counted(step)["bytes down"])
    assert 0 < sizes[0] < 600 * 600 * 4  # the size of one of its many tensors
    on_gpu = kernel.end()["samples"][-1]
    kernel.next_cell("b")
    trainer("cpu", 600)()
    assert on_gpu["layers"] == pytest.approx(kernel.end()["samples"][-1]["layers"], rel=1e-2)


def test_a_nan_is_followed_back_although_its_loss_comes_late(cuda):
    step = trainer(cuda)
    with nbdl.watch(quiet=True) as watch:
        for i in range(90):
            step(-9.0 if i == 70 else 1.0)
    (finding,) = watch.findings
    assert finding.kind == "non-finite" and ".sqrt()" in finding.sites[0].text


@pytest.mark.parametrize("dtype", [nbdl.float32, nbdl.bfloat16, nbdl.float64, nbdl.int64], ids=str)
def test_statistics_are_the_cpus(cuda, dtype):
    nbdl.manual_seed(0)
    x = (nbdl.randn(40, 50) * 9 + 3).round().to(dtype).T
    assert measuring.norm(x.to(cuda)._array()) == pytest.approx(measuring.norm(x._array()), rel=1e-5)
    if x.is_floating_point():
        x[0, :3] = nbdl.tensor([np.nan, np.inf, -np.inf])
    got, want = (measuring.Digest(each._array(), 128).statistics() for each in (x.to(cuda), x.contiguous()))
    assert got.pop("histogram") == want.pop("histogram") and got == pytest.approx(want, rel=1e-3)


def test_graph_and_why(cuda):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU()).to(cuda)
    x = nbdl.ones(2, 3, device=cuda)
    assert "ReLU" in nbdl.graph(model, x).to_dot()
    with nbdl.watch(quiet=True):
        loss = (model(x) - 9).log().sum()
        assert "log" in nbdl.graph(loss).to_dot()
        assert "NaN is born in log" in str(nbdl.why(loss))


def test_a_scalers_overflows_are_no_mistake_and_its_loss_is_shown_unscaled(cuda, kernel):  # noqa: F811
    nbdl.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4)).to(cuda)
    optimizer, scaler = nbdl.optim.SGD(model.parameters(), 0.1), nbdl.GradScaler(init_scale=2.0**24)
    x, y = (each.to(cuda) for each in programs.table())
    with nbdl.watch(quiet=True) as watch:
        for step in range(31):
            if step == 30:  # the run ends on an overflow
                scaler.update(2.0**30)
            optimizer.zero_grad()
            with nbdl.autocast("cuda"):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() == 2**29 and [str(each) for each in watch.findings] == []
    assert kernel.end()["losses"]["last"] == pytest.approx(loss.item(), rel=1e-4)
