"""Loading a state dict: a refused one leaves the model as it was."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from nbdl import core
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.room import expect_memory
from nbdl.base.sites import RawSite
from nbdl.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from nbdl.nn.modules.module import Module

EXTRA_STATE = "_extra_state"
_ASSIGN = "assign_to_params_buffers"
_KEYS_SHOWN = 12


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def own_tensors(module: Module) -> Iterator[tuple[str, Any]]:
    """What the module itself, without its children, puts in a state dict."""
    for name, parameter in module._parameters.items():
        if parameter is not None:
            yield name, parameter
    for name, buffer in module._buffers.items():
        if buffer is not None and name not in module._non_persistent_buffers_set:
            yield name, buffer


def _check_own(
    module: Module,
    state: Mapping[str, Any],
    prefix: str,
    assign: bool,
    keys: IncompatibleKeys,
    problems: list[str],
) -> None:
    own, extra = dict(own_tensors(module)), [EXTRA_STATE] * hasattr(type(module), "set_extra_state")
    for name in (*own, *extra):
        if prefix + name not in state:
            keys.missing_keys.extend([prefix + name] * (name not in module._optional_keys))
        elif name in own and (problem := _misfit(prefix + name, state[prefix + name], own[name], assign)):
            problems.append(problem)
    for key in state:
        name, dot, _ = str(key)[len(prefix) :].partition(".")
        if not (module._modules.get(name) is not None if dot else name in own or name in extra):
            keys.unexpected_keys.append(key)


def _write_own(module: Module, state: Mapping[str, Any], prefix: str, assign: bool) -> None:
    for name, tensor in list(own_tensors(module)):
        value = state.get(prefix + name)
        if value is None or is_lazy(value):
            continue
        if is_lazy(tensor):
            tensor.materialize(value.shape)
        if value.shape != tensor.shape:
            value = value.reshape(tensor.shape)
        if not assign:
            with core.no_grad():
                tensor.copy_(value)
        elif name not in module._parameters:
            setattr(module, name, value)
        else:
            parameter = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
            setattr(module, name, parameter.requires_grad_(tensor.requires_grad))


def _converted_bytes(module: Module, state: Mapping[str, Any], prefix: str) -> int:
    """Of the largest temporary that `_write_own` makes."""
    pairs = ((state.get(prefix + name), tensor) for name, tensor in own_tensors(module))
    sizes = (
        value.numel() * tensor.dtype.itemsize
        for value, tensor in pairs
        if value is not None and not is_lazy(value) and value.is_cpu and value.dtype is not tensor.dtype
    )
    return max(sizes, default=0)


def _write_extra(module: Module, state: Mapping[str, Any], prefix: str) -> None:
    if hasattr(type(module), "set_extra_state") and prefix + EXTRA_STATE in state:
        module.set_extra_state(state[prefix + EXTRA_STATE])


def load_own(
    self: Module,
    state_dict: dict[str, Any],
    prefix: str,
    local_metadata: dict[str, Any],
    strict: bool,
    missing_keys: list[str],
    unexpected_keys: list[str],
    error_msgs: list[str],
) -> None:
    """Load the module's own tensors. A subclass extends this to read states of another form."""
    for hook in list(self._load_state_dict_pre_hooks.values()):
        hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
    keys = IncompatibleKeys(missing_keys, unexpected_keys) if strict else IncompatibleKeys([], [])
    assign, known = local_metadata.get(_ASSIGN, False), len(error_msgs)
    _check_own(self, _below(state_dict, prefix), prefix, assign, keys, error_msgs)
    if len(error_msgs) == known:
        _write_own(self, state_dict, prefix, assign)
        _write_extra(self, state_dict, prefix)


def _below(state: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key: value for key, value in state.items() if str(key).startswith(prefix)}


def _parts(
    module: Module, state: Mapping[str, Any], prefix: str
) -> Iterator[tuple[Module, dict[str, Any], str]]:
    """Each child, with its part of the state and its prefix."""
    parts: dict[str, dict[str, Any]] = {}
    for key, value in _below(state, prefix).items():
        name, dot, _ = str(key).removeprefix(prefix).partition(".")
        parts.setdefault(name + dot, {})[key] = value
    for name, child in module._modules.items():
        if child is not None:
            yield child, parts.get(f"{name}.", {}), f"{prefix}{name}."


def _has_a_say(module: Module) -> bool:
    hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    return bool(hooks) or module.__class__._load_from_state_dict is not load_own


def _refuse_if_unfit(
    root: Module, state: Mapping[str, Any], strict: bool, keys: IncompatibleKeys, misfits: list[str]
) -> None:
    labelled = zip(("Missing", "Unexpected"), keys, strict=True)
    strays = [f"{label} key(s): {_some(names)}" for label, names in labelled if strict and names]
    if strays or misfits:
        heading = f"load_state_dict: the state does not fit this {type(root).__name__}, so nothing was loaded"
        raise error(
            RuntimeError,
            "\n  ".join([heading, *strays, *misfits]),
            "rename the keys, or pass strict=False to load only those that match" + _renaming(state, keys)
            if strays
            else "build the model as it was when the state was saved",
            causes=_misfitting_layers(root, state)[:2],
        )


