"""The import hook that makes `import mxnet` give `nbdl.mx`."""

from __future__ import annotations

import importlib
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class MXNetFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Every `mxnet.a.b` is the module that `nbdl.mx` has as its attribute `a.b`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        root, *parts = name.split(".")
        if root != "mxnet":
            return None
        module: Any = importlib.import_module("nbdl.mx")
        for part in parts:
            module = getattr(module, part, None)
            if not isinstance(module, ModuleType):
                # With no `name=`, so that `from mxnet import x` does not replace it with its own message.
                raise ModuleNotFoundError(f"nbdl leaves out {name}; docs/mxnet.md lists what it has of MXNet")
        return ModuleSpec(name, self, loader_state=module, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state
