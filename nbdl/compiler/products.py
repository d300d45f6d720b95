"""Matrix products as graph nodes. Rows, depth and columns may each be several dimensions with any strides.

That is all that convolution needs: its left operand is a view of overlapping windows, and is never copied.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from nbdl.compiler.builder import Builder, divisor, stretched
from nbdl.compiler.graph import Node, Ref, Role
from nbdl.compiler.order import laid_in_order, loop_order, permuted
from nbdl.ops import elementwise, reduce
from nbdl.ops.spec import Shape, Spec, dense

PanelWidth = Callable[[Node], int]
"""The columns in a panel of a product's right operand, or 0 if its kernel always packs that itself."""

MANY_ROWS = 512
"""From here on, packing the right operand once beats packing it for each block of rows."""
LONG_DEPTH = 4096
SMALL_RESULT = 1 << 12
"""A result this small has too few tiles to share out, so a long depth is cut into parts instead."""


def contract(build: Builder, a: Ref, b: Ref, batch: int, depth: int, panel: PanelWidth, reused: bool) -> Ref:
    """(*batch, *rows, *depth) times (*batch, *depth, *columns). A `reused` right operand serves many."""
    shared, rows, columns = a.spec.shape[:batch], a.spec.shape[batch:-depth], b.spec.shape[batch + depth :]
    inner, out = a.spec.shape[-depth:], dense((*shared, *rows, *columns), a.spec.dtype)
    if not out.size or not a.spec.size:
        return build.constant(0, out.dtype, out.shape)
    if out.dtype.kind != "f" or 1 in (prod(rows), prod(inner), prod(columns)):
        a = build.reshape(a, (*a.spec.shape, *[1] * len(columns)))
        b = build.reshape(b, (*shared, *[1] * len(rows), *b.spec.shape[batch:]))
        return _sum_of_terms(build, a, b, tuple(range(batch + len(rows), batch + len(rows) + depth)), out)
    shared, rows, inner, columns = (
        tuple(n for n in part if n != 1) for part in (shared, rows, inner, columns)
    )
    a = build.reshape(build.in_memory(a), shared + rows + inner)
    b = build.reshape(build.in_memory(b), shared + inner + columns)
    batch, depth = len(shared), len(inner)

    width = panel(_node(a, b, batch, depth))
    repacked = width > 0 and (reused or prod(rows) >= MANY_ROWS)
    a, b = _depth_in_order(a, b, batch, depth, by_left=repacked or b.spec.strides[-1] == 1)
    if repacked and (b.spec.strides[-1] != 1 or prod(inner) < prod(rows) or reused):
        b = _in_panels(build, b, batch + depth, depth, width)
    if build.splits and prod(inner) >= LONG_DEPTH and out.size <= SMALL_RESULT:
        parts = divisor(a.spec.shape[-depth], min(16, prod(inner) // 1024))
        if parts > 1:
            return _in_parts(build, a, b, batch, depth, parts, out)
    return Ref(build.share(_node(a, b, batch, depth)), out)


def _node(a: Ref, b: Ref, batch: int, depth: int) -> Node:
    domain = (*a.spec.shape[:-depth], prod(b.spec.shape[batch + depth :]))
    return Node(Role.MATMUL, domain, a.spec.dtype, None, (a, b), (batch, depth), domain)


def _sum_of_terms(build: Builder, a: Ref, b: Ref, dims: Shape, out: Spec) -> Ref:
    """For products with nothing to reuse, such as a matrix with a vector, or a depthwise convolution."""
    terms = elementwise.mul.rule(a.spec, b.spec)
    small, large = sorted((a, b), key=lambda ref: ref.spec.size)
    order = loop_order([large], [d for d, size in enumerate(large.spec.shape) if size != 1])
    if order and small.spec.shape[order[-1]] > 1 and small.spec.strides[order[-1]] != 1:
        order = [d for d in range(len(terms.shape)) if d not in order] + order
        node, spec = build.arranged(permuted(small, order))
        small = Ref(
            node, Spec(small.spec.shape, spec.dtype, laid_in_order(small.spec.shape, order), spec.offset)
        )
    product = build.map(elementwise.mul, [stretched(ref, terms.shape) for ref in (large, small)], (), terms)
    return build.reduce(reduce.sum_, product, dims, out)


def _depth_in_order(a: Ref, b: Ref, batch: int, depth: int, by_left: bool) -> tuple[Ref, Ref]:
    """The terms of a sum may come in any order, so they come in the order of one operand's memory."""
    first = len(a.spec.shape) - depth
    strides = a.spec.strides[first:] if by_left else b.spec.strides[batch : batch + depth]
    order = sorted(range(depth), key=lambda d: -abs(strides[d]))

    def turned(ref: Ref, start: int) -> Ref:
        ref = reverse(ref, [start + d for d in range(depth) if strides[d] < 0])
        return permuted(
            ref, [*range(start), *(start + d for d in order), *range(start + depth, len(ref.spec.shape))]
        )

    return turned(a, first), turned(b, batch)


def reverse(ref: Ref, dims: list[int]) -> Ref:
    spec = ref.spec
    offset = spec.offset + sum((spec.shape[d] - 1) * spec.strides[d] for d in dims)
    strides = tuple(-step if d in dims else step for d, step in enumerate(spec.strides))
    return Ref(ref.node, Spec(spec.shape, spec.dtype, strides, offset))


def _in_panels(build: Builder, b: Ref, columns: int, depth: int, width: int) -> Ref:
    """A copy in which each panel of `width` columns lies by itself, or failing that a row-major one."""
    count = prod(b.spec.shape[columns:])
    if count % width or count == width:
        return build.arranged(b)
    split = build.reshape(b, (*b.spec.shape[:columns], count // width, width))
    order = [*range(columns - depth), columns, *range(columns - depth, columns), columns + 1]
    node, spec = build.arranged(permuted(split, order))
    return Ref(node, Spec(split.spec.shape, spec.dtype, laid_in_order(split.spec.shape, order), spec.offset))


def _in_parts(build: Builder, a: Ref, b: Ref, batch: int, depth: int, parts: int, out: Spec) -> Ref:
    def split(ref: Ref, at: int) -> Ref:
        shape = ref.spec.shape
        ref = build.reshape(ref, (*shape[:at], parts, shape[at] // parts, *shape[at + 1 :]))
        return permuted(ref, [at, *range(at), *range(at + 1, len(shape) + 1)])

    node = build.share(_node(split(a, len(a.spec.shape) - depth), split(b, batch), batch + 1, depth))
    return build.reduce(reduce.sum_, Ref(node, dense((parts, *out.shape), out.dtype)), (0,), out)
