"""Convolution layers. Inputs are (batch, channels, *size), and the batch is optional."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn import functional as F
from nbdl.nn.functional._arguments import Sizes, expect_one_of, is_batched
from nbdl.nn.functional.convolution import same_padding, transposed_size
from nbdl.nn.modules._settings import blank, listed
from nbdl.nn.modules.lazy import LazyModuleMixin
from nbdl.nn.modules.linear import reset_affine
from nbdl.nn.modules.module import Module
from nbdl.nn.modules.utils import _repeated
from nbdl.nn.parameter import Parameter, UninitializedParameter

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]


class _ConvNd(Module):
    _rank: int
    _function: Any
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        transposed: bool,
        output_padding: Any,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, getattr(self, "_rank", None) or len(kernel_size)
        modes = ("zeros",) if transposed else ("zeros", "reflect", "replicate", "circular")
        expect_one_of(name, "padding_mode", padding_mode, modes, ValueError)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation, self.output_padding = (
            _repeated(setting, rank) for setting in (kernel_size, stride, dilation, output_padding)
        )
        self.padding: Any = padding if isinstance(padding, str) else _repeated(padding, rank)
        self.transposed, self.padding_mode = transposed, padding_mode
        if isinstance(padding, str):
            expect_one_of(name, "padding", padding, ("same", "valid"), ValueError)
            if transposed or (padding == "same" and max(self.stride) > 1):
                message = f"{name}: padding={padding!r} needs a plain convolution, and 'same' a stride of 1"
                raise error(ValueError, message, "give the padding as a number")
        self.weight = blank(self._weight_shape(in_channels), device, dtype)
        self.register_parameter("bias", blank((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self, inputs: int) -> tuple[int, ...]:
        outputs, groups = self.out_channels, self.groups
        if groups < 1 or inputs % groups or outputs % groups:
            raise error(
                ValueError,
                f"{type(self).__name__}: expected groups that divide both in_channels={inputs} "
                f"and out_channels={outputs}, got {groups}",
                f"choose a divisor of {math.gcd(inputs, outputs)}",
            )
        first, second = (inputs, outputs) if self.transposed else (outputs, inputs)
        return first, second // groups, *self.kernel_size

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        settings = listed(
            self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1
        )
        settings += ["bias=False"] * (self.bias is None) + listed(self, padding_mode="zeros")
        return ", ".join([str(self.in_channels), str(self.out_channels), *settings])


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, False, 0, groups, bias, padding_mode, device, dtype
        )

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding, as `F.pad` takes it."""
        if self.padding == "same":
            return [side for pair in same_padding(self.kernel_size, self.dilation)[::-1] for side in pair]
        sides = (0,) * self._rank if self.padding == "valid" else self.padding
        return [side for side in sides[::-1] for _ in range(2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Cross-correlation along a length, with a weight of (out_channels, in_channels / groups, kernel)."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Cross-correlation over height and width. The weight is (out_channels, in_channels / groups, *kernel).

    Each size becomes `(size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1`.
    """

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """As `Conv2d`, over depth, height and width."""

    _rank, _function = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels,
            out_channels,
            *window,
            True,
            output_padding,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        name, rank = type(self).__name__, self._rank
        is_batched(name, tuple(input.shape), rank)
        least = transposed_size(
            input.shape[-rank:], self.kernel_size, self.stride, self.padding, self.dilation
        )
        most = tuple(size + step - 1 for size, step in zip(least, self.stride, strict=True))
        wanted = tuple(output_size)[-rank:]
        if len(output_size) not in (rank, input.ndim) or not all(
            low <= size <= high for low, size, high in zip(least, wanted, most, strict=True)
        ):
            raise error(
                ValueError, f"{name}: expected an output_size from {least} to {most}, got {output_size}"
            )
        return tuple(size - low for size, low in zip(wanted, least, strict=True))

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, with a weight of (in_channels, out_channels / groups, *kernel).

    Each size becomes `(size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
    """

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)


# ---- lazy


class _Lazy(LazyModuleMixin, _ConvNd):
    def _forget_parameters(self, bias: bool) -> None:
        device, dtype = self.weight.device, self.weight.dtype
        self.weight = UninitializedParameter(device=device, dtype=dtype)
        self.bias = UninitializedParameter(device=device, dtype=dtype) if bias else None

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        is_batched(type(self).__name__, tuple(input.shape), self._rank)
        self._materialize(weight=self._weight_shape(input.size(-self._rank - 1)), bias=(self.out_channels,))
        self.in_channels = self.weight.size(0) if self.transposed else self.weight.size(1) * self.groups


class _LazyConv(_Lazy):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(0, out_channels, *window, groups, False, padding_mode, device, dtype)
        self._forget_parameters(bias)


class _LazyConvTranspose(_Lazy):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        super().__init__(0, out_channels, *window, groups, False, dilation, padding_mode, device, dtype)
        self._forget_parameters(bias)


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d
