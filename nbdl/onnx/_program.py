"""A graph as ONNX's own structures: checked, saved and run."""

from __future__ import annotations

import importlib
import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from nbdl import __version__, core
from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.formats.files import replacing
from nbdl.onnx._graph import Graph, Node, Wire, error_at, within
from nbdl.onnx._inputs import leaves

Dimensions = Sequence[str | int | None]
LARGEST_FILE = 2**31 - 2**27
"""Protocol Buffers holds less than 2 GiB."""
_REDUCTIONS_SINCE = {"add": 16, "mul": 16, "max": 18, "min": 18}


def need(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError:
        raise error(
            ModuleNotFoundError, f"onnx.export needs the package {package}", "pip install onnx onnxruntime"
        ) from None


class Writer:
    def __init__(
        self, graph: Graph, inputs: Mapping[str, Dimensions], outputs: Mapping[str, Dimensions]
    ) -> None:
        self._onnx, self._graph, self._inputs, self._outputs = need("onnx"), graph, inputs, outputs
        self._names: dict[Wire, str] = dict(zip(graph.inputs, inputs, strict=True))
        self._taken = {*inputs, *outputs}
        self._constants: dict[str, Wire] = {}
        self._by_value: dict[Any, str] = {}
        self._numbers = itertools.count()

    def _fresh(self, stem: str, plain: bool = False) -> str:
        name = stem if plain else f"{stem}_{next(self._numbers)}"
        while name in self._taken:
            name = f"{stem}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def _name(self, wire: Wire, stem: str = "value") -> str:
        if wire not in self._names and wire.array is not None:
            small = wire.array.size <= 64 and not wire.name
            key = (wire.dtype, wire.array.shape, wire.array.tobytes()) if small else wire
            if key not in self._by_value:
                self._by_value[key] = self._fresh(wire.name or "constant", plain=bool(wire.name))
                self._constants[self._by_value[key]] = wire
            self._names[wire] = self._by_value[key]
        if wire not in self._names:
            self._names[wire] = self._fresh(stem)
        return self._names[wire]

    def _type(self, dtype: np.dtype) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def _info(self, name: str, wire: Wire, dimensions: Dimensions | None) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(wire.dtype), dimensions)

    def _node(self, node: Node) -> Any:
        self._check(node)
        helper, attributes = self._onnx.helper, dict(node.attributes)
        if "to" in attributes:
            attributes["to"] = self._type(attributes["to"])
        if body := node.body:
            nodes = [self._node(each) for each in body.live()]
            ends = (
                [self._info(self._name(x), x, [None, None]) for x in wires]
                for wires in (body.inputs, body.outputs)
            )
            attributes["body"] = helper.make_graph(nodes, "step", *ends)
        inputs, outputs = (
            [self._name(x) for x in node.inputs],
            [self._name(x, node.kind.lower()) for x in node.outputs],
        )
        return helper.make_node(node.kind, inputs, outputs, self._fresh(node.kind), **attributes)

    def _check(self, node: Node) -> None:
        defs, opset = self._onnx.defs, self._graph.opset
        since = next(version for version in itertools.count(opset) if defs.has(node.kind, version))
        since = max(
            since,
            _REDUCTIONS_SINCE.get(node.attributes.get("reduction", ""), 0),
            12 * (node.kind == "Dropout"),
        )
        if since > opset:
            message = f"`{node.function}` needs ONNX's {node.kind}, which opset {opset} lacks in that form"
            raise error_at(node.place, NotImplementedError, message, f"pass opset_version={since}")

    def model(self, export_params: bool = True, initializers_as_inputs: bool = False) -> Any:
        onnx, graph, live = self._onnx, self._graph, self._graph.live()
        made, copies = {wire for node in live for wire in node.outputs}, []
        for wire, name in zip(graph.outputs, self._outputs, strict=True):
            if wire in made and wire not in self._names:
                self._names[wire] = name
            else:
                copies.append(onnx.helper.make_node("Identity", [self._name(wire)], [name]))
        nodes = [self._node(node) for node in live] + copies
        inputs = [
            self._info(name, wire, dims)
            for wire, (name, dims) in zip(graph.inputs, self._inputs.items(), strict=True)
        ]
        if initializers_as_inputs or not export_params:
            inputs += [
                self._info(name, wire, wire.shape) for name, wire in self._constants.items() if wire.name
            ]
        outputs = [
            self._info(name, wire, dims)
            for wire, (name, dims) in zip(graph.outputs, self._outputs.items(), strict=True)
        ]
        opsets = [onnx.helper.make_opsetid("", graph.opset)]
        model = onnx.helper.make_model(
            onnx.helper.make_graph(nodes, "main_graph", inputs, outputs),
            opset_imports=opsets,
            ir_version=onnx.helper.find_min_ir_version_for(opsets),
            producer_name="nbdl",
            producer_version=__version__,
        )
        for name, wire in self._constants.items():
            if export_params or not wire.name:
                model.graph.initializer.add().CopyFrom(
                    onnx.numpy_helper.from_array(np.asarray(wire.array), name)
                )
        return model


def draws_random_numbers(graph: Graph) -> bool:
    return any(node.kind.startswith(("Random", "Dropout")) for node in within(graph.live()))


class ONNXProgram:
    """What `export` gives. `model_proto` is the `onnx.ModelProto`, and calling it runs it on onnxruntime."""

    def __init__(self, model_proto: Any) -> None:
        self.model_proto = model_proto
        self._session: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> list[core.Tensor]:
        arrays = [tensor.detach().cpu()._data.read() for _, tensor in leaves((args, kwargs))]
        return [core.tensor(array) for array in self._run(arrays)]

    def _run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._session is None:
            runtime = need("onnxruntime")
            options = runtime.SessionOptions()
            options.log_severity_level = 4
            options.intra_op_num_threads = 1 if self.model_proto.ByteSize() < 2**20 else 0
            self._session = runtime.InferenceSession(
                self.model_proto.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        names = [each.name for each in self._session.get_inputs()]
        if len(arrays) != len(names):
            raise error(TypeError, f"expected {len(names)} tensors, for {names}, got {len(arrays)}")
        return self._session.run(
            None, {name: np.array(x, order="C") for name, x in zip(names, arrays, strict=True)}
        )

    @uninterrupted
    def save(
        self, destination: str | os.PathLike[str] | IO[bytes], *, external_data: bool | None = None
    ) -> None:
        """With `external_data`, which is the default for 2 GB of weights, those go to `destination.data`."""
        model = self.model_proto
        large = sum(len(each.raw_data) for each in model.graph.initializer) > LARGEST_FILE
        to_stream = not isinstance(destination, str | os.PathLike)
        if (large and external_data is False) or (to_stream and (large or external_data)):
            raise error(
                ValueError,
                "onnx.export: the weights need a file of their own",
                "pass a path, and external_data=True",
            )
        if not isinstance(destination, str | os.PathLike):
            destination.write(model.SerializeToString())
            return
        # Neither file takes its place until both are written, since an old graph would misread new weights.
        with replacing(destination) as draft, ExitStack() as stack:
            if large or external_data:
                data = Path(f"{os.fspath(destination)}.data")
                model = _without_weights(model, data.name, stack.enter_context(replacing(data)))
            draft.write_bytes(model.SerializeToString())


def _without_weights(original: Any, name: str, draft: Path) -> Any:
    model = type(original)()
    model.CopyFrom(original)
    with draft.open("wb") as file:
        for tensor in model.graph.initializer:
            if (size := len(tensor.raw_data)) >= 1024:
                need("onnx.external_data_helper").set_external_data(tensor, name, file.tell(), size)
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    return model
