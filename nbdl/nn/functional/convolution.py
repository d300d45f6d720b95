"""Convolution and its transpose, over one, two or three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.core.values import Layout
from nbdl.nn.functional._arguments import (
    Sizes,
    each_dim,
    expect_floats,
    is_batched,
    layout,
    layout_if_any,
    named,
    remembered,
)
from nbdl.ops import Op, convolution
from nbdl.ops.spec import Shape

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def same_padding(size: Shape, dilation: Shape) -> tuple[tuple[int, int], ...]:
    """What keeps the input's size at a stride of 1. An odd element goes after."""
    totals = [step * (taps - 1) for taps, step in zip(size, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _check_operands(
    name: str, rank: int, x: Layout, weight: Layout, bias: Layout | None, groups: int, transposed: bool
) -> None:
    batched = is_batched(name, x.shape, rank)
    if len(weight.shape) != rank + 2 or 0 in weight.shape[2:]:
        raise error(RuntimeError, f"{name}: expected a {rank + 2}-d weight, got one of shape {weight.shape}")
    expect_floats(name, x, weight, bias)
    if groups < 1 or weight.shape[0] % groups:
        message = f"{name}: a weight of shape {weight.shape} cannot be split into {groups} groups"
        raise error(RuntimeError, message, f"choose groups that divide {weight.shape[0]}")
    inputs, outputs = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        inputs, outputs = outputs, inputs
    channels = x.shape[-rank - 1]
    if channels != inputs:
        clue: tuple[str | int, ...] = ()
        if x.shape[-1] == inputs:
            fix = f"put the channels before the other dimensions, with x.movedim(-1, {int(batched)})"
        elif inputs == 1 and not batched:
            fix = "give each sample its channel dimension, with x.unsqueeze(1)"
        else:
            fix = f"make the layer with in_channels={channels}, or give it {inputs} channels"
            clue = "size", inputs, channels
        raise error(
            RuntimeError,
            f"{name}: an input of shape {x.shape} does not fit a weight of shape {weight.shape}: "
            f"expected {inputs} channels, got {channels}",
            fix,
            clue=clue,
        )
    if 0 in x.shape[-rank:]:
        raise error(RuntimeError, f"{name}: only the batch may be empty, got an input of shape {x.shape}")
    if bias is not None and bias.shape != (outputs,):
        raise error(RuntimeError, f"{name}: expected a bias of shape {(outputs,)}, got {bias.shape}")


@remembered
def _conv_attrs(name: str, rank: int, x: Layout, weight: Layout, bias: Layout | None, *settings: Any) -> Any:
    stride, padding, dilation, groups = settings
    (groups,) = each_dim(name, "number of groups", groups, 1, 1)
    _check_operands(name, rank, x, weight, bias, groups, False)
    stride, dilation = (
        each_dim(name, "stride", stride, rank, 1),
        each_dim(name, "dilation", dilation, rank, 1),
    )
    if not isinstance(padding, str) or padding == "valid":
        sides = each_dim(name, "padding", 0 if isinstance(padding, str) else padding, rank, 0)
        widths = tuple((side, side) for side in sides)
    elif padding != "same":
        raise error(RuntimeError, f"{name}: expected numbers, 'same' or 'valid' as padding, got {padding!r}")
    elif max(stride) > 1:
        message = f"{name}: padding='same' needs a stride of 1, got {stride}"
        raise error(RuntimeError, message, "give the padding as a number")
    else:
        widths = same_padding(weight.shape[2:], dilation)
    room = tuple(size + sum(pair) for size, pair in zip(x.shape[-rank:], widths, strict=True))
    reach = tuple(step * (taps - 1) + 1 for taps, step in zip(weight.shape[2:], dilation, strict=True))
    if any(size < span for size, span in zip(room, reach, strict=True)):
        raise error(
            RuntimeError,
            f"{name}: a kernel that spans {reach} does not fit an input that is {room} with its padding",
            "add padding, or shrink the input less in the layers before",
        )
    return stride, widths, dilation, groups


@remembered
def _transpose_attrs(
    name: str, rank: int, x: Layout, weight: Layout, bias: Layout | None, *settings: Any
) -> Any:
    stride, padding, extra, groups, dilation = settings
    (groups,) = each_dim(name, "number of groups", groups, 1, 1)
    _check_operands(name, rank, x, weight, bias, groups, True)
    stride, dilation = (
        each_dim(name, "stride", stride, rank, 1),
        each_dim(name, "dilation", dilation, rank, 1),
    )
    padding, extra = (
        each_dim(name, "padding", padding, rank, 0),
        each_dim(name, "output_padding", extra, rank, 0),
    )
    if any(more >= max(pair) for more, *pair in zip(extra, stride, dilation, strict=True)):
        raise error(
            RuntimeError,
            f"{name}: expected output_padding below the stride {stride} or dilation {dilation}, got {extra}",
        )
    least = transposed_size(x.shape[-rank:], weight.shape[2:], stride, padding, dilation)
    size = tuple(map(sum, zip(least, extra, strict=True)))
    if min(size) < 1:
        message = f"{name}: a padding of {padding} leaves an output of size {size}"
        raise error(RuntimeError, message, "use less padding: here it is taken off the output")
    return stride, tuple((side, side) for side in padding), dilation, groups, size


def transposed_size(*settings: Sequence[int]) -> Shape:
    """From an input's size, the kernel's, stride, padding and dilation: the size before output padding."""
    return tuple(
        (size - 1) * stride - 2 * padding + dilation * (taps - 1) + 1
        for size, taps, stride, padding, dilation in zip(*settings, strict=True)
    )


def _run(
    op: Op,
    plan: Callable[..., Any],
    name: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *settings: Any,
) -> Tensor:
    if casting.regions:
        input, weight, bias = casting.lowered(input, weight, bias)
    attrs = plan(name, rank, layout(name, input), layout(name, weight), layout_if_any(name, bias), *settings)
    parameters = (weight,) if bias is None else (weight, bias)
    if len(input._data.shape) == rank + 2:
        return apply(op, (input, *parameters), attrs)
    return apply(op, (input.unsqueeze(0), *parameters), attrs).squeeze(0)


def _conv(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Of an input (batch, in, *size) with a weight (out, in / groups, *kernel). The batch is optional."""
        return _run(
            convolution.conv, _conv_attrs, name, rank, input, weight, bias, stride, padding, dilation, groups
        )

    return named(function, name)


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """Of an input (batch, in, *size) with a weight (in, out / groups, *kernel). The batch is optional."""
        settings = stride, padding, output_padding, groups, dilation
        return _run(convolution.conv_transpose, _transpose_attrs, name, rank, input, weight, bias, *settings)

    return named(function, name)


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))
