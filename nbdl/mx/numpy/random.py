"""`np.random`. A result with no `size` has the shape of the settings."""

from __future__ import annotations

from typing import Any

import numpy as onp

from nbdl import core
from nbdl.mx import ndarray as nd
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx.base import explain_missing
from nbdl.mx.numpy._array import array
from nbdl.mx.random import seed

__all__ = ["choice", "multinomial", "normal", "rand", "randint", "randn", "seed", "shuffle", "uniform"]


def _shape(size: Any, *settings: Any) -> tuple[int, ...]:
    shapes = [getattr(each, "shape", ()) for each in settings]
    return onp.broadcast_shapes(*shapes) if size is None else read_shape(size)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    return nd.random.uniform(0, 1, _shape(size, low, high), dtype, ctx).as_np_ndarray() * (high - low) + low


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    return nd.random.normal(0, 1, _shape(size, loc, scale), dtype, ctx).as_np_ndarray() * scale + loc


def rand(*size: int, **kwargs: Any) -> Any:
    return uniform(size=size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Any:
    return normal(size=size, **kwargs)


def randint(
    low: int, high: int | None = None, size: Any = None, dtype: Any = "int64", ctx: Any = None
) -> Any:
    bounds = (0, low) if high is None else (low, high)
    return nd.random.randint(*bounds, _shape(size), dtype, ctx).as_np_ndarray()


def _drawn(chances: Any, shape: tuple[int, ...], replace: bool) -> onp.ndarray:
    weights = core.tensor(onp.asarray(chances, float))
    return core.multinomial(weights, int(onp.prod(shape)), replace).numpy().reshape(shape)


def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: Any = None) -> Any:
    pool = onp.arange(a) if isinstance(a, int) else onp.asarray(a)
    return array(
        pool[_drawn(onp.ones(len(pool)) if p is None else p, _shape(size), replace)], pool.dtype, ctx
    )


def multinomial(n: int, pvals: Any, size: Any = None) -> Any:
    """How often each class came in `n` draws."""
    return array(
        (_drawn(pvals, (*_shape(size), n), True)[..., None] == onp.arange(len(pvals))).sum(-2), "int64"
    )


def shuffle(x: Any) -> None:
    x[:] = nd.random.shuffle(x)


explain_missing(__name__)
