"""Linear algebra on batches of real matrices, under PyTorch's names."""

from nbdl.core import matmul
from nbdl.core.linalg.decompositions import cholesky, cholesky_ex, eigh, eigvalsh, qr, svd, svdvals
from nbdl.core.linalg.elimination import lu, lu_factor
from nbdl.core.linalg.functions import (
    cross,
    det,
    diagonal,
    matrix_exp,
    matrix_power,
    multi_dot,
    slogdet,
    vecdot,
)
from nbdl.core.linalg.norms import cond, matrix_norm, norm, vector_norm
from nbdl.core.linalg.solving import inv, lstsq, matrix_rank, pinv, solve, solve_triangular
from nbdl.ops.lapack import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "vecdot",
    "vector_norm",
]
