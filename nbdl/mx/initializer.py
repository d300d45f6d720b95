"""Initial values, chosen by how a parameter's name ends."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from nbdl.base.errors import error
from nbdl.mx import ndarray as nd
from nbdl.mx.base import Registry, explain_missing

__all__ = [
    "Bilinear", "Constant", "InitDesc", "Initializer", "LSTMBias", "Load", "MSRAPrelu", "Mixed", "Normal",
    "One", "Orthogonal", "Uniform", "Xavier", "Zero", "create", "register",
]  # fmt: skip

_registry = Registry("initializer")
register, alias = _registry.register, _registry.alias

_BY_ENDING = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class InitDesc(str):
    """A parameter's name, with its attributes. One called `__init__` is its own initializer."""

    attrs: Mapping[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: Any = None) -> Self:
        self = super().__new__(cls, name)
        self.attrs, self.global_init = attrs or {}, global_init
        return self


class Initializer:
    """Subclasses write `_init_weight(name, array)`."""

    _report: Callable[[Any], str] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(self, verbose: bool = False, print_func: Any = None) -> Self:
        self._report = (
            (print_func or (lambda x: str(x.square().mean().sqrt().asscalar()))) if verbose else None
        )
        return self

    def dumps(self) -> str:
        settings = getattr(self, "_kwargs", {})
        return json.dumps(
            [type(self).__name__.lower(), settings], default=lambda each: np.asarray(each).tolist()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and type(other) is type(self) and other.dumps() == self.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, desc: str, arr: Any) -> None:
        if isinstance(desc, InitDesc) and desc.global_init is None:
            desc.global_init = self
        if own := getattr(desc, "attrs", {}).get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            method = next((name for end, name in _BY_ENDING.items() if desc.endswith(end)), "_init_default")
            getattr(self, method)(desc, arr)
        if self._report is not None:
            logging.info("Initialized %s: %s", desc, self._report(arr))

    def _init_weight(self, name: str, arr: Any) -> None:
        raise error(NotImplementedError, f"{type(self).__name__} has no _init_weight method")

    def _init_zero(self, name: str, arr: Any) -> None:
        arr[...] = 0

    def _init_one(self, name: str, arr: Any) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_default(self, name: str, arr: Any) -> None:
        message = f"Unknown initialization pattern for {name}: it is no weight, bias, gamma or beta"
        raise error(
            ValueError, message, "give it one with mx.sym.Variable(name, init=...), or list it as an input"
        )


def create(init: Any, **kwargs: Any) -> Any:
    """An initializer from itself, its name, or what its `dumps()` gave."""
    if not isinstance(init, str):
        if not callable(init) or isinstance(init, type):
            raise error(TypeError, f"expected an initializer such as mx.init.Xavier(), got {init!r}")
        return init
    if init.startswith("["):
        init, kwargs = json.loads(init)
    return _registry.find(init)(**kwargs)


def _draw(arr: Any, kind: str, scale: float) -> None:
    uniform = kind == "uniform"
    arr[...] = (nd.random.uniform if uniform else nd.random.normal)(-scale * uniform, scale, arr.shape)


def _expect_one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise error(ValueError, f"expected {name} to be one of {', '.join(choices)}, got {value!r}")
    return value


@alias("zeros")
class Zero(Initializer):
    _init_weight = Initializer._init_zero


@alias("ones")
class One(Initializer):
    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[...] = self.value


@register
class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: Any) -> None:
        _draw(arr, "uniform", self.scale)


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: Any) -> None:
        _draw(arr, "normal", self.sigma)


@register
class Orthogonal(Initializer):
    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=_expect_one_of("rand_type", rand_type, "uniform", "normal"))
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: Any) -> None:
        _draw(arr, self.rand_type, 1.0)
        left, _, right = np.linalg.svd(arr.asnumpy().reshape(len(arr), -1).astype(float), full_matrices=False)
        arr[...] = self.scale * (left if left.size == arr.size else right).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Draws at the scale `sqrt(magnitude / fan)`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _expect_one_of("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _expect_one_of("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: Any) -> None:
        if arr.ndim < 2:
            message = (
                f"Xavier initializer cannot be applied to vector {name}: it needs two or more dimensions"
            )
            raise error(ValueError, message, "give that parameter an initializer of its own")
        outputs, inputs, *window = arr.shape
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type] * math.prod(
            window
        )
        _draw(arr, self.rnd_type, math.sqrt(self.magnitude / fan))


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Makes a transposed convolution interpolate."""

    def _init_weight(self, name: str, arr: Any) -> None:
        half = math.ceil(arr.shape[3] / 2)
        middle = (2 * half - 1 - half % 2) / (2 * half)
        down, across = (1 - abs(np.arange(size) / half - middle) for size in arr.shape[2:])
        arr[...] = np.outer(down, across)


@register
class LSTMBias(Initializer):
    """Zeros, but for the forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[...] = np.repeat([0, self.forget_bias, 0, 0], len(arr) // 4)


class Load:
    """Takes values from a dictionary or a file, and any others from `default_init`."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        given = param if isinstance(param, Mapping) else nd.load(param)
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in given.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: Any) -> None:
        if name not in self.param:
            if self.default_init is None:
                raise error(ValueError, f"Cannot initialize {name}: it was not loaded", "give a default_init")
            self.default_init(name, arr)
        elif self.param[name].shape != arr.shape:
            raise error(
                ValueError, f"{name} has shape {arr.shape}, and was saved as {self.param[name].shape}"
            )
        else:
            arr[...] = self.param[name]
        if self.verbose:
            logging.info("Initialized %s by %s", name, "loading" if name in self.param else "default")


class Mixed:
    """Uses the first initializer whose pattern matches a parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: Any) -> None:
        for pattern, init in self.map:
            if pattern.match(name):
                return init(name, arr)
        raise error(
            ValueError, f"Parameter name {name} did not match any pattern", "end the patterns with '.*'"
        )


explain_missing(__name__)
