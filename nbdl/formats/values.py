"""The small values that a checkpoint stores as a tag and a list of simpler values."""

from __future__ import annotations

import base64
import collections
import datetime
import pathlib
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base import formats
from nbdl.formats.arrays import dtype_named, numpy_dtype
from nbdl.formats.files import expect
from nbdl.formats.guard import Kinds

_FORMATS = {name: each for name, each in vars(formats).items() if isinstance(each, formats._Named)}


class Codec(NamedTuple):
    kinds: tuple[type, ...]
    parts: Callable[[Any], Any]
    build: Callable[..., Any]
    takes: tuple[Kinds, ...] | None = None
    """The types of its parts, unless it is a container of any number."""


def dtype_code(dtype: np.dtype) -> str:
    return dtype.name if dtype.name == "bfloat16" else dtype.str


def _base64(data: bytes) -> list[str]:
    return [base64.b64encode(data).decode()]


def _python_random(state: Any) -> random.Random:
    generator = random.Random()
    expect(state[0], "a generator's version", int)
    expect(state[2], "a generator's spare number", float, type(None))
    generator.setstate(state)
    return generator


def bit_generator(state: Any) -> Any:
    kinds = (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
    name = expect(state["bit_generator"], "a generator's name", str)
    for part in (*state.values(), *expect(state["state"], "a generator's state", dict).values()):
        if part is not state["state"]:
            expect(part, "a part of a generator's state", str, int, float, np.ndarray)
    # NumPy takes a position as it is given, and would read past its buffer.
    if not 0 <= state["state"].get("pos", 0) <= 624 or state.get("buffer_pos", 0) < 0:
        raise ValueError("a random generator's position is out of range")
    bits: Any = {kind.__name__: kind for kind in kinds}[name](0)
    bits.state = state
    return bits


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(bit_generator(state))
    generator.set_state(state)
    return generator


def _generator(state: core.Tensor) -> core.Generator:
    if not state.is_contiguous():  # An expanded one can be of any size.
        raise ValueError("a random generator's state is not contiguous")
    return core.Generator().set_state(state)


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


PLAIN = frozenset({str, int, float, bool, type(None)})


def _object_array(shape: Any, *items: Any) -> np.ndarray:
    if type(shape) is not tuple or len(shape) > 64 or not {int}.issuperset(map(type, shape)):
        raise ValueError("an array's shape is not a tuple of sizes")
    if not PLAIN.issuperset(map(type, items)):
        raise ValueError("an array of objects holds more than text and numbers")
    return np.array(items, object).reshape(shape)


CODECS = {
    # As pandas gives names and categories, and scikit-learn keeps them.
    "object array": Codec((), lambda array: [array.shape, *array.flat], _object_array),
    "float": Codec((float,), lambda x: [repr(x)], float, (str,)),
    "complex": Codec((complex,), lambda z: [z.real, z.imag], complex, (float, float)),
    "bytes": Codec((bytes,), _base64, _from_base64, (str,)),
    "bytearray": Codec((bytearray,), _base64, lambda text: bytearray(_from_base64(text)), (str,)),
    "tuple": Codec((tuple,), list, lambda *items: items),
    "frozenset": Codec((frozenset,), list, lambda *items: frozenset(items)),
    "deque": Codec(
        (collections.deque,), lambda d: [d.maxlen, *d], lambda most, *items: collections.deque(items, most)
    ),
    "range": Codec((range,), lambda r: [r.start, r.stop, r.step], range, (int, int, int)),
    "slice": Codec((slice,), lambda s: [s.start, s.stop, s.step], slice, (None, None, None)),
    "path": Codec((pathlib.PosixPath, pathlib.WindowsPath), lambda p: [p.as_posix()], pathlib.Path, (str,)),
    "datetime": Codec(
        (datetime.datetime,), lambda t: [t.isoformat()], datetime.datetime.fromisoformat, (str,)
    ),
    "date": Codec((datetime.date,), lambda t: [t.isoformat()], datetime.date.fromisoformat, (str,)),
    "timedelta": Codec(
        (datetime.timedelta,), lambda t: [t.days, t.seconds, t.microseconds], datetime.timedelta, (int,) * 3
    ),
    "size": Codec((core.Size,), list, lambda *sizes: core.Size(sizes)),
    "dtype": Codec((core.dtype,), lambda d: [d._name], dtype_named, (str,)),
    "device": Codec((core.device,), lambda d: [str(d)], core.device, (str,)),
    "memory format": Codec(
        (formats.memory_format, formats.layout), lambda f: [f._name], _FORMATS.__getitem__, (str,)
    ),
    "generator": Codec((core.Generator,), lambda g: [g.get_state()], _generator, (core.Tensor,)),
    "python random": Codec((random.Random,), lambda g: [g.getstate()], _python_random, (tuple,)),
    "numpy dtype": Codec((np.dtype,), lambda d: [dtype_code(d)], numpy_dtype, (str,)),
    "numpy random": Codec(
        (np.random.RandomState,), lambda g: [g.get_state(legacy=False)], _random_state, (dict,)
    ),
    "numpy generator": Codec(
        (np.random.Generator,),
        lambda g: [g.bit_generator.state],
        lambda state: np.random.Generator(bit_generator(state)),
        (dict,),
    ),
}
TAGS = {kind: tag for tag, codec in CODECS.items() for kind in codec.kinds}
