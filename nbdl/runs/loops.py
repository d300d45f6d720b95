"""One loop of a run, and finding its place again."""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from nbdl.base.errors import error, warn
from nbdl.base.sites import RawSite, here, resolve
from nbdl.core.deferred import unrecorded
from nbdl.data.loader import DataLoader, _Pass

T = TypeVar("T")
END: Any = object()


@dataclass(eq=False)
class Loop:
    unit: str
    """Either "epoch" or "step"."""
    items: Iterable[Any]
    site: RawSite | None
    wrapped: bool
    """Whether something like `enumerate` stands between it and the `for`."""
    done: int = 0
    random_at_start: Any = None
    random_at_round: Any = None
    state_at_round: Any = None
    """These two are kept for an epoch, whose statements before its steps run again when those are resumed."""
    has_steps: bool = True
    """Whether the latest epoch had a loop over steps, as the first is expected to."""

    def _source(self) -> tuple[Any, int | None]:
        """The items, but of `enumerate(loader)` the loader's pass and the number that it counts from."""
        if type(self.items) is enumerate and isinstance((parts := self.items.__reduce__()[1])[0], _Pass):
            return parts  # type: ignore[return-value]
        return self.items, None

    @property
    def total(self) -> int | None:
        try:
            return len(self._source()[0])
        except TypeError:
            return None

    def iterator(self) -> Iterator[Any]:
        """The items from where the loop stands."""
        source, first = self._source()
        iterator = iter(source)
        if self.done:
            if self.wrapped:
                warn(
                    f"Run: whatever counts or pairs these {self.unit}s starts afresh, although {self.done} "
                    f"are skipped; put it inside, as in run.{self.unit}s(enumerate(items))"
                )
            with unrecorded():
                deque(islice(iterator.skippable if isinstance(iterator, _Pass) else iterator, self.done), 0)
        return iterator if first is None else enumerate(iterator, first + self.done)

    def check_not_second(self, earlier: RawSite | None) -> None:
        """The same loop may come again, as when its cell does."""
        before, now = resolve(earlier), resolve(self.site)
        if before and now and before.filename == now.filename and before.lineno != now.lineno:
            message = "Run: a run has one outer loop, and this one would go on from that one's checkpoint"
            fix = "make a Run for each, with its own folder"
            raise error(RuntimeError, message, fix, [("the first is at", earlier)])

    def check_resumable(self) -> None:
        source = self._source()[0]
        loader = source._loader if isinstance(source, _Pass) else source
        if isinstance(loader, DataLoader) and (loader.persistent_workers or not loader.in_order):
            warn("Run: a loader with persistent_workers=True or in_order=False does not resume bit for bit")


class Rounds(Generic[T]):
    """What `Run.epochs` and `Run.steps` give: the items, with the run's work between them."""

    def __init__(self, unit: str, items: Any, drive: Callable[[Loop], Iterator[T]]) -> None:
        if isinstance(items, int | np.integer):
            items = range(items)
        elif not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
            message = (
                f"Run.{unit}s: expected a count or something to iterate over, got {type(items).__name__}"
            )
            raise error(TypeError, message)
        self._unit, self._items, self._drive = unit, items, drive

    def __len__(self) -> int:
        if not isinstance(self._items, Sized):
            raise TypeError(f"these {self._unit}s have no length")
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        caller = sys._getframe(1)
        wrapped = "CALL" in dis.opname[caller.f_code.co_code[caller.f_lasti]]
        return self._drive(Loop(self._unit, self._items, here(), wrapped))
