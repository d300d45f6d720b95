"""Contexts. CPU contexts share one memory, and differ only in the copies of a parameter that they select."""

from __future__ import annotations

import threading
from typing import Any

from nbdl import cuda
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx.base import MXNetError, explain_missing

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]

_TYPE_IDS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}


class _Default:
    def __get__(self, *_: object) -> Context:
        return current_context()


class Context:
    """A device. Inside `with context:` it is the default for new arrays."""

    default_ctx = _Default()
    device_type: str
    device_id: int

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        if device_type not in _TYPE_IDS:
            raise error(KeyError, f"expected a device type among {', '.join(_TYPE_IDS)}, got {device_type!r}")
        self.device_type = device_type
        self.device_id = device_id
        self.device_typeid = _TYPE_IDS[device_type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _open.contexts.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.contexts.pop()

    def empty_cache(self) -> None:
        if self.device_type == "gpu":
            cuda.empty_cache()


class _Open(threading.local):
    def __init__(self) -> None:
        self.contexts = [Context("cpu")]


_open = _Open()


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return cuda.device_count()


def current_context() -> Context:
    return _open.contexts[-1]


def chosen(ctx: Any) -> Context:
    """The context that a `ctx=` argument asks for."""
    if ctx is None:
        return _open.contexts[-1]
    if not isinstance(ctx, Context):
        raise error(TypeError, f"expected a context such as mx.cpu(), got {ctx!r}")
    return ctx


def placed(tensor: Tensor, ctx: Context) -> Tensor:
    if ctx.device_type != "gpu":
        return tensor if tensor.is_cpu else tensor.cpu()
    if ctx.device_id >= num_gpus():
        message = f"{ctx} is not available: nbdl has found {num_gpus()} GPUs"
        raise error(MXNetError, message, "use mx.gpu() if mx.context.num_gpus() else mx.cpu()")
    return tensor.to(f"cuda:{ctx.device_id}")


explain_missing(__name__)
