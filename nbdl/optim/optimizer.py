"""The base of all optimizers: parameter groups, state, and clearing gradients."""

from __future__ import annotations

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from nbdl.base.context import local, structure
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import here
from nbdl.core import Tensor, no_grad
from nbdl.core.node import tick
from nbdl.optim.stepping import Handle, Hook, add_hook, everywhere, managed

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()
"""A default that stands for none, so that every group has to give the setting."""


_alive: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
"""By id. The doctor asks which parameters no optimizer holds."""


def register_optimizer_step_pre_hook(hook: Hook) -> Handle:
    """`Optimizer.register_step_pre_hook` for every optimizer."""
    return add_hook(everywhere, "step_pre", hook)


def register_optimizer_step_post_hook(hook: Hook) -> Handle:
    """`Optimizer.register_step_post_hook` for every optimizer."""
    return add_hook(everywhere, "step_post", hook)


class Optimizer:
    """Subclasses give `defaults` for every group, and write `step`."""

    _hooks: dict[str, dict[int, Hook]] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls.step, "_is_managed"):
            cls.step = managed(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            got = type(params).__name__
            raise error(
                TypeError, f"an optimizer takes an iterable of tensors, got {got}", "pass model.parameters()"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        self._made, self._made_when = here(), tick()
        _alive[id(self)] = self
        groups: list[Any] = list(params)
        if not groups:
            raise error(
                ValueError,
                "optimizer got an empty parameter list",
                "keep layers in attributes, nn.ModuleList or nn.Sequential, and call parameters() afresh",
                clue=("no parameters",),
            )
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        if not isinstance(param_group, dict):
            message = f"expected a parameter group to be a dict, got {type(param_group).__name__}"
            raise error(TypeError, message, "write {'params': ...}")
        params = param_group["params"]
        if isinstance(params, set):
            raise error(
                TypeError, "an optimizer's parameters need an order, which a set lacks", "pass a list"
            )
        params = [params] if isinstance(params, Tensor) else list(params)
        names = None
        if params and all(isinstance(each, tuple) for each in params):
            names, params = map(list, zip(*params, strict=True))
        seen = {id(each) for group in self.param_groups for each in group["params"]}
        for each in params:
            if not isinstance(each, Tensor):
                message = f"an optimizer can only optimize tensors, got {type(each).__name__}"
                raise error(
                    TypeError, message, "join several models' as in [*a.parameters(), *b.parameters()]"
                )
            if not each.is_leaf:
                node = each.grad_fn
                made = [(f"it is the result of {node.form.op.name} at", node.site)]
                raise error(
                    ValueError,
                    "can't optimize a non-leaf Tensor",
                    "use x.detach().requires_grad_()",
                    causes=made,
                )
            if id(each) in seen:
                raise error(
                    ValueError,
                    f"a parameter of shape {each._data.shape} is given to the optimizer twice",
                    "list a shared parameter once, as dict.fromkeys(parameters) does",
                )
            seen.add(id(each))
        param_group["params"] = params
        if names is not None:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            if param_group.get(name, default) is required:
                raise error(ValueError, f"a parameter group gives no value for {name}, which has no default")
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)
        structure.edits += 1

    def zero_grad(self, set_to_none: bool = True) -> None:
        context = local.context
        recorder = context.recorder
        for group in self.param_groups:
            params = group["params"]
            if context.journal is not None and context.journal.detailed:
                context.journal.noted("cleared", params)
            if recorder is not None and recorder.replays:
                recorder.note_gradients(params)
            for param in params:
                if set_to_none:
                    param._grad = None
                elif param._grad is not None:
                    with no_grad():
                        param._grad.detach_().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} does not define step()")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its position."""
        self._through("state_dict_pre")
        params = [param for group in self.param_groups for param in group["params"]]
        positions = {param: i for i, param in enumerate(params)}
        state = {
            positions.get(key, key): kept
            for key, kept in self.state.items()
            if key in positions or not isinstance(key, Tensor)
        }
        groups = [{**group, "params": [positions[p] for p in group["params"]]} for group in self.param_groups]
        return self._through("state_dict_post", {"state": state, "param_groups": groups})

    @uninterrupted
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over a copy of `state_dict`. If it does not fit, nothing changes."""
        state_dict = self._through("load_state_dict_pre", dict(state_dict))
        groups, loaded = copy.deepcopy((state_dict["param_groups"], dict(state_dict["state"])))
        had, got = ([len(group["params"]) for group in each] for each in (self.param_groups, groups))
        if had != got:
            raise error(
                ValueError,
                f"the optimizer has groups of {had} parameters, and the state is for {got}",
                "make the optimizer over the parameters and groups that it had when the state was saved",
                causes=[("optimizer made at", getattr(self, "_made", None))],
            )
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for group, own in zip(groups, self.param_groups, strict=True):
            for key, param in zip(group["params"], own["params"], strict=True):
                for name, value in loaded.pop(key, {}).items():
                    state[param][name] = self._fitted(param, name, value)
            group.update(
                {name: value for name, value in own.items() if name == "params" or name not in group}
            )
        state.update(loaded)  # what a subclass keeps under keys of its own
        self.__setstate__({"state": state, "param_groups": groups})
        structure.edits += 1
        self._through("load_state_dict_post")

    def _fitted(self, param: Tensor, name: str, value: Any) -> Any:
        """One loaded item of a parameter's state, as this optimizer keeps it."""
        if value.__class__ in (list, tuple):
            return value.__class__(self._fitted(param, name, item) for item in value)
        if isinstance(value, Tensor) and value.is_floating_point() and name != "step":
            return value.to(param.dtype)
        return value

    # ---- hooks

    def _register(self, when: str, hook: Hook, prepend: bool = False) -> Handle:
        if self._hooks is None:
            self._hooks = {}
        return add_hook(self._hooks, when, hook, prepend)

    def _through(self, when: str, *value: Any) -> Any:
        """Call the hooks, each of which may replace `value`."""
        for hook in list((self._hooks or {}).get(when, {}).values()):
            result = hook(self, *value)
            value = (result,) if value and result is not None else value
        return value[0] if value else None

    def register_step_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `args, kwargs`."""
        return self._register("step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._register("step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer)` before `state_dict()`."""
        return self._register("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer, state_dict)` on the result of `state_dict()`. It may return another."""
        return self._register("state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer, state_dict)` on what is about to be loaded. It may return another."""
        return self._register("load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer)` after `load_state_dict()`."""
        return self._register("load_state_dict_post", hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        # A site holds a code object, which does not pickle, and hooks often do not either.
        return {**vars(self), "_made": None, "_made_when": None, "_scheduled_at": None, "_hooks": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _alive[id(self)] = self

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [
                f"Parameter Group {i}",
                *(f"    {k}: {group[k]}" for k in sorted(group) if k != "params"),
            ]
        return "\n".join([*lines, ")"])
