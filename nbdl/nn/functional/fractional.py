"""Max pooling over windows whose spacing is random, and on average a fraction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn.functional._arguments import Sizes, each_dim, is_batched, layout, named

__all__ = ["fractional_max_pool2d", "fractional_max_pool3d"]


def _places(sample: Tensor, length: int, count: int, taps: int) -> Tensor:
    """Along one dimension, (..., windows, taps). The last window ends at the edge."""
    spacing, numbers = (length - taps) / max(count - 1, 1), core.arange(count, device=sample.device)
    starts = ((numbers + sample) * spacing).long() - (sample * spacing).long()
    return starts.masked_fill(numbers == count - 1, length - taps).unsqueeze(-1) + core.arange(
        taps, device=sample.device
    )


def _fractional_max_pool(rank: int) -> Callable[..., Any]:
    name = f"fractional_max_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """The largest element of each window. Every channel of every sample draws windows of its own."""
        shape = layout(name, input).shape
        is_batched(name, shape, rank)
        lead, plane, size = shape[:-rank], shape[-rank:], each_dim(name, "kernel_size", kernel_size, rank, 1)
        if output_size is None:
            if output_ratio is None:
                raise error(ValueError, f"{name}: expected an output_size or an output_ratio, got neither")
            ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
            output_size = [int(length * ratio) for length, ratio in zip(plane, ratios, strict=True)]
        counts = each_dim(name, "output_size", output_size, rank, 1)
        if any(count + taps - 1 > length for length, count, taps in zip(plane, counts, size, strict=True)):
            raise error(
                RuntimeError, f"{name}: {counts} windows of {size} do not fit an input of shape {shape}"
            )
        samples = (
            core.rand(*lead, rank, dtype=input.dtype, device=input.device)
            if _random_samples is None
            else _random_samples
        )
        draws = samples.reshape(*lead, rank).split(1, -1)
        places = core.zeros(1, 1, dtype=core.int64, device=input.device)
        for length, count, taps, draw in zip(
            plane, counts, size, draws[::-1] if rank == 2 else draws, strict=True
        ):
            places = (
                places[..., :, None, :, None] * length
                + _places(draw, length, count, taps)[..., None, :, None, :]
            )
            places = places.flatten(-2).flatten(-3, -2)
        best, chosen = input.flatten(-rank).gather(-1, places.flatten(-2)).view(places.shape).max(-1, True)
        best = best.view(lead + counts)
        return (best, places.gather(-1, chosen).view(lead + counts)) if return_indices else best

    return named(function, name)


fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
