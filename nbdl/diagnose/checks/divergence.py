"""A loss that grows because the steps are too long."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from nbdl.base.sites import RawSite
from nbdl.diagnose.checks.check import PRODUCTS, Check, compared, finding
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import Key, key_of
from nbdl.diagnose.measures import number, rms, sample, span, total
from nbdl.diagnose.trace import Datum, Pass, Trace, Update, upstream
from nbdl.diagnose.window import Window

RISING, LASTING = 3, 10
"""Steps in a row."""
FAR, VERY_FAR = 8, 1000
"""Times the loss's level."""
LONG_STEP = 0.1
"""Of a weight's size. Far above its level, a loss is blamed on the steps only if they are this long."""
LOWEST_LEVEL = 1e-3
"""A loss that starts at 0, as the distance to a copy of the model does, rises on any step."""
EARLY = 16
MOST_LINES = 64
MOST_LOOKS = 32
"""At the steps of one curve that rose, to see whether their targets are why."""
LARGE_TARGET = 100.0


@dataclass
class _Curve:
    site: RawSite | None
    limit: float = 0.0
    """Infinite for a loss that has no level to return to, as a critic's or a policy's."""
    start: float = 0.0
    early: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    count: int = 0
    looks: int = 0
    targets: str = ""
    """Their range, if they are large."""
    floor: float = 0.0
    """The highest loss that its targets explained."""

    @property
    def level(self) -> float:
        return max(self.start, self.floor)


class _Steps(NamedTuple):
    places: list[tuple[str, RawSite | None]]
    rates: list[float]
    longest: float


