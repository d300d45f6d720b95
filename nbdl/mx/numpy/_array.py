"""The array of `mx.np`: NumPy's rules for shapes and comparisons, and MXNet's for gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._fluent import ARITHMETIC, DUNDERS
from nbdl.mx.base import dtype_of
from nbdl.mx.ndarray._calls import call, deliver
from nbdl.mx.ndarray._making import made_from
from nbdl.mx.ndarray.ndarray import NDArray


class ndarray(NDArray):
    __slots__ = ()
    __hash__ = object.__hash__
    _has_0d = True

    @property
    def dtype(self) -> Any:
        return self._tensor._data.dtype

    def item(self) -> Any:
        return self.asscalar().item()

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def __index__(self) -> int:
        return self.asnumpy().__index__()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def _where(self) -> str:
        return "" if self._ctx.device_type == "cpu" else f" @{self._ctx}"

    def __str__(self) -> str:
        return f"{self.asnumpy()}{self._where()}"

    def __repr__(self) -> str:
        kind = "" if self.dtype in (np.float32, np.bool_) else f", dtype={self.dtype}"
        return (
            f"array({np.array2string(self.asnumpy(), separator=', ', prefix='array(')}{kind}){self._where()}"
        )

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        sizes = kwargs.pop("shape", shape[0] if len(shape) == 1 else shape)
        if kwargs.pop("order", "C") != "C" or kwargs:
            raise error(TypeError, "reshape takes a shape, in C order")
        sizes = [int(size) for size in (sizes if isinstance(sizes, tuple | list) else [sizes])]
        return call(core.reshape, [self], {"shape": sizes}, "reshape", view=True)

    def flatten(self) -> Any:  # type: ignore[override]
        return self.reshape(-1).copy()

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        return call(lambda x: x.permute(tuple(order or range(x.ndim)[::-1])), [self], name="transpose")


ndarray._results = ndarray


def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
    """A copy. It is float32 unless `dtype` is given or the source is an array of another dtype."""
    return made_from(
        ndarray, object, ctx, object.dtype if dtype is None and isinstance(object, np.ndarray) else dtype
    )


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, NDArray) or (isinstance(value, list | tuple) and any(map(_holds_arrays, value)))


def lifted(name: str, function: Callable[..., Any], view: bool = False) -> Callable[..., Any]:
    """A function of tensors, wherever among its arguments they are, as one of arrays."""

    def on_arrays(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if not _holds_arrays([*args, *kwargs.values()]):
            if all(isinstance(each, int | float | np.generic) for each in args) and hasattr(np, name):
                return getattr(np, name)(*args, **kwargs)
            args = (array(args[0]), *args[1:])
        if kwargs.get("dtype") is not None:
            kwargs["dtype"] = dtype_of(kwargs["dtype"])
        arrays: list[Any] = []

        def swapped(value: Any, swap: Callable[[Any], Any]) -> Any:
            if isinstance(value, np.ndarray):
                return swap(array(value, "float32" if value.dtype.kind == "f" else None))
            if isinstance(value, list | tuple) and _holds_arrays(value):
                return [swapped(each, swap) for each in value]
            return swap(value) if isinstance(value, NDArray) else value

        given = [*args, *kwargs.values()]
        for each in given:
            swapped(each, arrays.append)
        arrays[0] = arrays[0] if isinstance(arrays[0], ndarray) else arrays[0].as_np_ndarray()

        def run(*tensors: Tensor) -> Any:
            waiting = iter(tensors)
            values = [swapped(each, lambda _: next(waiting)) for each in given]
            return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

        result = call(run, arrays, name=name, view=view)
        return result if out is None else deliver(result, out)

    on_arrays.__name__ = on_arrays.__qualname__ = name
    return on_arrays


def _add_operator(dunder: str, name: str) -> None:
    function = lifted(name, lambda a, b: getattr(a, f"__{dunder}__")(b))

    def operator(self: Any, other: Any) -> Any:
        if not isinstance(other, NDArray | np.ndarray | int | float | np.generic):
            return NotImplemented
        return function(self, other)

    setattr(ndarray, f"__{dunder}__", operator)


for _dunder, _name in (DUNDERS | {each: each for each in ("and", "or", "xor", "matmul", "floordiv")}).items():
    _add_operator(_dunder, _name)
    if _dunder in ARITHMETIC:
        _add_operator(f"r{_dunder}", _name)
setattr(ndarray, "__invert__", lifted("invert", core.bitwise_not))  # noqa: B010
