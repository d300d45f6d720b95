"""Reading and writing elements by subscript."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import here
from nbdl.core import placing
from nbdl.core.arguments import of_tensor
from nbdl.core.arithmetic import fill_value
from nbdl.core.columns import is_pandas, numbers_of
from nbdl.core.creation import adopt, tensor
from nbdl.core.dispatch import apply, row_of
from nbdl.core.inplace import assign, check_writable, mark_written, overwrite
from nbdl.core.promotion import convert, expect_same_dtype
from nbdl.core.tensors import Tensor, expect_tensor, method
from nbdl.ops import move, views
from nbdl.ops.spec import INT64, Shape, broadcast

__all__ = ["argwhere", "index_put", "nonzero"]

_INTEGERS = (int, np.int64)


@of_tensor
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero. It reads values, since they decide its shape."""
    if input.is_cuda:
        found = adopt(placing.direct(input.device, "argwhere", (input != 0)._array()))
        if not as_tuple:
            return found
        return found.unbind(1) if input.ndim else (found.new_zeros(len(found)),)
    values = input._values()
    if as_tuple:
        return tuple(adopt(each.astype(INT64)) for each in np.nonzero(np.atleast_1d(values)))
    return adopt(np.argwhere(values).astype(INT64, order="C"))


@of_tensor
def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)


def checked(index: Tensor, size: int, dim: int, from_end: bool, kind: type[Exception]) -> Tensor:
    """The positions in a dimension of `size` as int64, raising `kind` if one is outside it."""
    if index._data.dtype.kind != "i":
        raise error(
            kind,
            f"expected indices that are integers, got {index.dtype}",
            "convert them with .long()",
            clue=("dtype", index._data.dtype),
        )
    return apply(move.check_index, (convert(index, INT64),), (size, dim, from_end, kind))


# ---- subscripts


def _parse(item: Any, device: Any) -> Any:
    """One part of a subscript as None, Ellipsis, a slice, an int or a tensor."""
    if item is None or item is Ellipsis or item.__class__ in (slice, int):
        return item
    if not isinstance(item, Tensor) and is_pandas(item):
        item = numbers_of(item, INT64)
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        unsigned = isinstance(item, np.ndarray) and item.dtype.kind == "u"
        item = tensor(item.astype(INT64) if unsigned else item, device=device)  # type: ignore[union-attr]
        item = item if item.numel() or item._data.dtype.kind == "b" else item.long()
    if isinstance(item, Tensor):
        if item.ndim and item._data.layout.device is not device and item.is_cpu:
            item = item.to(device)  # as in PyTorch, positions may come from the CPU
        if item._data.dtype.kind == "u":
            return item.bool()
        if item.ndim or item._data.dtype.kind != "i":
            return item
    try:
        return operator.index(item)
    except TypeError:
        message = (
            f"only integers, slices, `...`, None, and integer or bool tensors are valid indices, got {item!r}"
        )
        raise error(IndexError, message) from None


def _span(item: Any) -> int:
    """How many of the indexed tensor's dimensions the part uses up."""
    if isinstance(item, Tensor) and item._data.dtype.kind == "b":
        return item.ndim
    return item is not None and item is not Ellipsis


def _slice_part(item: slice, size: int) -> tuple[int, int, int]:
    if item.step is not None and item.step <= 0:
        raise error(
            ValueError, f"a slice's step must be greater than zero, got {item.step}", "use .flip(dim)"
        )
    start, stop, step = item.indices(size)
    return start, len(range(start, stop, step)), step


def _stands_for_tuple(items: Sequence[Any]) -> bool:
    """PyTorch reads a short list that holds more than numbers as one part for each dimension."""
    parts = Tensor | list | tuple | range | np.ndarray | slice | EllipsisType | None
    return isinstance(items, tuple) or (len(items) < 32 and any(isinstance(item, parts) for item in items))


def _basic(input: Tensor, subscript: Any) -> tuple[Tensor, list[tuple[int, int, Tensor]]]:
    """The view that the ints, slices and Nones select, and each tensor with its dimension there and here."""
    if subscript.__class__ is not tuple and isinstance(subscript, tuple | list):
        subscript = tuple(subscript) if _stands_for_tuple(subscript) else subscript
    device = input._data.layout.device
    items = [_parse(item, device) for item in (subscript if subscript.__class__ is tuple else (subscript,))]
    shape = input._data.shape
    spare = len(shape) - sum(map(_span, items))
    if spare < 0:
        raise error(
            IndexError,
            f"too many indices for a tensor of shape {shape}: got {len(shape) - spare}",
            "give one index for each dimension at most" if shape else "read its value with .item()",
        )
    cut: list[Any] = []
    result: list[int] = []
    tensors, sliced, grown = [], False, False
    for item in items:
        dim = len(cut)
        if item.__class__ is int:
            if not -shape[dim] <= item < shape[dim]:
                raise error(
                    IndexError,
                    f"index {item} is out of bounds for dimension {dim} with size {shape[dim]}",
                    f"keep the index below {shape[dim]}",
                )
            cut.append(item % shape[dim])
            sliced = True
        elif item.__class__ is slice:
            cut.append(_slice_part(item, shape[dim]))
            result.append(cut[-1][1])
            sliced = True
        elif item is None or (item is not Ellipsis and not _span(item)):
            if item is not None:  # a 0-d mask adds a dimension, and selects from it
                tensors.append((len(result), dim, item.reshape(1)))
            result.append(1)
            grown = True
        else:
            whole = shape[dim : dim + (spare if item is Ellipsis else _span(item))]
            if item is Ellipsis:
                spare = 0
            elif item._data.dtype.kind == "b" and item._data.shape != whole:
                raise error(
                    IndexError,
                    f"a mask of shape {item._data.shape} does not match dimension {dim} of {shape}",
                    "put the mask at the dimension of its size, as in x[:, mask]",
                )
            else:
                tensors.append((len(result), dim, item))
            cut += [(0, size, 1) for size in whole]
            result += whole
    view = apply(views.slice_, (input,), (tuple(cut),)) if sliced or not (tensors or grown) else input
    if grown:
        view = apply(views.reshape, (view,), ((*result, *shape[len(cut) :]),))
    return view, tensors


