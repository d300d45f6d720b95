"""What `nbdl.compile` promises: one native call, few compilations, and eager's behaviour."""

import copy
import threading
import warnings
import weakref

import numpy as np
import pytest

import nbdl
from nbdl import nn
from nbdl.base import events
from nbdl.compiler import recorder
from nbdl.compiler.cpu import jit
from nbdl.compiler.program import Program
from nbdl.nn import functional as F
from nbdl.ops import TABLE, arrays
from tests.compiler.training import Training
from tests.parity import assert_same, guarded, natively

pytestmark = pytest.mark.filterwarnings("error::nbdl.FallbackWarning")


@pytest.mark.parametrize("static", [False, True])
def test_step_is_one_native_call_and_compiles_once_under_a_schedule(static, monkeypatch):
    eager, run = Training(dropout=0.2), Training(dropout=0.2)
    want = eager.train(eager.step, 30)
    step, programs, make = nbdl.compile(run.step, static=static), [], Program.__init__
    monkeypatch.setattr(
        Program, "__init__", lambda self, *args: (make(self, *args), programs.append(self))[0]
    )
    got = run.train(step, 2)
    (program,) = programs

    # From here on no NumPy kernel exists and nothing can be compiled, and each entry to native code is
    # counted.
    calls, enter = [], program._executable.call
    program._executable.call = lambda arrays: calls.append(1) or enter(arrays)
    monkeypatch.setattr(jit, "build", None)
    for name, op in TABLE.items():
        monkeypatch.setattr(op, "kernel", None)
        monkeypatch.setitem(vars(arrays), name, None)
    got += run.train(step, 28)
    monkeypatch.undo()

    assert len(calls) == 28 and len(programs) == 1 and not program.eager_ops
    assert (step.stats.eager_runs, step.stats.native_calls, step.stats.compiles) == (1, 29, 1)
    assert run.optimizer.param_groups[0]["lr"] < 0.001
    assert_same([got, run.state()], [want, eager.state()], slack=5)


def test_a_step_keeps_only_the_loss_and_the_gradients():
    run = Training()
    step = nbdl.compile(run.step)
    run.train(step, 2)
    ((tape, program),) = step._threads.recorder.programs.items()
    assert sum(tape.wanted) == 1 + len(list(run.model.parameters()))
    assert len(program.kernels) <= 24


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("label", [10, -1, 2**40, -(2**63)])
def test_bad_label_raises_on_its_line_and_changes_nothing(label, static):
    run = Training()
    step = nbdl.compile(run.step, static=static)
    run.train(step, 4)
    before, (x, y) = copy.deepcopy(run.state()), run.batch()
    y[3] = label
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds") as raised:
        step(x, y)
    assert "F.cross_entropy" in raised.value.sites[raised.value.labels.index("at")].text
    assert all(a.equal(b) for a, b in zip(run.state(), before, strict=True))
    assert all(p.grad is None for p in run.model.parameters())
    native = step.stats.native_calls
    run.train(step, 1)
    assert step.stats.native_calls == native + 1


def put(x, i):
    x[i] = 7.0


@pytest.mark.parametrize("bad", [5, -6, 10**6, 2**62])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: (x[i], None)[1],
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.T.gather(1, i.expand(16, 3)),
        lambda x, i: x.scatter_add_(0, i[:, None], nbdl.ones(3, 1)),
        put,
    ],
    ids=["read", "unused", "select", "gather", "scatter", "write"],
)
def test_bad_index_raises_and_touches_no_memory(use, bad):
    """The tensor is the end of a larger block, with an unreadable page after it."""
    block = guarded(np.zeros((9, 16), np.float32))
    x, fast = nbdl.core.tensors.wrap(block[4:]), nbdl.compile(use)
    for _ in range(3):
        fast(x, nbdl.tensor([0, 4, 2]))
    before = block.copy()
    assert fast.stats.native_calls == 2
    with pytest.raises((IndexError, RuntimeError), match=f"index {bad} is out of bounds"):
        fast(x, nbdl.tensor([1, bad, 3]))
    np.testing.assert_array_equal(block, before)


def test_ops_before_an_error_stand_and_later_results_say_that_they_failed():
    count, kept = nbdl.zeros(()), []

    @nbdl.compile
    def run(i):
        count.add_(1)
        kept.append(nbdl.ones(3)[i] * 2)
        count.add_(100)

    for _ in range(3):
        run(nbdl.tensor([0]))
    with pytest.raises(IndexError):
        run(nbdl.tensor([3]))
    assert count.item() == 304
    with pytest.raises(RuntimeError, match=r"failed before computing it, with IndexError: index 3 .*line"):
        kept[-1] + 1


