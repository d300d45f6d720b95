"""Rules for the composites that ONNX has an operator for, since runtimes have fast kernels for those."""

from __future__ import annotations

from math import prod
from typing import Any

from nbdl.onnx._elementwise import BOOL, Rule
from nbdl.onnx._graph import Graph, Wire, constant, integers
from nbdl.onnx._moves import shape_of
from nbdl.ops.spec import FLOAT32, Shape
from nbdl.ops.windows import Widths


def _linear(g: Graph, x: Wire, weight: Wire, *bias: Wire) -> Wire:
    if len(shape_of(x)) == 2 and x.dtype.kind == "f":
        return g.add("Gemm", x, weight, *bias, transB=1)
    product = g.add("MatMul", x, g.add("Transpose", weight, perm=[1, 0]))
    return g.add("Add", product, *bias) if bias else product


def _sliding(size: Shape, stride: Shape, padding: Widths, dilation: Shape = ()) -> dict[str, list[int]]:
    pads = [before for before, _ in padding] + [after for _, after in padding]
    spread = {"dilations": list(dilation)} if dilation else {}
    return {"kernel_shape": list(size), "strides": list(stride), "pads": pads, **spread}


def _conv(g: Graph, x: Wire, weight: Wire, *rest: Any) -> Wire | None:
    *bias, stride, padding, dilation, groups = rest
    attributes = _sliding(shape_of(weight)[2:], stride, padding, dilation)
    if x.dtype != FLOAT32 or min(attributes["pads"]) < 0:
        return None
    return g.add("Conv", x, weight, *bias, group=groups, **attributes)


def _conv_transpose(g: Graph, x: Wire, weight: Wire, *rest: Any) -> Wire | None:
    *bias, stride, padding, dilation, groups, size = rest
    taps = shape_of(weight)[2:]
    extra = [
        wanted - ((n - 1) * s + (k - 1) * d + 1 - sum(widths))
        for wanted, n, s, k, d, widths in zip(
            size, shape_of(x)[2:], stride, taps, dilation, padding, strict=True
        )
    ]
    attributes = _sliding(taps, stride, padding, dilation)
    if (
        x.dtype != FLOAT32
        or min(attributes["pads"]) < 0
        or not all(0 <= e < s for e, s in zip(extra, stride, strict=True))
    ):
        return None
    return g.add("ConvTranspose", x, weight, *bias, group=groups, output_padding=extra, **attributes)


def _can_pool(x: Wire, size: Shape, padding: Widths) -> bool:
    fits = all(0 <= width < k for k, widths in zip(size, padding, strict=True) for width in widths)
    return x.dtype == FLOAT32 and len(size) <= 3 and fits


def _max_pool(g: Graph, x: Wire, size: Shape, stride: Shape, padding: Widths, dilation: Shape) -> Wire | None:
    return (
        g.add("MaxPool", x, **_sliding(size, stride, padding, dilation))
        if _can_pool(x, size, padding)
        else None
    )


def _sum_pool(g: Graph, x: Wire, size: Shape, stride: Shape, padding: Widths) -> Wire | None:
    if not _can_pool(x, size, padding):
        return None
    mean = g.add("AveragePool", x, count_include_pad=1, **_sliding(size, stride, padding))
    return g.add("Mul", mean, constant(prod(size), x.dtype))


def _normalize(g: Graph, x: Wire, eps: Wire, *rest: Any) -> Wire | None:
    *affine, dims, centered = rest
    shape = shape_of(x)
    axis = len(shape) - len(dims)
    is_layer_norm = centered and dims == tuple(range(axis, len(shape))) and affine and x.dtype == FLOAT32
    if not is_layer_norm or g.opset < 17 or eps.array is None or any(x.shape != shape[axis:] for x in affine):
        return None
    return g.add("LayerNormalization", x, *affine, axis=axis, epsilon=float(eps.array))


def _softmax(kind: str) -> Rule:
    def rule(g: Graph, x: Wire, dim: int) -> Wire | None:
        # Before opset 13 it spans every dimension from `dim` on.
        return g.add(kind, x, axis=dim) if x.shape and (g.opset >= 13 or dim == len(x.shape) - 1) else None

    return rule


def _with_alpha(kind: str) -> Rule:
    def rule(g: Graph, x: Wire, alpha: Wire) -> Wire | None:
        fixed = alpha.array is not None and alpha.shape == () and not alpha.name and x.dtype == FLOAT32
        return g.add(kind, x, alpha=float(alpha.array)) if fixed else None

    return rule


def _resize(g: Graph, x: Wire, sizes: Shape, scales: Any, cubic: bool, aligned: bool) -> Wire:
    unused = constant([], FLOAT32)
    to = [constant([1, 1, *scales], FLOAT32)] if scales else [unused, integers([*shape_of(x)[:2], *sizes])]
    places = "align_corners" if aligned else "half_pixel"
    mode = "cubic" if cubic else "linear"
    return g.move("Resize", x, unused, *to, mode=mode, coordinate_transformation_mode=places)


def _dropout(g: Graph, x: Wire, p: Wire, key: Wire) -> Wire:
    if p.array is not None and p.array == 1:
        return g.add("Mul", x, constant(0, x.dtype))
    return g.move("Dropout", x, p, constant(True, BOOL))


RULES: dict[str, Rule] = {
    "linear": _linear,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "sum_pool": _sum_pool,
    "normalize": _normalize,
    "softmax": _softmax("Softmax"),
    "log_softmax": _softmax("LogSoftmax"),
    "relu": lambda g, x: g.add("Relu", x) if x.dtype.kind == "f" else None,
    "sigmoid": lambda g, x: g.add("Sigmoid", x),
    "leaky_relu": _with_alpha("LeakyRelu"),
    "elu": _with_alpha("Elu"),
    "resize": _resize,
    "dropout": _dropout,
}
