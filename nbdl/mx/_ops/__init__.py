"""MXNet's operators as functions of the runtime's tensors. `nd` and `sym` are both made from this table."""

from nbdl.mx._ops import (  # noqa: F401
    elementwise,
    heads,
    layers,
    making,
    picking,
    products,
    reductions,
    sequences,
    shapes,
    windows,
)
from nbdl.mx._ops.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator"]
