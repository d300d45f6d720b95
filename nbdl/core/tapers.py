"""Window functions, which taper a stretch of signal towards its ends."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core.arguments import Function, factory, named
from nbdl.core.creation import Device, DType, adopt, kind_of, new_shape
from nbdl.core.tensors import Tensor

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window"]

Curve = Callable[[np.ndarray], np.ndarray]
"""Of an angle that goes once round the circle."""


def _sampled(
    name: str, curve: Curve, length: int, periodic: bool, dtype: DType, device: Device, tracked: bool
) -> Tensor:
    """A periodic window is one point longer, less its last."""
    (count,), kind = new_shape((length,)), kind_of(dtype)
    if dtypes.kind(kind) != "f":
        raise error(RuntimeError, f"{name}: expected a floating-point dtype, got {kind}")
    angles = np.linspace(0, 2 * np.pi, count, endpoint=not periodic)
    return adopt((np.ones(1) if count == 1 else curve(angles)).astype(kind), tracked, device)


def _window(name: str, curve: Curve) -> Function:
    def function(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DType = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return _sampled(name, curve, window_length, periodic, dtype, device, requires_grad)

    return factory(named(name, function))


hann_window = _window("hann_window", lambda x: 0.5 - 0.5 * np.cos(x))
blackman_window = _window("blackman_window", lambda x: 0.42 - 0.5 * np.cos(x) + 0.08 * np.cos(2 * x))
bartlett_window = _window("bartlett_window", lambda x: 1 - np.abs(x / np.pi - 1))


@factory
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DType = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return _sampled(
        "hamming_window",
        lambda x: alpha - beta * np.cos(x),
        window_length,
        periodic,
        dtype,
        device,
        requires_grad,
    )
