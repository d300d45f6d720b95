"""`mx.sym`: symbols, and every operator as a function of them."""

from typing import TYPE_CHECKING, Any

from nbdl.mx import _fluent
from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.symbol.symbol import Group, Symbol, Variable, load, load_json, var
from nbdl.mx.symbol.symbol import apply as _apply
from nbdl.mx.symbol.symbol import binary as _binary

__all__ = ["Group", "Symbol", "Variable", "load", "load_json", "var"]

_functions = _fluent.namespace(__name__, _apply, Symbol, _binary)
_functions["pow"] = _functions["power"]
globals().update(_functions)
__all__ += [_name for _name in _functions if _name[0] != "_"]

_explain_missing(
    __name__,
    contrib="contrib",
    sparse="sparse storage",
    image="image operators",
    np="exporting blocks that use F.np",
    npx="exporting blocks that use F.npx",
)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
