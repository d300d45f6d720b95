"""`nbdl.why`: where a tensor's values came from, and why its gradient is what it is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.fronts import ForeignArray
from nbdl.base.sites import RawSite, Site, resolve
from nbdl.base.wording import counted
from nbdl.core.deferred import unrecorded
from nbdl.core.node import Node
from nbdl.core.tensors import Tensor
from nbdl.diagnose import births, naming, sampling, watching
from nbdl.diagnose.checks.check import optimizers
from nbdl.diagnose.journal import parameters_of
from nbdl.diagnose.measures import any_along, is_finite, is_float, number, rms, span
from nbdl.diagnose.notes import Link, note_on
from nbdl.nn import Parameter

MOST_LINES = 8
SHARP_DROP = 1e-3

Line = tuple[str, RawSite | Site | None]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `nbdl.why` gives. It prints and displays as text."""

    text: str
    sites: tuple[Site, ...]
    """The lines that the text names, in its order."""

    def __repr__(self) -> str:
        return self.text


def why(tensor: Tensor) -> Explanation:
    """Say where a tensor or a parameter got its values, and why its gradient is what it is.

    It works on any tensor. Under `watch()`, as in a notebook, it also knows the last sampled step: the
    path of a parameter's gradient, the line that cut it, and the op where a NaN was born.
    """
    if isinstance(tensor, ForeignArray):
        tensor = tensor._history()[0]
    if not isinstance(tensor, Tensor):
        fix = (
            "pass one of its parameters"
            if hasattr(tensor, "parameters")
            else "pass the tensor, not its item()"
        )
        raise error(TypeError, f"why: expected a tensor, got {type(tensor).__name__}", fix)
    for each in (tensor, tensor._grad):
        if each is not None:
            each._data.read()
    with unrecorded(), np.errstate(all="ignore"):
        title = f"{naming.name_of(tensor)}: {tensor._data.shape}, {tensor._data.dtype.name}"
        parts = {"value": list(_value(tensor)), "gradient": list(_gradient(tensor))}
    birth = None if is_finite(tensor._data.array) else _birth(tensor)
    parts["value"][1:1] = birth or []
    text, sites = [title], []
    for heading, lines in parts.items():
        text.append(heading)
        for words, raw in lines:
            site = raw if isinstance(raw, Site) else resolve(raw)
            text.append(f"  {words}" if site is None else f"  {words} at {site}")
            if site is not None:
                sites.append(site)
                text += [f"    {line}" for line in site.excerpt()]
    return Explanation("\n".join(text), tuple(sites))


def _summary(array: Any) -> str:
    if not array.size:
        return "is empty"
    if not is_finite(array):
        array = gpu.to_host(array)
        nans, infinite = int(np.isnan(array).sum()), int(np.isinf(array).sum())
        return f"has {nans:,} NaN and {infinite:,} infinite values among {array.size:,}"
    size = (
        f", with a root mean square of {number(rms(array))}"
        if is_float(array.dtype) and array.size > 1
        else ""
    )
    return f"is {span(array)}{size}"


def _value(tensor: Tensor) -> Iterator[Line]:
    yield _summary(tensor._data.array), None
    origin, written = getattr(tensor._data, "origin", None), tensor._storage.written_at
    if written is not None and written != (origin and origin[1]):
        yield "last written in place", written
    if (node := tensor.grad_fn) is not None:
        yield from _history(node)
    elif origin and isinstance(tensor, Parameter):
        yield "made", origin[1]
    elif origin:
        yield (
            f"its numbers come from {origin[0] if isinstance(origin[0], str) else origin[0].op.name}",
            origin[1],
        )


def _history(root: Node) -> Iterator[Line]:
    """The lines of its graph, the latest first, and the parameters at its start."""
    nodes, seen = [root], {id(root)}
    leaves: list[Any] = []
    for node in nodes:
        for edge in node.edges:
            if edge is not None and id(edge) not in seen:
                seen.add(id(edge))
                (nodes if isinstance(edge, Node) else leaves).append(edge)
    lines: dict[str, list[Node]] = {}
    for node in sorted(nodes, key=lambda node: -node.time):
        line = str(resolve(node.site))
        if line in lines or len(lines) < MOST_LINES:
            lines.setdefault(line, []).insert(0, node)
    for members in lines.values():
        shown = list(dict.fromkeys(node.form.op.name for node in members))
        yield f"from {', '.join(shown[:4])}{', ...' if len(shown) > 4 else ''}", members[-1].site
    if leaves:
        more = f" and {len(leaves) - 3} more" if len(leaves) > 3 else ""
        yield (
            f"{counted(len(nodes), 'op')} {'leads' if len(nodes) == 1 else 'lead'} to it from "
            f"{', '.join(map(naming.name_of, leaves[:3]))}{more}",
            None,
        )


