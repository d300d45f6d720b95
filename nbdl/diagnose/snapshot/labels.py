"""The names and source lines of one graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from nbdl import core
from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import RawSite, Site, resolve
from nbdl.diagnose.graph import Source, source_of
from nbdl.diagnose.journal import Key, key_of
from nbdl.diagnose.names import Names, assigned_to, members, spelling
from nbdl.diagnose.snapshot.choosing import outermost
from nbdl.diagnose.trace import Call, Datum
from nbdl.nn import Module, functional

_FITTING = ("reshape", "expand", "cast")
"""Ops that fit an operator's operands and result to it, as around the product in `matrix @ vector`."""


class Labels:
    def __init__(self, variables: Mapping[str, object]) -> None:
        self.sources: list[Source] = []
        self.paths: dict[int, str] = {}
        """Of the modules met so far and of all that they hold, by `id()`."""
        self.state: dict[int, tuple[Any, Module]] = {}
        """Their parameters and buffers, each with the module that owns it, by `id()`."""
        self._names = Names(variables)
        self._sites: dict[Key, tuple[Site | None, int | None]] = {}
        self._positions: dict[Site, int] = {}
        self._taken = Counter[str]()

    def source(self, raw: RawSite | None) -> int | None:
        """A position in `sources`."""
        return self._site(raw)[1]

    def owner(self, tensor: object) -> Module | None:
        return self.state[id(tensor)][1] if id(tensor) in self.state else None

    def is_input(self, datum: Datum) -> bool:
        return datum.role != "parameter" and id(datum.tensor) not in self.state

    def of_module(self, module: Module, called: RawSite | None) -> str:
        """If no module before it holds it, this names all that it holds too."""
        if id(module) not in self.paths:
            name = self._names.of(module) or spelling(self._site(called)[0])[0]
            name = type(module).__name__ if name in ("", "self") or name.startswith("…") else name
            self._taken[name] += 1
            name += f" ({self._taken[name]})" if self._taken[name] > 1 else ""
            owner: Any = module
            for path, member in members(name, module):
                self.paths.setdefault(id(member), path)
                if isinstance(member, Module | ForeignLayer):
                    owner = member
                else:
                    self.state.setdefault(id(member), (member, owner))
        return self.paths[id(module)]

    def of_tensor(self, datum: Datum, user: Call | None = None, before: Call | None = None) -> str:
        """By a variable that holds it, or else by the text of the line that takes it or that made it.

        `user` is the first op to take it, and `before` the op before that one.
        """
        tensor, raw = datum.tensor, origin_of(datum)
        if tensor is not None and (name := self.paths.get(id(tensor)) or self._names.of(tensor)):
            return name
        if user is not None and (name := self._as_argument(datum, user, before)):
            return name
        if datum.role == "parameter":
            return ""
        if assigned_to(raw) or datum.maker is None:
            return assigned_to(raw) or spelling(self._site(raw)[0])[0].rpartition(".")[2]
        # `labels.flatten()` is still the labels.
        sources = [each for each in datum.maker.operands if is_data(each)]
        return self.of_tensor(sources[0]) if len(sources) == 1 and user is not None else ""

    def of_function(self, ops: Sequence[Call]) -> str:
        """What the user's line called to run these, such as "mse_loss" for a subtraction and two more."""
        first, last = ops[0], ops[-1]
        if first.scope is not None and first.scope[3] is not None:  # the line called a built-in layer
            return last.name
        owner, _, called = spelling(self._site(first.raw_site)[0])[0].rpartition(".")
        if owner and called != "apply" and first.results:
            return called
        entered = first.within[0] if first.within else ""
        # Reflected operators go through a function of ours that is called "backward".
        if entered != "backward" and not entered.startswith("_") and _public(entered):
            return entered
        if entered in ("__getitem__", "__setitem__", "__float__", "__int__", "__bool__", "__array__"):
            return entered.strip("_")
        if called and len(ops) > 1:
            return called
        return next((op for op in reversed(ops) if op.name not in _FITTING), last).name

    def _as_argument(self, datum: Datum, user: Call, before: Call | None) -> str:
        operands = [each for each in user.operands if is_data(each)]
        model, site = outermost(user.scope), user.raw_site
        if model is not None and (before is None or outermost(before.scope) is not model):
            operands = list(filter(self.is_input, operands))
            site = model[2] if len(operands) == 1 or model[3] is not None else None
        elif user.scope is not None and user.scope[3] is not None:
            return ""
        names = spelling(self._site(site)[0])[1]
        return names[operands.index(datum)] if len(names) == len(operands) and datum in operands else ""

    def _site(self, raw: RawSite | None) -> tuple[Site | None, int | None]:
        key = key_of(raw)
        if key not in self._sites:
            site = resolve(raw)
            if site is not None and site not in self._positions:
                self._positions[site] = len(self.sources)
                self.sources.append(source_of(site))
            self._sites[key] = site, None if site is None else self._positions[site]
        return self._sites[key]


@cache
def _public(name: str) -> bool:
    return any(callable(getattr(space, name, None)) for space in (core.Tensor, core, functional))


def origin_of(datum: Datum) -> RawSite | None:
    return datum.origin if datum.maker is None else datum.maker.raw_site


def is_data(datum: Datum) -> bool:
    """Python's numbers and the keys of random draws are settings."""
    is_key = datum.shape == (2,) and dtype_name(datum.dtype) == "int32" and datum.tensor is None
    return datum.role != "number" and not (is_key and datum.maker is None)


@cache
def dtype_name(dtype: Any) -> str:
    """Of NumPy's dtype or of ours."""
    return str(dtype).rpartition(".")[2]
