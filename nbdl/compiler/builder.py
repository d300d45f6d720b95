"""Making graph nodes, simplified as they come: constants fold, equal nodes are shared, empty ones vanish."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.compiler.graph import VIRTUAL, Node, Ref, Role, Unsupported
from nbdl.compiler.order import laid_in_order, loop_order, permuted
from nbdl.ops import Op, elementwise, move, reduce, views
from nbdl.ops.spec import Shape, Spec, dense, expanded
from nbdl.ops.windows import Widths, inside

SPLIT_SIZE = 1 << 16
"""A reduction of this many elements down its outermost dimension is done in parts, which threads share."""


def stretched(ref: Ref, shape: Shape) -> Ref:
    return ref if ref.spec.shape == shape else Ref(ref.node, expanded(ref.spec, shape))


def _looped(shape: Shape) -> list[int]:
    return [d for d, size in enumerate(shape) if size != 1]


def divisor(number: int, most: int) -> int:
    """The largest that is no more than `most`."""
    return next((n for n in range(min(number, most), 1, -1) if number % n == 0), 1)


class Builder:
    """Every method returns a reference of the shape that the eager op would give, in any layout."""

    def __init__(self, splits: bool = True) -> None:
        self.splits = splits
        """Whether a long sum is cut into parts. A back end that shares one out by itself needs none."""
        self.nodes: list[Node] = []
        self.origin: Any = None
        """Given to each new node."""
        self._shared: dict[Any, Any] = {}

    def add(self, node: Node) -> Node:
        node.origin = self.origin
        self.nodes.append(node)
        return node

    def share(self, node: Node) -> Node:
        key = (node.role, node.op, node.shape, node.dtype, node.operands, node.attrs)
        if node.role is Role.CONSTANT:
            key = (*key[:-1], repr(node.attrs))  # type: ignore[assignment]  # 0.0 == -0.0
        if key not in self._shared:
            self._shared[key] = self.add(node)
        return self._shared[key]

    def constant(self, number: Any, dtype: np.dtype, shape: Shape = ()) -> Ref:
        value = local.context.quietly(np.array(number).astype, dtype).item()
        return stretched(self.share(Node(Role.CONSTANT, (), dtype, attrs=(value,))).whole, shape)

    def iota(self, count: int, dtype: np.dtype) -> Ref:
        return self.share(Node(Role.IOTA, (count,), dtype)).whole

    def input(self, position: int, spec: Spec) -> Ref:
        return Ref(self.add(Node(Role.INPUT, spec.shape, spec.dtype, attrs=(position,))), spec)

    def empty(self, shape: Shape, dtype: np.dtype) -> Node:
        return self.add(Node(Role.EMPTY, shape, dtype))

    def fresh(self, ref: Ref) -> Ref:
        """A row-major copy that no other value shares."""
        whole, dims = dense(ref.spec.shape, ref.spec.dtype), _looped(ref.spec.shape)
        if self._store_order(ref, whole) != dims:
            return Ref(self.store(self.empty(whole.shape, whole.dtype), whole, ref), whole)
        source = permuted(ref, dims)
        domain = source.spec.shape
        return Ref(
            self.add(Node(Role.MAP, domain, whole.dtype, elementwise.copy, (source,), (), domain)), whole
        )

    def arranged(self, ref: Ref) -> Ref:
        """The same values, row-major in memory."""
        if ref.spec.is_dense and ref.node.role not in VIRTUAL:
            return ref
        if ref not in self._shared:
            self._shared[ref] = self.fresh(ref)
        return self._shared[ref]

    def in_memory(self, ref: Ref) -> Ref:
        return self.arranged(ref) if ref.node.role in VIRTUAL else ref

    def view(self, ref: Ref, chain: views.Chain) -> Ref:
        for link in chain:
            spec = views.locate(ref.spec, (link,))
            if spec is None:
                ref = self.arranged(ref)
                spec = dense(link[1][0], ref.spec.dtype)
            ref = Ref(ref.node, spec)
        return ref

    def reshape(self, ref: Ref, shape: Shape) -> Ref:
        return self.view(ref, ((views.reshape, (shape,)),))

    def map(self, op: Op, refs: Sequence[Ref], attrs: tuple[Any, ...], out: Spec) -> Ref:
        if op is elementwise.copy or (op is elementwise.cast and refs[0].spec.dtype == out.dtype):
            return refs[0]
        if op is not elementwise.check and all(ref.node.role is Role.CONSTANT for ref in refs):
            values = [np.array(ref.node.attrs[0], ref.node.dtype) for ref in refs]
            return self.constant(local.context.quietly(op.kernel, *values, *attrs), out.dtype, out.shape)
        # Along a dimension where every operand repeats, the result does too, and is computed once.
        refs = [stretched(ref, out.shape) for ref in refs]
        order = loop_order(refs, [d for d in _looped(out.shape) if any(ref.spec.strides[d] for ref in refs)])
        operands = tuple(permuted(ref, order) for ref in refs)
        domain = operands[0].spec.shape
        node = self.share(Node(Role.MAP, domain, out.dtype, op, operands, attrs, domain))
        return Ref(node, Spec(out.shape, out.dtype, laid_in_order(out.shape, order)))

    def reduce(self, op: Op, ref: Ref, dims: Shape, out: Spec) -> Ref:
        shape, dtype = ref.spec.shape, out.dtype
        if not ref.spec.size:
            return self.constant(reduce.identity(op, dtype), dtype, out.shape)
        order = loop_order([ref], _looped(shape))
        if not any(d in dims for d in order):
            return self.reshape(ref, out.shape)
        node = self._reduction(op, permuted(ref, order), tuple(i for i, d in enumerate(order) if d in dims))
        kept = Spec(
            reduce.kept_shape(shape, dims), dtype, laid_in_order(shape, [d for d in order if d not in dims])
        )
        return self.reshape(Ref(node, kept), out.shape)

    def _reduction(self, op: Op, operand: Ref, going: Shape) -> Node:
        domain, dtype, parts = operand.spec.shape, operand.spec.dtype, 1
        left = tuple(size for d, size in enumerate(domain) if d not in going)
        # Long rows that stay between the reduced dimensions can be shared out as they are.
        long = self.splits and going[0] == 0 and prod(domain) >= SPLIT_SIZE
        if long and (not left or len(domain) - 1 not in going):
            parts = divisor(domain[0], min(64, prod(domain) // max(32 * prod(left), 8192)))
        if parts == 1:
            return self.share(Node(Role.REDUCE, left, dtype, op, (operand,), (going, 1), domain))
        partial = self.share(Node(Role.REDUCE, (parts, *left), dtype, op, (operand,), (going, parts), domain))
        return self.share(Node(Role.REDUCE, left, dtype, op, (partial.whole,), ((0,), 1), partial.shape))

    def foreign(self, op: Op, refs: Sequence[Ref], attrs: tuple[Any, ...], out: Spec) -> Ref:
        return self.share(
            Node(Role.FOREIGN, out.shape, out.dtype, op, tuple(map(self.in_memory, refs)), attrs)
        ).whole

    # ---- indices and stores

    def _indexed(self, array: Spec, indices: Sequence[Ref]) -> tuple[Spec, list[Ref], tuple[Any, ...]]:
        """The array and the indices over the shape of `array[indices]`, and what each index picks from."""
        count = len(indices)
        shape = move.indexed_shape(array.shape, [ref.spec for ref in indices])
        trailing = Spec(array.shape[count:], array.dtype, array.strides[count:], array.offset)
        ones = (1,) * len(trailing.shape)
        return (
            expanded(trailing, shape),
            [stretched(self.reshape(ref, ref.spec.shape + ones), shape) for ref in indices],
            tuple(zip(array.shape[:count], array.strides[:count], strict=True)),
        )

    def gather(self, source: Ref, indices: Sequence[Ref], out: Spec) -> Ref:
        if not source.spec.size:  # the indices' check fails first
            return self.constant(0, out.dtype, out.shape)
        source = self.in_memory(source)
        spec, spread, picks = self._indexed(source.spec, indices)
        operands = tuple(permuted(ref, _looped(out.shape)) for ref in (Ref(source.node, spec), *spread))
        domain = operands[0].spec.shape
        return Ref(self.share(Node(Role.GATHER, domain, out.dtype, None, operands, picks, domain)), out)

    def _store_order(self, value: Ref, where: Spec) -> list[int]:
        """The value's own order, so that the loop that computes it stores it too, unless that scatters."""
        dims = _looped(where.shape)
        own = loop_order([value], dims)
        if own and where.strides[own[-1]] == 1 and permuted(value, own).is_whole:
            return own
        return sorted(dims, key=lambda d: -abs(where.strides[d]))

    def store(
        self,
        into: Node,
        where: Spec,
        value: Ref,
        indices: Sequence[Ref] = (),
        picks: Any = (),
        add: bool = False,
    ) -> Node:
        """Write to the memory of `into`, whose old value nothing may read afterwards."""
        if not where.size:
            return into
        value = stretched(value, where.shape)
        order = _looped(where.shape) if indices else self._store_order(value, where)
        *operands, place = (
            permuted(ref, order) for ref in (value, *indices, Ref(Node(Role.EMPTY, (), into.dtype), where))
        )
        attrs = (place.spec, picks, add)
        return self.add(
            Node(Role.STORE, into.shape, into.dtype, None, tuple(operands), attrs, place.spec.shape, into)
        )

    def update(self, base: Ref, value: Ref, chain: views.Chain) -> Ref:
        whole = dense(base.spec.shape, base.spec.dtype)
        where = views.locate(whole, chain)
        if where is None:
            raise Unsupported("it writes to a reshaped part of a tensor that is not contiguous")
        if where.size == whole.size and where.is_dense:
            return self.reshape(stretched(value, where.shape), whole.shape)
        return Ref(self.store(self.fresh(base).node, where, value), whole)

    def pad(self, ref: Ref, value: Ref, widths: Widths, out: Spec) -> Ref:
        key = (ref, value, widths)
        if key not in self._shared:
            cut = inside(ref.spec.shape, widths)
            self._shared[key] = self.update(stretched(value, out.shape), ref, ((views.slice_, (cut,)),))
        return self._shared[key]

    def scatter(self, base: Ref, values: Ref, indices: Sequence[Ref], add: bool) -> Ref:
        whole = dense(base.spec.shape, base.spec.dtype)
        where, spread, picks = self._indexed(whole, indices)
        return Ref(self.store(self.fresh(base).node, where, values, spread, picks, add), whole)

    def cat(self, parts: Sequence[Ref], dim: int, out: Spec) -> Ref:
        largest = max(parts, key=lambda part: part.spec.size)
        dims = _looped(out.shape)
        # A new dimension, as in a stack, has no place in the parts' memory.
        order = loop_order([largest], dims) if largest.spec.shape[dim] > 1 else dims
        out = Spec(out.shape, out.dtype, laid_in_order(out.shape, order))
        node, start = self.empty(out.shape, out.dtype), 0
        for part in parts:
            node = self.store(
                node, out._replace(shape=part.spec.shape, offset=start * out.strides[dim]), part
            )
            start += part.spec.shape[dim]
        return Ref(node, out)
