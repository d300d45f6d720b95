"""`nbdl.hybrid()` around loops as people write them."""

import contextlib
import os
import queue
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbdl
from nbdl import nn
from nbdl.compiler import looping
from nbdl.compiler.hybrid import Hybrid
from nbdl.core.deferred import unrecorded
from nbdl.nn import functional as F
from nbdl.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.filterwarnings("error::nbdl.FallbackWarning")
STEPS = 24


def setting(rows=8 * STEPS):
    nbdl.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3))
    x = nbdl.randn(rows, 6) * 2 + 1
    x = (x - x.mean(0)) / x.std(0)
    return model, nbdl.optim.SGD(model.parameters(), 0.1, momentum=0.5), x, nbdl.randint(3, (rows,))


def train(model, optimizer, x, y):
    optimizer.zero_grad()
    out = model(x)
    loss = F.cross_entropy(out, y)
    loss.backward()
    optimizer.step()
    return out, loss


def from_a_loader(model, optimizer, x, y):
    total = 0
    for batch in DataLoader(TensorDataset(x, y), 8, shuffle=True):
        total += train(model, optimizer, *batch)[1].item()
    return total


def from_samples(model, optimizer, x, y):
    samples = [(x[i], y[i]) for i in range(len(x))]
    return sum(train(model, optimizer, *batch)[1].item() for batch in DataLoader(samples, 8, shuffle=True))


def with_bookkeeping(model, optimizer, x, y):
    correct, order, log = 0, nbdl.randperm(len(x)), []
    for i in range(0, len(x), 8):
        rows = order[i : i + 8]
        out, loss = train(model, optimizer, x[rows], y[rows])
        correct += (out.argmax(1) == y[rows]).sum()
        if i % 40 == 0:
            log += loss.item(), correct.item()
    return log


def from_numpy_with_a_schedule(model, optimizer, x, y):
    x, y = nbdl.from_numpy(x.numpy()), nbdl.from_numpy(y.numpy())
    schedule = nbdl.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for i in range(0, len(x), 8):
        _, loss = train(model, optimizer, x[i : i + 8], y[i : i + 8])
        schedule.step()
    return loss.item()


def reading_before_the_step(model, optimizer, x, y):
    log = []
    for i in range(0, len(x), 8):
        loss = F.cross_entropy(model(x[i : i + 8]), y[i : i + 8])
        log.append(loss.item())
        model.zero_grad()
        loss.backward()
        optimizer.step()
    return log


def accumulating_and_clipping(model, optimizer, x, y):
    for i in range(STEPS):
        (F.cross_entropy(model(x[8 * i : 8 * i + 8]), y[8 * i : 8 * i + 8]) / 3).backward()
        if i % 3 == 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
    return 0


def updating_by_hand(model, _, x, y):
    for i in range(0, len(x), 8):
        F.cross_entropy(model(x[i : i + 8]), y[i : i + 8]).backward()
        with nbdl.no_grad():
            for p in model.parameters():
                p -= 0.1 / (1 + i) * p.grad
                p.grad.zero_()
    return 0


def updating_data(model, _, x, y):
    for _ in range(STEPS):
        rows = nbdl.randint(len(x), (8,))
        loss = F.cross_entropy(model(x[rows]), y[rows])
        for p in model.parameters():
            p.grad = None
        loss.backward()
        for p in model.parameters():
            p.data += -0.1 * p.grad
    return loss.item()


def with_a_gradient_hook(model, optimizer, x, y):
    model[0].weight.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
    return [train(model, optimizer, x[i : i + 8], y[i : i + 8])[1].item() for i in range(0, len(x), 8)]


def with_compiled_parts(model, optimizer, x, y):
    step = nbdl.compile(train, static=True)
    model.hybridize()
    for i in range(0, len(x), 8):
        _, loss = step(model, optimizer, x[i : i + 8], y[i : i + 8])
    return loss.item()


