"""Batches of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core.deferred import unrecorded
from nbdl.mx import ndarray as nd
from nbdl.mx._modes import modes
from nbdl.mx.gluon.data.dataset import ArrayDataset
from nbdl.mx.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from nbdl.mx.ndarray._making import made_from

__all__ = ["DataLoader", "default_batchify_fn"]


def _as_array(batch: Any) -> Any:
    if isinstance(batch, nd.NDArray):
        return batch.as_np_ndarray() if modes.array_class and not batch._has_0d else batch
    batch = np.asarray(batch)
    return made_from(modes.array_class or nd.NDArray, batch, None, batch.dtype)


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples, each part of a tuple by itself. They keep their dtype."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(part) for part in zip(*data, strict=True)]
    return _as_array(nd.stack(*data) if isinstance(data[0], nd.NDArray) else data)


default_mp_batchify_fn = default_batchify_fn


class DataLoader:
    """It reads in the calling process. `num_workers` and the settings after it change no batch."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: int = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None or (shuffle and sampler is not None):
                raise error(
                    ValueError, "DataLoader needs a batch_size, and takes either shuffle or a sampler"
                )
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or (batch_size, sampler, last_batch) != (None, None, None):
            raise error(
                ValueError, "with a batch_sampler, leave out batch_size, shuffle, sampler and last_batch"
            )
        self._dataset, self._batch_sampler, self._batchify_fn = dataset, batch_sampler, batchify_fn

    def _fetch(self, indices: Sequence[int]) -> Any:
        dataset = self._dataset
        plain = self._batchify_fn is None and type(dataset) is ArrayDataset
        if plain and all(isinstance(each, nd.NDArray | np.ndarray) for each in dataset._data):
            rows = np.asarray(indices)
            parts = [_as_array(each[rows]) for each in dataset._data]
            return parts if len(parts) > 1 else parts[0]
        return (self._batchify_fn or default_batchify_fn)([dataset[i] for i in indices])

    def __iter__(self) -> Iterator[Any]:
        for indices in self._batch_sampler:
            with unrecorded():
                batch = self._fetch(indices)
            yield batch

    def __len__(self) -> int:
        return len(self._batch_sampler)
