"""What a metric is, and how one is made of others or of a function."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from nbdl.base.errors import error
from nbdl.mx.base import Registry, listed

_registry = Registry("metric")
register, alias = _registry.register, _registry.alias
Names = Sequence[str] | None
Values = numpy.ndarray


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    sizes = [each.shape if shape else len(each) for each in (labels, preds)]
    if sizes[0] != sizes[1]:
        raise error(ValueError, f"Shape of labels {sizes[0]} does not match shape of predictions {sizes[1]}")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


def _pairs(labels: Any, preds: Any) -> Iterator[tuple[Values, Values]]:
    for label, pred in zip(*check_label_shapes(listed(labels), listed(preds)), strict=True):
        yield numpy.asarray(label), numpy.asarray(pred)


class EvalMetric:
    """Subclasses write `update(labels, preds)`, which adds to `sum_metric` and `num_inst`."""

    _name = ""
    _earlier: tuple[Any, int] = (0.0, 0)
    """The totals that `reset_local` has cleared."""

    def __init__(
        self, name: str = "", output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name or self._name)
        self.output_names, self.label_names, self._kwargs = output_names, label_names, kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        labels = [label[name] for name in (label if self.label_names is None else self.label_names)]
        self.update(
            labels, [pred[name] for name in (pred if self.output_names is None else self.output_names)]
        )

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in _pairs(labels, preds):
            total, count = self._measure(label, pred)
            self.sum_metric += float(total)
            self.num_inst += int(count)

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        raise error(NotImplementedError, f"{type(self).__name__} has no update method")

    def _value(self, total: Any, count: int) -> Any:
        return total / count

    def reset(self) -> None:
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0
        self.global_sum_metric, self.global_num_inst = self._earlier = 0.0, 0

    def reset_local(self) -> None:
        """Start `get` afresh, and leave `get_global` running."""
        if type(self).get is not EvalMetric.get:  # it keeps totals of its own
            return self.reset()
        self._earlier = self._earlier[0] + self.sum_metric, self._earlier[1] + self.num_inst
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        return self.name, self._value(self.sum_metric, self.num_inst) if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        total, count = self._earlier
        return (
            (self.name, self._value(total + self.sum_metric, count + self.num_inst)) if count else self.get()
        )

    def get_name_value(self) -> list[tuple[str, Any]]:
        return list(zip(*map(listed, self.get()), strict=True))

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return list(zip(*map(listed, self.get_global()), strict=True))


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """A metric from itself, a name, a function of NumPy arrays, or a list of those."""
    if isinstance(metric, EvalMetric):
        return metric
    if isinstance(metric, list):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if isinstance(metric, str) and metric.startswith("{"):
        metric = json.loads(metric)
    if isinstance(metric, dict):
        return create(**metric)
    return (
        CustomMetric(metric, *args, **kwargs) if callable(metric) else _registry.find(metric)(*args, **kwargs)
    )


@alias("composite")
class CompositeEvalMetric(EvalMetric):
    def __init__(self, metrics: Any = None, name: str = "composite", *args: Any, **kwargs: Any) -> None:
        self.metrics = [create(each) for each in metrics or ()]
        super().__init__(name, *args, **kwargs)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        label, pred = (
            {key: value for key, value in given.items() if names is None or key in names}
            for given, names in ((label, self.label_names), (pred, self.output_names))
        )
        for metric in self.metrics:
            metric.update_dict(label, pred)

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def _joined(self, method: str) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in getattr(metric, method)()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get(self) -> tuple[Any, Any]:
        return self._joined("get_name_value")

    def get_global(self) -> tuple[Any, Any]:
        return self._joined("get_global_name_value")


@register
class CustomMetric(EvalMetric):
    """`feval(label, pred)` gives a number, or a sum and a count."""

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        **kwargs: Any,
    ) -> None:
        own = feval.__name__
        super().__init__(name or (f"custom({own})" if "<" in own else own), **kwargs)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        super().update(labels, listed(preds)[: len(listed(labels))] if self._allow_extra_outputs else preds)

    def _measure(self, label: Values, pred: Values) -> tuple[Any, Any]:
        result = self._feval(label, pred)
        total, count = result if isinstance(result, tuple) else (result, 1)
        return numpy.asarray(total).item(), count


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> Any:
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
