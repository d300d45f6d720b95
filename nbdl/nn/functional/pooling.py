"""Pooling over windows of one size, and its undoing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.dispatch import apply, scalar
from nbdl.core.promotion import expect_kind
from nbdl.core.tensors import expect_tensor
from nbdl.core.values import Layout
from nbdl.nn.functional._arguments import Sizes, each_dim, is_batched, layout, named, remembered
from nbdl.ops import pooling, windows
from nbdl.ops.spec import Shape

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]


class _Windows(NamedTuple):
    size: Shape
    stride: Shape
    padding: tuple[tuple[int, int], ...]
    """With `ceil_mode`, more after than before."""
    dilation: Shape


def _steps(name: str, rank: int, size: Any, stride: Any, padding: Any) -> tuple[Shape, Shape, Shape]:
    size = each_dim(name, "kernel_size", size, rank, 1)
    unset = stride is None or (isinstance(stride, list | tuple) and not stride)
    stride = size if unset else each_dim(name, "stride", stride, rank, 1)
    return size, stride, each_dim(name, "padding", padding, rank, 0)


@remembered
def _windows(name: str, rank: int, x: Layout, ceil_mode: bool, dilation: Any, *steps: Any) -> _Windows:
    is_batched(name, x.shape, rank)
    size, stride, padding = _steps(name, rank, *steps)
    dilation, widths = each_dim(name, "dilation", dilation, rank, 1), []
    for length, taps, step, side, gap in zip(x.shape[-rank:], size, stride, padding, dilation, strict=True):
        if 2 * side > taps:
            message = f"{name}: expected a padding of at most half the kernel size {size}, got {padding}"
            raise error(RuntimeError, message)
        spare = length + 2 * side - gap * (taps - 1) - 1
        last = -(-spare // step) if ceil_mode else spare // step
        if ceil_mode and last * step >= length + side:  # no window starts in the padding after
            last -= 1
        if last < 0 or not length:
            raise error(
                RuntimeError,
                f"{name}: a window of {size} does not fit an input of shape {x.shape}",
                "shrink the input less in the layers before, or use adaptive pooling",
            )
        widths.append((side, side + max(last * step - spare, 0)))
    return _Windows(size, stride, tuple(widths), dilation)


def _places_of(best: Tensor, input: Tensor, plan: _Windows) -> Tensor:
    """Where in its channel's flattened plane each window's largest element first occurs."""
    rank = len(plan.size)
    plane = input._data.shape[-rank:]
    nowhere = math.prod(plane)

    def slid(x: Tensor, outside: int) -> Tensor:
        widths = ((0, 0),) * (x.ndim - rank) + plan.padding
        padded = apply(windows.pad, (x, scalar(outside, x._data.dtype)), (widths,))
        return apply(windows.windows, (padded,), (plan.size, plan.stride, plan.dilation))

    values, places = (
        slid(input.detach(), 0),
        slid(core.arange(nowhere, device=input.device).view(plane), nowhere),
    )
    found = (values == best.detach().view(*best.shape, *[1] * rank)) | (values != values)
    return core.where(found, places, nowhere).amin(tuple(range(-rank, 0)))


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. Of equal ones, the first gets the gradient."""
        plan = _windows(name, rank, layout(name, input), ceil_mode, dilation, kernel_size, stride, padding)
        if len(expect_kind(name, input, "iuf")._data.shape) == rank + 2:
            best = apply(pooling.max_pool, (input,), plan)
        else:
            best = apply(pooling.max_pool, (input.unsqueeze(0),), plan).squeeze(0)
        return (best, _places_of(best, input, plan)) if return_indices else best

    return named(function, name)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))


def _totals(name: str, input: Tensor, plan: _Windows) -> Tensor:
    if expect_kind(name, input, "f").ndim == len(plan.size) + 2:
        return apply(pooling.sum_pool, (input,), plan[:3])
    return apply(pooling.sum_pool, (input.unsqueeze(0),), plan[:3]).squeeze(0)


@remembered
def _counts(plane: Shape, positions: Shape, plan: _Windows, with_padding: bool) -> Any:
    """How many elements each window averages: one number if they all agree, and otherwise an array."""
    counts = np.ones((), np.int64)
    for length, count, taps, step, (side, _) in zip(plane, positions, *plan[:3], strict=True):
        starts, margin = np.arange(count) * step - side, side * with_padding
        counts = np.multiply.outer(counts, np.minimum(starts + taps, length + margin) - starts.clip(-margin))
    return int(counts.max()) if counts.min() == counts.max() else counts


def _average(
    name: str, rank: int, input: Tensor, ceil_mode: bool, with_padding: bool, divisor: Any, *steps: Any
) -> Tensor:
    plan = _windows(name, rank, layout(name, input), ceil_mode, 1, *steps)
    if divisor == 0:
        raise error(RuntimeError, f"{name}: expected a divisor_override other than 0")
    totals = _totals(name, input, plan)
    counts = divisor or _counts(
        input._data.shape[-rank:], totals._data.shape[-rank:], plan, bool(with_padding)
    )
    return totals / (totals.new_tensor(counts) if isinstance(counts, np.ndarray) else counts)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    return _average("avg_pool1d", 1, input, ceil_mode, count_include_pad, None, kernel_size, stride, padding)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window, or its sum over `divisor_override`."""
        steps = kernel_size, stride, padding
        return _average(name, rank, input, ceil_mode, count_include_pad, divisor_override, *steps)

    return named(function, name)


avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    name = f"lp_pool{rank}d"

    def function(
        input: Tensor,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """`sum(x ** p) ** (1 / p)` over each window. One that the edge cuts short is scaled up."""
        if norm_type == 0:
            raise error(ValueError, f"{name}: expected a norm_type other than 0")
        if math.isinf(norm_type):
            sign = 1 if norm_type > 0 else -1
            return _max_pool(rank)(input.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode) * sign
        means = _average(name, rank, input**norm_type, ceil_mode, True, None, kernel_size, stride, 0)
        totals = means * math.prod(each_dim(name, "kernel_size", kernel_size, rank, 1))
        flat = totals == 0  # where the root's gradient would be infinite
        return (totals.masked_fill(flat, 1) ** (1 / norm_type)).masked_fill(flat, 0)

    return named(function, name)


lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    name = f"max_unpool{rank}d"

    def function(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each element put back where `return_indices` said that it came from."""
        shape = expect_tensor(name, input)._data.shape
        is_batched(name, shape, rank)
        if expect_tensor(name, indices)._data.shape != shape:
            raise error(RuntimeError, f"{name}: expected indices of shape {shape}, got {indices._data.shape}")
        size, stride, padding = _steps(name, rank, kernel_size, stride, padding)
        settings = zip(shape[-rank:], size, stride, padding, strict=True)
        usual = tuple((count - 1) * step + taps - 2 * side for count, taps, step, side in settings)
        plane = usual if output_size is None else tuple(output_size)[-rank:]
        if (output_size is not None and len(output_size) not in (rank, rank + 2)) or any(
            abs(got - wanted) >= step for got, wanted, step in zip(plane, usual, stride, strict=True)
        ):
            message = f"{name}: expected an output_size less than {stride} from {usual}, got {output_size}"
            raise error(ValueError, message)
        blank = input.new_zeros(*shape[:-rank], math.prod(plane))
        return blank.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).view(*shape[:-rank], *plane)

    return named(function, name)


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
