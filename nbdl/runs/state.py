"""The user's objects as what a checkpoint holds of them, and back."""

from __future__ import annotations

import copy
from collections import OrderedDict, deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbdl import core, nn, optim
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.formats.encode import encode
from nbdl.nn.parameter import is_lazy
from nbdl.runs.randomness import GENERATORS, Randomness

_IN_PLACE = (Tensor, np.ndarray, list, deque, dict, set, SimpleNamespace)
_KINDS = "a model, an optimizer, anything else with state_dict(), a generator, a tensor, a list or a dict"


def _unwrapped(thing: Any) -> Any:
    """So that the keys are the same on any number of ranks."""
    while isinstance(thing, nn.parallel.DistributedDataParallel | nn.DataParallel):
        thing = thing.module
    return thing


def _has_state(thing: Any) -> bool:
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")


def _members(thing: Any) -> Mapping[Any, Any]:
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    return vars(thing) if isinstance(thing, SimpleNamespace) else thing if isinstance(thing, dict) else {}


def _flattened(state: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A list of models stands for each of them, since loading it would put copies in their place."""
    found: dict[str, Any] = {}
    for name, thing in state.items():
        if any(
            _has_state(each) or isinstance(each, (nn.Parameter, *GENERATORS))
            for each in _members(thing).values()
        ):
            found |= _flattened(_members(thing), f"{prefix}{name}.")
        elif _has_state(thing) or isinstance(thing, _IN_PLACE + GENERATORS):
            found[f"{prefix}{name}"] = _unwrapped(thing)
        else:
            message = f"Run: expected {_KINDS} as {prefix + str(name)!r}, got {type(thing).__name__}"
            raise error(
                TypeError, message, "keep numbers in a dict of their own, which a resume fills in place"
            )
    return found


def _get(thing: Any) -> Any:
    if _has_state(thing):
        return thing.state_dict()
    if isinstance(thing, Tensor):
        return thing.detach()
    if isinstance(thing, np.ndarray):
        return thing
    return list(thing) if isinstance(thing, list | deque | set) else dict(_members(thing))


def _is_setting(value: Any) -> bool:
    return all(map(_is_setting, value)) if isinstance(value, tuple) else isinstance(value, int | float)


def _copied(value: Any) -> Any:
    """As `deepcopy`, which refuses a loss that still has its graph."""
    if isinstance(value, Tensor):
        return value.detach().clone()
    if type(value) in (dict, OrderedDict):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([item if item.__class__ is float else _copied(item) for item in value])
    return copy.deepcopy(value)


def _set(thing: Any, saved: Any) -> None:
    if _has_state(thing):
        thing.load_state_dict(saved if isinstance(thing, nn.Module) else copy.deepcopy(saved))
    elif isinstance(thing, Tensor | np.ndarray):
        if thing.shape != saved.shape:
            raise error(
                ValueError, f"it has shape {tuple(thing.shape)}, and the saved one {tuple(saved.shape)}"
            )
        with core.no_grad():
            thing[...] = saved.to(thing.device) if isinstance(thing, Tensor) else saved
    else:
        target = vars(thing) if isinstance(thing, SimpleNamespace) else thing
        target.clear()
        (target.extend if isinstance(target, list | deque) else target.update)(copy.deepcopy(saved))


class State:
    def __init__(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping):
            message = f"Run: expected a dict as the state, got {type(state).__name__}"
            raise error(TypeError, message, "write {'model': model, 'optimizer': optimizer}")
        things = _flattened(state)
        generators = {name: each for name, each in things.items() if isinstance(each, GENERATORS)}
        self.things = {name: each for name, each in things.items() if name not in generators}
        self.randomness = Randomness(generators)

    def try_saving(self) -> None:
        """Raise now what the first checkpoint would."""
        encode({name: _get(each) for name, each in self.things.items() if not isinstance(each, nn.Module)})

    def _modules(self) -> list[nn.Module]:
        return [
            each for thing in self.things.values() if isinstance(thing, nn.Module) for each in thing.modules()
        ]

    def _leaves(self) -> list[Tensor]:
        leaves: list[Tensor] = []
        for thing in self.things.values():
            if isinstance(thing, nn.Module):
                leaves += thing.parameters()
            elif isinstance(thing, optim.Optimizer):
                leaves += (each for group in thing.param_groups for each in group["params"])
            elif isinstance(thing, Tensor) and thing.is_leaf:
                leaves.append(thing)
        return list(dict.fromkeys(leaves))

    def capture(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The objects' states by name, and what those leave out. Both share the objects' memory."""
        return {name: _get(each) for name, each in self.things.items()}, {
            # A loop that adds up gradients over several steps may be halfway.
            "gradients": [None if each.grad is None else each.grad.detach() for each in self._leaves()],
            "training": [each.training for each in self._modules()],
        }

    def optimizers(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Each one's class, and the settings that it was made with, which a schedule does not change."""
        return {
            name: (type(each).__name__, {k: repr(v) for k, v in each.defaults.items() if _is_setting(v)})
            for name, each in self.things.items()
            if isinstance(each, optim.Optimizer) and hasattr(each, "defaults")
        }

    def check_optimizers(self, saved: Mapping[str, Any], label: str, fix: str) -> None:
        """One optimizer loads another's state without a word, settings and all."""
        for name, (kind, settings) in self.optimizers().items():
            was, before = saved.get(name, (kind, {}))
            if was != kind:
                raise error(ValueError, f"{label} does not fit {name!r}: it is {kind}, and was {was}", fix)
            for key, value in settings.items():
                if before.get(key, value) != value:
                    warn(
                        f"{label} replaces {key}={value} in {name!r}, which was made with {before[key]} "
                        f"then; set it in param_groups inside the loop, or {fix}"
                    )

    def snapshot(self) -> dict[str, Any] | None:
        """A copy of what an epoch's first statements may read: all but gradients and optimizers' moments."""
        if any(map(is_lazy, self._leaves())):
            return None
        state = {
            name: _copied({**_get(each), "state": {}} if isinstance(each, optim.Optimizer) else _get(each))
            for name, each in self.things.items()
        }
        return {"state": state, "gradients": [], "training": [each.training for each in self._modules()]}

    def restore(self, saved: Mapping[str, Any], rest: Mapping[str, Any], label: str, fix: str) -> None:
        if saved.keys() != self.things.keys():
            message = f"{label} holds {sorted(saved)}, and this run's state is {sorted(self.things)}"
            raise error(ValueError, message, fix)
        for name, thing in self.things.items():
            try:
                _set(thing, saved[name])
            except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as failure:
                reason = getattr(failure, "summary", failure)
                raise error(ValueError, f"{label} does not fit {name!r}: {reason}", fix) from None
        for leaf, grad in zip(self._leaves(), rest["gradients"], strict=False):
            leaf.grad = None if grad is None else grad.to(leaf.device, leaf.dtype, copy=True)
        for module, training in zip(self._modules(), rest["training"], strict=False):
            module.training = training
