"""Operators that end a network and start its gradient, whatever arrives from behind them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

from nbdl import core
from nbdl.core import Tensor
from nbdl.core.function import Function
from nbdl.mx._ops.attributes import Shape
from nbdl.mx._ops.picking import one_hot
from nbdl.mx._ops.table import Attrs, constant, expect_shape, op


class _Supplied(Function):
    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, *inputs: Tensor) -> Any:
        ctx.gradients = backward
        return forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, *ctx.gradients(*grads)


@lru_cache(256)
def _called(name: str) -> Any:
    return type(name, (_Supplied,), {})


def with_gradient(
    name: str, forward: Callable[..., Any], backward: Callable[..., Sequence[Any]], *inputs: Tensor
) -> Any:
    """`forward(*inputs)`, as one node called `name` whose gradients are `backward(*output_gradients)`."""
    return _called(name).apply(forward, backward, *inputs)


def _head(name: str, data: Tensor, out: Tensor, gradient: Callable[[Tensor], Tensor]) -> Tensor:
    if not (data.requires_grad and core.is_grad_enabled()):
        return out
    return with_gradient(name, lambda _: out, lambda g: [gradient(g).reshape(data.shape)], data)


def _labels(name: str, data: Tensor, label: Tensor, shape: Shape) -> Tensor:
    if label.numel() != math.prod(shape):
        expect_shape(name, "a label", label, shape, f"data of shape {data._data.shape}")
    return constant(label).reshape(shape).clone()  # the next batch may be loaded before backward


def _label_shape(data: Shape, attrs: Attrs) -> dict[str, Shape]:
    if attrs["multi_output"]:
        return {"label": data[:1] + data[2:]}
    return {"label": data[:-1] if attrs["preserve_shape"] else data[:1]}


@op("SoftmaxOutput", "Softmax", fills=_label_shape)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Literal["null", "batch", "valid"] = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Tensor:
    shape, rows = data._data.shape, constant(data)
    if multi_output:
        rows = rows.reshape(*shape[:2], -1)
    else:
        rows = rows.reshape(-1, shape[-1]) if preserve_shape else rows.reshape(shape[0], -1)
    chances, classes = rows.softmax(1), rows.shape[1]
    if not (data.requires_grad and core.is_grad_enabled()):
        return chances.reshape(shape)
    soft = label.shape == shape
    labels = _labels("SoftmaxOutput", data, label, rows.shape if soft else (len(rows), *rows.shape[2:]))

    def gradient(arrived: Tensor) -> Tensor:
        if soft:
            return (chances - labels) * grad_scale * (arrived.reshape(rows.shape) if out_grad else 1)
        wanted = one_hot(labels, depth=classes).movedim(-1, 1).to(data.dtype)
        if smooth_alpha:
            wanted = wanted * (1 - smooth_alpha) + (1 - wanted) * (smooth_alpha / (classes - 1))
        grad, counted = chances - wanted, labels != ignore_label
        if use_ignore:
            grad = grad * counted.unsqueeze(1)
        if normalization == "valid":
            grad = grad / (counted.sum().clamp(min=1) if use_ignore else labels.numel())
        else:
            grad = grad / (math.prod(rows.shape[2:]) * (len(rows) if normalization == "batch" else 1))
        grad = grad * grad_scale
        return grad * arrived.reshape(rows.shape) if out_grad else grad

    return _head("SoftmaxOutput", data, chances.reshape(shape).clone(), gradient)


def _add_regression(name: str, link: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> None:
    @op(name, fills=lambda data, _: {"label": data[:1] if data[1:] == (1,) else data})
    def regression(data: Tensor, label: Tensor, *, grad_scale: float = 1) -> Tensor:
        out = link(constant(data))
        if not (data.requires_grad and core.is_grad_enabled()):
            return out
        miss = out - _labels(name, data, label, data._data.shape)
        return _head(name, data, out, lambda _: slope(miss) * (grad_scale / math.prod(miss.shape[1:])))


_add_regression("LinearRegressionOutput", core.clone, core.positive)
_add_regression("LogisticRegressionOutput", core.sigmoid, core.positive)
_add_regression("MAERegressionOutput", core.clone, core.sign)


@op("SVMOutput", fills=lambda data, _: {"label": data[:1]})
def svm_output(
    data: Tensor,
    label: Tensor,
    *,
    margin: float = 1,
    regularization_coefficient: float = 1,
    use_linear: bool = False,
) -> Tensor:
    scores = constant(data).clone()
    side = one_hot(_labels("SVMOutput", data, label, data.shape[:1]), depth=data.shape[1], off_value=-1)
    short = (margin - side * scores).relu()
    grad = -side * (short.sign() if use_linear else 2 * short) * regularization_coefficient
    return _head("SVMOutput", data, scores, lambda _: grad)


@op("MakeLoss", same=True)
def make_loss(
    data: Tensor,
    *,
    grad_scale: float = 1,
    valid_thresh: float = 0,
    normalization: Literal["null", "batch", "valid"] = "null",
) -> Tensor:
    if not (data.requires_grad and core.is_grad_enabled()):
        return data
    out = constant(data).clone()
    count: Any = math.prod(out.shape[:-1]) if normalization == "batch" else 1
    if normalization == "valid":
        count = (out > valid_thresh).sum().clamp(min=1)
    return _head("MakeLoss", data, out, lambda g: core.ones_like(g) * grad_scale / count)


@op("make_loss", same=True, outputs=lambda _: ["loss"])
def make_plain_loss(data: Tensor) -> Tensor:
    return make_loss(data)
