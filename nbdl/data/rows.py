"""Fetches a batch of a TensorDataset with one indexing op a tensor.

Sample by sample, a batch would take many times as long as a small model's training step.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.context import local
from nbdl.core import Tensor
from nbdl.core.origins import taken_from
from nbdl.core.tensors import wrap
from nbdl.data.dataset import Subset, TensorDataset


def gather_rows(dataset: Any, indices: Any) -> list[Tensor] | None:
    """What collating the samples at `indices` would give, or None where that takes the general way."""
    subsets = []
    while _reads_like(dataset, Subset):
        subsets.append(dataset)
        dataset = dataset.dataset
    if not _reads_like(dataset, TensorDataset):
        return None
    rows = _integers(indices)
    for subset in subsets:
        if rows is None:
            break
        if isinstance(subset.indices, np.ndarray | Tensor):
            given = subset.indices
            rows = _integers((given._values() if isinstance(given, Tensor) else given)[rows])
        else:
            rows = _integers([subset.indices[row] for row in rows.tolist()])
    return None if rows is None else [_take(tensor, rows) for tensor in dataset.tensors]


def _take(tensor: Tensor, rows: np.ndarray) -> Tensor:
    # With nothing to differentiate or record, NumPy alone does this in a tenth of the op's time.
    if not tensor.requires_grad and tensor.is_cpu and local.context.recorder is None:
        try:
            return taken_from(tensor, wrap(np.ascontiguousarray(tensor._values()[rows])))
        except IndexError:
            pass  # The op below raises it with the user's line.
    return tensor[core.tensor(rows, device=tensor.device)]


def _reads_like(dataset: Any, kind: Any) -> bool:
    """A subclass counts, unless it fetches samples its own way."""
    own = type(dataset)
    return (
        isinstance(dataset, kind)
        and own.__getitem__ is kind.__getitem__
        and getattr(own, "__getitems__", None) is getattr(kind, "__getitems__", None)
    )


def _integers(indices: Any) -> np.ndarray | None:
    try:
        rows = np.array(indices)
    except ValueError:
        return None
    return rows.astype(np.int64, copy=False) if rows.ndim == 1 and rows.dtype.kind == "i" else None
