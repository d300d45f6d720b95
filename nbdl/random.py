"""The global random generator, under PyTorch's names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from nbdl.base import gpu
from nbdl.base.devices import resolve
from nbdl.core.generator import (
    default_for,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[Any] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Puts the generators back as they were when the block ends: the CPU's, and those of the GPUs listed.

    By default those are all, once a GPU has been found.
    """
    if not enabled:
        yield
        return
    if device_type == "cpu":
        devices = ()
    elif devices is None:
        devices = range(gpu.count() if gpu.cupy is not None else 0)
    generators = [default_generator, *(default_for(resolve(each)) for each in devices)]
    states = [each.get_state() for each in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
