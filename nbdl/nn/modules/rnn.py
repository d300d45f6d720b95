"""Recurrent layers.

An input is (steps, batch, features), (batch, steps, features) with `batch_first`, (steps, features), or a
`PackedSequence`. A state is (layers * directions, batch, hidden) whatever `batch_first` says.
"""

from __future__ import annotations

from typing import Any

from nbdl import core
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.nn import functional as F
from nbdl.nn.functional._arguments import expect_one_of
from nbdl.nn.modules._cells import GRUCell, LSTMCell, RNNCell, RNNCellBase, reset_recurrent, state_parts
from nbdl.nn.modules._recurrence import GATES, Weights, drive_of, scan, scan_packed
from nbdl.nn.modules._settings import blank, listed
from nbdl.nn.modules.module import Module
from nbdl.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class RNNBase(Module):
    """Layers of one kind of cell. Weights start uniform between plus and minus `1 / sqrt(hidden_size)`."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._check_settings()
        gates, shown = GATES[_CELLS[mode]] * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            inputs = shown * (1 + bool(bidirectional)) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (gates, inputs), "weight_hh": (gates, shown)}
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in ("", "_reverse") if bidirectional else ("",):
                self._all_weights.append([f"{role}_l{layer}{suffix}" for role in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    self.register_parameter(name, blank(shape, device, dtype))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        expect_one_of(name, "mode", self.mode, _CELLS, ValueError)
        for setting in ("input_size", "hidden_size", "num_layers"):
            if (value := getattr(self, setting)) < 1:
                raise error(ValueError, f"{name}: expected {setting} of at least 1, got {value}")
        if not 0 <= self.dropout <= 1:
            raise error(ValueError, f"{name}: expected a dropout between 0 and 1, got {self.dropout}")
        if self.proj_size and (self.mode != "LSTM" or not 0 < self.proj_size < self.hidden_size):
            message = f"{name}: only an LSTM takes a proj_size, below its hidden_size, got {self.proj_size}"
            raise error(ValueError, message)
        if self.dropout and self.num_layers == 1:
            warn(f"{name}: dropout acts between layers, so with num_layers=1 it does nothing")

    def reset_parameters(self) -> None:
        reset_recurrent(self)

    def flatten_parameters(self) -> None:
        """There is nothing to do: the weights need not lie together in memory."""

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    def _check_input(self, shape: tuple[int, ...], packed: bool) -> None:
        name = type(self).__name__
        order = "(batch, steps, features)" if self.batch_first else "(steps, batch, features)"
        if len(shape) != 2 and (packed or len(shape) != 3):
            raise error(
                ValueError,
                f"{name}: expected an input of {order}, or without the batch, got {shape}",
                "join the features of a step, with x.flatten(2)"
                if len(shape) > 3
                else "give each step its features, with x.unsqueeze(-1)",
            )
        if shape[-1] != self.input_size:
            raise error(
                RuntimeError,
                f"{name}: expected {self.input_size} features in the last dimension, got shape {shape}",
                "add that dimension, with x.unsqueeze(-1)"
                if self.input_size == 1
                else f"make the layer with input_size={shape[-1]}",
                clue=() if self.input_size == 1 else ("size", self.input_size, shape[-1]),
            )
        if not shape[self.batch_first and len(shape) == 3]:
            raise error(RuntimeError, f"{name}: expected at least one step in {order}, got shape {shape}")

    def _first_states(
        self, hx: Any, like: Tensor, batch: tuple[int, ...], order: Tensor | None
    ) -> list[Tensor]:
        """The state that each layer and direction starts from. `batch` is empty for one bare sequence."""
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
        count = len(self._all_weights)
        shape = (
            (1, *(batch or (1,)), sum(sizes)) if self.proj_size else (len(sizes), *(batch or (1,)), sizes[0])
        )
        if hx is None:
            return [like.new_zeros(shape)] * count
        parts = state_parts(self, hx, len(sizes))
        for part, size in zip(parts, sizes, strict=True):
            if part._data.shape != (count, *batch, size):
                raise error(
                    RuntimeError,
                    f"{type(self).__name__}: expected a state of shape {(count, *batch, size)}, "
                    f"got {part._data.shape}",
                    "make it (layers * directions, batch, hidden) for this batch, or pass None for zeros",
                    clue=("state", part._data.shape, (count, *batch, size)),
                )
        states = core.cat(parts, -1) if self.proj_size else core.stack(parts, 1)
        states = states.reshape(count, *shape)
        return list((states if order is None else states.index_select(2, order)).unbind())

    def _last_states(self, states: list[Tensor], batched: bool, order: Tensor | None) -> Any:
        if self.proj_size:
            pieces = [state.split([self.proj_size, self.hidden_size], 2) for state in states]
        else:
            pieces = [state.split(1) for state in states]
        parts = [core.cat(layers) for layers in zip(*pieces, strict=True)]
        parts = [part if order is None else part.index_select(1, order) for part in parts]
        parts = parts if batched else [part.squeeze(1).clone() for part in parts]
        return tuple(parts) if self.mode == "LSTM" else parts[0]

    def _layers(self, x: Tensor, states: list[Tensor], batch_sizes: list[int] | None) -> Tensor:
        """The last layer's output. `states` become the last ones."""
        cell, directions, all_weights = _CELLS[self.mode], 1 + bool(self.bidirectional), self.all_weights
        for first in range(0, len(all_weights), directions):
            x, outputs = F.dropout(x, self.dropout, self.training) if first else x, []
            for i in range(first, first + directions):
                own: list[Any] = all_weights[i]
                weights = Weights(cell, *(own if self.bias else [*own[:2], None, None, *own[2:]]))
                step = drive_of(x, weights), states[i], weights, i > first
                output, states[i] = scan(*step) if batch_sizes is None else scan_packed(*step, batch_sizes)
                outputs.append(output)
            x = core.cat(outputs, -1) if directions == 2 else outputs[0]
        return x

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and the state after the last. No `hx` means zeros."""
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, back = input
            self._check_input(data._data.shape, True)
            sizes = batch_sizes.tolist()
            states = self._first_states(hx, data, (sizes[0],), order)
            packed = PackedSequence(self._layers(data, states, sizes), batch_sizes, order, back)
            return packed, self._last_states(states, True, back)
        self._check_input(expect_tensor(type(self).__name__, input)._data.shape, False)
        batched = input.ndim == 3
        x = input.unsqueeze(1) if not batched else input.transpose(0, 1) if self.batch_first else input
        states = self._first_states(hx, x, x._data.shape[1:2] if batched else (), None)
        x = self._layers(x, states, None)
        x = x.squeeze(1) if not batched else x.transpose(0, 1) if self.batch_first else x
        return x, self._last_states(states, batched, None)

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        return ", ".join([str(self.input_size), str(self.hidden_size), *listed(self, proj_size=0, **usual)])


class RNN(RNNBase):
    """`h = tanh(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh)`, or the same with ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        expect_one_of("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"), ValueError)
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, *settings, 0, device, dtype)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The weights stack the reset gate, the update gate and the candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", input_size, hidden_size, *settings, 0, device, dtype)


class LSTM(RNNBase):
    """Long short-term memory, with a state `(h, c)`. The gates are input, forget, cell and output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("LSTM", input_size, hidden_size, *settings, proj_size, device, dtype)
