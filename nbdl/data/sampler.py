"""The orders in which a dataset is visited.

Each draws what PyTorch draws, when PyTorch draws it. So under one seed the order is the same, and so is
every random number after it.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

from nbdl import core, distributed
from nbdl.base.errors import error
from nbdl.core import Generator

T_co = TypeVar("T_co", covariant=True)

_DRAWS_AT_ONCE = 32


def draw_seed(generator: Generator | None) -> int:
    return int(core.empty((), dtype=core.int64).random_(generator=generator).item())


def batches_of(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    stream = iter(items)
    while len(batch := list(islice(stream, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


def check_batching(size: object, drop_last: object) -> None:
    if not isinstance(size, int) or isinstance(size, bool) or size <= 0:
        fix = "convert it with int(...)" if isinstance(size, numbers.Real) and float(size) >= 1 else ""
        raise error(ValueError, f"expected a positive int as batch_size, got {size!r}", fix)
    if not isinstance(drop_last, bool):
        raise error(ValueError, f"expected True or False as drop_last, got {drop_last!r}")


class Sampler(Generic[T_co]):
    """The base class. A subclass defines `__iter__` and, for `len(loader)`, `__len__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise error(NotImplementedError, f"{type(self).__name__} has no __iter__ method")


def _length(dataset: Any) -> int:
    if not hasattr(dataset, "__len__"):
        message = f"object of type {type(dataset).__name__!r} has no len(), so its samples cannot be counted"
        raise error(TypeError, message, "give the dataset a __len__ method, or make it an IterableDataset")
    return len(dataset)


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return _length(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices, by default one a sample: shuffled, or with `replacement` drawn independently."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = replacement
        self._num_samples = num_samples
        self.generator = generator
        if not isinstance(replacement, bool):
            raise error(
                TypeError, f"RandomSampler: expected True or False as replacement, got {replacement!r}"
            )
        if _length(data_source) == 0:
            raise error(ValueError, "cannot shuffle a dataset with no samples")
        if not isinstance(self.num_samples, int) or self.num_samples <= 0:
            raise error(
                ValueError, f"RandomSampler: expected a positive int as num_samples, got {num_samples!r}"
            )

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.data_source), self.generator
        if generator is None:
            generator = Generator().manual_seed(draw_seed(None))
        block = _DRAWS_AT_ONCE if self.replacement else size
        for left in range(self.num_samples, -1, -block):  # programs ask for 10**10 to mean endless
            count = min(left, block)
            if self.replacement:
                yield from core.randint(0, size, (count,), generator=generator).tolist()
            # A shuffle of which nothing is used still advances the caller's generator.
            elif count or self.generator is not None:
                yield from core.randperm(size, generator=generator).tolist()[:count]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        for position in core.randperm(len(self), generator=self.generator).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float],
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = core.as_tensor(weights, dtype=core.float64)
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator
        if type(num_samples) is not int or num_samples <= 0:
            problem = f"a positive int as num_samples, got {num_samples!r}"
        elif not isinstance(replacement, bool):
            problem = f"True or False as replacement, got {replacement!r}"
        elif self.weights.dim() != 1:
            problem = f"one weight a sample, got shape {tuple(self.weights.shape)}"
        else:
            return
        raise error(ValueError, f"WeightedRandomSampler: expected {problem}")

    def __iter__(self) -> Iterator[int]:
        if not (finite := self.weights.isfinite()).all():
            first = int((~finite).nonzero()[0])
            message = f"WeightedRandomSampler: the weight of sample {first} is {self.weights[first].item()}"
            raise error(RuntimeError, message, "look for a missing label, or a class with a count of 0")
        drawn = core.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[int]):
    """One of `num_replicas` equal shares of a dataset, by default this rank's. `set_epoch` reshuffles."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if (num_replicas is None or rank is None) and not distributed.is_initialized():
            fix = "pass num_replicas and rank, or call distributed.init_process_group() first"
            raise error(ValueError, "DistributedSampler: there is no process group", fix)
        num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        rank = distributed.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise error(ValueError, f"DistributedSampler: expected a rank below {num_replicas}, got {rank}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order: Sequence[int] = range(len(self.dataset))
        if self.shuffle:
            order = core.randperm(
                len(order), generator=Generator().manual_seed(self.seed + self.epoch)
            ).tolist()
        return (order[place % len(order)] for place in range(self.rank, self.total_size, self.num_replicas))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`. `drop_last` leaves out a shorter last one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        check_batching(batch_size, drop_last)
        self.sampler: Any = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
