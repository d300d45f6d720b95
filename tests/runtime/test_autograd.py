import gc
import weakref

import numpy as np
import pytest
import torch

import nbdl
from nbdl import nn
from tests.parity import assert_same


def leaf(*values, t=nbdl):
    return t.tensor(values, dtype=t.float32, requires_grad=True)


def lines(raised):
    return [site.text.strip() for site in raised.value.sites]


@pytest.fixture(params=["eager", "compiled"])
def thrice(request):
    """Runs a function three times, so that a compiled one has gone native, and gives the last result."""

    def run(function):
        function = nbdl.compile(function) if request.param == "compiled" else function
        return [function() for _ in range(3)][-1]

    return run


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_two_losses_over_one_trunk_need_no_retain_graph(thrice):
    def run():
        w = leaf(1.0, 2.0)
        trunk = (w * w).exp()
        trunk.sum().backward()
        (trunk * 2).sum().backward()
        return w.grad

    assert_same(thrice(run), nbdl.tensor([6 * np.e, 12 * np.e**4], dtype=nbdl.float32))


def test_stepping_one_head_leaves_the_trunk_for_the_other(thrice):
    def run(t=nbdl, **keep):
        t.manual_seed(0)
        trunk, first, second = t.nn.Linear(3, 4), t.nn.Linear(4, 1), t.nn.Linear(4, 1)
        hidden = trunk(t.ones(2, 3)).tanh()
        losses = first(hidden).sum(), second(hidden).sum()
        losses[0].backward(**keep)
        t.optim.SGD(first.parameters(), lr=0.1).step()
        losses[1].backward()
        return trunk.weight.grad

    assert_same(thrice(run), run(torch, retain_graph=True))


def test_undetached_state_is_an_error_that_names_the_op(thrice):
    def run():
        w, state = leaf(0.5), nbdl.ones(1)
        optimizer = nbdl.optim.SGD([w], lr=0.1)
        for _ in range(2):
            state = (state + w).tanh()
            state.sum().backward()
            optimizer.step()

    with pytest.raises(RuntimeError, match="backward through the graph a second time") as raised:
        thrice(run)
    assert lines(raised)[0] == "state = (state + w).tanh()"


def test_overwriting_a_saved_tensor_names_both_lines(thrice):
    def run():
        y = leaf(1.0, 2.0).exp()
        y[:1].mul_(2)
        y.sum().backward()

    with pytest.raises(RuntimeError, match="modified by an inplace operation") as raised:
        thrice(run)
    assert lines(raised) == ["y[:1].mul_(2)", "y = leaf(1.0, 2.0).exp()", "y.sum().backward()"]


def test_overwriting_logits_after_the_loss_is_fine():
    w = leaf([1.0, 2.0])
    logits = w * 1
    loss = nn.functional.cross_entropy(logits, nbdl.tensor([0]))
    logits.zero_()
    loss.backward()
    assert_same(w.grad, nbdl.tensor([[-0.7310586, 0.7310586]]))


def test_kept_losses_keep_no_activations(thrice, no_collector):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer, losses, batches = nbdl.optim.SGD(model.parameters(), lr=0.01), [], []

    def step():
        x = nbdl.from_numpy(batch := np.ones((2, 3), np.float32))
        batches.append(weakref.ref(batch))
        losses.append(model(x).sum())
        losses[-1].backward()
        optimizer.step()

    thrice(step)
    assert [batch() for batch in batches] == [None] * 3


def test_accumulating_without_a_step_keeps_only_the_last_graph(no_collector):
    w, losses, batches = leaf(1.0), [], []
    for _ in range(4):
        batches.append(weakref.ref(batch := np.ones(1, np.float32)))
        losses.append((w * nbdl.from_numpy(batch)).sum())
        losses[-1].backward()
    assert [ref() is None for ref in batches] == [True, True, True, False]
    assert w.grad.item() == 4


def test_retain_graph_outlasts_later_passes():
    w = leaf(3.0)
    loss = (w * w).sum()
    loss.backward(retain_graph=True)
    (w * 1).sum().backward()
    loss.backward()
    assert w.grad.item() == 13


def test_each_gradient_has_memory_of_its_own(thrice):
    def run():
        a, b, seed = leaf(1.0, 2.0), leaf(3.0, 4.0), nbdl.ones(2)
        (a + b).backward(seed)
        a.grad.mul_(5)
        return a.grad, b.grad, seed

    assert [each.tolist() for each in thrice(run)] == [[5, 5], [1, 1], [1, 1]]


