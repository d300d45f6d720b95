"""Matrix products, with the rest of their kernel applied to each finished tile.

CuPy refuses to call cuBLAS while a stream is being captured. So a product in a graph is a kernel of ours,
which also reads a convolution's windows where they lie. Only large, plain ones are worth leaving a graph for.
"""

from __future__ import annotations

import functools
import itertools
from math import prod
from typing import NamedTuple

from nbdl.compiler import domains
from nbdl.compiler.cuda.body import (
    PROCESSORS,
    THREADS,
    Body,
    Counters,
    Part,
    Position,
    Runs,
    Scratch,
    ceiling,
    power_of_two,
)
from nbdl.compiler.cuda.spelling import c_type
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import VIRTUAL, Graph, Node, Ref, Role
from nbdl.ops import half
from nbdl.ops.spec import Spec, reshaped

LIBRARY_TERMS = 1 << 30
"""From this many multiplications on, a product takes far longer than the Python that calls cuBLAS."""

_LATENCY, _HANDOVER = 700, 2500
"""Rough cycles: for a tile's terms to arrive from memory, and for blocks to pass their totals to the last."""


class Sizes(NamedTuple):
    batch: int
    rows: int
    depth: int
    columns: int


class Tiling(NamedTuple):
    rows: int
    """Of one thread, as are the `columns`. A block has 16 times as many of each."""
    columns: int
    depth: int
    """Terms in shared memory at a time."""
    stretch: int
    """Terms for one block."""


def sizes_of(node: Node) -> Sizes:
    (batch, depth), left = node.attrs, node.operands[0].spec.shape
    return Sizes(prod(left[:batch]), prod(left[batch:-depth]), prod(left[-depth:]), node.domain[-1])


def panel_width(node: Node) -> int:
    """See `nbdl.compiler.products.PanelWidth`. A convolution's weights are copied into the windows' order."""
    return node.domain[-1] if node.attrs[1] > 1 else 0


def as_matrices(node: Node) -> tuple[Spec, Spec] | None:
    """The operands as cuBLAS takes them, if it should compute the product."""
    size, (left, right) = sizes_of(node), (ref.spec for ref in node.operands)
    if prod(size) < LIBRARY_TERMS or min(size[1:]) < 64:
        return None
    batch = left.shape[: node.attrs[0]]
    a, b = (
        reshaped(left, (*batch, size.rows, size.depth)),
        reshaped(right, (*batch, size.depth, size.columns)),
    )
    if a is None or b is None or min(a.strides + b.strides) < 0:
        return None
    # CuPy copies an operand that is not dense, and a copy of windows is many times the image.
    return None if any(each.size > each.extent for each in (a, b)) else (a, b)


def keep_narrow(graph: Graph) -> None:
    """Hand cuBLAS 16-bit factors as they are. Its tensor cores add their exact products in float32."""
    overwritten = {node.into for node in graph.nodes}

    def narrow(ref: Ref) -> Ref | None:
        if ref.node.op is not half.widen:
            return None
        ((source, whole),) = ref.node.operands
        if (
            not whole.is_dense
            or source.role in VIRTUAL
            or (source in overwritten and source.role is not Role.INPUT)
        ):
            return None
        return Ref(
            source, Spec(ref.spec.shape, whole.dtype, ref.spec.strides, ref.spec.offset + whole.offset)
        )

    for node in graph.nodes:
        if node.role is Role.MATMUL and as_matrices(node):
            a, b = map(narrow, node.operands)
            if a and b and a.spec.dtype == b.spec.dtype:
                node.operands = a, b
                for commit in graph.nodes:
                    if commit.into in (a.node, b.node):
                        commit.after.append(node)
    needed = {node for node, _ in graph.outputs}.union(*(node.needs for node in graph.nodes))
    graph.nodes = [node for node in graph.nodes if node.op is not half.widen or node in needed]


