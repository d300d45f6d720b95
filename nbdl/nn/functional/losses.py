"""Loss functions."""

from __future__ import annotations

import functools
import math

from nbdl import core
from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.core.promotion import expect_kind, expect_same_dtype, promote
from nbdl.core.tensors import expect_tensor
from nbdl.core.values import Layout
from nbdl.ops import losses
from nbdl.ops.spec import INT64, broadcast

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]

_REDUCTIONS = ("mean", "sum", "none")


def _mode(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction asked for, in today's spelling or in PyTorch's old one."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in _REDUCTIONS:
        raise error(ValueError, f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return reduction


def _reduce(each: Tensor, mode: str) -> Tensor:
    return each if mode == "none" else each.sum() if mode == "sum" else each.mean()


# ---- classes


def _labels(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The target as int64 labels, one for each place in `input` outside its class dimension."""
    shape, got = expect_kind(name, input, "f")._data.shape, expect_tensor(name, target)._data.shape
    if not shape:
        raise error(ValueError, f"{name}: expected an input of (samples, classes), got a 0-d tensor")
    wanted = shape[:1] + shape[2:] if len(shape) > 1 else ()
    if got != wanted:
        batches = len(shape) > 1 and got[:1] != shape[:1]
        fix = (
            "give one label for each sample"
            if batches
            else "give labels, with the classes in dimension 1 of the input"
        )
        if len(shape) > 2 and got == (shape[0], 1, *shape[2:]):
            fix = "drop the mask's channel with target.squeeze(1)"
        elif len(shape) == 4 and got[:1] == shape[:1] and got[1:] in ((3, *shape[2:]), (*shape[2:], 3)):
            fix += ". Here: map a mask's colours to class numbers, or take argmax of one-hot channels"
        elif len(shape) == 4 and len(got) == 3 and not batches and got != shape[:-1]:
            fix = f"resize the masks to {shape[2:]} with mode nearest, or the output to {got[1:]}"
        elif got == shape:
            fix += ". Here: turn one-hot rows into labels with target.argmax(1)"
        elif len(shape) > 2 and got == shape[:-1]:
            fix += ". Here: the classes come last, so pass input.movedim(-1, 1)"
        elif batches and got and shape[0] != got[0] and len(shape) == 2 and shape[0] == math.prod(got):
            fix += ". Here: flatten the labels too, with target.reshape(-1)"
        elif batches and got and got[0] and shape[0] % got[0] == 0:
            fix += ". Here: if a view(-1, n) changed the number of rows, use flatten(1) in its place"
        raise error(
            ValueError if batches else RuntimeError,
            f"{name}: an input of shape {shape} needs a target of shape {wanted}, got {got}",
            "drop the extra dimension with target.squeeze(-1)" if got == (*wanted, 1) else fix,
        )
    if target._data.dtype == INT64:
        return target
    if target.dtype is not core.uint8:
        raise error(
            RuntimeError,
            f"{name}: expected labels of nbdl.int64, got {target.dtype}",
            "use target.long()",
            clue=("dtype", target._data.dtype, 1),
        )
    return target.long()


def _class_weight(name: str, input: Tensor, weight: Tensor) -> Tensor:
    """`weight`, shaped to broadcast along the class dimension."""
    expect_same_dtype(name, input, weight)
    classes = input.size(min(1, input.ndim - 1))
    if weight._data.shape != (classes,):
        raise error(
            RuntimeError,
            f"{name}: expected one weight for each of {classes} classes, got {weight._data.shape}",
            f"give {classes} weights, or make the model's output as wide as they are",
        )
    return weight.view(classes, *[1] * (input.ndim - 2))


def _nll(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float, mode: str
) -> Tensor:
    labels, dim = _labels(name, input, target), min(1, input.ndim - 1)
    classes, counted = input.size(dim), labels != ignored
    safe = apply(losses.check_labels, (labels,), (classes, ignored, IndexError))
    weighted = input if weight is None else input * _class_weight(name, input, weight)
    each = -weighted.gather(dim, safe.unsqueeze(dim)).squeeze(dim)
    if smoothing:
        each = each * (1 - smoothing) - weighted.sum(dim) * (smoothing / classes)
    each = core.where(counted, each, 0)
    if mode != "mean":
        return _reduce(each, mode)
    shares = (
        counted if weight is None else weight.index_select(0, safe.reshape(-1)).view(safe.shape) * counted
    )
    return each.sum() / shares.sum()


@casting.in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each label, from log-probabilities of (samples, classes, ...)."""
    return _nll("nll_loss", input, target, weight, ignore_index, 0, _mode(size_average, reduce, reduction))


@functools.lru_cache(256)
def _are_rows_and_labels(input: Layout, target: Layout) -> bool:
    """Whether the op of its own serves: logits of (samples, classes), and int64 labels."""
    fits = len(input.shape) == 2 and input.shape[1] > 0 and target.shape == input.shape[:1]
    return fits and input.dtype.kind == "f" and target.dtype == INT64


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Of logits (samples, classes, ...), against labels or against probabilities of the logits' shape."""
    mode = _mode(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise error(RuntimeError, f"label_smoothing must be between 0 and 1, got {label_smoothing}")
    if casting.regions:
        input, target, weight = map(casting.raised, (input, target, weight))
    plain = weight is None and not label_smoothing
    shape = expect_tensor("cross_entropy", input)._data.shape
    if plain and isinstance(target, Tensor) and _are_rows_and_labels(input._data.layout, target._data.layout):
        return apply(losses.cross_entropy, (input, target), (ignore_index, mode))
    if expect_tensor("cross_entropy", target)._data.shape == shape and target.is_floating_point():
        if ignore_index >= 0:
            raise error(
                RuntimeError, "cross_entropy: ignore_index does not apply to a target of probabilities"
            )
        dim = min(1, len(shape) - 1)
        shares = target * (1 - label_smoothing) + label_smoothing / shape[dim] if label_smoothing else target
        shares = shares if weight is None else shares * _class_weight("cross_entropy", input, weight)
        return _reduce(-(input.log_softmax(dim) * shares).sum(dim), mode)
    labels = _labels("cross_entropy", input, target)
    logs = input.log_softmax(min(1, len(shape) - 1))
    return _nll("cross_entropy", logs, labels, weight, ignore_index, label_smoothing, mode)


def _same_shape(name: str, input: Tensor, target: Tensor) -> None:
    a, b = expect_kind(name, input, "f")._data.shape, expect_kind(name, target, "f")._data.shape
    if a != b:
        fix = "use input.squeeze(-1)" if a == (*b, 1) else "reshape one of them"
        if len(a) > 2 and a == (*b[:1], 1, *b[1:]):
            fix = "give the mask a channel with target.unsqueeze(1)"
        if len(a) == 2 and a[1] > 1 and a[:1] == b:
            fix += f". Here: for one label among {a[1]} classes use cross_entropy"
        raise error(ValueError, f"{name}: the target's shape {b} must be the same as the input's, {a}", fix)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    if casting.regions and local.context.autocast is not None and getattr(input, "is_cuda", False):
        raise error(
            RuntimeError,
            "binary_cross_entropy and BCELoss are unsafe to autocast: 16 bits round a probability to 0 or 1",
            "pass logits to binary_cross_entropy_with_logits or BCEWithLogitsLoss",
        )
    _same_shape("binary_cross_entropy", input, target)
    expect_same_dtype("binary_cross_entropy", input, target)
    each = apply(losses.bce, (input, target))
    return _reduce(
        each if weight is None else each * weight.expand_as(each), _mode(size_average, reduce, reduction)
    )


@casting.in_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    name = "binary_cross_entropy_with_logits"
    _same_shape(name, input, target)
    logits, target = promote(name, input, target)
    each = apply(losses.bce_with_logits, (logits, target))
    if pos_weight is not None:
        each = each + (pos_weight - 1) * target * apply(losses.bce_with_logits, (logits, logits.new_ones(())))
    return _reduce(each if weight is None else each * weight, _mode(size_average, reduce, reduction))


@casting.in_float32
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Of log-probabilities `input` from `target`. The divergence proper is `reduction="batchmean"`."""
    mode = _mode(size_average, reduce, "sum" if reduction == "batchmean" else reduction)
    input, target = promote("kl_div", expect_kind("kl_div", input, "f"), expect_kind("kl_div", target, "f"))
    each = (
        target.exp() * (target - input)
        if log_target
        else apply(losses.xlogy, (target, target)) - target * input
    )
    total = _reduce(each, mode)
    return total / len(input) if reduction == "batchmean" and mode == "sum" and input.ndim else total


# ---- distances


def _gap(name: str, input: Tensor, target: Tensor) -> Tensor:
    a, b = expect_tensor(name, input)._data.shape, expect_tensor(name, target)._data.shape
    if a != b:
        warn(
            f"{name}: an input of shape {a} and a target of shape {b} "
            f"broadcast to {broadcast(name, a, b)}, which is rarely meant"
        )
    return casting.raised(input) - casting.raised(target) if casting.regions else input - target


def _reduce_weighted(each: Tensor, weight: Tensor | None, mode: str) -> Tensor:
    if weight is None:
        return _reduce(each, mode)
    each = _weighted(each, weight)
    return each.sum() / weight.sum() if mode == "mean" else _reduce(each, mode)


def _weighted(each: Tensor, weight: Tensor) -> Tensor:
    if weight.shape != each.shape:
        raise error(
            ValueError, f"expected a weight of the input's shape {each._data.shape}, got {weight._data.shape}"
        )
    return each * weight


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    return _reduce_weighted(
        _gap("mse_loss", input, target).square(), weight, _mode(size_average, reduce, reduction)
    )


@casting.in_float32
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    return _reduce_weighted(
        _gap("l1_loss", input, target).abs(), weight, _mode(size_average, reduce, reduction)
    )


def _huber(gap: Tensor, delta: float) -> Tensor:
    size = gap.abs()
    return core.where(size < delta, gap.square() * 0.5, (size - 0.5 * delta) * delta)


@casting.in_float32
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    if delta <= 0:
        raise error(RuntimeError, f"huber_loss: delta must be positive, got {delta}")
    each = _huber(_gap("huber_loss", input, target), delta)
    return _reduce(each if weight is None else _weighted(each, weight), _mode(None, None, reduction))


@casting.in_float32
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    if beta < 0:
        raise error(RuntimeError, f"smooth_l1_loss: beta must not be negative, got {beta}")
    gap = _gap("smooth_l1_loss", input, target)
    return _reduce(_huber(gap, beta) / beta if beta else gap.abs(), _mode(size_average, reduce, reduction))
