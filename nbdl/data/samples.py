"""Fetching samples, and saying which one an error is about."""

from __future__ import annotations

import os
import reprlib
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from nbdl.base.account import account_of

_BY_POSITION = (
    "pandas takes [i] for a label, and a split or filtered table has gaps in those: use .iloc[i], or keep "
    "the table's to_numpy()"
)


def samples_at(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    if fetch_all := getattr(dataset, "__getitems__", None):
        return fetch_all(indices)
    samples = []
    for index in indices:
        try:
            samples.append(dataset[index])
        except Exception as failure:
            name_sample(failure, dataset, index)
            raise
    return samples


def described(dataset: Any, index: Any) -> str:
    """A sample as its user would look for it: a subset passes the question on, and a folder adds the file."""
    if hasattr(type(dataset), "_describe"):
        try:
            return dataset._describe(index)
        except Exception:
            pass  # The index may be what is wrong, or a subclass keeps its samples another way.
    return f"{type(dataset).__name__}[{index if hasattr(index, '__index__') else reprlib.repr(index)}]"


def name_sample(failure: Exception, dataset: Any, index: Any) -> None:
    if "_sample_is_named" not in vars(failure):
        vars(failure)["_sample_is_named"] = True
        sample, file = described(dataset, index), _image_being_read(failure)
        add_evidence(failure, f"while loading {sample}" + ("" if file in sample else f", from {file}"))
        if isinstance(failure, KeyError) and _is_label_lookup(failure):
            add_evidence(failure, f"fix: {_BY_POSITION}")


def _is_label_lookup(failure: KeyError) -> bool:
    """Whether pandas looked for a number among a table's labels."""
    *_, (frame, _) = traceback.walk_tb(failure.__traceback__)
    in_pandas = frame.f_globals.get("__name__", "").startswith("pandas.")
    return in_pandas and len(failure.args) == 1 and hasattr(failure.args[0], "__index__")


def add_evidence(failure: Exception, line: str) -> None:
    if (account := account_of(failure)) is not None:
        account.evidence.append(line)
        account.write_to(failure)
    else:
        failure.add_note(f"  {line}")
        vars(failure).setdefault("evidence", (line,))


def _image_being_read(failure: Exception) -> str:
    """Pillow reads pixels when they are first used, and its errors then leave out the file's name."""
    if (pillow := sys.modules.get("PIL.ImageFile")) is None:
        return ""
    for frame, _ in traceback.walk_tb(failure.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("PIL."):
            image: Any = frame.f_locals.get("self")
            if isinstance(image, pillow.ImageFile) and vars(image).get("filename"):
                return os.fsdecode(image.filename)
            if frame.f_code.co_name == "open" and frame.f_locals.get("filename"):
                return os.fsdecode(frame.f_locals["filename"])
    return ""
