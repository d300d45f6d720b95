"""`np.linalg`."""

from nbdl import linalg as _linalg
from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.numpy._array import lifted as _lifted

__all__ = ["cholesky", "det", "inv", "norm", "slogdet", "solve"]

norm = _lifted("norm", lambda x, ord=None, axis=None, keepdims=False: _linalg.norm(x, ord, axis, keepdims))
cholesky, det, inv, slogdet, solve = (
    _lifted(name, getattr(_linalg, name)) for name in ("cholesky", "det", "inv", "slogdet", "solve")
)

_explain_missing(__name__)
