"""Running measures of predictions. They read values, and compute in NumPy."""

from __future__ import annotations

import math
from typing import Any

import numpy

from nbdl.base.errors import error
from nbdl.mx.base import listed
from nbdl.mx.metric._base import EvalMetric, Names, Values, _pairs, alias, check_label_shapes, register


def _classes(label: Values, count: int) -> Values:
    check_label_shapes(label.flat, range(count))
    return label.astype(int).ravel()


@alias("acc")
class Accuracy(EvalMetric):
    def __init__(self, axis: int = 1, name: str = "accuracy", *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, axis=axis, **kwargs)
        self.axis = axis

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        chosen = (pred if pred.shape == label.shape else pred.argmax(self.axis)).astype(int).ravel()
        return (chosen == _classes(label, chosen.size)).sum(), chosen.size


@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    def __init__(self, top_k: int = 1, name: str = "top_k_accuracy", *args: Any, **kwargs: Any) -> None:
        super().__init__(f"{name}_{top_k}", *args, top_k=top_k, **kwargs)
        self.top_k = top_k

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        best = pred.argpartition(-self.top_k)[:, -self.top_k :]
        return (best == _classes(label, len(pred))[:, None]).sum(), len(pred)


class _Scored(EvalMetric):
    """A score of summed statistics: the mean of each update's ("macro"), or one of them all ("micro")."""

    def __init__(
        self, name: str = "", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names)

    def _statistics(self, label: Values, pred: Values) -> Values:
        """How often each of label 0 and 1 met each of prediction 0 and 1."""
        labels = _classes(label, len(pred))
        if len(numpy.unique(labels)) > 2:
            raise error(ValueError, f"{type(self).__name__} currently only supports binary classification")
        return numpy.bincount(2 * (labels == 1) + (pred.argmax(1) == 1), minlength=4).astype(float)

    def _score(self, *statistics: float) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        seen: Any = sum(self._statistics(label, pred) for label, pred in _pairs(labels, preds))
        self.sum_metric = self.sum_metric + (self._score(*seen) if self.average == "macro" else seen)
        self.num_inst += 1

    def _value(self, total: Any, count: int) -> Any:
        return float(total / count if self.average == "macro" else self._score(*total))


@register
class F1(_Scored):
    _name = "f1"

    def _score(self, *statistics: float) -> float:
        _, false_alarms, misses, hits = statistics
        return 2 * hits / (2 * hits + false_alarms + misses) if hits else 0.0


@register
class MCC(_Scored):
    _name = "mcc"

    def _score(self, *statistics: float) -> float:
        a, b, c, d = statistics
        return (a * d - b * c) / math.sqrt(math.prod(each or 1 for each in (a + b, a + c, d + b, d + c)))


@alias("pearsonr")
class PearsonCorrelation(_Scored):
    _name = "pearsonr"

    def _statistics(self, label: Values, pred: Values) -> Values:
        x, y = (each.ravel().astype(float) for each in check_label_shapes(label, pred, shape=True))
        return numpy.array([x.size, x.sum(), y.sum(), x @ x, y @ y, x @ y])

    def _score(self, *statistics: float) -> float:
        n, x, y, xx, yy, xy = statistics
        return (n * xy - x * y) / numpy.sqrt((n * xx - x * x) * (n * yy - y * y))


def _misses(label: Values, pred: Values) -> Values:
    label, pred = (each[:, None] if each.ndim == 1 else each for each in (label, pred))
    return label - pred


@register
class MAE(EvalMetric):
    _name = "mae"

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return abs(_misses(label, pred)).mean(), 1


@register
class MSE(EvalMetric):
    _name = "mse"

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return (_misses(label, pred) ** 2).mean(), 1


@register
class RMSE(EvalMetric):
    _name = "rmse"

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return (_misses(label, pred) ** 2).mean() ** 0.5, 1


@alias("ce", "cross-entropy")
class CrossEntropy(EvalMetric):
    _name = "cross-entropy"

    def __init__(self, eps: float = 1e-12, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, eps=eps, **kwargs)
        self.eps = eps

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        chances = pred[numpy.arange(len(pred)), _classes(label, len(pred))]
        return -numpy.log(chances + self.eps).sum(), len(pred)


@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    _name = "nll-loss"


@register
class Perplexity(EvalMetric):
    def __init__(
        self, ignore_label: int | None, axis: int = -1, name: str = "perplexity", **kwargs: Any
    ) -> None:
        super().__init__(name, ignore_label=ignore_label, **kwargs)
        self.ignore_label, self.axis = ignore_label, axis

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        rows = numpy.moveaxis(pred, self.axis, -1).reshape(-1, pred.shape[self.axis])
        labels = _classes(label, len(rows))
        (counted,) = numpy.nonzero(labels != self.ignore_label)
        return -numpy.log(rows[counted, labels[counted]].clip(1e-10)).sum(), len(counted)

    def _value(self, total: Any, count: int) -> Any:
        return math.exp(total / count)


@register
class Loss(EvalMetric):
    """The mean of the predictions themselves."""

    _name = "loss"

    def update(self, _: Any, preds: Any) -> None:
        for pred in listed(preds):
            self.sum_metric += float(numpy.asarray(pred).sum())
            self.num_inst += pred.size
