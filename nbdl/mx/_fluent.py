"""What `nd` and `sym` have in common: functions, methods and Python's operators, all made from the table."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.mx._ops import OPERATORS
from nbdl.mx._ops.elementwise import BINARY, UNARY, scalar_name
from nbdl.mx._ops.making import DRAWS
from nbdl.mx.base import explain_missing, left_out

Apply = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
"""Calls the operator of that name with positional and keyword arguments."""

METHODS = [
    *UNARY,
    *[
        "argmax",
        "argmax_channel",
        "argmin",
        "argsort",
        "broadcast_axes",
        "broadcast_like",
        "broadcast_to",
        "clip",
        "depth_to_space",
        "diag",
        "expand_dims",
        "flatten",
        "flip",
        "log_softmax",
        "max",
        "mean",
        "min",
        "nanprod",
        "nansum",
        "norm",
        "one_hot",
        "ones_like",
        "pad",
        "pick",
        "prod",
        "repeat",
        "reshape_like",
        "shape_array",
        "size_array",
        "slice",
        "slice_axis",
        "slice_like",
        "softmax",
        "softmin",
        "sort",
        "space_to_depth",
        "split",
        "squeeze",
        "sum",
        "swapaxes",
        "take",
        "tile",
        "topk",
        "transpose",
        "zeros_like",
    ],
]
DUNDERS = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "mod": "mod", "pow": "power",
    "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal", "lt": "lesser",
    "le": "lesser_equal",
}  # fmt: skip
ARITHMETIC = ("add", "sub", "mul", "truediv", "mod", "pow")
NUMBERS = (int, float, np.generic)
_PLAIN: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, dunder) for dunder, name in DUNDERS.items()},
    "maximum": max,
    "minimum": min,
    "hypot": np.hypot,
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor")},
}
_SPELLED = {"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div", "modulo": "mod"}


def function_for(apply: Apply, name: str, shown: str = "") -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return apply(name, args, kwargs)

    op = OPERATORS[name]
    settings = [f"{key}={op.defaults[key]!r}" if key in op.defaults else key for key in op.readers]
    function.__name__ = function.__qualname__ = shown or name
    function.__doc__ = f"MXNet's {op.name}({', '.join([*['*data'] * op.variadic, *op.inputs, *settings])})."
    return function


def binary_for(apply: Apply, kind: type, name: str, both: str) -> Callable[[Any, Any], Any]:
    """A function of two operands, either of which may be a number. `both` is its operator if neither is."""
    right, left = scalar_name(name), scalar_name(name, True)

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, kind):
            if isinstance(rhs, kind):
                return apply(both, (lhs, rhs), {})
            if isinstance(rhs, NUMBERS):
                return apply(right, (lhs,), {"scalar": rhs})
        elif isinstance(lhs, NUMBERS):
            if isinstance(rhs, kind):
                return apply(left, (rhs,), {"scalar": lhs})
            if isinstance(rhs, NUMBERS):
                return _PLAIN[name](lhs, rhs)
        other = type(rhs if isinstance(lhs, (kind, *NUMBERS)) else lhs).__name__
        fix = "convert it with mx.nd.array(...)" if other in ("ndarray", "list") else ""
        raise error(TypeError, f"{name}: expected {kind.__name__} or a number, got {other}", fix)

    function.__name__ = function.__qualname__ = name
    return function


def add_operators(kind: type, binary: Callable[[str], Callable[[Any, Any], Any]]) -> None:
    for dunder, name in DUNDERS.items():
        function = binary(name)
        setattr(
            kind, f"__{dunder}__", _comparing_none(function, dunder) if dunder in ("eq", "ne") else function
        )
        if dunder in ARITHMETIC:
            setattr(kind, f"__r{dunder}__", lambda self, other, function=function: function(other, self))


def _comparing_none(function: Callable[[Any, Any], Any], dunder: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: dunder == "ne" if other is None else function(self, other)


def add_methods(kind: type, apply: Apply) -> None:
    for name in METHODS:
        if name not in vars(kind):
            setattr(kind, name, function_for(apply, name))


def _submodule(parent: str, name: str, members: dict[str, Any]) -> ModuleType:
    module = sys.modules[f"{parent}.{name}"] = ModuleType(f"{parent}.{name}")
    vars(module).update(members, __all__=[each for each in members if each[0] != "_"])
    explain_missing(module.__name__)
    return module


def _draw(apply: Apply, kind: type, name: str) -> Callable[..., Any]:
    defaults = {"scale": 1} if name == "exponential" else DRAWS[name][1]

    def draw(*args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip([*defaults, "shape", "dtype", "ctx", "out"], args, strict=False))
        settings = [kwargs.pop(key, default) for key, default in defaults.items()]
        settings = [1 / settings[0]] if name == "exponential" else settings
        family = "_sample" if isinstance(settings[0], kind) else "_random"
        return apply(f"{family}_{name}", tuple(settings), kwargs)

    draw.__name__ = draw.__qualname__ = name
    draw.__doc__ = (
        f"Draws, given {' and '.join(defaults)} as numbers or arrays, then shape, dtype, ctx and out."
    )
    return draw


def _random(apply: Apply, kind: type) -> dict[str, Any]:
    members = {name: _draw(apply, kind, name) for name in DRAWS}
    members |= {f"{name}_like": function_for(apply, f"_random_{name}_like") for name in DRAWS}

    def randn(*shape: int, **kwargs: Any) -> Any:
        return members["normal"](shape=shape or None, **kwargs)

    def randint(
        low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, **more: Any
    ) -> Any:
        return apply("_random_randint", (low, high, shape, dtype), {"ctx": ctx, **more})

    others = {"multinomial": "_sample_multinomial", "shuffle": "_shuffle"}
    members |= {shown: function_for(apply, name, shown) for shown, name in others.items()}
    return members | {"randn": randn, "randint": randint}


def _makers(apply: Apply) -> dict[str, Any]:
    def filled(name: str, kwargs: dict[str, Any], **settings: Any) -> Any:
        if kwargs.pop("stype", None) not in (None, "default"):
            raise left_out("sparse storage")
        return apply(name, (), {**{k: v for k, v in settings.items() if v is not None}, **kwargs})

    def zeros(shape: Any, ctx: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        kwargs.pop("__layout__", None)
        return filled("_zeros", kwargs, shape=shape, ctx=ctx, dtype=dtype or "float32")

    def ones(shape: Any, ctx: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        return filled("_ones", kwargs, shape=shape, ctx=ctx, dtype=dtype or "float32")

    def full(shape: Any, val: float, ctx: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        return filled("_full", kwargs, shape=shape, value=val, ctx=ctx, dtype=dtype)

    def arange(
        start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, **kwargs: Any
    ) -> Any:
        return filled("_arange", kwargs, start=start, stop=stop, step=step, repeat=repeat)

    def linspace(start: float, stop: float, num: int, endpoint: bool = True, **kwargs: Any) -> Any:
        return filled("_linspace", kwargs, start=start, stop=stop, num=num, endpoint=endpoint)

    def eye(N: int, M: int = 0, k: int = 0, ctx: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        return filled("_eye", kwargs, N=N, M=M, k=k, ctx=ctx, dtype=dtype)

    def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        sections = indices_or_sections if isinstance(indices_or_sections, int) else 0
        indices = () if sections else (0, *indices_or_sections)
        return apply("_split_v2", (ary, indices, axis, squeeze_axis, sections), {})

    return {each.__name__: each for each in (zeros, ones, full, arange, linspace, eye, split_v2)}


def namespace(module: str, apply: Apply, kind: type, binary: Callable[[str], Any]) -> dict[str, Any]:
    """The functions and submodules of `nd` or of `sym`."""
    table = {name: function_for(apply, name) for name in OPERATORS}
    public = {name: function for name, function in table.items() if name[0] != "_"}
    linalg = {name[7:]: function for name, function in table.items() if name.startswith("linalg_")}
    pairs = {name: binary(name) for name in BINARY if name not in ("sub", "mul", "div", "mod")}
    pairs |= {shown: binary(name) for shown, name in _SPELLED.items()}
    parts = {"op": public, "_internal": table, "linalg": linalg, "random": _random(apply, kind)}
    return public | pairs | _makers(apply) | {name: _submodule(module, name, parts[name]) for name in parts}
