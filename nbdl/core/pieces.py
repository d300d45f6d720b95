"""The gradient of a tensor from those of its many slices, for a pass that runs op by op.

A whole array of zeros for each slice would make a loop over a sequence quadratic. The pieces are joined and
not written in place, so that the result can be differentiated in turn.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbdl.core.tensors import Tensor
from nbdl.ops import views

_MANY = 8


class Span(NamedTuple):
    dim: int
    start: int
    length: int


def _span(form: Any) -> Span | None:
    """If it is a slice of neighbours along one dimension."""
    cut = zip(form.attrs[0], form.operands[0].shape, strict=False)
    parts = [(dim, part) for dim, (part, size) in enumerate(cut) if part != (0, size, 1)]
    if len(parts) != 1:
        return None
    ((dim, part),) = parts
    start, length, step = (part, 1, 1) if isinstance(part, int) else part
    return Span(dim, start, length) if length and step == 1 else None


def spans_in(rows: Sequence[tuple[int, Any, list[int | None], slice]]) -> dict[int, Span]:
    """By slot: the slices of a pass that are among many of one tensor."""
    slices = [(slot, form, targets[0]) for slot, form, targets, _ in rows if form and form.op is views.slice_]
    counts = Counter(target for *_, target in slices)
    many = ((slot, form) for slot, form, target in slices if target is not None and counts[target] >= _MANY)
    return {slot: span for slot, form in many if (span := _span(form))}


def joined(m: Any, shape: tuple[int, ...], pieces: list[tuple[Span, Tensor]]) -> Iterator[Tensor]:
    """Tensors of `shape` that add up to the pieces, each in its place: one, unless pieces overlap."""
    zero = m.constant(0, m.dtype(pieces[0][1]))
    for dim in sorted({span.dim for span, _ in pieces}):

        def sized(length: int, dim: int = dim) -> tuple[int, ...]:
            return (*shape[:dim], length, *shape[dim + 1 :])

        layers: list[tuple[int, int, list[Tensor]]] = []  # a heap, by where each ends
        for span, piece in sorted((each for each in pieces if each[0].dim == dim), key=lambda each: each[0]):
            fits = layers and layers[0][0] <= span.start
            end, number, parts = heapq.heappop(layers) if fits else (0, len(layers), [])
            if end < span.start:
                parts.append(m.expand(zero, sized(span.start - end)))
            parts.append(m.reshape(piece, sized(span.length)))
            heapq.heappush(layers, (span.start + span.length, number, parts))
        for end, _, parts in layers:
            if end < shape[dim]:
                parts.append(m.expand(zero, sized(shape[dim] - end)))
            yield m.cat(*parts, dim)