def _advanced(view: Tensor, tensors: list[tuple[int, int, Tensor]]) -> tuple[Tensor, list[Tensor], Shape]:
    """`view` with its indexed dimensions first, their indices, and the order that the result goes back to."""
    dims: list[int] = []
    indices: list[Tensor] = []
    for at, dim, item in tensors:
        masking = item._data.dtype.kind == "b"
        found = (
            nonzero(item, as_tuple=True) if masking else [checked(item, view.size(at), dim, True, IndexError)]
        )
        dims += range(at, at + len(found))
        indices += found
    try:
        width = len(broadcast("index", *(each._data.shape for each in indices)))
    except RuntimeError as mismatch:
        raise error(IndexError, vars(mismatch)["summary"]) from None
    rest = [d for d in range(view.ndim) if d not in dims]
    # Indexed dimensions that are next to each other keep their place, and otherwise they come first.
    before = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    order = (*range(width, width + before), *range(width), *range(width + before, width + len(rest)))
    return _permuted(view, (*dims, *rest)), indices, order


def _permuted(input: Tensor, order: Shape) -> Tensor:
    return input if list(order) == sorted(order) else apply(views.permute, (input,), (order,))


@method
def __getitem__(self: Tensor, subscript: Any) -> Tensor:
    shape = self._data.shape
    if subscript.__class__ in _INTEGERS and shape and 0 <= subscript < shape[0]:
        return row_of(self, int(subscript))
    if shape and isinstance(subscript, Tensor) and subscript._data.shape and subscript._data.dtype == INT64:
        # Picking a batch's rows comes once a step, so it skips the general parsing.
        return apply(move.index, (self, checked(subscript, shape[0], 0, True, IndexError)))
    view, tensors = _basic(self, subscript)
    if not tensors:
        return view
    source, indices, order = _advanced(view, tensors)
    return _permuted(apply(move.index, (source, *indices)), order).contiguous()


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    """`value`, which must broadcast to `shape` once surplus leading sizes of 1 are dropped."""
    had = value._data.shape
    surplus = len(had) - len(shape)
    if surplus > 0 and all(size == 1 for size in had[:surplus]):
        value = value.reshape(had[surplus:])
    if value.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1], strict=False)
    ):
        raise error(
            RuntimeError,
            f"a value of shape {had} cannot be broadcast to the {shape} that the index selects",
            f"give it the shape {shape}",
        )
    return value


@method
def __setitem__(self: Tensor, subscript: Any, value: Any) -> None:
    _put(self, subscript, value, False)


def _put(self: Tensor, subscript: Any, value: Any, accumulate: bool) -> None:
    view, tensors = _basic(self, subscript)
    if isinstance(value, list | tuple | np.ndarray):
        value = self.new_tensor(value)
    value = (
        convert(value, self._data.dtype)
        if isinstance(value, Tensor)
        else fill_value("assignment", value, self)
    )
    if not tensors:
        value = _fitted(value, view._data.shape)
        assign(view, view + value if accumulate else value)
        return
    at, _, mask = tensors[0]
    if len(tensors) == 1 and mask._data.dtype.kind == "b" and not value.ndim and not accumulate:
        # This needs no count of the selected elements, and so no values yet.
        view.masked_fill_(mask.reshape(mask._data.shape + (1,) * (view.ndim - at - mask.ndim)), value)
        return
    target, indices, order = _advanced(view, tensors)
    selected = move.indexed_shape(target._data.shape, [each._data for each in indices])
    value = _fitted(value, tuple(selected[d] for d in order))
    if list(order) != sorted(order):
        value = value.expand([selected[d] for d in order]).permute(
            [order.index(d) for d in range(len(order))]
        )
    for each in (*indices, value):
        if each.device is not self.device and (each.ndim or each.is_cuda):
            raise placing.apart("index_put", self, each)
    context = local.context
    if context.recorder is None and not (
        context.grad_enabled and (target.requires_grad or value.requires_grad)
    ):
        # Filling a few rows of a large buffer must not copy all of it.
        check_writable(self)
        places, given = tuple(each._array() for each in indices), value._array()
        if self.is_cuda:
            placing.direct(self.device, "scatter_into", target._array(), places, given, accumulate)
        elif accumulate:
            context.quietly(np.add.at, target._values(), places, given.copy())
        else:
            target._values()[places] = given.copy()
        mark_written((self._storage,), here())
    else:
        overwrite(target, lambda old: apply(move.index_put, (old, value, *indices), (accumulate,)))


@method
def index_put_(self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`self[indices] = values`. With `accumulate` it adds them, once for each time a position is named."""
    expect_same_dtype("index_put", self, values)
    if not isinstance(indices, tuple | list):
        raise error(TypeError, f"index_put: expected a tuple of tensors, got {type(indices).__name__}")
    _put(self, tuple(expect_tensor("index_put", each) for each in indices), values, bool(accumulate))
    return self


@of_tensor
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)
