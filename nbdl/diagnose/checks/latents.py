"""Encoders that the decoder's gradient does not reach, and that another term of the loss keeps busy."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nbdl.diagnose import naming
from nbdl.diagnose.checks.check import Check, finding, forward, has_weights, source_of
from nbdl.diagnose.checks.gradients import parameters_behind
from nbdl.diagnose.cutting import Cut, Flow, cut_at, drawing, passes_gradient
from nbdl.diagnose.findings import Finding
from nbdl.diagnose.journal import Key, key_of
from nbdl.diagnose.trace import Call, Datum, Trace, downstream, upstream


class DetachedSample(Check):
    """A VAE whose code is drawn without a gradient. Its encoder still has one, from the KL term."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        draws: dict[Key, list[Cut]] = {}
        for cut in filter(None, map(drawing, forward(trace))):
            draws.setdefault(key_of(cut.call.raw_site), []).append(cut)
        for root in (root for each in trace.passes if each.adds and draws for root in each.roots):
            live = {each for each in upstream([root], passes_gradient) if each.requires_grad}
            for cuts in draws.values():
                yield from self._explain(cuts, live)

    def _explain(self, cuts: list[Cut], live: set[Datum]) -> Iterator[Finding]:
        made = {each for cut in cuts for each in cut.call.results}
        given = [
            cut
            for cut in cuts
            if any(source_of(each) in live and each not in made for each in cut.call.operands)
        ]
        if not given:
            return

        def carries(call: Call) -> bool:
            return bool(drawing(call)) or (call.grad_enabled and not cut_at(call) and not has_weights(call))

        uses = [call for call in downstream(made, carries) if not drawing(call)]
        layer = next((call for call in uses if has_weights(call) and call.results[0] in live), None)
        if layer is None or any(map(_weighs, uses)) or not (behind := parameters_behind(given[0].call)):
            return
        yield finding(
            "cut-gradient",
            f"{given[0].how} passes no gradient, so what is computed from the sample does not train "
            + naming.parameters(behind),
            given[0].fix,
            [("cut at", given[0].call.raw_site), ("used at", layer.raw_site)],
            ["they learn only from the loss's other terms, such as a KL divergence"],
        )


def _weighs(call: Call) -> bool:
    """Whether it may multiply log-probabilities by rewards, as REINFORCE does in place of a gradient."""
    many = {each for each in call.operands if math.prod(each.shape) > 1}
    is_product = call.name in ("mul", "matmul") and not has_weights(call) and "log_prob" not in call.within
    return is_product and len(many) > 1 and passes_gradient(call)


class NoStraightThrough(Check):
    """A VQ-VAE that decodes the nearest codes themselves. Its encoder has only the commitment term."""

    def examine(self, trace: Trace) -> Iterator[Finding]:
        choices = {key_of(call.raw_site): call for call in forward(trace, "argmin")}
        if not choices or not trace.passes:
            return
        live = Flow(trace).live

        def is_layer(call: Call) -> bool:
            return (
                has_weights(call)
                and call.scope is not None
                and bool(call.scope[3])
                and call.results[0] in live
            )

        for choice in choices.values():
            behind = upstream(choice.operands, lambda call: not is_layer(call))
            encoder = next((each.maker for each in behind if each.maker and is_layer(each.maker)), None)
            if encoder is None or any(map(is_layer, downstream(encoder.results, passes_gradient))):
                continue
            decoder = next(filter(is_layer, downstream(choice.results)), None)
            if (
                decoder is not None
                and decoder.operands[0] in live
                and (cut_off := parameters_behind(encoder))
            ):
                yield finding(
                    "cut-gradient",
                    "argmin passes no gradient, so what is computed from the chosen codes does not train "
                    + naming.parameters(cut_off),
                    "pass the gradient straight through, by decoding z + (codes - z).detach()",
                    [("cut at", choice.raw_site), ("used at", decoder.raw_site)],
                    ["they learn only from the loss's other terms, such as the commitment"],
                )
