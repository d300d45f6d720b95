"""What a script asks before it chooses a device. nbdl has no accelerator back end."""

from typing import Any

from nbdl.base.devices import need_gpu

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def current_accelerator(check_available: bool = False) -> None:
    return None


def synchronize(device: Any = None, /) -> None:
    need_gpu("accelerator.synchronize")
