"""Single steps of recurrent layers."""

from __future__ import annotations

import math
from typing import Any

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.nn import init
from nbdl.nn.functional._arguments import expect_one_of
from nbdl.nn.modules._recurrence import Weights, all_states, drive_of
from nbdl.nn.modules._settings import blank, listed
from nbdl.nn.modules.module import Module


def reset_recurrent(module: Module) -> None:
    bound = 1 / math.sqrt(module.hidden_size) if module.hidden_size else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def state_parts(module: Module, hx: Any, count: int) -> list[Tensor]:
    name = type(module).__name__
    if count == 1:
        return [expect_tensor(f"{name}'s state", hx)]
    if len(hx) != 2 or (isinstance(hx, Tensor) and hx.ndim < 3):
        message = f"{name}: expected the state as a pair (h, c), got {type(hx).__name__}"
        raise error(RuntimeError, message, "pass (h, zeros_like(h)), or None for zeros")
    return [expect_tensor(f"{name}'s state", part) for part in hx]


class RNNCellBase(Module):
    """The weights of one step, with `num_chunks` gates stacked in each."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.weight_ih = blank((num_chunks * hidden_size, input_size), device, dtype)
        self.weight_hh = blank((num_chunks * hidden_size, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, blank((num_chunks * hidden_size,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_recurrent(self)

    def _step(self, cell: str, input: Tensor, hx: Any) -> list[Tensor]:
        name, count = type(self).__name__, 2 if cell == "lstm" else 1
        shape = expect_tensor(name, input)._data.shape
        if len(shape) not in (1, 2):
            raise error(
                ValueError, f"{name}: expected one step, as (batch, features) or (features,), got {shape}"
            )
        if shape[-1] != self.input_size:
            message = f"{name}: expected {self.input_size} features in the last dimension, got shape {shape}"
            raise error(
                RuntimeError,
                message,
                f"make the cell with input_size={shape[-1]}",
                clue=("size", self.input_size, shape[-1]),
            )
        wanted, batch = (*shape[:-1], self.hidden_size), math.prod(shape[:-1])
        if hx is None:
            state = input.new_zeros(count, batch, self.hidden_size)
        else:
            for part in (parts := state_parts(self, hx, count)):
                if (got := part._data.shape) != wanted:
                    message = f"{name}: an input of shape {shape} needs a state of shape {wanted}, got {got}"
                    fix = "make the state for this batch, or pass None for zeros"
                    raise error(
                        RuntimeError if len(got) in (1, 2) else ValueError, message, fix, clue=("shape", got)
                    )
            state = (core.cat(parts) if count == 2 else parts[0]).reshape(count, batch, self.hidden_size)
        weights = Weights(cell, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        states = all_states(drive_of(input.reshape(1, batch, shape[-1]), weights), state, weights)
        # Copies, so that a part may be detached or written in place.
        return [part.clone() for part in states.view(count, *wanted).unbind()]

    def extra_repr(self) -> str:
        settings = listed(self, bias=True) + (
            listed(self, nonlinearity="tanh") if isinstance(self, RNNCell) else []
        )
        return ", ".join([str(self.input_size), str(self.hidden_size), *settings])


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        expect_one_of("RNNCell", "nonlinearity", self.nonlinearity, ("tanh", "relu"), RuntimeError)
        return self._step(self.nonlinearity, input, hx)[0]


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("gru", input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of `LSTM`, from and to a state `(h, c)`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        shown, memory = self._step("lstm", input, hx)
        return shown, memory
