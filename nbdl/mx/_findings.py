"""The doctor in MXNet's terms: mistakes that only its rules make possible, and its words for the fixes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nbdl.base.context import local
from nbdl.base.sites import RawSite
from nbdl.diagnose import findings, naming, watching
from nbdl.diagnose.checks.check import finding
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import key_of
from nbdl.mx._modes import modes
from nbdl.mx._wording import in_its_words
from nbdl.mx.ndarray._trail import Step, Variable, upstream

_LINEAR = frozenset(
    [
        "broadcast_add",
        "elemwise_add",
        "add",
        "add_n",
        "sum",
        "mean",
        "reshape",
        "MakeLoss",
        "make_loss",
        "_plus_scalar",
        "_mul_scalar",
        "_div_scalar",
    ]
)
_COMPARISONS = ("equal", "greater", "lesser", "logical")


def _names(variables: Sequence[Variable], steps: Sequence[Step]) -> str:
    scopes = [step.scope for step in steps]
    while any(scope and scope[0] for scope in scopes):
        scopes = [scope[0] if scope and scope[0] else scope for scope in scopes]
    around = list(dict.fromkeys(layer for scope in scopes if scope and (layer := scope[1]()) is not None))
    names = sorted(naming.name_of(each.leaf, around) for each in variables[:64])
    if len(variables) > 3:
        names[2:] = [f"{len(variables) - 2} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def overwritten(lost: Sequence[Variable], steps: Sequence[Step], earlier: RawSite | None, site: Any) -> None:
    label = "overwritten in a loop at" if key_of(earlier) == key_of(site) else "overwritten at"
    watching.report(
        finding(
            "overwritten-gradient",
            f"a second backward() overwrites the gradients of {_names(lost, steps)}, which no step has used",
            "differentiate once, with autograd.backward([first, second]); or set grad_req to 'add', and call "
            "zero_grad() after each step",
            [
                (label, site),
                ("computed at", earlier),
            ],
            ["under grad_req='write' only the last backward() counts"],
        )
    )


def _carries(source: Any) -> bool:
    return source.__class__ is Variable or (source.__class__ is Step and source.time > 0)


def _described(name: str) -> tuple[str, str]:
    if any(word in name for word in _COMPARISONS):
        return f"a comparison ({name})", "use a soft form such as sigmoid, or soft + BlockGrad(hard - soft)"
    if "sample" in name or "random" in name:
        return f"a random draw ({name})", "weigh the draw's log-probability by the loss, or sample softly"
    return name, "remove it" if name == "BlockGrad" else "use the values themselves, or their softmax"


def cut_off(steps: Sequence[Step], variables: Sequence[Variable], trains: bool, site: RawSite | None) -> None:
    """Name the operator behind which variables got zeros. `trains` says whether any gradient flowed."""
    for variable in variables:
        variable.fed = variable.fed or variable.leaf._grad is not None
    starved = {each for each in variables if not each.fed}
    for step in steps if starved else ():
        # BlockGrad is meant to do this. If it goes on for a whole run, the doctor's own check says so.
        if step.time or not any(map(_carries, step.inputs)) or (step.name == "BlockGrad" and trains):
            continue
        if behind := [each for each in upstream([step])[1] if each in starved]:
            starved -= set(behind)
            how, fix = _described(step.name)
            users = [("used at", each.site) for each in steps if each.time and step in each.inputs]
            gets = "gets" if len(behind) == 1 else "get"
            message = (
                f"{_names(behind, steps)} {gets} a gradient of zero: {how} cuts the only path from the loss"
            )
            places = [("cut at", step.site), *users[:1], ("differentiated at", site)]
            watching.report(finding("cut-gradient", message, fix, places))


def dead_terms(head: Any, steps: Sequence[Step]) -> None:
    """Name what is added to the loss, comes from variables, and passes them no gradient."""
    sums = [head] if head.__class__ is Step and head.time else []
    for step in sums:
        for term in step.inputs if step.name in _LINEAR else ():
            if term.__class__ is not Step or term in sums:
                continue
            if term.time:
                sums.append(term)
                continue
            cuts = (each for each in upstream([term])[0] if not each.time and any(map(_carries, each.inputs)))
            if (cut := next(cuts, None)) is not None:
                how, fix = _described(cut.name)
                behind = _names(upstream([cut])[1], steps)
                message = f"a term of the loss trains nothing: {how} cuts it off from {behind}"
                places = [("cut at", cut.site), ("added to the loss at", step.site)]
                watching.report(finding("cut-gradient", message, fix, places))


def _reworded(found: Finding) -> Finding:
    """Only if this thread's last backward pass was MXNet's."""
    if modes.last_pass is None or getattr(local.context.journal, "_site", None) != key_of(
        modes.last_pass.site
    ):
        return found
    return replace(found, message=in_its_words(found.message), fix=in_its_words(found.fix))


findings.wordings.append(_reworded)
