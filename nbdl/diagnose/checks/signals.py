"""Activations and gradients of a size at which nothing is learnt."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from nbdl.base import gpu
from nbdl.base.sites import RawSite
from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import PRODUCTS, Check, finding, forward, has_weights, layer_made, source_of
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.measures import any_along, is_float, number, rms, sample, span
from nbdl.diagnose.trace import Call, Datum, Trace, downstream, upstream

LEAST_ROWS = 8
DEAD = SATURATED = 0.9
"""Shares of a layer."""
LARGE_INPUT, LARGE_OUTPUT = 20.0, 8.0
VANISHED, EXPLODED = 1e-5, 1e3
"""Of the first layer's gradient to the last one's."""
LEAST_DEPTH = 4
MOST_COLUMNS = 512
"""Of a table. Wider rows are taken for flattened images."""
_SCALING = ("relu", "leaky_relu", "dropout")
"""Their results grow in proportion to their inputs, so a norm after them still takes the scale out."""
_BETWEEN_LAYERS = ("reshape", "permute", "dropout", "max_pool", "sum_pool", "mean", "normalize", "pad")


class _Lasting(Check):
    """One batch proves nothing, so a finding waits until a second sampled step agrees."""

    def __init__(self) -> None:
        self._suspected: dict[Any, Finding] = {}
        self._reported: set[Any] = set()

    def suspicions(self, trace: Trace) -> Iterator[tuple[Any, Finding]]:
        raise NotImplementedError

    def examine(self, trace: Trace) -> Iterator[Finding]:
        if trace.passes:
            before, self._suspected = self._suspected, dict(self.suspicions(trace))
            # The first was nearer to the cause: since then a step has written the parameters.
            self.eager = any(key not in before for key in self._suspected)
            for key in self._suspected.keys() & before.keys() - self._reported:
                self._reported.add(key)
                yield before[key]

    def conclude(self) -> Iterator[Finding]:
        self._reported.clear()
        return iter(())


def _causes(layer: Call, trace: Trace) -> list[tuple[str, RawSite | None]]:
    """Where the layer's parameters were set by hand, or else the optimizer that has moved them."""
    steps = [update.raw_site for update in trace.updates]
    written = [
        source_of(each).origin for each in reversed(layer.operands) if source_of(each).role == "parameter"
    ]
    by_hand = [
        site for site in written if site is not None and site not in steps and site != layer_made(layer)
    ]
    moved = [update.optimizer._made for update in trace.updates if update.raw_site in written]
    return [*(("set at", site) for site in by_hand), *(("moved by the optimizer from", s) for s in moved[:1])]


def _activations(trace: Trace, *names: str) -> Iterator[tuple[Call, Call, list[Call]]]:
    """Those after a layer that is being trained, with that layer and any scaling or shifting between."""
    for call in forward(trace, *names):
        result, layer, between = call.results[0], source_of(call.operands[0]).maker, []
        while layer is not None and layer.name in ("add", "mul", "div") and not _is_result(layer.operands[1]):
            between.append(layer)
            layer = source_of(layer.operands[0]).maker
        trained = result.reached and len(result.shape) > 1 and 0 not in result.shape
        if trained and layer and layer.name in (*PRODUCTS, "normalize") and result.array is not None:
            yield call, layer, between


def _is_result(datum: Datum) -> bool:
    return source_of(datum).role == "result"


def _is_hidden(call: Call) -> bool:
    return any(map(has_weights, downstream(call.results, lambda each: each.name in _BETWEEN_LAYERS)))


class DeadUnits(_Lasting):
    def suspicions(self, trace: Trace) -> Iterator[tuple[Any, Finding]]:
        for call, layer, between in _activations(trace, "relu"):
            values = call.results[0].array
            axis = 1 if layer.name.startswith("conv") or values.ndim > 3 else values.ndim - 1
            units = values.shape[axis]
            if values.size // units < LEAST_ROWS or float((sample(values) > 0).mean()) > 1 - DEAD:
                continue
            hidden = _is_hidden(call)
            # At the end it may be a hinge that is satisfied, but that has a margin.
            if (hidden and units < 4) or (not hidden and (between or any_along(values) or not call.modules)):
                continue
            dead = units - int(any_along(values, tuple(d for d in range(values.ndim) if d != axis)).sum())
            if dead >= DEAD * units:
                name = naming.layer_of(layer) or layer.name
                yield (
                    (call.site, name),
                    finding(
                        "dead-units",
                        f"{dead} of the {units} ReLU units after {name} are 0 for every sample",
                        "use the default initialization, a lower learning rate, or LeakyReLU",
                        [
                            *_causes(layer, trace)[:2],
                            ("relu at", layer_made(call) or call.raw_site),
                            ("layer made at", layer_made(layer)),
                        ],
                        [f"their inputs are {span(call.operands[0].array)}"],
                    ),
                )
                return  # what follows is dead because of this


