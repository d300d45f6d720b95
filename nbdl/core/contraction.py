"""`einsum` and `tensordot`, as views, sums and matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from nbdl.base.errors import error
from nbdl.core import casting
from nbdl.core.arguments import keywords
from nbdl.core.products import matmul
from nbdl.core.promotion import expect_same_dtype
from nbdl.core.tensors import Tensor, axis, expect_tensor
from nbdl.ops.spec import Shape

__all__ = ["einsum", "tensordot"]

Label = str | int
"""A letter, or for a dimension under `...` its place counted from the right."""
Labels = tuple[Label, ...]
Term = tuple[Tensor, Labels]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _split(term: str) -> tuple[str, str, str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise error(
            RuntimeError, f"einsum: expected letters and at most one '...' in each term, got {term!r}"
        )
    return term.partition("...")


def _labels(term: str, shape: Shape, position: int) -> Labels:
    before, dots, after = _split(term)
    spare = len(shape) - len(before) - len(after)
    if spare < 0 or (spare and not dots):
        raise error(
            RuntimeError,
            f"einsum: {term!r} does not fit operand {position}, which has shape {shape}",
            "write one letter for each dimension",
        )
    return (*before, *range(-spare, 0), *after)


@functools.lru_cache(1024)
def _parsed(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels, dict[Label, int]]:
    """The labels of each operand, those of the result, and each label's size."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise error(RuntimeError, f"einsum: {equation!r} is for {len(terms)} operands, got {len(shapes)}")
    inputs = [_labels(term, shape, i) for i, (term, shape) in enumerate(zip(terms, shapes, strict=True))]
    sizes: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own = dict(zip(labels, shape, strict=True))
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if size != own[label] or (size != known and 1 not in (size, known)):
                raise error(
                    RuntimeError,
                    f"einsum: in {equation!r} on shapes {', '.join(map(str, shapes))}, "
                    f"{label if isinstance(label, str) else '...'} stands for both {size} and "
                    f"{own[label] if size != own[label] else known}",
                    "give dimensions of different sizes different letters",
                )
            sizes[label] = known if size == 1 else size
    if not arrow:
        right = "..." + "".join(
            sorted(c for c, count in Counter(left).items() if count == 1 and c in _LETTERS)
        )
    before, dots, after = _split(right)
    output = (*before, *sorted(label for label in sizes if dots and isinstance(label, int)), *after)
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise error(
            RuntimeError, f"einsum: each letter of the result {right!r} must occur once, and in an operand"
        )
    return inputs, output, sizes


def _arranged(term: Term, order: Sequence[Label]) -> Tensor:
    x, labels = term
    return x if labels == tuple(order) else x.permute([labels.index(label) for label in order])


def _simplified(x: Tensor, labels: Labels, sizes: dict[Label, int]) -> Term:
    """The term with each label once, and without the dimensions that only broadcast."""
    for label in labels if len(set(labels)) < len(labels) else ():
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = x.diagonal(0, first, second)
            labels = (*(each for d, each in enumerate(labels) if d not in (first, second)), label)
    kept = tuple([label for label, size in zip(labels, x._data.shape, strict=True) if size == sizes[label]])
    return (x if kept == labels else x.view([sizes[label] for label in kept])), kept


def _summed(term: Term, needed: Collection[Label]) -> Term:
    x, labels = term
    dims = [d for d, label in enumerate(labels) if label not in needed]
    return (x.sum(dims), tuple(label for label in labels if label in needed)) if dims else term


