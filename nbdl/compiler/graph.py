"""The compiler's graph: values that never change, read through strided references.

There are no view nodes. An operand is a node with a shape, strides and an offset into that node's memory,
so a transpose or a broadcast costs nothing. A node that loops has its operands expanded to its `domain`,
which has no dimensions of size 1.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nbdl.ops import views
from nbdl.ops.spec import Shape, Spec, dense


class Unsupported(Exception):
    """This tape cannot become native code. The message says why."""


class Unavailable(Unsupported):
    """Nor can any other, on this machine."""


class Uncompiled(Unsupported):
    """The GPU's compiler refused its kernels."""


class Role(enum.Enum):
    INPUT = enum.auto()
    """attrs: its position."""
    CONSTANT = enum.auto()
    """attrs: its one value. It takes no memory."""
    IOTA = enum.auto()
    """Element i is i. It takes no memory."""
    EMPTY = enum.auto()
    """Memory for stores to fill."""
    MAP = enum.auto()
    REDUCE = enum.auto()
    """attrs: the dimensions of the domain that go, and into how many parts the first is cut, each with totals
    of its own."""
    GATHER = enum.auto()
    """Operands: the source, then indices. attrs: the size and stride of each one's dimension."""
    STORE = enum.auto()
    """Is the node `into` once the first operand has been written to it, in the same memory. Further operands
    are indices. attrs: where, as a spec over the domain; the indices' sizes and strides; whether to add."""
    MATMUL = enum.auto()
    """Operands: (*batch, *rows, *depth) and (*batch, *depth, *columns). attrs: how many dimensions the batch
    and the depth have. In the domain, the columns are one dimension."""
    LOOP = enum.auto()
    """Is the node `into` once a graph of its own has run for every step of a sequence. attrs: a `Loop`."""
    FOREIGN = enum.auto()
    """Computed by the op's eager kernel."""


VIRTUAL = (Role.CONSTANT, Role.IOTA)
LEAVES = (Role.INPUT, Role.EMPTY, *VIRTUAL)


class Origin(NamedTuple):
    """The op that a node is part of."""

    step: int
    """Its place on the tape. For a gradient that is the forward op's, if the tape holds that."""
    name: str


@dataclass(eq=False, slots=True)
class Node:
    role: Role
    shape: Shape
    dtype: np.dtype
    op: Any = None
    operands: tuple[Ref, ...] = ()
    attrs: tuple[Any, ...] = ()
    domain: Shape = ()
    into: Node | None = None
    after: list[Node] = field(default_factory=list)
    """Nodes that must run first, though this one does not use their values."""
    origin: Origin | None = None

    @property
    def whole(self) -> Ref:
        return Ref(self, dense(self.shape, self.dtype))

    @property
    def needs(self) -> list[Node]:
        return [ref.node for ref in self.operands] + ([] if self.into is None else [self.into])

    @property
    def home(self) -> Node:
        """The node whose memory this one lives in."""
        node = self
        while node.into is not None:
            node = node.into
        return node


class Ref(NamedTuple):
    node: Node
    spec: Spec

    @property
    def is_whole(self) -> bool:
        """Whether it reads every element of a computed node once, in order."""
        node, spec = self
        return node.role not in LEAVES and not spec.offset and spec.size == prod(node.shape) and spec.is_dense


class Result(NamedTuple):
    """A tensor that the caller wants: views of output `array` or, if that is negative, of input `~array`."""

    array: int
    chain: views.Chain


@dataclass
class Graph:
    nodes: list[Node]
    """Each comes after those that it needs."""
    inputs: list[Spec]
    outputs: list[tuple[Node, Shape]]
    """The nodes that are computed into new arrays, with those arrays' shapes."""
    results: list[Result]
    written: dict[int, int]
    """The inputs that are written, each with the place on the tape of its first write."""
    last_uses: list[int]
    """For each input, the place on the tape of the last op that takes it or a view of it."""
