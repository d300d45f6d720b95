"""Samplers that draw until they accept.

Where each element's numbers start in the stream depends on all the elements before it. So these read their
parameters and loop in Python, which is the price of giving PyTorch's numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.core.creation import adopt
from nbdl.core.draws import stream_of
from nbdl.core.generator import Generator
from nbdl.core.tensors import Tensor
from nbdl.ops.spec import FLOAT64

_THIRD = float(np.float32(1 / 3))
"""PyTorch rounds it so, which shows in the eighth digit of a gamma sample."""


class Source:
    """Hands out single numbers from blocks drawn ahead. `close` gives the rest back to the generator."""

    def __init__(self, stream: Generator, block: int) -> None:
        self._stream, self._block = stream, block
        self._before: Any = None
        self._left: list[float] = []
        self.uniform: Callable[[], float] = self._numbers().__next__

    def _numbers(self) -> Iterator[float]:
        while True:
            self._before = self._stream._stream().state
            left = self._left = Generator._uniform(self._stream, self._block, FLOAT64)[::-1].tolist()
            while left:
                yield left.pop()

    def normal(self) -> float:
        stream = self._stream
        spare, stream._spare = stream._spare, None
        if spare is not None:
            return spare
        angle, radius = math.tau * self.uniform(), math.sqrt(-2 * math.log1p(-self.uniform()))
        stream._spare = radius * math.sin(angle)
        return radius * math.cos(angle)

    def close(self) -> None:
        if self._left:
            self._stream._stream().state = self._before
            Generator._uniform(self._stream, self._block - len(self._left), FLOAT64)
        del self.uniform  # it refers back to this object


def each(sample: Callable[..., float], generator: Generator | None, *parameters: Tensor) -> Tensor:
    """One `sample(source, *numbers)` for each element of the parameters, which have one shape and dtype."""
    first, device = parameters[0]._data, parameters[0].device
    columns = [each._values().astype(FLOAT64).ravel().tolist() for each in parameters]
    source = Source(stream_of(generator, device), min(8 * len(columns[0]) + 8, 4096))
    try:
        values = np.array([sample(source, *numbers) for numbers in zip(*columns, strict=True)], FLOAT64)
    finally:
        source.close()
    return adopt(local.context.quietly(values.reshape(first.shape).astype, first.dtype), device=device)


def _log(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf


def gamma(source: Source, shape: float) -> float:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000)."""
    if not 0 < shape < math.inf:
        return shape if shape >= 0 else math.nan
    scale = 1.0
    if shape < 1:
        scale, shape = (1 - source.uniform()) ** (1 / shape), shape + 1
    d = shape - _THIRD
    c = 1 / math.sqrt(9 * d)
    while True:
        x = source.normal()
        v = (1 + c * x) ** 3
        if v > 0:
            u = 1 - source.uniform()
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return scale * d * v


def poisson(source: Source, rate: float) -> float:
    """Knuth's product of uniform numbers, and from 10 on Hörmann's transformed rejection (1993)."""
    if not 0 < rate < math.inf:
        return rate
    if rate < 10:
        count, product, limit = 0, source.uniform(), math.exp(-rate)
        while product > limit:
            count, product = count + 1, product * source.uniform()
        return count
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, area, sure = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = source.uniform() - 0.5, source.uniform()
        edge = max(0.5 - abs(u), 1e-30)
        k = math.floor((2 * a / edge + b) * u + rate + 0.43)
        if edge >= 0.07 and v <= sure:
            return k
        if k < 0 or (edge < 0.013 and v > edge):
            continue
        if _log(v * area / (a / edge**2 + b)) <= k * math.log(rate) - rate - math.lgamma(k + 1):
            return k


def binomial(source: Source, trials: float, p: float) -> float:
    """A count of geometric gaps, and from a mean of 10 on Hörmann's transformed rejection (1993)."""
    if trials <= 0 or p <= 0:
        return 0
    if p >= 1 or not math.isfinite(trials * p):
        return trials * min(p, 1)
    if p > 0.5:
        return trials - binomial(source, trials, 1 - p)
    if trials * p < 10:
        count, used, miss = -1, 0.0, math.log1p(-p)
        while used <= trials:
            gap = _log(source.uniform()) / miss
            count, used = count + 1, used + math.ceil(min(gap, trials + 1))
        return count
    spread = math.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a, area, mode = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * spread, math.floor((trials + 1) * p)

    def log_mass(k: int) -> float:
        return k * math.log(p / (1 - p)) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)

    while True:
        u, v = source.uniform() - 0.5, source.uniform()
        edge = max(0.5 - abs(u), 1e-30)
        k = math.floor((2 * a / edge + b) * u + trials * p + 0.5)
        if 0 <= k <= trials and (
            (edge >= 0.07 and v <= 0.92 - 4.2 / b)
            or _log(v * area / (a / edge**2 + b)) <= log_mass(k) - log_mass(mode)
        ):
            return k
