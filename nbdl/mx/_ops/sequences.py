"""Operators over time: recurrent layers, masks by length, and CTC."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx._modes import modes
from nbdl.mx._ops.attributes import Shape
from nbdl.mx._ops.picking import whole
from nbdl.mx._ops.table import Attrs, expect_shape, op
from nbdl.mx.base import MXNetError, left_out
from nbdl.nn import functional as F
from nbdl.nn.modules._recurrence import GATES, Weights, drive_of, scan

_LENGTHS: dict[str, Any] = {
    "optional": {"sequence_length": lambda attrs: attrs["use_sequence_length"]},
    "fills": lambda data, attrs: {"sequence_length": (data[1 - attrs["axis"]],)},
}


def _steps_and_lengths(data: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Both broadcast against `data`, which is (time, batch, ...)."""
    expect_shape("sequence_length", "lengths", lengths, (data.shape[1],), f"a batch of {data.shape[1]}")
    rest = [1] * (data.ndim - 2)
    return core.arange(len(data), device=data.device).reshape(-1, 1, *rest), whole(lengths).reshape(
        1, -1, *rest
    )


@op("SequenceMask", **_LENGTHS)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Tensor:
    if sequence_length is None:
        return data
    steps, lengths = _steps_and_lengths(data.transpose(0, axis), sequence_length)
    return data.masked_fill((steps >= lengths).transpose(0, axis), value)


@op("SequenceLast", **_LENGTHS)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    data = data.transpose(0, axis)
    if sequence_length is None:
        return data[-1]
    _, lengths = _steps_and_lengths(data, sequence_length)
    return data.gather(0, (lengths - 1).expand(1, *data.shape[1:]))[0]


@op("SequenceReverse", **_LENGTHS)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    if axis:
        raise error(MXNetError, f"SequenceReverse: time has to be axis 0, got axis={axis}")
    if sequence_length is None:
        return data.flip(0)
    steps, lengths = _steps_and_lengths(data, sequence_length)
    return data.gather(0, core.where(steps < lengths, lengths - 1 - steps, steps).expand(data.shape))


def recurrent_shapes(mode: str, features: int, size: int, layers: int, directions: int) -> list[Shape]:
    """The parts of RNN's flat parameters: all the weights, input's before state's, then all the biases."""
    gates = GATES[mode.removeprefix("rnn_")] * size
    if layers > MOST_LAYERS:
        raise error(MXNetError, f"RNN: expected at most {MOST_LAYERS} layers, got {layers}")
    widths = [size * directions if layer else features for layer in range(layers) for _ in range(directions)]
    return [(gates, n) for width in widths for n in (width, size)] + [(gates,)] * (2 * len(widths))


MOST_LAYERS = 1000


def recur(
    data: Tensor,
    states: Sequence[Tensor],
    parts: Sequence[Tensor],
    mode: str,
    directions: int,
    dropout: float,
) -> list[Tensor]:
    """The outputs and then the last states. `parts` are in the order of `recurrent_shapes`."""
    count = len(parts) // 4
    for state in states:
        wanted = (count, data.shape[1], parts[1].shape[1])
        expect_shape("RNN", "a state", state, wanted, f"data of (time, batch, features) = {data._data.shape}")
    first, last = core.stack(list(states), 1), []
    for layer in range(0, count, directions):
        data = F.dropout(data, dropout) if layer and dropout and modes.training else data
        outputs = []
        for i in range(layer, layer + directions):
            own = [*parts[2 * i : 2 * i + 2], *parts[2 * (count + i) : 2 * (count + i) + 2]]
            weights = Weights(mode.removeprefix("rnn_"), *own)
            output, state = scan(drive_of(data, weights), first[i], weights, i > layer)
            outputs.append(output)
            last.append(state)
        data = core.cat(outputs, 2) if directions > 1 else outputs[0]
    return [data, *core.stack(last, 1).unbind()]


def _rnn_shapes(data: Shape, attrs: Attrs) -> dict[str, Shape]:
    size, layers, directions = attrs["state_size"], attrs["num_layers"], 1 + attrs["bidirectional"]
    count = sum(map(math.prod, recurrent_shapes(attrs["mode"], data[-1], size, layers, directions)))
    state = (layers * directions, data[1], size)
    return {"parameters": (count,), "state": state, "state_cell": state}


def _rnn_outputs(attrs: Attrs) -> list[str]:
    names = ["output", "state_output", "statecell_output"]
    return names[: 1 + attrs["state_outputs"] * (1 + (attrs["mode"] == "lstm"))]


@op(
    "RNN",
    optional={"state_cell": lambda attrs: attrs["mode"] == "lstm"},
    fills=_rnn_shapes,
    outputs=_rnn_outputs,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Any:
    clips = lstm_state_clip_nan or (lstm_state_clip_min, lstm_state_clip_max) != (None, None)
    if projection_size or clips or use_sequence_length:
        raise left_out("RNN's projection, state clipping and use_sequence_length")
    shapes = recurrent_shapes(mode, data.shape[-1], state_size, num_layers, 1 + bidirectional)
    sizes = [math.prod(shape) for shape in shapes]
    expect_shape("RNN", "parameters", parameters, (sum(sizes),), f"data of shape {data._data.shape}")
    parts = [part.reshape(shape) for part, shape in zip(parameters.split(sizes), shapes, strict=True)]
    states = [state] if state_cell is None else [state, state_cell]
    results = recur(data, states, parts, mode, 1 + bidirectional, p)
    return results if state_outputs else results[0]


@op(
    "CTCLoss",
    "ctc_loss",
    optional={
        name: lambda attrs, name=name: attrs[f"use_{name}"] for name in ("data_lengths", "label_lengths")
    },
    outputs=lambda _: ["output0"],
    result=lambda shapes, _: shapes[0][1:2],
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    steps, batch, classes = data.shape
    blank, filler = (0, 0) if blank_label == "first" else (classes - 1, -1)
    labels = whole(label)
    counts = (labels != filler).long().cumprod(1).sum(1) if label_lengths is None else whole(label_lengths)
    lengths = [steps] * batch if data_lengths is None else whole(data_lengths)
    return F.ctc_loss(data.log_softmax(2), labels.clamp(min=0), lengths, counts, blank, "none")
