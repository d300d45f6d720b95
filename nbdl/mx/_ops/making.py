"""Operators that make arrays, at random or not. Draws come from the runtime's generator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbdl import core, distributions
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._ops.attributes import DType, Shape
from nbdl.mx._ops.table import OPERATORS, Attrs, constant, op
from nbdl.mx.base import MXNetError, dtype_of


def _as_asked(_: Sequence[Shape], attrs: Attrs) -> Shape:
    return (1,) if attrs["shape"] is None else attrs["shape"]


def _as_first(shapes: Sequence[Shape], _: Attrs) -> Shape:
    return shapes[0]


@op("_full", result=_as_asked)
def full(*, shape: Shape, dtype: DType | None = None, value: float) -> Tensor:
    return core.full(shape, value, dtype=dtype_of(dtype))


@op("_zeros", result=_as_asked)
def zeros(*, shape: Shape, dtype: DType | None = None) -> Tensor:
    return core.zeros(shape, dtype=dtype_of(dtype))


@op("_ones", result=_as_asked)
def ones(*, shape: Shape, dtype: DType | None = None) -> Tensor:
    return core.ones(shape, dtype=dtype_of(dtype))


def _range_shape(_: Sequence[Shape], attrs: Attrs) -> Shape:
    span = attrs["start"] if attrs["stop"] is None else attrs["stop"] - attrs["start"]
    return (max(math.ceil(span / attrs["step"]), 0) * attrs["repeat"],)


@op("_arange", result=_range_shape)
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    if not step or infer_range:
        raise error(MXNetError, "arange: expected a step other than 0, and infer_range=False")
    numbers = np.arange(start, stop, step) if stop is not None else np.arange(0, start, step)
    return core.tensor(numbers.repeat(repeat), dtype=dtype_of(dtype))


@op("_linspace", result=lambda _, attrs: (attrs["num"],))
def linspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DType | None = None
) -> Tensor:
    return core.tensor(np.linspace(start, stop, num, endpoint), dtype=dtype_of(dtype))


@op("_eye", result=lambda _, attrs: (attrs["N"], attrs["M"] or attrs["N"]))
def eye(*, N: int, M: int = 0, k: int = 0, dtype: DType | None = None) -> Tensor:
    return core.tensor(np.eye(N, M or N, k), dtype=dtype_of(dtype))


def _gamma(like: Tensor, alpha: Any, beta: Any) -> Tensor:
    return distributions.Gamma(like + alpha, 1.0).sample() * beta


DRAWS: dict[str, tuple[Callable[..., Tensor], dict[str, float], tuple[str, ...]]] = {
    "uniform": (
        lambda like, a, b: core.rand_like(like) * (b - a) + a,
        {"low": 0, "high": 1},
        ("low", "high"),
    ),
    "normal": (lambda like, a, b: core.randn_like(like) * b + a, {"loc": 0, "scale": 1}, ("mu", "sigma")),
    "gamma": (_gamma, {"alpha": 1, "beta": 1}, ("alpha", "beta")),
    "exponential": (lambda like, lam: core.empty_like(like).exponential_() / lam, {"lam": 1}, ("lam",)),
    "poisson": (lambda like, lam: core.poisson(like + lam), {"lam": 1}, ("lam",)),
    "negative_binomial": (
        lambda like, k, p: core.poisson(_gamma(like, k, (1 - p) / p)),
        {"k": 1, "p": 1},
        ("k", "p"),
    ),
    "generalized_negative_binomial": (
        lambda like, mu, alpha: core.poisson(_gamma(like, 1 / alpha, mu * alpha)),
        {"mu": 1, "alpha": 1},
        ("mu", "alpha"),
    ),
}
"""What draws in the shape of some zeros, its settings with their defaults, and their names as arrays."""


def _add_draw(
    name: str, draw: Callable[..., Tensor], defaults: dict[str, float], arrays: Sequence[str]
) -> None:
    """Settings as numbers, the same in the shape of an array, and settings as arrays."""
    old = [name] if name in ("uniform", "normal") else []

    def with_numbers(*, shape: Shape | None = None, dtype: DType | None = None, **settings: float) -> Tensor:
        return like(core.zeros((1,) if shape is None else shape, dtype=dtype_of(dtype)), **settings)

    def like(data: Tensor, **settings: float) -> Tensor:
        return draw(core.zeros_like(data), *{**defaults, **settings}.values())

    def with_arrays(*settings: Tensor, shape: Shape = (), dtype: DType | None = None) -> Tensor:
        first = settings[0]
        spread = [constant(each).reshape(*each.shape, *[1] * len(shape)) for each in settings]
        return draw(first.new_zeros(first.shape + shape), *spread).to(dtype_of(dtype or first._data.dtype))

    op(f"_random_{name}", f"random_{name}", *old, result=_as_asked)(with_numbers)
    op(f"_random_{name}_like", result=_as_first)(like)
    op(f"_sample_{name}", f"sample_{name}", result=lambda shapes, attrs: shapes[0] + attrs["shape"])(
        with_arrays
    )
    OPERATORS[f"_random_{name}"].declare(numbers=defaults)
    OPERATORS[f"_random_{name}_like"].declare(numbers=defaults)
    OPERATORS[f"_sample_{name}"].declare(inputs=arrays)


for _name, _facts in DRAWS.items():
    _add_draw(_name, *_facts)


@op("_random_randint", "random_randint", result=_as_asked)
def randint(*, low: int, high: int, shape: Shape | None = None, dtype: DType | None = "int32") -> Tensor:
    return core.randint(low, high, (1,) if shape is None else shape, dtype=dtype_of(dtype or "int32"))


@op(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda attrs: 1 + attrs["get_prob"],
    result=lambda shapes, attrs: shapes[0][:-1] + attrs["shape"] or (1,),
)
def multinomial(data: Tensor, *, shape: Shape = (), get_prob: bool = False, dtype: DType = "int32") -> Any:
    rows, sizes = data.reshape(-1, data.shape[-1]), data.shape[:-1] + shape
    drawn = core.multinomial(rows, math.prod(shape), replacement=True)
    classes = drawn.reshape(sizes).to(dtype_of(dtype))
    return [classes, rows.gather(1, drawn).log().reshape(sizes)] if get_prob else classes


@op("_shuffle", "shuffle", result=_as_first)
def shuffle(data: Tensor) -> Tensor:
    return constant(data)[core.randperm(len(data), device=data.device)]
