"""Orders for reading a dataset. They shuffle with NumPy's generator, so its seed gives MXNet's batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdl.base.errors import error

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """Subclasses write `__iter__` and `__len__`."""

    _indices: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._indices = range(start, start + length)


class RandomSampler(Sampler):
    def __init__(self, length: int) -> None:
        self._indices = range(length)

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(len(self)).tolist())


class FilterSampler(Sampler):
    def __init__(self, fn: Callable[[Any], bool], dataset: Any) -> None:
        self._indices = [i for i in range(len(dataset)) if fn(dataset[i])]


class BatchSampler(Sampler):
    """A short last batch is kept, discarded, or with "rollover" begins the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover") or batch_size < 1:
            message = "expected a batch_size above 0, and last_batch 'keep', 'discard' or 'rollover'"
            raise error(ValueError, f"{message}, got {batch_size} and {last_batch!r}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._left: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        batch, self._left = self._left, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._left) + len(self._sampler), self._batch_size)
        return whole + bool(rest and self._last_batch == "keep")
