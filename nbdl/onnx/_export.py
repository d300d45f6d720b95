"""`onnx.export`."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import IO, Any

import numpy as np

from nbdl.base.errors import error, unsupported, warn
from nbdl.core import Tensor
from nbdl.onnx import _inputs
from nbdl.onnx._graph import Graph
from nbdl.onnx._inputs import Axes
from nbdl.onnx._probing import Probes, attempts
from nbdl.onnx._program import Dimensions, ONNXProgram, Writer, draws_random_numbers, need
from nbdl.onnx._subject import Shapes, Subject

OLDEST_OPSET, USUAL_OPSET = 11, 18
_PYTORCH_ONLY = {
    "custom_translation_table": None,
    "report": False,
    "profile": False,
    "dump_exported_program": False,
    "artifacts_dir": ".",
    "custom_opsets": None,
    "export_modules_as_functions": False,
    "autograd_inlining": True,
}


class TrainingMode(enum.Enum):
    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool = True,
    dynamic_shapes: Any = None,
    optimize: bool = True,
    verify: bool = False,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    dynamic_axes: Mapping[str, Any] | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    do_constant_folding: bool = True,
    **others: Any,
) -> ONNXProgram:
    """Write what `model(*args, **kwargs)` computes to the file `f`, if there is one.

    The batch is dynamic where the model allows, unless `dynamic_axes` or `dynamic_shapes` say what is.
    """
    for name, value in others.items():
        if name not in _PYTORCH_ONLY and name != "operator_export_type":
            raise error(TypeError, f"onnx.export got an unexpected keyword argument {name!r}")
        if value != _PYTORCH_ONLY.get(name):
            raise unsupported("onnx.export", name, value)
    if not callable(model):
        raise error(TypeError, f"onnx.export: expected a module or a function, got {type(model).__name__}")
    args = args if isinstance(args, tuple) else (args,)
    if not dynamo and kwargs is None and args and isinstance(args[-1], dict):  # as the older exporter does
        args, kwargs = args[:-1], args[-1]
    subject = Subject(model, args, kwargs or {}, _opset(opset_version))
    if not subject.tensors:
        got = ", ".join(type(each).__name__ for each in args) or "nothing"
        raise error(TypeError, f"onnx.export: expected an example with tensors, got {got}", "pass `(x,)`")
    arguments = _inputs.named_arguments(model, args, kwargs or {})
    inputs = _inputs.with_names("input", input_names, [name for name, _ in _inputs.leaves(arguments)])
    axes = _dynamic(dynamic_axes, dynamic_shapes, arguments, inputs, subject.tensors)

    with _in_mode(subject, training):
        subject.trace(subject.shapes)
        outputs = _inputs.with_names("output", output_names, subject.output_names)
        if len({*inputs, *outputs}) < len(inputs) + len(outputs):
            raise error(ValueError, f"onnx.export: expected distinct names, got {inputs} and {outputs}")
        for name in (dynamic_axes or {}).keys() - {*inputs, *outputs}:
            raise error(
                ValueError, f"onnx.export: dynamic_axes names {name!r}, which is not in {inputs + outputs}"
            )
        graph, axes, dimensions = _graph(subject, axes, dynamic_axes is None and dynamic_shapes is None)
        verdict = not verify or _agrees(subject, graph, subject.shapes)
        if verdict is None:
            warn(
                "onnx.export: nothing was verified, since onnxruntime lacks a kernel for this model's dtypes"
            )
        elif not verdict:
            raise error(
                RuntimeError, "onnx.export: onnxruntime does not give the model's results for the example"
            )
    if changed := ", ".join(sorted(subject.changed)):
        warn(f"onnx.export: the model changes {changed}; the file starts afresh on each call")

    given = {
        name: [axes[i, axis].name if (i, axis) in axes else size for axis, size in enumerate(shape)]
        for i, (name, shape) in enumerate(zip(inputs, subject.shapes, strict=True))
    }
    taken = {
        name: _labelled(name, dims, dynamic_axes) for name, dims in zip(outputs, dimensions, strict=True)
    }
    program = ONNXProgram(Writer(graph, given, taken).model(export_params, bool(keep_initializers_as_inputs)))
    if f is not None:
        program.save(f, external_data=None if external_data else False)
    if verbose:
        print(need("onnx.printer").to_text(Writer(graph, given, taken).model(export_params=False).graph))
    return program


def _opset(version: int | None) -> int:
    newest = need("onnx").defs.onnx_opset_version()
    if version is not None and (not isinstance(version, int) or not 1 <= version <= newest):
        raise error(ValueError, f"onnx.export: expected an opset_version up to {newest}, got {version!r}")
    if version is not None and version < OLDEST_OPSET:
        warn(
            f"onnx.export: the file has opset {OLDEST_OPSET}, the oldest that nbdl writes, and not {version}"
        )
    return max(version or USUAL_OPSET, OLDEST_OPSET)


def _dynamic(
    by_name: Any, by_argument: Any, arguments: dict[str, Any], names: list[str], tensors: list[Tensor]
) -> Axes:
    if by_name and by_argument is not None:
        raise error(ValueError, "onnx.export: expected one of dynamic_axes and dynamic_shapes, got both")
    if by_argument is not None:
        return _inputs.from_dynamic_shapes(by_argument, arguments, names)
    return (
        _inputs.batch_axes(tensors) if by_name is None else _inputs.from_dynamic_axes(by_name, names, tensors)
    )


@contextmanager
def _in_mode(subject: Subject, mode: TrainingMode) -> Iterator[None]:
    if not isinstance(mode, TrainingMode):
        raise error(TypeError, f"onnx.export: expected an onnx.TrainingMode for training, got {mode!r}")
    before = [(module, module.training) for module in subject.modules]
    try:
        if before and mode is not TrainingMode.PRESERVE:
            subject.modules[0].train(mode is TrainingMode.TRAINING)
        yield
    finally:
        for module, training in before:
            module.training = training


def _graph(subject: Subject, wanted: Axes, is_default: bool) -> tuple[Graph, Axes, Sequence[Dimensions]]:
    *earlier, last = attempts(wanted)
    for axes in earlier:
        try:
            return _graph_with(subject, axes)
        except ImportError:
            raise
        except Exception as failure:
            subject.forget()
            if is_default:
                reason = str(failure).removeprefix("onnx.export: ").partition("\n  fix: ")[0]
                fix = "if a fixed batch will do, pass dynamic_axes={}"
                warn(f"onnx.export: the batch is fixed at the example's size: {reason}\n  fix: {fix}")
    return _graph_with(subject, last)


def _graph_with(subject: Subject, axes: Axes) -> tuple[Graph, Axes, Sequence[Dimensions]]:
    if not axes:
        graph = subject.trace(subject.shapes)
        return graph, axes, [wire.shape or () for wire in graph.outputs]
    graph, dimensions = Probes(subject, axes).merged(lambda graph, shapes: _agrees(subject, graph, shapes))
    return graph, axes, dimensions


def _agrees(subject: Subject, graph: Graph, shapes: Shapes) -> bool | None:
    """None where that cannot be told: for inputs much larger than the example, or for want of a kernel."""
    if sum(map(prod, shapes)) > max(4 * sum(map(prod, subject.shapes)), 2**16):
        return None
    given = {f"input_{i}": [None] * len(shape) for i, shape in enumerate(shapes)}
    taken: dict[str, Any] = {f"output_{i}": None for i in range(len(graph.outputs))}
    program = ONNXProgram(Writer(graph, dict(given), taken).model())
    arrays, wanted = subject.run(shapes)
    need("onnxruntime")
    try:
        found = program._run(arrays)
    except Exception as failure:  # onnxruntime's errors have no base of their own
        return None if type(failure).__name__ == "NotImplemented" else False
    if [x.squeeze().shape for x in found] != [x.squeeze().shape for x in wanted]:
        return False
    pairs = [
        (a.squeeze().astype(float), b.squeeze().astype(float), a.itemsize)
        for a, b in zip(found, wanted, strict=True)
    ]
    return draws_random_numbers(graph) or all(
        np.allclose(
            a,
            b,
            0,
            (1e-2 if size == 2 else 1e-3) * np.abs(b[np.isfinite(b)]).max(initial=1e-3),
            equal_nan=True,
        )
        for a, b, size in pairs
    )


def _labelled(name: str, dimensions: Dimensions, dynamic_axes: Mapping[str, Any] | None) -> Dimensions:
    given = (dynamic_axes or {}).get(name)
    labels = given if isinstance(given, Mapping) else {}
    return [
        size if isinstance(size, int) else labels.get(axis) or size or f"{name}_dim{axis}"
        for axis, size in enumerate(dimensions)
    ]
