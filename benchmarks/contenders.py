"""Each framework's training step. A framework is imported only in its contender's own process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.models import MLP, Model

# Thousands of steps on one batch at a usual rate would overfit it, and time denormal arithmetic.
LEARNING_RATE = 1e-6
BETAS = (0.9, 0.999)
EPSILON = 1e-8

# Without this glibc hands large blocks back after every step, and the next step pays the page faults.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_MMAP_THRESHOLD_": str(2**30)}


@dataclass(frozen=True)
class Trainer:
    """One way to train a model, starting from its initial weights."""

    variant: str
    run: Callable[[int], float]
    """Takes that many steps, waits until they are done, and returns the last one's loss."""
    native_calls: Callable[[], int] | None = None
    """How many steps have run as native code, for a contender that could run them another way."""


@dataclass(frozen=True)
class Contender:
    trainers: Callable[[Model, int], Iterator[Trainer]]
    """Given a model and a thread count, the variants to try. The fastest on this machine competes."""
    peer: bool
    environment: dict[str, str] = field(default_factory=dict)


def _module(framework: Any, model: Model, channels_last: bool = False) -> tuple[Any, Any, Any]:
    module, weights = model.module(framework), model.weights()
    with framework.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(framework.tensor(weights.pop(name)))
    assert not weights, f"the module has no {', '.join(weights)}"
    x, y = map(framework.tensor, model.batch())
    if channels_last:
        module, x = (each.to(memory_format=framework.channels_last) for each in (module, x))
    return module, x, y


def _takes_images(model: Model) -> bool:
    return any(len(shape) == 4 for _, shape, *_ in model.parameters())


def _adam(framework: Any, module: Any, **options: Any) -> Any:
    return framework.optim.Adam(module.parameters(), lr=LEARNING_RATE, betas=BETAS, eps=EPSILON, **options)


