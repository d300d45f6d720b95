"""What distributions share, and what a user's own may use."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


class lazy_property:
    """An attribute that is computed once, on first use, and has a gradient even if that is under no_grad."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with core.enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype of the first tensor, or else the default one."""
    if all(isinstance(each, Tensor) and each.shape == values[0].shape for each in values):
        return values
    dtype = next((each.dtype for each in values if isinstance(each, Tensor)), core.get_default_dtype())
    for each in values:
        if not isinstance(each, Tensor | numbers.Real):
            message = f"expected tensors or numbers as parameters, got {type(each).__name__}"
            raise error(ValueError, message, "convert it with nbdl.as_tensor(...)")
    like = next((each for each in values if isinstance(each, Tensor)), None)
    full = core.full if like is None else like.new_full
    tensors = [each if isinstance(each, Tensor) else full((), each, dtype=dtype) for each in values]
    return tuple(tensors if len({each.shape for each in tensors}) < 2 else core.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one rounding step away from 0 and 1."""
    step = core.finfo(probs.dtype).eps
    return probs.clamp(step, 1 - step)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.flatten(-dim).sum(-1) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return core.randn(tuple(shape), dtype=dtype, device=device)
