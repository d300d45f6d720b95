"""`nbdl.compile`: functions and modules that run under a recorder."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable
from typing import Any

from nbdl.base.context import local
from nbdl.base.errors import error, unsupported
from nbdl.compiler import collector
from nbdl.compiler.history import History
from nbdl.compiler.recorder import Recorder
from nbdl.compiler.static import StaticRecorder
from nbdl.core.dispatch import submit
from nbdl.nn import Module

_SHOWN_AS = {"_run": "module", "__call__": "module", "submit": "backward pass"}
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class _PerThread(threading.local):
    def __init__(self, kind: type[Recorder], whole: bool, *arguments: Any) -> None:
        self.recorder: Any = kind(*arguments)
        self.recorder.whole = whole


class Compiled:
    """What `nbdl.compile` makes of a function. `stats` counts its runs and compilations."""

    _kind = Recorder

    def __init__(self, function: Callable[..., Any], whole: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", type(function).__name__)
        self.history = History(_SHOWN_AS.get(name, name))
        self.stats = self.history.stats
        self._function, self._whole = function, whole
        self._later = None if function is submit else Compiled(submit)
        self._threads = _PerThread(self._kind, whole, self.history, self._later)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        if context.recorder is not None:  # part of a larger compiled call
            return self._function(*args, **kwargs)
        recorder = self._threads.recorder
        try:
            context.recorder = recorder
            if recorder.is_long:
                collector.hold(recorder)
            return self._function(*args, **kwargs)
        finally:
            context.recorder = None
            recorder.flush()

    def around(self, function: Callable[[], Any]) -> Any:
        """Call another function under this one's recorder, while none is on."""
        context, recorder = local.context, self._threads.recorder
        try:
            context.recorder = recorder
            return function()
        finally:
            context.recorder = None
            recorder.flush()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._whole)

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"


class Static(Compiled):
    """A compiled function whose Python is skipped once it has done the same thing twice."""

    _kind = StaticRecorder

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        if context.recorder is not None:
            return self._function(*args, **kwargs)
        return self._threads.recorder.call(context, self._function, args, kwargs)


class CompiledModule:
    """What `nbdl.compile` makes of a module: the same module in every respect, but for how it is called."""

    __slots__ = ("__dict__", "__weakref__", "_call", "_orig_mod")

    def __init__(self, module: Module, static: bool, whole: bool) -> None:
        call = (Static if static else Compiled)(type(module).__call__, whole)
        for name, value in {"_orig_mod": module, "_call": call, "__dict__": vars(module)}.items():
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._orig_mod)  # so that `isinstance` sees a module, and it can be another's child

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._orig_mod, *args, **kwargs)

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        module = self._orig_mod
        if name == "stats" and not hasattr(module, name):
            return self._call.stats
        found = getattr(module, name)
        if not (inspect.ismethod(found) and found.__self__ is module):
            return found

        @functools.wraps(found)
        def chained(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is module else result  # `fast.eval()` and `fast.to(...)` stay compiled

        return chained

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __iter__(self) -> Any:
        return iter(self._orig_mod)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        again = functools.partial(compile, static=isinstance(self._call, Static), fullgraph=self._call._whole)
        return again, (self._orig_mod,)

    def __repr__(self) -> str:
        return f"compiled {self._orig_mod!r}"


def _check_options(backend: Any, mode: str | None, options: dict[str, Any] | None) -> None:
    if not isinstance(backend, str | None):  # a function of the user's would never be called
        raise unsupported("compile", "backend", backend)
    if mode is not None and mode not in _MODES:
        raise error(RuntimeError, f"compile: expected a mode among {', '.join(_MODES)}, got {mode!r}")
    if mode is not None and options is not None:
        raise error(RuntimeError, "compile: got both mode and options", "give one or neither")


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
    static: bool = False,
) -> Any:
    """Make a function or a module run as native code, with the results that it has eagerly.

    Its Python still runs on every call, so flags, globals and learning rates may change. Its ops are only
    recorded, and run together when it returns or reads a value: eagerly the first time that they come in
    that order, and natively from then on. A whole training step, with `backward()` and the optimizer, is
    one native call.

    With `static=True` the caller promises that the Python does the same on every call, and it is skipped.
    With `fullgraph=True` reading a value in mid-call raises. `name` labels it in warnings and reports, and
    `disable=True` returns it as it is. The other options choose among PyTorch's ways to one result, and
    change nothing here.
    """
    _check_options(backend, mode, options)
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, name=name, disable=disable, static=static)
    if not callable(model) or isinstance(model, type):
        raise error(TypeError, f"compile: expected a function or a module, got {model!r}")
    if disable:
        return model
    if isinstance(model, Module):
        module = CompiledModule(
            model._orig_mod if type(model) is CompiledModule else model, static, fullgraph
        )
        module._call.history.name = name or type(module._orig_mod).__name__
        return module
    if inspect.isgeneratorfunction(model) or inspect.iscoroutinefunction(model):
        raise error(
            TypeError,
            "compile: a generator or coroutine runs after its call returns",
            "compile what it calls",
        )
    function = model._function if isinstance(model, Compiled) else model
    compiled = (Static if static else Compiled)(function, fullgraph)
    compiled.history.name = name or compiled.history.name
    return compiled
