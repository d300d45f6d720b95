"""Convolution and pooling. The class says how many dimensions a window has, and one number serves for all."""

from __future__ import annotations

from typing import Any

from nbdl.base.errors import error
from nbdl.mx._ops import OPERATORS
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx.base import integer_types
from nbdl.mx.gluon.block import HybridBlock
from nbdl.mx.gluon.nn.activations import Activation
from nbdl.mx.gluon.nn.basic_layers import parameter

__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D",
    "Conv3DTranspose", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D",
    "GlobalMaxPool2D", "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D", "ReflectionPad2D",
]  # fmt: skip


class _Windowed(HybridBlock):
    _rank: int
    _kwargs: dict[str, Any]

    def _sizes(self, **given: Any) -> dict[str, tuple[int, ...]]:
        sizes = {
            key: read_shape(value) * (self._rank if isinstance(value, integer_types) else 1)
            for key, value in given.items()
        }
        for key, value in sizes.items():
            if len(value) != self._rank:
                raise error(
                    ValueError,
                    f"{type(self).__name__}: expected {key} to be {self._rank} numbers, got {value}",
                )
        return sizes

    def _layout(self, layout: str | None) -> str:
        axes = "DHW"[-self._rank :]
        if layout not in (None, f"NC{axes}", f"N{axes}C"):
            raise error(
                ValueError, f"{type(self).__name__}: the layout is NC{axes} or N{axes}C, got {layout!r}"
            )
        return layout or f"NC{axes}"


class _Conv(_Windowed):
    _operator = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._channels, self._in_channels = channels, in_channels
        self._kwargs = dict(self._sizes(kernel=kernel_size, stride=strides, dilate=dilation, pad=padding))
        self._kwargs.update(
            num_filter=channels, num_group=groups, no_bias=not use_bias, layout=self._layout(layout)
        )
        with self.name_scope():
            self.weight = parameter(
                self, "weight", self._filter((in_channels,) * (self._rank + 2)), weight_initializer
            )
            self.bias = parameter(self, "bias", (channels,), bias_initializer) if use_bias else None
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _alias(self) -> str:
        return "conv"

    def _filter(self, data: tuple[int, ...]) -> tuple[int, ...]:
        return OPERATORS[self._operator].fills(data, self._kwargs)["weight"]  # type: ignore[misc]

    def infer_shape(self, x: Any, *_: Any) -> None:
        self.weight.shape = self._filter(x.shape)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        out = getattr(F, self._operator)(x, weight, bias, name="fwd", **self._kwargs)
        return out if self.act is None else self.act(out)

    def extra_repr(self) -> str:
        settings, shape = self._kwargs, self.weight.shape
        inputs = shape[0] if self._operator != "Convolution" else shape[settings["layout"].find("C")]
        parts = [
            f"{inputs or None} -> {self._channels}, kernel_size={settings['kernel']}",
            f"stride={settings['stride']}",
        ]
        parts += [f"padding={settings['pad']}"] * any(settings["pad"])
        parts += [f"dilation={settings['dilate']}"] * (max(settings["dilate"]) > 1)
        parts += [f"groups={settings['num_group']}"] * (settings["num_group"] > 1)
        return ", ".join(
            parts + ["bias=False"] * settings["no_bias"] + [repr(self.act)] * (self.act is not None)
        )


class _ConvTranspose(_Conv):
    _operator = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs.update(self._sizes(adj=output_padding))


class _Pool(_Windowed):
    _kind: str

    def __init__(
        self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *rest: Any, **kwargs: Any
    ) -> None:
        # The order of these two differs from class to class in MXNet.
        layout_first = self._rank == 1 or (self._rank, self._kind) == (2, "max")
        names = ["layout", "ceil_mode"][:: 1 if layout_first else -1] + ["count_include_pad"] * (
            self._kind == "avg"
        )
        if len(rest) > len(names) or kwargs.keys() & names[: len(rest)]:
            raise error(
                TypeError, f"{type(self).__name__}: after padding it takes {', '.join(names)}, each once"
            )
        given = dict(zip(names, rest, strict=False)) | {
            name: kwargs.pop(name) for name in names if name in kwargs
        }
        layout, ceil_mode = given.get("layout"), given.get("ceil_mode")
        super().__init__(**kwargs)
        self._kwargs = dict(self._sizes(kernel=pool_size, stride=strides or pool_size, pad=padding))
        self._kwargs.update(global_pool=False, pool_type=self._kind, layout=self._layout(layout))
        self._kwargs.update(pooling_convention="full" if ceil_mode else "valid")
        if self._kind == "avg":
            self._kwargs["count_include_pad"] = given.get("count_include_pad", True)

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def extra_repr(self) -> str:
        text = "size={kernel}, stride={stride}, padding={pad}, ceil_mode={0}, global_pool={global_pool}, "
        text += "pool_type={pool_type}, layout={layout}"
        return text.format(self._kwargs["pooling_convention"] == "full", **self._kwargs)


class _GlobalPool(_Pool):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, layout=layout, ceil_mode=True, **kwargs)
        self._kwargs["global_pool"] = True


def _family(name: str, base: type, **members: Any) -> list[Any]:
    """The classes for windows of one, two and three dimensions."""
    return [type(name.format(n), (base,), {"_rank": n, "__module__": __name__, **members}) for n in (1, 2, 3)]


Conv1D, Conv2D, Conv3D = _family("Conv{}D", _Conv)
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = _family("Conv{}DTranspose", _ConvTranspose)
MaxPool1D, MaxPool2D, MaxPool3D = _family("MaxPool{}D", _Pool, _kind="max")
AvgPool1D, AvgPool2D, AvgPool3D = _family("AvgPool{}D", _Pool, _kind="avg")
GlobalMaxPool1D, GlobalMaxPool2D, GlobalMaxPool3D = _family("GlobalMaxPool{}D", _GlobalPool, _kind="max")
GlobalAvgPool1D, GlobalAvgPool2D, GlobalAvgPool3D = _family("GlobalAvgPool{}D", _GlobalPool, _kind="avg")


class ReflectionPad2D(HybridBlock):
    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = (0,) * 4 + (padding,) * 4 if isinstance(padding, integer_types) else padding

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
