"""One layer and direction of a recurrent network.

A state is (parts, batch, hidden), with an LSTM's two parts stacked. A projection makes its parts differ in
size, so there the state holds them side by side as (1, batch, proj_size + hidden).
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.core.values import Layout
from nbdl.nn import functional as F
from nbdl.nn.functional._arguments import expect_floats, remembered
from nbdl.ops import recurrent

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


class Weights(NamedTuple):
    cell: str
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


@remembered
def _check(cell: str, drive: Layout, state: Layout, weight: Layout) -> None:
    expect_floats("recurrent layer", state, weight)
    wanted = (drive.shape[-1], drive.shape[-1] // GATES[cell])
    if weight.shape != wanted or state.shape[-1] != wanted[1]:
        raise error(RuntimeError, f"expected a weight_hh of shape {wanted}, got {weight.shape}")


def drive_of(input: Tensor, weights: Weights) -> Tensor:
    """The inputs' share of the gates, for all steps in one product."""
    bias = weights.input_bias
    # A GRU's reset gate multiplies its hidden bias, so that one cannot be added ahead.
    if bias is not None and weights.cell != "gru":
        bias = bias + weights.hidden_bias
    return F.linear(input, weights.input, bias)


def _projected(drive: Tensor, state: Tensor, weight: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    shown, memory = state[0].split(list(projection.shape), 1)
    outputs = []
    for step in drive.unbind():
        enter, forget, fresh, show = (step + F.linear(shown, weight)).chunk(4, 1)
        memory = forget.sigmoid() * memory + enter.sigmoid() * fresh.tanh()
        shown = F.linear(show.sigmoid() * memory.tanh(), projection)
        outputs.append(shown)
    return core.stack(outputs), core.cat([shown, memory], 1).unsqueeze(0)


def all_states(drive: Tensor, state: Tensor, weights: Weights) -> Tensor:
    """The state after every step, as (parts, steps, batch, hidden)."""
    if casting.regions:
        state, *parts = casting.lowered(state, *weights[1:])
        weights = Weights(weights.cell, *parts)
    _check(weights.cell, drive._data.layout, state._data.layout, weights.hidden._data.layout)
    bias = (weights.hidden_bias,) if weights.cell == "gru" and weights.hidden_bias is not None else ()
    return apply(recurrent.recurrent, (drive, state, weights.hidden, *bias), (weights.cell,))


def scan(drive: Tensor, state: Tensor, weights: Weights, backwards: bool) -> tuple[Tensor, Tensor]:
    """The output of every step of `drive`, (steps, batch, gates), and the last state."""
    drive = drive.flip(0) if backwards else drive
    if weights.projection is not None:
        outputs, state = _projected(drive, state, weights.hidden, weights.projection)
    else:
        states = all_states(drive, state, weights)
        outputs, state = states[0], states[:, -1]
    return outputs.flip(0) if backwards else outputs, state


def scan_packed(
    drive: Tensor, state: Tensor, weights: Weights, backwards: bool, batch_sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The same for packed steps, in runs of one batch size. Sequences outside a run keep their state."""
    runs = [(len(list(steps)), batch) for batch, steps in groupby(batch_sizes)]
    pieces = list(zip(runs, drive.split([steps * batch for steps, batch in runs]), strict=True))
    outputs = []
    for (steps, batch), piece in reversed(pieces) if backwards else pieces:
        output, moved = scan(piece.view(steps, batch, -1), state[:, :batch], weights, backwards)
        state = core.cat([moved, state[:, batch:]], 1)
        outputs.append(output.flatten(0, 1))
    return core.cat(outputs[::-1] if backwards else outputs), state
