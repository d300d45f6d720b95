"""A loss that is given probabilities where it wants logits or their logarithms."""

from __future__ import annotations

from collections.abc import Iterator

from nbdl.diagnose.checks.check import (
    Check,
    entering,
    finding,
    forward,
    layer_made,
    loss_function,
    made_by,
    source_of,
)
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.measures import span
from nbdl.diagnose.trace import Call, Datum, Trace

_SQUASHING = ("softmax", "sigmoid")
_APPLIES = {"cross_entropy": "softmax", "log_softmax": "softmax", "bce_with_logits": "sigmoid"}


class DoubleActivation(Check):
    def examine(self, trace: Trace) -> Iterator[Finding]:
        for call in forward(trace):
            function = loss_function(call)
            if call.name in _APPLIES or (call.name == "sigmoid" and made_by(call.operands[0]) == "sigmoid"):
                given = call.operands[0]
                if made_by(given) in _SQUASHING and (
                    function or call.name != "log_softmax" or _is_twin(call)
                ):
                    name, again = function or call.name, _APPLIES.get(call.name, call.name)
                    message = f"{name} applies {again} itself, and is given the result of {made_by(given)}"
                    yield _report(message, f"remove the {made_by(given)}, and pass the logits", given, call)
            elif function == "nll_loss":
                for given in entering(call):
                    if made_by(given) in (*_SQUASHING, "linear", "conv") and len(given.shape) > 1:
                        what = "probabilities" if made_by(given) in _SQUASHING else "logits"
                        fix = "use log_softmax, or give the logits to cross_entropy"
                        yield _report(
                            f"nll_loss wants log-probabilities, and is given {what}", fix, given, call
                        )
            elif function == "kl_div" and call.name == "mul":
                given = call.operands[1]
                if given in entering(call) and made_by(given) in _SQUASHING:
                    message = "kl_div wants log-probabilities as its input, and is given probabilities"
                    yield _report(message, "use log_softmax for the first argument", given, call)


def _is_twin(call: Call) -> bool:
    return made_by(call.operands[0]) == "softmax"


def _report(message: str, fix: str, given: Datum, call: Call) -> Finding:
    maker = source_of(given).maker
    assert maker is not None
    # In a Sequential the line of the call says nothing, and the line that added the layer does.
    places = [
        ("layer made at", layer_made(maker)),
        (f"{maker.name} at", maker.raw_site),
        ("given to the loss at", call.raw_site),
    ]
    return finding("double-activation", message, fix, places, [f"its values are {span(given.array)}"])