def test_python_effects_after_an_error_are_taken_back():
    w, position = nbdl.ones(1, requires_grad=True), nbdl.tensor([5])
    optimizer = nbdl.optim.SGD([w], lr=1, momentum=0.5, dampening=0.5)
    hidden = w * 2

    @nbdl.compile
    def run():
        w[position].sum().backward()
        hidden.mul_(5)
        optimizer.step()
        w.data = w.data * 3

    with pytest.raises(IndexError):
        run()
    hidden.sum().backward()
    optimizer.step()
    assert (w.grad.item(), w.item()) == (2, -1)


@pytest.mark.parametrize("when", ["compiling", "before the native call", "after the native call", "in NumPy"])
def test_an_interrupt_loses_nothing(when, monkeypatch):
    warnings.filterwarnings("ignore", ".*no native kernel")
    count, state = nbdl.zeros(1), [nbdl.zeros(1)]

    @nbdl.compile
    def step():
        state[0] = (state[0] + count.add_(1)).cumsum(0)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    calls = 1 if when == "compiling" else 3
    for _ in range(calls):
        step()
    if when == "compiling":
        monkeypatch.setattr(jit, "build", interrupt)
    elif when == "in NumPy":
        monkeypatch.setattr(TABLE["cumsum"], "kernel", interrupt)
    else:
        (program,) = step._threads.recorder.programs.values()
        call = program._executable.call
        monkeypatch.setattr(
            program._executable,
            "call",
            (lambda arrays: interrupt(call(arrays))) if "after" in when else interrupt,
        )
    with pytest.raises(KeyboardInterrupt):
        step()
    step()
    assert (count.item(), state[0].item()) == (calls + 2, sum(range(calls + 3)))


def test_a_write_that_is_undone_is_still_seen_through_an_alias():
    w = nbdl.zeros(3)

    def perturb():
        old = w.clone()
        w.add_(1)
        seen = w[0] * 2
        w.copy_(old)
        return seen

    assert natively(perturb).item() == 2


def test_only_a_few_programs_keep_their_outputs():
    fast = nbdl.compile(lambda x: x * 2)
    results = [weakref.ref(fast(nbdl.ones(n))._values()) for n in range(1, 20) for _ in range(2)]
    assert sum(result() is not None for result in results) == 4


def test_a_caught_shape_error_leaves_the_recording_sound():
    def run(x):
        try:
            return x + nbdl.core.tensors.wrap(np.ones(5, np.float32))
        except RuntimeError:
            return x * 2

    assert natively(run, lambda: nbdl.ones(3)).tolist() == [2, 2, 2]


def test_python_state_is_followed_on_every_call():
    model, scale, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5)).eval(), 1.0, nbdl.ones(64, 2)

    def run():
        return model(x) * scale

    fast = nbdl.compile(run)
    changes = [
        lambda: None,
        model.train,
        model.eval,
        lambda: model.__setitem__(0, nn.Linear(2, 3)),
        lambda: x.mul_(2),
    ]
    for change in changes:
        change()
        for scale in (1.0, -0.5, 3):  # noqa: B007
            state = nbdl.get_rng_state()
            want = run()
            nbdl.set_rng_state(state)
            assert_same(fast(), want)
    assert fast.stats.compiles == 3


def test_branch_on_a_value():
    fast = nbdl.compile(lambda x: x / x.max().item() if x.max() > 1 else x + 5)
    for _ in range(3):
        assert fast(nbdl.tensor([1.0, 4.0])).tolist() == [0.25, 1]
        assert fast(nbdl.tensor([0.5, 0.0])).tolist() == [5.5, 5]


@pytest.mark.parametrize("size", [4, 40_000])
def test_later_calls_leave_earlier_results_alone(size):
    fast = nbdl.compile(lambda x: x * 2)
    kept = [fast(nbdl.full((size,), float(i)))[1:].numpy()[1:] for i in range(5)]
    assert [each[0] for each in kept] == [0, 2, 4, 6, 8]


