"""L-BFGS (Nocedal and Wright, "Numerical Optimization", chapters 3 and 7).

Every decision depends on values, so it works on NumPy's arrays. The closure may be compiled.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.base.interrupts import is_waiting
from nbdl.core import Tensor
from nbdl.core.tensors import wrap
from nbdl.optim.fused import check_range
from nbdl.optim.optimizer import Optimizer, Params

_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9


class _Point(NamedTuple):
    """A place on the line that is searched."""

    t: float
    loss: float
    slope: float
    grad: np.ndarray


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where the cubic through two points is least, within bounds."""
    if a.t != b.t:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        square = bend * bend - a.slope * b.slope
        if 0 <= square < math.inf:
            root = math.copysign(math.sqrt(square), b.t - a.t)
            if divisor := b.slope - a.slope + 2 * root:
                return min(max(b.t - (b.t - a.t) * (b.slope + root - bend) / divisor, low), high)
    return (low + high) / 2


def _strong_wolfe(at: Callable[[float], _Point], start: _Point, t: float, reach: float, tries: int) -> _Point:
    """A point that is low enough and flat enough, or the best of `tries` more than one."""

    def too_high(point: _Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.t * start.slope

    def flat(point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    last, point, used = start, at(t), 0
    while used < tries:
        if too_high(point) or (used > 1 and point.loss >= last.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(last, point, point.t + 0.01 * (point.t - last.t), point.t * 10)
        last, point, used = point, at(t), used + 1
    else:
        last = start

    best, other = (point, last) if point.loss < last.loss else (last, point)
    stalled = False
    for _ in range(used, tries):
        low, high = sorted((best.t, other.t))
        if (high - low) * reach < _NARROWEST:
            break
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        # A point close to an end may be tried once, but the bracket has to keep shrinking.
        close = min(high - t, t - low) < margin
        if close and (stalled or not low < t < high):
            t, close = high - margin if high - t < t - low else low + margin, False
        stalled, point = close, at(t)
        if too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best


def _direction(state: dict[str, Any], grad: np.ndarray, history_size: int) -> np.ndarray:
    """Add the last step to the history, and multiply the gradient by the inverse Hessian that it implies."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, moved = grad - state["prev_flat_grad"]._values(), state["d"]._values() * float(state["t"])
    lists = state["old_dirs"], state["old_stps"], state["ro"]
    curvature = change @ moved
    if curvature > 1e-10:
        for kept, item in zip(lists, (change, moved, np.asarray(1 / curvature)), strict=True):
            kept.append(wrap(item))
            del kept[:-history_size]
        state["H_diag"] = wrap(np.asarray(curvature / (change @ change)))
    history = [[each._values() for each in entry] for entry in zip(*lists, strict=True)]
    direction, shares = -grad, []
    for change, moved, weight in reversed(history):
        shares.append(moved @ direction * weight)
        direction -= shares[-1] * change
    direction *= float(state["H_diag"])
    for change, moved, weight in history:
        direction += (shares.pop() - change @ direction * weight) * moved
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method over all the parameters at once. `step` takes a closure, and calls it often."""

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        check_range("learning rate", lr)
        defaults: dict[str, Any] = dict(lr=lr, max_iter=max_iter)
        defaults["max_eval"] = max_iter * 5 // 4 if max_eval is None else max_eval
        defaults.update(tolerance_grad=tolerance_grad, tolerance_change=tolerance_change)
        super().__init__(params, dict(defaults, history_size=history_size, line_search_fn=line_search_fn))
        if len(self.param_groups) != 1:
            raise error(ValueError, f"LBFGS: expected one parameter group, got {len(self.param_groups)}")

    def _flat_grad(self) -> np.ndarray:
        grads = [core.zeros_like(p) if p.grad is None else p.grad for p in self.param_groups[0]["params"]]
        return np.concatenate([grad._values().ravel() for grad in grads])

    def _move(self, t: float, direction: np.ndarray, origin: list[Tensor] | None = None) -> None:
        params, start = self.param_groups[0]["params"], 0
        with core.no_grad():
            for param, source in zip(params, origin or params, strict=True):
                part = direction[start : start + param.numel()] * t
                param.copy_(source + wrap(part.reshape(param.shape)).to(param.device))
                start += part.size

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Make up to `max_iter` moves. `closure` clears the gradients, fills them and returns the loss."""
        group = self.param_groups[0]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            message = (
                f"LBFGS: expected line_search_fn None or 'strong_wolfe', got {group['line_search_fn']!r}"
            )
            raise error(RuntimeError, message)
        lr, tolerance, params = float(group["lr"]), group["tolerance_change"], group["params"]
        state = self.state[params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        budget = state["func_evals"] + group["max_eval"]

        def evaluate() -> tuple[Any, float, np.ndarray]:
            with core.enable_grad():
                loss = closure()
            if loss is None:
                raise error(TypeError, "LBFGS: the closure returned None", "end it with `return loss`")
            state["func_evals"] += 1
            return loss, float(loss.detach() if isinstance(loss, Tensor) else loss), self._flat_grad()

        def at(t: float) -> _Point:
            self._move(t, direction, origin)
            _, loss, grad = evaluate()
            return _Point(t, loss, float(grad @ direction), grad)

        first, loss, grad = evaluate()
        for left in reversed(range(group["max_iter"])):
            if np.abs(grad).max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            with np.errstate(all="ignore"):
                direction = _direction(state, grad, group["history_size"])
                slope, reach = float(grad @ direction), float(np.abs(direction).max())
            t = lr * min(1, 1 / float(np.abs(grad).sum())) if state["n_iter"] == 1 else lr
            state.update(d=wrap(direction), t=t, prev_flat_grad=wrap(grad), prev_loss=loss)
            if slope > -tolerance:
                break
            if group["line_search_fn"]:
                origin = [param.detach().clone() for param in params]
                tries = budget - state["func_evals"]
                t, loss, _, grad = _strong_wolfe(at, _Point(0, loss, slope, grad), t, reach, tries)
                state["t"] = t
                self._move(t, direction, origin)
            else:
                self._move(t, direction)
                if left:
                    _, loss, grad = evaluate()
            settled = reach * abs(t) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if settled or state["func_evals"] >= budget or is_waiting():
                break
        return first
