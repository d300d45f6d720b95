"""Sums, extremes and orderings. Positions come as float32 unless a dtype is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.attributes import DType, Shape
from nbdl.mx._ops.elementwise import like
from nbdl.mx._ops.table import axis_of, constant, numbered, op
from nbdl.mx.base import MXNetError, dtype_of

Reduce = Callable[[Tensor, Shape, bool], Tensor]


def axes_of(data: Tensor, axis: Shape | None, exclude: bool = False) -> Shape:
    if not axis:
        return tuple(range(data.ndim))
    named = tuple([axis_of(data, each) for each in axis])
    return tuple([i for i in range(data.ndim) if i not in named]) if exclude else named


def _product(x: Tensor, axes: Shape, keep: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep)
    return x


def _extreme(find: Reduce) -> Reduce:
    def extreme(x: Tensor, axes: Shape, keep: bool) -> Tensor:
        if not (x.requires_grad and core.is_grad_enabled()):
            return find(x, axes, keep)
        # The runtime shares the gradient among ties, and MXNet gives each the whole of it.
        top = find(x, axes, True)
        fixed = constant(top)
        ties = (constant(x) == fixed).sum(axes, True)
        top = core.where(fixed.isfinite(), fixed + (top - fixed) * ties, top)
        return top if keep else top.squeeze(axes)

    return extreme


REDUCTIONS: dict[str, Reduce] = {
    "sum": core.sum,
    "mean": lambda x, axes, keep: (x if x.is_floating_point() else x.double()).mean(axes, keep),
    "prod": _product,
    "nansum": lambda x, axes, keep: core.where(x.isnan(), 0, x).sum(axes, keep),
    "nanprod": lambda x, axes, keep: _product(core.where(x.isnan(), 1, x), axes, keep),
    "max": _extreme(core.amax),
    "min": _extreme(core.amin),
}


def _add_reduction(name: str, function: Reduce) -> None:
    @op(name, *[f"{name}_axis"] * (name in ("sum", "max", "min")))
    def reduction(
        data: Tensor, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        axes = axes_of(data, axis, exclude)
        return like(function(data, axes, keepdims), data) if axes else data


for _name, _function in REDUCTIONS.items():
    _add_reduction(_name, _function)


@op("norm")
def norm(
    data: Tensor,
    *,
    ord: int = 2,
    axis: Shape | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    if ord not in (1, 2):
        raise error(MXNetError, f"norm: expected an ord of 1 or 2, got {ord}")
    result = core.norm(data if data.is_floating_point() else data.float(), ord, axes_of(data, axis), keepdims)
    return result if out_dtype is None else result.to(dtype_of(out_dtype))


@op("moments", outputs=lambda _: 2)
def moments(data: Tensor, *, axes: Shape | None = None, keepdims: bool = False) -> list[Tensor]:
    dims = axes_of(data, axes)
    return [data.mean(dims, keepdims), data.var(dims, correction=0, keepdim=keepdims)]


@op("argmax")
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return like(data.argmax(axis, keepdims), data)


@op("argmin")
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return like(data.argmin(axis, keepdims), data)


@op("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    return like(data.argmax(1), data)


@op("_np_cumsum", "cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    a = a if dtype is None else a.to(dtype_of(dtype))
    return like(a.reshape(-1).cumsum(0) if axis is None else a.cumsum(axis), a)


def _sorted(data: Tensor, axis: int | None, ascending: bool) -> Any:
    data = data.reshape(-1) if axis is None else data
    return data.sort(dim=axis or 0, descending=not ascending, stable=True)


@op("sort", outputs=lambda _: numbered(1))
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    return _sorted(data, axis, is_ascend)[0]


@op("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = "float32"
) -> Tensor:
    return _sorted(data, axis, is_ascend)[1].to(dtype_of(dtype))


@op("topk", outputs=lambda attrs: {"both": 2, "value": numbered(1)}.get(attrs["ret_typ"], 1))
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DType = "float32",
) -> Any:
    values, places = _sorted(data, axis, is_ascend)
    axis, whole = axis or 0, values.shape
    if k > whole[axis]:
        raise error(MXNetError, f"topk: k={k} is more than the {whole[axis]} elements along the axis")
    if k > 0:
        values, places = values.narrow(axis, 0, k), places.narrow(axis, 0, k)
    if ret_typ == "mask":
        return data.new_zeros(whole).scatter(axis, places, 1).reshape(data.shape)
    places = places.to(dtype_of(dtype))
    return {"indices": places, "value": values, "both": [values, places]}[ret_typ]
