"""Naming layers and parameters in findings, by the variables that hold them at this moment."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from nbdl.base.fronts import ForeignLayer, unwrapped
from nbdl.base.sites import own_files
from nbdl.core.tensors import Tensor
from nbdl.diagnose.measures import is_finite
from nbdl.diagnose.shadows import owner_of as owner_of_memory
from nbdl.diagnose.trace import Call, Datum, downstream
from nbdl.nn import Module

MOST_NAMES = 3


def _variables() -> Iterator[tuple[str, Any]]:
    """The outermost first, so that a model is `model`, and not the argument that it was passed as."""
    spaces = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not own_files[frame.f_code.co_filename]:
            spaces += [frame.f_locals, frame.f_globals]
        frame = frame.f_back
    for space in [vars(sys.modules["__main__"]), *reversed(spaces)]:
        for name, value in list(space.items()):
            if isinstance(name, str) and name != "self" and not name.startswith("_"):
                yield name, unwrapped(value)


def _steps(dotted: str) -> str:
    return "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in dotted.split(".") if part)


def _is_module(value: Any) -> bool:
    # `isinstance` would ask any proxy among the user's variables for its `__class__`.
    return issubclass(type(value), Module | ForeignLayer) or type(value).__name__ == "CompiledModule"


def _models(variables: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    found = ((name, value) for name, value in variables if _is_module(value))
    return [(name, getattr(value, "_orig_mod", value)) for name, value in found]


def owner_of(parameter: Any) -> Any:
    """The module that has it directly, among those that a variable leads to."""
    modules = (each for _, model in _models(list(_variables())) for each in model.modules())
    return next((each for each in modules if any(p is parameter for p in each._parameters.values())), None)


def name_of(thing: Any, around: Sequence[Any] = ()) -> str:
    return path_to(thing, around) or f"a {type(thing).__name__ if thing is not None else 'tensor'}"


def path_to(thing: Any, around: Sequence[Any] = ()) -> str:
    """Such as `model.blocks[2].fc.weight`, or "". `around` are modules that may hold it, outermost first."""
    variables = list(_variables())
    roots = sorted(_models(variables), key=lambda pair: not any(pair[1] is each for each in around[:1]))
    for name, root in [*roots, *((type(each).__name__, each) for each in around)]:
        members = root.named_modules() if _is_module(thing) else root.named_parameters()
        for path, member in members:
            if member is thing:
                return name + _steps(path)
    return next((name for name, value in variables if value is thing and thing is not None), "")


def holder_of(array: Any) -> tuple[str, Any] | None:
    """A variable whose tensor this array, which is not finite, is a part of."""
    owner = owner_of_memory(array)
    tensors = [(name, value) for name, value in _variables() if type(value) is Tensor]
    found = [pair for pair in tensors if owner_of_memory(getattr(pair[1]._data, "array", None)) is owner]
    if not found:  # compiled code reads a copy of memory that NumPy can reach
        shared = [
            pair for pair in tensors if pair[1]._storage.exports and pair[1].shape[1:] == array.shape[1:]
        ]
        found = [pair for pair in shared if not is_finite(getattr(pair[1]._data, "array", None))]
    return max(found, key=lambda pair: pair[1].numel(), default=None)


def layer_of(call: Call) -> str:
    """The innermost module that the op ran in, or ""."""
    modules = call.modules
    return name_of(modules[-1], modules) if modules else ""


def op_of(call: Call) -> str:
    layer = layer_of(call)
    return f"{call.name} in {layer}" if layer else call.name


def parameter_of(datum: Datum) -> str:
    user = next(downstream([datum]), None)
    return name_of(datum.tensor, user.modules if user is not None else ())


def parameters(data: Sequence[Datum]) -> str:
    data = sorted(data, key=lambda each: each.users[0].index if each.users else 0)
    names = [parameter_of(each) for each in data[:MOST_NAMES]]
    if len(data) > MOST_NAMES:
        names[-1] = f"{len(data) - MOST_NAMES + 1} more"
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]
