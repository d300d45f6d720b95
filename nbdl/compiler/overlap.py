"""Inputs that lie inside another input, which the program writes once it has finished reading them.

That is common. A graph saves a view such as `weight.T`, a read of the loss ends the tape, and the next tape
takes the view for its backward pass and then the weight for its step. A program takes its inputs for
separate, so it is given a copy of the view.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbdl.base import devices, gpu
from nbdl.compiler.graph import Graph
from nbdl.ops.spec import Spec


def may_overlap_itself(spec: Spec) -> bool:
    """As the windows of `unfold` do."""
    reach = 1
    for step, size in sorted(zip(spec.strides, spec.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def may_share_memory(a: Any, b: Any) -> bool:
    library = gpu.cupy if a.__class__ is gpu.ndarray else np
    return devices.of_array(a) is devices.of_array(b) and library.may_share_memory(a, b)


class Overlaps:
    def __init__(self, graph: Graph) -> None:
        self._last_uses, self._first_writes = graph.last_uses, graph.written
        self._sizes = [spec.extent * spec.dtype.itemsize for spec in graph.inputs]
        self.pairs: dict[int, int] = {}
        """For each input that is copied, the written one that it was found in."""

    @staticmethod
    def address(array: Any) -> int:
        return array.ctypes.data

    def copy(self, array: Any, size: int) -> Any:
        """The program knows the strides, so the gaps among the `size` bytes are copied too."""
        if not array.flags.forc:
            array = as_strided(array, (size // array.itemsize,), (array.itemsize,))
        return array.copy("K")

    def find(self, inputs: Sequence[np.ndarray]) -> bool:
        """Whether these inputs have such pairs that were not known."""
        starts, sizes = np.array(list(map(self.address, inputs))), np.array(self._sizes)
        found = {
            inner: outer
            for outer, time in self._first_writes.items()
            for inner in np.flatnonzero(
                (starts >= starts[outer]) & (starts + sizes <= starts[outer] + sizes[outer]) & (sizes > 0)
            ).tolist()
            if inner not in self._first_writes and self._last_uses[inner] < time
        }
        new = not found.items() <= self.pairs.items()
        self.pairs.update(found)
        return new

    def separate(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The program tests that `outer` overlaps nothing else, so no other write can reach `inner`."""
        given, sizes = list(inputs), self._sizes
        for inner, outer in self.pairs.items():
            if 0 <= self.address(inputs[inner]) - self.address(inputs[outer]) <= sizes[outer] - sizes[inner]:
                given[inner] = self.copy(inputs[inner], sizes[inner])
        return given
