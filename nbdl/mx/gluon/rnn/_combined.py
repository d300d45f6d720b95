"""Cells that are made of other cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nbdl.base.errors import error
from nbdl.mx.gluon.nn.basic_layers import Listing
from nbdl.mx.gluon.rnn.rnn_cell import HybridRecurrentCell, RecurrentCell, masked, space_of, steps_of

__all__ = [
    "BidirectionalCell", "DropoutCell", "HybridSequentialRNNCell", "ModifierCell", "ResidualCell",
    "SequentialRNNCell", "ZoneoutCell",
]  # fmt: skip


class _Several(RecurrentCell):
    """Its states are those of its children, one after another."""

    _children: dict[str, Any]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [info for cell in self._children.values() for info in cell.state_info(batch_size)]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [state for cell in self._children.values() for state in cell.begin_state(*args, **kwargs)]

    def _shares(self, states: Any) -> Iterator[tuple[Any, Any]]:
        start = 0
        for cell in self._children.values():
            count = len(cell.state_info())
            yield cell, None if states is None else states[start : start + count]
            start += count


class SequentialRNNCell(_Several, Listing):
    def _step(self, inputs: Any, states: Any) -> Any:
        after = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            after += own
        return inputs, after

    forward = _step

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        after = []
        for i, (cell, own) in enumerate(self._shares(begin_state), 1):
            inputs, own = cell.unroll(
                length, inputs, own, layout, merge_outputs if i == len(self) else None, valid_length
            )
            after += own
        return inputs, after


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    forward = HybridRecurrentCell.forward

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(_Several, HybridRecurrentCell):
    def __init__(self, l_cell: Any, r_cell: Any, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise error(NotImplementedError, "a BidirectionalCell needs the whole sequence", "call unroll")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        steps = steps_of(inputs, length, layout)
        F = space_of(steps)

        def turned(sequence: list[Any]) -> list[Any]:
            if valid_length is None:
                return sequence[::-1]
            return steps_of(F.SequenceReverse(F.stack(*sequence), valid_length, True), length, "TNC")

        (left, left_states), (right, right_states) = (
            cell.unroll(length, sequence, own, layout, False, valid_length)
            for (cell, own), sequence in zip(self._shares(begin_state), (steps, turned(steps)), strict=True)
        )
        pairs = enumerate(zip(left, turned(right), strict=True))
        outputs = [F.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in pairs]
        return masked(outputs, valid_length, layout, merge_outputs), left_states + right_states


class DropoutCell(HybridRecurrentCell):
    def __init__(
        self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd"), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[Any, list[Any]]:
        if isinstance(inputs, list | tuple) and merge_outputs:
            inputs = masked(list(inputs), None, layout, True)
        if isinstance(inputs, list | tuple) or merge_outputs is False:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, *args, **kwargs)
        return self(inputs, [])

    def extra_repr(self) -> str:
        return f"rate={self._rate}, axes={self._axes}"


class ModifierCell(_Several, HybridRecurrentCell):
    """Changes what `base_cell` does, and has its parameters."""

    def __init__(self, base_cell: Any) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    params = property(lambda self: self.base_cell.params)


class ResidualCell(ModifierCell):
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, False, valid_length)
        sums = [a + b for a, b in zip(outputs, steps_of(inputs, length, layout), strict=True)]
        return masked(sums, valid_length, layout, merge_outputs), states


class ZoneoutCell(ModifierCell):
    """In training, each element keeps its last value with the given probability."""

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self._last: Any = None

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._last = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def mixed(new: Any, old: Any, rate: float) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, after = self.base_cell(inputs, states)
        self._last = mixed(
            output, F.zeros_like(output) if self._last is None else self._last, self.zoneout_outputs
        )
        return self._last, [
            mixed(new, old, self.zoneout_states) for new, old in zip(after, states, strict=True)
        ]
