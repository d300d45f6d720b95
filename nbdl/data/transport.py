"""Pickles for workers. A notebook's classes and lambdas cannot be imported, so they travel by value."""

from __future__ import annotations

import io
import marshal
import os
import pickle
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import CodeType
from typing import Any

import cloudpickle

_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
"""The classes that the loader's process and a worker both have, by their id in the former."""

private_ends: weakref.WeakSet[Any] = weakref.WeakSet()
"""A connection that closes tells each side that the other has gone, which a forked copy would prevent."""


def _close_private_ends() -> None:
    for connection in private_ends:
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_private_ends)


def _known(number: int) -> type:
    return _classes[number]


def _is_shared(thing: Any) -> bool:
    """Methods and partial functions have reducers there too, and cloudpickle's serve them better."""
    return type(thing).__module__ not in ("builtins", "functools")


class _Outward(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle leaves out the file, which errors point into.
            return marshal.loads, (marshal.dumps(thing),)
        # Shared values, queues and pipes, which a process can only inherit.
        if (inherit := vars(ForkingPickler)["_extra_reducers"].get(type(thing))) and _is_shared(thing):
            return inherit(thing)
        reduced = super().reducer_override(thing)
        if isinstance(thing, type) and reduced is not NotImplemented:
            self.sent[id(thing)] = thing
        return reduced


class Parcel:
    """A process's argument. A forked process finds it in memory, and any other gets it by value.

    Then it is pickled as the process starts, since locks and shared values allow no other time, and is sent
    afterwards as `sealed`. Python would wait for ever to hand a large argument to a process that has died.
    """

    def __init__(self, content: Any = None) -> None:
        self.content = content
        self.sealed: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = _Outward(file := io.BytesIO())
        pickler.sent = {}
        try:
            pickler.dump(self.content)
        except Exception as failure:
            failure.add_note("  spawned workers get a pickled copy of the dataset and of collate_fn")
            failure.add_note("  fix: open files and connections in __getitem__, or pass num_workers=0")
            raise
        _classes.update(pickler.sent)
        pickler.dump(dict(pickler.sent))
        self.sealed = file.getvalue()
        return Parcel, ()

    def open(self, receive: Callable[[], Any]) -> Any:
        if self.content is None:
            unpickler = pickle.Unpickler(io.BytesIO(receive()))
            self.content, self.classes = unpickler.load(), unpickler.load()
            _classes.update(self.classes)
        return self.content


class _Homeward(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        # Sent by value, a class would overwrite the methods of the original when it arrived.
        if isinstance(thing, type):
            for number, known in _classes.items():
                if known is thing:
                    return _known, (number,)
        return super().reducer_override(thing)


def dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        _Homeward(file := io.BytesIO()).dump(value)
        return file.getvalue()
