"""What a check is, and the little that checks share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from nbdl.base.sites import RawSite, Site, resolve
from nbdl.diagnose.findings import Finding, located
from nbdl.diagnose.journal import parameters_of
from nbdl.diagnose.trace import Call, Datum, Trace, upstream

PASSING = frozenset({"reshape", "permute", "expand", "slice", "cast", "copy", "dropout"})
"""Ops that hand values on as they are, or as good as."""
PRODUCTS = frozenset({"linear", "conv", "conv_transpose", "matmul", "recurrent"})


class Check:
    """Looks for one kind of mistake. Only `examine` costs nothing on the steps that are not sampled."""

    eager = False
    """Set while it has a suspicion that the next steps would settle."""

    def examine(self, trace: Trace) -> Iterable[Finding]:
        return ()

    def is_waiting(self) -> bool:
        """Whether its `on_pass` has to be called for every pass."""
        return False

    def conclude(self) -> Iterable[Finding]:
        """Called when a cell or the watch ends, for what only the whole run can show."""
        return ()


def finding(
    kind: str,
    message: str,
    fix: str,
    places: Iterable[tuple[str, RawSite | Site | None]],
    evidence: Sequence[str] = (),
) -> Finding:
    resolved = ((label, site if isinstance(site, Site) else resolve(site)) for label, site in places)
    return Finding(kind, message, fix, *located(resolved), tuple(evidence))


def forward(trace: Trace, *names: str) -> list[Call]:
    return [call for call in trace.ops if call.phase == "forward" and (not names or call.name in names)]


def source_of(datum: Datum) -> Datum:
    """The value before any views, casts and dropout."""
    while datum.maker is not None and datum.maker.name in PASSING:
        datum = datum.maker.operands[0]
    return datum


def made_by(datum: Datum) -> str:
    maker = source_of(datum).maker
    return "" if maker is None else maker.name


def loss_function(call: Call) -> str:
    """The name of the loss function of nbdl's that the op is part of, or ""."""
    for name in call.within:
        if name.endswith(("_loss", "cross_entropy", "_with_logits", "kl_div")) and name[0] != "_":
            return name
    return ""


def entering(call: Call) -> list[Datum]:
    """The operands that were given to the function that the op is part of."""
    return [
        each
        for each in call.operands
        if each.role != "number"
        and (each.maker is None or each.maker.raw_site != call.raw_site or not loss_function(each.maker))
    ]


def is_data(datum: Datum) -> bool:
    return bool(datum.shape) and not any(each.role == "parameter" for each in upstream([datum]))


def compared(call: Call) -> tuple[Datum, Datum] | None:
    """A model's output and its target, if the op takes one from the other."""
    if call.name != "sub" or not all(each.shape for each in call.operands):
        return None
    first, second = call.operands
    if _comes_from_a_layer(first) == _comes_from_a_layer(second):
        return None
    output, target = (first, second) if _comes_from_a_layer(first) else (second, first)
    return (output, target) if is_data(target) and not target.requires_grad else None


def _comes_from_a_layer(datum: Datum) -> bool:
    """A step that was not sampled does not say which of its inputs are parameters, so this goes by ops."""
    return any(each.maker is not None and each.maker.name in PRODUCTS for each in upstream([datum]))


def layer_made(call: Call) -> RawSite | None:
    """Where the op's layer was made, if that is one of nbdl's."""
    modules = call.modules
    return modules[-1]._made if modules and modules[-1]._built_in else None


def has_weights(call: Call) -> bool:
    return call.name in PRODUCTS and any(source_of(each).role == "parameter" for each in call.operands)


def optimizers() -> list[Any]:
    from nbdl.optim.optimizer import _alive

    return list(_alive.values())


def held() -> set[int]:
    """The ids of the tensors that any optimizer holds."""
    return {id(each) for optimizer in optimizers() for each in parameters_of(optimizer)}
