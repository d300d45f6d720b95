"""Parameters, which have a copy on each of their contexts and may learn their shapes from the first batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl import nn
from nbdl.base.errors import error, warn
from nbdl.mx import initializer
from nbdl.mx import ndarray as nd
from nbdl.mx import symbol as sym
from nbdl.mx._modes import Mode, modes
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx.base import MXNetError, dtype_of, expect_dense, listed
from nbdl.mx.context import Context, cpu, current_context
from nbdl.mx.gluon._parameters import ParameterDict
from nbdl.mx.ndarray._making import made_from
from nbdl.mx.ndarray._trail import expect_request
from nbdl.mx.ndarray.ndarray import attach

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]

DEFAULT_INIT = initializer.Uniform()


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, because it waits for its shape."""


def fits(partial: Any, shape: Any) -> bool:
    """Whether `shape` agrees with all the sizes that `partial` knows."""
    if partial is None:
        return True
    return len(partial) == len(shape) and all(a <= 0 or a == b for a, b in zip(partial, shape, strict=True))


class Parameter:
    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        """A size of 0 in `shape` is not known yet."""
        expect_dense(stype)
        expect_dense(grad_stype)
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape = None if shape is None else read_shape(shape)
        self._dtype, self._allow_deferred_init, self._differentiable = (
            dtype,
            allow_deferred_init,
            differentiable,
        )
        self._grad_req = expect_request(grad_req) if differentiable else "null"
        self._data: list[Any] = []
        self._deferred_init: Any = None
        """While it waits for its shape: its initializer, the default one, and its contexts."""
        self._var: Any = None

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_var": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach()

    @property
    def shape(self) -> Any:
        if self._shape and modes.array_class is not None:
            return tuple(size or -1 for size in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._expect_shape(read_shape(shape))
        self._shape = read_shape(shape)

    def _expect_shape(self, shape: tuple[int, ...]) -> None:
        if not fits(self._shape, shape):
            raise error(
                AssertionError, f"Parameter {self.name!r} has shape {self._shape}, and was given {shape}"
            )

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        request = expect_request(request) if self._differentiable else "null"
        if request != self._grad_req:
            self._grad_req = request
            self._attach()

    # ---- getting values

    def _attach(self) -> None:
        for array in self._data:
            attach(array, self._grad_req, lambda tensor: nn.Parameter(tensor, False))

    def _hold(self, values: Any, contexts: list[Context]) -> None:
        kind = modes.array_class or nd.NDArray
        self._data = [made_from(kind, values, ctx, self._dtype or "float32") for ctx in contexts]
        self._shape, self._deferred_init = values.shape, None
        self._attach()

    def _is_known(self) -> bool:
        return self._shape is not None and all(size > 0 for size in self._shape)

    def initialize(
        self, init: Any = None, ctx: Any = None, default_init: Any = DEFAULT_INIT, force_reinit: bool = False
    ) -> None:
        """By `init`, or else its own initializer, or else `default_init`."""
        if self._data and not force_reinit:
            return warn(
                f"Parameter {self.name!r} is already initialized, ignoring. Set force_reinit=True to redo it."
            )
        if not self._is_known() and not self._allow_deferred_init:
            message = f"Cannot initialize Parameter {self.name!r} because it has invalid shape: {self._shape}"
            raise error(ValueError, message, "give its whole shape, or allow_deferred_init=True")
        chosen = next(each for each in (init, self.init, default_init) if each is not None)
        self._deferred_init = initializer.create(chosen), default_init, listed(ctx) or [current_context()]
        if self._is_known():
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if self._deferred_init is None:
            return
        if not self._is_known():
            message = f"cannot infer the shape of Parameter {self.name!r}, which is {self._shape} so far"
            raise error(ValueError, message, "give its whole shape, or define infer_shape in its block")
        init, default_init, contexts = self._deferred_init
        with Mode(False, False):
            values = nd.zeros(self._shape, cpu(), self._dtype)
            values = values if modes.array_class is None else values.as_np_ndarray()
            # Whatever a name ends in, a Gluon parameter is initialized as a weight.
            own = {"__init__": init} if hasattr(init, "_init_weight") else {}
            desc = initializer.InitDesc(self.name, own)
            (initializer.create(default_init) if own else init)(desc, values)
        if [each.context for each in self._data] == contexts:  # a Trainer may hold these already
            self._deferred_init = None
            self.set_data(values)
        else:
            self._hold(values, contexts)

    def _load_init(
        self, data: Any, ctx: Any = None, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        self._expect_shape(data.shape)
        if cast_dtype and dtype_source == "saved":
            self.cast(data.dtype)
        if self._data:
            self.set_data(data)
        else:
            self._hold(data, listed(ctx) or (self._deferred_init[2] if self._deferred_init else [cpu()]))

    def set_data(self, data: Any) -> None:
        data = data if isinstance(data, nd.NDArray) else nd.array(data, dtype=self._dtype)
        self._expect_shape(data.shape)
        if self._deferred_init is not None:
            return self._hold(data, self._deferred_init[2])
        with Mode(False, None):
            for array in self.list_data():
                array[...] = data

    def cast(self, dtype: Any) -> None:
        dtype_of(dtype)
        self._dtype, self._var = dtype, None
        if self._data and self._data[0].dtype != np.dtype(dtype):
            self._hold(self._data[0], self.list_ctx())

    def reset_ctx(self, ctx: Any) -> None:
        contexts = listed(ctx) or [current_context()]
        if self._deferred_init is not None:
            self._deferred_init = *self._deferred_init[:2], contexts
        elif contexts != self.list_ctx():
            self._hold(self._data[0], contexts)

    # ---- reading them

    def list_data(self) -> list[Any]:
        if self._data:
            return list(self._data)
        if self._deferred_init is not None:
            message = (
                f"Parameter {self.name!r} has not been initialized yet because initialization was deferred"
            )
            fix = "pass one batch through the network first, or give its layer in_units or in_channels"
            raise error(DeferredInitializationError, message, fix)
        fix = "call net.initialize(). A layer that is kept in a list or a dict also needs register_child"
        raise error(RuntimeError, f"Parameter {self.name!r} has not been initialized", fix)

    def data(self, ctx: Context | None = None) -> Any:
        copies = self._data
        if len(copies) == 1 and (ctx is None or ctx is copies[0]._ctx):
            return copies[0]
        wanted = ctx or current_context()
        for array in self.list_data():
            if array._ctx == wanted:
                return array
        message = (
            f"Parameter {self.name!r} was not initialized on context {wanted}, only on {self.list_ctx()}"
        )
        raise error(RuntimeError, message, "move the data with as_in_context, or the network with reset_ctx")

    def list_ctx(self) -> list[Context]:
        return (
            list(self._deferred_init[2])
            if self._deferred_init
            else [each.context for each in self.list_data()]
        )

    def grad(self, ctx: Context | None = None) -> Any:
        gradient = self.data(ctx).grad
        if gradient is None:
            raise error(
                RuntimeError, f"Cannot get gradient array for Parameter {self.name!r} because grad_req='null'"
            )
        return gradient

    def list_grad(self) -> list[Any]:
        return [self.grad(each.context) for each in self.list_data()]

    def zero_grad(self) -> None:
        for array in self._data:
            array._tensor.grad = array._variable.unread = None

    def _reduce(self) -> Any:
        """The mean of its copies, on the CPU."""
        with Mode(False, None):
            copies = [each.copyto(cpu()) for each in self.list_data()]
            return copies[0] if len(copies) == 1 else nd.add_n(*copies) / len(copies)

    def var(self) -> Any:
        """The variable that stands for it in a symbol."""
        if self._var is None:
            shape = self._shape and tuple(max(size, 0) for size in self._shape)
            init = (
                self.init
                if isinstance(self.init, str) or type(self.init).__module__ == initializer.__name__
                else None
            )
            self._var = sym.var(self.name, None, shape, self.lr_mult, self.wd_mult, self._dtype, init)
        return self._var


class Constant(Parameter):
    """A value that is saved and moved with its block, and never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, nd.NDArray) else nd.array(value)
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init, differentiable=False)


ParameterDict._kinds = Parameter, Constant
