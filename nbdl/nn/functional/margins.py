"""Losses that ask for a margin between scores or distances."""

from __future__ import annotations

from collections.abc import Callable

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor, casting
from nbdl.core.dispatch import apply
from nbdl.nn.functional._arguments import expect_one_of, layout
from nbdl.nn.functional.activations import logsigmoid
from nbdl.nn.functional.distances import pairwise_distance
from nbdl.nn.functional.losses import _class_weight, _labels, _mode, _reduce
from nbdl.ops import losses

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


def _same_rank(name: str, *tensors: Tensor) -> None:
    shapes = [layout(name, each).shape for each in tensors]
    if len(set(map(len, shapes))) > 1:
        raise error(
            RuntimeError, f"{name}: expected as many dimensions in each argument, got shapes {shapes}"
        )


def _expect_scores(name: str, input: Tensor) -> int:
    """The number of classes."""
    shape = layout(name, input).shape
    if len(shape) not in (1, 2) or not shape[-1]:
        raise error(RuntimeError, f"{name}: expected scores of (samples, classes) or (classes,), got {shape}")
    return shape[-1]


@casting.in_float32
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for targets of 1 and -1."""
    _same_rank("margin_ranking_loss", input1, input2, target)
    return _reduce((margin - target * (input1 - input2)).clamp(min=0), _mode(size_average, reduce, reduction))


@casting.in_float32
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The input where the target is 1, and `max(0, margin - input)` where it is -1."""
    each = core.where(target != -1, input, 0) + core.where(target != 1, (margin - input).clamp(min=0), 0)
    return _reduce(each, _mode(size_average, reduce, reduction))


@casting.in_float32
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    a, b, signs = (layout(name, each).shape for each in (input1, input2, target))
    if len(signs) > 1 or not len(a) == len(b) == len(signs) + 1:
        wanted = "two inputs of (samples, features) and a target of (samples,), or all without the samples"
        raise error(RuntimeError, f"{name}: expected {wanted}, got {a}, {b} and {signs}")
    squares = (input1.square().sum(-1) + 1e-12) * (input2.square().sum(-1) + 1e-12)
    cosine = (input1 * input2).sum(-1) / squares.sqrt()
    each = core.where(target == 1, 1 - cosine, core.where(target == -1, (cosine - margin).clamp(min=0), 0))
    return _reduce(each, _mode(size_average, reduce, reduction))


@casting.in_float32
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    return _reduce(-logsigmoid(input * target.expand_as(input)), _mode(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Binary cross-entropy of logits, averaged over the classes in the last dimension."""
    each = (target - 1) * logsigmoid(-input) - target * logsigmoid(input)
    return _reduce(
        (each if weight is None else each * weight).mean(-1), _mode(size_average, reduce, reduction)
    )


@casting.in_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The sum of `max(0, margin - score[label] + score[other]) ** p`, over the number of classes."""
    name = "multi_margin_loss"
    expect_one_of(name, "p", p, (1, 2), ValueError)
    classes = _expect_scores(name, input)
    if input.ndim == 1 and target.shape == (1,):
        input = input.unsqueeze(0)
    labels = apply(
        losses.check_labels, (_labels(name, input, target),), (classes, 0, RuntimeError)
    ).unsqueeze(-1)
    short = (
        (margin - input.gather(-1, labels) + input)
        .relu()
        .masked_fill(labels == core.arange(classes, device=input.device), 0)
    )
    short = short.square() if p == 2 else short
    if weight is not None:
        short = short * _class_weight(name, input, weight)[labels]
    return _reduce(short.mean(-1), _mode(size_average, reduce, reduction))


@casting.in_float32
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As `multi_margin_loss`, for several labels. Each row of `target` lists them, up to its first -1."""
    name = "multilabel_margin_loss"
    classes = _expect_scores(name, input)
    if layout(name, target).shape != input.shape or target.dtype is not core.int64:
        got = f"{target.dtype} of {target._data.shape}"
        raise error(RuntimeError, f"{name}: expected an int64 target of shape {input._data.shape}, got {got}")
    labels = apply(losses.check_labels, (target,), (classes, -1, RuntimeError))
    listed = ((target < 0).cumsum(-1) == 0).unsqueeze(-1)
    others = ~(listed & (labels.unsqueeze(-1) == core.arange(classes, device=input.device))).any(-2, True)
    short = (1 - input.gather(-1, labels).unsqueeze(-1) + input.unsqueeze(-2)).relu()
    each = core.where(listed & others, short, 0).sum((-2, -1)) / classes
    return _reduce(each, _mode(size_average, reduce, reduction))


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + distance(anchor, positive) - distance(anchor, negative))`.

    With `swap` the positive stands in for the anchor where it is nearer to the negative.
    """
    _same_rank("triplet_margin_loss", anchor, positive, negative)
    if margin <= 0:
        raise error(ValueError, f"triplet_margin_loss: expected a positive margin, got {margin}")
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = core.minimum(far, distance(positive, negative))
    return _reduce((margin + near - far).clamp(min=0), _mode(None, None, reduction))


@casting.in_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` in the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=_mode(size_average, reduce, reduction),
    )
