"""Which classes and functions a file may name, and how an object is rebuilt from plain state.

A name is only ever compared with what this process has already defined. Nothing is imported by it.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import enum
import sys
import types
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from nbdl import core, nn, optim
from nbdl.core.convert import _OWN_ATTRIBUTES
from nbdl.formats.files import Refused, Unreadable, expect
from nbdl.formats.guard import Guard
from nbdl.nn.modules._tables import HOOK_TABLES, MEMBER_TABLES
from nbdl.nn.utils._derived import Derived

allowed: list[Any] = []
"""What the user has vouched for: classes, functions, and pairs of one with the name that files give it."""

_CONTAINERS = (list, dict, set, collections.OrderedDict, collections.Counter, collections.defaultdict)
_DATA = (*_CONTAINERS, int, float, bool, str, tuple, argparse.Namespace, types.SimpleNamespace)
_TRANSFORMS = "nbdl.vision.transforms"
_BASES = (nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler, core.Tensor, Derived)
_MODULE_TABLES = (*MEMBER_TABLES, *HOOK_TABLES, "_hook_options", "_non_persistent_buffers_set")
_MOST_DOTS = 64


def name_of(thing: Any) -> str:
    """Of nbdl's own, only the package is kept, so that a definition may move within it."""
    module = str(getattr(thing, "__module__", None))
    if module.startswith(f"{_TRANSFORMS}.v2") and thing.__name__ in vars(sys.modules[_TRANSFORMS]):
        return f"nbdl.vision.v2.{thing.__name__}"  # The first set has one of that name too.
    if module.startswith("nbdl."):
        depth = 3 if module.startswith("nbdl.nn.functional") else 2
        return ".".join([*module.split(".")[:depth], thing.__name__])
    return f"{module}.{thing.__qualname__}"


def find(name: str, weights_only: bool) -> Any:
    for entry in (*reversed(allowed), *_DATA):
        thing, known_as = entry if isinstance(entry, tuple) else (entry, name_of(entry))
        if known_as == name:
            return thing
    if name.startswith("nbdl.") and (own := find_own(name)) is not None:
        return own
    defined = _defined(name)
    if defined is not None and not weights_only:
        return defined
    short = name.rpartition(".")[2]
    fix = f"if you trust it, define or import it and call nbdl.serialization.add_safe_globals([{short}])"
    raise Refused(
        f"it names {name!r}, which is not on the allow-list; nothing in the file was run",
        fix if defined is None else f"{fix}, or pass weights_only=False",
    )


def find_own(name: str) -> Any:
    """One of nbdl's layers, optimizers, schedulers or functions of tensors."""
    if name.startswith("nbdl.vision."):
        transforms = import_module(f"{_TRANSFORMS}.v2")
        if name == name_of(transforms.InterpolationMode):
            return transforms.InterpolationMode
    functions = (getattr(home, each) for home in (nn.functional, core) for each in home.__all__)
    candidates = (*_subclasses(*_BASES), *(f for f in functions if isinstance(f, types.FunctionType)))
    return next((thing for thing in candidates if name_of(thing) == name), None)


def _defined(name: str) -> type | None:
    """A model's class or a record's, if this process has one of that name."""
    parts = name.split(".", _MOST_DOTS)
    for cut in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:cut]))
        for part in parts[cut:]:
            # `getattr` could make a lazy package import something.
            found = vars(found).get(part) if isinstance(found, types.ModuleType | type) else None
        if isinstance(found, type) and (issubclass(found, _BASES) or _is_record(found)):
            return found
    # A class inside a function has no path. Of several, the newest is the one in use.
    return next((kind for kind in reversed(list(_subclasses(*_BASES))) if name_of(kind) == name), None)


def _is_record(kind: type) -> bool:
    if issubclass(kind, enum.Enum) or is_named_tuple(kind):
        return True
    # These two would run with whatever state the file gave them.
    acts = hasattr(kind, "__del__") or hasattr(kind, "__setstate__")
    return dataclasses.is_dataclass(kind) and not acts


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _subclasses(*kinds: type) -> Iterator[type]:
    for kind in kinds:
        yield kind
        yield from _subclasses(*type.__subclasses__(kind))


