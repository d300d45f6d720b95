"""Telling a batch where its numbers come from, so that an error about them can point into the dataset."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base.sites import RawSite, here, own_files
from nbdl.core import Tensor
from nbdl.core.origins import Origin, returns_of
from nbdl.data.dataset import Subset, TensorDataset


def origins_of(dataset: Any, in_workers: bool, loader_made: RawSite | None) -> list[Origin | None]:
    """One for each tensor of a batch, of which the last serves for the rest. Empty if there is no need."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if type(dataset) is TensorDataset:
        return [getattr(each._data, "origin", None) for each in dataset.tensors] if in_workers else []
    sites = returns_of(getattr(type(dataset), "__getitem__", None))
    if not sites and isinstance(dataset, list | tuple | np.ndarray):
        return [("dataset", loader_made, None)]
    return [("dataset", site, None) for site in sites[:1] if not own_files[site[0].co_filename]]


def mark_batch(batch: Any, origins: list[Origin | None]) -> None:
    """Mark the tensors that know of nothing earlier than the line that took the batch."""
    taken = here()
    parts = (
        batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list | tuple) else [batch]
    )
    for position, part in enumerate(parts):
        if isinstance(part, Tensor):
            known = getattr(part._data, "origin", None)
            if known is None or known[1] == taken:
                part._data.origin = origins[min(position, len(origins) - 1)]
