"""Modules that PyTorch programs import, and that nbdl arranges otherwise or does not have."""

from __future__ import annotations

import importlib
import multiprocessing
import operator
import re
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from nbdl.base.errors import FallbackWarning, error, warn
from nbdl.base.names import lacks
from nbdl.distributed._starting import spawn


def _release(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    numbers = re.match(r"[\d.]*", text)
    return (*map(int, filter(None, numbers[0].split(".") if numbers else ())), 0, 0, 0)[:3]


def _by_release(compare: Callable[[Any, Any], bool]) -> Any:
    return lambda self, other: compare(_release(self), _release(other))


class Version(str):
    """Compares by its numbers, with text or a tuple: as plain text, "2.13" would come before "2.2"."""

    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(
        _by_release, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    )
    __hash__ = str.__hash__


VERSIONS = {"torch": Version("2.13.0+nbdl"), "torchvision": Version("0.28.0+nbdl")}
"""The releases whose behaviour nbdl follows."""

_SPLIT = {
    "torch": "functional",
    "torch.amp": "autocast_mode grad_scaler",
    "torch.autograd": "grad_mode gradcheck",
    "torch.distributed": "distributed_c10d",
    "torch.nn.modules": """activation batchnorm container conv distance dropout flatten instancenorm
        lazy linear loss module normalization padding pixelshuffle pooling rnn sparse transformer
        upsampling""",
    "torch.nn.utils": "clip_grad convert_parameters spectral_norm weight_norm",
    "torch.optim": "adadelta adagrad adam adamax adamw lbfgs nadam optimizer radam rmsprop sgd",
    "torch.utils.data._utils": "worker",
    "torchvision.transforms": "transforms",
}
SPLIT = {package: files.split() for package, files in _SPLIT.items()}
"""Packages that PyTorch splits into these files. Where nbdl has no such file, the package answers for it."""


def _no() -> bool:
    return False


def _unchanged(function: Any = None, **options: Any) -> Any:
    """A decorator that only speaks to TorchScript or Dynamo, with or without its parentheses."""
    return _unchanged if function is None else function


@cache
def _say_once(message: str) -> None:
    warn(message, FallbackWarning)


def _script(obj: Any) -> Any:
    _say_once("torch.jit.script returns its argument, as nbdl has no TorchScript: nbdl.compile gives speed")
    return obj


ABSENT: dict[str, dict[str, Any]] = {
    "torch._dynamo": {},
    "torch._inductor": {},
    "torch.autograd.profiler": {},
    "torch.compiler": {"is_compiling": _no, "disable": _unchanged},
    "torch.distributed.algorithms": {},
    "torch.distributed.checkpoint": {},
    "torch.distributed.elastic": {},
    "torch.distributed.elastic.multiprocessing.errors": {"record": _unchanged},
    "torch.distributed.fsdp": {},
    "torch.distributed.optim": {},
    "torch.distributed.rpc": {},
    "torch.export": {},
    "torch.fx": {},
    "torch.hub": {},
    "torch.jit": {"is_scripting": _no, "is_tracing": _no, "script": _script}
    | dict.fromkeys(("export", "ignore", "unused"), _unchanged),
    "torch.mps": {"is_available": _no},
    "torch.multiprocessing": {
        name: getattr(multiprocessing, name)
        for name in ("cpu_count", "get_context", "get_start_method", "set_start_method")
    }
    | {"spawn": spawn},
    "torch.profiler": {},
    "torch.utils.model_zoo": {},
    "torch.utils.tensorboard": {},
    "torch.version": {"__version__": VERSIONS["torch"], "cuda": None, "hip": None},
    "torch.xpu": {"is_available": _no},
    "torchvision.io": {},
    "torchvision.ops": {},
}
"""Modules that are often imported and seldom used, with what can be answered. The rest raises on use."""


def _module(name: str, look_up: Callable[[str], Any]) -> ModuleType:
    def missing(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        value = vars(module)[attribute] = look_up(attribute)
        return value

    module = ModuleType(name)
    vars(module).update(__getattr__=missing, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    return module


def forwarding(name: str) -> ModuleType:
    """A file of PyTorch's, whose names nbdl has in the package around it."""
    package = name.rpartition(".")[0].removesuffix(".modules")
    return _module(name, lambda attribute: getattr(importlib.import_module(package), attribute))


class _Lacking(type):
    """A class that can be imported, subclassed and tested for, and nothing else."""

    _missing: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise error(NotImplementedError, lacks(cls._missing))

    def __getattr__(cls, name: str) -> Any:
        raise AttributeError(lacks(f"{cls._missing}.{name}"))


def absent(name: str) -> ModuleType:
    module = _module(name, lambda attribute: _Lacking(attribute, (), {"_missing": f"{name}.{attribute}"}))
    vars(module).update(ABSENT.get(name, {}))
    if name == "torch.export":  # for the `dynamic_shapes` of `onnx.export`
        vars(module).update(Dim=importlib.import_module("nbdl.onnx").Dim)
    return module
