"""Layers, losses and containers, with PyTorch's names."""
# ruff: noqa: F403

import typing as _typing

from nbdl.nn import attention, functional, init, modules, parallel, parameter, utils
from nbdl.nn import common_types as common_types
from nbdl.nn.modules import *
from nbdl.nn.parallel import DataParallel as DataParallel
from nbdl.nn.parallel import SyncBatchNorm as SyncBatchNorm
from nbdl.nn.parameter import *

# Type checkers follow the imports above, and would take an `__all__` that they cannot read for an empty one.
if not _typing.TYPE_CHECKING:
    __all__ = [*modules.__all__, *parameter.__all__, "attention", "functional", "init", "utils"]
    __all__ += ["DataParallel", "SyncBatchNorm", "parallel"]
