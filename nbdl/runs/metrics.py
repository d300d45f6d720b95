"""What `Run.log` is given: as rows, averaged over the ranks, and summed for the epoch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.distributed._channel import Alone

Row = dict[str, Any]
POSITION = ("step", "epoch", "seconds")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def plain(name: str, value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist() if value.ndim == 0 or value.shape != (1,) * value.ndim else value.item()
    if isinstance(value, list | tuple):
        return [plain(name, item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    message = f"Run.log: expected numbers, a tensor or text as {name!r}, got {type(value).__name__}"
    raise error(TypeError, message)


def _merged(by_rank: Sequence[Sequence[Row]]) -> list[Row]:
    """The ranks' n-th rows with the same names become one. One that a rank alone logged stays as it is."""
    alike: dict[Any, list[Row]] = {}
    for rows in by_rank:
        counts: Counter[tuple[str, ...]] = Counter()
        for row in rows:
            counts[names := tuple(row)] += 1
            alike.setdefault((names, counts[names]), []).append(row)

    def mean(name: str, values: list[Any]) -> Any:
        differ = name not in POSITION and all(map(_is_number, values)) and len({*values}) > 1
        return sum(values) / len(values) if differ else values[0]

    return [{name: mean(name, [row[name] for row in rows]) for name in rows[0]} for rows in alike.values()]


def _numbers(rows: Sequence[Row]) -> Iterator[tuple[str, float]]:
    return (item for row in rows for item in row.items() if item[0] not in POSITION and _is_number(item[1]))


class Metrics:
    def __init__(self) -> None:
        self.waiting: list[Row] = []
        """The rows that the other ranks have not seen yet."""
        self.totals: dict[str, tuple[float, int]] = {}
        """The epoch's sum and count of each number."""
        self.latest: dict[str, float] = {}

    def take(self, channel: Alone) -> list[Row]:
        """The waiting rows of all the channel's ranks, which count from now on."""
        rows = self.waiting if channel.size == 1 else _merged(channel.swap(self.waiting))
        self.waiting = []
        for name, value in _numbers(rows):
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name], self.latest[name] = (total + value, count + 1), value
        return rows

    def mean(self, name: str) -> float:
        total, count = self.totals.get(name, (0.0, 0))
        more = [value for each, value in _numbers(self.waiting) if each == name]
        if not count and not more:
            known = sorted({*self.totals, *dict(_numbers(self.waiting))})
            raise error(KeyError, f"Run.mean: this epoch has logged {known}, and no number as {name!r}")
        return (total + sum(more)) / (count + len(more))
