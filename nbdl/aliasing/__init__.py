"""Making `import torch` or `import mxnet` give nbdl."""

from __future__ import annotations

import multiprocessing
import multiprocessing.spawn
import sys
from typing import Any

from nbdl.aliasing.finder import ROOTS, Finder, stand_in
from nbdl.aliasing.members import explain_missing_members
from nbdl.aliasing.mxnet import MXNetFinder
from nbdl.base.errors import error
from nbdl.base.names import naming

__all__ = ["alias"]


def alias(name: str) -> None:
    """From now on `torch` and `torchvision`, or else `mxnet`, are nbdl's, here and in child processes."""
    if name not in ("torch", "mxnet"):
        fix = "it can also stand in for 'mxnet'"
        raise error(ValueError, f"alias: nbdl can stand in for 'torch', and not for {name!r}", fix)
    finder, roots = (Finder, list(ROOTS)) if name == "torch" else (MXNetFinder, [name])
    if any(isinstance(each, finder) for each in sys.meta_path):
        return
    for root in roots:
        if sys.modules.get(root) is not None:
            raise error(
                RuntimeError,
                f"alias: the real {root} has been imported already, and its tensors do not mix with nbdl's",
                f"call nbdl.alias({name!r}) before any import of it; in a notebook, restart the kernel first",
            )
    sys.meta_path.insert(0, finder())
    if name == "torch":
        naming.package, naming.stand_in = name, stand_in
        explain_missing_members()
    _pass_to_children(name)


class _Again:
    """Calls `alias` as it is unpickled."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return alias, (self._name,)


def _pass_to_children(aliased: str) -> None:
    """A spawned process runs the main script's imports again. It reads its preparation data before that."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_with_alias(name: str) -> dict[str, Any]:
        return {**prepare(name), f"nbdl_alias_{aliased}": _Again(aliased)}

    multiprocessing.spawn.get_preparation_data = prepare_with_alias
    if "forkserver" in multiprocessing.get_all_start_methods():
        multiprocessing.set_forkserver_preload([])  # the server would import the script with no alias