def _renaming(state: Mapping[str, Any], keys: IncompatibleKeys) -> str:
    """What would make the keys match, as the end of a fix."""
    missing, unexpected = keys.missing_keys, list(map(str, keys.unexpected_keys))
    if not missing or not unexpected:
        return ""
    for key, value in state.items():
        if isinstance(value, Mapping) and missing[0] in value:
            return f". Here: the model's state is one entry of this checkpoint, so pass checkpoint[{key!r}]"
    if "n_averaged" in unexpected:
        return ". Here: this is the state of an AveragedModel, so pass that of its .module"
    for longer, shorter in ((unexpected, missing), (missing, unexpected)):
        prefix = longer[0].removesuffix(shorter[0])
        if prefix.endswith(".") and {prefix + key for key in shorter} <= set(longer):
            key = f"k.removeprefix({prefix!r})" if longer is unexpected else f"{prefix!r} + k"
            return f". Here: pass {{{key}: v for k, v in state.items()}}"
    return ""


def _misfitting_layers(root: Module, state: Mapping[str, Any]) -> list[tuple[str, RawSite | None]]:
    return [
        (f"layer {path!r} made at" if path else "layer made at", module._made)
        for path, module in root.named_modules()
        if any(
            isinstance(value := state.get(f"{path}.{name}".lstrip(".")), core.Tensor)
            and _misfit(name, value, tensor, False)
            for name, tensor in own_tensors(module)
        )
    ]


@contextlib.contextmanager
def _undone_on_error(root: Module) -> Iterator[None]:
    places = [(module, name, tensor) for module in root.modules() for name, tensor in own_tensors(module)]
    before = [copy.copy(tensor) if is_lazy(tensor) else tensor.detach().clone() for *_, tensor in places]
    try:
        yield
    except BaseException:
        for (module, name, tensor), old in zip(places, before, strict=True):
            if not is_lazy(old):
                tensor.detach().copy_(old)
            elif not is_lazy(tensor):
                tensor._dtype, tensor.__class__ = old.dtype, type(old)
            setattr(module, name, tensor)
        raise


@uninterrupted
def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        message = f"load_state_dict: expected a mapping of names to tensors, got {type(state).__name__}"
        fix = "pass what model.state_dict() returned"
        is_path = isinstance(state, str | os.PathLike)
        raise error(
            TypeError, message, f"{fix}, by reading the file with nbdl.load(path)" if is_path else fix
        )
    keys, notes = IncompatibleKeys([], []), getattr(state, "_metadata", None) or {}
    misfits: list[str] = []
    if any(map(_has_a_say, root.modules())):
        # The user's code decides what fits, and expects each module to be loaded as it goes.
        with _undone_on_error(root):
            _load_in_turn((root, dict(state), ""), notes, assign, keys, misfits)
            _refuse_if_unfit(root, state, strict, keys, misfits)
        return keys
    parts, waiting = [], [(root, dict(state), "")]
    while waiting:
        parts.append(part := waiting.pop())
        _check_own(*part, assign, keys, misfits)
        waiting += reversed(list(_parts(*part)))
    _refuse_if_unfit(root, state, strict, keys, misfits)
    if not assign:
        expect_memory(max(_converted_bytes(*part) for part in parts), "converting the state's dtype")
    # The user's code is the one part that can still fail, so it goes before any tensor changes.
    for part in parts:
        _write_extra(*part)
    for part in parts:
        _write_own(*part, assign)
    return keys


def _load_in_turn(part: Any, notes: Any, assign: bool, keys: IncompatibleKeys, misfits: list[str]) -> None:
    module, state, prefix = part
    module._load_from_state_dict(
        state, prefix, {**notes.get(prefix[:-1], {}), _ASSIGN: assign}, True, *keys, misfits
    )
    for child in _parts(*part):
        _load_in_turn(child, notes, assign, keys, misfits)
    for hook in list(module._load_state_dict_post_hooks.values()):
        hook(module, keys)


def _misfit(key: str, value: object, tensor: core.Tensor, assign: bool) -> str | None:
    if not isinstance(value, core.Tensor):
        return f"{key}: expected a Tensor, got {type(value).__name__}"
    if is_lazy(tensor):
        return None
    if is_lazy(value):
        return f"{key}: the state was taken from a lazy layer before its first call, and has no values"
    given, wanted = tuple(value.shape), tuple(tensor.shape)
    # Old PyTorch checkpoints hold a scalar as a vector of one element.
    if given != wanted and (given, wanted) != ((1,), ()):
        return f"size mismatch for {key}: the state has shape {given}, and the model has {wanted}"
    if assign and tensor.requires_grad and not value.is_floating_point():
        return f"{key}: a parameter that requires a gradient cannot be assigned {value.dtype} values"
    return None


def _some(keys: list[str]) -> str:
    rest = len(keys) - _KEYS_SHOWN
    return ", ".join(map(repr, keys[:_KEYS_SHOWN])) + (f" and {rest} more" if rest > 0 else "")
