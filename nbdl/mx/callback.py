"""What `Module.fit` can call after a batch or an epoch. The log lines are those that MXNet's tools parse."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from nbdl.mx.base import explain_missing
from nbdl.mx.model import BatchEndParam, save_checkpoint

__all__ = [
    "LogValidationMetricsCallback", "ProgressBar", "Speedometer", "do_checkpoint", "log_train_metric",
    "module_checkpoint",
]  # fmt: skip


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    def callback(epoch: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (epoch + 1) % max(int(period), 1) == 0:
            save(epoch + 1, sym, arg, aux)

    return callback


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    return _every(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def module_checkpoint(mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False) -> Any:
    return _every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    def callback(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """Logs the speed and the metrics every `frequent` batches."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._since: float | None = None
        self._batch = 0

    def __call__(self, param: BatchEndParam) -> None:
        now, starts = time.perf_counter(), param.nbatch < self._batch
        self._batch = param.nbatch
        if self._since is None or starts:
            self._since = now
        elif param.nbatch % self.frequent == 0:
            speed, metric = self.frequent * self.batch_size / max(now - self._since, 1e-9), param.eval_metric
            values = "".join(
                f"\t{name}={value:f}" for name, value in (metric.get_name_value() if metric else ())
            )
            first = param.nbatch - self.frequent if self.auto_reset else 0
            logging.info(
                "Epoch[%d] Batch [%d-%d]\tSpeed: %.2f samples/sec%s",
                param.epoch,
                first,
                param.nbatch,
                speed,
                values,
            )
            if metric and self.auto_reset:
                metric.reset_local()
            self._since = now


class ProgressBar:
    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.length = total, length

    def __call__(self, param: BatchEndParam) -> None:
        share = param.nbatch / self.total
        logging.info("[%s] %.0f%%", ("=" * round(share * self.length)).ljust(self.length, "-"), 100 * share)


class LogValidationMetricsCallback:
    def __call__(self, param: BatchEndParam) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)


explain_missing(__name__)
