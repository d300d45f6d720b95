"""The call that failed, with the past of each tensor in it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from nbdl.base import gpu
from nbdl.base.account import Account
from nbdl.base.context import Place, local
from nbdl.base.scopes import Scope
from nbdl.base.sites import RawSite, own_files, resolve
from nbdl.core.node import Node
from nbdl.core.origins import Origin
from nbdl.core.tensors import Tensor
from nbdl.core.values import Form, Value

MOST_FROM_GPU = 1 << 20
MOST_OPERANDS = 256
LONGEST_TRAIL = 24
_ENTERING = {
    "numpy": "made from NumPy at",
    "file": "loaded at",
    "dataset": "loaded at",
    "write": "last written at",
}


class Operand(NamedTuple):
    value: Value
    trail: list[Origin]
    """The ops that made it, the latest first."""
    array: np.ndarray | None
    """Its values, if they can be had without running anything."""
    tensor: Tensor | None = None
    """None for a recorded op, whose tensors may be gone."""

    @property
    def written_at(self) -> RawSite | None:
        return None if self.tensor is None else self.tensor._storage.written_at

    @property
    def is_parameter(self) -> bool:
        return self.tensor is not None and self.tensor.__class__.__name__ == "Parameter"


class Call(NamedTuple):
    operands: list[Operand]
    scope: Scope | None
    constructing: str = ""
    """The name of a class, if the call is of that."""

    @property
    def module(self) -> Any:
        """The innermost one that is running, if it is one of ours."""
        module = self.scope and self.scope[1]()
        return module if getattr(module, "_built_in", False) else None


def trace(account: Account, operand: Operand, name: str, is_cause: bool = False) -> None:
    """Add the lines that last wrote to an operand and that made it."""
    what, site, _ = operand.trail[0] if operand.trail else ("", None, None)
    made = _ENTERING.get(what, "made at" if is_cause else "comes from")
    at = account.at
    for label, raw in (("last written at", operand.written_at), (made, site)):
        place = resolve(raw)
        if place is None or any(place == site for _, site in (*account.causes, ("", at))):
            continue
        if is_cause:
            account.blame(f"{name} {label}", place)
        elif at is None or (place.filename, place.lineno) != (at.filename, at.lineno):
            account.mention(f"{name} {label}", place)


def current_call() -> Call:
    """The user's call into nbdl, or inside our own containers the call of the innermost layer."""
    tensors: list[Tensor] = []
    constructing = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and own_files[frame.f_code.co_filename]:
        names, varargs, keywords, variables = inspect.getargvalues(frame)
        given = [variables.get(name) for name in (*names, varargs, keywords) if name]
        tensors = list(islice(_tensors_in(given, 3), MOST_OPERANDS)) or tensors
        function, owner = frame.f_code.co_name, variables.get("self")
        constructing = type(owner).__name__ if function == "__init__" else ""
        if function == "__call__" and hasattr(type(owner), "named_modules"):
            break
        frame = frame.f_back
    operands = [
        Operand(each._data, _trail_of(each), _array_of(each._data), each) for each in dict.fromkeys(tensors)
    ]
    return Call(operands, local.context.scope, constructing)


def _tensors_in(given: Any, depth: int) -> Iterator[Tensor]:
    if isinstance(given, Tensor):
        if not isinstance(type(given)._data, property):  # as a lazy layer's are, until they have values
            yield given
    elif depth and isinstance(given, list | tuple | dict):
        for each in islice(given.values() if isinstance(given, dict) else given, MOST_OPERANDS):
            yield from _tensors_in(each, depth - 1)


def _array_of(value: Value, otherwise: Any = None) -> np.ndarray | None:
    array = getattr(value, "array", otherwise)
    if array.__class__ is gpu.ndarray and array.size <= MOST_FROM_GPU:
        return gpu.download(array)
    return array if isinstance(array, np.ndarray) else None


def _origin_of(value: Value) -> list[Origin]:
    origin = getattr(value, "origin", None)
    return [] if origin is None else [origin]


def _trail_of(tensor: Tensor) -> list[Origin]:
    node: Any = tensor._node
    if node is None:
        return _origin_of(tensor._data)
    trail: list[Origin] = []
    while node is not None and len(trail) < LONGEST_TRAIL:
        trail.append((node.form, node.site, node.scope))
        node = next((edge for edge in node.edges if edge.__class__ is Node), None)
    return trail


def recorded_call(
    forms: Sequence[Form],
    values: Sequence[Value],
    places: Sequence[Place],
    computed: Mapping[int, Any],
    at: int,
) -> Call:
    """The ops around the one `at` that one call recorded, and what went into them."""
    given, makers, start = [], {}, 0
    for position, form in enumerate(forms):
        given.append(values[start : (start := start + len(form.operands))])
        makers.update(dict.fromkeys(values[start : (start := start + len(form.results))], position))

    def trail(value: Value) -> list[Origin]:
        found: list[Origin] = []
        while value in makers and not _origin_of(value) and len(found) < LONGEST_TRAIL:
            found.append((forms[makers[value]], *places[makers[value]]))
            if not given[makers[value]]:
                return found
            value = given[makers[value]][0]
        return found + _origin_of(value)

    first = last = at
    while first > 0 and places[first - 1] == places[at]:
        first -= 1
    while last + 1 < len(forms) and places[last + 1] == places[at]:
        last += 1
    entering = dict.fromkeys(
        value
        for operands in given[first : last + 1]
        for value in operands
        if makers.get(value, -1) < first and (value.shape or _origin_of(value))
    )
    arrays = {value: computed.get(number) for number, value in enumerate(makers)}
    operands = [Operand(value, trail(value), _array_of(value, arrays.get(value))) for value in entering]
    return Call(operands[:MOST_OPERANDS], places[at][1])
