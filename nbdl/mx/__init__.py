"""MXNet 1.x on nbdl's runtime: `import nbdl.mx as mx`. It only translates, and docs/mxnet.md says how far."""

from importlib import import_module as _import_module
from typing import Any as _Any

from nbdl.mx import ndarray  # first, since `operator` is a part of it

# isort: split
from nbdl.mx import symbol  # and `executor` a part of this

# isort: split
from nbdl.mx import (
    attribute,
    autograd,
    base,
    callback,
    context,
    executor,
    gluon,
    image,
    initializer,
    io,
    kvstore,
    lr_scheduler,
    metric,
    model,
    module,
    name,
    operator,
    optimizer,
    random,
    test_utils,
)
from nbdl.mx.attribute import AttrScope
from nbdl.mx.base import MXNetError
from nbdl.mx.context import Context, cpu, cpu_pinned, current_context, gpu

__version__ = "1.9.1"
"""The MXNet whose behaviour this follows, which is what programs check."""

nd, sym, init, mod, kv, img, rnd = ndarray, symbol, initializer, module, kvstore, image, random

__all__ = [
    "AttrScope", "Context", "MXNetError", "attribute", "autograd", "base", "callback", "context", "cpu",
    "cpu_pinned", "current_context", "executor", "gluon", "gpu", "image", "img", "init", "initializer", "io",
    "kv", "kvstore", "lr_scheduler", "metric", "mod", "model", "module", "name", "nd", "ndarray", "operator",
    "optimizer", "random", "rnd", "sym", "symbol", "test_utils",
]  # fmt: skip

_LAZY = {"np": "numpy", "npx": "numpy_extension", "viz": "visualization"}


def _lazy(name: str) -> _Any:
    name = _LAZY.get(name, name)
    return _import_module(f"nbdl.mx.{name}") if name in _LAZY.values() else None


base.explain_missing(
    __name__,
    _lazy,
    contrib="contrib",
    kvstore_server="parameter servers",
    mon="Monitor",
    monitor="Monitor",
    onnx="MXNet's ONNX exporter",
    profiler="MXNet's profiler",
    recordio="RecordIO",
    rnn="the symbolic cells that gluon.rnn replaced",
    rtc="CUDA source kernels",
)