def test_moving_slices_and_changing_ints_compile_once():
    data, totals = nbdl.arange(100.0), nbdl.zeros(20)

    @nbdl.compile
    def run(i):
        totals[i] = (data[5 * i : 5 * i + 5] + i).sum() + (nbdl.arange(3) * i).sum()

    for i in range(20):
        run(i)
    assert totals.tolist() == [33 * i + 10 for i in range(20)] and run.stats.compiles == 1


@pytest.mark.parametrize("size", [3, 2_000_000])
def test_memory_shared_with_numpy_is_read_and_written_in_order(size):
    def run(array):
        x = nbdl.from_numpy(array)
        early = x * 1
        array += 1
        x.mul_(10)
        seen = float(array[0])
        later = x + 0
        exported = later.numpy()
        kept = later * 1
        exported[:] = 0
        return early[0], seen, kept[0], later[0]

    assert [float(each) for each in natively(run, lambda: np.ones(size, np.float32))] == [1, 20, 20, 0]


def test_looking_at_a_weight_through_numpy_does_not_slow_later_steps():
    run = Training()
    step = nbdl.compile(run.step)
    assert run.model[0].weight.detach().numpy().std() > 0
    assert not run.model[0].weight._storage.exports
    run.train(step, 3)
    assert (step.stats.eager_runs, step.stats.native_calls) == (1, 2)


