"""Where a gradient stops on its way from the loss to a parameter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nbdl.diagnose.measures import is_float
from nbdl.diagnose.trace import Call, Datum, Trace, downstream, upstream

FLAT = frozenset({"sign", "round", "floor", "ceil", "trunc", "floor_divide"})
"""Their gradient is zero everywhere."""
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_READS = {
    "item": "item()",
    "__float__": "float()",
    "__int__": "int()",
    "tolist": "tolist()",
    "tensor": "nbdl.tensor()",
    **dict.fromkeys(("numpy", "__array__", "__array_function__", "to_numpy"), "NumPy"),
}


class Cut(NamedTuple):
    call: Call
    how: str
    fix: str
    meant: bool = False
    """Whether stopping gradients is what it is for."""


def way_out(read: Call) -> str:
    """How a read took the values out, or "" if they cannot come back, as after `print` or `if`."""
    return _READS.get(read.within[0], "") if read.name == "read" and read.within else ""


def drawing(call: Call) -> Cut | None:
    """If the op is part of a random draw that passes no gradient, where another kind of draw would."""
    if call.within[:1] == ("normal",):
        return Cut(call, "normal()", "write mean + std * randn_like(std)")
    if call.within[:1] == ("sample",) and "rsample" in call.within:
        return Cut(call, "sample()", "use rsample(), which passes the gradient on")
    return None


def cut_at(call: Call) -> Cut | None:
    """What the op does to the gradient of its operands, unless it passes it on."""
    if (draw := drawing(call)) and not passes_gradient(call):
        return draw
    if call.name == "read":
        how = way_out(call)
        fix = "compute it with tensor ops instead" if how == "NumPy" else f"keep the tensor, without {how}"
        return Cut(call, how, fix) if how else None
    if call.name == "detach":
        return _detached(call)
    if call.name == "requires_grad_":
        return Cut(call, "a new leaf", "use the tensor as it is: it already has a gradient")
    if call.name in FLAT:
        fix = f"pass the gradient straight through, with x + (x.{call.name}() - x).detach()"
        return Cut(call, f"{call.name}, whose slope is 0,", fix)
    if call.results and call.results[0].requires_grad:
        return None
    if not call.grad_enabled:
        return Cut(call, "no_grad()", "move it out of the no_grad() block", True)
    if call.name in _COMPARISONS:
        return Cut(call, "a comparison", "use a soft form such as sigmoid, or a straight-through estimator")
    if call.name in ("argmax", "argmin", "argsort", "topk"):
        return Cut(call, call.name, "use the scores themselves, their softmax, or gumbel_softmax(hard=True)")
    if call.name == "cast" and not is_float(call.results[0].dtype):
        return Cut(call, f"a cast to {call.results[0].dtype}", "keep it in floating point")
    return None


def _detached(call: Call) -> Cut:
    """`x.detach().numpy()` and `tensor(x)` detach only in passing."""
    if call.within[:1] == ("tensor",):
        return Cut(call, "nbdl.tensor()", "use the tensor as it is, or its clone()")
    for later in downstream(call.results, lambda each: each.name in ("cast", "copy", "reshape")):
        if later.name in ("read", "requires_grad_") and (cut := cut_at(later)) is not None:
            return cut._replace(call=call if later.name == "requires_grad_" else later)
    how = ".data" if "_get_data" in call.within else "detach()"
    if _is_straight_through(call):
        fix = (
            "add a term that trains what the estimator skips, as mse_loss(codes, z.detach()) does a codebook"
        )
        return Cut(call, f"the {how} of a straight-through estimator", fix, True)
    return Cut(call, how, f"remove {how}", True)


def _is_straight_through(detach: Call) -> bool:
    """As in `z + (codes - z).detach()`."""
    difference = detach.operands[0].maker
    return (
        difference is not None
        and difference.name == "sub"
        and any(
            each.name == "add" and difference.operands[1] in each.operands for each in detach.results[0].users
        )
    )


def passes_gradient(call: Call) -> bool:
    return (
        call.name != "requires_grad_" and call.name not in FLAT and any(r.requires_grad for r in call.results)
    )


class Flow:
    """Which values the step's losses are made of, and which of those the gradients reach."""

    def __init__(self, trace: Trace) -> None:
        roots = [root for each in trace.passes for root in each.roots]
        self._causes: dict[Call, Cut | None] = {}
        """For each op that has been asked about, since every layer before a cut leads to the same one."""
        self.feeding = set(upstream(roots))
        self.live = {each for each in upstream(roots, passes_gradient) if each.requires_grad}
        makers = [each.maker for each in self.feeding if each.maker is not None]
        self._returns = max((call.index for call in makers if call.name == "tensor"), default=-1)
        self._numbers = max(
            (call.index for call in makers if any(each.role == "number" for each in call.operands)),
            default=-1,
        )

    def feeds(self, cut: Cut) -> bool:
        """Whether what was cut off may be part of a loss. Of a read, only its order can say so."""
        if cut.call.name != "read":
            return any(each in self.feeding for each in cut.call.results)
        return cut.call.index < (self._returns if cut.how == "NumPy" else max(self._returns, self._numbers))

    def cause(self, datum: Datum) -> Cut | None:
        """The cut that keeps the loss's gradient from this value. The last is the nearest to the loss."""
        causes = self._causes
        reached = downstream([datum], lambda call: call not in causes and passes_gradient(call))
        for call in sorted((each for each in reached if each not in causes), key=lambda call: -call.index):
            cut = cut_at(call)
            later = [user for each in call.results for user in each.users] if passes_gradient(call) else []
            causes[call] = _nearest([cut if cut and self.feeds(cut) else None, *map(causes.get, later)])
        return _nearest(map(causes.get, datum.users))


def _nearest(cuts: Iterable[Cut | None]) -> Cut | None:
    return max(filter(None, cuts), key=lambda cut: (cut.call.name != "read", cut.call.index), default=None)
