"""What a script asks of CUDA. nbdl has no GPU back end, and answers as PyTorch does without a GPU."""

from typing import Any

from nbdl.base.devices import need_gpu
from nbdl.cuda import amp

__all__ = [
    "amp",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
]


def is_available() -> bool:
    return False


def is_initialized() -> bool:
    return False


def device_count() -> int:
    return 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def manual_seed(seed: int) -> None:
    """There is no GPU generator to seed."""


def manual_seed_all(seed: int) -> None:
    """There is no GPU generator to seed."""


def empty_cache() -> None:
    """There is no GPU memory to free."""


def get_rng_state_all() -> list[Any]:
    return []


def memory_allocated(device: Any = None) -> int:
    return 0


def max_memory_allocated(device: Any = None) -> int:
    return 0


def memory_reserved(device: Any = None) -> int:
    return 0


def max_memory_reserved(device: Any = None) -> int:
    return 0


def current_device() -> int:
    need_gpu("cuda.current_device")


def set_device(device: Any) -> None:
    need_gpu("cuda.set_device")


def synchronize(device: Any = None) -> Any:
    need_gpu("cuda.synchronize")


def reset_peak_memory_stats(device: Any = None) -> Any:
    need_gpu("cuda.reset_peak_memory_stats")


def get_device_name(device: Any = None) -> Any:
    need_gpu("cuda.get_device_name")


def get_device_capability(device: Any = None) -> Any:
    need_gpu("cuda.get_device_capability")


def get_device_properties(device: Any = None) -> Any:
    need_gpu("cuda.get_device_properties")
