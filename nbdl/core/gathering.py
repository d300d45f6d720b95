"""Reading and writing the elements that an index or a mask names: `gather`, `scatter` and their kin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error, unsupported
from nbdl.core.arguments import expect_one_of, keywords, of_tensor, of_tensor_
from nbdl.core.arithmetic import fill_value, where
from nbdl.core.creation import arange
from nbdl.core.dispatch import apply, scalar
from nbdl.core.indexing import checked
from nbdl.core.promotion import Operand, expect_kind, expect_same_dtype
from nbdl.core.shapes import broadcast_tensors, cat
from nbdl.core.tensors import Tensor, axis, expect_tensor, method
from nbdl.ops import elementwise, move, reduce
from nbdl.ops.spec import broadcast

__all__ = [
    "gather", "index_add", "index_copy", "index_fill", "index_reduce", "index_select", "masked_scatter",
    "masked_select", "put", "scatter", "scatter_add", "scatter_reduce", "take", "take_along_dim",
]  # fmt: skip


def _at_least_1d(name: str, input: Tensor) -> Tensor:
    return input if expect_tensor(name, input).ndim else input.reshape(1)


def _combined(base: Tensor, values: Tensor, places: Sequence[Tensor], how: str, with_base: bool) -> Tensor:
    """`base` with the values that meet at each place reduced into it."""
    start = base
    if not with_base:
        op = {"prod": reduce.prod, "amax": reduce.amax, "amin": reduce.amin}.get(how, reduce.sum_)
        neutral = scalar(reduce.identity(op, base._data.dtype), base._data.dtype)
        start = apply(move.index_put, (base, neutral, *places), (False,))
    if how not in ("sum", "mean"):
        return apply(move.index_fold, (start, values, *places), (how,))
    total = apply(move.index_put, (start, values, *places), (True,))
    if how == "sum":
        return total
    counts = places[0].new_full(base.shape[: len(places)], int(with_base))
    counts = apply(move.index_put, (counts, counts.new_ones(()), *places), (True,)).clamp(min=1)
    counts = counts.reshape(counts.shape + (1,) * (base.ndim - len(places)))
    return total / counts if base.is_floating_point() else (total // counts).to(base.dtype)


# ---- an index for each element


def _grid(name: str, input: Tensor, dim: int, index: Tensor) -> Sequence[Tensor]:
    """Indices for every dimension of `input`: `index` in `dim`, and each element's position elsewhere."""
    shape, picked = input._data.shape, expect_tensor(name, index)._data.shape
    dim = axis(dim, shape)
    if len(shape) != len(picked) or any(d != dim and picked[d] > size for d, size in enumerate(shape)):
        raise error(
            RuntimeError,
            f"{name}: an index of shape {picked} does not fit an input of shape {shape}",
            f"give it as many dimensions, and no larger sizes outside dimension {dim}",
        )
    return [
        checked(index, shape[d], d, False, RuntimeError)
        if d == dim
        else arange(size, device=index.device).view(size, *[1] * (len(shape) - d - 1))
        for d, size in enumerate(picked)
    ]


@of_tensor
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise unsupported("gather", "sparse_grad", sparse_grad)
    source = _at_least_1d("gather", input)
    picked = apply(move.index, (source, *_grid("gather", source, dim, _at_least_1d("gather", index))))
    return picked if index.ndim else picked.reshape(())


