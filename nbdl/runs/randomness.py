"""The state of every random generator that a run may draw from."""

from __future__ import annotations

import copy
import gc
import hashlib
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.errors import warn
from nbdl.core import Generator, default_generator
from nbdl.core.generator import _OnGpu, gpu_generators
from nbdl.formats.files import DAMAGE, Unreadable, expect
from nbdl.formats.values import bit_generator

GENERATORS = (Generator, np.random.Generator, np.random.RandomState, random.Random)
_FOUND = frozenset([_OnGpu, *GENERATORS[:3]])
"""Python's own are left out, because libraries draw the names of files from theirs."""
_NAME_IT = "name it in the run's state, as in {'model': model, 'rng': rng}"


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _plain(part) for name, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _get(generator: Any) -> Any:
    if isinstance(generator, Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    version, words, spare = generator.getstate()
    return version, np.array(words, np.uint32), spare


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))


def _digest(state: Any) -> str:
    text = repr(_plain(state) if isinstance(state, dict) else state.tolist())
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class Randomness:
    """The global generators, those that the run was given, and any others that exist when it begins.

    One that nobody named, such as a loader's, is known by the state that it has then, which the same script
    gives it again.
    """

    def __init__(self, named: Mapping[str, Any]) -> None:
        self._named = {"nbdl": default_generator, "numpy": np.random, "python": random}
        self._named |= {f"state {name}": each for name, each in named.items()}
        self._found: dict[str, tuple[Any, Any]] = {}
        """Each with its first state, by that state's digest and a count."""

    def search(self) -> None:
        known = {id(each) for each in (*self._named.values(), *(each for each, _ in self._found.values()))}
        known.update(map(id, [vars(np.random.mtrand)["_rand"], *gpu_generators.values()]))
        for each in [each for each in gc.get_objects() if type(each) in _FOUND and id(each) not in known]:
            digest = _digest(first := _get(each))
            twins = sum(key.startswith(digest) for key in self._found)
            self._found[f"{digest} {twins}"] = each, first

    def capture(self) -> dict[str, Any]:
        states = {name: _get(each) for name, each in self._named.items()}
        states["gpus"] = gpu_generators.seed, {index: _get(each) for index, each in gpu_generators.items()}
        for key, (each, _) in self._found.items():
            if not key.startswith(_digest(state := _get(each))):
                states[key] = state
        return states

    def misfit(self, states: Mapping[str, Any]) -> str | None:
        """The name of a state that its generator does not take. No generator changes."""
        takers = {**self._named, **{key: each for key, (each, _) in self._found.items()}}
        takers |= {"numpy": np.random.RandomState(0), "python": random.Random(0)}
        for name, state in states.items():
            try:
                if name == "gpus":
                    expect(state[0], "a seed", int)
                    for index, each in expect(state[1], "the states", dict).items():
                        expect(index, "a GPU", int)
                        Generator().set_state(each)
                elif name in takers:
                    if isinstance(state, dict):
                        bit_generator(state)
                    taker = takers[name]
                    _set(Generator() if isinstance(taker, Generator) else copy.deepcopy(taker), state)
            except (*DAMAGE, RuntimeError, Unreadable):
                return name
        return None

    def check(self, states: Mapping[str, Any]) -> None:
        """Warn if `restore` cannot tell whose these states are."""
        for key in states.keys() - self._named.keys() - {"gpus"}:
            if key not in self._found:
                problem = "this run has a generator of the checkpoint's in another state, or not at all"
            elif f"{key.split()[0]} 1" in self._found:
                problem = "two generators start from the same seed, and cannot be told apart"
            else:
                continue
            warn(f"Run: the random numbers may not go on as they would have: {problem}; {_NAME_IT}")
            return

    def restore(self, states: Mapping[str, Any]) -> None:
        for name, each in self._named.items():
            if name in states:
                _set(each, states[name])
        if "gpus" in states:
            gpu_generators.seed_all(states["gpus"][0])  # for those that had not been used yet
            for index, state in states["gpus"][1].items():
                if index < gpu.count():
                    _set(gpu_generators[index], state)
        for key, (each, first) in self._found.items():
            _set(each, states.get(key, first))
