"""Applies an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nbdl.base.errors import error
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import here
from nbdl.mx import optimizer as optimizers
from nbdl.mx.base import left_out
from nbdl.mx.gluon.parameter import Parameter, ParameterDict
from nbdl.mx.optimizer._updater import Stepper, Updater, expect_local, sum_gradients

__all__ = ["Trainer"]


def _stale(param: Parameter, ctx: Any) -> Exception:
    message = f"Gradient of Parameter `{param.name}` on context {ctx} has not been updated by backward"
    fix = "call backward() before step(), on a loss that uses it; or skip it with ignore_stale_grad=True"
    return error(UserWarning, f"{message} since last `step`", fix)


class Trainer:
    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        expect_local(kvstore)
        if compression_params:
            raise left_out("parameter servers (compression_params)")
        if isinstance(params, dict | ParameterDict):
            params = [params[name] for name in sorted(params.keys())]
        if not isinstance(params, list | tuple) or not all(isinstance(each, Parameter) for each in params):
            message = f"Trainer takes a list or dict of Parameters, got {type(params).__name__}"
            raise error(ValueError, message, "pass net.collect_params()")
        self._params = list(dict.fromkeys(params))
        if isinstance(optimizer, str):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise error(ValueError, "optimizer_params is for an optimizer that is given by name")
        optimizer.param_dict = dict(enumerate(self._params))
        self._optimizer, self._scale, self._updater = optimizer, optimizer.rescale_grad, Updater(optimizer)
        self._stepper: Stepper | None = None
        self._made = here()

    optimizer = property(lambda self: self._optimizer)
    learning_rate = property(lambda self: self._optimizer.learning_rate)

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: int, ignore_stale_grad: bool = False) -> None:
        """Sum the gradients over the contexts, divide them by `batch_size`, and update."""
        self._step(batch_size, ignore_stale_grad, True)

    def allreduce_grads(self) -> None:
        """The first half of `step`."""
        for param in self._params:
            if param.grad_req != "null":
                sum_gradients(param.list_data())

    def update(self, batch_size: int, ignore_stale_grad: bool = False) -> None:
        """The second half."""
        self._step(batch_size, ignore_stale_grad, False)

    @uninterrupted
    def _step(self, batch_size: Any, ignore_stale_grad: bool, reduce: bool) -> None:
        indices, copies, variables = [], [], list[Any]()
        for index, param in enumerate(self._params):
            if param._grad_req == "null":
                continue
            known = len(variables)
            for array in param._data or (() if ignore_stale_grad else param.list_data()):
                if array._variable.fresh:
                    variables.append(array._variable)
                elif not ignore_stale_grad:
                    raise _stale(param, array.context)
            if len(variables) > known:
                indices.append(index)
                copies.append(param._data)
        if not indices:
            return
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        for arrays in copies if reduce and (ignore_stale_grad or len(variables) > len(copies)) else ():
            sum_gradients(arrays)
        for variable in variables:
            variable.fresh = False
        self._stepper = self._stepper or Stepper(self._updater, self._made)
        self._stepper.update(indices, copies)

    def _weights(self) -> dict[int, Any]:
        return {i: param.list_data()[0] for i, param in enumerate(self._params) if param.grad_req != "null"}

    def save_states(self, fname: str) -> None:
        self._updater.save(fname, self._weights())

    def load_states(self, fname: str) -> None:
        self._updater.load(fname, self._weights())
