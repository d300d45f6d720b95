"""The half of `Module` that holds parameters, buffers and children, and walks over them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from nbdl.base.context import structure
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.nn.modules._origin import line_of_user
from nbdl.nn.modules._tables import HOOK_TABLES, MEMBER_TABLES, Table, table_of
from nbdl.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from nbdl.nn.modules.module import Module

_TABLES = MEMBER_TABLES + HOOK_TABLES
_NOUNS = {"_parameters": "parameter", "_buffers": "buffer", "_modules": "child module"}


class Tree:
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        attributes = vars(self)
        # Some classes call `__init__` twice, which starts the module afresh.
        for name in MEMBER_TABLES:
            if name in attributes:
                table_of(self, name).clear()
        attributes.update({name: Table(self) for name in _TABLES}, _non_persistent_buffers_set=set())

    if TYPE_CHECKING:
        # At run time this method would slow down every attribute read, found or not.
        def __getattr__(self, name: str) -> Any: ...

    _plain_at: Mapping[str, Any] = {}
    """Where each plain list or dict was first assigned, in case it hides layers."""

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        holder = self._holder_of(name)
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Tree) and holder != "_parameters":
            table = "_modules"
        elif isinstance(value, Buffer) and holder in (None, "_buffers"):
            self._check_member("_buffers", name, value)
            if holder is None:
                self._forget(name)
            self.register_buffer(name, value, value.persistent)
            return
        elif holder is not None:
            table = holder
        elif name in _TABLES:
            self._replace_table(name, value)
            return
        else:
            if isinstance(value, int | float | str) and not _is_plainly(attributes.get(name), value):
                structure.edits += 1
            elif name == "forward":
                attributes["_built_in"] = False
            elif value.__class__ in (list, dict, tuple) and name not in attributes and "_made" in attributes:
                attributes["_plain_at"] = {**self._plain_at, name: line_of_user()}
            super().__setattr__(name, value)
            return
        self._check_member(table, name, value)
        if holder != table:
            self._forget(name)
        if table == "_parameters":
            self.register_parameter(name, value)
        else:
            table_of(self, table)[name] = value

    def __delattr__(self, name: str) -> None:
        if self._holder_of(name) is None:
            super().__delattr__(name)
        else:
            self._forget(name)

    def _holder_of(self, name: str) -> str | None:
        attributes = vars(self)
        for table in MEMBER_TABLES:
            if name in attributes.get(table, ()):
                return table
        return None

    def _forget(self, name: str) -> None:
        while (table := self._holder_of(name)) is not None:
            del table_of(self, table)[name]
        vars(self).pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def _replace_table(self, name: str, entries: Any) -> None:
        attributes = vars(self)
        old, new = attributes.get(name, {}), dict(entries)
        # The old dictionary is left whole, since the caller may be keeping it to put it back later.
        if isinstance(old, Table) and old.owner() is self:
            old.owner = lambda: None
        table = attributes[name] = Table(self)
        dict.update(table, old)
        table.clear()
        table.update(new)

    def _check_member(self, table: str, name: str, value: object) -> None:
        noun = _NOUNS[table]
        if table not in vars(self):
            message = f"cannot set the {noun} {name!r} before Module.__init__ has run"
            raise error(
                AttributeError, message, f"start {type(self).__name__}.__init__ with super().__init__()"
            )
        kind = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Tree}[table]
        if value is not None and not isinstance(value, kind):
            expected = "Module" if kind is Tree else kind.__name__
            message = f"the {noun} {name!r} has to be a {expected} or None, got {type(value).__name__}"
            fix = "wrap it in nn.Parameter(...)" if kind is Parameter and isinstance(value, Tensor) else ""
            if kind is Tree and isinstance(value, type):
                fix = f"make one, as in {value.__name__}()"
            elif kind is Tree and callable(value):
                fix = "use the layer of that name, as nn.ReLU() is for relu"
            raise error(TypeError, message, fix)

    def _register(self, table: str, name: str, value: object) -> None:
        noun = _NOUNS[table]
        if not isinstance(name, str):
            raise error(TypeError, f"a {noun}'s name has to be a string, got {type(name).__name__}")
        self._check_member(table, name, value)
        if not name or "." in name:
            raise error(KeyError, f"a {noun}'s name cannot be empty or contain a dot, got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise error(KeyError, f"cannot add the {noun} {name!r}: an attribute of that name already exists")
        table_of(self, table)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if isinstance(param, Parameter) and not param.is_leaf:
            message = f"the parameter {name!r} was computed from other tensors, and has to be a leaf"
            raise error(ValueError, message, "compute it in forward() instead")
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. It is in `state_dict()` unless `persistent` is false."""
        self._register("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "blocks.2.fc"."""
        module: Any = self
        for name in target.split(".") if target else ():
            module = module._member(name, "_modules", target)
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict` there has to be one there already."""
        if not target or not isinstance(module, Tree):
            got = f"{target!r} and a {type(module).__name__}"
            raise error(ValueError, f"set_submodule: expected a path and a Module, got {got}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent._member(name, "_modules", target)
        parent.add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        return self.get_submodule(path)._member(name, "_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        return self.get_submodule(path)._member(name, "_buffers", target)

    def _member(self, name: str, table: str, target: str) -> Any:
        members = vars(self)[table]
        if members.get(name) is None:
            message = f"{target!r}: {type(self).__name__} has no {_NOUNS[table]} {name!r}"
            raise error(AttributeError, f"{message}; it has {[k for k in members if members[k] is not None]}")
        return members[name]

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first. Those in `memo` are skipped."""
        seen = set() if memo is None else memo
        pending = [(prefix, cast("Module", self))]
        while pending:
            path, module = pending.pop()
            if module in seen:
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            children = reversed(module._modules.items())
            pending += [(_join(path, name), child) for name, child in children if child is not None]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter once, even a tied one."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _named_tensors(self, table: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        # Holding the tensors keeps their ids from being reused if the caller replaces some as it goes.
        seen: dict[int, Tensor] = {}
        modules = self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, tensor in vars(module)[table].items():
                if tensor is not None and id(tensor) not in seen:
                    if once:
                        seen[id(tensor)] = tensor
                    yield _join(path, name), tensor


def _is_plainly(old: object, new: object) -> bool:
    return type(old) is type(new) and old == new


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
