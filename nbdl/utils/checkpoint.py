"""Trading time for memory: activations that are computed again in the backward pass.

The function runs as usual and keeps its graph, whose nodes then give up the values that they saved. So what
it reads from a closure, hooks and second derivatives need no care.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nbdl.amp import autocast
from nbdl.base import devices, dtypes, gpu
from nbdl.base.context import local
from nbdl.base.errors import FallbackWarning, error, unsupported, warn
from nbdl.base.sites import here
from nbdl.core import Tensor, enable_grad
from nbdl.core.generator import default_for, default_generator
from nbdl.core.node import Node, tick
from nbdl.core.stepwise import Forgotten, forget
from nbdl.random import fork_rng

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """The function did something else when it was run again."""


def _tensors(nest: Any) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, list | tuple | Mapping):
        for each in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _tensors(each)


def _saving(result: Any, began: int) -> list[Node]:
    """The nodes behind `result` that were made since `began` and saved something, oldest first."""
    found: set[Node] = set()
    waiting = [each.grad_fn for each in _tensors(result)]
    while waiting:
        node = waiting.pop()
        if node.__class__ is Node and node.time > began and node not in found:
            found.add(node)
            waiting += node.edges
    return sorted((node for node in found if node.saved), key=lambda node: node.time)


def _outline(nodes: list[Node]) -> list[str]:
    return [f"{node.form.op.name} of {[value.shape for value in node.saved]}" for node in nodes]


class _Segment:
    """One call, with what it takes to repeat it."""

    def __init__(self, call: functools.partial[Any], same_draws: bool, around: Any) -> None:
        self._call, self._around, self._site = call, around, here()
        self._storages = [each._storage for each in _tensors((call.args, call.keywords))]
        gpus = range(gpu.count() if gpu.cupy is not None else 0)
        generators = [default_generator, *(default_for(devices.cuda(each)) for each in gpus)]
        self._states = [(each, each.get_state()) for each in generators if same_draws]
        self._autocast = local.context.autocast
        self._kept: dict[int, tuple[Any, Any]] = {}
        self._began = tick()

    def run(self) -> Any:
        result = self._call()
        nodes = _saving(result, self._began)
        self._outline = _outline(nodes)
        for position, node in enumerate(nodes):
            forget(node, functools.partial(self._recall, position))
        return result

    def _recall(self, position: int) -> tuple[Any, Any]:
        if position not in self._kept:
            self._kept = {i: (node.saved, node.inputs) for i, node in enumerate(self._run_again())}
        saved, inputs = self._kept.pop(position)
        return saved[0].recall() if saved[0].__class__ is Forgotten else (saved, inputs)

    def _run_again(self) -> list[Node]:
        places = [("checkpointed at", self._site)]
        for storage in self._storages:
            if storage.written > self._began:
                raise error(
                    RuntimeError,
                    "checkpoint: an argument has been modified by an inplace operation, so the function "
                    "cannot be run again",
                    "write to a clone(), or take inplace=True off the function's first layer",
                    places,
                    causes=[("overwritten at", storage.written_at)],
                )
        dtype = None if self._autocast is None else dtypes.from_numpy(self._autocast)
        precision = autocast("cuda", dtype, enabled=self._autocast is not None)
        with fork_rng(enabled=bool(self._states)), enable_grad(), precision, self._around:
            for generator, state in self._states:
                generator.set_state(state)
            began = tick()
            nodes = _saving(self._call(), began)
        for then, now in zip([*self._outline, "no op"], [*_outline(nodes), "no op"], strict=False):
            if then != now:
                raise error(
                    CheckpointError,
                    f"checkpoint: the function did something else when it was run again: {now}, not {then}",
                    "leave the modes, flags and tensors that it reads as they are until after backward()",
                    places,
                )
        return nodes


@functools.cache
def _say_that_it_is_kept() -> None:
    warn("checkpoint saves no memory in compiled code, which keeps the activations", FallbackWarning)


def _no_contexts() -> tuple[Any, Any]:
    return contextlib.nullcontext(), contextlib.nullcontext()


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] = _no_contexts,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `function`, and keep none of its activations: a backward pass calls it again.

    `use_reentrant` and `early_stop` choose among PyTorch's ways to one result.
    """
    if debug:
        raise unsupported("checkpoint", "debug", debug)
    if determinism_check not in ("default", "none"):
        raise error(ValueError, f"determinism_check should be 'default' or 'none', got {determinism_check!r}")
    call, (first, again) = functools.partial(function, *args, **kwargs), context_fn()
    with first:
        if not local.context.grad_enabled:
            return call()
        if local.context.recorder is not None:  # the compiler would share the two runs' equal results
            _say_that_it_is_kept()
            return call()
        return _Segment(call, preserve_rng_state, again).run()


def checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]] | Any,
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers in turn, in `segments` groups of which all but the last are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise error(
            ValueError, f"expected from 1 to {len(layers)} segments, one for each layer, got {segments}"
        )
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        group = functools.partial(_in_turn, layers[start : start + size])
        input = checkpoint(group, input, preserve_rng_state=preserve_rng_state)
    return _in_turn(layers[last:], input)


def _in_turn(layers: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for layer in layers:
        value = layer(value)
    return value
