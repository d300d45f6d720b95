"""One symbol for each length of sequence, all with the same parameters."""

from __future__ import annotations

import logging
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from nbdl.mx.module.base_module import BaseModule
from nbdl.mx.module.module import Module
from nbdl.mx.name import NameManager

__all__ = ["BucketingModule"]

_OF_CURRENT = (
    "backward", "data_names", "data_shapes", "get_input_grads", "get_outputs", "get_states", "label_shapes",
    "output_names", "output_shapes", "set_states", "symbol", "update", "update_metric",
)  # fmt: skip
_OF_DEFAULT = ("get_params", "load_optimizer_states", "save_checkpoint", "save_optimizer_states")


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives a symbol, its data names and its label names. A batch's `bucket_key` chooses."""

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(logger)
        self._sym_gen, self._settings = sym_gen, (args, kwargs)
        self._default = self._curr_module = self._module_for(default_bucket_key)
        self._buckets = {default_bucket_key: self._default}

    def _module_for(self, key: Any) -> Module:
        with NameManager():  # so that unnamed layers get the same names in every bucket
            symbol, data_names, label_names = self._sym_gen(key)
        return Module(symbol, data_names, label_names, self.logger, *self._settings[0], **self._settings[1])

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        grad_req: Any = "write",
    ) -> None:
        self._default.bind(
            data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, None, grad_req
        )
        if force_rebind or not self.binded:
            self._buckets = {key: each for key, each in self._buckets.items() if each is self._default}
            self._curr_module, self._grad_req = self._default, grad_req
            self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, True

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self._default.init_params(*args, **kwargs)
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self._default.init_optimizer(*args, **kwargs)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
            module._stepper = None
        self.optimizer_initialized = True

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require("binded")
        if bucket_key not in self._buckets:
            module = self._module_for(bucket_key)
            module.bind(
                data_shapes,
                label_shapes,
                self.for_training,
                self.inputs_need_grad,
                False,
                self._default,
                self._grad_req,
            )
            self._buckets[bucket_key] = module
        self._curr_module = self._buckets[bucket_key]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward(data_batch, is_train)


for _holder, _names in (("_curr_module", _OF_CURRENT), ("_default", _OF_DEFAULT)):
    for _name in _names:
        setattr(BucketingModule, _name, property(attrgetter(f"{_holder}.{_name}")))