def call_refused(thing: Any) -> Refused:
    named = isinstance(thing, type | types.FunctionType | types.BuiltinFunctionType)
    what = name_of(thing) if named else f"a {type(thing).__name__}"
    return Refused(f"it asks to call {what}; nothing in the file was run")


def member(kind: type[enum.Enum], value: Any) -> Any:
    """Only a flat value is passed to the class, whose error would print all of a nested one."""
    if type(value) in (int, bool, float, str, bytes):
        return kind(value)
    for each in kind:
        if type(each.value) is type(value) and each.value == value:
            return each
    raise Unreadable(f"it gives {kind.__name__} a {type(value).__name__} that is none of its values")


def named_tuple(kind: Any, items: Sequence[Any]) -> Any:
    if len(items) != len(kind._fields):
        raise Unreadable(f"its {kind.__name__} has {len(items)} fields, not {len(kind._fields)}")
    return tuple.__new__(kind, items)


def is_tensors_own(name: Any, value: Any) -> bool:
    """Whether a file may not set this attribute of a tensor. Data may hide a method: `x.mean = 0.5`."""
    if callable(getattr(core.Tensor, name, None)) and not name.startswith("_"):
        return callable(value)
    return hasattr(core.Tensor, name) or name in _OWN_ATTRIBUTES


def _base(kind: type) -> Any:
    return next(b for b in kind.__mro__ if b in (*_CONTAINERS, types.SimpleNamespace, object))


def can_be_blank(kind: type) -> bool:
    if hasattr(kind, "__del__"):  # It would run on the trial's instance.
        return True
    try:
        _base(kind).__new__(kind)
    except TypeError:
        return False
    return True


def blank(kind: Any) -> Any:
    """An instance with no state yet. None of the class's own code runs."""
    if not isinstance(kind, type) or issubclass(kind, core.Tensor | enum.Enum):
        raise call_refused(kind)
    instance = _base(kind).__new__(kind)
    if isinstance(instance, nn.Module):
        # For the bookkeeping that the release which wrote the file did not have yet.
        nn.Module.__init__(instance)
    return instance


def check_state(kind: type, state: Any, guard: Guard) -> tuple[Any, Any]:
    """What a `__getstate__` returned, as the attributes in the `__dict__` and those in slots."""
    what = f"the state of a {kind.__name__}"
    attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    restorer = getattr(kind, "__setstate__", None)
    ours = str(getattr(restorer, "__module__", None)).startswith("nbdl.")
    for table in (attributes, slots) if restorer is None else (state,) if ours else ():
        if not isinstance(table, dict | None):
            expect(table, what, dict)
    attributes, slots = (table if isinstance(table, dict) else {} for table in (attributes, slots))
    guard.spend(len(attributes) + len(slots))
    guarded = nn.Module if issubclass(kind, nn.Module) else kind
    for name, value in dict.items(attributes):
        replaces = isinstance(name, str) and callable(value) and callable(getattr(guarded, name, None))
        if replaces and (guarded, name) != (nn.Module, "forward"):  # which loading never calls
            raise Refused(f"it replaces the method {name} of a {kind.__name__}; nothing in the file was run")
        if guarded is nn.Module and name in _MODULE_TABLES:
            guard.spend(len(value if isinstance(value, dict) else expect(value, f"a module's {name}", set)))
            if name == "_hook_options" and not all(isinstance(each, tuple) for each in dict.values(value)):
                raise Unreadable("it is damaged: the options of a module's hook are no tuple")
    return attributes, slots


def restore(instance: Any, state: Any, guard: Guard) -> None:
    """Give an instance what its `__getstate__` returned."""
    kind = type(instance)
    attributes, slots = check_state(kind, state, guard)
    if hasattr(kind, "__setstate__"):
        kind.__setstate__(instance, state)
        return
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        if not isinstance(slot := getattr(kind, name, None), types.MemberDescriptorType):
            raise Unreadable(f"it gives a {kind.__name__} the attribute {name}, which that class lacks")
        slot.__set__(instance, value)
