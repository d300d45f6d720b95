"""Negative log-likelihoods of counts, of measurements, and of sequences that are not aligned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.core.promotion import expect_kind
from nbdl.nn.functional._arguments import layout
from nbdl.nn.functional.losses import _mode, _reduce
from nbdl.nn.functional.padding import pad
from nbdl.ops import losses

__all__ = ["ctc_loss", "gaussian_nll_loss", "poisson_nll_loss"]

Lengths = Tensor | Sequence[int]

_NEVER = -1e30
"""Stands for the log of 0, whose gradients would be NaN."""


@casting.in_float32
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Of counts `target`, given their rate or its log. `full` adds Stirling's estimate of `log(target!)`."""
    each = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        counts = target.clamp(min=1)
        each = each + core.where(
            target > 1, counts * counts.log() - counts + (2 * math.pi * counts).log() / 2, 0
        )
    return _reduce(each, _mode(size_average, reduce, reduction))


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Of `target` under a normal of mean `input`. A variance below `eps` counts as `eps`."""
    shape = layout("gaussian_nll_loss", input).shape
    variance = var if isinstance(var, Tensor) else core.full_like(input, var)
    if variance.shape == shape[:-1]:
        variance = variance.unsqueeze(-1)
    got = variance._data.shape
    if len(got) != len(shape) or [size for size, had in zip(got, shape, strict=True) if size != had] not in (
        [],
        [1],
    ):
        wanted = f"of shape {shape}, or with one of those sizes 1, or without the last"
        raise error(ValueError, f"gaussian_nll_loss: expected a var {wanted}, got {got}")
    plain = apply(losses.check_variances, (variance.detach(),))
    variance = variance - variance.detach() + plain.clamp(min=eps)  # the gradient passes the clamp
    each = (variance.log() + (input - target).square() / variance) / 2
    return _reduce(each + math.log(2 * math.pi) / 2 if full else each, _mode(None, None, reduction))


def _lengths(role: str, given: Any, batch: int, most: int) -> np.ndarray:
    lengths = np.array(given.tolist() if isinstance(given, Tensor) else [*map(int, given)]).reshape(-1)
    if lengths.dtype.kind != "i" or len(lengths) != batch or not 0 <= lengths.min() <= lengths.max() <= most:
        message = f"ctc_loss: expected {batch} integers from 0 to {most} as {role}, got {lengths.tolist()}"
        raise error(RuntimeError, message, "check that log_probs is (steps, batch, classes)")
    return lengths


def _with_blanks(targets: Tensor, lengths: np.ndarray, blank: int) -> Tensor:
    """Each target as a row with a blank before, between and after its labels, and blanks as padding."""
    if targets.shape != (lengths.sum(),) and (targets.ndim != 2 or len(targets) != len(lengths)):
        wanted = f"({len(lengths)}, longest), or joined as ({lengths.sum()},)"
        raise error(RuntimeError, f"ctc_loss: expected targets of {wanted}, got {targets._data.shape}")
    starts = lengths.cumsum() - lengths if targets.ndim == 1 else np.arange(len(lengths)) * targets.size(1)
    places = np.full((len(lengths), 2 * lengths.max() + 1), targets.numel())
    offsets = np.arange(lengths.max())
    places[:, 1::2] = np.where(offsets < lengths[:, None], starts[:, None] + offsets, targets.numel())
    return pad(targets.long().flatten(), (0, 1), value=blank)[core.tensor(places, device=targets.device)]


def _alignments(logs: Tensor, states: Tensor, running: Tensor, last: Tensor) -> Tensor:
    """The log of the total probability of the paths through `states` that end on the last label or after."""
    barred = states == pad(states, (2, 0), value=-1)[:, :-2]  # only a blank between unlike labels is skipped
    totals = pad(logs.new_zeros(len(states), 1), (0, states.size(1) - 1), value=_NEVER)
    emitted = logs.gather(2, states.expand(len(logs), -1, -1)).clamp(min=_NEVER)
    for step, active in zip(emitted.unbind(), running.unbind(), strict=True):
        shifted = pad(totals, (2, 0), value=_NEVER)
        ways = core.stack([totals, shifted[:, 1:-1], shifted[:, :-2].masked_fill(barred, _NEVER)])
        totals = core.where(active, ways.logsumexp(0) + step, totals)
    return pad(totals, (1, 0), value=_NEVER).gather(1, last + core.arange(2, device=last.device)).logsumexp(1)


@casting.in_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, of log-probabilities of (steps, batch, classes).

    "mean" first divides each loss by its target's length. The lengths are read.
    """
    shape, mode = expect_kind("ctc_loss", log_probs, "f")._data.shape, _mode(None, None, reduction)
    if len(shape) not in (2, 3) or 0 in shape:
        raise error(RuntimeError, f"ctc_loss: expected log_probs of (steps, batch, classes), got {shape}")
    if not 0 <= blank < shape[-1]:
        raise error(RuntimeError, f"ctc_loss: expected a blank from 0 to {shape[-1] - 1}, got {blank}")
    logs = log_probs.reshape(shape[0], -1, shape[-1]).to(core.promote_types(log_probs.dtype, core.float32))
    steps = _lengths("input_lengths", input_lengths, logs.size(1), shape[0])
    lengths = _lengths("target_lengths", target_lengths, logs.size(1), targets.size(-1))
    states = _with_blanks(
        targets.unsqueeze(0) if len(shape) == 2 and targets.ndim == 1 else targets, lengths, blank
    )
    states = apply(losses.check_labels, (states.to(logs.device),), (shape[-1], 0, RuntimeError))
    running = core.tensor(np.arange(shape[0])[:, None, None] < steps[:, None], device=logs.device)
    logs = core.where(running, logs, 0)
    each = -_alignments(logs, states, running, core.tensor(2 * lengths[:, None], device=logs.device))
    # Worth 0. It gives the gradient PyTorch's extra term, which the `log_softmax` before it cancels.
    mass = logs.exp()
    each = (each + (mass - mass.detach()).sum((0, 2))).masked_fill(
        each > -_NEVER / 2, 0 if zero_infinity else math.inf
    )
    if mode == "mean":
        each = each / core.tensor(lengths.clip(1), device=logs.device)
    return _reduce(each if len(shape) == 3 else each[0], mode).to(log_probs.dtype)
