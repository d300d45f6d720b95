"""Block: children, parameters and their names."""

from __future__ import annotations

import re
import textwrap
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import ref

from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.base.fronts import ForeignLayer
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import here
from nbdl.mx import ndarray as nd
from nbdl.mx._engine import engine
from nbdl.mx._modes import modes
from nbdl.mx.gluon import _summary
from nbdl.mx.gluon._parameters import ParameterDict, load_into, named_arrays
from nbdl.mx.gluon.parameter import Parameter
from nbdl.mx.name import Prefix, named
from nbdl.nn.modules._origin import origin_of


class _Naming(threading.local):
    block: Block | None = None
    """The one whose `name_scope` is open."""


_naming = _Naming()


class HookHandle:
    def __init__(self, hooks: dict[Any, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = hook

    def detach(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


class Block(ForeignLayer):
    """Subclass it, assign layers and parameters in `__init__`, and compute in `forward`."""

    _prefix: str

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        """With `params`, the block shares those parameters and makes none of its own."""
        parent = _naming.block
        self._empty_prefix = prefix == ""
        if prefix is None and parent is None:
            prefix = named(None, self._alias()) + "_"
        elif prefix is None and parent is not None:
            prefix = f"{self._alias()}{parent._name_counts[self._alias()]}_"
            parent._name_counts[self._alias()] += 1
        self._prefix = f"{'' if parent is None else parent._prefix}{prefix}"
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif parent is not None:
            self._params = ParameterDict(f"{parent._params.prefix}{prefix}", parent._params._shared)
        else:
            self._params = ParameterDict(self._prefix)
        self._name_counts: Counter[str] = Counter()
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[Any, Any] = {}
        self._forward_pre_hooks: dict[Any, Any] = {}
        self._made = origin_of(self)

    def _alias(self) -> str:
        return type(self).__name__.lower()

    prefix = property(lambda self: self._prefix)
    name = property(lambda self: self._prefix.removesuffix("_"))
    params = property(lambda self: self._params, doc="Its own parameters, without its children's.")

    @contextmanager
    def name_scope(self) -> Iterator[None]:
        """What is made inside has this block's prefix before its name."""
        if self._empty_prefix:
            yield
            return
        outer, _naming.block = _naming.block, self
        try:
            with Prefix(self._prefix):
                yield
        finally:
            _naming.block = outer

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Block | Parameter) and "_children" not in attributes:
            fix = f"start {type(self).__name__}.__init__ with super().__init__()"
            raise error(AttributeError, f"cannot set {name!r} before Block.__init__ has run", fix)
        if isinstance(attributes.get(name), Block | Parameter):
            if not isinstance(value, Block):
                self._children.pop(name, None)
            if not isinstance(value, Parameter):
                self._reg_params.pop(name, None)
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, Block):
            fix = "write add(*blocks) for a list of them" if isinstance(block, list | tuple) else ""
            raise error(TypeError, f"a child has to be a Block, got {type(block).__name__}", fix)
        self._children[str(len(self._children)) if name is None else name] = block

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each call."""
        return HookHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs, output)` after each call."""
        return HookHandle(self._forward_hooks, hook)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        outer = context.scope
        waiting = engine.recorder is not None and context.recorder is not engine.recorder
        if waiting and engine.admits(modes.recording):
            return engine.join(Block.__call__, self, *args, **kwargs)
        site = (outer and outer[3]) or here()
        if outer is None and context.journal is not None:
            enabled, context.grad_enabled = context.grad_enabled, modes.recording
            try:
                then = context.journal.calling(self, site)
            finally:
                context.grad_enabled = enabled
            if then:
                return then(Block.__call__(self, *args, **kwargs))
        hooked = self._forward_pre_hooks or self._forward_hooks
        try:
            context.scope = (outer, ref(self), site, site if self._built_in and not hooked else None)
            if not hooked:
                return self.forward(*args, **kwargs)
            for hook in list(self._forward_pre_hooks.values()):
                hook(self, args)
            out = self.forward(*args, **kwargs)
            for hook in list(self._forward_hooks.values()):
                hook(self, args, out)
            return out
        finally:
            context.scope = outer

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._built_in = cls.__module__.startswith("nbdl.") and not cls.__name__.endswith("Lambda")

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _missing_forward

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    # ---- parameters

    def _warn_of_strays(self) -> None:
        children = list(self._children.values())
        for name, value in vars(self).items():
            if name != "_children" and isinstance(value, list | tuple | dict):
                members = value.values() if isinstance(value, dict) else value
                if any(isinstance(each, Block) and each not in children for each in members):
                    warn(
                        f"{type(self).__name__}.{name} is an unregistered container with Blocks, whose "
                        "parameters are left out. Keep them in an nn.Sequential, or call register_child."
                    )

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its own and all its children's, or those whose names match the regular expression `select`."""
        self._warn_of_strays()
        found = ParameterDict(self._params.prefix)
        found.update({name: param for name, param in self._params.items() if re.match(select or "", name)})
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By the attributes that lead to them, as `save_parameters` names them."""
        start = prefix and prefix + "."
        found = {start + name: param for name, param in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    @uninterrupted
    def cast(self, dtype: Any) -> None:
        for member in (*self._children.values(), *self._params.values()):
            member.cast(dtype)

    def zero_grad(self) -> None:
        self.collect_params().zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        self.collect_params().reset_ctx(ctx)

    def save_parameters(self, filename: Any, deduplicate: bool = False) -> None:
        params = self._collect_params_with_prefix()
        if deduplicate:
            params = {name: param for param, name in {param: name for name, param in params.items()}.items()}
        nd.save(filename, {name: param._reduce() for name, param in params.items()})

    def load_parameters(
        self,
        filename: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """From a file of `save_parameters`, or from one that has the parameters' full names."""
        arrays, params = named_arrays(filename), self._collect_params_with_prefix()
        if not any("." in name or name in params for name in arrays):
            params = dict(self.collect_params().items())
            arrays = {
                name if name in params else self._prefix + name: array for name, array in arrays.items()
            }
        load_into(
            params,
            arrays,
            f"file {str(filename)!r}",
            ctx,
            allow_missing,
            ignore_extra,
            cast_dtype,
            dtype_source,
        )

    def save_params(self, filename: Any) -> None:
        self.collect_params().save(filename, self._prefix)

    load_params = load_parameters

    # ---- showing it

    def summary(self, *inputs: Any) -> None:
        """Print each layer's output shape and number of parameters."""
        print(_summary.table(self, inputs))

    def __repr__(self) -> str:
        if self.extra_repr() or not self._children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = "\n".join(f"({name}): {child!r}" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"

    def _members(self) -> Iterator[tuple[str, Any]]:
        return iter(self._children.items())

    def _tensors(self) -> Iterator[tuple[str, Any, bool]]:
        for name, param in self._reg_params.items():
            for array in param._data:
                where = f"@{array.context}" if array is not param._data[0] else ""
                yield name + where, array._tensor, param._differentiable