@pytest.mark.parametrize(
    ("loop", "programs"),
    [
        (from_a_loader, 1),
        (from_samples, 1),
        (with_bookkeeping, 3),
        (from_numpy_with_a_schedule, 1),
        (reading_before_the_step, 2),
        (accumulating_and_clipping, 3),
        (updating_by_hand, 1),
        (updating_data, 2),
        (with_a_gradient_hook, 1),
        (with_compiled_parts, 1),
    ],
)
def test_a_plain_loop_trains_natively_as_it_does_eagerly(loop, programs):
    results = []
    for block in contextlib.nullcontext(), Hybrid():
        with block:
            model, *rest = setting()
            results.append((loop(model, *rest), [p.detach().numpy() for p in model.parameters()]))
    (log, weights), (got_log, got_weights) = results
    np.testing.assert_allclose(got_log, log, rtol=1e-4)
    for got, wanted in zip(got_weights, weights, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert block.stats.native_calls >= STEPS - 5 and block.stats.compiles <= programs


@pytest.mark.parametrize("gradients", [False, True])
def test_an_evaluation_that_never_reads_is_bounded_and_native(gradients):
    model, optimizer, x, y = setting(2400)
    longest = 0
    with Hybrid() as block:
        train(model, optimizer, x[:4], y[:4])
        correct = nbdl.zeros((), dtype=nbdl.int64)
        with nbdl.set_grad_enabled(gradients):
            for i in range(0, len(x), 4):
                correct += (model(x[i : i + 4]).argmax(1) == y[i : i + 4]).sum()
                longest = max(longest, len(block._threads.recorder._forms))
    assert correct == (model(x).argmax(1) == y).sum()
    assert longest < 2 * looping.SEARCH_OPS and block.stats.compiles == 1 and block.stats.eager_runs < 16


def test_a_deep_model_is_evaluated_as_one_program():
    model, x, total = nn.Sequential(*[nn.Linear(3, 3) for _ in range(70)]), nbdl.ones(2, 3), nbdl.zeros(())
    with Hybrid() as block, nbdl.no_grad():
        for _ in range(14):
            total += model(x).sum()
    (entry,) = block.history.programs
    assert len(entry.tape.forms) > 70 and total.item() == pytest.approx(14 * model(x).sum().item(), 1e-4)


def test_large_inputs_are_not_hoarded(monkeypatch):
    monkeypatch.setattr(looping, "MOST_INPUT_BYTES", 1 << 20)
    arrays, total, most = [], 0, 0
    with Hybrid():
        for i in range(20):
            data = nbdl.tensor(np.full(1 << 17, i, np.float32))
            arrays.append(weakref.ref(data._data.array))
            total = total + data.mean()
            most = max(most, sum(each() is not None for each in arrays))
    assert total == 190 and most <= 5


def test_ever_new_shapes_are_not_compiled_and_training_afterwards_is():
    model, optimizer, x, y = setting()

    def generate():
        sequence = x[:1]
        for _ in range(100):
            sequence = nbdl.cat([sequence, x[int(model(sequence).mean(0).argmax())][None]])
        return sequence

    expected = generate()
    with Hybrid() as block:
        assert all(nbdl.equal(generate(), expected) for _ in range(3))
        # Most of it has not even been recorded.
        assert block.stats.compiles == 0 and block.stats.eager_runs < 100
        for _ in range(6):
            train(model, optimizer, x[:8], y[:8])
    assert block.stats.native_calls >= 4


def test_steps_of_many_shapes_are_compiled_only_as_they_pay():
    model, optimizer, x, y = setting()
    with Hybrid() as block:
        for rows in [*range(1, 21)] * 3:
            train(model, optimizer, x[:rows], y[:rows])
    assert block.stats.compiles == 4


def test_steps_that_never_repeat_say_so_once():
    model, optimizer, x, y = setting()
    with pytest.warns(nbdl.FallbackWarning, match="new on every call") as caught, Hybrid():
        for rows in range(1, 110):
            train(model, optimizer, x[:rows], y[:rows])
    assert len(caught) == 1


def test_a_deferred_error_names_its_line_and_the_loop_can_go_on():
    model, optimizer, x, y = setting()
    with Hybrid() as block:
        for _ in range(3):
            train(model, optimizer, x[:8], y[:8])
        before = model[0].weight.tolist()
        with pytest.raises(IndexError) as caught:
            train(model, optimizer, x[:8], nbdl.tensor([7] * 8))
        assert "F.cross_entropy(out, y)" in caught.value.sites[caught.value.labels.index("at")].text
        assert model[0].weight.tolist() == before
        train(model, optimizer, x[:8], y[:8])
    assert model[0].weight.tolist() != before and block.stats.native_calls == 3


def test_leaving_runs_what_is_left_and_turns_recording_off():
    x = nbdl.zeros(2)
    with pytest.raises(KeyboardInterrupt), Hybrid():
        y = x.add_(1) * 2
        raise KeyboardInterrupt
    assert y._data.array.tolist() == [2, 2] and x._data.array.tolist() == [1, 1]
    with pytest.raises(IndexError) as caught, Hybrid():
        x[nbdl.tensor([5])]
    assert "nbdl.tensor([5])" in caught.value.sites[0].text
    assert (x + 1)._data.array.tolist() == [2, 2]


def test_a_signal_handler_that_reads_a_tensor_does_not_repeat_the_step():
    x, seen = nbdl.tensor([0.0]), []
    with Hybrid() as block:
        for _ in range(10):
            x.add_(1).item()
        executable = block.history.programs[0].program._executable
        call = executable.call
        executable.call = lambda arrays: call(arrays) or seen.append(x.item()) or 0
        assert x.add_(1).item() == 11 and seen == [11]


def test_a_graph_from_inside_can_be_differentiated_outside():
    x = nbdl.ones(2, requires_grad=True)
    with Hybrid():
        y = (x * x).sum()
    y.backward()
    assert x.grad.tolist() == [2, 2]


def test_a_block_that_is_entered_again_keeps_its_programs():
    model, optimizer, x, y = setting()
    decorator = nbdl.hybrid()
    decorated = decorator(train)
    for _ in range(5):
        decorated(model, optimizer, x[:8], y[:8])
        with nbdl.hybrid() as block:
            train(model, optimizer, x[:8], y[:8])
    assert decorator is not block
    assert [(each.stats.compiles, each.stats.native_calls) for each in (decorator, block)] == [(1, 4)] * 2


def test_nesting():
    @nbdl.compile
    def double(x):
        with nbdl.hybrid():
            x = x + x
        return x + 0

    assert [double(nbdl.ones(1)).item() for _ in range(3)] == [2] * 3 and double.stats.native_calls == 2
    with Hybrid() as outer:
        with nbdl.hybrid() as inner:
            y = double(nbdl.ones(1))
        assert inner is outer and y._data.array == 2 and not hasattr((y + 1)._data, "array")


def test_unrecorded_ops_see_and_follow_what_was_recorded():
    x = nbdl.zeros(1)
    with Hybrid():
        x += 1
        doubled = x * 2
        with unrecorded():
            assert (x + doubled)._data.array == 3
            x += 10
        assert (doubled.item(), x.item()) == (2, 11)

    @nbdl.compile
    def step(x):
        with unrecorded():
            return hasattr((x + 1)._data, "array")

    assert not step(x)


def test_other_threads_get_finished_tensors_and_run_eagerly():
    start, seen, box = threading.Thread.start, [], queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        taken = pool.submit(lambda: (box.get() + x)._data.array.item())
        x = nbdl.tensor([0.0])
        with Hybrid():
            box.put(x.add_(1) * 2)
            seen.append(taken.result())
            seen.append(pool.submit(lambda y: (x + y).item(), x.add_(1) * 2).result())
            x += 1
            thread = threading.Thread(target=lambda: seen.append(x.item()))
            thread.start()
            thread.join()
    assert seen == [3, 6, 3] and threading.Thread.start is start


def test_threads_share_a_block():
    block, runs = Hybrid(), [setting() for _ in range(3)]

    def loop(run):
        model, optimizer, x, y = run
        return [train(model, optimizer, x[:8], y[:8])[1].item() for _ in range(6)]

    with ThreadPoolExecutor(2) as pool:
        for losses in pool.map(block(loop), runs[1:]):
            np.testing.assert_allclose(losses, loop(setting()), rtol=1e-5)
    assert block.stats.compiles >= 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_copy_of_the_tape():
    x = nbdl.tensor([0.0])
    with Hybrid(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")
        y = x.add_(1) * 2
        if (child := os.fork()) == 0:
            try:
                os._exit(int((x + y).item()))
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (x + y).item() == 3
