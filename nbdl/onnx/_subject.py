"""A model with its example, which can be traced or run at any size."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import over
from nbdl.core.values import Value, layout_of
from nbdl.nn import Module
from nbdl.onnx._graph import Graph
from nbdl.onnx._inputs import leaves, rebuilt
from nbdl.onnx._lowering import expressible, lower
from nbdl.onnx._tape import UNKNOWN, Tape
from nbdl.ops.spec import Shape, dense

Shapes = tuple[Shape, ...]


class Subject:
    """A model and its example."""

    def __init__(
        self, model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], opset: int
    ) -> None:
        self._model, self._arguments, self._opset = model, (tuple(args), dict(kwargs)), opset
        self.tensors = [tensor for _, tensor in leaves(self._arguments)]
        self.shapes: Shapes = tuple(tuple(tensor.shape) for tensor in self.tensors)
        self.modules = list(model.modules()) if isinstance(model, Module) else []
        self.output_names: list[str] = []
        self.changed: set[str] = set()
        """The parameters and buffers that a call writes to."""
        self._traces: dict[Shapes, Graph] = {}

    def _state(self) -> dict[str, Tensor]:
        model = self._model
        return (
            dict(itertools.chain(model.named_parameters(), model.named_buffers()))
            if isinstance(model, Module)
            else {}
        )

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Keeps the attributes that a call may set, and the generator."""
        saved: list[tuple[Any, dict[str, Any]]] = [
            (
                vars(x),
                {k: (v, copy.copy(v) if isinstance(v, dict | list) else None) for k, v in vars(x).items()},
            )
            for x in self.modules
        ]
        data = [(tensor, tensor._data) for tensor in self._state().values()]
        generator = core.get_rng_state()
        try:
            yield
        finally:
            core.set_rng_state(generator)
            for tensor, value in data:
                tensor._data = value
            for attributes, before in saved:
                attributes.clear()
                for name, (value, contents) in before.items():
                    attributes[name] = value
                    if isinstance(value, dict):
                        value.clear()
                        value.update(contents)
                    elif isinstance(value, list):
                        value[:] = contents

    def _call(self, tensors: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        args, kwargs = rebuilt(self._arguments, iter(tensors))
        result = self._model(*args, **kwargs)
        if not (outputs := list(leaves(result))):
            raise error(
                TypeError, f"onnx.export: expected the model to return tensors, got {type(result).__name__}"
            )
        return outputs

    def trace(self, shapes: Shapes) -> Graph:
        if shapes in self._traces:
            return self._traces[shapes]
        tape, inputs = Tape(expressible), []
        for tensor, shape in zip(self.tensors, shapes, strict=True):
            value = Value()
            value.layout = layout_of(dense(shape, tensor._data.dtype), tensor.device)
            value.shape, value.dtype, value.origin = shape, tensor._data.dtype, None
            tape.add_input(value)
            inputs.append(value)
        names = {tensor._data: name for name, tensor in self._state().items()}
        try:
            with self._undisturbed(), tape.recording():
                outputs = self._call([over(value) for value in inputs])
                values = [tensor._data for _, tensor in outputs]
                for value in values:
                    tape.see(value)
        except RuntimeError as failure:
            raise _explained(failure) from None
        self.output_names = [
            f"output_{path}" if path[:1].isdigit() else path or "output" for path, _ in outputs
        ]
        self.changed.update(names[value] for value in tape.written if value in names)
        graph = self._traces[shapes] = lower(tape, inputs, values, names, self._opset)
        return graph

    def forget(self) -> None:
        self._traces.clear()

    def run(self, shapes: Shapes) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The example repeated or cut to these shapes, and the model's outputs for it."""
        arrays = [tensor.detach().cpu()._data.read() for tensor in self.tensors]
        for i, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                arrays[i] = arrays[i].take(range(size), axis, mode="wrap")
        given = [
            core.tensor(array, device=like.device) for array, like in zip(arrays, self.tensors, strict=True)
        ]
        with self._undisturbed(), core.no_grad():
            state = self._state()
            before = {name: state[name].clone() for name in self.changed}
            outputs = [tensor.detach().cpu().clone()._data.read() for _, tensor in self._call(given)]
            for name, contents in before.items():
                state[name].copy_(contents)
        return arrays, outputs


def _explained(failure: RuntimeError) -> Exception:
    summary = getattr(failure, "summary", "")
    if UNKNOWN not in summary:
        return failure
    message = (
        "onnx.export: ONNX cannot express this, which needs the values of a tensor that depends on the inputs"
    )
    fix = "use `where` in place of an `if` or a boolean index, and tensors in place of `.item()`"
    text = str(failure).replace(summary, message).rpartition("\n  fix: ")[0]
    explained = NotImplementedError(f"{text}\n  fix: {fix}")
    vars(explained).update(vars(failure), summary=message)
    return explained.with_traceback(failure.__traceback__)
