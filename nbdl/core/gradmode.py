"""Switching the recording of gradients off and on, in a `with` block or for a decorated function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from nbdl.base.context import local
from nbdl.base.interrupts import uninterrupted

__all__ = ["enable_grad", "inference_mode", "is_grad_enabled", "no_grad", "set_grad_enabled"]


def is_grad_enabled() -> bool:
    return local.context.grad_enabled


def _with_mode(function: Callable[..., Any], mode: bool) -> Callable[..., Any]:
    def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        outer, context.grad_enabled = context.grad_enabled, mode
        try:
            return function(*args, **kwargs)
        finally:
            context.grad_enabled = outer

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        # The mode holds only while the generator runs, and not while its consumer does.
        generator = function(*args, **kwargs)
        resume, message = generator.send, None
        while True:
            try:
                item = call(resume, message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except GeneratorExit:
                call(generator.close)
                raise
            except BaseException as thrown:
                resume, message = generator.throw, thrown

    def plain(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else plain)


class _GradMode:
    _mode: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # a decorator written without its parentheses
            return cls()(args[0])
        self = super().__new__(cls)
        self._outer = []
        return self

    _outer: list[bool]

    def __enter__(self) -> None:
        context = local.context
        self._outer.append(context.grad_enabled)
        context.grad_enabled = self._mode

    def __exit__(self, *exception: object) -> None:
        local.context.grad_enabled = self._outer.pop()

    def __call__(self, function: Callable[..., Any]) -> Any:
        return _with_mode(function, self._mode)


class no_grad(_GradMode):
    """Ops inside build no graph."""

    _mode = False


class enable_grad(_GradMode):
    """Undoes `no_grad`."""

    _mode = True


class inference_mode(_GradMode):
    """The same as `no_grad`, or as `enable_grad` if `mode` is false."""

    def __init__(self, mode: bool = True) -> None:
        self._mode = not mode


class set_grad_enabled(_GradMode):
    """Takes effect at once, and is undone at the end of a `with` block if it opens one."""

    @uninterrupted
    def __init__(self, mode: bool) -> None:
        self._mode = bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        local.context.grad_enabled = self._mode

    def __call__(self, function: Callable[..., Any]) -> Any:
        self.__exit__()
        return _with_mode(function, self._mode)
