"""Whole programs on a GPU: training, graphs, failed checks, memory, and what runs between graphs."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbdl
from benchmarks.contenders import _module, _plain_step
from benchmarks.models import CNN, GPT, LSTM, MLP, ResNet
from nbdl import nn
from nbdl.compiler.cuda import launches, matmul, modules
from nbdl.compiler.cuda.body import writes_input
from nbdl.compiler.hybrid import Hybrid
from nbdl.nn import functional as F
from tests.gpu.generated import calls_of, check, natively, no_fallback, on_cpu
from tests.parity import assert_same

TINY = MLP((21, 35, 10), 13)
SMALL = {
    "mlp": TINY,
    "cnn": CNN((2, 11, 13), (3, 5), 7, 4, 3),
    "gpt": GPT(7, 5, 6, 2, 9, 2, 2),
    "gpt-handwritten": GPT(7, 5, 6, 2, 9, 1, 2, handwritten=True),
    "lstm": LSTM(7, 3, 4, 5, 2),
    "resnet": ResNet((3, 17, 19), (3, 5), 4, 4),
}


@pytest.fixture(autouse=True)
def _no_fallback():
    with no_fallback():
        yield


class Training:
    def __init__(self, model, device):
        self.net, self.x, self.y = (each.to(device) for each in _module(nbdl, model))
        self.optimizer = nbdl.optim.Adam(self.net.parameters(), lr=0.01, eps=1e-3)
        self.schedule = nbdl.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.8)
        self.step = _plain_step(nbdl, self.net, self.optimizer)

    def train(self, count, step=None):
        """Each step has a new batch in new memory, and a new learning rate."""
        losses = []
        for i in range(count):
            with nbdl.core.deferred.unrecorded():
                batch = self.x.clone(), self.y.roll(i)
            losses.append((step or self.step)(*batch).detach())
            self.schedule.step()
        return losses

    def state(self):
        moments = [each for state in self.optimizer.state.values() for each in state.values()]
        return on_cpu([*self.net.state_dict().values(), *moments])


def warmed(device, **options):
    training = Training(TINY, device)
    step = nbdl.compile(training.step, **options)
    training.train(5, step)
    return training, step


@pytest.mark.parametrize(
    ("name", "form"), [*((name, "compile") for name in SMALL), ("gpt", "static"), ("lstm", "hybrid")]
)
def test_training_agrees_with_the_cpu(name, form, cuda):
    ours, theirs = Training(SMALL[name], cuda), Training(SMALL[name], "cpu")
    block = Hybrid() if form == "hybrid" else contextlib.nullcontext()
    step = ours.step if form == "hybrid" else nbdl.compile(ours.step, static=form == "static")
    with block:
        losses = ours.train(6, step)
    assert_same([on_cpu(losses), ours.state()], [theirs.train(6), theirs.state()], slack=10)
    compiled = block if form == "hybrid" else step
    assert (compiled.stats.compiles, compiled.stats.native_calls) == (1, 5)
    updates = [call for call in calls_of(compiled) if call.commits]
    assert updates == calls_of(compiled)[-1:], "all parameters are written by one kernel, the last"
    assert sum(map(writes_input, updates[0].launch.shares)) >= len(list(ours.net.parameters()))


@pytest.mark.parametrize("static", [False, True])
def test_a_step_is_its_checks_and_one_graph(static, machine):
    training, step = warmed("cuda", static=static)
    batch = training.x.clone(), training.y.clone()
    counts = machine.counted(lambda: step(*batch))
    # The launches bind the new batch, check the labels, and replay the graph. The wait is for the labels.
    assert counts - type(counts)({"generated kernels": 99}) == {"launches": 3, "graphs": 1, "waits": 1}


def test_without_a_check_the_host_never_waits(machine):
    x = nbdl.ones(40, 3, device="cuda")
    _, fast = natively(lambda x: (x @ x.T).softmax(0).sum(), lambda: [x])
    counts = machine.counted(lambda: fast(x))
    assert counts["graphs"] == 1 and not counts["waits"]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("label", [10, -1, 2**40])
def test_a_bad_label_is_reported_on_its_line_and_changes_nothing(label, static, cuda):
    (training, step), (sound, sound_step) = warmed(cuda, static=static), warmed(cuda, static=static)
    labels = training.y.clone()
    labels[3] = label
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds") as failure:
        step(training.x, labels)
    assert any("cross_entropy(module(x), y)" in site.text for site in failure.value.sites)
    before = step.stats.native_calls
    assert_same(on_cpu(training.train(2, step)), on_cpu(sound.train(2, sound_step)), slack=0)
    assert_same(training.state(), sound.state(), slack=0)
    assert step.stats.native_calls == before + 2


def test_a_wild_index_reaches_no_memory(cuda):
    table = nbdl.ones(5, 3, device=cuda, requires_grad=True)

    def step(rows):
        F.embedding(rows, table).sum().backward()

    _, fast = natively(step, lambda: [nbdl.tensor([1, 4], device=cuda)])
    before = table.grad.clone()
    with pytest.raises(IndexError, match="index 1000000000 is out of range"):
        fast(nbdl.tensor([1, 10**9], device=cuda))
    assert table.grad.equal(before)


def test_a_later_run_never_overwrites_a_result_or_a_view_of_one(cuda):
    x = nbdl.zeros(6, device=cuda)
    _, fast = natively(lambda x: x + 1, lambda: [x])
    kept = [fast(x + 10), fast(x + 20)[2:], fast(x + 30).unfold(0, 2, 2), fast(x + 40).view(2, 3)]
    fast(x)
    assert [each.flatten()[0].item() for each in kept] == [11, 21, 31, 41]
    addresses = {fast(x).data_ptr() for _ in range(4)}
    assert len(addresses) == 1


def test_inputs_that_come_to_overlap_are_noticed(cuda):
    def shifted(a, b):
        a += b
        return b * 1

    _, fast = natively(shifted, lambda: [nbdl.ones(600, device=cuda), nbdl.ones(600, device=cuda)])
    whole = nbdl.ones(900, device=cuda)
    with pytest.warns(nbdl.FallbackWarning, match="overlaps"):
        assert fast(whole[:600], whole[300:]).tolist() == [2] * 300 + [1] * 300


def test_a_step_that_is_split_by_a_read_takes_a_weight_and_its_saved_view(cuda):
    def train(device, block):
        nbdl.manual_seed(0)
        weight, x = nn.Parameter(nbdl.randn(4, 4).to(device)), nbdl.randn(5, 4).to(device)
        optimizer = nbdl.optim.SGD([weight], 0.1)
        with block:
            for _ in range(6):
                optimizer.zero_grad()
                loss = ((x @ weight.T).tanh() @ weight.T).sum()
                loss.item()
                loss.backward()
                optimizer.step()
        return on_cpu(weight)

    assert_same(train(cuda, block := Hybrid()), train("cpu", contextlib.nullcontext()), slack=4)
    assert block.stats.native_calls >= 8


@pytest.mark.parametrize("static", [False, True])
def test_random_numbers_are_those_of_eager_code(static, cuda):
    x = nbdl.ones(300, device=cuda)

    def noisy(x):
        return F.dropout(x, 0.3) + nbdl.rand_like(x)

    def draws(function):
        nbdl.manual_seed(1)
        return on_cpu([function(x) for _ in range(6)])

    got = draws(fast := nbdl.compile(noisy, static=static))
    assert_same(got, draws(noisy))
    assert fast.stats.native_calls == 5 and not got[-1].equal(got[-2])


def test_a_little_work_on_the_cpu_stays_in_the_program(cuda):
    calls, history = nbdl.zeros(()), nbdl.arange(200.0)

    def mixed(x):
        calls.add_(1)
        return x * calls, history[::2] * 2

    (scaled, doubled), fast = natively(mixed, lambda: [nbdl.ones(3, device=cuda)])
    assert (scaled.device, scaled.tolist(), calls.item()) == (cuda, [2, 2, 2], 2)
    assert doubled.is_cpu and doubled.tolist() == list(range(0, 400, 4))
    history = nbdl.ones(1 << 20)
    with pytest.warns(nbdl.FallbackWarning, match="large tensors on the CPU as well"):
        assert [fast(nbdl.ones(3, device=cuda))[1].sum().item() for _ in range(2)] == [2**20] * 2


def test_more_arrays_than_one_launch_can_bind(cuda):
    arrays = [np.full(2, i, np.float32) for i in range(500)]
    check(lambda *xs: [sum(xs[i : i + 10]) * (i + 0.5) for i in range(0, 500, 10)], arrays, cuda)


def test_another_gpu_and_another_stream(machine):
    x = nbdl.ones(4, 4, device="cuda:1")
    result, fast = natively(lambda x: (x @ x).sum(), lambda: [x])
    assert (str(result.device), result.item(), machine.current.device) == ("cuda:1", 64, 0)
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(1), cupy.cuda.Stream():
        counts = machine.counted(lambda: fast(x))
        assert counts["waits"] == counts["orderings"] == 1  # with the stream that last had its memory
        assert not machine.counted(lambda: fast(x))["waits"]
    both = nbdl.compile(lambda a, b: (a + 1, b + 1))
    with pytest.warns(nbdl.FallbackWarning, match="several GPUs"):
        assert [both(x, x.to("cuda:0"))[1].sum().item() for _ in range(2)] == [32, 32]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_large_products_go_to_cublas_between_graphs(dtype, cuda, request, monkeypatch):
    monkeypatch.setattr(matmul, "LIBRARY_TERMS", 1)

    def layer(x, weight):
        out = F.linear(x * 2, weight).relu().sum(0)
        weight.zero_()
        return out, weight * 1

    rng = np.random.default_rng(0)
    arrays = [rng.integers(-2, 3, shape).astype(dtype) for shape in [(65, 70), (66, 70)]]
    fast = check(layer, arrays, cuda)
    (product,) = (call for call in calls_of(fast) if not hasattr(call, "launch"))
    assert [spec.dtype.name for _, spec in product.views] == [dtype, dtype, "float32"]
    assert "matmul" in [kernel.kind for kernel in nbdl.explain(fast).programs[0].kernels]


def test_an_op_with_no_kernel_runs_on_cupy_and_says_so(cuda):
    fast, x = nbdl.compile(lambda x: (x * 2).cumsum(0) + 1), nbdl.ones(3, device=cuda)
    with pytest.warns(nbdl.FallbackWarning, match="no native kernel for cumsum, which runs on CuPy"):
        assert [fast(x).tolist() for _ in range(3)] == [[3, 5, 7]] * 3
    assert fast.stats.native_calls == 2


def test_explain_gives_each_kernel_its_line_and_time(cuda):
    (program,) = nbdl.explain(warmed(cuda)[1]).programs
    products = [kernel for kernel in program.kernels if kernel.kind == "matmul"]
    assert len(products) == 5 and all("Linear" in each.layer and each.site for each in products)
    assert 0 < program.seconds < 60 and all(kernel.seconds >= 0 for kernel in program.kernels)


def test_a_kernel_that_does_not_compile_is_reported_and_runs_eagerly(cuda, monkeypatch):
    monkeypatch.setattr(modules, "_loaded", {})
    monkeypatch.setattr(launches, "_prelude", lambda: "#error broken")
    fast, x = nbdl.compile(lambda x: x + 1), nbdl.ones(2, device=cuda)
    with pytest.warns(nbdl.FallbackWarning, match="NVRTC did not compile"):
        assert [fast(x).tolist() for _ in range(3)] == [[2, 2]] * 3


def test_an_interrupt_while_waiting_for_the_checks_loses_no_step_and_repeats_none(machine, monkeypatch):
    (training, step), (sound, sound_step) = warmed("cuda"), warmed("cuda")

    def interrupted():
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(machine, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step(training.x, training.y)
    sound_step(sound.x, sound.y)
    assert_same(training.state(), sound.state(), slack=0)


def test_eager_layers_and_optimizers_are_generated_kernels(machine):
    def train(device):
        nbdl.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(2, 6, 3), nn.GroupNorm(2, 6), nn.MaxPool2d(2)).to(device)
        x, optimizer = nbdl.randn(4, 2, 12, 12).to(device), nbdl.optim.SGD(net.parameters(), 0.1, 0.9)
        for _ in range(5):
            optimizer.zero_grad()
            counts = [machine.counted(lambda: net(x).square().mean().backward())]
            counts.append(machine.counted(optimizer.step))
        return on_cpu(list(net.parameters())), counts

    got, (passes, update) = train("cuda")
    assert_same(got, train("cpu")[0], slack=4)
    assert not passes["products"] and passes["launches"] <= 24 and update["launches"] <= 2


WITH_NUMPY_ALONE = """
import sys

