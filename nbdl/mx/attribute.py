"""Attributes for all the symbols that are made inside a `with` block."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, Self

from nbdl.base.errors import error

__all__ = ["AttrScope"]

_SHORT = ("lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage")


def stored_as(key: str) -> str:
    return f"__{key}__" if key in _SHORT else key


class AttrScope:
    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise error(ValueError, f"AttrScope: attributes have to be strings, got {kwargs}")
        self._attrs = kwargs

    def __enter__(self) -> Self:
        _open.scopes.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.scopes.pop()


class _Open(threading.local):
    def __init__(self) -> None:
        self.scopes: list[AttrScope] = []


_open = _Open()


def in_scope(own: Mapping[str, Any] | None) -> dict[str, str]:
    layers = [*(scope._attrs for scope in _open.scopes), own or {}]
    return {stored_as(key): str(value) for layer in layers for key, value in layer.items()}