def test_swapped_and_repeated_inputs():
    def swap(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return a, old, old.clone()

    a, b = nbdl.zeros(9), nbdl.ones(9)
    fast = nbdl.compile(swap)
    for i in range(5):
        same, old, twin = fast(a, b)
        old += 1
        assert (a[0], b[0], twin[0], same is a) == (1 - i % 2, i % 2, i % 2, True)
    assert natively(lambda pair: pair[0].add_(1) + pair[1], lambda: [nbdl.ones(2)] * 2).tolist() == [4, 4]


@pytest.mark.parametrize("view", [lambda w: w.T, lambda w: w[1:, ::2], lambda w: w[1].expand(2, 4)])
def test_a_saved_view_of_a_weight_does_not_keep_the_step_after_a_read_eager(view):
    def train(wrap):
        weight = nbdl.arange(12.0).reshape(3, 4).requires_grad_()
        optimizer = nbdl.optim.SGD([weight], lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            loss = view(weight).sin().sum()
            loss.item()
            loss.backward()
            optimizer.step()

        for _ in range(5):
            step()
        return weight.detach(), step

    got, step = train(nbdl.compile)
    assert_same(got, train(lambda step: step)[0])
    assert (step.stats.eager_runs, step.stats.native_calls) == (2, 8)


def test_a_view_that_was_read_before_one_write_may_next_lie_in_an_earlier_one():
    fast = nbdl.compile(lambda early, view, late: (early.add_(1), view * 2, late.add_(1))[1])
    early, late = nbdl.zeros(4), nbdl.zeros(4)
    assert [fast(early, late[1:], late)[0] for _ in range(3)] == [0, 2, 4] and fast.stats.native_calls == 2
    with pytest.warns(nbdl.FallbackWarning, match="overlaps"):
        assert fast(early, early[1:], late)[0] == 8


@pytest.mark.parametrize("inside", [False, True])
def test_a_write_to_overlapping_windows_runs_eagerly_and_says_so(inside):
    def write(x):
        return (x.unfold(0, 3, 1) if inside else x).add_(nbdl.arange(3.0)) * 1

    def given():
        return nbdl.zeros(5) if inside else nbdl.zeros(5).unfold(0, 3, 1)

    fast = nbdl.compile(write)
    with pytest.warns(nbdl.FallbackWarning, match="overlap each other"):
        assert all(nbdl.equal(fast(given()), write(given())) for _ in range(2))


def test_overlapping_inputs_fall_back_and_say_so_once():
    fast = nbdl.compile(lambda a, b: a.add_(1) * b)
    for _ in range(2):
        fast(nbdl.ones(3), nbdl.ones(3))
    with pytest.warns(nbdl.FallbackWarning, match="overlaps") as caught:
        for _ in range(3):
            x = nbdl.ones(4)
            assert fast(x[:3], x[1:]).tolist() == [4, 4, 2]
    assert len(caught) == 1 and caught[0].filename == __file__


def test_op_without_a_kernel_runs_between_native_parts_and_says_so_once():
    fast = nbdl.compile(lambda x: (x * 2).cumsum(0) + 1)
    with pytest.warns(nbdl.FallbackWarning, match="no native kernel for cumsum") as caught:
        results = [fast(nbdl.ones(n)).tolist() for n in (3, 3, 3, 2, 2)]
    assert results[2] == [3, 5, 7] and results[4] == [3, 5] and len(caught) == 1


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_PROGRAMS", 3)
    monkeypatch.setattr(recorder, "MOST_SIGHTINGS", 50)
    fast = nbdl.compile(lambda x: x + 1)
    with pytest.warns(nbdl.FallbackWarning) as caught:
        for n in [*sorted([*range(1, 7)] * 2), *range(7, 150)]:
            assert fast(nbdl.ones(n)).sum() == 2 * n
            assert len(fast._threads.recorder.programs) <= 3 and len(fast._threads.recorder._sightings) <= 50
    assert [
        "more than 3 programs" in str(caught[0].message),
        "new on every call" in str(caught[1].message),
    ] == [True] * 2


def test_compiled_module_is_the_module_and_trains_in_an_eager_loop():
    eager, run = Training(), Training()
    inner = run.model
    run.model = nbdl.compile(inner)
    assert isinstance(run.model, nn.Sequential) and run.model.eval().train() is run.model
    assert list(run.model.state_dict()) == list(inner.state_dict()) and run.model[0] is inner[0]
    assert len(list(nn.ModuleList([run.model]).parameters())) == 4
    assert_same(run.train(run.step, 5), eager.train(eager.step, 5))
    assert run.model.stats.native_calls >= 4
    twin = copy.deepcopy(run.model)
    assert twin.stats.native_calls == 0 and twin[0].weight is not inner[0].weight


def test_hybridized_module_in_a_plain_loop_gets_a_native_backward_pass_and_step():
    eager, run = Training(dropout=0.2), Training(dropout=0.2)
    run.model.hybridize()
    assert_same([run.train(run.step, 6), run.state()], [eager.train(eager.step, 6), eager.state()], slack=5)
    assert (run.model._hybrid.stats.native_calls, run.model._hybrid._later.stats.native_calls) == (5, 10)


def test_methods_nesting_and_bad_arguments():
    class Scaler:
        factor = 3

        @nbdl.compile
        def scale(self, x):
            """Multiplies."""
            return x * self.factor

    outer = nbdl.compile(lambda x: Scaler().scale(x) + 1)
    assert [outer(nbdl.ones(1)).item() for _ in range(3)] == [4, 4, 4]
    assert (outer.stats.native_calls, Scaler.scale.stats.eager_runs, Scaler.scale.__doc__) == (
        2,
        0,
        "Multiplies.",
    )
    for bad in (3, nn.Linear, lambda: (yield)):
        with pytest.raises(TypeError):
            nbdl.compile(bad)


def test_python_threads_share_a_compiled_function_and_the_pool():
    fast, wrong = nbdl.compile(lambda x: (x @ x).relu()), []

    def work(value):
        x = nbdl.full((150, 150), value)
        wrong.extend(value for _ in range(60) if not (fast(x) == 150 * value * value).all())

    threads = [threading.Thread(target=work, args=(float(i),)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and fast.stats.compiles == 4


class Watcher:
    def __init__(self):
        self.losses = []

    def on_backward(self, site, loss):
        self.losses.append(loss)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, nbdl.compile, nbdl.compile(static=True)], ids=["eager", "compiled", "static"]
)
def test_observer_gets_every_loss(wrap):
    plain, run, watcher = Training(), Training(), Watcher()
    want = plain.train(wrap(plain.step), 12)
    events.subscribe(watcher)
    try:
        got = run.train(wrap(run.step), 12)
    finally:
        events.unsubscribe(watcher)
    assert_same(got, want)
    assert watcher.losses == [loss.item() for loss in got]


def test_hand_written_step_with_accumulation():
    def make():
        nbdl.manual_seed(0)
        w, x = nbdl.randn(20, 3, requires_grad=True), nbdl.randn(4, 8, 20)

        def step():
            for batch in x:
                F.gelu(batch @ w).var().backward()
            with nbdl.no_grad():
                w.sub_(w.grad / w.grad.norm().clamp(min=1), alpha=0.1)
                w.grad.zero_()
            return w.clone()

        return step

    eager = make()
    want = [eager() for _ in range(6)]
    for static in (False, True):
        fast = nbdl.compile(make(), static=static)
        assert_same([fast() for _ in range(6)], want)
        assert fast.stats.native_calls == 4
