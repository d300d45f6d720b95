"""Ctrl-C at the places where CPython can deliver one. `NBDL_SWEEP=1` tries every place, and N every N-th."""

import asyncio
import contextlib
import copy
import cProfile
import itertools
import os
import signal
import sys

import numpy as np
import pytest
from sweeping import interrupt, named, places, surroundings

import nbdl
from nbdl import mx, nn, optim
from nbdl.base import interrupts
from nbdl.base.sites import Cell
from nbdl.nn import functional as F
from nbdl.notebook.feed import Feed

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

X, Y = nbdl.linspace(-1, 1, 12).reshape(4, 3), nbdl.tensor([0, 1, 1, 0])


@pytest.fixture(autouse=True)
def _handler(monkeypatch):
    """A test process may have been started with SIGINT ignored."""
    monkeypatch.setattr(os, "fsync", lambda _: None)  # or hundreds of saves would each wait for the disk
    earlier = signal.signal(signal.SIGINT, interrupts._handle)
    yield
    signal.signal(signal.SIGINT, earlier)


def sweep(action, check, most, prepare=lambda: None):
    """Interrupt `action` at about `most` places. `check` gets what `prepare` gave before it."""
    prepare()
    points, reached = places(action), 0
    points = points[:: int(os.environ.get("NBDL_SWEEP", 0)) or max(1, len(points) // most)]
    for point in points:
        try:
            before, around = prepare(), surroundings()
            reached += interrupt(action, point)
            assert surroundings() == around
            check(before)
        except Exception as failure:
            failure.add_note(f"interrupted at {named(point)}")
            raise
    print(f"interrupted at {reached} of {len(points)} places")
    assert reached > len(points) / 3


def numbers(*things):
    """All that is in models, optimizers and schedules, in one array."""
    found = []
    for thing in things:
        thing = thing.state_dict() if hasattr(thing, "state_dict") else thing
        if isinstance(thing, dict | list | tuple):
            found.append(numbers(*(thing.values() if isinstance(thing, dict) else thing)))
        elif isinstance(thing, nbdl.Tensor | int | float):
            found.append(np.ravel(thing.tolist() if isinstance(thing, nbdl.Tensor) else thing))
    return np.concatenate([[], *found])


def same(a, b):
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6)


class ByHand(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @nbdl.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                param -= group["lr"] * param.grad


class Training:
    """A model, and an eager twin that is never interrupted. The weights go round, so every step shows."""

    def __init__(self, kind=optim.Adam, **options):
        nbdl.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        groups = [{"params": self.model[i].parameters()} for i in (0, 2)]
        self.optimizer = kind(groups, lr=0.05, **options)
        self.batches = itertools.count()
        self.y = Y

    def step(self, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(X), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def numbers(self):
        return numbers(self.model, self.optimizer)

    def next_steps(self):
        """The numbers now, and after one and two steps."""
        self.y = 1 - self.y
        twin, found = Training.__new__(Training), [self.numbers()]
        with nbdl.core.deferred.unrecorded():
            twin.model, twin.optimizer = copy.deepcopy((self.model, self.optimizer))
            twin.model.hybridize(False)
            for _ in range(2):
                twin.step(self.y)
                found.append(twin.numbers())
        assert not same(found[0], found[1])
        return found

    def check(self, expected, step):
        taken = same(self.numbers(), expected[1])
        assert taken or same(self.numbers(), expected[0])
        step(self.y)
        assert same(self.numbers(), expected[1 + taken])


def stepper(training, mode):
    if mode in ("compile", "static"):
        return nbdl.compile(training.step, static=mode == "static")
    if mode == "hybridize":
        training.model.hybridize()
    return nbdl.hybrid()(training.step) if mode == "hybrid" else training.step


@contextlib.contextmanager
def as_in_a_notebook():
    """The doctor, and the panel's feed with a clock that makes it want a sample every few steps."""
    feed = Feed(lambda _: None, dict, itertools.count(0, 0.1).__next__)
    # The labels keep changing, and a step that was interrupted after `backward()` does lose its gradients.
    with nbdl.watch(quiet=True, ignore=("diverging-loss", "cleared-gradients")) as watch:
        feed.cell_started(Cell("a", 1))
        try:
            yield
            feed.cell_ended()
        finally:
            feed.stop()
    assert not watch.findings


@pytest.mark.parametrize("watched", [False, True], ids=["alone", "watched"])
@pytest.mark.parametrize("mode", ["eager", "compile", "static", "hybridize", "hybrid"])
def test_a_step_is_taken_whole_or_not_at_all(mode, watched, recwarn):
    training = Training()
    step = stepper(training, mode)
    with as_in_a_notebook() if watched else contextlib.nullcontext():
        for _ in range(12):
            step(Y)
        sweep(lambda: step(training.y), lambda then: training.check(then, step), 50, training.next_steps)
    assert [str(each.message) for each in recwarn if each.category is RuntimeWarning] == []


def test_a_loop_inside_hybrid_may_catch_the_interrupt_and_go_on():
    training = Training()
    with nbdl.hybrid():
        for _ in range(12):
            training.step(Y)
        check = lambda then: training.check(then, training.step)  # noqa: E731
        sweep(lambda: training.step(training.y), check, 50, training.next_steps)


@pytest.mark.parametrize(
    "name", ["SGD", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "ByHand"]
)
def test_an_optimizers_first_step_makes_all_of_its_state_or_none(name):
    options = {"SGD": {"momentum": 0.9}, "Adadelta": {"eps": 0.1}}.get(name, {})
    training = None

    def prepare():
        nonlocal training
        training = Training(ByHand if name == "ByHand" else getattr(optim, name), **options)
        F.cross_entropy(training.model(X), 1 - Y).backward()
        return training.next_steps()

    sweep(lambda: training.optimizer.step(), lambda then: training.check(then, training.step), 10, prepare)


def test_the_step_at_which_an_eager_optimizer_compiles_is_whole(monkeypatch):
    from nbdl.compiler import eager

    def prepare():
        state[:] = [training := Training(optim.SGD)]
        for _ in range(3):
            training.step(Y)
        expected = training.next_steps()
        training.optimizer.zero_grad()
        F.cross_entropy(training.model(X), training.y).backward()
        monkeypatch.setattr(eager._local, "programs", {})
        return expected

    state = []
    sweep(lambda: state[0].optimizer.step(), lambda then: state[0].check(then, state[0].step), 8, prepare)


def test_lbfgs_stops_at_the_end_of_an_iteration():
    def start(iterations):
        point = nbdl.tensor([-1.0, 1.0], requires_grad=True)
        lbfgs = optim.LBFGS([point], max_iter=iterations, max_eval=99, line_search_fn="strong_wolfe")

        def closure():
            lbfgs.zero_grad()
            (loss := (1 - point[0]) ** 2 + 10 * (point[1] - point[0] ** 2) ** 2).backward()
            return loss

        state[:] = point, lbfgs, closure

    state, after, seen = [], [], set()
    for iterations in range(4):
        start(iterations)
        state[1].step(state[2])
        after.append(state[0].tolist())

    def check(_):
        seen.add(done := state[1].state[state[0]].get("n_iter", 0))
        assert state[0].tolist() == after[done]

    sweep(lambda: state[1].step(state[2]), check, 30, lambda: start(3))
    assert {1, 3} <= seen


def test_a_first_compile_is_abandoned_and_its_step_is_taken(monkeypatch):
    from nbdl.compiler.cpu import jit

    training, step, compiled = Training(optim.SGD), None, set()

    def prepare():
        nonlocal step
        monkeypatch.setattr(jit, "_compiled", type(jit._compiled)())
        (step := nbdl.compile(training.step))(Y)
        return training.next_steps()

    def check(then):
        compiled.add(bool(step.history.programs))
        training.check(then, step)

    sweep(lambda: step(training.y), check, 6, prepare)
    assert False in compiled


@pytest.mark.parametrize("what", ["load_state_dict", "to", "eval", "optimizer", "schedule"])
def test_a_change_to_a_whole_model_reaches_all_of_it_or_none(what):
    source, things = Training(), []
    source.step(Y)

    def look():
        model = things[0].model
        kinds = [(each.dtype, each.grad.dtype) for each in model.parameters()]
        return (
            things[0].numbers().tolist(),
            things[1].last_epoch,
            kinds,
            [m.training for m in model.modules()],
        )

    def prepare():
        training = Training()
        F.cross_entropy(training.model(X), Y).backward()
        things[:] = training, optim.lr_scheduler.ExponentialLR(training.optimizer, 0.5)
        return look()

    action = {
        "load_state_dict": lambda: things[0].model.load_state_dict(source.model.state_dict()),
        "to": lambda: things[0].model.to(nbdl.float64),
        "eval": lambda: things[0].model.eval(),
        "optimizer": lambda: things[0].optimizer.load_state_dict(source.optimizer.state_dict()),
        "schedule": lambda: things[1].step(),
    }[what]
    prepare(), action()
    after = look()

    def check(before):
        assert before != after and look() in (before, after)

    sweep(action, check, 25, prepare)


def test_every_mode_is_left_again():
    model = nn.Linear(3, 2)
    weight = model.weight

    def action():
        with nbdl.no_grad(), nbdl.set_grad_enabled(True), mx.autograd.record(), nbdl.random.fork_rng():
            X.numpy()  # whose finalizer runs at once
        with nbdl.hybrid(), nbdl.watch():
            (weight * 2).add_(1)
        nn.utils.stateless.functional_call(model, {"weight": weight * 2, "bias": model.bias * 2}, X)

    def check(_):
        assert model.weight is weight and model.bias.is_leaf and not X._storage.exports

    action()
    sweep(action, check, 150)


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_gluon_trainer_steps_whole(hybridized):
    def make():
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.nn.Dense(4, "tanh", in_units=3), mx.gluon.nn.Dense(2, in_units=4))
        mx.random.seed(0), net.initialize(mx.init.Xavier())
        return net, mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.05})

    def step(net, trainer):
        with mx.autograd.record():
            loss = mx.nd.square(net(x) - trainer.optimizer.num_update % 7)
        loss.backward()
        trainer.step(4)

    def check(_):
        for _ in range(2):
            while twin[1].optimizer.num_update < mine[1].optimizer.num_update:
                step(*twin)
            pairs = zip(*(each[0].collect_params().values() for each in (mine, twin)), strict=True)
            assert all(np.allclose(a.data().asnumpy(), b.data().asnumpy(), atol=1e-3) for a, b in pairs)
            step(*mine)

    x, mine, twin = mx.nd.array(X.numpy()), make(), make()
    mine[0].hybridize(hybridized)
    for _ in range(6):
        step(*mine)
    sweep(lambda: step(*mine), check, 40)


