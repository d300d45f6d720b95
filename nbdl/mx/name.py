"""Names for symbols and blocks that were given none."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Self

__all__ = ["NameManager", "Prefix"]


class NameManager:
    """Counts each kind from 0 inside its `with` block: `dense0`, `dense1`."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def get(self, name: str | None, hint: str) -> str:
        if not name:
            name = f"{hint}{self._counts[hint]}"
            self._counts[hint] += 1
        return name

    def __enter__(self) -> Self:
        _open.managers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.managers.pop()


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Open(threading.local):
    def __init__(self) -> None:
        self.managers = [NameManager()]


_open = _Open()


def named(name: str | None, hint: str) -> str:
    return _open.managers[-1].get(name, hint)
