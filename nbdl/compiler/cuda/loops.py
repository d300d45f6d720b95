"""Parts for elementwise kernels, for reductions, and for several kernels that keep to the same rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from nbdl.compiler.cuda.body import (
    PROCESSORS,
    THREADS,
    WARP,
    Body,
    Counters,
    Part,
    Position,
    Scratch,
    ceiling,
    power_of_two,
)
from nbdl.compiler.cuda.spelling import Scalar, c_type
from nbdl.compiler.fusion import Kernel
from nbdl.compiler.graph import Node, Role
from nbdl.ops import reduce
from nbdl.ops.spec import FLOAT32, FLOAT64

ABREAST = 4
"""Elements for each thread of a large kernel. With one, too few loads are under way to keep memory busy."""
LARGE = 1 << 19
MOST_PARTS = 256
_SHARED_AT_ONCE = 8
"""Totals. Each takes 2 KB of a block's 48."""

Totals = dict[Node, Scalar]


def elementwise(kernel: Kernel, guarded: bool) -> Part:
    """The size is an argument, so one text serves every parameter of an optimizer."""
    b, size = Body([kernel], guarded), prod(kernel.domain)
    end, each = b.take(size, b.count), ABREAST if size >= LARGE else 1
    first = b.define(b.count, f"({b.count})block * {THREADS * each} + threadIdx.x")
    if each == 1:
        with b.block(f"if ({first} < {end})"):
            b.run(kernel, Position([(first, size)]))
        return b.part(ceiling(size, THREADS))
    with b.block(f"if ({first} + {THREADS * (each - 1)} < {end})"):
        places = [b.define(b.count, f"{first} + {THREADS * i}") for i in range(each)]
        for _, finish in [b.compute(kernel, Position([(place, size)])) for place in places]:
            finish()
    b.do("else")
    b.do("#pragma unroll 1")
    with b.block(f"for ({b.count} i = {first}; i < {end}; i += {THREADS})"):
        b.run(kernel, Position([("i", size)]))
    return b.part(ceiling(size, THREADS * each))


def in_order(kernel: Kernel, guarded: bool) -> Part:
    """An indexed store with no atomics. Each thread has places of its own, and takes the indices in turn."""
    b, domain = Body([kernel], guarded), kernel.domain
    (store,) = (node for node in kernel.having(Role.STORE) if node.attrs[1])
    own = [d for d, step in enumerate(store.attrs[0].strides) if step]
    turns = [d for d in range(len(domain)) if d not in own]
    width, length = (prod(domain[d] for d in dims) for dims in (own, turns))
    place = b.define(b.count, f"({b.count})block * {THREADS} + threadIdx.x")
    with b.block(f"if ({place} < {width}u) for ({b.count} i = 0; i < {length}u; i++)"):
        b.run(kernel, Position([("i", length), (place, width)], turns + own))
    return b.part(ceiling(width, THREADS))


# ---- reductions


def _start(b: Body, kernel: Kernel, terms: int) -> Totals:
    """`terms` is how many one thread adds in a row."""
    totals = {}
    for node in kernel.having(Role.REDUCE):
        long = node.op is reduce.sum_ and node.dtype == FLOAT32 and terms > reduce.LONG_SUM
        dtype = FLOAT64 if long else node.dtype
        totals[node] = b.let(str(b.constant(reduce.identity(node.op, dtype), dtype)), dtype)
    return totals


def _include(b: Body, totals: Totals, values: Totals) -> None:
    for node, total in totals.items():
        b.do(f"{total} = {node.op.spell(b, total, b.cast(values[node], total.dtype))};")


def _across(b: Body, totals: Totals, lanes: int, apart: int, leads: str) -> None:
    """Combine the totals of `lanes` threads that lie `apart` from each other, in the one that `leads`.

    Every thread of the block has to come here.
    """
    span, step = lanes * apart, apart
    while step < min(span, WARP):
        shuffled = {node: x.of(f"__shfl_xor_sync(0xffffffffu, {x}, {step})") for node, x in totals.items()}
        _include(b, totals, shuffled)
        step *= 2
    nodes = list(totals) if step < span else []
    for first in range(0, len(nodes), _SHARED_AT_ONCE):
        some, slots = {node: totals[node] for node in nodes[first : first + _SHARED_AT_ONCE]}, {}
        for i, (node, total) in enumerate(some.items()):
            shared = b.share(c_type(total.dtype), 8 * THREADS * (i + 1))
            slots[node] = f"({shared} + {8 * THREADS * i // total.dtype.itemsize})"
            b.do(f"{slots[node]}[threadIdx.x] = {total};")
        b.do("__syncthreads();")
        with b.block(f"if ({leads}) for (unsigned i = {step}; i < {span}; i += {step})"):
            _include(b, some, {node: x.of(f"{slots[node]}[threadIdx.x + i]") for node, x in some.items()})
        b.do("__syncthreads();")


def _store(b: Body, kernel: Kernel, totals: Totals, condition: str, place: str) -> None:
    for node, total in totals.items():
        if node in kernel.stored:
            b.do(f"if ({condition}) {b.pointer(node, node.whole.spec)}[{place}] = {total};")


def _lanes_along(length: int) -> int:
    """The threads for one row in memory."""
    return min(THREADS, max(power_of_two(ceiling(length, ABREAST)), min(WARP, power_of_two(length))))


