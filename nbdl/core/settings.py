"""Switches that PyTorch programs set at their start. On the CPU, nbdl does anyway what they ask."""

from __future__ import annotations

from nbdl.base import devices
from nbdl.base.errors import error
from nbdl.base.settings import settings

__all__ = [
    "are_deterministic_algorithms_enabled",
    "get_default_device",
    "get_float32_matmul_precision",
    "set_default_device",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "use_deterministic_algorithms",
]


def get_default_device() -> devices.device:
    return devices.resolve(None)


def set_default_device(device: devices.device | str | None) -> None:
    """Where tensors are made when no `device=` is given."""
    devices.default.set(device)


def get_float32_matmul_precision() -> str:
    return settings.matmul_precision


def set_float32_matmul_precision(precision: str) -> None:
    """Below "highest", float32 products on a GPU use TF32. On the CPU they never lose precision."""
    if precision not in ("highest", "high", "medium"):
        raise error(ValueError, f"expected a precision of 'highest', 'high' or 'medium', got {precision!r}")
    settings.matmul_precision = precision


def are_deterministic_algorithms_enabled() -> bool:
    return settings.deterministic


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask that a program gives the same results on every run. Only scatters on a GPU have to change."""
    settings.deterministic = bool(mode)


def set_flush_denormal(mode: bool, /) -> bool:
    """Returns False, as PyTorch does where it cannot flush denormal numbers to zero."""
    return False
