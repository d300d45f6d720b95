"""Linear and bilinear maps, and one-hot codes."""

from __future__ import annotations

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.core.tensors import expect_tensor
from nbdl.ops import library, losses

__all__ = ["bilinear", "linear", "one_hot"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for an input of (..., in) and a weight of (out, in)."""
    if casting.regions:
        input, weight, bias = casting.lowered(input, weight, bias)
    return apply(library.linear, (input, weight) if bias is None else (input, weight, bias))


@casting.in_float32
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, with a weight of (out, in1, in2)."""
    first, second, shape = (expect_tensor("bilinear", each)._data.shape for each in (input1, input2, weight))
    if len(shape) != 3 or first[:-1] != second[:-1] or first[-1:] + second[-1:] != shape[1:]:
        raise error(
            RuntimeError,
            "bilinear: expected inputs of (..., in1) and (..., in2) and a weight of (out, in1, in2), "
            f"got {first}, {second} and {shape}",
        )
    if bias is not None and bias._data.shape != shape[:1]:
        raise error(RuntimeError, f"bilinear: expected a bias of shape {shape[:1]}, got {bias._data.shape}")
    halfway = linear(input2, weight.flatten(0, 1)).view(*first[:-1], *shape[:2])
    out = (halfway * input1.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A last dimension of 0s with a 1 at each label. Without `num_classes` it reads the largest label."""
    if tensor.dtype is not core.int64:
        raise error(
            RuntimeError, f"one_hot: expected labels of nbdl.int64, got {tensor.dtype}", "use .long()"
        )
    classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    labels = apply(losses.check_labels, (tensor,), (classes, 0, RuntimeError))
    return (labels.unsqueeze(-1) == core.arange(classes, device=labels.device)).long()
