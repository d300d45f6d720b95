"""Makes batches from a dataset, in the loader's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nbdl.data.collate import default_collate
from nbdl.data.rows import gather_rows
from nbdl.data.sampler import batches_of
from nbdl.data.samples import add_evidence, described, name_sample, samples_at


class Fetcher(NamedTuple):
    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def at(self, index: Any) -> Any:
        """The batch at what a sampler gave."""
        if not self.batched:
            try:
                return self.collate(self.dataset[index])
            except Exception as failure:
                name_sample(failure, self.dataset, index)
                raise
        if self.collate is default_collate and (batch := gather_rows(self.dataset, index)) is not None:
            return batch
        samples = samples_at(self.dataset, index)
        try:
            return self.collate(samples)
        except Exception as failure:
            # A collate_fn of the user's may have dropped or sorted samples, so its positions say nothing.
            for position in vars(failure).pop("_positions", ()) if self.collate is default_collate else ():
                add_evidence(failure, f"sample {position} is {described(self.dataset, [*index][position])}")
            raise

    def describe(self, index: Any) -> list[str]:
        """The samples of the batch at `index`."""
        return [described(self.dataset, each) for each in (index if self.batched else [index])]

    def stream(self) -> Iterator[Any]:
        """One pass over an IterableDataset."""
        samples = iter(self.dataset)
        if self.batch_size is not None:
            samples = batches_of(samples, self.batch_size, self.drop_last)
        return map(self.collate, samples)
