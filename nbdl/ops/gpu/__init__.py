"""The op table's kernels on CuPy. Importing this needs a GPU: `nbdl.base.gpu` says whether there is one.

Only primitives have kernels here. A composite runs its body on them, as do gradient formulas and optimizers.
"""

from nbdl.ops.gpu import arithmetic, linalg, measures, moves, noise, ordering, products  # noqa: F401  (they fill the table)
from nbdl.ops.gpu.backend import OnGpu, backward, run

__all__ = ["OnGpu", "backward", "measures", "moves", "noise", "run"]
