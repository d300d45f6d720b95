"""Doing what a call did, on new arguments, without its Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.interrupts import uninterrupted
from nbdl.compiler.observed import NotStatic, Observed, check_constant
from nbdl.core.inplace import mark_written
from nbdl.core.node import Storage, new_storage
from nbdl.core.tensors import Tensor, over
from nbdl.core.values import Layout, Value, laid_out

MISSED: Any = object()
"""What a replay returns when this call needs the Python."""

Rebuild = Callable[[list[np.ndarray], Sequence[Tensor], dict[Storage, Storage]], Any]
"""Makes part of a result from the program's arrays, the arguments, and the new storages so far."""


def _array(tensor: Tensor) -> np.ndarray:
    return tensor._data.array


class _NewGradient:
    """A `grad` that every call replaces. The last one's tensor serves again if nothing else refers to it."""

    __slots__ = ("_layout", "_leaf", "_read", "_tensor", "_unused", "_value", "position")

    def __init__(self, leaf: Tensor, position: int, layout: Layout, read: bool) -> None:
        self._leaf, self.position, self._layout, self._read = leaf, position, layout, read
        self._tensor: Any = None
        self._value: Any = None
        self._unused = 0

    def make_room(self) -> None:
        """Let go of the old array before the program runs, so that its memory can be used again."""
        if not self._read:
            self._leaf._grad = None
        if (
            getrefcount(self._tensor) + getrefcount(self._value) == self._unused
            and self._tensor._data is self._value
            and not self._tensor._tracked
        ):
            self._value.array = None
        else:
            self._tensor = self._value = None

    def set(self, array: np.ndarray) -> None:
        if self._tensor is None:
            self._value = laid_out(array, self._layout)
            self._tensor = over(self._value)
            self._unused = getrefcount(self._tensor) + getrefcount(self._value)
        self._value.array = array
        self._leaf._grad = self._tensor