@functools.cache
def tiling(size: Sizes, itemsize: int) -> Tiling:
    """The quickest by a rough model, in which a processor takes a block's tiles one after the other."""
    options = []
    for rows, columns in itertools.product((1, 2, 4, 8), repeat=2):
        if rows * columns * itemsize > 128:  # the finished tile has to fit in shared memory
            continue
        depth = min(max(16, power_of_two(size.depth)), max(16, 1024 // itemsize // (rows + columns)), 64)
        depth = power_of_two(depth + 1) // 2
        tiles = size.batch * ceiling(size.rows, 16 * rows) * ceiling(size.columns, 16 * columns)
        # The products, or the reads of shared memory that feed them; and the loads that fill that.
        work = depth * (max(2 * rows * columns, 12 + 2 * (rows + columns)) + rows + columns)
        for wanted in (1, 2, 4, 8, 16, 32, 64, 128):
            steps = ceiling(size.depth, depth * wanted)
            parts = ceiling(size.depth, depth * steps)
            if parts > 1 and tiles * parts > 8 * PROCESSORS:
                break
            rounds = ceiling(tiles * parts, PROCESSORS)
            cycles = steps * max(rounds * work, _LATENCY + work // 2) + (rounds * 30 + 100) * rows * columns
            cycles += (_HANDOVER + 40 * parts * rows * columns) * (parts > 1)
            options.append((cycles, Tiling(rows, columns, depth, depth * steps)))
    return min(options)[1]


def _walks(spec: Spec, *ends: int) -> list[Runs]:
    return [
        domains.runs(Spec(spec.shape[start:end], spec.dtype, spec.strides[start:end]))
        for start, end in itertools.pairwise((0, *ends, len(spec.shape)))
    ]


def _lies_along(depth: Runs, lines: Runs) -> bool:
    return 0 < abs(depth[-1][1]) < (abs(lines[-1][1]) or 1 << 62)


def product(kernel: Kernel, guarded: bool) -> Part:
    (node,) = kernel.having(Role.MATMUL)
    b, kind, size = Body([kernel], guarded), c_type(node.dtype), sizes_of(node)
    (left, right), (batch, depth) = node.operands, node.attrs
    tile = tiling(size, node.dtype.itemsize)
    height, width = 16 * tile.rows, 16 * tile.columns
    down, across = ceiling(size.rows, height), ceiling(size.columns, width)
    tiles, parts = size.batch * down * across, ceiling(size.depth, tile.stretch)
    elements = max(tile.depth * (height + width + 8), height * width)
    shared = b.share(kind, elements * node.dtype.itemsize)

    b.do(f"unsigned tile = block % {tiles}u, part = {f'block / {tiles}u' if parts > 1 else 0};")
    b.do(f"[[maybe_unused]] {b.count} matrix = tile / {down * across}u;")
    b.do(f"{b.count} top = ({b.count})(tile / {across}u % {down}u) * {height};")
    b.do(f"{b.count} left = ({b.count})(tile % {across}u) * {width};")
    b.do(f"{b.count} first = ({b.count})part * {tile.stretch}u;")
    b.do(
        f"{b.count} end = first + {tile.stretch}u < {size.depth}u ? first + {tile.stretch}u : {size.depth}u;"
    )

    def offsets(runs: Runs) -> str:
        return f"[]({b.count} i) -> {b.offset} {{ return {b.along('i', runs)}; }}"

    left_batch, rows, left_depth = _walks(left.spec, batch, len(left.spec.shape) - depth)
    right_batch, right_depth, columns = _walks(right.spec, batch, batch + depth)
    for name, ref, own, start, count, matrices, lines, terms in (
        ("a", left, tile.rows, "top", size.rows, left_batch, rows, left_depth),
        ("b", right, tile.columns, "left", size.columns, right_batch, columns, right_depth),
    ):
        shape = f"{own}, {tile.depth}, {str(_lies_along(terms, lines)).lower()}"
        data = f"{b.pointer(*ref)} + ({b.along('matrix', matrices)})"
        panel = f"Panel<{kind}, {b.count}, {b.offset}, {shape}>"
        b.do(f"{panel} {name}({data}, {start}, {count}u, {offsets(lines)});")
    b.do(f"{kind} totals[{tile.rows}][{tile.columns}] = {{}};")
    operands = f"a, {offsets(left_depth)}, b, {offsets(right_depth)}"
    b.do(f"multiply<{tile.depth}>(totals, {shared}, first, end, {operands});")
    if parts > 1:
        scratch = b.take(Scratch(tiles * parts * height * width * node.dtype.itemsize), kind)
        counters = b.take(Counters(tiles), "unsigned")
        own_scratch = f"{scratch} + tile * {parts * height * width}u"
        b.do(f"if (!gather(totals, {own_scratch}, {counters} + tile, part, {parts})) return;")
    b.do(f"lay_out<decltype(a), decltype(b)>(totals, {shared});")
    _finish(b, kernel, node, size, tile, shared)
    return b.part(tiles * parts)


def _finish(b: Body, kernel: Kernel, node: Node, size: Sizes, tile: Tiling, shared: str) -> None:
    """A thread keeps to one column. If there are loads to wait for, it starts those of four rows together."""
    width = 16 * tile.columns
    step, count = THREADS // width, tile.rows * tile.columns
    loads = any(ref.node.role is not Role.CONSTANT for ref in kernel.reads() if ref not in node.operands)
    abreast = min(count, 4) if loads else 1
    b.do(f"{b.count} column = left + threadIdx.x % {width};")
    b.do(f"if (column >= {size.columns}u) return;")

    def at(rows: list[str]) -> None:
        finishes = []
        for row in [b.define(b.count, row) for row in rows]:
            total = b.let(f"{shared}[({row} - top) * {width} + threadIdx.x % {width}]", node.dtype)
            position = Position([("matrix", size.batch), (row, size.rows), ("column", size.columns)])
            finishes.append(b.compute(kernel, position, {node: total})[1])
        for finish in finishes:
            finish()

    b.do(f"{b.count} row = top + threadIdx.x / {width}, bottom = top + {16 * tile.rows};")
    b.do(f"if (bottom > {size.rows}u) bottom = {size.rows}u;")
    b.do("#pragma unroll 1")
    with b.block(f"for (; row + {step * (abreast - 1)} < bottom; row += {step * abreast})"):
        at([f"row + {step * i}" for i in range(abreast)])
    if abreast > 1 and size.rows % (step * abreast):
        b.do("#pragma unroll 1")
        with b.block(f"for (; row < bottom; row += {step})"):
            at(["row"])
