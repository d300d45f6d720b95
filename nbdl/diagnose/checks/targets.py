"""Targets that a loss cannot take, or that the model's last op cannot reach."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from nbdl.diagnose.checks.check import (
    PRODUCTS,
    Check,
    compared,
    finding,
    forward,
    is_data,
    layer_made,
    loss_function,
    source_of,
)
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.measures import sample, span
from nbdl.diagnose.trace import Call, Datum, Trace, downstream

_RANGES = {"sigmoid": (0, 1), "softmax": (0, 1), "tanh": (-1, 1), "relu": (0, math.inf)}
MARGIN, OUTSIDE = 0.25, 0.25
"""Noise takes a few targets a little out of range. This share has to be this far out."""
SMOOTHED = 0.35
"""How far beyond 0 and 1 the noisy labels of a GAN go."""


class UnfitTarget(Check):
    def examine(self, trace: Trace) -> Iterator[Finding]:
        for call in forward(trace, "bce_with_logits", "cross_entropy", "log_softmax", "softmax", "sub"):
            if not call.results[0].reached:
                continue
            if call.name == "sub":
                yield from _out_of_reach(call)
            elif call.name == "bce_with_logits":
                yield from _no_probabilities(call)
            else:
                yield from _one_score(call)


def _counted(target: Datum, call: Call) -> np.ndarray:
    """Some of its values, without those that stand for no target and are masked out of the loss later."""
    result = call.results[0]
    if target.shape != result.shape or target.array is None or result.grad is None:
        return np.empty(0)
    return sample(target.array)[sample(result.grad) != 0]


def _out_of_reach(call: Call) -> Iterator[Finding]:
    pair = compared(call)
    if pair is None or not any(each.name in ("square", "abs", "pow") for each in call.results[0].users):
        return
    output, target = pair
    last = source_of(output).maker
    if (
        last is None
        or last.name not in _RANGES
        or any(each.name in PRODUCTS for each in downstream(call.results))
    ):
        return
    (low, high), values = _RANGES[last.name], _counted(target, call)
    share = float(((values < low - MARGIN) | (values > high + MARGIN)).mean()) if values.size else 0
    if share >= OUTSIDE:
        gives = f"{low} to {high}" if high < math.inf else f"{low} or more"
        yield finding(
            "unfit-target",
            f"the model ends in {last.name}, which gives {gives}, so it cannot reach its targets",
            f"remove the last {last.name}, or scale the targets to its range",
            [
                (f"{last.name} at", layer_made(last) or last.raw_site),
                ("targets from", source_of(target).site),
                ("compared at", call.raw_site),
            ],
            [f"the targets are {span(target.array)}, and {share:.0%} of them are well out of its range"],
        )


def _no_probabilities(call: Call) -> Iterator[Finding]:
    output, target = call.operands
    swapped = target.requires_grad and is_data(output)
    if not (swapped or is_data(target)) or not (np.abs(_counted(target, call) - 0.5) > 0.5 + SMOOTHED).any():
        return
    places = [("given to the loss at", call.raw_site), ("targets from", source_of(target).site)]
    yield finding(
        "unfit-target",
        f"{loss_function(call) or call.name} wants targets from 0 to 1, and with others has no minimum",
        "swap the arguments: the model's output comes first"
        if swapped
        else "divide the masks by 255"
        if _counted(target, call).max() == 255
        else "number the two classes 0 and 1, or use cross_entropy for more",
        places if swapped else places[::-1],
        [f"the targets are {span(target.array)}"],
    )


def _one_score(call: Call) -> Iterator[Finding]:
    scores = call.operands[0]
    layer = source_of(scores).maker
    if layer is None or layer.name not in ("linear", "conv", "conv_transpose") or not scores.shape:
        return
    if layer.results[0].shape[-1 if layer.name == "linear" else 1] != 1:
        return
    function = loss_function(call) or next(filter(None, map(loss_function, _given_to(call.results[0]))), "")
    if not function:
        return
    if scores.shape[call.settings.get("dim", -1)] == 1:
        message = f"softmax over one score is always 1, so {function} teaches the model nothing"
    elif loss_function(call) and len(scores.shape) == 1 and _holds_many_labels(call):
        message = f"{function} takes the {scores.shape[0]} samples for the classes of one sample"
    else:
        return
    yield finding(
        "unfit-target",
        message,
        "give the last layer one output for each class, or use BCEWithLogitsLoss on the one score",
        [("layer made at", layer_made(layer)), ("softmax at", layer_made(call) or call.raw_site)],
        [f"the scores have the shape {scores.shape}"],
    )


def _given_to(datum: Datum) -> Iterator[Call]:
    return downstream([datum], lambda call: call.name in ("reshape", "slice") and not loss_function(call))


def _holds_many_labels(call: Call) -> bool:
    """A list that is ranked has one right item, or shares that add up to 1."""
    given = (each for user in call.results[0].users if user.name == "mul" for each in user.operands)
    return any(is_data(each) and each.array is not None and sample(each.array).sum() > 1.5 for each in given)
