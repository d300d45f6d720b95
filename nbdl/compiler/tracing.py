"""From a tape to a graph: composites are opened, and views and writes become plain values.

Each block of memory is a cell that holds the graph's current value for it. A write gives the cell a new
value, and a view reads its cell afresh on every use. The inputs that changed are stored back at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nbdl.compiler import loop, passes, products
from nbdl.compiler.builder import Builder
from nbdl.compiler.graph import Graph, Node, Origin, Ref, Result, Unsupported
from nbdl.compiler.overlap import may_overlap_itself
from nbdl.compiler.tape import Step
from nbdl.ops import Backend, Kind, Op, library, move, views, windows
from nbdl.ops.spec import Shape, Spec, dense
from nbdl.ops.table import Formula


class _Cell:
    __slots__ = ("ref", "written")

    def __init__(self, ref: Ref) -> None:
        self.ref, self.written = ref, False


class _Value:
    """What formulas see in place of an array."""

    __slots__ = ("cell", "chain", "dtype", "shape")

    def __init__(self, cell: _Cell, chain: views.Chain, shape: Shape) -> None:
        self.cell, self.chain, self.shape, self.dtype = cell, chain, shape, cell.ref.spec.dtype


def _new(ref: Ref) -> _Value:
    return _Value(_Cell(ref), (), ref.spec.shape)


def _check_distinct(written: Spec | None) -> None:
    if written is not None and may_overlap_itself(written):
        raise Unsupported("it writes to a tensor whose elements may overlap each other in memory")


class _Tracer(Backend):
    def __init__(self, panel: products.PanelWidth, splits: bool) -> None:
        self.build, self._panel = Builder(splits), panel
        self.forward: dict[Any, list[tuple[int, list[_Value]]]] = defaultdict(list)
        """By op, attributes and shapes: places on the tape, each with its operands and results."""
        self._constants: set[Node] = set()
        """In the body of a loop: the inputs that are the same for every step."""

    def read(self, value: _Value) -> Ref:
        return self.build.view(value.cell.ref, value.chain)

    def constant(self, number: Any, dtype: Any) -> _Value:
        return _new(self.build.constant(number, dtype))

    def gradients(self, form: Any, g: _Value, saved: Sequence[_Value], targets: Sequence[int | None]) -> Any:
        """Its nodes are put down to the forward op: the last one left that fits what was saved."""
        outer: Any = self.build.origin
        step, earlier = outer.step, self.forward[form.op, form.attrs, tuple(x.shape for x in form.operands)]
        for i in reversed(range(len(earlier))):
            if all(earlier[i][1][pick] is x for pick, x in zip(form.recipe.picks, saved, strict=True)):
                step = earlier.pop(i)[0]
                break
        self.build.origin = Origin(step, f"{form.op.name} backward")
        parts = super().gradients(form, g, saved, targets)
        self.build.origin = outer
        return parts

    def arrange(self, x: _Value) -> _Value:
        return _new(self.build.arranged(self.read(x)))

    def reverse(self, x: _Value, dims: Sequence[int]) -> _Value:
        return _new(products.reverse(self.read(x), list(dims)))

    def contract(self, a: _Value, b: _Value, batch: int, depth: int) -> _Value:
        return _new(self._contract(self.read(a), self.read(b), batch, depth))

    def _contract(self, a: Ref, b: Ref, batch: int, depth: int) -> Ref:
        return products.contract(self.build, a, b, batch, depth, self._panel, b.node in self._constants)

    def scan(
        self,
        cell: Formula,
        first: _Value,
        sequences: Sequence[_Value],
        constants: Sequence[_Value],
        backwards: bool,
    ) -> _Value:
        if sequences[0].shape[0] == 1:  # a cell, which the user's own loop repeats
            return super().scan(cell, first, sequences, constants, backwards)

        def body(specs: list[Spec]) -> tuple[Builder, list[Ref]]:
            inner = _Tracer(self._panel, self.build.splits)
            inner.build.origin = self.build.origin
            given = [inner.build.input(i, spec) for i, spec in enumerate(specs)]
            inner._constants = {ref.node for ref in given[1 + len(sequences) :]}
            return inner.build, [inner.read(part) for part in cell(inner, *map(_new, given))]

        varying, fixed = ([self.read(value) for value in values] for values in (sequences, constants))
        return _new(loop.scan(self.build, body, self.read(first), varying, fixed, backwards))

    def call(self, op: Op, inputs: Sequence[_Value], attrs: tuple[Any, ...]) -> Any:
        if op.is_view:
            (value,) = inputs
            shape = op.rule(Spec(value.shape, value.dtype, (0,) * len(value.shape)), *attrs).shape
            return _Value(value.cell, (*value.chain, (op, attrs)), shape)
        if op.body is not None:
            result = op.body(self, *inputs, *attrs)
            return (
                _new(self.read(result))
                if isinstance(result, _Value)
                else [_new(self.read(v)) for v in result]
            )
        if op is move.write:
            target, source = inputs
            if 0 not in target.shape:
                _check_distinct(views.locate(dense(target.cell.ref.spec.shape, target.dtype), target.chain))
                target.cell.written = True
                target.cell.ref = self.build.update(target.cell.ref, self.read(source), target.chain)
            return []
        return _new(self._primitive(op, [self.read(value) for value in inputs], attrs))

    def _primitive(self, op: Op, refs: list[Ref], attrs: tuple[Any, ...]) -> Ref:
        build, out = self.build, op.rule(*(ref.spec for ref in refs), *attrs)
        if not out.size:
            return build.constant(0, out.dtype, out.shape)
        if op.kind is Kind.ELEMENTWISE:
            return build.map(op, refs, attrs, out)
        if op.kind is Kind.REDUCE:
            return build.reduce(op, refs[0], attrs[0], out)
        if op is library.matmul:
            return self._contract(refs[0], refs[1], len(out.shape) - 2, 1)
        if op is move.arange:
            return build.iota(*attrs)
        if op is move.index:
            return build.gather(refs[0], refs[1:], out)
        if op is move.index_put:
            return build.scatter(refs[0], refs[1], refs[2:], *attrs)
        if op is move.update:
            return build.update(refs[0], refs[1], *attrs)
        if op is windows.pad:
            return build.pad(refs[0], refs[1], attrs[0], out)
        if op is move.cat:
            return build.cat(refs, attrs[0], out)
        return build.foreign(op, refs, attrs, out)


def trace(
    steps: Sequence[Step],
    specs: list[Spec],
    wanted: Sequence[int],
    panel: products.PanelWidth,
    splits: bool = True,
) -> Graph:
    """The graph that computes the slots `wanted`, and makes the tape's writes to its inputs."""
    tracer = _Tracer(panel, splits)
    build = tracer.build
    given = [build.input(i, spec) for i, spec in enumerate(specs)]
    inputs = [_new(ref) for ref in given]
    slots: list[_Value] = []
    last_uses: dict[_Cell, int] = {}
    first_writes: dict[_Cell, int] = {}
    for position, step in enumerate(steps):
        build.origin = Origin(position, step.op.name)
        operands = [inputs[~i] if i < 0 else slots[i] for i in step.operands]
        made = tracer.call(step.op, operands, step.attrs)
        slots += (made := [made] if isinstance(made, _Value) else made)
        for operand in operands:
            last_uses[operand.cell] = position
            if operand.cell.written:
                first_writes.setdefault(operand.cell, position)
        if step.op.grads:
            tracer.forward[step.op, step.attrs, tuple(x.shape for x in operands)].append(
                (position, operands + made)
            )

    arrays = {value.cell: ~i for i, value in enumerate(inputs)}
    outputs: dict[Node, Shape] = {}
    for cell in (slots[slot].cell for slot in wanted):
        if cell not in arrays:
            # Two tensors may hold one value, but each needs memory of its own.
            build.origin = cell.ref.node.origin or build.origin
            ref = cell.ref if cell.ref.is_whole and cell.ref.node not in outputs else build.fresh(cell.ref)
            arrays[cell] = len(outputs)
            outputs[ref.node] = ref.spec.shape
    results = [Result(arrays[slots[slot].cell], slots[slot].chain) for slot in wanted]

    # An input that is written and then put back needs no store, but must not overlap another either.
    written = {i: first_writes[value.cell] for i, value in enumerate(inputs) if value.cell.written}
    for i in written:
        _check_distinct(specs[i])
    changed = [i for i in written if inputs[i].cell.ref != given[i]]
    changing = {given[i].node for i in changed}
    # A value that still lies in a changing input is copied out first, as when two inputs are swapped.
    finals = [
        build.fresh(ref) if ref.node in changing else ref for ref in (inputs[i].cell.ref for i in changed)
    ]
    commits = []
    for i, final in zip(changed, finals, strict=True):
        build.origin = final.node.origin or build.origin
        commits.append(build.store(*given[i], final))
    uses = [last_uses[value.cell] for value in inputs]
    graph = Graph(build.nodes, specs, list(outputs.items()), results, written, uses)
    passes.simplify(graph, commits)
    return graph
