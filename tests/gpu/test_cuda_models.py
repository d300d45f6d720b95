"""The benchmark's models at their full sizes, and the benchmark itself."""

import os
import re

import pytest

import nbdl
from benchmarks import measure
from benchmarks.contenders import _adam, _module, _plain_step
from benchmarks.gpu import __main__ as benchmark
from benchmarks.gpu.contenders import REFEREE
from benchmarks.models import MAIN
from nbdl.compiler import fusion, recorder
from nbdl.compiler.cuda import launches, modules, script
from tests.gpu import emulator
from tests.gpu.conftest import REAL
from tests.gpu.generated import compile_with_nvrtc, no_fallback, on_cpu, sources_of

MOST_LAUNCHES = {
    "tiny": 9,
    "mlp": 11,
    "cnn": 19,
    "gpt": 96,
    "gpt-handwritten": 96,
    "lstm": 110,
    "resnet18": 190,
}


class Recorded(BaseException):
    pass


def script_of(model, monkeypatch):
    """Of one training step, which is recorded and never run."""

    def keep(steps, inputs, results, wanted, workspace):
        graph = script.trace(steps, [layout.spec for layout in inputs], wanted)
        raise Recorded(script.Script(graph, fusion.fuse(graph)))

    monkeypatch.setattr(recorder, "program_for", keep)
    monkeypatch.setattr(recorder.Recorder, "_is_due", lambda *_: True)
    net, x, y = _module(nbdl, model)
    with pytest.raises(Recorded) as recorded:
        nbdl.compile(_plain_step(nbdl, net, _adam(nbdl, net)))(x, y)
    return recorded.value.args[0]


@pytest.mark.parametrize("name", MAIN)
def test_every_kernel_compiles_with_nvrtc(name, monkeypatch):
    calls = script_of(MAIN[name], monkeypatch).calls
    assert len(calls) <= MOST_LAUNCHES[name]
    if name not in ("tiny", "cnn"):  # the same front end and assembler, in half the time
        compile_with_nvrtc(sources_of(calls), "-Ofc=max")
        return
    log = compile_with_nvrtc([*sources_of(calls), launches.binder(64), launches.binder(480)], "-Xptxas=-v")
    assert set(re.findall(r"(\d+) bytes spill stores", log)) == {"0"}


@pytest.mark.parametrize("name", MAIN)
def test_training_at_full_size_agrees_with_the_cpu(name, cuda, monkeypatch):
    if name not in ("tiny", "mlp") and not (REAL or os.environ.get("NBDL_TEST_SLOW") == "1"):
        pytest.skip("it is slow in the emulator; NBDL_TEST_SLOW=1 runs it")
    monkeypatch.setattr(emulator.settings, "watched", False)
    monkeypatch.setattr(modules, "_loaded", {})
    monkeypatch.setattr(recorder.Recorder, "_is_due", lambda *_: True)

    def train(device, wrap):
        net, x, y = (each.to(device) for each in _module(nbdl, MAIN[name]))
        step = wrap(_plain_step(nbdl, net, _adam(nbdl, net)))
        first = [each.detach().clone() for each in net.parameters()]
        losses = [step(x, y).item() for _ in range(2)]
        moves = [(each - before).flatten() for each, before in zip(net.parameters(), first, strict=True)]
        return step, losses, on_cpu([each.grad for each in net.parameters()]), on_cpu(nbdl.cat(moves))

    with no_fallback():
        (step, *ours), (_, *theirs) = train(cuda, nbdl.compile), train("cpu", lambda step: step)
    assert step.stats.native_calls == 2
    assert ours[0] == pytest.approx(theirs[0], rel=1e-5)
    # Rounding may put an element on the other side of a ReLU, or turn Adam's step for a gradient near zero.
    for got, want in zip(ours[1], theirs[1], strict=True):
        assert (got - want).norm() <= 1e-2 * want.norm() + 1e-7
    assert (ours[2] - theirs[2]).norm() <= 0.1 * theirs[2].norm()


def test_the_benchmark_says_what_is_missing(capsys):
    if REAL:
        pytest.skip("nothing is missing")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nbdl.base.gpu, "_found", [nbdl.base.gpu.Problem("the moon is missing", "wait")])
        assert benchmark.main([]) == 1
    assert "the moon is missing" in capsys.readouterr().err


def test_the_benchmark_reports_its_targets_and_wrong_losses(monkeypatch, capsys):
    def race(model, contenders, *_):
        seconds = {name: [2.0 if "torch" in name else 1.0] for name in contenders}
        losses = {
            name: [1.0, 0.9 + 1e-3 * (name != REFEREE and "compiled" not in name)] for name in contenders
        }
        return measure.Race(seconds, dict.fromkeys(contenders, ""), losses)

    monkeypatch.setattr(measure, "race", race)
    monkeypatch.setattr(benchmark, "_gpu_name", lambda: "a GPU")
    assert benchmark.main(["--models", "tiny", "--contenders", "nbdl-compiled", "torch.compile"]) == 0
    assert re.search(r"tiny over torch.compile +\| +1.00x \| +2.00x \| +met", capsys.readouterr().out)
    assert (
        benchmark.main(["--models", "tiny", "--contenders", "nbdl-compiled", "nbdl-static", "torch-eager"])
        == 1
    )
    out, err = capsys.readouterr()
    assert re.search(r"tiny over torch-eager +\| +3.00x \| +2.00x \| +MISSED", out)
    assert err.count("has loss") == 1 and "nbdl-static" in err