class Divergence(Check):
    def __init__(self) -> None:
        self._curves: dict[Key, _Curve] = {}
        self._steps: dict[Key, _Steps] = {}
        """By a loss's line."""
        self._verdicts: dict[Key, tuple[_Steps, int]] = {}
        """They stand unless the targets explain the loss."""
        self.recent = 0
        """How many of the last steps to look at. Any asks for the window to end with this step."""

    def on_loss(self, site: RawSite | None, loss: float) -> None:
        self.recent += bool(self.recent)
        key = (id(site[0]), site[1]) if site else (0, 0)
        curve = self._curves.get(key)
        if curve is None:
            if len(self._curves) >= MOST_LINES:
                self._curves.clear()
            curve = self._curves[key] = _Curve(site)
        curve.count += 1
        if not (0 <= loss < curve.limit and curve.count > EARLY and not curve.high):
            self._consider(key, curve, loss)

    def _consider(self, key: Key, curve: _Curve, loss: float) -> None:
        if curve.limit == math.inf or loss < 0:
            curve.limit = math.inf
            return
        if not curve.early or loss < curve.limit:
            curve.high.clear()
            if curve.count <= EARLY and math.isfinite(loss):
                curve.early.append(loss)
                # Under a warm-up the loss climbs step by step, and its level must not climb along.
                climbs = len(curve.early) >= RISING and all(a < b for a, b in pairwise(curve.early))
                curve.start = max(curve.early[0], 0 if climbs else median(curve.early), LOWEST_LEVEL)
                curve.limit = FAR * curve.level
            return
        high, steps = curve.high, self._steps.get(key, _Steps([], [], 0.0))
        overflowed = not math.isfinite(loss) and bool(high) and VERY_FAR * curve.level < high[-1] < math.inf
        high.append(loss)
        self.eager = len(high) == 1
        if loss >= max(high) and curve.looks < MOST_LOOKS:
            curve.looks, self.recent = curve.looks + 1, self.recent or 2
        last, long = high[-RISING:], steps.longest > LONG_STEP
        rising = len(last) == RISING and all(1.02 * a < b < math.inf for a, b in pairwise(last))
        runaway = rising and (last[0] > VERY_FAR * curve.level or (long and last[-1] > FAR * last[0]))
        stuck = (
            len(high) == LASTING and long and median(high[LASTING // 2 :]) > median(high[: LASTING // 2]) / 2
        )
        thrown = steps.longest > 1 and VERY_FAR * curve.level < loss < math.inf
        if overflowed or thrown or runaway or (stuck and math.isfinite(loss)):
            curve.limit, self.eager, self.recent = math.inf, False, self.recent or 2
            self._verdicts[key] = steps, curve.count
        elif len(high) == LASTING:  # the task has changed, or the loss grows as it should
            curve.limit, curve.high = max(curve.limit, FAR * min(high)), []

    def on_window(self, window: Window) -> Iterator[Finding]:
        last, self.recent = self.recent, 0
        for trace in window.traces(last) if last else ():
            for each in trace.passes:
                self._weigh_targets(each)
        return self._judge()

    def _weigh_targets(self, each: Pass) -> None:
        """A loss that is high because of its targets, and not of the outputs, sets a new level."""
        key, pair = key_of(each.raw_site), _output_and_target(each)
        curve = self._curves.get(key)
        if curve is None or pair is None or each.roots[0].array is None:
            return
        output, target = pair
        if output.array is None or target.array is None:
            return
        loss, size = total(each.roots[0].array), rms(target.array)
        if LARGE_TARGET < size < math.inf:
            curve.targets = span(target.array)
        if curve.high and rms(output.array) < size and curve.level < loss < math.inf:
            curve.floor = loss
            curve.high = [value for value in curve.high if not value < FAR * loss]
            if not curve.high:
                self._verdicts.pop(key, None)
            if key not in self._verdicts:
                curve.limit = FAR * loss

    def _judge(self) -> Iterator[Finding]:
        verdicts, self._verdicts = self._verdicts, {}
        known = [(self._curves[key], *rest) for key, rest in verdicts.items() if key in self._curves]
        return iter([_report(*each) for each in known])

    def examine(self, trace: Trace) -> Iterator[Finding]:
        self.eager = False
        for each in trace.passes:
            leaves = {id(slot.datum.tensor) for slot in each.leaves if slot.datum}
            updates = [u for u in trace.updates if any(id(c.before.tensor) in leaves for c in u.changes)]
            by_hand = [
                call for call in trace.writes if call.operands and _is_trained(call.operands[0], leaves)
            ]
            if updates:
                self._steps[key_of(each.raw_site)] = _steps_of(updates[0])
            elif by_hand:
                self._steps[key_of(each.raw_site)] = _Steps([("updated at", by_hand[-1].raw_site)], [], 0.0)
        return iter(())

    def on_optimizer(self) -> None:
        """Another optimizer is another run, whose loss has a level of its own."""
        self._curves = {key: curve for key, curve in self._curves.items() if curve.count <= RISING}

    def conclude(self) -> Iterator[Finding]:
        found = self._judge()
        self._curves, self._steps, self.eager, self.recent = {}, {}, False, 0
        return found


def _output_and_target(each: Pass) -> tuple[Datum, Datum] | None:
    after_layers = upstream(each.roots[:1], lambda call: call.name not in PRODUCTS)
    return next(filter(None, (compared(datum.maker) for datum in after_layers if datum.maker)), None)


def _is_trained(datum: Datum, leaves: set[int]) -> bool:
    return datum.role == "parameter" and id(datum.tensor) in leaves


def _steps_of(update: Update) -> _Steps:
    pairs = [(c.before.array, c.after.array) for c in update.changes if len(c.before.shape) > 1 and c.after]
    known = [(sample(a), sample(b)) for a, b in pairs if a is not None and b is not None]
    ratios = [rms(after - before) / size for before, after in known if (size := rms(before)) > 0]
    groups = [each for each in update.optimizer.param_groups if isinstance(each.get("lr"), float | int)]
    places = [("learning rate set at", getattr(update.optimizer, "_made", None))]
    if any(each["lr"] > each.get("initial_lr", math.inf) for each in groups):
        places.insert(0, ("learning rate raised by", getattr(update.optimizer, "_scheduled_at", None)))
    rates = list(dict.fromkeys(each["lr"] for each in groups))
    return _Steps(places, rates, max([*filter(math.isfinite, ratios), 0.0]))


def _report(curve: _Curve, steps: _Steps, count: int) -> Finding:
    start = curve.start if curve.start > LOWEST_LEVEL or not curve.early else curve.early[0]
    evidence = [f"it was {number(start)} at first, and then {', '.join(map(number, curve.high[-4:]))}"]
    if steps.rates:
        evidence.append(
            f"the learning rate is {', '.join(map(number, steps.rates))}, "
            f"and one step moved weights by {number(steps.longest)} times their size"
        )
    fix = "make the learning rate ten times smaller" + (
        "" if steps.rates else ", and check the update's sign"
    )
    if curve.targets:
        evidence.append(f"the targets are {curve.targets}, which makes the gradients large")
        fix = f"scale the targets to about 1, or {fix}"
    return finding(
        "diverging-loss",
        f"the loss is diverging, at backward pass {count}",
        fix,
        [*steps.places, ("backward at", curve.site)],
        evidence,
    )
