"""nbdl: notebook-first deep learning, with PyTorch's names.

Importing it loads NumPy and the tensor core. The packages above that load on first use.
"""

import builtins as _builtins
import sys as _sys
import types as _types
import typing as _typing
from importlib import import_module as _import_module

from nbdl import core as _core
from nbdl.base.dtypes import bfloat16, float16
from nbdl.base.dtypes import float16 as half
from nbdl.base.errors import FallbackWarning
from nbdl.base.formats import (
    channels_last,
    contiguous_format,
    layout,
    memory_format,
    preserve_format,
    strided,
)
from nbdl.base.interrupts import install as _hold_interrupts
from nbdl.base.names import explain_missing as _explain_missing
from nbdl.base.tracebacks import install as _fold_tracebacks
from nbdl.core import *  # noqa: F403
from nbdl.core.deferred import compiler as _slot
from nbdl.core.native import slot as _native
from nbdl.core.settings import (
    are_deterministic_algorithms_enabled,
    get_default_device,
    get_float32_matmul_precision,
    set_default_device,
    set_float32_matmul_precision,
    set_flush_denormal,
    use_deterministic_algorithms,
)

if _typing.TYPE_CHECKING:
    from nbdl import (
        accelerator,
        amp,
        autograd,
        backends,
        cuda,
        diagnose,
        distributed,
        distributions,
        linalg,
        nn,
        onnx,
        optim,
        random,
        return_types,
        serialization,
        special,
        testing,
        utils,
        vision,
    )
    from nbdl.aliasing import alias
    from nbdl.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
    from nbdl.compiler.compiled import compile
    from nbdl.compiler.explain import explain
    from nbdl.compiler.hybrid import hybrid
    from nbdl.compiler.threads import get_num_threads, set_num_threads
    from nbdl.cuda import OutOfMemoryError
    from nbdl.diagnose.snapshot.public import Graph, graph
    from nbdl.diagnose.watching import watch
    from nbdl.diagnose.why import why
    from nbdl.notebook.widget import inspect as inspect
    from nbdl.runs import Run
    from nbdl.serialization import load, save

__version__ = "0.1.0"

_PACKAGES = (
    "accelerator",
    "amp",
    "autograd",
    "backends",
    "cuda",
    "diagnose",
    "distributed",
    "distributions",
    "linalg",
    "nn",
    "onnx",
    "optim",
    "random",
    "return_types",
    "serialization",
    "special",
    "testing",
    "utils",
    "vision",
)
_FROM_COMPILER = ("compile", "explain", "get_num_threads", "hybrid", "set_num_threads")
_FROM_ELSEWHERE = {"alias": "aliasing", "GradScaler": "amp", "autocast": "amp", "is_autocast_enabled": "amp"}
_FROM_FUNCTIONAL = (
    "adaptive_avg_pool1d", "avg_pool1d", "bilinear", "celu", "conv1d", "conv2d", "conv_transpose1d",
    "conv_transpose2d", "cosine_similarity", "group_norm", "layer_norm", "max_pool1d", "max_pool2d",
    "pairwise_distance", "pixel_shuffle", "pixel_unshuffle", "prelu", "rms_norm", "selu",
)  # fmt: skip
_FROM_ELSEWHERE |= {"watch": "diagnose.watching", "why": "diagnose.why"}
_FROM_ELSEWHERE |= dict.fromkeys(_FROM_FUNCTIONAL, "nn.functional")
_FROM_ELSEWHERE |= {"get_autocast_dtype": "amp", "OutOfMemoryError": "cuda"}
_FROM_ELSEWHERE["Run"] = "runs"
_FROM_ELSEWHERE |= {"Graph": "diagnose.snapshot.public", "graph": "diagnose.snapshot.public"}
_FROM_ELSEWHERE["inspect"] = "notebook.widget"  # not in `__all__`: a star import would hide Python's module

__all__ = [
    "FallbackWarning",
    "GradScaler",
    "Graph",
    "OutOfMemoryError",
    "Run",
    "accelerator",
    "alias",
    "amp",
    "are_deterministic_algorithms_enabled",
    "autocast",
    "autograd",
    "backends",
    "bfloat16",
    "channels_last",
    "compile",
    "contiguous_format",
    "cuda",
    "diagnose",
    "distributed",
    "distributions",
    "explain",
    "float16",
    "get_autocast_dtype",
    "get_default_device",
    "get_float32_matmul_precision",
    "get_num_threads",
    "graph",
    "half",
    "hybrid",
    "is_autocast_enabled",
    "layout",
    "linalg",
    "load",
    "memory_format",
    "nn",
    "onnx",
    "optim",
    "preserve_format",
    "random",
    "return_types",
    "save",
    "serialization",
    "set_default_device",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_num_threads",
    "special",
    "strided",
    "testing",
    "use_deterministic_algorithms",
    "utils",
    "vision",
    "watch",
    "why",
]
__all__ += [*vars(_core)["__all__"], *_FROM_FUNCTIONAL]


def __getattr__(name: str) -> _typing.Any:
    if name in _PACKAGES or name == "mx":
        return _import_module(f"nbdl.{name}")
    if name in ("load", "save"):
        return getattr(_import_module("nbdl.serialization"), name)
    if name in _FROM_COMPILER:
        return getattr(_import_module("nbdl.compiler"), name)
    if name in _FROM_ELSEWHERE:
        return getattr(_import_module(f"nbdl.{_FROM_ELSEWHERE[name]}"), name)
    if name.startswith("_foreach_") and name in (lists := _import_module("nbdl.core.lists")).NAMES:
        return globals().setdefault(name, lists.for_each(name))
    raise AttributeError(name)


def __dir__() -> list[str]:
    return sorted([*__all__, "inspect"])


def _hybridize(function: _typing.Callable[..., _typing.Any], static: _builtins.bool) -> _typing.Any:
    return _import_module("nbdl.compiler").compile(function, static=static)


def _run_natively(*arguments: _typing.Any) -> _typing.Any:
    _native.run = _import_module("nbdl.compiler.eager").run
    return _native.run(*arguments)


class _Package(_types.ModuleType):
    def __setattr__(self, name: str, value: _typing.Any) -> None:
        if name in _PACKAGES and isinstance(value, _types.ModuleType):  # the last step of its import
            _explain_missing(value)
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        return _import_module, (__name__,)  # cloudpickle knows only the plain type of a module


_slot.wrap, _native.run = _hybridize, _run_natively
_explain_missing(_sys.modules[__name__])
_sys.modules[__name__].__class__ = _Package
_fold_tracebacks()
_hold_interrupts()

if "IPython" in _sys.modules:
    _import_module("nbdl.notebook").attach()