class Replay:
    def __init__(self, now: Observed, previous: Observed, result: Any) -> None:
        assert now.entry is not None
        self.entry, self._program = now.entry, now.entry.program
        self._places, self.trains = now.places, bool(now.actions)
        self._inputs: list[Any] = list(now.inputs)
        unbound = {id(array): i for i, array in enumerate(now.inputs)}

        def bind(array: np.ndarray) -> int:
            """The array's place among the inputs. One that no op read gets a spare place at the end."""
            place = unbound.pop(id(array), -1)
            if place >= 0:
                self._inputs[place] = None
            return place

        self._inputs.append(None)
        self._argument_places = [(i, bind(_array(each))) for i, each in enumerate(now.arguments)]
        # An argument that was the same tensor in both calls may also be one that the function reaches another
        # way, and one passed twice was taken for one. So these have to be the same again.
        self._fixed = [(i, array) for i, array in enumerate(now.arrays) if array is previous.arrays[i]]
        self._twins = [
            (i, j) for i, a in enumerate(now.arrays) for j, b in enumerate(now.arrays[:i]) if a is b
        ]
        # A leaf that the call makes for itself is gone by the next.
        gradients = {leaf: grad for leaf, grad in now.gradients.items() if leaf in previous.gradients}
        self._settings = [(bind(array), make) for array, make, draws in now.sources if not draws]
        self._draws = [(bind(array), make) for array, make, draws in now.sources if draws]
        self._found = [(leaf, grad is None, leaf._tracked) for leaf, grad in gradients.items()]
        kept = [
            (leaf, grad)
            for leaf, grad in gradients.items()
            if grad is not None and id(_array(grad)) in unbound
        ]
        self._read_grads = [(leaf, bind(_array(grad)), _array(grad).strides) for leaf, grad in kept]
        check_constant(unbound.values(), now, previous)

        # Autograd has to hear of the writes, or it would miss a saved tensor's being changed.
        self._written_arguments = [i for i, each in enumerate(now.arguments) if each._storage in now.written]
        self._written_grads = [leaf for leaf, grad in kept if grad._storage in now.written]
        passing = {each._storage for each in (*now.arguments, *(grad for _, grad in kept))}
        self._written = [storage for storage in now.written if storage not in passing]
        self._written_at = now.written_at

        self._cleared = [leaf for leaf in gradients if leaf._grad is None]
        self._positions = {id(value.array): i for i, value in enumerate(now.live)}
        changed = [
            leaf for leaf, grad in gradients.items() if leaf._grad is not None and leaf._grad is not grad
        ]
        read = {leaf for leaf, _ in kept}
        self._new_grads = [
            _NewGradient(leaf, self._position(grad._data), grad._data.layout, leaf in read)
            for leaf in changed
            if (grad := leaf._grad) is not None
        ]
        self._actions = [
            (action, [self._position(value) for value in values]) for action, values in now.actions
        ]
        self._rebuild = self._rebuilder(result, now.arguments)

    def _position(self, value: Value) -> int:
        position = self._positions.get(id(value.array))
        if position is None:
            raise NotStatic("it differentiates, or stores as a gradient, a tensor from outside the call")
        return position

    def _rebuilder(self, value: Any, arguments: list[Tensor]) -> Rebuild:
        if value is None or isinstance(value, int | float | str):
            return lambda *_: value
        if isinstance(value, Tensor):
            return self._tensor_rebuilder(value, arguments)
        kind = value.__class__
        if kind is dict:
            named = {name: self._rebuilder(item, arguments) for name, item in value.items()}
            return lambda *given: {name: part(*given) for name, part in named.items()}
        if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
            make, parts = getattr(kind, "_make", kind), [self._rebuilder(item, arguments) for item in value]
            return lambda *given: make([part(*given) for part in parts])
        raise NotStatic(
            f"it returns a {kind.__name__}, and only tensors, numbers, tuples, lists and dicts can be rebuilt"
        )

    def _tensor_rebuilder(self, tensor: Tensor, arguments: list[Tensor]) -> Rebuild:
        if tensor._node is not None and tensor._node.spent is None:
            raise NotStatic(
                "it returns a tensor for a later backward(); compile the whole step, or use no_grad()"
            )
        storage = tensor._storage
        owner = next((i for i, each in enumerate(arguments) if each._storage is storage), None)
        position = self._positions.get(id(_array(tensor)))
        if position is None:
            same = next((i for i, each in enumerate(arguments) if _array(each) is _array(tensor)), None)
            return lambda arrays, given, storages: tensor if same is None else given[same]
        layout = tensor._data.layout
        if owner is not None:
            return lambda arrays, given, storages: over(
                laid_out(arrays[position], layout), given[owner]._storage
            )
        if self._program.is_view_of_input(position):
            return lambda arrays, given, storages: over(laid_out(arrays[position], layout), storage)
        return lambda arrays, given, storages: over(
            laid_out(arrays[position], layout), storages.setdefault(storage, new_storage())
        )

    @uninterrupted
    def run(self, arguments: list[Tensor]) -> Any:
        for leaf, absent, tracked in self._found:
            if (leaf._grad is None) is not absent or leaf._tracked is not tracked:
                return MISSED
        for i, array in self._fixed:
            if arguments[i]._data.read() is not array:
                return MISSED
        for i, j in self._twins:
            if arguments[i]._data is not arguments[j]._data:
                return MISSED
        inputs, written = self._inputs.copy(), self._written
        for i, place in self._argument_places:
            inputs[place] = arguments[i]._data.read()
        for leaf, place, strides in self._read_grads:
            inputs[place] = leaf._grad._array()  # type: ignore[union-attr]
            if inputs[place].strides != strides:
                return MISSED
        if self._written_arguments or self._written_grads:
            passing = [arguments[i] for i in self._written_arguments] + [
                leaf._grad for leaf in self._written_grads
            ]
            written = written + [each._storage for each in passing]  # type: ignore[union-attr]
            if any(storage.readonly for storage in written):
                return MISSED
        for place, make in self._settings:
            inputs[place] = make()
            if inputs[place] is None:
                return MISSED
        for place, make in self._draws:
            inputs[place] = make()
        inputs.pop()
        for gradient in self._new_grads:
            gradient.make_room()
        if (journal := local.context.journal) is not None:
            journal.running(self.entry.tape, self._places, inputs, self.entry, None)
        arrays = self._program.run(inputs)
        if arrays is None:
            return MISSED
        for leaf in self._cleared:
            leaf._grad = None
        for gradient in self._new_grads:
            gradient.set(arrays[gradient.position])
        if written:
            mark_written(written, self._written_at)
        for action, positions in self._actions:
            action(*[arrays[position] for position in positions])
        if journal is not None:
            journal.settled(replayed=True)
        return self._rebuild(arrays, arguments, {})
