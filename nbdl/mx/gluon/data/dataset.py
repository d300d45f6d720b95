"""Datasets: anything with a length and a sample at each position."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from nbdl.base.errors import error
from nbdl.mx import ndarray as nd

__all__ = ["ArrayDataset", "Dataset", "SimpleDataset"]


def _on_first(fn: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class Dataset:
    def __getitem__(self, idx: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no __getitem__ method")

    def __len__(self) -> int:
        raise error(NotImplementedError, f"{type(self).__name__} has no __len__ method")

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """Samples pass through `fn` as they are read, or unless `lazy` all at once."""
        changed = _Transformed(self, fn)
        return changed if lazy else SimpleDataset([changed[i] for i in range(len(changed))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """The same for the data alone, and not its label."""
        return self.transform(partial(_on_first, fn), lazy)

    def sample(self, sampler: Iterable[int]) -> Dataset:
        return _Transformed(SimpleDataset(list(sampler)), self.__getitem__)

    def filter(self, fn: Callable[[Any], bool]) -> Dataset:
        return self.sample(i for i in range(len(self)) if fn(self[i]))

    def take(self, count: int | None) -> Dataset:
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        if not 0 <= index < num_shards:
            raise error(ValueError, f"shard: expected an index from 0 to {num_shards - 1}, got {index}")
        each, spare = divmod(len(self), num_shards)
        return self.sample(range(*[i * each + min(i, spare) for i in (index, index + 1)]))


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class _Transformed(SimpleDataset):
    def __init__(self, data: Any, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class ArrayDataset(Dataset):
    """Sample `i` is item `i` of each of the arrays or lists."""

    def __init__(self, *args: Any) -> None:
        if len({len(each) for each in args}) != 1:
            raise error(
                AssertionError, f"ArrayDataset: expected arrays of one length, got {[len(a) for a in args]}"
            )
        self._data = [
            each.asnumpy() if isinstance(each, nd.NDArray) and each.ndim == 1 else each for each in args
        ]

    def __len__(self) -> int:
        return len(self._data[0])

    def __getitem__(self, idx: Any) -> Any:
        return self._data[0][idx] if len(self._data) == 1 else tuple([each[idx] for each in self._data])
