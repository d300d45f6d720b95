"""`utils.checkpoint` gives the gradients of the plain call, in less memory."""

import gc
import tracemalloc
import warnings

import pytest
import torch
import torch.utils.checkpoint

import nbdl
from nbdl import nn
from nbdl.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


class Cube(nbdl.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3 * ctx.saved_tensors[0] ** 2


def tangled(call, second_order=False, hybridize=False):
    """Nested calls, dropout, in-place ops, a hook, a closure over a result, and a result set aside."""
    nbdl.manual_seed(0)
    block = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU(inplace=True), nn.Dropout(0.3))
    block.hybridize(hybridize)
    found = []
    for _ in range(3):
        x, aside = nbdl.randn(5, 4, requires_grad=True), []
        context = block(x)

        def outer(x, *, scale, context=context, aside=aside):
            h = Cube.apply(call(block, x * context).tanh()).exp()
            h.register_hook(lambda gradient: 2 * gradient)
            aside.append(h.square().mean())
            return {"parts": (block(h)[1:] * scale, 3)}

        loss = call(outer, x, scale=2.0)["parts"][0].square().sum() + aside[0]
        if second_order:
            loss = nbdl.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        found += [x.grad, *(each.grad.clone() for each in block.parameters()), nbdl.rand(2)]
    return found


@pytest.mark.filterwarnings("ignore::nbdl.FallbackWarning")
@pytest.mark.parametrize("options", [{}, {"second_order": True}, {"hybridize": True}], ids=str)
def test_gradients_and_later_draws_are_those_of_the_plain_call(options):
    nbdl.testing.assert_close(
        tangled(checkpoint, **options), tangled(plainly, **options), rtol=1e-4, atol=1e-4
    )


def test_compiled_code_keeps_the_activations_and_says_so_once():
    nbdl.utils.checkpoint._say_that_it_is_kept.cache_clear()
    x = nbdl.ones(3, requires_grad=True)
    step = nbdl.compile(lambda: checkpoint(nbdl.square, x).sum().backward())
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(3):
            step()
    assert x.grad.tolist() == [6, 6, 6] and [each.category for each in said] == [nbdl.FallbackWarning]


def test_a_sequence_matches_torch_in_its_gradients_and_statistics():
    def run(library):
        library.manual_seed(0)
        kinds = library.nn.BatchNorm1d, lambda n: library.nn.Linear(n, n), lambda _: library.nn.Tanh()
        model = library.nn.Sequential(*(kind(4) for _ in range(3) for kind in kinds))
        out = library.utils.checkpoint.checkpoint_sequential(
            model, 4, library.randn(6, 4), use_reentrant=False
        )
        out.square().sum().backward()
        return [
            x
            for each in (*(p.grad for p in model.parameters()), *model.buffers())
            for x in each.view(-1).tolist()
        ]

    assert run(nbdl) == pytest.approx(run(torch), abs=1e-4)


def test_it_keeps_a_fraction_of_the_memory_and_nothing_after_the_step():
    layers = [nbdl.sin] * 64
    x = nbdl.randn(4096, requires_grad=True)

    def measure(segments):
        tracemalloc.start()
        gc.disable()
        try:
            loss = checkpoint_sequential(layers, segments, x).sum()
            loss.backward()
            with nbdl.no_grad():
                x.sub_(x.grad)
            return tracemalloc.get_traced_memory()
        finally:
            gc.enable()
            tracemalloc.stop()

    measure(8)
    (_, plain), (left, peak) = measure(1), measure(8)
    assert peak < plain / 2 and left < plain / 6


def test_what_would_make_the_second_run_differ_raises():
    layer, x = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh()), nbdl.ones(2, 3, requires_grad=True)
    loss = checkpoint(layer, x).sum()
    layer.eval()
    with pytest.raises(CheckpointError, match="run again: tanh of"):
        loss.backward()
    loss = checkpoint(lambda h: (h + 1).exp(), h := x * 1).sum()
    h += 1
    with pytest.raises(RuntimeError, match="an argument has been modified"):
        loss.backward()
    loss = checkpoint(layer, x).sum()
    nn.init.zeros_(layer[0].weight)
    with pytest.raises(RuntimeError, match="linear saved a tensor"):
        loss.backward()


def test_the_doctor_and_the_graph_see_through_it():
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 1)), nbdl.randn(16, 4)
    optimizer = nbdl.optim.SGD(model.parameters(), lr=0.01)
    with nbdl.watch(quiet=True) as watch:
        for _ in range(8):
            optimizer.zero_grad()
            (checkpoint(model, x) - x.sum(1)).square().mean().backward()
            optimizer.step()
    assert [each.kind for each in watch.findings] == ["broadcast"]
    assert "Tanh" in nbdl.graph(checkpoint(model, x).sum()).to_json()
