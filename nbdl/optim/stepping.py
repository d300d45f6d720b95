"""What surrounds every optimizer's `step`, a user's included: its hooks, and the word to the recorder."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nbdl.base.context import local, structure
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted

Hook = Callable[..., Any]
Hooks = dict[str, dict[int, Hook]]

everywhere: Hooks = {}
_ids = itertools.count()


class _Stepping(threading.local):
    def __init__(self) -> None:
        self.optimizers: list[Any] = []
        """Those whose `step` is running. One may call its base class's, or another optimizer's."""


_stepping = _Stepping()


class Handle:
    """Takes a hook off again, through `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: Hooks, when: str, id: int) -> None:
        self._hooks, self._when, self.id = hooks, when, id

    def remove(self) -> None:
        table = self._hooks.get(self._when, {})
        table.pop(self.id, None)
        if not table:
            self._hooks.pop(self._when, None)
        structure.edits += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def add_hook(hooks: Hooks, when: str, hook: Hook, prepend: bool = False) -> Handle:
    if not callable(hook):
        raise error(TypeError, f"expected a function as the hook, got {type(hook).__name__}")
    key, table = next(_ids), hooks.get(when, {})
    hooks[when] = {key: hook, **table} if prepend else {**table, key: hook}
    structure.edits += 1
    return Handle(hooks, when, key)


def _hooked(step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    optimizer = args[0]
    own = optimizer._hooks or {}
    for hook in [*everywhere.get("step_pre", {}).values(), *own.get("step_pre", {}).values()]:
        changed = hook(optimizer, args, kwargs)
        if changed is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise error(
                    RuntimeError, f"expected None or (args, kwargs) from a step's hook, got {changed!r}"
                )
            args, kwargs = changed
    result = step(*args, **kwargs)
    for hook in [*own.get("step_post", {}).values(), *everywhere.get("step_post", {}).values()]:
        hook(optimizer, args, kwargs)
    return result


def _settings(optimizer: Any) -> list[Any]:
    return [
        (name, value)
        for group in getattr(optimizer, "param_groups", ())
        for name, value in group.items()
        if isinstance(value, int | float | str) or name == "betas"
    ]


def _pin_settings(recorder: Any, optimizer: Any) -> None:
    """A user's step makes constants of the rates that it reads, so a replay holds only while they do."""
    token, seen = np.empty(0), repr(_settings(optimizer))
    recorder.source(token, lambda: token if repr(_settings(optimizer)) == seen else None, False)


def managed(step: Callable[..., Any]) -> Callable[..., Any]:
    follows_settings = hasattr(step, "_follows_settings")

    @functools.wraps(step)
    @uninterrupted
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        running, context = _stepping.optimizers, local.context
        recorder = context.recorder
        if not follows_settings and recorder is not None and recorder.replays:
            _pin_settings(recorder, self)
        hooked = (self._hooks or everywhere) and not any(each is self for each in running)
        depth = len(running)
        if context.journal is not None and not depth:
            context.journal.stepping(self)
        try:
            running.append(self)
            result = _hooked(step, (self, *args), kwargs) if hooked else step(self, *args, **kwargs)
        finally:
            del running[depth:]
        if context.journal is not None and not depth:
            context.journal.stepped(self)
        if recorder is not None and not depth:
            recorder.after_step()
        return result

    wrapper._is_managed = True  # type: ignore[attr-defined]
    return wrapper
