"""Operators' attributes, which come as Python values or as the strings that symbols keep them in.

Strings are matched against a small grammar. Nothing is evaluated.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.mx.base import TYPE_FLAGS

Shape = tuple[Any, ...]
DType = str
Reader = Callable[[Any], Any]

LONGEST = 4096
_WRAPPED = re.compile(r"(?:np|numpy)\.\w+\(([-+.\w]+)\)")
"""How NumPy 2 prints a number that is inside a tuple."""
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def read_int(value: Any) -> int:
    if value.__class__ is int:
        return value
    if isinstance(value, str):
        return int(value.strip().removesuffix("L"))
    return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)


def read_number(value: Any) -> int | float:
    """An int stays one, so that arithmetic on int64 loses nothing."""
    if isinstance(value, int | np.integer | np.bool_):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d{1,18}", value):
        return int(value)
    return float(value)


def read_bool(value: Any) -> bool:
    return _TRUTHS[value.strip().lower()] if isinstance(value, str) else bool(value)


def read_shape(value: Any) -> Shape:
    if isinstance(value, str):
        if len(value) > LONGEST:
            raise ValueError(value)
        text = _WRAPPED.sub(r"\1", value).strip()
        text = (text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text).strip().removesuffix(",")
        return tuple(None if each.strip() == "None" else read_int(each) for each in text.split(",") if text)
    if isinstance(value, int | np.integer):
        return (int(value),)
    return tuple([each if each.__class__ is int or each is None else read_int(each) for each in value])


def read_dtype(value: Any) -> str:
    name = value if isinstance(value, str) else np.dtype(value).name
    return TYPE_FLAGS[TYPE_FLAGS.index(name)]


_READERS: dict[str, tuple[Reader, str]] = {
    "int": (read_int, "a whole number"),
    "float": (read_number, "a number"),
    "bool": (read_bool, "True or False"),
    "Shape": (read_shape, "whole numbers such as (2, 3)"),
    "DType": (read_dtype, f"one of {', '.join(TYPE_FLAGS)}"),
    "str": (str, "a string"),
}


def reader_for(annotation: str) -> tuple[Reader, str]:
    """What reads an attribute with this annotation, and in words what it takes."""
    kind = annotation.removesuffix(" | None")
    if kind.startswith("Literal"):
        choices = re.findall(r"['\"](\w+)['\"]", kind)
        read: Reader = dict(zip(choices, choices, strict=True)).__getitem__
        expected = f"one of {', '.join(map(repr, choices))}"
    else:
        read, expected = _READERS[kind]
    if kind == annotation:
        return read, expected
    return (lambda value: None if isinstance(value, str) and value == "None" else read(value)), expected


def written(value: Any) -> str:
    """An attribute as MXNet writes it in a symbol."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, tuple | list | np.ndarray):
        items = [each.item() if isinstance(each, np.generic) else each for each in value]
        return str(items if isinstance(value, list) else tuple(items))
    return str(value)
