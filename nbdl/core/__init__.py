"""Tensors and autograd, under PyTorch's names. `nbdl` re-exports everything in `__all__`.

Every name imported here is public, so a module publishes a name by listing it in its own `__all__`.
"""
# ruff: noqa: F401, F403

import typing as _typing
from math import e, inf, nan, pi
from types import ModuleType as _ModuleType

from nbdl.base.devices import device
from nbdl.base.dtypes import bool_ as bool
from nbdl.base.dtypes import (
    can_cast,
    dtype,
    finfo,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from nbdl.core import causes
from nbdl.core.arithmetic import *
from nbdl.core.autograd import *
from nbdl.core.contraction import *
from nbdl.core.convert import *
from nbdl.core.creation import *
from nbdl.core.diagonals import *
from nbdl.core.gathering import *
from nbdl.core.generator import *
from nbdl.core.gradmode import *
from nbdl.core.indexing import *
from nbdl.core.legacy import *
from nbdl.core.linalg import *
from nbdl.core.mathematics import *
from nbdl.core.operators import *
from nbdl.core.ordering import *
from nbdl.core.products import *
from nbdl.core.promotion import *
from nbdl.core.rearranging import *
from nbdl.core.reductions import *
from nbdl.core.restriding import *
from nbdl.core.running import *
from nbdl.core.sampling import *
from nbdl.core.shapes import *
from nbdl.core.statistics import *
from nbdl.core.sundries import *
from nbdl.core.synonyms import *
from nbdl.core.tapers import *
from nbdl.core.tensors import *

newaxis = None
float, double, short, int, long = float32, float64, int16, int32, int64

# Type checkers follow the imports above, and would take an `__all__` that they cannot read for an empty one.
if not _typing.TYPE_CHECKING:
    __all__ = [_n for _n, _v in globals().items() if _n[0] != "_" and not isinstance(_v, _ModuleType)]