def test_hooks_retain_grad_and_inputs(thrice):
    def run(t=nbdl):
        a, b, seen = leaf(1.0, 2.0, t=t), leaf(3.0, 4.0, t=t), []
        hidden = a * b
        hidden.retain_grad()
        hidden.register_hook(lambda g: g * 2)
        a.register_hook(seen.append)
        a.register_hook(lambda g: g * 0).remove()
        (hidden * hidden).sum().backward(inputs=[a, hidden])
        t.autograd.backward([(a * 3).sum(), a * b], [None, t.ones(2)])
        return a.grad, b.grad, hidden.grad, seen

    assert_same(thrice(run), run(torch))


def test_gradient_penalty_through_backward(thrice):
    def run(t=nbdl):
        t.manual_seed(0)
        critic, x = (
            t.nn.Sequential(t.nn.Linear(3, 5), t.nn.Tanh(), t.nn.Linear(5, 1)),
            t.randn(4, 3, requires_grad=True),
        )
        (slope,) = t.autograd.grad(critic(x).sum(), x, create_graph=True)
        ((slope.norm(dim=1) - 1) ** 2).mean().backward()
        return critic[0].weight.grad, critic[2].weight.grad

    assert_same(thrice(run), run(torch))


def test_unused_input():
    a, b = leaf(1.0), leaf(2.0)
    with pytest.raises(RuntimeError, match="input 1 appears to not have been used"):
        nbdl.autograd.grad((a * 2).sum(), [a, b])
    assert nbdl.autograd.grad((a * 2).sum(), [a, b], allow_unused=True)[1] is None
    assert a.grad is None


def test_deep_chain_is_walked_and_freed_without_recursion():
    x = y = leaf(1.0)
    for _ in range(30_000):
        y = y + x
    y.sum().backward()
    del y
    assert x.grad.item() == 30_001


def test_a_loop_over_slices_shares_one_gradient_buffer(thrice):
    x = nbdl.ones(200, 2000, requires_grad=True)

    def run():
        x.grad = None
        (sum(row.sum() * i for i, row in enumerate(x.unbind())) + x[:2].sum() + x.sum()).backward()
        return x.grad[:, 0]

    assert thrice(run).tolist() == [2, 3, *range(3, 201)]
    fast = nbdl.compile(run)
    fast(), fast()
    assert len(fast._threads.recorder._workspace.array) < 3 * x.numel() * 4


def test_view_of_a_parameter_follows_the_optimizer():
    w = leaf(1.0, 2.0)
    first, optimizer = w[:1], nbdl.optim.SGD([w], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        (first * first).sum().backward()
        optimizer.step()
    assert w.tolist() == [0.25, 2]


def test_writes_to_leaves():
    w = leaf(1.0, 2.0)
    for target in (w, w[0]):
        with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
            target.add_(1)
    with nbdl.no_grad():
        w -= 1
    w.data *= 3
    assert w.tolist() == [0, 3] and w.is_leaf


def test_grad_modes():
    w = leaf(1.0)

    @nbdl.no_grad()
    def generate():
        yield (w * 2).requires_grad
        yield (w * 2).requires_grad

    assert [(inside, (w * 2).requires_grad) for inside in generate()] == [(False, True)] * 2
    assert not nbdl.no_grad(lambda: w * 2)().requires_grad
    assert not nbdl.set_grad_enabled(False)(lambda: w * 2)().requires_grad and nbdl.is_grad_enabled()
    with nbdl.inference_mode(), nbdl.enable_grad():
        assert (w * 2).requires_grad
    with pytest.raises(ZeroDivisionError), nbdl.set_grad_enabled(False):
        assert not (w * 2).requires_grad
        raise ZeroDivisionError
    assert nbdl.is_grad_enabled()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nbdl.ones(1).backward(), "does not require grad"),
        (lambda: (leaf(1.0, 2.0) * 2).backward(), "only for scalar outputs"),
        (lambda: (leaf(1.0, 2.0) * 2).backward(nbdl.ones(3)), "Mismatch in shape"),
        (lambda: leaf(1.0).numpy(), "detach"),
        (lambda: (leaf(1.0) * 2).requires_grad_(False), "leaf"),
        (lambda: setattr(leaf(1.0), "grad", nbdl.ones(2)), "cannot be given a gradient"),
    ],
)
def test_misuse(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake()
