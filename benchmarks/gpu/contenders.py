"""Each framework's step on the GPU. A turn ends by reading the loss, which waits for all its steps."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.contenders import (
    Contender,
    Trainer,
    _adam,
    _module,
    _plain_step,
    _repeat,
    _takes_images,
    nbdl_trainers,
)
from benchmarks.models import Model

REFEREE = "cuda:torch-float32"
"""torch with TF32 off. By default cuDNN rounds to it, which is faster and moves the loss."""


def _on_gpu(framework: Any, model: Model, channels_last: bool = False) -> list[Any]:
    return [each.to("cuda") for each in _module(framework, model, channels_last)]


def _nbdl(model: Model, threads: int, *, mode: str) -> Iterator[Trainer]:
    import nbdl

    return nbdl_trainers(mode, *_on_gpu(nbdl, model))


def _torch_plain(model: Model, threads: int, *, exact: bool) -> Iterator[Trainer]:
    import torch

    if exact:
        torch.backends.cudnn.allow_tf32 = False
    module, x, y = _on_gpu(torch, model)
    yield Trainer("", partial(_repeat, _plain_step(torch, module, _adam(torch, module)), x, y))


def _torch_tuned(model: Model, threads: int) -> Iterator[Trainer]:
    import torch

    torch.backends.cudnn.benchmark = True
    for channels_last in (True, False) if _takes_images(model) else (False,):
        module, x, y = _on_gpu(torch, model, channels_last)
        step = _plain_step(torch, module, _adam(torch, module, fused=True))
        yield Trainer("fused Adam" + ", channels-last" * channels_last, partial(_repeat, step, x, y))


def _torch_compile(model: Model, threads: int) -> Iterator[Trainer]:
    import torch

    torch.backends.cudnn.benchmark = True
    module, x, y = _on_gpu(torch, model, _takes_images(model))
    optimizer, cross_entropy = _adam(torch, module, fused=True), torch.nn.functional.cross_entropy
    forward = torch.compile(lambda x, y: cross_entropy(module(x), y), mode="reduce-overhead", dynamic=False)

    def step(x: Any, y: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    yield Trainer("CUDA graphs, fused Adam", partial(_repeat, step, x, y))


CONTENDERS = {
    **{
        f"cuda:nbdl-{mode}": Contender(partial(_nbdl, mode=mode), peer=False)
        for mode in ("eager", "compiled", "static", "hybrid")
    },
    "cuda:torch-eager": Contender(partial(_torch_plain, exact=False), peer=True),
    "cuda:torch-tuned": Contender(_torch_tuned, peer=True),
    "cuda:torch.compile": Contender(_torch_compile, peer=True),
    REFEREE: Contender(partial(_torch_plain, exact=True), peer=True),
}