def _sweep(
    b: Body,
    kernel: Kernel,
    totals: Totals,
    span: tuple[str, str, int],
    length: int,
    at: Callable[[str], Position],
) -> None:
    """From the span's first index up to its end, by its step. With the other lanes that is `length` or fewer.

    The compiler would not move a load above a store, so several steps' loads are written first.
    """
    first, end, step = span
    stores = kernel.having(Role.STORE) or any(node.role is not Role.REDUCE for node in kernel.stored)
    abreast = min(ABREAST, length // step) if stores else 1
    b.do(f"{b.count} i = {first};")
    if abreast > 1:
        b.do("#pragma unroll 1")
        with b.block(f"for (; i + {step * (abreast - 1)} < {end}; i += {step * abreast})"):
            places = [b.define(b.count, f"i + {step * k}") for k in range(abreast)]
            for values, finish in [b.compute(kernel, at(place)) for place in places]:
                _include(b, totals, values)
                finish()
    if abreast <= 1 or end != f"{length}u" or length % (step * abreast):
        b.do(f"#pragma unroll {1 if stores else ABREAST}")
        with b.block(f"for (; i < {end}; i += {step})"):
            _include(b, totals, b.run(kernel, at("i")))


def reduction(kernel: Kernel, guarded: bool) -> Part:
    """Neighbouring threads read neighbours in memory, whether those go to one total or to several.

    With few totals, several blocks share each. The last of them to finish combines their results.
    """
    b, domain = Body([kernel], guarded), kernel.domain
    going = kernel.having(Role.REDUCE)[0].attrs[0]
    staying = [d for d in range(len(domain)) if d not in going]
    results, length = (prod(domain[d] for d in dims) for dims in (staying, going))
    if len(domain) - 1 in going:
        lanes, apart = _lanes_along(length), 1
        lane, own = f"threadIdx.x % {lanes}", f"threadIdx.x / {lanes}"
    else:
        wanted = min(ceiling(length, ABREAST), ceiling(8 * PROCESSORS * THREADS, results))
        apart = max(min(WARP, power_of_two(results)), THREADS // power_of_two(wanted))
        lanes = THREADS // apart
        lane, own = f"threadIdx.x / {apart}", f"threadIdx.x % {apart}"
    tiles = ceiling(results, THREADS // lanes)
    parts = min(ceiling(4 * PROCESSORS, tiles), length // (lanes * ABREAST), MOST_PARTS)
    stretch = lanes * ceiling(length, lanes * (parts if parts > 4 else 1))
    parts = ceiling(length, stretch)

    lane = b.define("unsigned", lane)
    place = b.define(b.count, f"({b.count})(block % {tiles}u) * {THREADS // lanes} + {own}")
    first = b.define(b.count, f"({b.count})(block / {tiles}u) * {stretch}u" if parts > 1 else "0")
    end = b.define(b.count, f"{first} + {stretch}u < {length}u ? {first} + {stretch}u : {length}u")
    inside, leads = f"{place} < {results}u", f"{lane} == 0 && {place} < {results}u"
    totals = _start(b, kernel, stretch // lanes)
    with b.block(f"if ({inside})"):
        span, order = (f"{first} + {lane}", end, lanes), [*staying, *going]
        _sweep(b, kernel, totals, span, stretch, lambda i: Position([(place, results), (i, length)], order))
    _across(b, totals, lanes, apart, leads)
    if parts > 1:
        kept = {
            node: b.take(Scratch(parts * results * total.dtype.itemsize), c_type(total.dtype))
            for node, total in totals.items()
        }
        for node, total in totals.items():
            b.do(f"if ({leads}) {kept[node]}[block / {tiles}u * {results}u + {place}] = {total};")
        counters = b.take(Counters(tiles), "unsigned")
        b.do(f"if (!last_to_arrive({counters} + block % {tiles}u, {parts})) return;")
        totals = _start(b, kernel, stretch // lanes)
        b.do(f"#pragma unroll {ABREAST}")
        with b.block(f"for (unsigned i = {lane}; {inside} && i < {parts}; i += {lanes})"):
            theirs = {
                node: x.of(f"((volatile {c_type(x.dtype)}*){kept[node]})[i * {results}u + {place}]")
                for node, x in totals.items()
            }
            _include(b, totals, theirs)
        _across(b, totals, lanes, apart, leads)
    _store(b, kernel, totals, leads, place)
    return b.part(tiles * parts)


def by_rows(kernels: Sequence[Kernel], rows: int, guarded: bool) -> Part:
    """A few threads take a row through all the kernels, as in a softmax or a layer norm.

    One kernel's results reach the next through the cache, with a barrier in place of a launch.
    """
    b = Body(kernels, guarded)
    lanes = _lanes_along(max(prod(kernel.domain) for kernel in kernels) // rows)
    lane = b.define("unsigned", f"threadIdx.x % {lanes}")
    row = b.define(b.count, f"({b.count})block * {THREADS // lanes} + threadIdx.x / {lanes}")
    inside = f"{row} < {b.take(rows, b.count)}"
    leads = f"{lane} == 0 && {inside}"

    def at(length: int, i: str) -> Position:
        return Position([(row, rows), (i, length)])

    for kernel in kernels:
        if kernel is not kernels[0]:
            b.do("__syncthreads();" if lanes > WARP else "__syncwarp();")
        length = prod(kernel.domain) // rows
        totals = _start(b, kernel, length // lanes)
        with b.block(f"if ({inside})"):
            _sweep(b, kernel, totals, (lane, f"{length}u", lanes), length, partial(at, length))
        _across(b, totals, lanes, 1, leads)
        _store(b, kernel, totals, leads, row)
    return b.part(ceiling(rows, THREADS // lanes))
