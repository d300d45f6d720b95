"""Dropping elements, or whole channels, at random."""

from __future__ import annotations

from collections.abc import Callable

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.core.dispatch import apply, scalar
from nbdl.core.inplace import overwrite
from nbdl.core.promotion import expect_kind
from nbdl.core.sampling import dropout_key
from nbdl.core.tensors import expect_tensor
from nbdl.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from nbdl.ops import activations

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def _check_chance(p: float) -> None:
    if not 0 <= p <= 1:
        raise error(ValueError, f"dropout probability has to be between 0 and 1, but got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others by 1 / (1 - p)."""
    _check_chance(p)
    if not training or p == 0:
        return input
    if inplace:
        return overwrite(input, dropout, p)
    chance = scalar(float(p), expect_kind("dropout", input, "f")._data.dtype)
    return apply(activations.dropout, (input, chance, dropout_key(input.device)))


def _zeroed(input: Tensor, factors: Tensor, p: float) -> Tensor:
    return input * factors


def _saturated(input: Tensor, factors: Tensor, p: float) -> Tensor:
    """Dropped elements take SELU's lowest value, and the whole keeps a mean of 0 and a variance of 1."""
    if p == 1:
        return input * 0
    lowest = -SELU_ALPHA * SELU_SCALE
    return (core.where(factors > 0, input, lowest) - lowest * p) * ((1 - p) * (1 + p * lowest**2)) ** -0.5


def _by_leading(
    drop: Callable[..., Tensor], input: Tensor, leading: int, p: float, training: bool, inplace: bool
) -> Tensor:
    """Draw once for each place in the `leading` dimensions."""
    _check_chance(p)
    if not training or p == 0:
        return input
    shape = expect_kind("dropout", input, "f")._data.shape
    factors = dropout(input.new_ones(shape[:leading] + (1,) * (len(shape) - leading)), p)
    return overwrite(input, drop, factors, p) if inplace else drop(input, factors, p)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drop whole channels of (batch, channels, length) or (channels, length)."""
    if (rank := expect_tensor("dropout1d", input).ndim) not in (2, 3):
        raise error(RuntimeError, f"dropout1d: expected 2 or 3 dimensions, got shape {input._data.shape}")
    return _by_leading(_zeroed, input, rank - 1, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drop whole channels of (batch, channels, height, width)."""
    if expect_tensor("dropout2d", input).ndim != 4:
        warn(
            f"dropout2d: expected 4 dimensions, and reads shape {input._data.shape} as (batch, channels, ...)"
        )
    return _by_leading(_zeroed, input, 2, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drop whole channels of (batch, channels, depth, height, width), with or without the batch."""
    if (rank := expect_tensor("dropout3d", input).ndim) not in (4, 5):
        warn(f"dropout3d: expected 4 or 5 dimensions, and reads shape {input._data.shape} as (channels, ...)")
    return _by_leading(_zeroed, input, 2 if rank == 5 else 1, p, training, inplace)


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout for SELU networks, which keeps the mean and variance of a standardised input."""
    return _by_leading(_saturated, input, expect_tensor("alpha_dropout", input).ndim, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return _by_leading(_saturated, input, 2, p, training, inplace)
