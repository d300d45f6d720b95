"""An op that mixes the samples of a batch, on the way to a loss that takes them one by one.

Each element is followed from the input with the number of its sample. Most mixing is meant: batch norm,
tables of similarities, shuffles. So only three things are accused: a reshape that scrambles the samples, and
a softmax or a sequence layer that runs along them. After anything else that mixes, nothing is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, entering, finding, forward, is_data, loss_function, made_by
from nbdl.diagnose.checks.samples import NOT_SAMPLES, Mixed, Samples, State, follow
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.trace import Call, Datum, Trace, upstream


def _is_loss_by_hand(call: Call) -> bool:
    """A difference from targets, log-probabilities weighted by them, or one score picked for each label."""
    if call.name == "index":
        scores, *indices = call.operands
        return len(scores.shape) == len(indices) == 2 and all(map(is_data, indices))
    if call.name not in ("sub", "mul") or call.operands[0].shape != call.operands[1].shape:
        return False
    return call.name == "sub" or any(made_by(each) in ("log", "log_softmax") for each in call.operands)


def _predictions(trace: Trace) -> Iterator[tuple[list[Datum], list[Datum], Call]]:
    """What a line's losses are given, the first one's targets in each shape that they had, and that loss."""
    groups: dict[Any, list[tuple[Datum, Call]]] = {}
    for call in forward(trace):
        if loss_function(call) == "ctc_loss":  # its first dimension is time, which has no targets
            continue
        if loss_function(call) or (not call.scope and _is_loss_by_hand(call)):
            key = call.raw_site and (id(call.raw_site[0]), call.raw_site[1])
            groups.setdefault(key, []).extend((each, call) for each in entering(call) if each.shape)
    for given in groups.values():
        guesses = [pair for pair in given if pair[0].reached and pair[0].role != "parameter"]
        targets = [each for each, _ in given if not each.requires_grad]
        for guess, call in guesses[:1]:
            for target in [each for each in targets if each.shape[0] == guess.shape[0]][:1]:
                views = list(upstream([target], lambda each: each.name == "reshape"))
                yield list(dict.fromkeys(each for each, _ in guesses)), views, call


def _batch(guess: Datum, sizes: set[int]) -> tuple[Datum, list[Call]] | None:
    """The input, as far back as it is one batch, and the ops that the prediction comes from."""
    calls = sorted({each.maker for each in upstream([guess]) if each.maker}, key=lambda call: call.index)
    given = (
        operand
        for call in calls
        if call.results[0].requires_grad
        for operand in call.operands
        if not operand.requires_grad and operand.role != "parameter" and not sizes.isdisjoint(operand.shape)
    )
    if (form := next(given, None)) is None:
        return None
    forms, rows = [form], guess.shape[0]
    while (maker := form.maker) is not None and maker.operands and maker.operands[0].role != "parameter":
        if maker.name not in ("reshape", "permute", "slice") and maker.operands[0].shape != form.shape:
            break
        form = maker.operands[0]
        if rows in form.shape:
            forms.append(form)
    # A form with fewer of the targets' sizes may have lost the samples' and kept one that only equals it.
    batch = max(reversed(forms), key=lambda each: sum(size in sizes for size in each.shape))
    folded = rows not in batch.shape and any(size % rows == 0 for size in batch.shape)
    return None if folded else (batch, calls)


def _is_taken_apart(mixed: Any, guess: Datum, others: list[Datum]) -> bool:
    """Whether a loop gives the loss one part after another, so that a part may be a single sample."""

    def is_later(datum: Datum) -> bool:
        return datum.maker is not None and datum.maker.index > mixed.culprit.index

    def picks(data: list[Datum]) -> set[Call]:
        later = filter(is_later, upstream(data, lambda call: call.index > mixed.culprit.index))
        return {each.maker for each in later if each.maker and each.maker.name == "slice"}

    mine = picks([guess])
    wholes = {call.operands[0] for call in mine}
    return any(call.operands[0] in wholes for call in picks(others) - mine)


def _is_transposed(end: State, targets: list[Datum]) -> bool:
    """Whether a table of targets was flattened by rows, and the predictions for it by columns."""
    table = next((each.shape for each in targets if len(each.shape) > 1), ())
    if not isinstance(end, Samples) or len(table) != 2 or table[0] == table[1] or 1 in table:
        return False
    return any(np.array_equal(end.numbers.ravel(), each.T.ravel()) for each in np.indices(table))


class MixedSamples(Check):
    def __init__(self) -> None:
        self._done: set[Any] = set()

    def examine(self, trace: Trace) -> Iterator[Finding]:
        for (guess, *others), targets, loss in _predictions(trace):
            sizes = {size for each in targets for size in each.shape if size > 1}
            key = (loss.site, len(trace.ops))
            found = None if key in self._done else _batch(guess, sizes)
            self._done.add(key)
            if found is None:
                continue
            batch, calls = found
            axes = [d for d, size in enumerate(batch.shape) if size in sizes]
            ends = [end for d in axes if (end := follow(batch, d, calls, guess)) is not NOT_SAMPLES]
            if ends and all(isinstance(end, Mixed) and end.culprit is not None for end in ends):
                if not _is_taken_apart(ends[0], guess, others):
                    yield _report(ends[0], batch, axes[0], loss)
            elif any(_is_transposed(end, targets) for end in ends):
                yield _report_order(guess, targets, loss)

    def conclude(self) -> Iterator[Finding]:
        self._done.clear()
        return iter(())


def _report(mixed: Any, batch: Datum, axis: int, loss: Call) -> Finding:
    call: Call = mixed.culprit
    shape, modules = call.operands[0].shape, call.modules
    built_in = [
        each for each in modules if each._built_in and not type(each).__name__.startswith("Sequential")
    ]
    places = [("mixed at", call.raw_site), ("loss at", loss.raw_site)]
    if call.name == "reshape":
        message = (
            f"a reshape from {shape} to {call.results[0].shape} puts parts of different samples in one row"
        )
        fix = "move the dimensions with transpose() or permute() first: a reshape only regroups them"
    elif call.name in ("recurrent", "attention", "matmul"):
        name = naming.name_of(built_in[0], modules) if built_in else call.name
        message = f"{name} takes the samples of the batch for the steps of a sequence"
        fix = "make the layer with batch_first=True, or transpose its input"
    else:
        message = (
            f"{call.name} runs along dimension {call.settings['dim']} of {shape}, which holds the samples"
        )
        fix = "use dim=-1, or the dimension that holds the classes"
    if call.name != "reshape":
        places[:0] = [("layer made at", each._made) for each in built_in[:1]]
    evidence = f"the input {batch.shape} has {batch.shape[axis]} samples, and the loss a target for each"
    return finding("mixed-samples", message, fix, places, [evidence])


def _report_order(guess: Datum, targets: list[Datum], loss: Call) -> Finding:
    rows, columns = next(each.shape for each in targets if len(each.shape) > 1)
    return finding(
        "mixed-samples",
        "the predictions and the targets are flattened in different orders, so the loss pairs them wrongly",
        "transpose one of them before it is flattened",
        [("predictions from", guess.site), ("targets from", targets[0].site), ("loss at", loss.raw_site)],
        [f"the targets were {rows} by {columns}, and the predictions {columns} by {rows}"],
    )
