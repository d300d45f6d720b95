"""The doctor, and the plain data behind the inspector. Checks of one's own are written with these."""

from __future__ import annotations

import importlib
from typing import Any

__all__ = ["Finding", "MistakeError", "Trace", "Watch", "finding"]

_HOMES = {
    "Finding": "findings",
    "MistakeError": "watching",
    "Trace": "trace",
    "Watch": "watching",
    "finding": "checks.check",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
