"""Training, scoring and predicting, in terms of a module's passes."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from nbdl.base.errors import error
from nbdl.mx import metric, model
from nbdl.mx import ndarray as nd
from nbdl.mx.base import MXNetError, left_out, listed
from nbdl.mx.initializer import Uniform
from nbdl.mx.io import DataBatch
from nbdl.mx.model import BatchEndParam

__all__ = ["BaseModule"]

DEFAULT_INIT = Uniform(0.01)
DEFAULT_RATE = (("learning_rate", 0.01),)
_STAGES = {
    "binded": "bind(data_shapes, label_shapes)",
    "params_initialized": "init_params() or set_params(...)",
    "optimizer_initialized": "init_optimizer()",
}


class BaseModule:
    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    @property
    def symbol(self) -> Any:
        return self._symbol

    def _require(self, last: str) -> None:
        for stage, method in _STAGES.items():
            if not getattr(self, stage):
                raise error(MXNetError, "this module is not ready for that yet", f"call its {method} first")
            if stage == last:
                return

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        if sparse_row_id_fn is not None:
            raise left_out("sparse storage (sparse_row_id_fn)")

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        if allow_missing and not allow_extra:  # MXNet looks for extra names only then
            known = self.symbol.list_inputs()
            if extra := [name for name in {**(arg_params or {}), **(aux_params or {})} if name not in known]:
                raise error(ValueError, f"the symbol has no {extra[0]!r}", "pass allow_extra=True")
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def save_params(self, fname: str) -> None:
        model.write_params(fname, *self.get_params())

    def load_params(self, fname: str) -> None:
        self.set_params(*model.read_params(fname))

    def _predicted(self, data: Any, num_batch: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        self._require("params_initialized")
        if reset:
            data.reset()
        for nbatch, batch in enumerate(islice(data, num_batch)):
            self.forward(batch, is_train=False)
            yield nbatch, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
    ) -> list[tuple[str, Any]]:
        """The metric's names and values. As in MXNet, the samples that fill a last batch count too."""
        eval_metric, nbatch = metric.create(eval_metric), -1
        eval_metric.reset()
        for nbatch, eval_batch in self._predicted(eval_data, num_batch, reset):
            self.update_metric(eval_metric, eval_batch.label)
            for callback in listed(batch_end_callback):
                callback(BatchEndParam(epoch, nbatch, eval_metric, locals()))
        for callback in listed(score_end_callback):
            callback(BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(self, eval_data: Any, num_batch: int | None = None, reset: bool = True) -> Iterator[Any]:
        for nbatch, batch in self._predicted(eval_data, num_batch, reset):
            yield [out[: len(out) - (batch.pad or 0)].copy() for out in self.get_outputs()], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        if isinstance(eval_data, nd.NDArray | np.ndarray):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not batches or not merge_batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATE,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INIT,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
    ) -> None:
        """Bind, initialize, and train from `begin_epoch` up to `num_epoch`."""
        if num_epoch is None:
            raise error(ValueError, "fit needs the number of epochs", "pass num_epoch=...")
        if monitor is not None:
            raise left_out("Monitor", "use nbdl.watch() or nbdl.inspect()")
        self.bind(
            train_data.provide_data, train_data.provide_label, for_training=True, force_rebind=force_rebind
        )
        if force_init or not self.params_initialized:
            self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params)
        validation_metric, eval_metric = validation_metric or eval_metric, metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            began = time.time()
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                for callback in listed(batch_end_callback):
                    callback(BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - began)
            params = self.get_params()
            self.set_params(*params)  # so that every context has the mean of their running statistics
            for callback in listed(epoch_end_callback):
                callback(epoch, self.symbol, *params)
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                for name, value in self.score(eval_data, validation_metric, None, *callbacks, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
