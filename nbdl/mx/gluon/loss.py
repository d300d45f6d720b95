"""Losses. Each gives one number for each sample, and `sample_weight` multiplies its elements before that."""

from __future__ import annotations

import math
from typing import Any

from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.mx import ndarray as nd
from nbdl.mx._ops.picking import within
from nbdl.mx.base import explain_missing
from nbdl.mx.gluon.block import HybridBlock
from nbdl.mx.ndarray._calls import call
from nbdl.nn import functional

__all__ = [
    "CTCLoss", "CosineEmbeddingLoss", "HingeLoss", "HuberLoss", "KLDivLoss", "L1Loss", "L2Loss",
    "LogisticLoss", "Loss", "PoissonNLLLoss", "SigmoidBCELoss", "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss", "SoftmaxCrossEntropyLoss", "SquaredHingeLoss", "TripletLoss",
]  # fmt: skip

Weight = float | None


def _apply_weighting(F: Any, loss: Any, weight: Weight = None, sample_weight: Any = None) -> Any:
    """This and `_reshape_like` keep MXNet's names, since users' own losses import them."""
    loss = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return x if F is nd and x.shape == y.shape else F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    def __init__(self, weight: Weight = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def extra_repr(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _mean(self, F: Any, each: Any, sample_weight: Any) -> Any:
        return F.mean(
            _apply_weighting(F, each, self._weight, sample_weight), axis=self._batch_axis, exclude=True
        )


class _Pointwise(Loss):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean(F, self._each(F, pred, _reshape_like(F, label, pred)), sample_weight)


class L2Loss(_Pointwise):
    """Half the squared error."""

    def __init__(self, weight: Weight = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(pred - label) * 0.5


class L1Loss(_Pointwise):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class HuberLoss(_Pointwise):
    def __init__(self, rho: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._rho = rho

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class HingeLoss(_Pointwise):
    """Labels are -1 and 1."""

    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - label * pred)


class SquaredHingeLoss(HingeLoss):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._each(F, pred, label))


class LogisticLoss(_Pointwise):
    def __init__(
        self, weight: Weight = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if label_format not in ("signed", "binary"):
            raise error(ValueError, f"label_format is 'signed' or 'binary', got {label_format!r}")
        self._signed = label_format == "signed"

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1) * 0.5 if self._signed else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    def __init__(self, from_sigmoid: bool = False, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        return self._mean(
            F, _apply_weighting(F, if_true * label, None, pos_weight) + if_false * (1 - label), sample_weight
        )


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, within(labels, logits._data.shape[1]), reduction="none")


class SoftmaxCrossEntropyLoss(Loss):
    """`from_logits` says that `pred` is a log-softmax already."""

    def __init__(
        self, axis: int = -1, sparse_label: bool = True, from_logits: bool = False, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        usual = F is nd and self._sparse_label and not self._from_logits and sample_weight is None
        usual = usual and self._axis in (1, -1) and not self._batch_axis and isinstance(label, nd.NDArray)
        if usual and len(pred.shape) == 2 and label.shape == pred.shape[:1]:  # the runtime has that as one op
            return _apply_weighting(
                F, call(_cross_entropy, [pred, label], name="SoftmaxCELoss"), self._weight
            )
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            each = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            each = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._mean(F, -each, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """Summed over the classes, as in MXNet 1.9.1."""

    def __init__(self, from_logits: bool = True, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        each = _apply_weighting(F, (F.log(label + 1e-12) - logs) * label, self._weight, sample_weight)
        return F.sum(each, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """The blank is the last class, and labels are filled up with -1."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: Weight = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise error(
                ValueError, f"expected layouts NTC or TNC and NT or TN, got {layout!r} and {label_layout!r}"
            )
        super().__init__(weight, label_layout.find("N"), **kwargs)
        self._time_axis = layout.find("T")

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        inputs = F.swapaxes(pred, 0, self._time_axis), F.swapaxes(label, 0, self._batch_axis)
        given = pred_lengths is not None, label_lengths is not None
        loss = F.CTCLoss(*inputs, pred_lengths, label_lengths, *given, "last")
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(HingeLoss):
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:  # type: ignore[override]
        near, far = (F.square(pred - _reshape_like(F, each, pred)) for each in (positive, negative))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """One number for the whole batch."""

    def __init__(
        self,
        weight: Weight = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        each = rate - log_rate * target
        if self._compute_full:
            count = F.maximum(target, 1)
            each = each + ((count + 0.5) * F.log(count) - count + 0.5 * math.log(math.tau)) * (target > 1)
        return F.mean(_apply_weighting(F, each, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """Labels are 1 for a pair that is alike and -1 for one that is not. The result is (batch, 1)."""

    def __init__(self, weight: Weight = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = _reshape_like(F, input1, input2)
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), 1e-12)
        cosine, label = (each.reshape((-1, 1)) for each in (F.sum(input1 * input2, axis=-1) / lengths, label))
        alike, unlike = (F.broadcast_equal(label, F.ones_like(label) * sign) for sign in (1, -1))
        each = alike * (1 - cosine) + unlike * F.relu(cosine - self._margin)
        return _apply_weighting(F, each, self._weight, sample_weight)


explain_missing(__name__)
