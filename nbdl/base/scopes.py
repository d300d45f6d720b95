"""Which modules were being called when something happened.

A scope is a linked list, `(outer scope, weak reference to the module, site of the call, site of its ops)`, so
entering a module costs one tuple. The reference is weak because a module may keep one of its own outputs. The
last item is None unless the module's code is all nbdl's: then its ops share the call's site, and need not
search the stack for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nbdl.base.sites import RawSite, Site, resolve

Scope = tuple["Scope | None", Callable[[], Any], RawSite | None, RawSite | None]


@dataclass(frozen=True)
class Layer:
    """One module call, as plain data."""

    name: str
    """The module's dotted name inside the layer before it; "" for a module that has no such owner."""
    kind: str
    """The class's name."""
    settings: str
    """What `extra_repr()` says, such as "in_features=64, out_features=10, bias=True"."""
    ident: int
    """`id()` of the module, for finding the user's variable that holds it."""
    made: Site | None
    called: Site | None


def modules_of(scope: Scope | None) -> list[tuple[Any, RawSite | None]]:
    """The scope's modules that are still alive, outermost first, each with the site of its call."""
    calls = []
    while scope is not None:
        scope, reference, called, _ = scope
        if (module := reference()) is not None:
            calls.append((module, called))
    return calls[::-1]


def layers_of(scope: Scope | None, paths: dict[int, dict[int, str]] | None = None) -> tuple[Layer, ...]:
    """The scope's module calls, outermost first.

    `paths` remembers each owner's members between the calls for one model, which else would each search it.
    """
    paths = {} if paths is None else paths
    layers = []
    owner = None
    for module, called in modules_of(scope):
        if id(owner) not in paths:
            members: Any = () if owner is None else owner.named_modules()
            paths[id(owner)] = {id(member): name for name, member in reversed(list(members))}
        name = paths[id(owner)].get(id(module), "")
        kind = type(module).__name__
        layers.append(
            Layer(name, kind, module.extra_repr(), id(module), resolve(module._made), resolve(called))
        )
        owner = module
    return tuple(layers)