class SaturatedUnits(_Lasting):
    def suspicions(self, trace: Trace) -> Iterator[tuple[Any, Finding]]:
        for call, layer, between in _activations(trace, "tanh", "sigmoid"):
            values = sample(call.results[0].array)
            centred = values if call.name == "tanh" else 2 * values - 1
            share = float((np.abs(centred) > 0.99).mean())
            if values.size >= LEAST_ROWS * 4 and share >= SATURATED and _is_hidden(call):
                name = naming.layer_of(layer) or layer.name
                yield (
                    (call.site, name),
                    finding(
                        "saturated-units",
                        f"{share:.0%} of the {call.name} values after {name} are where its slope is near 0",
                        "make the layer's inputs or first weights smaller, or put a norm layer there",
                        [
                            *(("scaled at", each.raw_site) for each in between[:1]),
                            *_causes(layer, trace)[:2],
                            (f"{call.name} at", call.raw_site),
                            ("layer made at", layer_made(layer)),
                        ],
                        [f"their inputs are {span(call.operands[0].array)}"],
                    ),
                )
                return


class UnscaledInput(Check):
    """Large inputs are fine where a norm follows, or where the first weights are small to match."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for call in forward(trace, "linear", "conv", "matmul"):
            result = call.results[0]
            if not result.reached or not has_weights(call):
                continue
            given = next(filter(_is_large, _data_in(call.operands[0])), None)
            if given is None or result.array is None:
                continue
            later = list(downstream([result]))
            if not rms(result.array) >= LARGE_OUTPUT or _is_bounded(result):
                continue
            if not any(map(has_weights, later)) and any(
                each.role == "parameter" for each in upstream([given])
            ):
                continue
            name, values = naming.layer_of(call) or call.name, sample(given.array)
            columns = _large_columns(given)
            yield finding(
                "unscaled-input",
                f"the input of {name} is far from the unit scale that its weights were made for",
                "subtract each column's mean and divide by its standard deviation"
                if columns
                else "subtract the mean and divide by the standard deviation, or divide pixels by 255",
                [*(("computed at", each) for each in _lines_behind(given)), ("given at", call.raw_site)],
                [
                    f"it is {span(given.array)}, with mean {number(float(values.mean()))} "
                    f"and standard deviation {number(float(values.std()))}",
                    *columns,
                    f"the layer's output is {span(result.array)}",
                ],
            )


def _data_in(given: Datum) -> list[Datum]:
    """The input, or those of its parts that nothing trains, as when columns are joined to embeddings."""
    if not given.requires_grad:
        return [given]
    maker = source_of(given).maker
    return (
        [part for each in maker.operands for part in _data_in(each)] if maker and maker.name == "cat" else []
    )


def _is_large(given: Datum) -> bool:
    return is_float(given.dtype) and given.array is not None and rms(given.array) > LARGE_INPUT


def _large_columns(given: Datum) -> list[str]:
    """For a table, in which only some are."""
    if len(given.shape) != 2 or given.shape[1] > MOST_COLUMNS:
        return []
    sizes = np.abs(gpu.to_host(given.array[:MOST_COLUMNS]).astype(np.float64)).mean(0)
    large = [int(each) for each in np.argsort(-sizes) if sizes[each] > LARGE_INPUT]
    if not 0 < len(large) < len(sizes):
        return []
    named = ", ".join(f"column {each} is about {number(sizes[each])}" for each in large[:3])
    return [named + (f", and {len(large) - 3} more are large" if len(large) > 3 else "")]


def _is_bounded(result: Datum) -> bool:
    """Whether a norm follows, or the values are angles, as those of Fourier features are."""
    later = [call.name for call in downstream([result], lambda call: call.name in ("mul", "add", *_SCALING))]
    later = [name for name in later if name not in _SCALING]
    return (bool(later) and later[0] == "normalize") or "sin" in later or "cos" in later


def _lines_behind(given: Datum) -> list[Any]:
    """The lines that gave the input its values, and not those that only picked from them."""
    picking = ("reshape", "permute", "slice", "index", "copy")
    while (maker := given.maker) is not None and (
        maker.name in picking or (maker.name == "cast" and is_float(maker.operands[0].dtype))
    ):
        given = maker.operands[0]
    return [given.site, *(each.site for each in upstream([given]) if each.role != "number")][:3]


def _chain(trace: Trace) -> list[Call]:
    """The longest run of layers that a gradient went through, from the input's side."""
    longest: dict[Datum, tuple[int, Any]] = {}
    best: tuple[int, Any] = (0, None)
    for call in forward(trace):
        if call.results and call.results[0].reached:
            chain = max(
                (longest.get(each, (0, None)) for each in call.operands), key=_length, default=(0, None)
            )
            if has_weights(call):
                chain = chain[0] + 1, (call, chain[1])
            longest[call.results[0]], best = chain, max(best, chain, key=_length)
    calls, link = [], best[1]
    while link is not None:
        call, link = link
        calls.append(call)
    return calls[::-1]


