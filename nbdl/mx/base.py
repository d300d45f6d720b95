"""MXNet's error, its names for dtypes, and what stands where a part of it is left out."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from nbdl.base import dtypes
from nbdl.base.errors import error

__all__ = ["MXNetError", "integer_types", "mx_real_t", "numeric_types", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32

TYPE_FLAGS = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
"""The dtypes, in the order by which MXNet's files number them."""


class MXNetError(RuntimeError):
    """What MXNet's operators and its engine raise."""


class LeftOut(MXNetError, NotImplementedError):
    """A part of MXNet that nbdl does not have."""


def dtype_of(given: Any) -> dtypes.dtype:
    """The runtime's dtype for any of the ways to name one. None is float32."""
    try:
        found = np.dtype("float32" if given is None else given)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or found.name not in TYPE_FLAGS:
        raise error(TypeError, f"expected a dtype among {', '.join(TYPE_FLAGS)}, got {given!r}")
    return dtypes.BY_NUMPY[np.dtype(found.name)]


def _leaves_out(what: str) -> str:
    return f"nbdl leaves out {what}; docs/mxnet.md lists what it has of MXNet"


def left_out(what: str, fix: str = "") -> LeftOut:
    return error(LeftOut, _leaves_out(what), fix)


def expect_dense(stype: str | None) -> None:
    if stype not in (None, "default"):
        raise left_out(f"sparse storage (stype={stype!r})", "use dense arrays, which is stype='default'")


class Absent(ModuleType):
    """Can be imported, and so can all that is in it, because many programs import more than they use."""

    def __init__(self, name: str, family: str) -> None:
        super().__init__(name)
        self.__path__ = []
        self._family = family

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}", self._family)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise left_out(f"{self._family} ({self.__name__})")

    def __mro_entries__(self, bases: Any) -> NoReturn:
        self()


def explain_missing(module: str, lazy: Callable[[str], Any] | None = None, **absent: str) -> None:
    """Give a module the `absent` members, each with its family, and have it explain other missing names."""
    contents, shown = vars(sys.modules[module]), module.replace("nbdl.mx", "mxnet")
    contents.update({name: Absent(f"{shown}.{name}", family) for name, family in absent.items()})

    def missing(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {shown!r} has no attribute {name!r}")
        if lazy is not None and (found := lazy(name)) is not None:
            contents[name] = found
            return found
        close = difflib.get_close_matches(name, contents.get("__all__", ()), 1, 0.8)
        fix = "".join(f"did you mean {each!r}?" for each in close)
        raise error(AttributeError, _leaves_out(f"{shown}.{name}"), fix)

    vars(missing)["explains"] = True  # or `nbdl.mx` would be given the message for PyTorch's names
    contents["__getattr__"] = missing


class Registry(dict[str, type]):
    """Classes by their names in lower case, as in `Trainer(params, "adam")`."""

    def __init__(self, noun: str) -> None:
        self.noun = noun

    def register(self, klass: Any, name: str | None = None) -> Any:
        self[(name or klass.__name__).lower()] = klass
        return klass

    def alias(self, *names: str) -> Callable[[Any], Any]:
        def register(klass: Any) -> Any:
            for name in names:
                self.register(klass, name)
            return self.register(klass)

        return register

    def find(self, name: Any) -> type:
        if not isinstance(name, str) or name.lower() not in self:
            known = ", ".join(sorted(self))
            raise error(ValueError, f"Cannot find {self.noun} {name!r}: expected one of {known}")
        return self[name.lower()]


def listed(value: Any) -> list[Any]:
    """MXNet takes one thing wherever it takes a list of them."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
