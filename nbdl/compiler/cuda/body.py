"""What a thread does at one position of a kernel's domain: load, compute the members, store.

A generator writes a part: the body of `void part(const word* arguments, State* state, unsigned block,
char* shared)`, which some blocks of a launch run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from nbdl.compiler import domains
from nbdl.compiler.cuda.spelling import Scalar, Speller, c_type
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Node, Ref, Role
from nbdl.ops.spec import Spec, dense

THREADS = 256
WARP = 32
PROCESSORS = 128
"""Of a typical GPU. The real number is not asked for, so that sums have the same order on every one."""
NARROW = (1 << 31) - (1 << 20)
"""Positions and offsets below this, with room to round up, are worked out in 32 bits, which is faster."""


class Address(NamedTuple):
    home: Node
    offset: int
    """In bytes."""


class Scratch(NamedTuple):
    """Bytes that a part has to itself while it runs."""

    size: int


class Counters(NamedTuple):
    """32-bit numbers that a part finds at 0, and leaves at 0."""

    number: int


Argument = Address | Scratch | Counters | int


@dataclass
class Part:
    text: str
    """It holds no address, and parts with equal text are compiled once."""
    arguments: list[Argument]
    blocks: int
    shared: int
    """Bytes."""


class Position(NamedTuple):
    """A place in a domain, as one row-major index for each of some groups of its dimensions."""

    indices: Sequence[tuple[str, int]]
    """Each variable with its number of values, outermost first."""
    order: Sequence[int] | None = None
    """The domain's dimensions as the groups take them, if that is another order."""


Runs = Sequence[tuple[int, int]]


