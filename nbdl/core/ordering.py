"""Functions that depend on the order of values: sorting, ranks, searches and sets."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.core import results
from nbdl.core.arguments import expect_one_of, expect_rank, keywords, named, of_tensor
from nbdl.core.arithmetic import where, widened
from nbdl.core.creation import adopt, as_tensor
from nbdl.core.dispatch import apply
from nbdl.core.promotion import expect_kind, expect_same_dtype, promote
from nbdl.core.reductions import on_dim, picked
from nbdl.core.tensors import Tensor, axis
from nbdl.ops import elementwise, library, scans
from nbdl.ops.spec import INT64

__all__ = [
    "argsort", "bucketize", "isin", "kthvalue", "median", "mode", "msort", "nanmedian", "nanquantile",
    "quantile", "searchsorted", "sort", "topk", "unique", "unique_consecutive",
]  # fmt: skip


@of_tensor
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Tensor:
    """The order is stable whether or not that is asked for."""
    return on_dim(library.argsort, input, dim, bool(descending))


@of_tensor
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    return picked(results.sort, input, dim, argsort(input, dim, descending))


@of_tensor
def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


def _length(input: Tensor, dim: int) -> int:
    return (input._data.shape or (1,))[axis(dim, input._data.shape)]


def _ranked(name: str, input: Tensor, k: int, dim: int, largest: bool, least: int) -> Tensor:
    """The positions of the first `k` elements in order."""
    size, k = _length(input, dim), operator.index(k)
    if not least <= k <= size:
        raise error(
            RuntimeError,
            f"{name}: k is {k}, but dimension {dim} has {size} elements",
            f"keep k from {least} to {size}",
        )
    return on_dim(library.topk, input, dim, bool(largest), k if input.ndim else 1)


@of_tensor
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The results are sorted whether or not that is asked for."""
    return picked(results.topk, input, dim, _ranked("topk", input, k, dim, largest, 0))


@of_tensor
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """The `k`th smallest, counting from 1."""
    first = _ranked("kthvalue", input, k, dim, False, 1)
    return picked(
        results.kthvalue, input, dim, first.narrow(dim, -1, 1).clone() if input.ndim else first, keepdim
    )


def _expect_elements(name: str, input: Tensor, dim: int) -> int:
    if not (size := _length(input, dim)):
        raise error(IndexError, f"{name}: dimension {dim} of shape {input._data.shape} is empty")
    return size


