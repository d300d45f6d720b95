"""The record of one operator, read from its function's signature.

Positional parameters are its input arrays. Keyword-only ones are its attributes, in the order in which MXNet
takes them by position, and their annotations say how they are read.
"""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import over
from nbdl.mx._ops.attributes import Shape, reader_for
from nbdl.mx.base import MXNetError

F = TypeVar("F", bound=Callable[..., Any])
Attrs = Mapping[str, Any]

OPERATORS: dict[str, Operator] = {}
"""Under every name that MXNet has for each."""

HINTS = frozenset(
    [
        "cudnn_off",
        "cudnn_tune",
        "workspace",
        "num_args",
        "is_int",
        "ctx",
        "lr_mult",
        "wd_mult",
        "ctx_group",
        "force_mirroring",
        "mirror_stage",
    ]
)
"""Attributes that choose among ways to one result, or are read by others than the operator."""


class Operator:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        optional: Mapping[str, Callable[[Attrs], bool]] | None = None,
        aux: Sequence[str] = (),
        outputs: Callable[[Attrs], int | Sequence[str]] | None = None,
        fills: Callable[[Shape, Attrs], Mapping[str, Shape]] | None = None,
        same: bool = False,
        result: Callable[[Sequence[Shape], Attrs], Shape] | None = None,
    ) -> None:
        """`optional` says of an input whether the attributes call for it, and `aux` names those that are
        state. `outputs` counts or names the results. `fills` gives other inputs' shapes from the first's, and
        `same` says that inputs and result have one shape. `result` gives the result's shape for an operator
        that would draw or allocate in finding it."""
        self.name, self.function, self.optional, self.aux = name, function, optional or {}, aux
        self._outputs, self.fills, self.same, self.result = outputs, fills, same, result
        parameters = inspect.signature(function).parameters.values()
        self.inputs = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.open = any(each.kind is each.VAR_KEYWORD for each in parameters)
        attributes = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        self.readers = {each.name: reader_for(each.annotation) for each in attributes}
        self.defaults = {each.name: each.default for each in attributes if each.default is not each.empty}
        self.required = [each.name for each in attributes if each.default is each.empty]

    def declare(self, inputs: Sequence[str] = (), numbers: Mapping[str, float] | None = None) -> None:
        """Name what a function that serves a family of operators takes as `*args` or as `**kwargs`."""
        if inputs:
            self.inputs, self.variadic = list(inputs), False
        if numbers:
            self.readers = {**dict.fromkeys(numbers, reader_for("float")), **self.readers}
            self.defaults, self.open = {**numbers, **self.defaults}, False

    def read(self, given: Attrs) -> dict[str, Any]:
        """The attributes that were given, checked and as Python values."""
        attrs: dict[str, Any] = {}
        for key, value in given.items():
            reader = self.readers.get(key)
            if reader is None:
                if key not in HINTS and not key.startswith("__"):
                    attrs[key] = self._extra(key, value)
            elif value is not None or key in self.required:
                try:
                    attrs[key] = value if value is None and key == "end" else reader[0](value)
                except (TypeError, ValueError, LookupError, OverflowError):
                    message = f"{self.name}: expected {key} to be {reader[1]}, got {str(value)[:80]!r}"
                    raise error(MXNetError, message) from None
            elif key == "axis" and self.name in _FLATTENING:
                attrs[key] = None
        for key in self.required:
            if key not in attrs:
                raise error(MXNetError, f"{self.name} needs {key}, {self.readers[key][1]}", f"pass {key}=...")
        return attrs

    def _extra(self, key: str, value: Any) -> str:
        if self.open:
            return str(value)
        known = [*self.inputs, *self.readers]
        close = difflib.get_close_matches(key, known, 1)
        message = f"{self.name} has no argument {key[:80]!r}: it takes {', '.join(known)}"
        raise error(MXNetError, message, "".join(f"did you mean {each}?" for each in close))

    def sort(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """The inputs, of class `kind`, with None for any not given. Leaves all the attributes in `kwargs`."""
        if self.variadic and "data" in kwargs:
            args = (kwargs.pop("data"), *args)
        count, most = 0, len(args) if self.variadic else len(self.inputs)
        for value in args:
            if count == most or not (value is None or isinstance(value, kind)):
                break
            count += 1
        inputs = list(args[:count])
        if count < len(args):
            if not count and (self.inputs or self.variadic):
                raise self._not_an_input(kind, args[0])
            if self.variadic or len(args) - count > len(self.readers):
                raise self._not_an_input(kind, args[count])
            for key, value in zip(self.readers, args[count:], strict=False):
                if key in kwargs:
                    raise error(TypeError, f"{self.name} got two values for {key}")
                kwargs[key] = value
        for key in self.inputs[count:]:
            value = kwargs.pop(key, None)
            if value is not None and not isinstance(value, kind):
                raise self._not_an_input(kind, value)
            inputs.append(value)
        return inputs

    def _not_an_input(self, kind: type, value: Any) -> Exception:
        got = type(value).__name__
        fix = {
            "Symbol": "use mx.sym for symbols, or F in hybrid_forward",
            "NDArray": "use mx.nd for arrays, or F in hybrid_forward",
            "list": "write *arrays to pass a list of them" if self.variadic else "use mx.nd.array(...)",
            "ndarray": "convert it with mx.nd.array(...)",
        }.get(got, "give attributes by keyword" if self.variadic else "")
        return error(MXNetError, f"{self.name}: expected an input of type {kind.__name__}, got {got}", fix)

    def input_names(self, attrs: Attrs) -> list[str]:
        """Those that these attributes call for."""
        if not self.optional:
            return self.inputs
        whole = {**self.defaults, **attrs}
        return [name for name in self.inputs if name not in self.optional or self.optional[name](whole)]

    def aux_names(self, attrs: Attrs) -> Sequence[str]:
        return self.aux

    def output_names(self, attrs: Attrs) -> Sequence[str]:
        found = 1 if self._outputs is None else self._outputs({**self.defaults, **attrs})
        if not isinstance(found, int):
            return found
        return ["output"] if found == 1 else numbered(found)


def numbered(count: int) -> list[str]:
    if not 0 < count <= MOST_OUTPUTS:
        raise error(MXNetError, f"an operator can have 1 to {MOST_OUTPUTS} outputs, got {count}")
    return [f"output{i}" for i in range(count)]


MOST_OUTPUTS = 10_000
_FLATTENING = ("sort", "argsort", "topk")
"""For these `axis=None` is not the default, and means all elements."""


def op(name: str, *aliases: str, **facts: Any) -> Callable[[F], F]:
    """Enter a function in the table. `name` is the one in MXNet's files."""

    def enter(function: F) -> F:
        OPERATORS.update(dict.fromkeys((name, *aliases), Operator(name, function, **facts)))
        return function

    return enter


def constant(tensor: Tensor) -> Tensor:
    """Outside the graph as a detail of a formula, where `detach` would be taken for the user's own cut."""
    return over(tensor._data, tensor._storage)


def axis_of(tensor: Tensor, axis: int, extra: int = 0) -> int:
    rank = max(tensor.ndim + extra, 1)
    if not -rank <= axis < rank:
        shape = tuple(tensor.shape)
        raise error(
            MXNetError, f"axis {axis} is out of range for shape {shape}: expected {-rank} to {rank - 1}"
        )
    return axis % rank


def expect_shape(name: str, role: str, tensor: Tensor, shape: Shape, why: str, fix: str = "") -> None:
    if tensor._data.shape != shape:
        message = f"{name}: {why} needs {role} of shape {shape}, got {tensor._data.shape}"
        raise error(MXNetError, message, fix)
