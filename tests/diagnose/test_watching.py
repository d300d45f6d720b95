"""`nbdl.watch` itself: its options, its limits, and that it never gets in the way."""

import contextlib
import gc
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import nbdl
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.base.context import local
from nbdl.diagnose import MistakeError, finding, shadows

MODES = ["eager", "compiled", "static", "hybrid", "module"]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def unwatched():
    nbdl.manual_seed(0)
    yield
    assert local.context.journal is None


def kinds(watch):
    return [each.kind for each in watch.findings]


def trainer(mode, model, loss_of, optimizer=None):
    """Gives a function that takes one step for each batch."""
    optimizer = optimizer or nbdl.optim.Adam(model.parameters(), lr=1e-3)
    called = nbdl.compile(model) if mode == "module" else model

    def step(x):
        optimizer.zero_grad()
        loss = loss_of(called(x), x)
        loss.backward()
        optimizer.step()
        return loss

    if mode in ("compiled", "static"):
        step = nbdl.compile(step, static=mode == "static")

    def train(batches):
        with nbdl.hybrid() if mode == "hybrid" else contextlib.nullcontext():
            return [step(x).item() for x in batches]

    return train


def crossed(steps=4):
    def loss_of(output, x):
        return (output - x.sum(1)).square().mean()

    return trainer("eager", nn.Linear(4, 1), loss_of)([nbdl.randn(8, 4)] * steps)


def length(output, x):
    return (output * output).sum(1).sqrt().mean()


def logarithm(output, x):
    return (output * x.abs().log()).mean()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("loss_of", "born"), [(length, "the gradient of sqrt"), (logarithm, "in log")])
@pytest.mark.parametrize("bad", [77, 299])
def test_a_late_nan_is_traced_to_its_birth(mode, loss_of, born, bad):
    batches = list(nbdl.randn(300, 8, 4))
    batches[bad][5] = 0
    with nbdl.watch(quiet=True) as watch:
        trainer(mode, nn.Linear(4, 4, bias=False), loss_of)(batches)
    (found,) = watch.findings
    assert born in found.message and found.sites[0].lineno == loss_of.__code__.co_firstlineno + 1
    assert "[5" in found.evidence[0] and "= 0" in found.evidence[0] and found.path[0] == found.sites[0]


def test_a_nan_that_takes_several_steps_to_reach_the_parameters_is_one_finding():
    model, x = nn.Linear(4, 4), nbdl.randn(8, 4)
    optimizer = nbdl.optim.SGD(model.parameters(), lr=0.1)
    with nbdl.watch(quiet=True) as watch:
        for step in range(24):
            model(x if step != 13 else x.log()).square().mean().backward()
            if step % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
    assert [each.message for each in watch.findings] == ["NaN is born in log, and reaches the loss"]


def test_a_model_too_large_to_copy_has_its_gradients_looked_at(monkeypatch):
    monkeypatch.setattr(shadows, "MOST_BYTES", 16)
    monkeypatch.setattr("nbdl.diagnose.sampling.LARGE_MODELS_COPY", 16)
    batches = list(nbdl.randn(60, 8, 4))
    batches[45][5] = 0
    losses = []
    for block in (contextlib.nullcontext, lambda: nbdl.watch(quiet=True)):
        nbdl.manual_seed(0)
        with block() as watch:
            losses.append(trainer("eager", nn.Linear(4, 4, bias=False), length)(batches)[:46])
    assert losses[0] == losses[1] and "the gradient of sqrt" in watch.findings[0].message


@pytest.mark.parametrize("mode", MODES)
def test_watching_changes_no_bit(mode):
    def run():
        nbdl.manual_seed(0)
        layers = [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Flatten(), nn.Dropout()]
        model = nn.Sequential(*layers, nn.Linear(8 * 26 * 26, 3))
        losses = trainer(mode, model, lambda out, x: out.square().mean())(nbdl.randn(24, 16, 1, 28, 28))
        return losses, [each.numpy().tobytes() for each in model.state_dict().values()], nbdl.rand(1).item()

    run()  # `hybrid()` keeps its programs, so only the runs after this are alike
    with nbdl.watch(quiet=True):
        watched = run()
    assert watched == run()