def _contracted(a: Term, b: Term, needed: Collection[Label], sizes: dict[Label, int]) -> Term:
    """The product of two terms, summed over the labels that are not needed afterwards."""
    a, b = _summed(a, {*needed, *b[1]}), _summed(b, {*needed, *a[1]})
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label not in needed]
    rows, columns = ([label for label in x[1] if label not in y[1]] for x, y in ((a, b), (b, a)))
    lead, down, across = ([sizes[label] for label in group] for group in (batch, rows, columns))
    left, right = _arranged(a, batch + rows + inner), _arranged(b, batch + inner + columns)
    if not inner:
        result = left.view(lead + down + [1] * len(across)) * right.view(lead + [1] * len(down) + across)
    else:
        expect_same_dtype("einsum", left, right)
        depth = math.prod([sizes[label] for label in inner])
        left, right = (
            left.reshape(*lead, math.prod(down), depth),
            right.reshape(*lead, depth, math.prod(across)),
        )
        result = matmul(left, right).view(lead + down + across)
    return result, (*batch, *rows, *columns)


def _needed(terms: list[Term], pair: tuple[int, int], output: Labels) -> set[Label]:
    return {*output, *(label for i, (_, labels) in enumerate(terms) if i not in pair for label in labels)}


def _cheapest(terms: list[Term], output: Labels, sizes: dict[Label, int]) -> tuple[int, int]:
    """The two terms whose product frees the most memory, which keeps a chain of matrices from blowing up."""

    def growth(pair: tuple[int, int]) -> int:
        (a, ours), (b, theirs) = terms[pair[0]], terms[pair[1]]
        kept = {*ours, *theirs} & _needed(terms, pair, output)
        return math.prod(sizes[label] for label in kept) - a.numel() - b.numel()

    return (0, 1) if len(terms) == 2 else min(itertools.combinations(range(len(terms)), 2), key=growth)


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(each is ... or 0 <= each < len(_LETTERS) for each in sublist):
        raise error(ValueError, f"einsum: a sublist holds ... and numbers from 0 to 51, got {sublist}")
    return "".join("..." if each is ... else _LETTERS[each] for each in sublist)


@casting.in_16_bits
def einsum(*args: Any) -> Tensor:
    """`einsum("ij,jk->ik", a, b)`, or with sublists `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(args) < 2:
        raise error(ValueError, "einsum: expected an equation and at least one tensor")
    if isinstance(args[0], str):
        equation, operands = (
            args[0],
            args[1] if len(args) == 2 and isinstance(args[1], tuple | list) else args[1:],
        )
    else:
        equation = ",".join(map(_spelled, args[1::2])) + (f"->{_spelled(args[-1])}" if len(args) % 2 else "")
        operands = args[:-1:2]
    shapes = tuple([expect_tensor("einsum", each)._data.shape for each in operands])
    inputs, output, sizes = _parsed(equation, shapes)
    terms = [_simplified(x, labels, sizes) for x, labels in zip(operands, inputs, strict=True)]
    while len(terms) > 1:
        first, second = pair = _cheapest(terms, output, sizes)
        terms[first] = _contracted(terms[first], terms[second], _needed(terms, pair, output), sizes)
        del terms[second]
    result = _arranged(_summed(terms[0], output), output)
    return result[...] if result is operands[0] else result


@keywords
@casting.in_16_bits
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums of products over the last `dims` of `a` and the first of `b`, or over two lists of dimensions."""
    shapes = expect_tensor("tensordot", a)._data.shape, expect_tensor("tensordot", b)._data.shape
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, tuple | list):
        if not 0 <= (count := operator.index(dims)) <= min(a.ndim, b.ndim):
            raise error(RuntimeError, f"tensordot: cannot contract {count} dimensions of shapes {shapes}")
        dims = range(-count, 0), range(count)
    ours, theirs = ([axis(d, shape) for d in each] for each, shape in zip(dims, shapes, strict=True))
    if not len(set(ours)) == len(ours) == len(theirs) == len(set(theirs)):
        raise error(
            RuntimeError, f"tensordot: expected two equally long lists of distinct dimensions, got {dims}"
        )
    left = list(range(a.ndim))
    right = [ours[theirs.index(d)] if d in theirs else a.ndim + d for d in range(b.ndim)]
    expect_same_dtype("tensordot", a, b)
    return einsum(a, left, b, right, [label for label in left + right if label not in ours])
