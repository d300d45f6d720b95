"""`mx.random`: the functions of `nd.random`, and their seed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.mx import ndarray as nd
from nbdl.mx.base import explain_missing, integer_types


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Make the draws repeat. They are nbdl's, and so not the numbers that MXNet would draw."""
    if not isinstance(seed_state, integer_types):
        raise error(ValueError, f"seed: expected an int, got {type(seed_state).__name__}")
    core.manual_seed(int(seed_state))


__all__ = ["seed"]
_draws = vars(vars(nd)["random"])
__all__ += _draws["__all__"]
globals().update({name: _draws[name] for name in _draws["__all__"]})
explain_missing(__name__)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
