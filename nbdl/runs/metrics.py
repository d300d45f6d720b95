"""What `Run.log` is given: as rows, averaged over the ranks, and summed for the epoch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import Tensor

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


def merged(by_rank: Sequence[Sequence[Row]]) -> list[Row]:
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


def add(totals: dict[str, tuple[float, int]], rows: Sequence[Mapping[str, Any]]) -> None:
    for row in rows:
        for name, value in row.items():
            if name not in POSITION and _is_number(value):
                total, count = totals.get(name, (0.0, 0))
                totals[name] = total + value, count + 1
