"""The base of MXNet's optimizers: rates, counts, and updating many parameters as one op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbdl.base.context import local
from nbdl.base.errors import error, warn
from nbdl.core import Tensor
from nbdl.core.node import new_storage
from nbdl.core.routines import Repeated
from nbdl.core.tensors import wrap
from nbdl.mx._engine import engine
from nbdl.mx.base import Registry, listed
from nbdl.mx.ndarray._calls import holding
from nbdl.ops import Op
from nbdl.optim.fused import routine, zeros_for

__all__ = ["Optimizer", "create", "register"]

_registry = Registry("optimizer")
register = _registry.register


def create(name: str, **kwargs: Any) -> Any:
    return _registry.find(name)(**kwargs)


class Optimizer:
    """Subclasses write `create_state` and `update`."""

    opt_registry = _registry
    register = staticmethod(register)
    create_optimizer = staticmethod(create)

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr_scheduler, self.multi_precision = lr_scheduler, multi_precision
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        if lr_scheduler is not None and learning_rate is not None:
            if getattr(lr_scheduler, "base_lr", learning_rate) != learning_rate:
                warn(f"the optimizer's learning_rate, {learning_rate}, replaces its scheduler's base_lr")
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self.idx2name, self.param_dict = dict(param_idx2name or {}), param_dict or {}
        self._attrs = {} if sym is None else sym.attr_dict()
        self.set_lr_mult({})
        self.set_wd_mult({})

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            message = "this optimizer's learning rate comes from its scheduler, and cannot be set"
            raise error(UserWarning, message, "make the optimizer without an lr_scheduler")
        self.lr = lr

    def _declared(self, key: str) -> dict[Any, float]:
        return {name: float(attrs[key]) for name, attrs in self._attrs.items() if key in attrs}

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Among a Module's parameters only weights and gammas decay by default."""
        spared = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = spared | self._declared("__wd_mult__") | dict(args_wd_mult)

    def _update_count(self, index: Any) -> None:
        for each in index if isinstance(index, list | tuple) else (index,):
            count = self._index_update_count[each] = (
                self._index_update_count.get(each, self.begin_num_update) + 1
            )
            if count > self.num_update:
                self.num_update = count

    def _multiplier(self, index: Any, name: str) -> float:
        if index in self.param_dict:
            return getattr(self.param_dict[index], name)
        table = getattr(self, name)
        return table[index] if index in table else table.get(self.idx2name.get(index), 1.0)

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._multiplier(index, "lr_mult")

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._multiplier(index, "wd_mult")

    def _prepared(self, index: Any, grad: Any) -> tuple[float, float, Any]:
        """Count an update. Gives the rate, the decay, and the gradient rescaled and clipped."""
        self._update_count(index)
        grad, limit = grad * self.rescale_grad, self.clip_gradient
        return self._get_lr(index), self._get_wd(index), grad.clip(-limit, limit) if limit else grad

    def create_state(self, index: Any, weight: Any) -> Any:
        return None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        raise error(NotImplementedError, f"{type(self).__name__} has no update method")

    def _keeps_master(self, weight: Any) -> bool:
        return self.multi_precision and weight.dtype is np.float16

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        if not self._keeps_master(weight):
            return self.create_state(index, weight)
        master = weight.astype("float32")
        return master, self.create_state(index, master)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not self._keeps_master(weight):
            return self.update(index, weight, grad, state)
        self.update(index, state[0], grad.astype("float32"), state[1])
        weight[:] = state[0]

    def _update_all(self, indices: Sequence[Any], weights: Any, grads: Any, states: Any) -> None:
        """The gradients are tensors."""
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self.update_multi_precision(index, weight, holding(weight._results, grad, weight._ctx), state)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "param_dict": {}, "_runners": {}}


class Term:
    """An array inside a routine, with Python's operators, so that a formula reads as one."""

    __slots__ = ("m", "value")

    def __init__(self, m: Any, value: Any) -> None:
        self.m, self.value = m, value

    def op(self, name: str, *others: Any) -> Term:
        operands = [each.value if isinstance(each, Term) else each for each in others]
        return Term(self.m, getattr(self.m, name)(self.value, *operands))

    def __add__(self, other: Any) -> Term:
        return self.op("add", other)

    def __sub__(self, other: Any) -> Term:
        return self.op("sub", other)

    def __mul__(self, other: Any) -> Term:
        return self.op("mul", other)

    def __truediv__(self, other: Any) -> Term:
        return self.op("div", other)

    def __neg__(self) -> Term:
        return self.op("neg")

    def sqrt(self) -> Term:
        return self.op("sqrt")

    def clip(self, limit: Term | None) -> Term:
        return self if limit is None else self.op("maximum", -limit).op("minimum", limit)

    def set(self, value: Term) -> None:
        self.m.write(self.value, value.value)