@pytest.mark.parametrize("mode", ["eager", "compiled", "evaluating"])
def test_memory_is_bounded(mode, monkeypatch):
    monkeypatch.setattr("nbdl.diagnose.sampling.LEAST_HELD", 1 << 20)
    model = nn.Linear(256, 4)
    train = trainer(mode, model, lambda out, x: out.square().mean())
    if mode == "evaluating":
        train = nbdl.no_grad()(lambda batches: [model(x).sum().item() for x in batches])
    gc.disable()
    try:
        with nbdl.watch():
            train(nbdl.randn(64, 256) for _ in range(20))
            tracemalloc.start()
            train(nbdl.randn(64, 256) for _ in range(600))
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 4 << 20  # of 39 MB of batches


def test_nothing_is_kept_afterwards():
    with nbdl.watch() as watch:
        model, x = nn.Linear(4, 2), nbdl.randn(8, 4)
        trainer("eager", model, length)([x] * 9)
    references = list(map(weakref.ref, (model, model.weight, x._data.array)))
    del model, x
    gc.collect()
    assert [each() for each in references] == [None] * 3 and not watch.findings


def test_a_finding_is_printed_once_with_its_line(capsys):
    with nbdl.watch() as watch:
        crossed(40)
    printed = capsys.readouterr().err
    assert printed.count("[broadcast]") == 1 and "^^^^^^^^^^^^^^^^^\n" in printed and "fix: " in printed
    assert repr(watch) == "<watch, stopped: broadcast>"


def test_a_cause_comes_before_its_symptoms():
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1))
    with nbdl.watch(quiet=True) as watch:
        trainer("eager", model, length)([500 + nbdl.randn(16, 4)] * 5)
    assert kinds(watch) == ["unscaled-input", "saturated-units"]


def test_silencing_by_kind_and_by_line(capsys):
    a, b = nbdl.ones(4, 1, requires_grad=True), nbdl.ones(4)
    with nbdl.watch(ignore="broadcast") as watch:
        crossed()
    assert not watch.findings
    with nbdl.watch() as watch:
        (a - b).mean().backward()  # nbdl: ignore
        (a + b).mean().backward()  # nbdl: ignore[dead-units, broadcast]
    assert not watch.findings and not capsys.readouterr().err
    with nbdl.watch() as watch:
        (a * b).mean().backward()  # nbdl: ignore[dead-units]
    assert kinds(watch) == ["broadcast"]


@pytest.mark.parametrize("mode", MODES)
def test_raising_stops_the_loop_after_a_whole_step(mode):
    model, batches = nn.Linear(4, 1), iter(nbdl.randn(50, 8, 4))
    train = trainer(mode, model, lambda out, x: (out - x.sum(1)).square().mean())
    with (
        pytest.raises(MistakeError, match="paired with every other") as raised,
        nbdl.watch(raises=True) as watch,
    ):
        train(batches)
    assert watch.findings == [raised.value.finding] and len(list(batches)) == 49
    assert np.isfinite(train(nbdl.randn(5, 8, 4))).all()


def test_only_the_kinds_asked_for_raise():
    with nbdl.watch(raises=["non-finite"], quiet=True) as watch:
        crossed()
    assert kinds(watch) == ["broadcast"]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"ignore": ["broadcasts"]}, ValueError, "no kind of finding: 'broadcasts'"),
        ({"raises": "nan"}, ValueError, "non-finite"),
        ({"ignore": 3}, TypeError, "expected kinds"),
        ({"checks": len}, TypeError, "a list of functions"),
        ({"checks": [3]}, TypeError, "a list of functions"),
    ],
)
def test_bad_options_are_refused(options, kind, words):
    with pytest.raises(kind, match=words):
        nbdl.watch(**options)


def test_an_error_that_ends_the_block_is_a_finding():
    with pytest.raises(ZeroDivisionError), nbdl.watch() as watch:
        _ = 1 / 0
    (found,) = watch.findings
    assert found.kind == "error" and found.sites[0].text.strip() == "_ = 1 / 0"


