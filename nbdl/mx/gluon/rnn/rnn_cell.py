"""Recurrent cells: `cell(input, states)` gives the output and the next states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.mx import ndarray as nd
from nbdl.mx import symbol as sym
from nbdl.mx._modes import modes
from nbdl.mx.gluon.block import Block, HybridBlock
from nbdl.mx.gluon.nn.basic_layers import parameter

__all__ = ["GRUCell", "HybridRecurrentCell", "LSTMCell", "RNNCell", "RecurrentCell"]


def space_of(value: Any) -> Any:
    """`sym` or `nd`, for an array or a list of them."""
    return sym if isinstance(value[0] if isinstance(value, list | tuple) else value, sym.Symbol) else nd


def steps_of(inputs: Any, length: int, layout: str) -> list[Any]:
    if isinstance(inputs, list | tuple):
        steps = list(inputs)
    else:
        F, axis = space_of(inputs), layout.find("T")
        parts = F.split(
            inputs, num_outputs=length if F is sym else inputs.shape[axis], axis=axis, squeeze_axis=True
        )
        steps = [parts] if isinstance(parts, nd.NDArray) else list(parts)
    if len(steps) != length:
        raise error(
            ValueError,
            f"unroll: length is {length}, and the inputs have {len(steps)} steps in layout {layout}",
        )
    return steps


def masked(steps: list[Any], valid_length: Any, layout: str, merge: bool | None) -> Any:
    """The steps as `unroll` gives them: zero past each sequence's end, and in a list unless merged."""
    F, axis = space_of(steps), layout.find("T")
    if valid_length is None:
        return F.stack(*steps, axis=axis) if merge else steps
    whole = F.SequenceMask(F.stack(*steps, axis=axis), valid_length, use_sequence_length=True, axis=axis)
    return steps_of(whole, len(steps), layout) if merge is False else whole


def made_states(infos: Sequence[Any], func: Any, prefix: str, kwargs: dict[str, Any]) -> list[Any]:
    states = [(func or nd.zeros)(name=f"{prefix}{i}", **{**info, **kwargs}) for i, info in enumerate(infos)]
    return [
        each.as_np_ndarray() if modes.array_class and isinstance(each, nd.NDArray) else each
        for each in states
    ]


class RecurrentCell(Block):
    """Subclasses write `state_info` and `forward`."""

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self._counter = -1

    def reset(self) -> None:
        """Get ready for another sequence."""
        self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        raise error(NotImplementedError, f"{type(self).__name__} has no state_info method")

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        """First states, made by `func`, which is `nd.zeros` by default."""
        return made_states(self.state_info(batch_size), func, f"{self._prefix}begin_state_", kwargs)

    def _first_states(self, step: Any) -> list[Any]:
        if isinstance(step, sym.Symbol):
            return self.begin_state(0, sym.zeros)
        return self.begin_state(len(step), nd.zeros, ctx=step.context, dtype=step.dtype)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """Run over a whole sequence. Gives the outputs and the last states."""
        self.reset()
        steps = steps_of(inputs, length, layout)
        states = self._first_states(steps[0]) if begin_state is None else begin_state
        outputs, history, F = [], [], space_of(steps)
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            states = [
                F.SequenceLast(F.stack(*each), valid_length, True) for each in zip(*history, strict=True)
            ]
        return masked(outputs, valid_length, layout, merge_outputs), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        return (
            F.Activation(inputs, act_type=activation, **kwargs)
            if isinstance(activation, str)
            else activation(inputs)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        vars(self)["_counter"] += 1
        return super().__call__(*args, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """Subclasses write `state_info` and `hybrid_forward`."""


class _Gated(HybridRecurrentCell):
    _gates = 1
    _states = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._input_size, width = hidden_size, input_size, self._gates * hidden_size
        self.i2h_weight = parameter(self, "i2h_weight", (width, input_size), i2h_weight_initializer)
        self.h2h_weight = parameter(self, "h2h_weight", (width, hidden_size), h2h_weight_initializer)
        self.i2h_bias = parameter(self, "i2h_bias", (width,), i2h_bias_initializer)
        self.h2h_bias = parameter(self, "h2h_bias", (width,), h2h_bias_initializer)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._states)]

    def infer_shape(self, x: Any, *_: Any) -> None:
        self.i2h_weight.shape = self._gates * self._hidden_size, x.size // len(x)

    def _sums(self, F: Any, inputs: Any, state: Any, params: dict[str, Any]) -> list[Any]:
        """The input's and the state's shares of the gates."""
        width = self._gates * self._hidden_size
        return [
            F.FullyConnected(
                x, params[f"{kind}_weight"], params[f"{kind}_bias"], width, name=f"t{self._counter}_{kind}"
            )
            for kind, x in (("i2h", inputs), ("h2h", state))
        ]

    def extra_repr(self) -> str:
        return f"{self.i2h_weight.shape[1] or None} -> {self.i2h_weight.shape[0]}"


class RNNCell(_Gated):
    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation

    def _alias(self) -> str:
        return "rnn"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        new, old = self._sums(F, inputs, states[0], params)
        hidden = self._get_activation(F, new + old, self._activation, name=f"t{self._counter}_out")
        return hidden, [hidden]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self._activation}"


class LSTMCell(_Gated):
    _gates, _states = 4, 2

    def __init__(
        self, *args: Any, activation: Any = "tanh", recurrent_activation: Any = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._activation, self._recurrent_activation = activation, recurrent_activation

    def _alias(self) -> str:
        return "lstm"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        new, old = self._sums(F, inputs, states[0], params)
        enter, forget, fresh, show = F.split(new + old, num_outputs=4)
        enter, forget, show = (
            self._get_activation(F, each, self._recurrent_activation) for each in (enter, forget, show)
        )
        memory = forget * states[1] + enter * self._get_activation(F, fresh, self._activation)
        hidden = F.elemwise_mul(
            show, self._get_activation(F, memory, self._activation), name=f"t{self._counter}_out"
        )
        return hidden, [hidden, memory]


class GRUCell(_Gated):
    _gates = 3

    def _alias(self) -> str:
        return "gru"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        new, old = (F.split(each, num_outputs=3) for each in self._sums(F, inputs, states[0], params))
        reset, keep = F.sigmoid(new[0] + old[0]), F.sigmoid(new[1] + old[1])
        fresh = F.tanh(new[2] + reset * old[2])
        hidden = F.elemwise_add(fresh, keep * (states[0] - fresh), name=f"t{self._counter}_out")
        return hidden, [hidden]