def _birth(tensor: Tensor) -> list[Line]:
    found = None
    if (sampler := sampling.current()) is not None:
        with sampler.aside():
            for datum in sampler.datum_of(tensor._data):
                found = births.from_value(datum, "this tensor", None)
    if found is None and (watch := watching.current()) is not None:
        found = next((each for each in reversed(watch._findings) if each.kind == "non-finite"), None)
    if found is None:
        return [("to see where that was born, run the code again under nbdl.watch()", None)]
    return [
        (found.message, found.sites[0] if found.sites else None),
        *((each, None) for each in found.evidence),
    ]


def _gradient(tensor: Tensor) -> Iterator[Line]:
    if not tensor.requires_grad:
        yield from _untracked(tensor)
    elif tensor.grad_fn is not None and tensor._grad is None:
        spent = tensor.grad_fn.spent
        yield "is not kept, since this is no leaf: call retain_grad() on it before backward()", None
        if spent is not None:
            yield "one passed through it", spent[1]
    else:
        yield from _of_leaf(tensor)


def _untracked(tensor: Tensor) -> Iterator[Line]:
    cut = getattr(tensor, "_cut", None)
    if isinstance(tensor, Parameter):
        yield "none: it is frozen, with requires_grad=False", None
    elif cut:
        what = cut[0] if isinstance(cut[0], str) else cut[0].op.name
        no_grad = not isinstance(cut[0], str) and not cut[0].tracked
        yield (
            f"none: it was cut off from the graph by {f'no_grad() around {what}' if no_grad else what}",
            cut[1],
        )
    elif not tensor.is_floating_point():
        yield f"none: a tensor of {tensor._data.dtype.name} cannot have one", None
    else:
        off = "" if local.context.grad_enabled else ", or no_grad() was on"
        yield f"none: nothing that it comes from requires one{off}", None


def _of_leaf(tensor: Tensor) -> Iterator[Line]:
    note, grad = note_on(tensor), tensor._grad
    if grad is not None:
        yield "is 0 everywhere" if not any_along(grad._data.array) else _summary(grad._data.array), None
        if not is_finite(grad._data.array):
            yield from _birth(grad)
    elif note is not None and note.path is not None:
        yield "is None now, because it has been cleared since the last backward pass", None
    elif note is None:
        unknown = (
            "" if watching.current() else ", or it has been cleared since; nbdl.watch() would tell which"
        )
        yield f"is None: no backward pass has reached it{unknown}", None
    elif note.cut is None:
        yield "is None: what is computed from it is no part of the loss. It is used", note.used_at
    else:
        how, fix, site = note.cut
        yield f"is None: {how} cuts the only path from the loss", site
        yield f"fix: {fix}", None
    if note is not None and note.path is not None:
        yield from _path(note.path)
    if tensor.grad_fn is None:
        owners = [each for each in optimizers() if any(p is tensor for p in parameters_of(each))]
        for each in owners:
            yield f"{type(each).__name__} holds it, and was made", getattr(each, "_made", None)
        if not owners and note is not None and note.stepped_by:
            yield f"{note.stepped_by} held it in the last sampled step, and no optimizer does now", None
        elif not owners:
            yield "no optimizer holds it", None


def _path(link: Link | None) -> Iterator[Line]:
    links = []
    while link is not None:
        links.append(link)
        link = link.onward
    links.reverse()
    steps = [f"{each.name} {number(each.size)}" for each in links]
    shown = (
        steps if len(steps) <= MOST_LINES else [*steps[: MOST_LINES // 2], "...", *steps[-MOST_LINES // 2 :]]
    )
    yield f"in the last sampled step, from the loss back: {' > '.join(shown)}", None
    # A link's size is that of its result's gradient, so a change belongs to the op nearer to the loss.
    for nearer, further in pairwise(links):
        if nearer.size and not further.size:
            yield f"it becomes 0 in {nearer.name}", nearer.site
            return
    pairs = [(b.size / a.size, a) for a, b in pairwise(links[1:]) if 0 < a.size < math.inf]
    factor, worst = min(pairs, key=lambda pair: pair[0], default=(1, None))
    if worst is not None and factor < SHARP_DROP:
        yield f"it shrinks most, by {number(factor)}, in {worst.name}", worst.site