def _length(chain: tuple[int, Any]) -> int:
    return chain[0]


def _is_gradual(sizes: list[float]) -> bool:
    """A gate or a scale that starts near 0 makes one large jump, and is meant to."""
    if len(sizes) < LEAST_DEPTH or not all(0 < each < math.inf for each in sizes):
        return False
    whole = math.log(sizes[0] / sizes[-1])
    return all(math.log(a / b) / whole < 0.6 for a, b in pairwise(sizes)) if whole else False


def _weight(call: Call) -> Datum:
    return next(found for each in call.operands if (found := source_of(each)).role == "parameter")


def _depth_finding(
    kind: str, verb: str, fix: str, calls: list[Call], sizes: list[float], trace: Trace
) -> Finding:
    first, last = (naming.layer_of(call) or call.name for call in (calls[0], calls[-1]))
    middle = calls[len(calls) // 2]
    between = next((each for each in downstream(middle.results)), middle)
    shown = sizes[:: max(1, len(sizes) // 6)]
    return finding(
        kind,
        f"the gradient {verb} through {len(calls)} layers: at {first} it is "
        f"{number(sizes[0] / sizes[-1])} times that at {last}",
        fix,
        [
            *(place for place in _causes(middle, trace)[:1] if place[0] == "set at"),
            ("layers made at", layer_made(middle)),
            (f"{between.name} at", layer_made(between) or between.raw_site),
            ("called at", middle.raw_site),
        ],
        [f"from the input's side it is {', '.join(map(number, shown))}"],
    )


class VanishingGradient(_Lasting):
    def suspicions(self, trace: Trace) -> Iterator[tuple[Any, Finding]]:
        calls = list({_weight(call): call for call in _chain(trace)}.values())
        calls = [call for call in calls if _weight(call).requires_grad]
        if len(calls) >= LEAST_DEPTH and all(call.results[0].grad is not None for call in calls):
            sizes = [rms(call.results[0].grad) for call in calls]
            weights = [_weight(call).grad for call in (calls[0], calls[-1])]
            if _is_gradual(sizes) and sizes[0] < VANISHED * sizes[-1] and all(w is not None for w in weights):
                fix = "use ReLU with its initialization, residual connections or norm layers"
                yield (
                    calls[0].site,
                    _depth_finding("vanishing-gradient", "vanishes", fix, calls, sizes, trace),
                )


class ExplodingGradient(_Lasting):
    """Clipping is the cure, so a step that clips is left alone."""

    def suspicions(self, trace: Trace) -> Iterator[tuple[Any, Finding]]:
        if any(call.name.startswith("clip_grad") for call in trace.ops):
            return
        fix = "start from smaller weights, add norm layers, or call nn.utils.clip_grad_norm_ before step()"
        for call in forward(trace, "recurrent"):
            grad = call.operands[0].grad
            sizes = [] if grad is None else [rms(grad[t]) for t in range(0, len(grad), 1 + len(grad) // 16)]
            # A loss that reads an early step, as of a reversed direction, makes its gradient large too.
            given = 0 if call.results[0].grad is None else rms(call.results[0].grad)
            if _is_gradual(sizes) and sizes[0] > EXPLODED * max(sizes[-1], given):
                name = naming.layer_of(call) or call.name
                yield (
                    call.site,
                    finding(
                        "exploding-gradient",
                        f"the gradient explodes back through the {len(grad)} steps of {name}",
                        fix,
                        [
                            *_causes(call, trace)[:1],
                            ("layer made at", layer_made(call)),
                            ("called at", call.raw_site),
                        ],
                        [f"from the first step on it is {', '.join(map(number, sizes[::3]))}"],
                    ),
                )
        calls = _chain(trace)
        if len(calls) >= LEAST_DEPTH:
            sizes = [0 if (grad := call.results[0].grad) is None else rms(grad) for call in calls]
            if _is_gradual(sizes) and sizes[0] > EXPLODED * sizes[-1]:
                yield (
                    calls[0].site,
                    _depth_finding("exploding-gradient", "explodes", fix, calls, sizes, trace),
                )
