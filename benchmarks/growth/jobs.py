"""The jobs. Each takes its size, makes what it needs, and returns the work that is measured."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import nbdl
from nbdl import nn
from nbdl.nn import functional as F
from nbdl.utils.data import DataLoader, TensorDataset

Work = Callable[[], object]
WIDTH, BATCH = 32, 16


class Deep(nn.Module):
    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(blocks)
        )

    def forward(self, x: Any) -> Any:
        for block in self.blocks:
            x = x + 0.1 * block(x)
        return x


class Branching(nn.Module):
    def __init__(self, tensors: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(tensors // 2))

    def forward(self, x: Any) -> Any:
        return nbdl.stack([member(x) for member in self.members]).mean(0)


def wide(parameters: int) -> nn.Module:
    units = parameters // (2 * WIDTH)
    return nn.Sequential(nn.Linear(WIDTH, units), nn.GELU(), nn.Linear(units, WIDTH))


def _batch(rows: int = BATCH) -> tuple[Any, Any]:
    x = nbdl.randn(rows, WIDTH)
    return x, x.argmax(1)


def _step(model: nn.Module) -> Callable[..., Any]:
    optimizer = nbdl.optim.Adam(model.parameters(), lr=1e-5)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _repeat(step: Callable[..., Any], times: int) -> Work:
    batch = _batch()
    return lambda: [step(*batch).item() for _ in range(times)]


def _inside(block: Callable[[], Any], work: Work) -> Work:
    def run() -> None:
        with block():
            work()

    return run


def eager(model: nn.Module, steps: int = 10) -> Work:
    return _repeat(_step(model), steps)


def compiled(model: nn.Module, steps: int = 10) -> Work:
    step = nbdl.compile(_step(model))
    _until_native(step)
    return _repeat(step, steps)


def _until_native(step: Any) -> None:
    batch = _batch()
    while not step.stats.native_calls:
        step(*batch)
        assert step.stats.eager_runs < 1000, "it is never compiled"


def compiling(model: nn.Module) -> Work:
    return partial(_until_native, nbdl.compile(_step(model)))


def hybrid(model: nn.Module, steps: int) -> Work:
    return _inside(nbdl.hybrid, eager(model, steps))


def watched(model: nn.Module, steps: int = 4) -> Work:
    return _inside(partial(nbdl.watch, quiet=True), eager(model, steps))


def drawn(model: nn.Module) -> Work:
    x, y = _batch()
    return lambda: nbdl.graph(F.cross_entropy(model(x), y)).to_svg()


def saved(model: nn.Module) -> Work:
    def work() -> None:
        nbdl.save(model.state_dict(), "model.pt")
        model.load_state_dict(nbdl.load("model.pt"))

    return work


def in_a_run(model: nn.Module, steps: int = 3) -> Work:
    """Half of the steps, and the rest after a resume."""
    step, batch = _step(model), _batch()

    def work() -> None:
        for epochs in 1, 2:
            run = nbdl.Run("run", {"model": model}, progress=False, resume=epochs == 2)
            for _ in run.epochs(epochs):
                for _ in run.steps(steps // 2):
                    run.log(loss=step(*batch))

    return work


def to_onnx(model: nn.Module) -> Work:
    return lambda: nbdl.onnx.export(model, _batch()[:1], "model.onnx")


def epoch(rows: int, block: Callable[[], Any] = nbdl.enable_grad) -> Work:
    step = _step(Deep(1))

    def work() -> None:
        for x, y in DataLoader(TensorDataset(*_batch(rows)), BATCH, shuffle=True):
            step(x, y)

    return _inside(block, work)


def sampling(steps: int) -> Work:
    """One graph through all the steps, as a sampler or a recurrence makes."""
    cell, (x, _) = nn.Linear(WIDTH, WIDTH), _batch()

    def work() -> None:
        state = x
        for _ in range(steps):
            state = state + 0.01 * cell(state).tanh()
        state.square().mean().backward()

    return work


def gluon(layers: int, steps: int = 4) -> Work:
    from nbdl import mx

    net = mx.gluon.nn.HybridSequential()
    net.add(*(mx.gluon.nn.Dense(WIDTH, activation="tanh") for _ in range(layers)))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer, x = mx.gluon.Trainer(net.collect_params(), "adam"), mx.nd.ones((BATCH, WIDTH))

    def work() -> None:
        for _ in range(steps):
            with mx.autograd.record():
                loss = net(x).square().mean()
            loss.backward()
            trainer.step(BATCH)
            loss.asscalar()

    return work


def symbols(layers: int) -> Work:
    from nbdl import mx

    def work() -> None:
        net = mx.sym.var("data")
        for _ in range(layers):
            net = net + mx.sym.tanh(mx.sym.FullyConnected(net, num_hidden=WIDTH))
        executor = mx.sym.load_json(net.tojson()).simple_bind(mx.cpu(), data=(BATCH, WIDTH))
        executor.forward(is_train=True)
        executor.backward(mx.nd.ones((BATCH, WIDTH)))
        executor.grad_dict["data"].asnumpy()

    return work


_EXPERIMENT = """
model_{i} = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = nbdl.optim.SGD(model_{i}.parameters(), lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    loss = ((model_{i}(x) - y) ** 2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
plt.plot(losses)
print(losses[-1])
"""
_DATA = """
import matplotlib.pyplot as plt
import nbdl
from nbdl import nn

nbdl.manual_seed(0)
x, y, losses = nbdl.randn(9, 4), nbdl.randn(9, 1), []
"""
_SCALAR = """
import random


class Scalar:
    def __init__(self, value, inputs=()):
        self.value, self.slope, self.inputs = value, 0.0, set(inputs)
        self.pass_back = lambda: None

    def __add__(self, other):
        other = other if isinstance(other, Scalar) else Scalar(other)
        result = Scalar(self.value + other.value, (self, other))

        def pass_back():
            self.slope += result.slope
            other.slope += result.slope

        result.pass_back = pass_back
        return result

    def __mul__(self, other):
        other = other if isinstance(other, Scalar) else Scalar(other)
        result = Scalar(self.value * other.value, (self, other))

        def pass_back():
            self.slope += other.value * result.slope
            other.slope += self.value * result.slope

        result.pass_back = pass_back
        return result

    def __sub__(self, other):
        return self + other * -1

    def backward(self):
        order = []

        def visit(scalar):
            if scalar not in order:
                for each in scalar.inputs:
                    visit(each)
                order.append(scalar)

        visit(self)
        self.slope = 1.0
        for each in reversed(order):
            each.pass_back()


weights = [Scalar(random.random()) for _ in range(3)]
"""
_ARITHMETIC = """
error_{i} = sum((w * Scalar({i}.0) for w in weights), Scalar(0.0)) - 1
loss = error_{i} * error_{i}
loss.backward()
for w in weights:
    w.value -= 0.01 * w.slope
print(loss.value)
"""


def notebook(first: str, each: str, cells: int) -> Work:
    from nbdl.export.cells import notebook_from
    from nbdl.export.pipeline import export_notebook

    sources = [first, *(each.format(i=i) for i in range(cells))]
    plain = {"cell_type": "code", "metadata": {}, "outputs": []}
    listed = [{**plain, "source": source, "execution_count": i} for i, source in enumerate(sources, 1)]
    document = {"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return lambda: ast.parse(export_notebook(notebook_from(document), "train.py").text)


class Case(NamedTuple):
    job: str
    unit: str
    size: int
    make: Callable[[int], Work]


def _of_model(job: Callable[..., Work], model: Callable[[int], nn.Module], size: int) -> Work:
    return job(model(size))


def _of_steps(job: Callable[..., Work], steps: int) -> Work:
    return job(Deep(1), steps)


_JOBS: dict[str, Callable[..., Work]] = {
    "Eager steps": eager,
    "Compiling": compiling,
    "Compiled steps": compiled,
    "`watch`": watched,
    "`graph`": drawn,
    "`save` and `load`": saved,
    "`Run`": in_a_run,
    "ONNX": to_onnx,
}
_MODELS = [("blocks", 24, Deep), ("tensors", 100, Branching), ("parameters", 1_000_000, wide)]
CASES = [
    *(
        Case(name, unit, size, partial(_of_model, job, model))
        for name, job in _JOBS.items()
        for unit, size, model in _MODELS
    ),
    *(
        Case(name, "steps", 300, partial(_of_steps, _JOBS[name]))
        for name in ("Eager steps", "Compiled steps", "`watch`", "`Run`")
    ),
    Case("`hybrid`", "steps", 300, partial(_of_steps, hybrid)),
    Case("Eager steps", "samples", 4000, epoch),
    Case("`hybrid`", "samples", 4000, partial(epoch, block=nbdl.hybrid)),
    Case("`watch`", "samples", 4000, partial(epoch, block=partial(nbdl.watch, quiet=True))),
    Case("Eager steps", "turns in one graph", 200, sampling),
    Case(
        "`watch`", "turns in one graph", 200, lambda n: _inside(partial(nbdl.watch, quiet=True), sampling(n))
    ),
    Case("Gluon", "blocks", 24, gluon),
    Case("Gluon", "steps", 300, partial(gluon, 2)),
    Case("`mx.sym`", "blocks", 50, symbols),
    Case("`nbdl export`", "cells", 30, partial(notebook, _DATA, _EXPERIMENT)),
    Case("`nbdl export`", "cells with an autograd class", 20, partial(notebook, _SCALAR, _ARITHMETIC)),
]