class Step:
    """What a formula knows of one update: `weight`, `grad`, and its numbers by name, None if left out."""

    def __init__(self, weight: Term, grad: Term, numbers: Mapping[str, Term | None]) -> None:
        self.weight, self.grad = weight, grad
        vars(self).update(numbers)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def decayed(self, grad: Term) -> Term:
        return grad if self.wd is None else grad + self.weight * self.wd

    def clipped(self) -> Term:
        return (self.grad * self.rescale).clip(self.limit)

    def decayed_then_clipped(self) -> Term:
        return self.decayed(self.grad * self.rescale).clip(self.limit)


def _routine(name: str, formula: Callable[..., None]) -> Op:
    def update(m: Any, numbers: Any, flags: Any, weight: Any, grad: Any, *state: Any) -> None:
        named = {
            key: Term(m, m.cast(n, weight.dtype)) if on else None
            for (key, on), n in zip(flags, numbers, strict=True)
        }
        formula(Step(Term(m, weight), Term(m, grad), named), *[Term(m, each) for each in state])

    return routine(name, update)


class Fused(Optimizer):
    """An optimizer whose formula is elementwise. Parameters with equal numbers are updated as one op."""

    _op: Op
    _formula: Any
    _states = 0

    def __init_subclass__(cls) -> None:
        if "_formula" in vars(cls):
            cls._op = _routine(cls.__name__, cls._formula)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._runners: dict[tuple[Any, ...], Repeated] = {}

    def _numbers(self, lr: float, count: int) -> dict[str, float | None]:
        """The formula's own numbers for a parameter's update number `count`."""
        raise NotImplementedError

    def create_state(self, index: Any, weight: Any) -> Any:
        storage = new_storage()
        state = tuple(
            holding(weight._results, zeros_for(weight._tensor, storage), weight._ctx)
            for _ in range(self._states)
        )
        return state[0] if len(state) == 1 else state or None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        several = isinstance(index, list | tuple)
        indices, weights, grads, states = (
            each if several else [each] for each in (index, weight, grad, state)
        )
        self._update_tensors(indices, weights, [each._tensor for each in grads], states)

    def _update_all(self, indices: Sequence[Any], weights: Any, grads: Any, states: Any) -> None:
        if type(self).update is Fused.update and not self.multi_precision:
            return self._update_tensors(indices, weights, grads, states)
        super()._update_all(indices, weights, grads, states)

    def _update_tensors(
        self, indices: Sequence[Any], weights: Any, grads: Sequence[Tensor], states: Any
    ) -> None:
        if engine.recorder is not local.context.recorder:
            engine.settle()
        self._update_count(indices)
        rate, counts = self.learning_rate, self._index_update_count
        groups: dict[tuple[Any, ...], tuple[list[Any], ...]] = {}
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            param = self.param_dict.get(index)
            if param is None:
                key = self._get_lr(index), self._get_wd(index), counts[index], weight._ctx.device_id
            else:
                key = rate * param.lr_mult, self.wd * param.wd_mult, counts[index], weight._ctx.device_id
            members, written, kept, read = groups.get(key) or groups.setdefault(key, ([], [], [], []))
            members.append(index)
            written.append(weight._tensor)
            read.append(grad)
            for each in state if state.__class__ is tuple else listed(state):
                kept.append(each._tensor)
        for (lr, wd, count, _), (members, written, kept, read) in groups.items():
            numbers = {
                "lr": lr,
                "wd": wd or None,
                "rescale": self.rescale_grad,
                "limit": self.clip_gradient or None,
            }
            numbers |= self._numbers(lr, count)
            read.append(wrap(np.array([each or 0 for each in numbers.values()], np.float64)))
            flags = tuple([(name, each is not None) for name, each in numbers.items()])
            runner = self._runners.get(tuple(members)) or self._runners.setdefault(
                tuple(members), Repeated(self._op)
            )
            runner.run(written + kept, read, (len(members), flags))
