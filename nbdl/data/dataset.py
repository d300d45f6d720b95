"""Collections of samples, and ways to join and split them."""

from __future__ import annotations

import math
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Generator, Tensor
from nbdl.data.samples import described, samples_at

T_co = TypeVar("T_co", covariant=True)

OWN_TRANSFORMS = "make the dataset once for each transform, and take Subset(dataset, part.indices) of each"

split_parts: weakref.WeakSet[Subset[Any]] = weakref.WeakSet()
"""What `random_split` has made."""


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__` and, for most samplers, `__len__`.

    It may also define `__getitems__(indices)`, which returns the list of a whole batch's samples.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise error(NotImplementedError, f"{type(self).__name__} has no __getitem__ method")

    def __add__(self, other: Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co], Iterable[T_co]):
    """A stream of samples. A subclass defines `__iter__`.

    Every worker iterates over a copy of its own, so share out the samples with `get_worker_info()`.
    """

    def __add__(self, other: Any) -> Any:
        return ChainDataset([self, other])


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                message = f"ChainDataset: expected IterableDatasets, got {type(dataset).__name__}"
                raise error(AssertionError, message, "join datasets that have indices with ConcatDataset")
            yield dataset

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class StackDataset(Dataset[Any]):
    """Datasets side by side. A sample is a tuple of theirs, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise error(ValueError, "StackDataset: expected datasets either by position or by name")
        self.datasets: Any = args or kwargs
        lengths = [len(dataset) for dataset in args or kwargs.values()]
        if len(set(lengths)) > 1:
            raise error(ValueError, f"StackDataset: expected datasets of one length, got {lengths}")
        self._length = lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        named = isinstance(self.datasets, dict)
        columns = [samples_at(each, indices) for each in (self.datasets.values() if named else self.datasets)]
        rows = zip(*columns, strict=True)
        return [dict(zip(self.datasets, row, strict=True)) for row in rows] if named else list(rows)

    def __len__(self) -> int:
        return self._length


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                message = f"TensorDataset: expected tensors, got {type(tensor).__name__}"
                raise error(TypeError, message, "convert it with nbdl.tensor(...) first")
        if any(tensor.dim() == 0 or len(tensor) != len(tensors[0]) for tensor in tensors):
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors)
            message = f"TensorDataset: expected the same number of rows in each tensor, got shapes {shapes}"
            raise error(AssertionError, message, "put the samples in the first dimension of each")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> list[T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[i] for i in indices]
        return samples_at(self.dataset, [self.indices[i] for i in indices])

    def __len__(self) -> int:
        return len(self.indices)

    def _describe(self, index: int) -> str:
        return described(self.dataset, self.indices[index])

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return object.__getattribute__(self, name)
            except AttributeError as failure:
                if not name.startswith("_") and hasattr(vars(self).get("dataset"), name):
                    failure.add_note(f"  fix: the whole dataset has it, as subset.dataset.{name}")
                raise

        def __setattr__(self, name: str, value: Any) -> None:
            if name in ("transform", "target_transform") and type(self) is Subset:
                warn(f"a Subset does not apply a {name}: {OWN_TRANSFORMS}")
            super().__setattr__(name, value)


class ConcatDataset(Dataset[T_co]):
    """Several datasets, end to end."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise error(AssertionError, "ConcatDataset: expected at least one dataset")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise error(AssertionError, "ConcatDataset: an IterableDataset has no indices to join")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        dataset, index = self._locate(index)
        return dataset[index]

    def _describe(self, index: int) -> str:
        return described(*self._locate(index))

    def _locate(self, index: int) -> tuple[Any, int]:
        if not -len(self) <= index < len(self):
            # The kinds are PyTorch's.
            kind = ValueError if index < 0 else IndexError
            raise error(kind, f"index {index} is out of range for a ConcatDataset of {len(self)}")
        position = index % len(self)
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part], position - (self.cumulative_sizes[part - 1] if part else 0)

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(
    dataset: Any, lengths: Sequence[int | float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Disjoint random subsets. `lengths` are counts that sum to its length, or fractions that sum to 1."""
    total = len(dataset)
    counts: list[Any] = list(lengths)
    if any(length < 0 for length in lengths):
        raise error(ValueError, f"random_split: lengths cannot be negative, got {counts}")
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for left_over in range(total - sum(counts)):
            counts[left_over % len(counts)] += 1
        if 0 in counts:
            warn(f"random_split: a part is empty; {total} samples were split as {counts}")
    if sum(counts) != total:
        message = (
            f"random_split: expected lengths that sum to {total}, or fractions that sum to 1, got {counts}"
        )
        raise error(ValueError, message)
    if not all(hasattr(count, "__index__") for count in counts):
        message = f"random_split: expected whole numbers, or fractions that sum to 1, got {counts}"
        raise error(TypeError, message, "pass the fractions themselves, such as [0.8, 0.2]")
    order = core.randperm(total, generator=generator).tolist()
    parts: list[Subset[Any]] = [
        Subset(dataset, order[end - count : end])
        for count, end in zip(counts, accumulate(counts), strict=True)
    ]
    split_parts.update(parts)
    return parts