@pytest.mark.parametrize("writer", ["save", "export"])
def test_a_file_is_old_or_new_and_nothing_else_is_left(writer, tmp_path):
    import nbformat

    from nbdl.cli import main

    path, notebook = tmp_path / "out.py", tmp_path / "in.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("print(1)")]), notebook)
    action = {
        "save": lambda: nbdl.save({"x": X}, path),
        "export": lambda: main(["export", str(notebook), "-o", str(path), "--force"]),
    }[writer]
    action()
    new = path.read_bytes()

    def check(_):
        assert sorted(tmp_path.iterdir()) == [notebook, path]
        assert path.read_bytes() == b"old" or len(path.read_bytes()) == len(new)

    sweep(action, check, 20, lambda: path.write_bytes(b"old"))


def test_a_run_goes_on_from_wherever_it_was_interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.get_objects", list)  # traced, its search for generators would take seconds
    folders, state = (tmp_path / str(i) for i in itertools.count()), []

    def run():
        folder, training = state
        things = {"model": training.model, "optimizer": training.optimizer}
        run = nbdl.Run(folder, things, save_steps=1, progress=False)
        for _ in run.steps(2):
            run.log(loss=training.step(Y))

    def prepare():
        state[:] = next(folders), Training()

    def check(_):
        assert {each.name for each in state[0].glob("*")} <= {
            ".lock",
            "checkpoint.safetensors",
            "metrics.jsonl",
        }
        state[1] = Training()
        run()
        assert np.array_equal(state[1].numbers(), expected)
        assert len((state[0] / "metrics.jsonl").read_text().splitlines()) == 2

    prepare(), run()
    expected = state[1].numbers()
    sweep(run, check, 20, prepare)


def test_a_second_interrupt_ends_work_that_hangs(monkeypatch):
    reached = []

    @interrupts.uninterrupted
    def hangs():
        for patience in 60, 60, 0:
            monkeypatch.setattr(interrupts, "PATIENCE", patience)
            signal.raise_signal(signal.SIGINT)
            reached.append(patience)

    with pytest.raises(KeyboardInterrupt):
        hangs()
    assert reached == [60, 60] and sys.getprofile() is None


def test_asyncio_and_a_handler_of_the_users_own_are_left_in_charge():
    async def waits():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(60)

    signal.signal(signal.SIGINT, interrupts._PYTHONS_OWN), interrupts.install()
    asyncio.run(waits())
    assert signal.getsignal(signal.SIGINT) is interrupts._handle
    signal.signal(signal.SIGINT, print), interrupts.install()
    assert signal.getsignal(signal.SIGINT) is print


def test_a_profiler_goes_on_after_an_interrupt_has_waited():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        with pytest.raises(KeyboardInterrupt):
            interrupts.uninterrupted(lambda: signal.raise_signal(signal.SIGINT))(), afterwards()
        afterwards()
    assert afterwards.__code__ in [each.code for each in profile.getstats()]
