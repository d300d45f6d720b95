"""The functions of `nd` that are not operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl import core, cuda
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.mx._engine import engine
from nbdl.mx.base import dtype_of, expect_dense
from nbdl.mx.context import Context, chosen, placed
from nbdl.mx.ndarray._calls import call, deliver, holding
from nbdl.mx.ndarray.ndarray import NDArray, apply


def made_from(kind: type, source: Any, ctx: Context | None, dtype: Any) -> Any:
    ctx = chosen(ctx)
    if isinstance(source, NDArray):
        # `empty` starts on a cache line, which the kernels that read a parameter are faster for.
        values = engine.ready(source).detach()
        tensor = values.new_empty(values.shape, dtype=dtype_of(dtype or source.dtype)).copy_(values)
    else:
        wanted = dtype_of(dtype)
        try:
            tensor = core.tensor(np.asarray(source, dtype=wanted._numpy))
        except (TypeError, ValueError) as failure:
            raise error(TypeError, f"array: expected numbers in a regular shape: {failure}") from None
    return holding(kind, placed(tensor, ctx), ctx)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy. It is float32 unless `dtype` is given or the source is an NDArray."""
    return made_from(NDArray, source_array, ctx, dtype)


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> Any:
    dtype_of(ndarray.dtype)
    tensor = core.from_numpy(np.ascontiguousarray(ndarray)) if zero_copy else core.tensor(ndarray)
    return holding(NDArray, tensor, Context("cpu"))


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    expect_dense(stype)
    return apply("_zeros", (), {"shape": shape, "ctx": ctx, "dtype": dtype})


def concatenate(arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> Any:
    return (
        arrays[0] if len(arrays) == 1 and not always_copy else apply("Concat", tuple(arrays), {"dim": axis})
    )


def moveaxis(tensor: Any, source: Any, destination: Any) -> Any:
    axes = [tuple(np.atleast_1d(each).tolist()) for each in (source, destination)]
    return call(lambda each: each.movedim(*axes), [tensor], name="moveaxis")


def onehot_encode(indices: Any, out: Any) -> Any:
    return deliver(indices.one_hot(out.shape[1]), out)


def histogram(a: Any, bins: Any = 10, range: Any = None) -> list[Any]:
    edges = np.asarray(bins) if isinstance(bins, NDArray) else bins
    counts, edges = np.histogram(a.asnumpy(), edges, range)
    return [array(counts, a.context, "int64"), array(edges, a.context, a.dtype)]


def waitall() -> None:
    """Finish whatever has been asked for."""
    engine.settle()
    if (recorder := local.context.recorder) is not None:
        recorder.flush()
    if cuda.is_available():
        cuda.synchronize()