def test_a_nan_that_makes_an_op_fail_comes_before_the_error():
    model = nn.Linear(4, 3)
    with pytest.raises(RuntimeError), nbdl.watch(quiet=True) as watch:
        F.binary_cross_entropy(model(nbdl.randn(8, 4)).log().sigmoid(), nbdl.ones(8, 3))
    assert kinds(watch) == ["non-finite", "error"] and "born in log" in watch.findings[0].message


@pytest.mark.parametrize("result", [None, "words"])
def test_a_check_that_fails_stops_nothing_but_itself(result):
    calls = []

    def broken(trace):
        calls.append(1)
        return [result] if result else trace.no_such_thing

    with pytest.warns(RuntimeWarning, match="check broken failed"), nbdl.watch(checks=[broken]) as watch:
        assert len(crossed(20)) == 20
    assert calls == [1] and kinds(watch) == ["broadcast"]


@pytest.mark.parametrize("mode", MODES)
def test_a_check_sees_the_true_values_and_gradients(mode):
    model, x, seen = nn.Linear(4, 2), nbdl.randn(8, 4), []
    weight = model.weight.detach().numpy().copy()

    def keep(trace):
        (op,) = (each for each in trace.ops if each.name == "linear")
        change = trace.updates[0].changes[0]
        seen.append([each.copy() for each in (op.results[0].grad, change.before.array, change.after.array)])
        return finding("own", "seen", "", [("at", op.site)])

    with nbdl.watch(checks=[keep], quiet=True) as watch:
        trainer(mode, model, lambda out, x: out.sum(), nbdl.optim.SGD(model.parameters(), lr=1))([x] * 40)
    assert kinds(watch) == ["own"] and len(seen) > 3 and np.array_equal(seen[0][1], weight)
    for grad, before, after in seen:
        assert (grad == 1).all()
        np.testing.assert_allclose(before - after, np.tile(x.sum(0).numpy(), (2, 1)), atol=1e-4)


def test_an_optimizer_that_only_wraps_another_is_watched():
    class Wrapper(nbdl.optim.Optimizer):
        def __init__(self, inner):
            self.step_inner, self.zero_grad = inner.step, inner.zero_grad

        def step(self):
            self.step_inner()

    model = nn.Linear(4, 4)
    with nbdl.watch() as watch:
        optimizer = Wrapper(nbdl.optim.SGD(model.parameters(), lr=0.1))
        losses = trainer("eager", model, length, optimizer)([nbdl.randn(8, 4)] * 6)
    assert losses[-1] < losses[0] and not watch.findings


def test_an_inner_watch_takes_over_until_it_stops():
    outer = nbdl.watch(quiet=True)
    with nbdl.watch(quiet=True) as inner:
        crossed()
    assert not outer.findings
    crossed()
    outer.stop()
    outer.stop()
    assert kinds(outer) == kinds(inner) == ["broadcast"]


def test_another_thread_is_not_watched():
    with nbdl.watch() as watch:
        thread = threading.Thread(target=crossed)
        thread.start()
        thread.join()
    assert not watch.findings


SCRIPT = """
import nbdl
model = nbdl.nn.Linear(4, 1)
(model(nbdl.ones(8, 4)) - nbdl.ones(8)).mean().backward()
"""


@pytest.mark.parametrize(
    ("command", "first"), [(["-m", "nbdl", "run", "--watch"], ""), ([], "__import__('nbdl').watch()")]
)
def test_a_script_is_watched_to_its_end(tmp_path, command, first):
    (script := tmp_path / "train.py").write_text(first + SCRIPT)
    result = subprocess.run([sys.executable, *command, script], capture_output=True, text=True, check=True)
    assert "[broadcast]" in result.stderr and "train.py, line 4" in result.stderr


def test_it_is_on_in_ipython_until_switched_off(tmp_path):
    cells = ["import nbdl", SCRIPT, SCRIPT, "%nbdl watch off", SCRIPT, "%nbdl watch", SCRIPT]
    program = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r})
for cell in {cells!r}:
    shell.run_cell(cell, store_history=True)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count("[broadcast]") == 3 and "broadcast at cell [7], line 4" in printed
