"""The base class of every layer and model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self
from weakref import ref

from nbdl import core
from nbdl.base import dtypes, formats
from nbdl.base.context import local, structure
from nbdl.base.errors import adopt, error, escaped_from_us, unsupported
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import RawSite, here
from nbdl.core import Tensor, deferred
from nbdl.core.convert import gpu_named
from nbdl.core.tensors import note
from nbdl.nn.modules import _hooks, _sharing, _state
from nbdl.nn.modules._hooks import everywhere
from nbdl.nn.modules._origin import callers_of, line_of_user, origin_of
from nbdl.nn.modules._tables import HOOK_TABLES, MEMBER_TABLES, table_of
from nbdl.nn.modules._tree import Tree
from nbdl.nn.parameter import is_lazy

__all__ = ["Module"]


def _without_module(hook: Callable[..., Any], module: Module, *args: Any) -> Any:
    return hook(*args)


class Module(Tree):
    """Subclass it, assign layers and parameters in `__init__`, and compute in `forward`.

    A subclass that defines `get_extra_state()` and `set_extra_state(state)` adds that value to its state
    dict.
    """

    training: bool
    _forward_pre_hooks: dict[int, Callable[..., Any]]
    _forward_hooks: dict[int, Callable[..., Any]]
    _backward_pre_hooks: dict[int, Callable[..., Any]]
    _backward_hooks: dict[int, Callable[..., Any]]
    _hook_options: dict[int, _hooks.Options]
    _made: RawSite | None
    _made_by: tuple[RawSite | None, ...] = ()
    _copied_at: RawSite | None = None
    _mode_at: RawSite | None = None
    """Where `train()` or `eval()` was last called."""
    _hybrid: Callable[..., Any] | None
    _hybrid_static: bool
    _built_in: bool
    """Whether `forward` is nbdl's own, so that the site of its ops is the site of the call."""
    _version = 1
    _optional_keys: tuple[str, ...] = ()
    """What older checkpoints lack, so that `load_state_dict` does not miss it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            got = ", ".join([*(type(arg).__name__ for arg in args), *(f"{name}=..." for name in kwargs)])
            raise error(TypeError, f"{type(self).__name__}: Module.__init__ takes no arguments, got ({got})")
        super().__init__()
        vars(self)["_built_in"] = str(getattr(type(self).forward, "__module__", "")).startswith("nbdl.")
        vars(self).update(
            training=True, _hook_options={}, _made=origin_of(self), _hybrid=None, _hybrid_static=False
        )
        vars(self)["_made_by"] = callers_of(self._made)

    def _missing_forward(self, *input: Any, **kwargs: Any) -> Any:
        kind = type(self).__name__
        fix = "define forward(self, ...) in the class, or call its members one by one"
        raise error(NotImplementedError, f"{kind} has no forward method", fix)

    # Declared as a value, so that type checkers let a subclass choose its own arguments.
    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        context = local.context
        outer = context.scope
        site = (outer and outer[3]) or here()
        if outer is None and context.journal is not None and (then := context.journal.calling(self, site)):
            return then(Module.__call__(self, *args, **kwargs))
        hooked = (
            self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
            or everywhere
        )
        try:
            context.scope = (outer, ref(self), site, site if self._built_in and not hooked else None)
            if self._hybrid is not None:
                return self._hybrid(self, *args, **kwargs)
            # This is `_run`, written out to save every layer a call.
            if hooked:
                return _hooks.forward_with_hooks(self, args, kwargs)
            return self.forward(args[0]) if len(args) == 1 and not kwargs else self.forward(*args, **kwargs)
        except Exception as failure:
            if not hasattr(failure, "sites") and escaped_from_us(failure):
                adopt(failure).write_to(failure)
            raise
        finally:
            context.scope = outer

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
            or everywhere
        ):
            return _hooks.forward_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def hybridize(self, active: bool = True, *, static: bool = False) -> Self:
        """Run calls of this module as native code, with eager's results. `active=False` undoes it.

        With `static=True` the caller promises that `forward`'s Python does the same on every call, and it
        is skipped.
        """
        if not isinstance(active, bool):
            raise error(TypeError, f"hybridize: expected True or False, got {type(active).__name__}")
        # The function is unbound: a bound method would make the module a reference cycle.
        self._hybrid = deferred.compiler.wrap(type(self)._run, static) if active else None
        self._hybrid_static = static
        return self

    def compile(self, *, static: bool = False, disable: bool = False, **options: Any) -> None:
        """`hybridize()` under PyTorch's name. Options that choose among ways to one result change nothing."""
        for name, value in options.items():
            if (
                name not in ("dynamic", "mode", "options")
                and value
                and (name, type(value)) != ("backend", str)
            ):
                raise unsupported("Module.compile", name, value)
        self.hybridize(not disable, static=static)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> _hooks.RemovableHandle:
        """Call `hook(module, args)` before `forward`. A result other than None replaces the arguments.

        `with_kwargs` makes that `hook(module, args, kwargs)`, which may return both.
        """
        return _hooks.register(self, "_forward_pre_hooks", hook, prepend, _hooks.Options(with_kwargs))

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> _hooks.RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. A result other than None replaces the output.

        `with_kwargs` makes that `hook(module, args, kwargs, output)`. With `always_call` the hook also runs
        after an exception.
        """
        return _hooks.register(
            self, "_forward_hooks", hook, prepend, _hooks.Options(with_kwargs, always_call)
        )

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> _hooks.RemovableHandle:
        """Call `hook(module, grad_output)` when the outputs have their gradients. It may return others."""
        return _hooks.register(self, "_backward_pre_hooks", hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> _hooks.RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. A result other than None replaces `grad_input`."""
        return _hooks.register(self, "_backward_hooks", hook, prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        """The same as `register_full_backward_hook`."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the state is gathered."""
        return _hooks.register(self, "_state_dict_pre_hooks", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        """Call `hook(module, state, prefix, metadata)`, which may edit the state."""
        return _hooks.register(self, "_state_dict_hooks", hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        """Call `hook(module, state, prefix, metadata, strict, missing, unexpected, errors)` first."""
        return _hooks.register(self, "_load_state_dict_pre_hooks", hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> _hooks.RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else partial(_without_module, hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        """Call `hook(module, keys)` after loading. It may edit the missing and the unexpected keys."""
        return _hooks.register(self, "_load_state_dict_post_hooks", hook)

    @uninterrupted
    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            message = f"train: expected True or False, got {type(mode).__name__}"
            raise error(ValueError, message, "train() only sets the mode; call the model to run it")
        self.training = mode
        vars(self)["_mode_at"] = line_of_user()
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    @uninterrupted
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad_(requires_grad)
                structure.edits += 1
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif (grad := note("cleared", parameter).grad) is not None:
                if grad.requires_grad:
                    grad = parameter.grad = grad.detach()
                grad.zero_()

    def to(self, *args: Any, memory_format: formats.memory_format | None = None, **kwargs: Any) -> Self:
        """Convert parameters and buffers in place, with `Tensor.to`'s arguments. Integers stay integers."""
        if not isinstance(memory_format, formats.memory_format | None):  # the compiler chooses layouts itself
            raise error(TypeError, f"Module.to: expected a memory_format, got {memory_format!r}")
        # Trying the arguments on an empty tensor refuses bad ones before anything has changed.
        probe = core.empty(0, dtype=core.float32, device="cpu").to(*args, **kwargs)
        if not probe.is_floating_point():
            raise error(TypeError, f"Module.to: expected a floating-point dtype, got {probe.dtype}")
        names_device = kwargs.get("device") is not None or any(
            isinstance(each, str | int | core.device | Tensor) and not isinstance(each, bool) for each in args
        )
        device = probe.device if names_device else None
        return self._apply(lambda t: t.to(*args, **kwargs) if t.is_floating_point() else t.to(device))

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to(gpu_named(device))

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Move the module, for a caller who is about to fill its tensors anew."""
        return self.to(device=device)

    def type(self, dst_type: Any) -> Self:
        """Convert every parameter and buffer, integers too."""
        return self._apply(lambda t: t.type(dst_type))

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(core.float32)

    def double(self) -> Self:
        return self.to(core.float64)

    @uninterrupted
    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        def converted(tensor: Any) -> Tensor:
            if not is_lazy(tensor):
                return convert(tensor)
            probe = convert(core.empty(0, dtype=tensor.dtype, device=tensor.device))
            tensor._dtype, tensor._device = probe.dtype, probe.device
            return tensor

        # Everything is converted before anything changes, in case memory runs out.
        with core.no_grad():
            changes = [
                (parameter, data, None if parameter.grad is None else convert(parameter.grad))
                for parameter in self.parameters()
                if (data := converted(parameter)) is not parameter
            ]
        pairs = {id(buffer): (buffer, converted(buffer)) for buffer in self.buffers()}
        # Parameters stay the same objects, so ties and optimizers that hold them go on working.
        for parameter, data, grad in changes:
            parameter.grad = None
            parameter.data = data
            parameter.grad = grad
            structure.edits += 1
        for module in self.modules():
            buffers = table_of(module, "_buffers")
            buffers.update({name: pairs[id(old)][1] for name, old in buffers.items() if old is not None})
        return self

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted name. They share the model's memory."""
        state = OrderedDict() if destination is None else destination
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if (replacement := hook(self, state, prefix, {"version": self._version})) is not None:
                state = replacement
        return state

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in _state.own_tensors(self):
            destination[prefix + name] = (
                tensor if keep_vars or is_lazy(tensor) else _sharing.entry_for(tensor)
            )
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + _state.EXTRA_STATE] = self.get_extra_state()

    _load_from_state_dict = _state.load_own

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _state.IncompatibleKeys:
        """Copy values into the model, or with `assign` put the given tensors in it.

        After an error about keys, types or shapes, the model's tensors are as they were.
        """
        _sharing.warn_if_trained_along(self, state_dict)
        return _state.load(self, state_dict, strict, assign)

    def __getstate__(self) -> dict[str, Any]:
        # Native code cannot be copied, so only the fact that there was some is kept.
        return {**vars(self), "_hybrid": self._hybrid is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = vars(self)
        attributes.update(state, _copied_at=line_of_user())
        for name in MEMBER_TABLES + HOOK_TABLES:
            attributes.setdefault(name, {})
            table_of(self, name)
        # A shallow copy has tables of its own, so it needs its own notes on their entries.
        attributes["_non_persistent_buffers_set"] = self._non_persistent_buffers_set.copy()
        # A checkpoint holds each as a plain tuple.
        attributes["_hook_options"] = {key: _hooks.Options(*each) for key, each in self._hook_options.items()}
        self.hybridize(bool(self._hybrid), static=self._hybrid_static)

    def extra_repr(self) -> str:
        """The layer's settings, as `repr` and error messages show them."""
        return ""

    def _child_lines(self) -> Iterable[str]:
        return (f"({name}): {child!r}" for name, child in self._modules.items())

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), list(self._child_lines())
        if not children and "\n" not in settings:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *children] if settings else children).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> Any:
    """`register_forward_pre_hook` for every module."""
    return _hooks.register_everywhere("_forward_pre_hooks", hook, _hooks.Options())


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> Any:
    """`register_forward_hook` for every module."""
    return _hooks.register_everywhere("_forward_hooks", hook, _hooks.Options(with_kwargs, always_call))


def register_module_full_backward_hook(hook: Callable[..., Any]) -> Any:
    """`register_full_backward_hook` for every module."""
    return _hooks.register_everywhere("_backward_hooks", hook, _hooks.Options())
