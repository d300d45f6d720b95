"""Containers, dense layers, dropout and normalisation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import ndarray as nd
from nbdl.mx._ops.layers import ACTIVATIONS, fully_connected
from nbdl.mx.base import expect_dense
from nbdl.mx.gluon.block import Block, HybridBlock
from nbdl.mx.gluon.nn.activations import Activation
from nbdl.mx.ndarray._calls import call

__all__ = [
    "BatchNorm", "BatchNormReLU", "Dense", "Dropout", "Embedding", "Flatten", "GroupNorm", "HybridLambda",
    "HybridSequential", "InstanceNorm", "Lambda", "LayerNorm", "Sequential",
]  # fmt: skip


_SEVERAL = (tuple, list)


class Listing(Block):
    """A block whose children are a list."""

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        part = type(self)(prefix=self._prefix)
        part.add(*chosen)
        return part

    def _in_turn(self, x: Any, *args: Any) -> Any:
        """A child that gives several results hands them all to the next."""
        rest: Any = args
        for block in self._children.values():
            x, rest = block(x, *rest), ()
            if isinstance(x, _SEVERAL):
                x, *rest = x
        return (x, *rest) if rest else x


class Sequential(Listing):
    forward = Listing._in_turn


class HybridSequential(Listing, HybridBlock):
    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return self._in_turn(x, *args)


def parameter(block: Block, name: str, shape: tuple[int, ...], init: Any, **settings: Any) -> Any:
    return block.params.get(name, shape=shape, init=init, allow_deferred_init=True, **settings)


class Dense(HybridBlock):
    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        with self.name_scope():
            self.weight = parameter(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
            self.bias = parameter(self, "bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def infer_shape(self, x: Any, *_: Any) -> None:
        self.weight.shape = self._units, math.prod(x.shape[1:]) if self._flatten else x.shape[-1]

    def forward(self, x: Any, *others: Any, **named: Any) -> Any:
        """While compiling, a small network's time is all in Python, so layer and activation are one call."""
        act = self.act
        plain = self._built_in and self._first_inputs and x.__class__ is nd.NDArray and not (others or named)
        if not plain or local.context.recorder is None or self.weight._deferred_init:
            return super().forward(x, *others, **named)
        if act is not None and (
            act.__class__ is not Activation or act._forward_hooks or act._forward_pre_hooks
        ):
            return super().forward(x)
        bias = None if self.bias is None else self.bias.data(x._ctx)
        return call(self._whole, (x, self.weight.data(x._ctx), bias), name="FullyConnected")

    def _whole(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        out = fully_connected(x, weight, bias, num_hidden=self._units, flatten=self._flatten)
        return out if self.act is None else ACTIVATIONS[self.act._act_type](out)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        out = F.FullyConnected(
            x, weight, bias, num_hidden=self._units, no_bias=bias is None, flatten=self._flatten, name="fwd"
        )
        return out if self.act is None else self.act(out)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'}"


class Dropout(HybridBlock):
    """One mask is shared along each of `axes`."""

    def __init__(self, rate: float, axes: tuple[int, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")

    def extra_repr(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"


class Embedding(HybridBlock):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        expect_dense("row_sparse" if sparse_grad else None)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype}
        self.weight = parameter(self, "weight", (input_dim, output_dim), weight_initializer, dtype=dtype)

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def extra_repr(self) -> str:
        return "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)


class Flatten(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


class _Norm(HybridBlock):
    """`scale` and `center` say whether gamma and beta are trained."""

    _kwargs: dict[str, Any]

    def _add_affine(self, size: int, center: bool, scale: bool, beta_init: Any, gamma_init: Any) -> None:
        self.gamma = parameter(self, "gamma", (size,), gamma_init, differentiable=scale)
        self.beta = parameter(self, "beta", (size,), beta_init, differentiable=center)

    def infer_shape(self, x: Any, *_: Any) -> None:
        for param in self._reg_params.values():
            param.shape = (x.shape[self._kwargs["axis"]],)

    def extra_repr(self) -> str:
        settings = self._kwargs | {"in_channels": self.gamma.shape[0] or None}
        return ", ".join(f"{key}={value!r}" for key, value in settings.items())


class BatchNorm(_Norm):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = dict(
            axis=axis, eps=epsilon, momentum=momentum, fix_gamma=not scale, use_global_stats=use_global_stats
        )
        self._add_affine(in_channels, center, scale, beta_initializer, gamma_initializer)
        self.running_mean = parameter(
            self, "running_mean", (in_channels,), running_mean_initializer, differentiable=False
        )
        self.running_var = parameter(
            self, "running_var", (in_channels,), running_variance_initializer, differentiable=False
        )

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if np.dtype(dtype) == np.float16 else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    def hybrid_forward(self, F: Any, *args: Any, **params: Any) -> Any:
        return F.relu(super().hybrid_forward(F, *args, **params))


class LayerNorm(_Norm):
    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis}
        self._axis, self._epsilon = axis, epsilon
        self._add_affine(in_channels, center, scale, beta_initializer, gamma_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, **self._kwargs)


class InstanceNorm(LayerNorm):
    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, *args, **kwargs)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        if self._axis == 1:
            return F.InstanceNorm(data, gamma, beta, eps=self._epsilon, name="fwd")
        out = F.InstanceNorm(F.swapaxes(data, 1, self._axis), gamma, beta, eps=self._epsilon, name="fwd")
        return F.swapaxes(out, 1, self._axis)


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups}
        self._add_affine(num_groups, center, scale, beta_initializer, gamma_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, **self._kwargs)


class _Wrapping(Block):
    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        if not (hasattr(nd, function) if isinstance(function, str) else callable(function)):
            raise error(ValueError, f"expected a function or the name of an operator, got {function!r}")
        self._function = function

    def extra_repr(self) -> str:
        return str(getattr(self._function, "__name__", self._function))


class Lambda(_Wrapping):
    """A function of arrays, or the operator of that name, as a block."""

    def forward(self, *args: Any) -> Any:
        return (getattr(nd, self._function) if isinstance(self._function, str) else self._function)(*args)


class HybridLambda(_Wrapping, HybridBlock):
    """The same for a function that takes F first."""

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return (
            getattr(F, self._function)(*args) if isinstance(self._function, str) else self._function(F, *args)
        )
