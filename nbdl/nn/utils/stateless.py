"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.nn.modules._tables import table_of
from nbdl.nn.modules.module import Module

__all__ = ["functional_call"]


def functional_call(
    module: Module,
    parameters_and_buffers: Mapping[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)` with the tensors given by dotted name. Gradients go to those."""
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    given = {name: expect_tensor("functional_call", value) for name, value in parameters_and_buffers.items()}
    chosen: dict[int, Tensor] = {}
    for name in given.keys() & own if tie_weights else ():
        if chosen.setdefault(id(own[name]), given[name]) is not given[name]:
            message = f"functional_call: {name!r} is tied to another tensor, and they got different values"
            raise error(ValueError, message, "give one of them, or pass tie_weights=False")
    given |= {name: chosen[id(tensor)] for name, tensor in own.items() if id(tensor) in chosen}
    if strict and given.keys() != own.keys():
        names = f"missing {sorted(own.keys() - given)}, unexpected {sorted(given.keys() - own)}"
        raise error(RuntimeError, f"functional_call: the names are not the module's: {names}")
    replaced = []
    try:
        for key, value in given.items():
            path, _, name = key.rpartition(".")
            owner = module.get_submodule(path)
            holder = owner._holder_of(name)
            table = vars(owner) if holder is None else table_of(owner, holder)
            if name in table:
                replaced.append((table, name, table[name]))
                table[name] = value
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})
    finally:
        _put_back(replaced)


@uninterrupted
def _put_back(replaced: list[tuple[Any, str, Any]]) -> None:
    for table, name, value in reversed(replaced):
        table[name] = value
