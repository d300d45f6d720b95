"""What a script asks before it chooses a device. nbdl's one kind of accelerator is an NVIDIA GPU."""

from typing import Any

from nbdl import cuda
from nbdl.base import devices
from nbdl.cuda import (
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    reset_peak_memory_stats,
)

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device_index",
    "synchronize",
]

current_device_index, set_device_index, current_stream = (
    cuda.current_device,
    cuda.set_device,
    cuda.current_stream,
)


def current_accelerator(check_available: bool = False) -> devices.device | None:
    return devices.device("cuda") if is_available() else None


def synchronize(device: Any = None, /) -> None:
    devices.need_gpu("accelerator.synchronize")
    cuda.synchronize(device)
