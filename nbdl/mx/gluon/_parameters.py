"""Parameters by their full names."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.mx import initializer
from nbdl.mx import ndarray as nd
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx.base import MXNetError


def _few(names: Any) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:4], "...", *shown[-4:]])


def named_arrays(filename: Any) -> dict[str, Any]:
    """A file's arrays, without the `arg:` and `aux:` of an exported one."""
    saved = nd.load(filename) or {}
    if not isinstance(saved, dict):
        raise error(
            MXNetError, f"{str(filename)!r} holds a list of arrays, and parameters are loaded by name"
        )
    return {re.sub("^(arg|aux):", "", name): array for name, array in saved.items()}


@uninterrupted
def load_into(
    params: Mapping[str, Any],
    arrays: Mapping[str, Any],
    source: str,
    ctx: Any,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Nothing changes unless all of it fits. A parameter that has several names needs only one."""
    found = {id(param) for name, param in params.items() if name in arrays}
    for name, param in params.items():
        if id(param) not in found and not allow_missing:
            message = f"Parameter {name!r} is missing in {source}, which has {_few(arrays)}"
            raise error(AssertionError, message, "set allow_missing=True to leave it as it is")
    for name, array in arrays.items():
        if name not in params and not ignore_extra:
            message = f"Parameter {name!r} loaded from {source} is not present among {_few(params)}"
            raise error(AssertionError, message, "set ignore_extra=True to skip it")
        if name in params:
            params[name]._expect_shape(array.shape)
            if np.dtype(params[name].dtype or array.dtype) != array.dtype and not cast_dtype:
                own, saved = np.dtype(params[name].dtype), np.dtype(array.dtype)
                message = f"Parameter {name!r} is {own}, and {saved} in {source}"
                raise error(AssertionError, message, "set cast_dtype=True")
    for name in params.keys() & arrays.keys():
        params[name]._load_init(arrays[name], ctx, cast_dtype, dtype_source)


class ParameterDict:
    """`get` puts `prefix` before a name, and looks in `shared` before it makes a parameter."""

    _kinds: tuple[Any, Any]

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared
        self._params: dict[str, Any] = {}

    def __repr__(self) -> str:
        lines = "\n".join(textwrap.indent(repr(each), "  ") for each in self.values())
        return f"{self.prefix}{' ' * bool(self.prefix)}(\n{lines}\n)"

    def __getitem__(self, name: str) -> Any:
        if name not in self._params:
            raise error(KeyError, f"there is no parameter {name!r} among {_few(self)}")
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __bool__(self) -> bool:
        return True

    def keys(self) -> Any:
        return self._params.keys()

    def values(self) -> Any:
        return self._params.values()

    def items(self) -> Any:
        return self._params.items()

    def _found(self, name: str) -> Any:
        if name not in self._params and self._shared is not None and name in self._shared._params:
            self._params[name] = self._shared._params[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Any:
        name = self.prefix + name
        param = self._found(name)
        if param is None:
            param = self._params[name] = self._kinds[0](name, **kwargs)
        elif kwargs.get("shape") is not None:
            asked = read_shape(kwargs["shape"])
            if param._shape is not None and len(asked) == len(param._shape):
                asked = tuple(new if new > 0 else old for new, old in zip(asked, param._shape, strict=True))
            param.shape = asked
        return param

    def get_constant(self, name: str, value: Any = None) -> Any:
        name = self.prefix + name
        if self._found(name) is None:
            if value is None:
                raise error(KeyError, f"there is no constant {name!r}", "give its value")
            self._params[name] = self._kinds[1](name, value)
        return self._params[name]

    def update(self, other: Any) -> None:
        for name, param in other.items():
            if self._params.setdefault(name, param) is not param:
                message = f"two different parameters are both called {name!r}"
                raise error(AssertionError, message, "give their blocks different prefixes")

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """`init` serves the parameters that have no initializer of their own."""
        init = initializer.Uniform() if init is None else initializer.create(init)
        if verbose:
            init.set_verbosity(verbose)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Any]:
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: Any, strip_prefix: str = "") -> None:
        if others := [name for name in self if not name.startswith(strip_prefix)]:
            raise error(ValueError, f"cannot strip the prefix {strip_prefix!r} from {_few(others)}")
        nd.save(filename, {name.removeprefix(strip_prefix): param._reduce() for name, param in self.items()})

    def load(self, filename: Any, *args: Any, **kwargs: Any) -> None:
        self.load_dict(named_arrays(filename), *args, filename=str(filename), **kwargs)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        filename: str | None = None,
    ) -> None:
        arrays = {
            restore_prefix + re.sub("^(arg|aux):", "", name): array for name, array in param_dict.items()
        }
        source = f"file {filename!r}" if filename else "the dictionary"
        load_into(self._params, arrays, source, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