def _plain_step(framework: Any, module: Any, optimizer: Any) -> Callable[[Any, Any], Any]:
    cross_entropy = framework.nn.functional.cross_entropy

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = cross_entropy(module(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _repeat(step: Callable[[Any, Any], Any], x: Any, y: Any, steps: int) -> float:
    for _ in range(steps):
        loss = step(x, y)
    return float(loss.item())


def _nbdl(model: Model, threads: int, *, mode: str, watched: bool = False) -> Iterator[Trainer]:
    import nbdl

    nbdl.set_num_threads(threads)
    if watched:
        nbdl.watch()
    return nbdl_trainers(mode, *_module(nbdl, model))


def nbdl_trainers(mode: str, module: Any, x: Any, y: Any) -> Iterator[Trainer]:
    import nbdl

    step = _plain_step(nbdl, module, _adam(nbdl, module))
    if mode == "eager":
        yield Trainer("", partial(_repeat, step, x, y))
    elif mode == "hybrid":
        block = nbdl.hybrid().__enter__()  # as around a whole script: the process ends inside it
        yield Trainer("", partial(_repeat, step, x, y), lambda: block.stats.native_calls)
    else:
        compiled: Any = nbdl.compile(step, static=mode == "static")
        yield Trainer("", partial(_repeat, compiled, x, y), lambda: compiled.stats.native_calls)


def _torch_eager(model: Model, threads: int) -> Iterator[Trainer]:
    import torch

    torch.set_num_threads(threads)
    module, x, y = _module(torch, model)
    yield Trainer("", partial(_repeat, _plain_step(torch, module, _adam(torch, module)), x, y))


def _torch_tuned(model: Model, threads: int) -> Iterator[Trainer]:
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    for channels_last in (True, False) if _takes_images(model) else (False,):
        module, x, y = _module(torch, model, channels_last)
        step = _plain_step(torch, module, _adam(torch, module, fused=True))
        yield Trainer("fused Adam" + ", channels-last" * channels_last, partial(_repeat, step, x, y))


def _torch_compile(model: Model, threads: int) -> Iterator[Trainer]:
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)

    def trainer(variant: str, fused: bool) -> Trainer:
        module, x, y = _module(torch, model, _takes_images(model))
        optimizer = _adam(torch, module, fused=fused)
        forward = torch.compile(lambda x, y: torch.nn.functional.cross_entropy(module(x), y), dynamic=False)
        update = optimizer.step if fused else torch.compile(optimizer.step, dynamic=False)

        def step(x: Any, y: Any) -> Any:
            optimizer.zero_grad()
            loss = forward(x, y)
            loss.backward()
            update()
            return loss

        return Trainer(variant, partial(_repeat, step, x, y))

    yield trainer("fused Adam" + ", channels-last" * _takes_images(model), fused=True)
    if isinstance(model, MLP):  # elsewhere the update is too small a part to be worth a second compilation
        yield trainer("compiled Adam", fused=False)


def _jax_jit(model: Model, threads: int) -> Iterator[Trainer]:
    # XLA has no thread setting. It sizes its pool from the cores that the process is pinned to.
    import jax
    import jax.numpy as jnp

    def loss_of(weights: list[Any], x: Any, y: Any) -> Any:
        scores = jax.nn.log_softmax(model.jax_logits(jax, dict(zip(named, weights, strict=True)), x))
        return -jnp.take_along_axis(scores, y[..., None], axis=-1).mean()

    def step(state: tuple[Any, ...], x: Any, y: Any) -> tuple[tuple[Any, ...], Any]:
        weights, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, y)
        count += 1
        means = jax.tree.map(lambda m, g: BETAS[0] * m + (1 - BETAS[0]) * g, means, grads)
        squares = jax.tree.map(lambda v, g: BETAS[1] * v + (1 - BETAS[1]) * g * g, squares, grads)
        rate, scale = LEARNING_RATE / (1 - BETAS[0] ** count), (1 - BETAS[1] ** count) ** -0.5
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) * scale + EPSILON), weights, means, squares
        )
        return (weights, means, squares, count), loss

    named = model.jax_weights()
    initial = list(named.values())  # a list is quicker to pass than a dict
    means, squares = ([np.zeros_like(weight) for weight in initial] for _ in range(2))
    state = jax.device_put((initial, means, squares, np.float32(0)))
    inputs, labels = model.batch()
    x, y = jax.device_put((inputs.transpose(0, 2, 3, 1).copy() if inputs.ndim == 4 else inputs, labels))
    compiled = jax.jit(step, donate_argnums=0)

    def run(steps: int) -> float:
        nonlocal state
        for _ in range(steps):
            state, loss = compiled(state, x, y)
        jax.block_until_ready(state)
        return float(loss)

    yield Trainer("donated buffers", run)


CONTENDERS = {
    "nbdl-eager": Contender(partial(_nbdl, mode="eager"), peer=False),
    "nbdl-compiled": Contender(partial(_nbdl, mode="compiled"), peer=False),
    "nbdl-static": Contender(partial(_nbdl, mode="static"), peer=False),
    "nbdl-hybrid": Contender(partial(_nbdl, mode="hybrid"), peer=False),
    "torch-eager": Contender(_torch_eager, peer=True),
    "torch-tuned": Contender(_torch_tuned, peer=True, environment=KEEP_MEMORY),
    "torch.compile": Contender(_torch_compile, peer=True, environment=KEEP_MEMORY),
    "jax.jit": Contender(_jax_jit, peer=True, environment={**KEEP_MEMORY, "JAX_PLATFORMS": "cpu"}),
}
PEERS = tuple(name for name, contender in CONTENDERS.items() if contender.peer)


def find_contender(name: str) -> Contender:
    if name.endswith("-watched"):
        return Contender(partial(_nbdl, mode=name.split("-")[1], watched=True), peer=False)
    if not name.startswith("cuda:"):
        return CONTENDERS[name]
    from benchmarks.gpu import contenders

    return contenders.CONTENDERS[name]
