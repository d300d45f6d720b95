"""What a call of a static function did, and whether two calls did the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import Place
from nbdl.base.sites import RawSite
from nbdl.compiler.history import Entry
from nbdl.compiler.tape import Tape
from nbdl.core.node import Storage
from nbdl.core.tensors import Tensor
from nbdl.core.values import Value


class NotStatic(Exception):
    """The message says why the call cannot be replayed."""


class Observed:
    """What one call did."""

    def __init__(self, arguments: list[Tensor], trusted: bool) -> None:
        self.arguments, self.trusted = arguments, trusted
        self.arrays = [each._data.read() for each in arguments]
        self.guarded = False
        """Whether it met memory shared with NumPy before being `trusted` with that."""
        self.snapshots: list[tuple[np.ndarray, np.ndarray]] = []
        self.tape: Tape | None = None
        self.entry: Entry | None = None
        self.places: Sequence[Place] = ()
        self.inputs: list[np.ndarray] = []
        self.live: Sequence[Value] = []
        self.refusal = ""
        """Why it cannot be replayed, if that is known."""
        self.sources: list[tuple[np.ndarray, Callable[[], np.ndarray | None], bool]] = []
        self.actions: list[tuple[Callable[..., None], Sequence[Any]]] = []
        self.gradients: dict[Tensor, Tensor | None] = {}
        """The tensors whose `grad` it touched, each with the one that it found."""
        self.written: dict[Storage, None] = {}
        self.written_at: RawSite | None = None

    def keep_only_what_is_compared(self) -> None:
        self.arguments, self.sources, self.actions = [], [], []
        self.gradients = dict.fromkeys(self.gradients)

    def _argument_places(self) -> list[int | None]:
        places = {id(array): i for i, array in enumerate(self.inputs)}
        return [places.get(id(array)) for array in self.arrays]

    def check_repeats(self, previous: Observed) -> None:
        """Raise unless this call did what `previous` did."""
        if self.tape is None:
            raise NotStatic("it runs no ops")
        if self.tape != previous.tape:
            raise NotStatic("it runs different ops from call to call")
        if self._argument_places() != previous._argument_places():
            raise NotStatic("it reaches an argument's tensor in another way too")


def differ(a: Any, b: Any) -> bool:
    return gpu.to_host(a).tobytes() != gpu.to_host(b).tobytes()


def check_constant(places: Iterable[int], now: Observed, previous: Observed) -> None:
    """Each input that a replay keeps must have had the same values in both calls, and be no result."""
    made = {id(value.array) for value in previous.live}
    for place in places:
        array, before = now.inputs[place], previous.inputs[place]
        if id(array) in made:
            raise NotStatic(
                "it keeps a tensor from one call for the next; update that in place, with copy_()"
            )
        written = now.entry is not None and place in now.entry.program.written
        if array is not before and (written or differ(array, before)):
            raise NotStatic(
                "it uses a number or a tensor that changes from call to call; pass that in as a tensor"
            )