def _median(name: str) -> Callable[..., Any]:
    def function(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        """The lower of two middle elements. Along `dim`, the values and their indices."""
        if dim is None:
            return _median_of_all(function, input)
        size = _expect_elements(name, input, dim)
        numbers = (input == input).sum(dim, keepdim=True)  # they are sorted ahead of any NaN
        middle = (numbers - 1).clamp(min=0) // 2
        rank = middle if name == "nanmedian" else where(numbers < size, numbers, middle)
        return picked(getattr(results, name), input, dim, argsort(input, dim).gather(dim, rank), keepdim)

    return of_tensor(named(name, function))


def _median_of_all(along: Callable[..., Any], input: Tensor) -> Tensor:
    if not input.numel():
        return input.sum().to(input.dtype) + (math.nan if input.is_floating_point() else 0)
    value = along(input.detach().reshape(-1), 0).values
    if not input.requires_grad:
        return value
    # Equal elements share the gradient, as they do that of a maximum.
    return input.masked_fill((input != value) & (value == value), -math.inf).amax()


median, nanmedian = _median("median"), _median("nanmedian")


@of_tensor
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The smallest of the most frequent values, and the last place where it occurs."""
    _expect_elements("mode", input, dim)
    if not input.ndim:
        return results.mode(input.clone(), argsort(input))
    values, order = sort(input.detach().movedim(dim, -1))
    ends = searchsorted(values, values, right=True)
    longest = (ends - searchsorted(values, values)).argmax(-1, True)
    indices = order.gather(-1, ends.gather(-1, longest) - 1)
    return picked(results.mode, input, dim, indices.movedim(-1, dim), keepdim)


def _not_a_share(value: float, name: str) -> Exception:
    return error(RuntimeError, f"{name}: q must lie in [0, 1], got {value}")


def _interpolated(values: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    """The elements of sorted rows at ranks that need not be whole."""

    def at(whole: Tensor) -> Tensor:
        return values.gather(-1, whole.long())

    if interpolation in ("linear", "midpoint"):
        weight = ranks - ranks.detach().floor() if interpolation == "linear" else 0.5
        return at(ranks.floor()).lerp(at(ranks.ceil()), weight)
    return at({"lower": ranks.floor, "higher": ranks.ceil, "nearest": ranks.round}[interpolation]())


def _quantile(name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> Tensor:
        """For a vector `q`, the first dimension of the result runs over it."""
        expect_one_of(
            name, "interpolation", interpolation, ("linear", "lower", "higher", "midpoint", "nearest")
        )
        if not expect_kind(name, input, "f").numel():
            raise error(RuntimeError, f"{name}: the input of shape {input._data.shape} is empty")
        shape, wide = input._data.shape, widened(input)
        if isinstance(q, Tensor):
            expect_same_dtype(name, input, q)
        q = expect_rank(name, as_tensor(q, wide.dtype, device=input.device), 0, 1)
        q = apply(elementwise.check, (q, (q >= 0) & (q <= 1)), ((_not_a_share, name),))
        whole = dim is None or not shape
        values = sort(wide.reshape(-1) if whole else wide.movedim(dim, -1)).values
        last, numbers = values.size(-1) - 1, (values == values).sum(-1, keepdim=True)
        ranks = q.reshape(-1) * (numbers - 1).clamp(min=0)
        if name == "quantile":
            ranks = ranks.masked_fill(numbers <= last, last)
        found = _interpolated(values, ranks.clamp(max=last), interpolation).movedim(-1, 0)
        if keepdim:
            found = (
                found.reshape(-1, *[1] * len(shape))
                if dim is None or whole
                else found.unsqueeze(axis(dim, shape) + 1)
            )
        return (found if q.ndim else found.squeeze(0)).to(input.dtype).contiguous()

    return of_tensor(named(name, function))


quantile, nanquantile = _quantile("quantile"), _quantile("nanquantile")


# ---- searches


@keywords
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go to keep its row sorted: before equal elements, or with `right` after."""
    expect_one_of("searchsorted", "side", side, (None, "right") if right else (None, "left", "right"))
    rows = expect_rank("searchsorted", sorted_sequence, 1)
    rows, values = promote("searchsorted", rows if sorter is None else rows.gather(-1, sorter), input)
    if rows.ndim > 1 and (rows.shape[:-1] != values.shape[:-1]):
        raise error(
            RuntimeError,
            f"searchsorted: rows of shape {rows._data.shape} do not fit values of shape {values._data.shape}",
            "give one row, or the same sizes in all but the last dimension",
        )
    found = apply(scans.searchsorted, (rows, values), (bool(right) or side == "right",))
    return found.int() if out_int32 else found


@keywords
def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(expect_rank("bucketize", boundaries, 1, 1), input, out_int32=out_int32, right=right)


_FEW = 32
"""Up to this many candidates, comparing with each is as quick as a search, and compiles."""


@keywords
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """`assume_unique` is only a hint."""
    values, known = (each.detach() for each in promote("isin", elements, test_elements))
    known = known.reshape(-1)
    if len(known) <= _FEW:
        found = (values.unsqueeze(-1) == known).any(-1)
    else:
        known = sort(known).values
        found = known.take(searchsorted(known, values).clamp(max=len(known) - 1)) == values
    return ~found if invert else found


# ---- sets


def _distinct(input: Tensor, dim: int | None, sorting: bool, inverse: bool, counts: bool) -> Any:
    """It reads values, since they decide the shapes."""
    source = input.detach().reshape(-1) if dim is None else input.detach()
    rows = widened(source).movedim(dim or 0, 0)._values()
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    order = np.lexsort(rows.T[::-1]) if sorting and rows.size else np.arange(len(rows))
    rows, starts = rows[order], np.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(1)
    found = [source.index_select(dim or 0, adopt(order[starts].astype(INT64), device=input.device))]
    if inverse:
        groups = np.empty(len(rows), INT64)
        groups[order] = np.cumsum(starts) - 1
        found.append(adopt(groups.reshape(input.shape) if dim is None else groups, device=input.device))
    if counts:
        found.append(
            adopt(np.diff(np.flatnonzero(starts), append=len(rows)).astype(INT64), device=input.device)
        )
    return tuple(found) if inverse or counts else found[0]


@of_tensor
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`. They are sorted whether or not that is asked for."""
    return _distinct(input, dim, True, return_inverse, return_counts)


@of_tensor
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(input, dim, False, return_inverse, return_counts)
