"""Work grows in proportion to the job. It is counted in calls or in elements, and never timed."""

import cProfile
import functools
import gc
import sys
from collections import Counter

import pytest
import torch

import nbdl
from benchmarks.growth.__main__ import main
from nbdl import nn
from nbdl.export.cells import notebook_from
from nbdl.export.pipeline import Draft
from tests.export.notebooks import document, export, run_cells, run_script


def calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    counts = Counter()
    for entry in profile.getstats():
        counts[str(entry.code)] += entry.callcount
    return counts


def watched(model, loss_of):
    optimizer = nbdl.optim.SGD(model.parameters(), lr=1e-3)

    def work():
        with nbdl.watch(quiet=True) as watch:
            for _ in range(2):
                optimizer.zero_grad()
                loss_of().backward()
                optimizer.step()
        assert watch.findings

    return work


def chain(size):
    """Its gradient does not vanish, which would add a finding from some size on."""
    layers = [nn.Linear(2, 2) for _ in range(size)]
    for layer in layers:
        nn.init.eye_(layer.weight)
    return nn.Sequential(*layers)


def gradient_of_a_cat(size):
    x = nbdl.ones(2, requires_grad=True)
    return nbdl.cat([x] * 4 * size).sum().backward


def loading_a_state(size):
    model = chain(size)
    return functools.partial(model.load_state_dict, model.state_dict())


@nbdl.no_grad()
def update_by_hand(model):
    for each in model.parameters():
        each -= each.grad


def updating_by_hand(size):
    model = chain(size)
    loss = model(nbdl.ones(2)).sum()
    loss.backward()
    return lambda: (update_by_hand(model), loss)


def layers_before_a_cut(size):
    model = nn.ModuleList([chain(size), nn.Linear(2, 2)])
    return watched(model, lambda: model[1](model[0](nbdl.ones(3, 2)).detach()).sum())


def a_dead_term_in_each_layer(size):
    model = chain(size)

    def loss_of():
        h, total = nbdl.ones(3, 2), 0
        for layer in model:
            h = layer(h)
            total = total + h.sum() + h.detach().mean() + h.max().item()
        return total

    return watched(model, loss_of)


def a_stale_optimizer(size):
    model = chain(size)
    return watched(chain(size), lambda: model(nbdl.ones(3, 2)).sum())


def a_nan_at_the_start(size):
    model = chain(size)
    return watched(model, lambda: model(nbdl.zeros(3, 2).log()).sum())


def a_nan_gradient_at_the_end(size):
    model = chain(size)
    return watched(model, lambda: (model(nbdl.ones(3, 2)) * 0).sqrt().sum())


def following_cells(size):
    cells = [f"a{i} = b{i} = c{i} = {i}\nif a{i}:\n    print(b{i})" for i in range(2 * size)]
    return functools.partial(Draft, notebook_from(document(*cells)).cells)


@pytest.mark.parametrize(
    "make",
    [
        gradient_of_a_cat,
        loading_a_state,
        updating_by_hand,
        layers_before_a_cut,
        a_dead_term_in_each_layer,
        a_stale_optimizer,
        a_nan_at_the_start,
        a_nan_gradient_at_the_end,
        following_cells,
    ],
)
def test_calls_grow_in_proportion(make):
    """Equal additions to the size add as many calls of each function, whatever the fixed cost is."""
    make(2)()
    small, middle, large = (calls(make(size)) for size in (4, 20, 36))
    assert [
        name for name in large if large[name] - middle[name] > 1.5 * (middle[name] - small[name]) + 500
    ] == []


def test_parameters_written_one_at_a_time_release_what_depends_on_each():
    first, second = (nbdl.ones(2, requires_grad=True) for _ in range(2))
    left, right, spare = first.exp().sin(), second.exp().sin(), nbdl.ones(2, requires_grad=True).exp()
    (left + right + spare).sum().backward()
    for leaf, released in (first, [True, False, False]), (second, [True, True, False]):
        with nbdl.no_grad():
            leaf += 1
        assert [each.grad_fn.saved is None for each in (left, right, spare)] == released


def test_many_slices_have_torchs_first_and_second_derivatives():
    def run(library):
        x = library.linspace(-1, 1, 12 * 11, dtype=library.float64).view(12, 11).requires_grad_()
        h = x.sin()
        parts = [*h[1:].unbind(), *(h[:, i : i + 3] for i in range(1, 8)), h[3], h[3], h[::2], h[2, 3], h[:0]]
        total = sum(((i + part) ** 3).sum() for i, part in enumerate([*parts, h]))
        (slope,) = library.autograd.grad(total, x, create_graph=True)
        slope.square().sum().backward()
        return slope.view(-1).tolist() + x.grad.view(-1).tolist()

    assert run(nbdl) == pytest.approx(run(torch))


def test_a_pass_op_by_op_makes_no_whole_array_for_each_slice():
    x = nbdl.ones(100, 1000, requires_grad=True)
    elements = []

    def count(trace):
        elements.append(sum(each.results[0].array.size for each in trace.ops if each.phase == "backward"))
        return ()

    with nbdl.watch(checks=[count], quiet=True):
        nbdl.autograd.grad(sum(row.square().sum() for row in x), x, create_graph=True)
    assert x.numel() < max(elements) < 20 * x.numel()


DEEP = {
    "sum": "total = " + " + ".join(["k"] * 400),
    "elif": "if k == 0:\n    total = 0\n"
    + "".join(f"elif k == {i}:\n    total = {i}\n" for i in range(1, 250)),
    "calls": "def f0():\n    return k\n"
    + "".join(f"def f{i + 1}():\n    return f{i}()\n" for i in range(250))
    + "total = f250()",
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_code_is_exported(kind, tmp_path):
    cells = "k = 3", DEEP[kind], "print(total)"
    assert run_script(export(*cells).text, tmp_path) == run_cells(*cells)


def test_no_collection_runs_while_a_long_tape_is_recorded_and_the_collector_is_left_as_it_was():
    states = []

    @nbdl.compile
    def step(x, fails=False):
        for _ in range(300):
            x = x.sin()
        states.append(gc.isenabled())
        if fails:
            raise KeyError
        return x

    x = nbdl.ones(4)
    for _ in range(3):
        step(x)
    with pytest.raises(KeyError):
        step(x, True)
    assert states == [True, True, False, False] and gc.isenabled()
    gc.disable()
    try:
        step(x)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_the_benchmark_prints_a_row_of_figures(capsys):
    main(["save", "parameters"])
    *_, row = capsys.readouterr().out.splitlines()
    assert (
        row.startswith("| `save` and `load` | 1,000,000 parameters |") and 5 < float(row.split("|")[-2]) < 15
    )
