"""A symbol with its parameters, executors and optimizer."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import ref

from nbdl.base.errors import error, warn
from nbdl.base.fronts import ForeignLayer
from nbdl.base.interrupts import uninterrupted
from nbdl.base.sites import here
from nbdl.mx import model, optimizer
from nbdl.mx import ndarray as nd
from nbdl.mx._modes import Mode
from nbdl.mx.base import MXNetError, left_out, listed
from nbdl.mx.context import cpu
from nbdl.mx.executor import expect_fit, expect_one_device
from nbdl.mx.initializer import InitDesc
from nbdl.mx.io import DataDesc
from nbdl.mx.module.base_module import DEFAULT_INIT, DEFAULT_RATE, BaseModule
from nbdl.mx.module.executor_group import DataParallelExecutorGroup, merged
from nbdl.mx.optimizer._updater import Stepper, Updater, expect_local, sum_gradients

__all__ = ["Module"]

_create = optimizer.create
MOST_GROUPS = 16
"""Shapes of batch whose executors, with their native code, are kept."""


class Module(BaseModule, ForeignLayer):
    """Every argument of the symbol that is no data, label or state is a parameter."""

    def __init__(
        self,
        symbol: Any,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        expect_one_device(group2ctxs)
        if compression_params:
            raise left_out("parameter servers (compression_params)")
        self._symbol, self._context = symbol, listed(context) or [cpu()]
        self._loads = work_load_list or [1] * len(self._context)
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._fixed_param_names, self._state_names = list(fixed_param_names or ()), list(state_names or ())
        arguments = symbol.list_arguments()
        inputs = self._data_names + self._label_names + self._state_names
        for name in inputs + self._fixed_param_names:
            if name not in arguments:
                likely = [
                    each for each in arguments if not each.endswith(("_weight", "_bias", "_gamma", "_beta"))
                ]
                message = f"the symbol has no argument {name!r}; its inputs seem to be {likely}"
                if name not in self._label_names:
                    raise error(ValueError, message, "name them in data_names and label_names")
                warn(f"{message}. Name its labels in label_names, or pass None")
        self._param_names = [name for name in dict.fromkeys(arguments) if name not in inputs]
        self._aux_names = symbol.list_auxiliary_states()
        self._arg_params: Any = None
        self._aux_params: Any = None
        self._exec_group: Any = None
        self._optimizer: Any = None
        self._preload_opt_states: str | None = None
        self._made = here()

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        symbol, *params = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._arg_params, module._aux_params = params
        module.params_initialized = True
        module._preload_opt_states = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    def save_checkpoint(self, prefix: str, epoch: int, save_optimizer_states: bool = False) -> None:
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    data_names = property(lambda self: self._data_names)
    label_names = property(lambda self: self._label_names)
    output_names = property(lambda self: self._symbol.list_outputs())
    data_shapes = property(lambda self: self._data_shapes)
    label_shapes = property(lambda self: self._label_shapes)

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require("binded")
        return [(name, out.shape) for name, out in zip(self.output_names, self._outputs(True), strict=True)]

    def _members(self) -> Iterator[tuple[str, Any]]:
        return self._exec_group.execs[0]._members() if self.binded else iter(())

    def _tensors(self) -> Iterator[tuple[str, Any, bool]]:
        for i, each in enumerate(self._exec_group.execs if self.binded else ()):
            yield from ((name + f"@{each._ctx}" * bool(i), *rest) for name, *rest in each._tensors())

    # ---- binding

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """Make arrays for inputs of these shapes. With `shared_module`, its parameters are these too."""
        if self.binded and not force_rebind:
            return self.logger.warning("Already bound, ignoring bind()")
        if self.binded and self.params_initialized:
            self.get_params()
        names = self._symbol.list_arguments()
        if not isinstance(grad_req, Mapping):
            grad_req = dict(
                zip(names, [grad_req] * len(names) if isinstance(grad_req, str) else grad_req, strict=True)
            )
        wanted = {*self._param_names, *self._data_names * inputs_need_grad} - set(self._fixed_param_names)
        self._requests = {name: grad_req.get(name, "write") for name in wanted if for_training}
        self._groups: dict[Any, DataParallelExecutorGroup] = {}
        self._exec_group = shared_module and shared_module._exec_group
        self._shape(data_shapes, label_shapes)
        self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, True
        self._stepper: Stepper | None = None
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self.set_params(self._arg_params, self._aux_params, allow_missing=True, allow_extra=True)

    def _shape(self, data_shapes: Any, label_shapes: Any) -> None:
        data, labels = (
            [e if isinstance(e, DataDesc) else DataDesc(*e) for e in g or ()]
            for g in (data_shapes, label_shapes)
        )
        if sorted(each.name for each in data) != sorted(self._data_names):
            message = f"data_names is {self._data_names}, and the data has {[each.name for each in data]}"
            raise error(ValueError, message, "give the iterator and the module the same names")
        arguments = self._symbol.list_arguments()
        if labels and (missing := set(self._label_names) & set(arguments) - {each.name for each in labels}):
            message = f"label_names has {sorted(missing)}, and the data has {[e.name for e in labels]}"
            raise error(ValueError, message, "give the iterator and the module the same names")
        inputs = data + [each for each in labels if each.name in arguments]
        key = tuple((each.name, tuple(each.shape), each.dtype, each.layout) for each in inputs)
        if key not in self._groups:
            if len(self._groups) >= MOST_GROUPS:
                del self._groups[next(iter(self._groups))]
            params = [name for name in self._param_names if name not in {each.name for each in labels}]
            settings = self._context, self._loads, inputs, self._requests, params, self._exec_group
            self._groups[key] = DataParallelExecutorGroup(self._symbol, *settings)
            for each in self._groups[key].execs:
                each._shown_as = ref(self)
        self._exec_group, self._data_shapes, self._label_shapes = self._groups[key], data, labels or None

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require("binded")
        self._shape(data_shapes, label_shapes)

    # ---- parameters

    def init_params(
        self,
        initializer: Any = DEFAULT_INIT,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take values from the dictionaries, or where there are none from the initializer."""
        if self.params_initialized and not force_init:
            return warn("Parameters already initialized and force_init=False. init_params call ignored.")
        self._require("binded")
        group, attrs, values = self._exec_group, self._symbol.attr_dict(), {}
        for given, names in ((arg_params, group.param_names), (aux_params, group.aux_names)):
            for name in names:
                own = group.copies(name)[0]
                if given is not None and name in given:
                    expect_fit(name, given[name], own)
                    values[name] = given[name]
                elif given is not None and not allow_missing:
                    fix = "pass allow_missing=True, or if it is an input name it in data_names or label_names"
                    raise error(MXNetError, f"{name} is not presented among the parameters given", fix)
                elif initializer is not None:
                    values[name] = nd.zeros(own.shape, own.context, own.dtype)
                    initializer(InitDesc(name, attrs.get(name)), values[name])
        with Mode(False, None):
            for name, value in values.items():
                for copy in group.copies(name):
                    copy[:] = value
        self.params_initialized = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copies of the parameters and of the auxiliary states, averaged over the contexts."""
        self._require("params_initialized")
        group, count = self._exec_group, len(self._context)
        self._arg_params = {name: group.copies(name)[0].copyto(cpu()) for name in group.param_names}
        self._aux_params = {
            name: nd.add_n(*[each.copyto(cpu()) for each in group.copies(name)]) / count
            for name in group.aux_names
        }
        return self._arg_params, self._aux_params

    # ---- the optimizer

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATE,
        force_init: bool = False,
    ) -> None:
        """One that is given by name divides gradients by the batch size."""
        self._require("params_initialized")
        if self.optimizer_initialized and not force_init:
            return self.logger.warning("optimizer already initialized, ignoring...")
        expect_local(kvstore)
        names, rescale = dict(enumerate(self._exec_group.param_names)), 1 / self._exec_group.batch_size
        if isinstance(optimizer, str):
            settings = {"rescale_grad": rescale, **dict(optimizer_params)}
            optimizer = _create(optimizer, sym=self._symbol, param_idx2name=names, **settings)
        else:
            if optimizer.rescale_grad != rescale:
                warn(
                    f"the optimizer's rescale_grad is {optimizer.rescale_grad}, and 1/batch_size is {rescale}"
                )
            optimizer.idx2name = optimizer.idx2name or names
        self._optimizer, self._updater, self._stepper, self._optimizer_made = (
            optimizer,
            Updater(optimizer),
            None,
            here(),
        )
        self._indices = {name: index for index, name in names.items()}
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        for name in ("_optimizer", "_updater", "_indices", "_optimizer_made", "optimizer_initialized"):
            setattr(self, name, getattr(shared_module, name))

    def _trained(self) -> dict[int, list[Any]]:
        self._require("optimizer_initialized")
        copies = {name: self._exec_group.copies(name) for name in self._exec_group.param_names}
        return {self._indices[name]: each for name, each in copies.items() if each[0]._trail is not None}

    @uninterrupted
    def update(self) -> None:
        """One step, on the sum of all contexts' gradients."""
        if trained := self._trained():
            for copies in trained.values():
                sum_gradients(copies)
            self._stepper = self._stepper or Stepper(self._updater, self._optimizer_made)
            self._stepper.update(list(trained), list(trained.values()))

    def save_optimizer_states(self, fname: str) -> None:
        weights = {index: copies[0] for index, copies in self._trained().items()}
        self._updater.save(fname, weights)

    def load_optimizer_states(self, fname: str) -> None:
        weights = {index: copies[0] for index, copies in self._trained().items()}
        self._updater.load(fname, weights)

    # ---- passes

    def _follow(self, data: Sequence[Any], labels: Sequence[Any], batch: Any) -> None:
        """Bind again if this batch has other shapes."""
        if len(data) != len(self._data_shapes):
            raise error(
                ValueError, f"the module takes {self._data_names}, and the batch has {len(data)} inputs"
            )
        if all(array.shape == tuple(own.shape) for array, own in zip(data, self._data_shapes, strict=True)):
            return
        data_shapes, label_shapes = (
            getattr(batch, provided, None)
            or [
                DataDesc(own.name, a.shape, own.dtype, own.layout)
                for own, a in zip(old or (), new, strict=False)
            ]
            for provided, old, new in (
                ("provide_data", self._data_shapes, data),
                ("provide_label", self._label_shapes, labels),
            )
        )
        self._shape(data_shapes, label_shapes)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("params_initialized")
        labels = getattr(data_batch, "label", None) or ()
        self._follow(data_batch.data, labels, data_batch)
        group = self._exec_group
        with Mode(False, None):
            for described, arrays in (
                (self._data_shapes, data_batch.data),
                (self._label_shapes or (), labels),
            ):
                for own, array in zip(described, arrays, strict=False):
                    if own.name in group.axes:
                        if array.shape != tuple(own.shape):
                            raise error(
                                MXNetError, f"{own.name} was bound with shape {own.shape}, got {array.shape}"
                            )
                        group.load(own.name, array)
        for each in group.execs:
            each.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require("params_initialized")
        if not self.for_training:
            raise error(MXNetError, "this module was bound for prediction", "bind it with for_training=True")
        group = self._exec_group
        parts = (
            list(map(group.split, listed(out_grads), group.output_axes())) if out_grads is not None else []
        )
        for i, each in enumerate(group.execs):
            each.backward([grads[i] for grads in parts])

    def _outputs(self, merge: bool) -> list[Any]:
        group = self._exec_group
        parts = [list(each) for each in zip(*[each.outputs for each in group.execs], strict=True)]
        return merged(parts, group.output_axes()) if merge else parts

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("params_initialized")
        return self._outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise error(
                MXNetError,
                "this module keeps no gradients of its inputs",
                "bind it with inputs_need_grad=True",
            )
        group = self._exec_group
        parts = [[each.grad for each in group.copies(name)] for name in self._data_names]
        return (
            merged(parts, [group.axes[name] for name in self._data_names]) if merge_multi_context else parts
        )

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [self._exec_group.copies(name) for name in self._state_names]
        return merged(parts, [0] * len(parts)) if merge_multi_context else parts

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        for i, copies in enumerate(self.get_states(False)):
            given = [value] * len(copies) if states is None else states[i]
            for copy, part in zip(
                copies, given if isinstance(given, list) else self._exec_group.split(given, 0), strict=True
            ):
                copy[:] = part

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        group = self._exec_group
        names = [each.name for each in self._label_shapes or ()] or self._label_names
        parts = (
            []
            if pre_sliced
            else [group.split(a, group.axes.get(n, 0)) for n, a in zip(names, labels or (), strict=False)]
        )
        for i, each in enumerate(group.execs):
            own = labels[i] if pre_sliced else [part[i] for part in parts]
            eval_metric.update_dict(dict(zip(names, own, strict=False)), each.output_dict)
