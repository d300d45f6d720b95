"""`cupy.linalg`. Results are column-major, and vectors have other signs than LAPACK's, as cuSOLVER's may."""

import contextlib

import numpy as np

from tests.gpu.standin.arrays import made, read
from tests.gpu.standin.machine import machine

__all__ = ["cholesky", "det", "eigh", "eigvalsh", "inv", "qr", "slogdet", "solve", "svd"]

_raising = []


@contextlib.contextmanager
def errstate(*, linalg=None):
    assert linalg == "raise"
    _raising.append(None)
    try:
        yield
    finally:
        _raising.pop()


def _solved(function, *arrays):
    assert all(each.size and each.dtype.char in "fd" and each.ndim >= 2 for each in arrays)
    assert all(each.shape[:-1] == arrays[0].shape[:-1] for each in arrays), "CuPy does not broadcast them"
    assert _raising, "CuPy would return junk for a matrix that it fails on"
    machine.wait()
    with np.errstate(all="ignore"):
        found = function(*map(read, arrays))
    results = [
        made(each.swapaxes(-1, -2)).swapaxes(-1, -2) if np.ndim(each) > 1 else made(each)
        for each in (found if isinstance(found, tuple) else [found])
    ]
    return tuple(results) if isinstance(found, tuple) else results[0]


def inv(a):
    return _solved(np.linalg.inv, a)


def solve(a, b):
    return _solved(np.linalg.solve, a, b)


def solve_triangular(a, b, *, lower=False):
    def substitute(a, b):
        x, size = np.zeros_like(b), a.shape[-1]
        for i in range(size) if lower else reversed(range(size)):
            known = slice(i) if lower else slice(i + 1, None)
            rest = b[..., i, :] - (a[..., i, known, None] * x[..., known, :]).sum(-2)
            x[..., i, :] = rest / a[..., i, i, None]
        return x

    return _solved(substitute, a, b)


def cholesky(a):
    return _solved(np.linalg.cholesky, a)


def det(a):
    return _solved(np.linalg.det, a)


def slogdet(a):
    return _solved(np.linalg.slogdet, a)


def qr(a, mode="reduced"):
    return _solved(lambda a: np.linalg.qr(a, mode), a)


def svd(a, full_matrices=True, compute_uv=True):
    def factors(a):
        u, s, vh = np.linalg.svd(a, full_matrices)
        return (-u, s, -vh) if compute_uv else s

    return _solved(factors, a)


def eigh(a):
    return _solved(lambda a: ((found := np.linalg.eigh(a))[0], -found[1]), a)


def eigvalsh(a):
    return _solved(np.linalg.eigvalsh, a)
