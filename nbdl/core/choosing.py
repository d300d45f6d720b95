"""Random choices by given probabilities. They are ops on drawn noise, so they read no value."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base import dtypes
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.core.dispatch import apply
from nbdl.core.draws import deliver, draw, working
from nbdl.core.generator import Generator
from nbdl.core.inplace import assign
from nbdl.core.promotion import convert, expect_kind
from nbdl.core.tensors import Tensor, expect_tensor, method
from nbdl.ops import elementwise
from nbdl.ops.spec import FLOAT64

_COMPARED_AT_ONCE = 2**16
"""Up to so many pairs of a sample and a category, comparing them all is quicker than bisecting."""


def _complaint(value: Any, kind: type[Exception], message: str, fix: str) -> Exception:
    return error(kind, message.replace("{}", str(value)), fix)


def require(values: Tensor, ok: Tensor, kind: type[Exception], message: str, fix: str = "") -> Tensor:
    """`values`, if all of `ok` holds. Otherwise raises, with the first offender for the `{}` in `message`.

    It is an op, so it costs a compiled step no reading of values.
    """
    return apply(elementwise.check, (values, ok), ((_complaint, kind, message, fix),))


def is_eager() -> bool:
    """Whether values exist already, so that looking at them is cheaper than `require`."""
    context = local.context
    return context.recorder is None and context.later is None


def _below(p: Any, input: Tensor, generator: Generator | None, like: Tensor | None = None) -> Tensor:
    """For each element of `input`, True with probability `p`."""
    if isinstance(p, Tensor):
        kind = working(expect_kind("bernoulli", p, "f")._data.dtype)
        p = convert(p.detach(), kind)
        p = require(p, (p >= 0) & (p <= 1), RuntimeError, "bernoulli: expected p in [0, 1], got {}")
    elif 0 <= p <= 1:
        kind = FLOAT64
    else:
        raise error(RuntimeError, f"bernoulli: expected p in [0, 1], got {p}")
    return draw(input._data.shape, kind, input.device, generator, lambda g, n: g._uniform(n, kind), like) < p


@method
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """1 with the probability in `input`, or with `p` if that is given, and 0 otherwise."""
    expect_tensor("bernoulli", input)
    made = _below(input if p is None else p, input, generator).to((input if out is None else out).dtype)
    if input.requires_grad and out is None:
        made = made + input.sign() * 0  # part of the graph, as in PyTorch, for straight-through estimators
    return deliver(made, out)


@method
def bernoulli_(self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    return assign(self, _below(p, self, generator, self).to(self.dtype))


@method
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Positions in each row, chosen in proportion to the row's weights."""
    shape = expect_kind("multinomial", input, "f")._data.shape
    if len(shape) not in (1, 2) or not shape[-1]:
        message = f"multinomial: expected a row of weights or a matrix of rows, got shape {shape}"
        raise error(RuntimeError, message, "reshape it to (-1, categories)")
    if num_samples <= 0 or (num_samples > shape[-1] and not replacement):
        message = f"multinomial: cannot draw {num_samples} samples from {shape[-1]} categories"
        raise error(RuntimeError, message, "pass replacement=True" if num_samples > 0 else "")
    kind, device = working(input._data.dtype), input.device
    weights = convert(input.detach(), kind)
    _check_weights(weights)
    if replacement and num_samples > 1:
        bounds = weights.cumsum(-1)
        points = draw(
            (*shape[:-1], num_samples), FLOAT64, device, generator, lambda g, n: g._uniform(n, FLOAT64)
        )
        chosen = _count_below((bounds / bounds[..., -1:]).double(), points)
    else:
        # A race: each category waits for a time that is exponential at its weight's rate.
        speeds = weights / draw(
            shape, kind, device, generator, lambda g, n: -np.log1p(-g._uniform(n, FLOAT64))
        )
        chosen = speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples).indices
    return deliver(chosen, out)


def _check_weights(weights: Tensor) -> None:
    if is_eager() and weights.numel() and weights.is_cpu:
        peaks = (array := weights._values()).max(-1)
        if array.min() >= 0 and peaks.min() > 0 and peaks.max() < np.inf:
            return
    message = "multinomial: the probability tensor contains {}, and weights must be finite and at least 0"
    require(weights, (weights >= 0) & (weights < np.inf), RuntimeError, message, "take the softmax of logits")
    total = weights.sum(-1)
    require(total, total > 0, RuntimeError, "multinomial: the weights of a row add up to {}")


def _count_below(bounds: Tensor, points: Tensor) -> Tensor:
    """How many of a row's rising `bounds`, which end above every point, lie below each of its points."""
    size = bounds.shape[-1]
    if points.numel() * size <= _COMPARED_AT_ONCE:
        return (bounds.unsqueeze(-2) < points.unsqueeze(-1)).sum(-1)
    count = points.new_zeros(points.shape, dtype=dtypes.int64)
    for bit in reversed(range(size.bit_length())):
        probe = (count + (2**bit - 1)).clamp(max=size - 1)
        count = count + (bounds.gather(-1, probe) < points) * 2**bit
    return count
