"""The stream of random numbers.

It is the Mersenne Twister, turned into floats and permutations the way PyTorch's CPU generator does it, so
that one seed gives both the same initial weights and the same shuffles. A GPU's generator takes
only a key from its Twister for each draw, and the GPU makes the numbers from that.
"""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from nbdl.base import devices
from nbdl.base.errors import error
from nbdl.core import placing
from nbdl.core.deferred import refuse_replay
from nbdl.core.tensors import Tensor, wrap
from nbdl.ops.spec import FLOAT32, FLOAT64

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_STATE_VERSION = 1
_STATE_WORDS = 629


class Generator:
    """A stream of random numbers that is independent of the global one."""

    device = devices.CPU

    def __new__(cls, device: str | devices.device = "cpu") -> Any:
        return super().__new__(cls if devices.resolve(device) is devices.CPU else _OnGpu)

    def __init__(self, device: str | devices.device = "cpu") -> None:
        self.device = devices.resolve(device)
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: int) -> Generator:
        refuse_replay("it seeds a random generator")
        self._seed = int(seed) % 2**64
        self._twister: Any = None  # made on first use, since importing `numpy.random` takes a while
        self._spare: float | None = None
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8)) >> 11)._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        state = self._stream().state["state"]
        spare = np.float64(self._spare or 0).view(np.uint64)
        head = [_STATE_VERSION, self._seed, state["pos"], self._spare is not None, int(spare)]
        return wrap(np.array(head + state["key"].tolist(), "<u8").view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        data = new_state._values().tobytes() if isinstance(new_state, Tensor) else b""
        words: Any = np.frombuffer(data, "<u8").tolist() if len(data) == 8 * _STATE_WORDS else [None]
        if _STATE_VERSION < (version := int.from_bytes(data[:8], "little")) < 100:
            raise error(
                RuntimeError, f"this random state has format {version}, of a newer nbdl", "upgrade nbdl"
            )
        if words[0] != _STATE_VERSION or words[2] > 624 or max(words[5:]) >= 2**32:
            raise error(RuntimeError, "expected a random state that nbdl's get_state() returned")
        _, seed, position, has_spare, spare, *key = words
        self.manual_seed(seed)
        self._stream().state = {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}
        self._spare = float(np.uint64(spare).view(np.float64)) if has_spare else None
        return self

    def clone_state(self) -> Generator:
        """A new generator that goes on from where this one is."""
        return Generator(self.device).set_state(self.get_state())

    def _stream(self) -> Any:
        if self._twister is None:
            self._twister = np.random.MT19937(0)
            self._twister.state = np.random.RandomState(self._seed % 2**32).get_state(legacy=False)
        return self._twister

    def _words(self, count: int, wide: bool = False) -> np.ndarray:
        """`count` words of 32 random bits, or of 64 if `wide`, as uint64."""
        if not wide:
            return self._stream().random_raw(count)
        halves = self._stream().random_raw(2 * count)
        return halves[0::2] << 32 | halves[1::2]

    def _uniform(self, count: int, dtype: np.dtype) -> np.ndarray:
        bits = 53 if dtype.itemsize == 8 else 24
        return (self._words(count, bits > 32) & (2**bits - 1)).view(np.int64).astype(dtype) * 2.0**-bits

    def _normal(self, count: int, dtype: np.dtype) -> np.ndarray:
        """For 16-bit floats these are float32, and no numbers are spent on a last block that is not full."""
        half, whole = dtype.itemsize == 2, count - count % 16
        dtype = FLOAT32 if half else dtype
        if count < 16:
            return self._normals_in_turn(count).astype(dtype)
        values = np.resize(self._uniform(whole, dtype), count) if half else self._uniform(count, dtype)
        _box_muller(values[:whole])
        if count % 16:
            values[-16:] = self._uniform(16, dtype)
            _box_muller(values[-16:])
        return values

    def _normals_in_turn(self, count: int) -> np.ndarray:
        """Float64 normal numbers as they come one at a time: in pairs, of which a spare half is kept."""
        kept = [] if self._spare is None else [self._spare]
        turn, size = self._uniform((count - len(kept) + 1) // 2 * 2, FLOAT64).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log1p(-size)), turn * math.tau
        values = np.append(kept, np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]))
        self._spare = float(values[-1]) if len(values) > count else None
        return values[:count]

    def _integers(self, count: int, low: int, high: int) -> np.ndarray:
        span = high - low
        return (self._words(count, span >= 2**28) % np.uint64(span) + np.uint64(low % 2**64)).view(np.int64)

    def _permutation(self, count: int) -> np.ndarray:
        order = list(range(count))
        jumps = self._words(max(count - 1, 0)) % np.arange(count, 1, -1, dtype=np.uint64)
        for i, jump in enumerate(jumps.tolist()):
            order[i], order[i + jump] = order[i + jump], order[i]
        return np.array(order, np.int64)


class _OnGpu(Generator):
    """Its draws are CuPy's arrays, on the current GPU."""

    def _key(self) -> int:
        return int(self._words(1, wide=True)[0])

    def _uniform(self, count: int, dtype: np.dtype) -> Any:
        return placing.kernels().noise.uniform(self._key(), count, dtype)

    def _normal(self, count: int, dtype: np.dtype) -> Any:
        return placing.kernels().noise.normal(self._key(), count, dtype)

    def _normals_in_turn(self, count: int) -> Any:
        return self._normal(count, FLOAT64)

    def _integers(self, count: int, low: int, high: int) -> Any:
        return placing.kernels().noise.integers(self._key(), count, low, high)

    def _permutation(self, count: int) -> Any:
        return placing.kernels().noise.permutation(self._key(), count)


def _box_muller(values: np.ndarray) -> None:
    """Turn uniform numbers into normal ones in place, pairing each with the one eight further on."""
    pairs = values.reshape(-1, 2, 8)
    radius, angle = np.sqrt(-2 * np.log(1 - pairs[:, 0])), pairs[:, 1] * math.tau
    pairs[:, 0], pairs[:, 1] = radius * np.cos(angle), radius * np.sin(angle)


default_generator = Generator()


class _GpuGenerators(dict[int, Generator]):
    """Each GPU's default generator, by index. They are made on first use, so seeding loads nothing."""

    seed = default_generator.seed()

    def __missing__(self, index: int) -> Generator:
        made = self[index] = Generator(devices.cuda(index))
        made._seed = self.seed
        return made

    def seed_all(self, seed: int) -> None:
        self.seed = int(seed) % 2**64
        for generator in self.values():
            generator.manual_seed(seed)


gpu_generators = _GpuGenerators()


def default_for(device: devices.device) -> Generator:
    return default_generator if device.index is None else gpu_generators[device.index]


def manual_seed(seed: int) -> Generator:
    """Seed the CPU's generator, which is returned, and every GPU's."""
    gpu_generators.seed_all(seed)
    return default_generator.manual_seed(seed)


def seed() -> int:
    gpu_generators.seed_all(default_generator.seed())
    return default_generator.initial_seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)