@of_tensor
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast and negative indices counted from the end."""
    if dim is None:
        input, indices, dim = input.reshape(-1), expect_tensor("take_along_dim", indices).reshape(-1), 0
    a, b = input._data.shape, expect_tensor("take_along_dim", indices)._data.shape
    if len(a) != len(b) or not a:
        raise error(
            RuntimeError, f"take_along_dim: shapes {a} and {b} must have as many dimensions, 1 or more"
        )
    dim = axis(dim, a)
    rest = broadcast("take_along_dim", a[:dim] + a[dim + 1 :], b[:dim] + b[dim + 1 :])
    shape = (*rest[:dim], -1, *rest[dim:])
    return gather(input.expand(shape), dim, checked(indices, a[dim], dim, True, RuntimeError).expand(shape))


def _scatter(
    name: str, input: Tensor, dim: int, index: Tensor, src: Any, how: str | None, with_base: bool = True
) -> Tensor:
    target, index = _at_least_1d(name, input), _at_least_1d(name, index)
    if not index.numel():
        return input.clone()
    grid = _grid(name, target, dim, index)
    if isinstance(src, Tensor):
        expect_same_dtype(name, input, src)
        src = _at_least_1d(name, src)
        if src.ndim != index.ndim or any(n > m for n, m in zip(index.shape, src.shape, strict=True)):
            raise error(
                RuntimeError, f"{name}: src of shape {src._data.shape} does not cover {index._data.shape}"
            )
        values = src[tuple(slice(size) for size in index.shape)]
    else:
        values = fill_value(name, src, input)
    if how is None:
        result = apply(move.index_put, (target, values, *grid), (False,))
    else:
        result = _combined(target, values, grid, how, with_base)
    return result if input.ndim else result.reshape(())


@of_tensor_
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    if (src is None) == (value is None):
        raise error(TypeError, "scatter: give either src or value")
    expect_one_of("scatter", "reduce", reduce, (None, "add", "multiply"))
    how = reduce and ("sum" if reduce == "add" else "prod")
    if isinstance(value, Tensor):
        value = fill_value("scatter", value, input).expand(expect_tensor("scatter", index).shape)
    return _scatter("scatter", input, dim, index, value if src is None else src, how)


@of_tensor_
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter("scatter_add", input, dim, index, expect_tensor("scatter_add", src), "sum")


@of_tensor_
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    how = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    expect_one_of("scatter_reduce", "reduce", how, ("sum", "prod", "mean", "amax", "amin"))
    return _scatter(
        "scatter_reduce", input, dim, index, expect_tensor("scatter_reduce", src), how, include_self
    )


# ---- an index for each slice


def _slices(
    name: str, input: Tensor, dim: int, index: Tensor, from_end: bool = False
) -> tuple[Tensor, Tensor]:
    """A view of `input` with `dim` first, and the checked positions in that dimension."""
    if expect_tensor(name, index).ndim > 1:
        kind = RuntimeError if name == "index_fill" else IndexError
        raise error(kind, f"{name}: expected a 1-d index, got shape {index._data.shape}")
    dim = axis(dim, input._data.shape)
    rows = _at_least_1d(name, input)
    rows = rows.movedim(dim, 0) if dim else rows
    return rows, checked(_at_least_1d(name, index), len(rows), dim, from_end, IndexError)


def _source(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`source` with `dim` first. It must hold one slice of `input` for each index."""
    expect_same_dtype(name, input, source)
    shape = _at_least_1d(name, input)._data.shape
    dim, source = axis(dim, shape), _at_least_1d(name, source)
    wanted = (*shape[:dim], index.numel(), *shape[dim + 1 :])
    if source._data.shape != wanted:
        raise error(RuntimeError, f"{name}: expected a source of shape {wanted}, got {source._data.shape}")
    return source.movedim(dim, 0) if dim else source


def _put_back(rows: Tensor, input: Tensor, dim: int) -> Tensor:
    if not input.ndim:
        return rows.reshape(())
    return rows.movedim(0, dim).contiguous() if dim else rows


@of_tensor
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _put_back(apply(move.index, _slices("index_select", input, dim, index)), input, dim)


@method
@keywords
def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    rows, places = _slices("index_add", self, dim, index)
    source = _source("index_add", self, dim, index, source)
    rows.index_put_((places,), source if alpha == 1 else (source * alpha).to(self.dtype), True)
    return self


@method
@keywords
def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    rows, places = _slices("index_copy", self, dim, index)
    rows[places] = _source("index_copy", self, dim, index, source)
    return self


@method
@keywords
def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    rows, places = _slices("index_fill", self, dim, index, True)
    value = fill_value("index_fill", value, self)
    if value.requires_grad:  # a position that is named twice must count once in its gradient
        named = places.new_zeros(len(rows), dtype=bool).index_fill_(0, places, True)
        rows.masked_fill_(named.reshape(-1, *[1] * (rows.ndim - 1)), value)
    else:
        rows[places] = value
    return self


@of_tensor
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


@of_tensor
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_copy_(input.clone(), dim, index, source)


@of_tensor
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return index_fill_(input.clone(), dim, index, value)


@of_tensor_
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    expect_one_of("index_reduce", "reduce", reduce, ("prod", "mean", "amax", "amin"))
    rows, places = _slices("index_reduce", input, dim, index)
    source = _source("index_reduce", input, dim, index, source)
    return _put_back(_combined(rows, source, (places,), reduce, include_self), input, dim)


# ---- positions in the flattened tensor, and masks


@of_tensor
def take(input: Tensor, index: Tensor) -> Tensor:
    places = checked(expect_tensor("take", index), input.numel(), 0, True, IndexError)
    return apply(move.index, (input.reshape(-1), places))


@of_tensor_
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    expect_same_dtype("put", input, source)
    if expect_tensor("put", index).numel() != source.numel():
        raise error(IndexError, f"put: got {index.numel()} indices and {source.numel()} values")
    places = checked(index.reshape(-1), input.numel(), 0, True, IndexError)
    flat = apply(move.index_put, (input.reshape(-1), source.reshape(-1), places), (bool(accumulate),))
    return flat.reshape(input.shape)


@of_tensor
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, expect_kind("masked_select", mask, "b"))
    return input[mask]


def _too_few(wanted: int, given: int) -> Exception:
    return error(RuntimeError, f"masked_scatter: the mask selects more elements than the source's {given}")


@of_tensor_
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the elements of `source`, in order, where `mask` holds."""
    expect_same_dtype("masked_scatter", input, source)
    input, mask = broadcast_tensors(input, expect_kind("masked_scatter", mask, "b"))
    counts = mask.reshape(-1).cumsum(0)
    counts = apply(elementwise.check, (counts, counts <= source.numel()), ((_too_few, source.numel()),))
    values = take(cat([source.new_zeros(1), source.reshape(-1)]), counts)
    return where(mask, values.reshape(mask.shape), input)
