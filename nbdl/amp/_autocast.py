"""Regions in which products run in 16 bits. `nbdl.core.casting` does the converting."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any

from nbdl.base import devices, dtypes, gpu
from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.core import Tensor, casting


def is_on(name: str, device_type: str, enabled: bool) -> bool:
    """Whether what was asked for can be had. For a missing GPU it warns, and for the CPU it raises."""
    kind = devices.device(device_type).type
    if enabled and kind == "cpu":
        raise error(
            NotImplementedError,
            f"{name} on the CPU is not supported by nbdl",
            "pass enabled=False: float32 is nbdl's fastest dtype",
        )
    if enabled and (kind != "cuda" or gpu.problem()):
        warn(f"{name} is disabled, because device {device_type!r} is not available")
        return False
    return bool(enabled)


def is_autocast_available(device_type: str) -> bool:
    return device_type == "cuda" and not gpu.problem()


def is_autocast_enabled(device_type: str = "cuda", /) -> bool:
    return device_type == "cuda" and local.context.autocast is not None


def get_autocast_dtype(device_type: str, /) -> dtypes.dtype:
    if device_type == "cpu":
        return dtypes.bfloat16
    current = local.context.autocast
    return dtypes.float16 if current is None else dtypes.from_numpy(current)


class autocast(ContextDecorator):
    """Inside, products on a GPU run in `dtype`, and sums, norms and losses in float32.

    Weights are converted at each use, so `cache_enabled` changes no result.
    """

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        kind = get_autocast_dtype("cuda") if dtype is None else dtypes.as_dtype(dtype)
        # PyTorch too turns itself off when asked for a dtype that is not of 16 bits.
        on = is_on("autocast", device_type, enabled and dtypes.is_half(kind._numpy))
        self._dtype = kind._numpy if on else None
        self._applies = devices.device(device_type).type == "cuda"

    def __enter__(self) -> autocast:
        context = local.context
        context.outer_autocasts.append(context.autocast)
        if self._applies:
            context.autocast = self._dtype
        if self._dtype is not None:
            casting.regions.append(None)
        return self

    def __exit__(self, *exception: object) -> None:
        local.context.autocast = local.context.outer_autocasts.pop()
        if self._dtype is not None:
            casting.regions.pop()


def _converted(value: Any, dtype: dtypes.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_converted(each, dtype) for each in value)
    eligible = isinstance(value, Tensor) and value.is_cuda and value.is_floating_point()
    return value.to(dtype) if eligible and value.dtype is not dtypes.float64 else value


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None
) -> Any:
    """For a `Function`'s forward. With `cast_inputs`, it gets that dtype under autocast and runs without."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        on = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), on and cast_inputs is None
        if cast_inputs is None or not on:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            named = {name: _converted(each, cast_inputs) for name, each in kwargs.items()}
            return fwd(ctx, *_converted(args, cast_inputs), **named)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Makes a `Function`'s backward run under the autocast of its forward, which has `custom_fwd`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *args)

    return backward
