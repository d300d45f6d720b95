"""`mx.nd`: arrays, and every operator as a function of them."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from nbdl.mx import _fluent
from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.ndarray._files import load, load_frombuffer, save
from nbdl.mx.ndarray._making import (
    array,
    concatenate,
    empty,
    from_numpy,
    histogram,
    moveaxis,
    onehot_encode,
    waitall,
)
from nbdl.mx.ndarray.ndarray import NDArray
from nbdl.mx.ndarray.ndarray import apply as _apply
from nbdl.mx.ndarray.ndarray import binary as _binary
from nbdl.mx.operator import custom_of_arrays as Custom

__all__ = [
    "Custom", "NDArray", "array", "concatenate", "empty", "from_numpy", "histogram", "load",
    "load_frombuffer", "moveaxis", "onehot_encode", "save", "waitall",
]  # fmt: skip

_functions = _fluent.namespace(__name__, _apply, NDArray, _binary) | {"Custom": Custom}
globals().update(_functions)
__all__ += [_name for _name in _functions if _name[0] != "_" and _name != "Custom"]
NDArray.split_v2 = _functions["split_v2"]  # type: ignore[attr-defined]
NDArray.dot = _functions["dot"]  # type: ignore[attr-defined]


def _lazy(name: str) -> Any:
    """`F.np` and `F.npx`, inside `hybrid_forward`."""
    modules = {"np": "numpy", "npx": "numpy_extension"}
    return _import_module(f"nbdl.mx.{modules[name]}") if name in modules else None


_explain_missing(__name__, _lazy, contrib="contrib", sparse="sparse storage", image="image operators")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
