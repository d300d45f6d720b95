"""PyTorch's `_foreach_` functions, with which programs update a moving average of a model's weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core.tensors import Tensor

_METHODS = """abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg pow
    reciprocal sign sqrt sub"""
NAMES = frozenset(
    f"_foreach_{name}"
    for name in ("copy_", "zero_", "norm", *(x + end for x in _METHODS.split() for end in ("", "_")))
)
_SAME = {"maximum": "clamp_min", "minimum": "clamp_max", "maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def for_each(name: str) -> Callable[..., Any]:
    """A tensor's method, for every tensor of a list. An argument that is a list has an item for each."""
    method = name.removeprefix("_foreach_")
    method = _SAME.get(method, method)

    def function(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensors, list | tuple):
            message = f"{name}: expected a list of tensors, got {type(tensors).__name__}"
            raise error(TypeError, message, "write list(model.parameters())")
        if method.startswith("addc") and len(args) == 3:
            kwargs["value"], args = args[-1], args[:-1]
        if method == "norm" and "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")
        columns = [
            x if isinstance(x, list | tuple) else [x] * len(tensors) for x in (*args, *kwargs.values())
        ]
        if not tensors or any(len(each) != len(tensors) for each in columns):
            lengths = [len(each) for each in (tensors, *columns)]
            raise error(RuntimeError, f"{name}: expected lists of one length, above 0, got {lengths}")
        results = tuple(
            getattr(tensor, method)(*row[: len(args)], **dict(zip(kwargs, row[len(args) :], strict=True)))
            for tensor, *row in zip(tensors, *columns, strict=True)
        )
        return tensors if method.endswith("_") else results

    function.__name__ = function.__qualname__ = name
    return function
