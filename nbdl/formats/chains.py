"""Keeps a loaded chain of deques, defaultdicts or slices from crashing the process when it is freed.

CPython frees these by recursion in C, with no check of the stack. A link that would make a chain too long is
therefore given a reference that is never dropped: freeing stops there.
"""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Collection
from typing import Any

from nbdl.base.errors import FallbackWarning, warn
from nbdl.formats.limits import MOST_LINKS

_LINKED = (collections.deque, collections.defaultdict, slice)


class Chains:
    def __init__(self) -> None:
        self._below: dict[int, tuple[Any, int]] = {}
        """Each linked container, with the length of the longest chain that it starts."""
        self._held: set[int] = set()
        self._late = 0
        """How much chains grew below links that were already held, which those above know nothing of."""
        self._warned = False

    def link(self, outer: Any, items: Collection[Any]) -> None:
        """Note that `outer` holds these."""
        for inner in items if type(outer) in _LINKED else ():
            if type(inner) in _LINKED:
                before, below = self._length(outer), self._length(inner)
                after = max(before, below + 1)
                late = self._late + (after - before if id(outer) in self._held else 0)
                if max(after, late) > MOST_LINKS:
                    self._keep(inner)
                else:
                    self._below[id(outer)], self._late = (outer, after), late
                    self._held.add(id(inner))

    def _length(self, container: Any) -> int:
        return self._below.setdefault(id(container), (container, 0))[1]

    def _keep(self, container: Any) -> None:
        ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))(container)
        if not self._warned:
            self._warned = True
            warn(
                f"load: over {MOST_LINKS:,} deques, defaultdicts or slices hold each other. Python can crash "
                "while it frees so long a chain, so part of it stays in memory until the process ends",
                FallbackWarning,
            )
