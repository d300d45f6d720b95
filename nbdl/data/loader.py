"""Iterates over a dataset in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from nbdl.base import gpu
from nbdl.base.errors import FallbackWarning, error, unsupported, warn
from nbdl.base.sites import here
from nbdl.core import Generator
from nbdl.core.deferred import refuse_replay, unrecorded
from nbdl.data.collate import default_collate, default_convert, pinned
from nbdl.data.dataset import IterableDataset
from nbdl.data.fetch import Fetcher
from nbdl.data.lineage import mark_batch, origins_of
from nbdl.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    check_batching,
    count_batches,
    draw_seed,
)

T_co = TypeVar("T_co", covariant=True)

# The samplers are built from these once, so a later change would have no effect.
_FIXED = frozenset({"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"})


class DataLoader(Generic[T_co]):
    """Each pass gives the dataset's samples in batches, in PyTorch's order under the same seed.

    With `num_workers`, that many processes load them ahead of their use.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streamed = isinstance(dataset, IterableDataset)
        ordering = {"shuffle": bool(shuffle), "sampler": sampler is not None}
        if streamed:
            _exclude("an IterableDataset", **ordering, batch_sampler=batch_sampler is not None)
        if sampler is not None:
            _exclude("sampler", shuffle=bool(shuffle))
        if batch_sampler is not None:
            _exclude("batch_sampler", **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _exclude("batch_size=None", drop_last=drop_last)
        else:
            check_batching(batch_size, drop_last)

        if not streamed:
            if sampler is None:
                sampler = (
                    RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
                )
            if batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        batched = batch_size is not None or batch_sampler is not None
        self._made = here()
        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.drop_last = drop_last
        self.collate_fn = (
            (default_collate if batched else default_convert) if collate_fn is None else collate_fn
        )
        self.generator = generator
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self._check_transport()
        self._workers: Any = None
        self._built = True

    def _check_transport(self) -> None:
        for name in ("num_workers", "timeout", "prefetch_factor"):
            if (getattr(self, name) or 0) < 0:
                raise error(ValueError, f"DataLoader: {name} cannot be negative, got {getattr(self, name)}")
        if self.pin_memory_device:
            raise unsupported("DataLoader", "pin_memory_device", self.pin_memory_device)
        for_workers = {
            "timeout": self.timeout > 0,
            "multiprocessing_context": self.multiprocessing_context is not None,
            "prefetch_factor": self.prefetch_factor is not None,
            "persistent_workers": self.persistent_workers,
        }
        if self.num_workers == 0:
            _exclude("num_workers=0", **for_workers)
        elif self.prefetch_factor == 0:
            raise error(ValueError, "DataLoader: expected a prefetch_factor of at least 1, got 0")
        elif self.multiprocessing_context is not None:
            from nbdl.data.workers import context_for

            self.multiprocessing_context = context_for(self.multiprocessing_context)
        if self.num_workers and self.prefetch_factor is None:
            self.prefetch_factor = 2
        if self.pin_memory and gpu.problem():
            warn(
                "DataLoader: pin_memory=True has no effect, because there is no GPU to copy to",
                FallbackWarning,
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_built" in vars(self):
            raise error(ValueError, f"a DataLoader's {name} cannot be changed", "make a new DataLoader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not isinstance(self.dataset, IterableDataset):
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        samples = len(self.dataset)  # type: ignore[arg-type]
        return samples if self.batch_size is None else count_batches(samples, self.batch_size, self.drop_last)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None, "_made": None}

    def __iter__(self) -> _Pass:
        batched = self.batch_size is not None or self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        with unrecorded():
            if self.num_workers:
                return _Pass(self, self._from_workers(fetcher))
            indices = self._indices()
            # PyTorch draws a seed for its workers here, even when it has none.
            draw_seed(self.generator)
            return _Pass(self, fetcher.stream() if indices is None else map(fetcher.at, indices), indices)

    def _indices(self) -> Iterator[Any] | None:
        if isinstance(self.dataset, IterableDataset):
            return None
        return iter(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def _from_workers(self, fetcher: Fetcher) -> Iterator[Any]:
        from nbdl.data.workers import Workers

        workers = self._workers
        if workers is None or not workers.close.alive:
            self._indices()  # PyTorch starts the sampler twice, and starting one may draw random numbers.
            workers = Workers(self, fetcher, draw_seed(self.generator))
            self._workers = workers if self.persistent_workers else None
        workers.begin(self._indices())
        return workers


class _Pass:
    """One pass over a loader. Unlike a generator it has a length, and can go on after a sample has failed."""

    def __init__(
        self, loader: DataLoader[Any], batches: Iterator[Any], indices: Iterator[Any] | None = None
    ) -> None:
        self._loader = loader
        self._batches = batches
        self._origins = origins_of(loader.dataset, loader.num_workers > 0, vars(loader).get("_made"))
        self.skippable = batches if indices is None else indices
        """Taking an item from this passes over a batch, if possible without loading it."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        refuse_replay("it takes a batch from a DataLoader")
        with unrecorded():
            try:
                batch = next(self._batches)
            except BaseException:
                # A notebook keeps the traceback, which must not keep the workers.
                self = None  # type: ignore[assignment]
                raise
            if self._loader.pin_memory and not gpu.problem():
                batch = pinned(batch)
        if self._origins:
            mark_batch(batch, self._origins)
        return batch

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        fix = "write next(batches) for batches.next()" if name == "next" else ""
        raise error(AttributeError, f"a DataLoader's iterator has no attribute {name!r}", fix)


def _exclude(choice: str, **given: bool) -> None:
    if clashing := [name for name, is_given in given.items() if is_given]:
        raise error(ValueError, f"DataLoader: {choice} cannot be combined with {' or '.join(clashing)}")
