"""Each GPU's default generator. Seeding works without a GPU, and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nbdl.base import gpu
from nbdl.core import Tensor
from nbdl.core.generator import gpu_generators
from nbdl.cuda._devices import index_of


def manual_seed(seed: int) -> None:
    """Seed the current GPU's generator. Until a GPU has been looked for, it seeds them all."""
    if gpu.cupy is None:
        gpu_generators.seed_all(seed)
    else:
        gpu_generators[gpu.current()].manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    gpu_generators.seed_all(seed)


def initial_seed() -> int:
    return gpu_generators[index_of("cuda.initial_seed", None)].initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    return gpu_generators[index_of("cuda.get_rng_state", device)].get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    gpu_generators[index_of("cuda.set_rng_state", device)].set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state(index) for index in range(gpu.count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
