"""Turns a list of samples into one batch."""

from __future__ import annotations

import copy
import datetime
import os
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.columns import is_pandas
from nbdl.core.origins import taken_from
from nbdl.core.tensors import wrap

_NUMERIC_KINDS = "biufc"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension, inside any tuples, lists and mappings.

    Plain tuples become lists, Python floats become float64, and strings stay as they are.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        layout = first._data.layout
        if all(isinstance(s, Tensor) and s._data.layout is layout for s in batch):
            plain = first.is_cpu and not any(s.requires_grad for s in batch)
        else:
            shapes = [tuple(s.shape) if isinstance(s, Tensor) else type(s).__name__ for s in batch]
            _check_alike("shape", shapes)
            plain = not any(s.requires_grad or s.is_cuda or s.dtype is not first.dtype for s in batch)
        if plain and local.context.recorder is None:
            # With nothing to differentiate, promote or record, NumPy alone is quicker than the op.
            return taken_from(first, wrap(np.array([sample._values() for sample in batch], order="C")))
        return core.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic):
        if first.dtype.kind not in _NUMERIC_KINDS:
            message = f"cannot make a batch of arrays of dtype {first.dtype}; expected numbers"
            raise error(
                TypeError, message, "take only columns of numbers, and convert them with .astype('float32')"
            )
        arrays = [np.asarray(sample) for sample in batch]
        _check_alike("shape", [array.shape for array in arrays])
        if any(array.dtype != first.dtype for array in arrays):
            # NumPy promotes differently: int64 with float32 would give float64.
            return core.stack([core.tensor(array) for array in arrays])
        return core.tensor(np.array(arrays))
    if isinstance(first, float):
        return core.tensor(batch, dtype=core.float64)
    if isinstance(first, int):
        return core.tensor(batch)
    if isinstance(first, Mapping):
        return _like_mapping(
            first, {key: default_collate([sample[key] for sample in batch]) for key in first}
        )
    if isinstance(first, Sequence):
        _check_alike("length", [len(sample) for sample in batch])
        return _like_sequence(first, [default_collate(column) for column in zip(*batch, strict=True)])
    kind = type(first)
    message = f"cannot make a batch of {kind.__name__}; expected tensors, arrays, numbers, mappings or lists"
    is_image = kind.__module__.startswith("PIL.")
    fix = "give the dataset transform=ToTensor()" if is_image else "pass a collate_fn"
    if first is None:
        fix = "have the dataset's __getitem__, and each transform, return its result"
    elif is_pandas(first):
        fix = "return its numbers from the dataset, as in row.to_numpy('float32')"
    elif isinstance(first, datetime.date):
        fix = "return a number or text for it, such as its timestamp()"
    elif isinstance(first, os.PathLike):
        fix = "return str(path) from the dataset"
    raise error(TypeError, message, fix)


def default_convert(data: Any) -> Any:
    """Turn the NumPy values inside one sample into tensors. A loader with `batch_size=None` uses it."""
    if isinstance(data, np.ndarray | np.generic):
        return core.as_tensor(np.asarray(data)) if data.dtype.kind in _NUMERIC_KINDS else data
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data


def _check_alike(what: str, values: list[Any]) -> None:
    for position, value in enumerate(values):
        if value != values[0]:
            message = (
                f"expected samples of equal {what} in a batch, got {values[0]} in sample 0 "
                f"and {value} in sample {position}"
            )
            failure = error(RuntimeError, message, _how_to_match(values[0], value))
            vars(failure)["_positions"] = 0, position  # The fetcher knows which samples these are.
            raise failure


def _how_to_match(one: Any, other: Any) -> str:
    general = "pad or resize them in the dataset, or pass a collate_fn"
    if not all(isinstance(each, tuple) and len(each) == 3 and each[0] <= 4 for each in (one, other)):
        return general
    if one[0] != other[0]:
        return "if these are grey, colour and RGBA images, open each as Image.open(path).convert('RGB')"
    if min(one[1:]) == min(other[1:]):
        return (
            f"Resize(n) keeps an image's proportions: use Resize((n, n)) or add CenterCrop(n); or {general}"
        )
    return f"start the transforms with Resize((height, width)); or {general}"


def _like_mapping(model: Any, entries: dict[Any, Any]) -> Any:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(entries)
        # A copy keeps what a subclass holds besides its entries.
        result = copy.copy(model)
        result.update(entries)
    except TypeError:
        return entries
    return result


def _like_sequence(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        return type(model)(items)
    except TypeError:
        return items


def pinned(batch: Any) -> Any:
    """With its tensors in page-locked memory. A class of the user's takes part by having `pin_memory`."""
    if isinstance(batch, Tensor):
        return batch if batch.is_cuda else taken_from(batch, batch.pin_memory())
    if isinstance(batch, dict):
        twin = copy.copy(batch)
        twin.update({key: pinned(value) for key, value in batch.items()})
        return twin
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return batch._make(map(pinned, batch))  # type: ignore[attr-defined]
    if type(batch) in (list, tuple):
        return type(batch)(map(pinned, batch))
    return batch.pin_memory() if hasattr(batch, "pin_memory") else batch
