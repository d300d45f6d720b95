"""Arguments that PyTorch takes across the board: `out`, NumPy's spellings, and how a new tensor is stored.

The busiest functions spell `out` in their signatures instead, to save the wrapper's call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nbdl.base import dtypes, formats, gpu
from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.core.inplace import assign, with_inplace
from nbdl.core.tensors import Tensor, axis, expect_tensor, method
from nbdl.ops.spec import Shape

Function = Callable[..., Any]
Dims = int | Sequence[int] | None

_SHARED = frozenset({"axis", "keepdims", "out"})


def into(out: Any, result: Any) -> Any:
    """Store a function's result, or each of its results, in its `out` argument."""
    if isinstance(result, tuple):
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise error(TypeError, f"out: expected a tuple of {len(result)} tensors")
        return tuple.__new__(type(result), map(into, out, result))
    if (expect_tensor("out", out).requires_grad or result.requires_grad) and local.context.grad_enabled:
        raise error(
            RuntimeError,
            "functions with out= do not support automatic differentiation, but an argument requires grad",
            "use the result that the function returns, or call it inside `with nbdl.no_grad():`",
        )
    if not dtypes.can_cast(result.dtype, out.dtype):
        raise error(RuntimeError, f"result type {result.dtype} can't be cast to that of out, {out.dtype}")
    if out.shape != result.shape:
        if out.numel():
            warn(f"out has shape {tuple(out.shape)}, and is resized to the result's {tuple(result.shape)}")
        out.resize_(result.shape)
    return assign(out, result.to(out.dtype))


def _translated(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    for theirs, ours in (("axis", "dim"), ("keepdims", "keepdim")):
        if theirs in kwargs and ours not in kwargs:
            kwargs[ours] = kwargs.pop(theirs)
    out = kwargs.pop("out", None)
    result = function(*args, **kwargs)
    return result if out is None else into(out, result)


def keywords(function: Function) -> Function:
    """Let `function` take `out`, and `axis` and `keepdims` for `dim` and `keepdim`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not _SHARED.isdisjoint(kwargs):
            return _translated(function, args, kwargs)
        return function(*args, **kwargs)

    return wrapper


def of_tensor(function: Function) -> Function:
    """As `keywords`, for a function whose first argument must be a tensor. It becomes a method too."""

    @functools.wraps(function)
    def wrapper(input: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(input, Tensor):
            expect_tensor(function.__name__, input)
        if not kwargs:
            return function(input, *args)
        if _SHARED.isdisjoint(kwargs):
            return function(input, *args, **kwargs)
        return _translated(function, (input, *args), kwargs)

    return method(wrapper)


def of_tensor_(function: Function) -> Function:
    """As `of_tensor`, with an in-place twin."""
    return with_inplace(of_tensor(function))


def factory(function: Function) -> Function:
    """Let a function that makes a tensor take `out`, `layout` and `pin_memory`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return made_with(function, function.__name__, args, kwargs) if kwargs else function(*args)

    return wrapper


def pinned(made: Tensor) -> Tensor:
    """For `pin_memory=True`. That only speeds up copies to a GPU, so without one there is nothing to do."""
    return made if gpu.problem() else made.detach().pin_memory().requires_grad_(made.requires_grad)


def made_with(make: Function, name: str, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    if "layout" in options:
        formats.check_layout(name, options.pop("layout"))
    pin, out = options.pop("pin_memory", False), options.pop("out", None)
    if out is None:
        return pinned(make(*args, **options)) if pin else make(*args, **options)
    options["dtype"] = options.get("dtype") or expect_tensor("out", out).dtype
    options["device"] = options.get("device") or out.device
    tracked = options.pop("requires_grad", False)
    into(out, make(*args, **options))
    return out.requires_grad_() if tracked else out


def named(name: str, function: Any) -> Any:
    function.__name__ = function.__qualname__ = name
    return function


def dims_of(input: Tensor, dim: Dims) -> Shape:
    """The dimensions to reduce, sorted. None and () mean all."""
    shape = input._data.shape
    if dim is not None and not isinstance(dim, tuple | list | range):
        at = axis(dim, shape)  # type: ignore[arg-type]
        return (at,) if shape else ()
    if not dim:
        return tuple(range(len(shape)))
    dims = tuple(sorted([axis(each, shape) for each in dim]))
    if len(set(dims)) < len(dims):
        raise error(RuntimeError, f"a dimension appears multiple times in {dim}")
    return dims if shape else ()


def expect_rank(name: str, input: Tensor, least: int, most: int | None = None) -> Tensor:
    rank = expect_tensor(name, input).ndim
    if rank < least or (most is not None and rank > most):
        wanted = f"at least {least}" if most is None else least if most == least else f"{least} to {most}"
        raise error(RuntimeError, f"{name}: expected {wanted} dimensions, got shape {input._data.shape}")
    return input


def expect_one_of(name: str, argument: str, value: Any, allowed: Sequence[Any]) -> None:
    if value not in allowed:
        choices = ", ".join(map(repr, allowed))
        raise error(RuntimeError, f"{name}: {argument} must be one of {choices}, got {value!r}")
