"""Tables and columns of other libraries as arrays of numbers. None of those libraries is imported."""

from __future__ import annotations

import decimal
import numbers
import reprlib
from typing import Any

import numpy as np

from nbdl.base.errors import error

_MISSING = ("NoneType", "NAType")
_DATES = ("date", "datetime", "Timestamp", "NaTType", "Period", "datetime64")
_DURATIONS = ("timedelta", "Timedelta", "timedelta64")


def is_pandas(value: Any) -> bool:
    return hasattr(type(value), "__pandas_priority__") and type(value).__module__.startswith("pandas")


def numbers_of(data: Any, wanted: np.dtype | None = None) -> np.ndarray:
    """For a frame, a series or an array. A missing value becomes NaN, if the dtype `wanted` has that."""
    array = np.asarray(data)
    if array.dtype.kind in "OUSMm":
        if array.ndim == 2 and is_pandas(data):
            columns = [numbers_of(column, wanted) for _, column in data.items()]
            return np.stack(columns, 1) if columns else array.astype(np.float64)
        array = _from_objects(array, data)
    elif not is_pandas(data):
        return array
    if wanted is not None and wanted.kind in "iub" and array.dtype.kind == "f" and np.isnan(array).any():
        place = _place(data, array.shape, int(np.isnan(array).argmax()))
        message = f"tensor: {place} has missing values, which {wanted} cannot hold"
        raise error(ValueError, message, "fill them with .fillna(...), or drop their rows")
    return array


def _from_objects(array: np.ndarray, data: Any) -> np.ndarray:
    """A table whose columns differ in type gives Python objects, even if all are numbers."""
    flat = array.ravel()
    kinds = set(map(type, flat))
    if kinds and all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        try:
            return numbers_of(np.array(array.tolist()))
        except ValueError:
            message = "tensor: the nested lists differ in length or depth"
            raise error(ValueError, message, "pad them to one length") from None
    gaps = {kind for kind in kinds if kind.__name__ in _MISSING}
    if strays := {kind for kind in kinds - gaps if not _is_number(kind)}:
        position = next(i for i, each in enumerate(flat) if type(each) in strays)
        raise _no_number(flat[position], _place(data, array.shape, position))
    if gaps:
        return np.array([np.nan if type(each) in gaps else each for each in flat], float).reshape(array.shape)
    whole = kinds and all(issubclass(kind, numbers.Integral | np.bool_) for kind in kinds)
    return array.astype(np.float64 if not whole else bool if kinds <= {bool, np.bool_} else np.int64)


def _is_number(kind: type) -> bool:
    return issubclass(kind, numbers.Real | np.bool_ | decimal.Decimal) and kind is not np.timedelta64


def _place(data: Any, shape: tuple[int, ...], position: int) -> str:
    if len(shape) == 2:
        column = position % shape[1]
        return f"column {data.columns[column]!r}" if is_pandas(data) else f"column {column}"
    name = getattr(data, "name", None)
    return f"column {name!r}" if isinstance(name, str) else "the data"


def _no_number(value: Any, place: str) -> Exception:
    shown, kind = reprlib.repr(value), type(value).__name__
    fix = "convert it to numbers, or leave it out"
    if isinstance(value, str):
        shown = f"the text {reprlib.repr(str(value))}"
        fix = "number its categories with .astype('category').cat.codes, or parse it with pd.to_numeric"
    elif kind in _DATES:
        shown, fix = f"the date {value}", "take numbers from it, such as .dt.month or the days since a start"
    elif kind in _DURATIONS:
        shown, fix = f"the duration {value}", "take a number from it, such as .dt.days"
    return error(TypeError, f"tensor: expected numbers, but {place} holds {shown}", fix)
