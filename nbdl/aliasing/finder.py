"""The import hook behind the alias."""

from __future__ import annotations

import importlib
import importlib.abc
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from nbdl.aliasing.standins import ABSENT, SPLIT, VERSIONS, absent, forwarding
from nbdl.base.names import explain_missing, lacks, no_attribute

ROOTS = {"torchvision": "nbdl.vision", "torch": "nbdl"}


def _ours(name: str) -> str:
    root, dot, rest = name.partition(".")
    return ROOTS[root] + dot + rest


def _exists(name: str) -> bool:
    """Whether nbdl has this public module."""
    parent, _, child = name.rpartition(".")
    if parent == "nbdl":
        return child in sys.modules["nbdl"]._PACKAGES and child != "vision"
    if parent != ROOTS["torchvision"] and not _exists(parent):
        return False
    path = vars(importlib.import_module(parent)).get("__path__")
    return bool(path) and PathFinder.find_spec(name, path) is not None


def _root(name: str) -> ModuleType:
    """`torch` itself is a module of its own, so that it and nbdl each keep their `__version__`."""
    ours = importlib.import_module(ROOTS[name])

    def look_up(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if attribute in public:
            value = vars(module)[attribute] = getattr(ours, attribute)
            return value
        if _maker(f"{name}.{attribute}") is None:
            raise no_attribute(ours, attribute)
        return importlib.import_module(f"{name}.{attribute}")

    module = ModuleType(name, ours.__doc__)
    public = [each for each in ours.__all__ if each != "vision"]
    vars(module).update(__all__=public, __path__=[], __file__=ours.__file__, __version__=VERSIONS[name])
    vars(module).update(__getattr__=look_up, __dir__=public.copy)
    return module


def _same(name: str) -> ModuleType:
    module = importlib.import_module(_ours(name))
    if name in ABSENT:  # The rest of it can still be imported.
        whole = absent(name)
        vars(whole).update({each: getattr(module, each) for each in module.__all__})
        return whole
    explain_missing(module)
    return module


def _maker(name: str) -> Callable[[], ModuleType] | None:
    """What makes the module that PyTorch calls `name`."""
    if name in ROOTS:
        return partial(_root, name)
    if _exists(_ours(name)):
        return partial(_same, name)
    parent, _, child = name.rpartition(".")
    registered = parent == "torch.distributions" and _ours(name) in sys.modules  # it lists its own files
    if registered or child in SPLIT.get(parent, ()):
        return partial(forwarding, name)
    if any(f"{name}.".startswith(f"{each}.") for each in ABSENT):
        return partial(absent, name)
    return None


def stand_in(ours: str) -> ModuleType | None:
    """The submodule that PyTorch has where nbdl would have `ours`, if the alias provides it."""
    if ours.count(".") == 1 or _exists(ours):  # `nbdl.compiler` is not `torch.compiler`
        return None
    root, prefix = next(each for each in ROOTS.items() if ours.startswith(each[1] + "."))
    name = root + ours.removeprefix(prefix)
    return None if _maker(name) is None else importlib.import_module(name)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in ROOTS:
            if (make := _maker(name)) is not None:
                return ModuleSpec(name, self, loader_state=make, is_package=True)
        elif not name.startswith("nbdl.") or PathFinder.find_spec(name, path) is not None:
            return None
        # With no `name=`, so that `from torch import x` does not replace it with its own message.
        raise ModuleNotFoundError(lacks(name.removeprefix("nbdl.")))

    def exec_module(self, module: ModuleType) -> None:
        # Replaced in `sys.modules`: a module from `create_module` would lose its own `__spec__`.
        name, spec = module.__name__, module.__spec__
        assert spec is not None
        made = sys.modules[name] = spec.loader_state()
        made.__spec__ = made.__spec__ or spec
        # Entered now, since importing one would replace any function of that name in its parent.
        for child in SPLIT.get(name, ()):
            if not _exists(_ours(f"{name}.{child}")):
                sys.modules[f"{name}.{child}"] = forwarding(f"{name}.{child}")
        if "__path__" not in vars(made) and name in SPLIT:
            made.__path__ = []
