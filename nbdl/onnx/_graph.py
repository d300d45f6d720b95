"""An ONNX graph for inputs of one size. Every number that follows from a size is a constant operand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbdl.base.context import Place, local
from nbdl.base.errors import error
from nbdl.ops.spec import INT64, Shape


@dataclass(eq=False)
class Wire:
    """A value in the graph: an input, a constant, or a node's result."""

    shape: Shape | None
    """None within the nodes that stand for one op."""
    dtype: np.dtype
    array: Any = None
    name: str = ""


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Wire]
    outputs: list[Wire]
    attributes: dict[str, Any]
    place: Place
    function: str
    """What to call it in an error."""

    @property
    def body(self) -> Graph | None:
        return self.attributes.get("body")


@dataclass(eq=False)
class Graph:
    opset: int
    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    place: Place = (None, None)
    function: str = ""

    def add(self, kind: str, *inputs: Wire, dtype: Any = None, **attributes: Any) -> Wire:
        """A node's result, which has the dtype of its last input unless told otherwise."""
        return self.add_many(kind, inputs, [inputs[-1].dtype if dtype is None else dtype], **attributes)[0]

    def add_many(
        self, kind: str, inputs: Sequence[Wire], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Wire]:
        outputs = [Wire(None, np.dtype(dtype)) for dtype in dtypes]
        self.nodes.append(Node(kind, list(inputs), outputs, attributes, self.place, self.function))
        return outputs

    def move(self, kind: str, x: Wire, *others: Wire, **attributes: Any) -> Wire:
        """The same, with the dtype of the first."""
        return self.add(kind, x, *others, dtype=x.dtype, **attributes)

    def cast(self, x: Wire, dtype: Any) -> Wire:
        return x if x.dtype == dtype else self.add("Cast", x, dtype=dtype, to=np.dtype(dtype))

    def reshape(self, x: Wire, shape: Sequence[int]) -> Wire:
        return self.move("Reshape", x, integers(shape), **({"allowzero": 1} if self.opset >= 14 else {}))

    def expand(self, x: Wire, shape: Sequence[int]) -> Wire:
        return self.move("Expand", x, integers(shape))

    def with_axes(self, kind: str, x: Wire, axes: Sequence[int], **attributes: Any) -> Wire:
        """Later opsets take as an input what earlier ones take as an attribute."""
        if self.opset >= (13 if kind in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.move(kind, x, integers(axes), **attributes)
        return self.move(kind, x, axes=list(axes), **attributes)

    def count(self, size: int) -> Wire:
        return self.add("Range", integers(0), integers(size), integers(1))

    def live(self) -> list[Node]:
        """The nodes that the outputs depend on."""
        wanted, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                nodes.append(node)
                wanted.update(wire for each in within([node]) for wire in each.inputs)
        return nodes[::-1]


def within(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each, and those in its body."""
    for node in nodes:
        yield node
        if node.body is not None:
            yield from within(node.body.live())


def constant(value: Any, dtype: Any) -> Wire:
    with np.errstate(all="ignore"):
        array = np.array(value).astype(dtype)
    return Wire(array.shape, array.dtype, array)


def integers(values: int | Sequence[int]) -> Wire:
    return constant(values, INT64)


def error_at(place: Place, kind: type[Exception], message: str, fix: str) -> Exception:
    """Located on the model's line, although that has run."""
    local.context.replayed = place
    try:
        return error(kind, f"onnx.export: {message}", fix)
    finally:
        local.context.replayed = None