def ceiling(count: int, unit: int) -> int:
    return -(-count // unit)


def power_of_two(number: int) -> int:
    """The smallest that is no less."""
    return 1 << max(number - 1, 0).bit_length()


def cut(runs: Runs, count: int) -> tuple[Runs, Runs] | None:
    """A walk as an outer one and an inner one of `count` steps, if it divides there."""
    outer, inner = list(runs), list[tuple[int, int]]()
    while count > 1:
        size, step = outer.pop()
        if size > count and not size % count:
            outer.append((size // count, step * count))
            size = count
        if count % size:
            return None
        inner.insert(0, (size, step))
        count //= size
    return outer, inner


def writes_input(kernel: Kernel) -> bool:
    return any(node.home.role is Role.INPUT for node in kernel.having(Role.STORE))


def _reach(kernel: Kernel) -> Iterable[int]:
    for node in kernel.members:
        yield prod(node.domain)
        for each in (node, *(ref.node for ref in node.operands)):
            yield prod(each.home.shape)
        walks = [(ref.spec, ()) for ref in node.operands]
        if node.role in (Role.GATHER, Role.STORE):
            walks.append((node.operands[0].spec, node.attrs) if node.role is Role.GATHER else node.attrs[:2])
        for spec, picks in walks:
            yield spec.size
            steps = (*zip(spec.shape, spec.strides, strict=True), *picks)
            yield abs(spec.offset) + sum(size * abs(step) for size, step in steps)


class Body(Speller):
    def __init__(self, kernels: Sequence[Kernel], guarded: bool) -> None:
        """If it is `guarded`, it writes to no input once a check has failed."""
        super().__init__()
        narrow = max(size for kernel in kernels for size in _reach(kernel)) < NARROW
        self.count, self.offset = ("unsigned", "int") if narrow else ("word", "long long")
        """The C types of a position, and of a distance in memory."""
        self.shared = 0
        self._arguments: list[Argument] = []
        self._pointers: dict[tuple[Address, str], str] = {}
        self._head: list[str] = []
        self._guard = ["    if (state->failed) return;"] * (guarded and any(map(writes_input, kernels)))

    def part(self, blocks: int) -> Part:
        text = "\n".join([*self._head, *self._guard, *self.lines])
        return Part(text, self._arguments, blocks, self.shared)

    def take(self, argument: Argument, kind: str) -> str:
        """The name of a number, or of a pointer to `kind`."""
        name, word = f"a{len(self._arguments)}", f"arguments[{len(self._arguments)}]"
        self._arguments.append(argument)
        plain = isinstance(argument, int)
        self._head.append(
            f"    {kind} {name} = {word};" if plain else f"    {kind}* {name} = pointer<{kind}>({word});"
        )
        return name

    def pointer(self, node: Node, spec: Spec) -> str:
        key = Address(node.home, spec.offset * spec.dtype.itemsize), c_type(spec.dtype)
        if key not in self._pointers:
            self._pointers[key] = self.take(*key)
        return self._pointers[key]

    def share(self, kind: str, size: int) -> str:
        self.shared = max(self.shared, size)
        return f"(({kind}*)shared)"

    def along(self, index: str, runs: Runs) -> str:
        """How far a walk has come after `index` steps."""
        terms, inner = [], 1
        for i, (size, step) in reversed(list(enumerate(runs))):
            if step:
                digit = index + f" / {inner}u" * (inner > 1) + f" % {size}u" * (i > 0)
                terms.append(f"({self.offset})({digit})" + f" * {step}" * (step != 1))
            inner *= size
        return " + ".join(terms) or "0"

    def distance(self, spec: Spec, position: Position) -> str:
        if (order := position.order) is not None:
            shape, strides = (tuple(each[d] for d in order) for each in (spec.shape, spec.strides))
            spec = Spec(shape, spec.dtype, strides)
        runs: Runs = domains.runs(spec)
        terms, indices = [], list(position.indices)
        while len(indices) > 1:
            index, count = indices.pop()
            if (halves := cut(runs, count)) is None:
                outer, outer_count = indices.pop()
                indices.append((f"({outer} * {count}u + {index})", outer_count * count))
            else:
                runs = halves[0]
                terms.append(self.along(index, halves[1]))
        terms.append(self.along(indices[0][0], runs))
        return " + ".join(term for term in terms if term != "0") or "0"

    def _load(self, ref: Ref, position: Position, shift: str = "") -> Scalar:
        node, spec = ref
        if node.role is Role.CONSTANT:
            return self.constant(node.attrs[0], node.dtype)
        if node.role is Role.IOTA:
            return self.let(f"{spec.offset} + {self.distance(spec, position)}", spec.dtype)
        return self.let(f"{self.pointer(node, spec)}[{self.distance(spec, position)}{shift}]", spec.dtype)

    def _shift(self, indices: Iterable[Scalar], picks: Runs) -> str:
        # The kernels after a failed check still run, so an index is never trusted with memory.
        return "".join(
            f" + ((word){index} < {size}u ? ({self.offset}){index} : 0) * {stride}"
            for index, (size, stride) in zip(indices, picks, strict=True)
        )

    def compute(
        self, kernel: Kernel, position: Position, given: dict[Node, Scalar] | None = None
    ) -> tuple[dict[Node, Scalar], Callable[[], None]]:
        """Each member's value, which for a reduction is its operand's, and a function that writes the stores.

        Those come last, because one may overwrite what another member reads here.
        """
        values, loaded = dict(given or {}), dict[Ref, Scalar]()
        stores = []

        def operand(ref: Ref) -> Scalar:
            if ref.node in values:
                return values[ref.node]
            if ref not in loaded:
                loaded[ref] = self._load(ref, position)
            return loaded[ref]

        def store(node: Node, where: Spec, shift: str = "", add: bool = False) -> None:
            place = f"{self.pointer(node, where)}[{self.distance(where, position)}{shift}]"
            stores.append(f"add_to(&{place}, {values[node]});" if add else f"{place} = {values[node]};")

        for node in kernel.members:
            if node.role is Role.MAP:
                values[node] = node.op.spell(self, *map(operand, node.operands), *node.attrs)
            elif node.role is Role.GATHER:
                shift = self._shift(map(operand, node.operands[1:]), node.attrs)
                values[node] = self._load(node.operands[0], position, shift)
            elif node.role is not Role.MATMUL:
                values[node] = operand(node.operands[0])
            if node.role is Role.STORE:
                where, picks, add = node.attrs
                store(node, where, self._shift(map(operand, node.operands[1:]), picks), add)
            elif node in kernel.stored and node.role is not Role.REDUCE:
                store(node, dense(node.domain, node.dtype))

        def finish() -> None:
            for statement in stores:
                self.do(statement)

        return values, finish

    def run(self, kernel: Kernel, position: Position) -> dict[Node, Scalar]:
        values, finish = self.compute(kernel, position)
        finish()
        return values
