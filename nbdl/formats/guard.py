"""Filling containers from a file, in time and memory that follow the file's size.

A file can refer to one large value any number of times, so whatever copies or hashes one is counted. The
writer takes the same steps, and so learns whether its file would be refused.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from nbdl.formats.chains import Chains
from nbdl.formats.files import AGAIN, Unreadable, expect
from nbdl.formats.limits import HASHES_PER_STEP, MOST_DEPTH, most_steps

Kinds = tuple[type, ...] | type | None

_FLAT = frozenset([str, int, float, bool, bytes, type(None)])


def typed(make: Callable[..., Any], what: str, *kinds: Kinds) -> Callable[..., Any]:
    """`make`, for arguments of exactly these types. None stands for any."""

    def checked(*arguments: Any) -> Any:
        if len(arguments) > len(kinds):
            raise Unreadable(f"it is damaged: {what} has {len(arguments)} parts", AGAIN)
        for argument, kind in zip(arguments, kinds, strict=False):
            if kind is not None:
                expect(argument, f"a part of {what}", *(kind if isinstance(kind, tuple) else (kind,)))
        return make(*arguments)

    return checked


def _hashed(value: Any) -> Collection[Any]:
    """What hashing or comparing it goes on to."""
    if isinstance(value, tuple | frozenset):
        return value
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if dataclasses.is_dataclass(type(value)) and type(value).__hash__ is not object.__hash__:
        return [getattr(value, each.name, None) for each in dataclasses.fields(value) if each.compare]
    return ()


class Guard:
    def __init__(self, size: Callable[[], int]) -> None:
        """`size` gives the bytes that describe the values so far, without those of tensors."""
        self._size, self.spent, self._allowed = size, 0, 0
        self.chains = Chains()
        self._keys: dict[int, tuple[Any, int]] = {}
        """Each long key that cannot change, with the number of values in it."""

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self._allowed:
            self._allowed = most_steps(self._size())
            if self.spent > self._allowed:
                raise Unreadable("it uses its values so often that they grow to far more than the file holds")

    def key(self, value: Any) -> Any:
        """`value`, if it is safe to hash."""
        if type(value) in _FLAT:
            return value
        if id(value) in self._keys:
            self.spend(self._keys[id(value)][1] // HASHES_PER_STEP)
            return value
        level, before, fixed = [value], self.spent, True
        for _ in range(MOST_DEPTH + 1):
            parts = [each for each in map(_hashed, level) if each]
            fixed = fixed and all(isinstance(each, tuple | frozenset) for each in level)
            if not parts:
                if fixed and self.spent - before > HASHES_PER_STEP // 4:
                    self._keys[id(value)] = value, self.spent - before
                return value
            self.spend(sum(map(len, parts)))
            level = [part for each in parts for part in each if type(part) not in _FLAT]
        raise Unreadable(f"it has a dictionary key of more than {MOST_DEPTH} levels")

    def extend(self, container: Any, items: Sequence[Any]) -> Any:
        """Add to a list, a deque or a set, past any method of a subclass."""
        if isinstance(container, set):
            set.update(container, map(self.key, items))
        else:
            self.chains.link(container, items)
            base: Any = collections.deque if isinstance(container, collections.deque) else list
            base.extend(container, items)
        return container

    def put(self, mapping: Any, name: Any, value: Any) -> None:
        """Add an entry, past any method of a subclass."""
        base: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
        if type(name) in (str, int) and base.__contains__(mapping, name):
            raise Unreadable(f"it is damaged: a dictionary has the key {name!r} twice", AGAIN)
        self.chains.link(mapping, (value,))
        base.__setitem__(mapping, self.key(name), value)
