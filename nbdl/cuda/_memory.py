"""The figures of CuPy's pool, which tensors share with any other CuPy arrays. Without a GPU they are 0."""

from __future__ import annotations

from typing import Any

from nbdl.base import gpu
from nbdl.base.errors import error
from nbdl.cuda._devices import index_of


def _figures(name: str, device: Any) -> tuple[int, ...]:
    """Bytes allocated and reserved, and then the peak of each."""
    if gpu.problem():
        return 0, 0, 0, 0
    with gpu.on(index := index_of(name, device)):
        return (*gpu.note_usage(index), *gpu.peaks[index])


def memory_allocated(device: Any = None) -> int:
    return _figures("cuda.memory_allocated", device)[0]


def memory_reserved(device: Any = None) -> int:
    return _figures("cuda.memory_reserved", device)[1]


def max_memory_allocated(device: Any = None) -> int:
    return _figures("cuda.max_memory_allocated", device)[2]


def max_memory_reserved(device: Any = None) -> int:
    return _figures("cuda.max_memory_reserved", device)[3]


def reset_peak_memory_stats(device: Any = None) -> None:
    with gpu.on(index := index_of("cuda.reset_peak_memory_stats", device)):
        gpu.peaks[index] = gpu.note_usage(index)


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver, for other processes."""
    for index in list(gpu.peaks) if gpu.cupy is not None else ():
        with gpu.on(index):
            gpu.cupy.get_default_memory_pool().free_all_blocks()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Free and total bytes, as the driver counts them."""
    index = index_of("cuda.mem_get_info", device)
    return tuple(gpu.cupy.cuda.Device(index).mem_info)


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    index = index_of("cuda.set_per_process_memory_fraction", device)
    if not 0 < fraction <= 1:
        raise error(ValueError, f"expected a fraction above 0 and at most 1, got {fraction}")
    with gpu.on(index):
        gpu.cupy.get_default_memory_pool().set_limit(fraction=fraction)
