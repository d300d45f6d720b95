"""Whole recurrent layers, on the runtime's one op for all the steps."""

from __future__ import annotations

from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import ndarray as nd
from nbdl.mx._ops.sequences import recur, recurrent_shapes
from nbdl.mx.base import left_out
from nbdl.mx.gluon.block import HybridBlock
from nbdl.mx.gluon.nn.basic_layers import parameter
from nbdl.mx.gluon.rnn.rnn_cell import made_states
from nbdl.mx.ndarray._calls import call

__all__ = ["GRU", "LSTM", "RNN"]

_PARTS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


class _RNNLayer(HybridBlock):
    """`layer(x)` gives the outputs, and `layer(x, states)` the last states too."""

    _mode: str

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        *,
        dtype: Any = "float32",
        prefix: str | None = None,
        params: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(prefix, params)
        if asked := [name for name, value in others.items() if value]:
            raise left_out(f"{type(self).__name__}'s {asked[0]}")
        if layout not in ("TNC", "NTC"):
            raise error(ValueError, f"the layout is TNC or NTC, got {layout!r}")
        self._hidden_size, self._num_layers, self._layout = hidden_size, num_layers, layout
        self._dropout, self._dir, self._dtype = dropout, 1 + bool(bidirectional), dtype
        self._cells = [f"{side}{layer}" for layer in range(num_layers) for side in "lr"[: self._dir]]
        self._order = [
            f"{cell}_{part}" for pair in (_PARTS[:2], _PARTS[2:]) for cell in self._cells for part in pair
        ]
        shapes = self._shapes(input_size)
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        for cell in self._cells:
            for part, init in zip(_PARTS, inits, strict=True):
                name = f"{cell}_{part}"
                setattr(self, name, parameter(self, name, shapes[name], init, dtype=dtype))

    def _shapes(self, features: int) -> dict[str, tuple[int, ...]]:
        shapes = recurrent_shapes(self._mode, features, self._hidden_size, self._num_layers, self._dir)
        return dict(zip(self._order, shapes, strict=True))

    def infer_shape(self, x: Any, *_: Any) -> None:
        for name, shape in self._shapes(x.shape[-1]).items():
            self._reg_params[name].shape = shape

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Any]:
        """MXNet saves a layer under the names that it would have as a stack of cells."""
        start, found = f"{prefix}._unfused" if prefix else "_unfused", {}
        for name, param in self._reg_params.items():
            cell, _, part = name.partition("_")
            side = f"{cell[0]}_cell." if self._dir == 2 else ""
            found[f"{start}.{cell[1:]}.{side}{part}"] = param
        return found

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        shape = (len(self._cells), batch_size, self._hidden_size)
        return [
            {"shape": shape, "__layout__": "LNC", "dtype": self._dtype}
            for _ in range(1 + (self._mode == "lstm"))
        ]

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        return made_states(self.state_info(batch_size), func, f"{self._prefix}h0_", kwargs)

    def hybrid_forward(self, F: Any, inputs: Any, states: Any = None, **params: Any) -> Any:
        if F is nd and inputs.ndim != 3:
            raise error(
                ValueError,
                f"{type(self).__name__} takes inputs in layout {self._layout}, got shape {inputs.shape}",
            )
        x = inputs if self._layout == "TNC" else F.swapaxes(inputs, 0, 1)
        first = states
        if states is None:
            first = self.begin_state(x.shape[1], ctx=x.context) if F is nd else self.begin_state(0, F.zeros)
        first = list(first) if isinstance(first, list | tuple) else [first]
        if len(first) != len(self.state_info()):
            message = f"{type(self).__name__} has {len(self.state_info())} states, got {len(first)}"
            raise error(ValueError, message, "make them with begin_state(batch_size)")
        parts = [params[name] for name in self._order]
        if F is nd:
            out, *last = call(self._run, [x, *first, *parts], name=type(self).__name__)
        else:
            flat = F._internal._rnn_param_concat(*[each.reshape(-1) for each in parts], dim=0)
            settings = {"state_size": self._hidden_size, "num_layers": self._num_layers, "mode": self._mode}
            out, *last = F.RNN(
                x, flat, *first, bidirectional=self._dir == 2, p=self._dropout, state_outputs=True, **settings
            )
        out = out if self._layout == "TNC" else F.swapaxes(out, 0, 1)
        return out if states is None else (out, last)

    def _run(self, x: Tensor, *rest: Tensor) -> list[Tensor]:
        count = len(rest) - len(self._order)
        return recur(x, rest[:count], rest[count:], self._mode, self._dir, self._dropout)

    def extra_repr(self) -> str:
        parts = [f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers > 1) + [
            f"dropout={self._dropout}"
        ] * bool(self._dropout)
        return ", ".join(parts + ["bidirectional"] * (self._dir - 1))


class RNN(_RNNLayer):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise error(ValueError, f"RNN's activation is 'relu' or 'tanh', got {activation!r}")
        self._mode = f"rnn_{activation}"
        super().__init__(hidden_size, num_layers, layout, dropout, bidirectional, **kwargs)


class LSTM(_RNNLayer):
    _mode = "lstm"


class GRU(_RNNLayer):
    _mode = "gru"