for name in "llvmlite threadpoolctl platformdirs safetensors ml_dtypes cloudpickle tqdm PIL IPython".split():
    sys.modules[name] = None
import warnings
import nbdl
from benchmarks.gpu.contenders import CONTENDERS
from benchmarks.models import MLP
from tests.gpu import standin

warnings.simplefilter("error")
with standin.installed():
    (trainer,) = CONTENDERS["cuda:nbdl-static"].trainers(MLP((3, 2), 2), 1)
    trainer.run(5)
    assert trainer.native_calls() == 4
"""


def test_the_gpu_path_needs_only_numpy_and_cupy(machine):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", WITH_NUMPY_ALONE], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_replay_adds_to_gradients_that_are_already_there(cuda):
    weight = nbdl.ones(3, device=cuda, requires_grad=True)
    step = nbdl.compile(lambda x: (weight * x).sum().backward(), static=True)
    for _ in range(7):
        step(nbdl.full((3,), 2.0, device=cuda))
    assert weight.grad.tolist() == [14] * 3 and step.stats.native_calls == 5


def test_a_hybridized_module_under_autocast_trains_as_it_does_eagerly(cuda):
    def train(hybridized):
        training = Training(TINY, cuda)
        if hybridized:
            training.net.hybridize()

        def step(x, y):
            training.optimizer.zero_grad()
            with nbdl.autocast("cuda", nbdl.float16):
                loss = F.cross_entropy(training.net(x), y)
            loss.backward()
            training.optimizer.step()
            return loss

        return training.net, on_cpu(training.train(5, step))

    net, losses = train(True)
    assert_same(losses, train(False)[1], slack=200)
    assert len(nbdl.explain(net).programs) >= 3  # forward, backward and the update
