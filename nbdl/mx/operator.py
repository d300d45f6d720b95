"""Operators written in Python. What goes wrong in one is raised at once, with the line that added it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.sites import RawSite, here, own_files
from nbdl.core import Tensor
from nbdl.mx._modes import Mode, modes
from nbdl.mx._ops import OPERATORS, Operator
from nbdl.mx._ops.heads import with_gradient
from nbdl.mx._ops.table import Attrs, constant
from nbdl.mx.base import MXNetError, dtype_of, explain_missing
from nbdl.mx.context import Context
from nbdl.mx.ndarray._calls import call, deliver, holding
from nbdl.mx.ndarray.ndarray import NDArray

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

_registered: dict[str, type[CustomOpProp]] = {}


class CustomOp:
    """Subclass it, and in `forward` and `backward` give results to `assign`."""

    def forward(self, is_train: bool, req: list[str], in_data: Any, out_data: Any, aux: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no forward method")

    def backward(
        self, req: list[str], out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> Any:
        """By default the gradients stay zero."""

    def assign(self, dst: Any, req: str, src: Any) -> None:
        if req == "null":
            return
        given = src if isinstance(src, NDArray) else np.asarray(src)
        kind = np.dtype(given.dtype).kind
        if kind not in "biuf":
            raise error(
                TypeError, f"assign expected an NDArray of shape {dst.shape}, got {type(src).__name__}"
            )
        if kind != "f" and isinstance(src, NDArray) and np.dtype(dst.dtype).kind == "f" and dst._is_gradient:
            raise error(
                TypeError, f"assign expected a gradient of {np.dtype(dst.dtype)}, got {np.dtype(given.dtype)}"
            )
        sizes = zip(given.shape[::-1], dst.shape[::-1] + (1,) * given.ndim, strict=False)
        if any(got not in (1, wanted) for got, wanted in sizes):
            raise error(ValueError, f"assign expected shape {dst.shape}, got {given.shape}")
        total = dst.copy() if req == "add" else None
        dst[:] = src
        if total is not None:
            dst += total


class CustomOpProp:
    """Describes an operator. Its `__init__` gets the operator's attributes, as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        outputs, states = len(self.list_outputs()), len(self.list_auxiliary_states())
        return in_type, [in_type[0]] * outputs, [in_type[0]] * states

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[Any]:
        """`backward` is given all of them, whatever this says."""
        return [*out_grad, *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Any], Any]:
    """Decorates a CustomOpProp, for `Custom(..., op_type=reg_name)`."""

    def enter(prop: Any) -> Any:
        _registered[reg_name] = prop
        return prop

    return enter


def get_all_registered_operators() -> list[str]:
    return sorted(OPERATORS)


class Instance:
    """One use of a custom operator: a node of a symbol in one executor, or one call of `nd.Custom`."""

    def __init__(self, attrs: Attrs, name: str = "", site: RawSite | None = None) -> None:
        settings = dict(attrs)
        self.kind = settings.pop("op_type")
        if self.kind not in _registered:
            fix = f"define a CustomOpProp under @mx.operator.register({self.kind!r}) first"
            raise error(MXNetError, f"no custom operator is registered as {self.kind[:80]!r}", fix)
        self.label = f"custom operator {name!r} ({self.kind})" if name else f"custom operator {self.kind!r}"
        self.site = site or here()
        self.prop = self._guarded("__init__", lambda: _registered[self.kind](**settings))
        self.arguments, self.states = (
            list(self.prop.list_arguments()),
            list(self.prop.list_auxiliary_states()),
        )
        self._operators: dict[Any, CustomOp] = {}

    def _error(self, message: str, fix: str, frames: Sequence[RawSite] = ()) -> MXNetError:
        trace = [("called from" if i else "failed at", site) for i, site in enumerate(frames[::-1])]
        return error(
            MXNetError, message, fix, trace[1:], causes=[*trace[:1], ("operator added at", self.site)]
        )

    def _guarded(self, method: str, action: Callable[[], Any]) -> Any:
        # The user's ops are on the user's own lines, and not on the one that added the operator.
        context = local.context
        scope, context.scope = context.scope, context.scope and (*context.scope[:3], None)
        try:
            with Mode(False, None):
                return action()
        except Exception as failure:
            frames, entry = [], failure.__traceback__
            while entry is not None:
                if not own_files[entry.tb_frame.f_code.co_filename]:
                    frames.append((entry.tb_frame.f_code, entry.tb_lasti))
                entry = entry.tb_next
            cause = f"{type(failure).__name__}: {getattr(failure, 'summary', failure)}"
            fix = "assign to each in_grad[i] an array with the shape and dtype of in_data[i]"
            fix = fix if method == "backward" and "assign" in cause else ""
            raise self._error(f"{method} of {self.label} failed with {cause}", fix, frames) from failure
        finally:
            context.scope = scope

    def shapes(self, given: Sequence[Any]) -> list[list[tuple[int, ...]]]:
        """Those of the arguments, the outputs and the auxiliary states."""

        def infer() -> list[list[tuple[int, ...]]]:
            found: list[Any] = [
                *self.prop.infer_shape([list(shape or ()) for shape in given[: len(self.arguments)]]),
                [],
            ]
            return [[tuple(map(int, shape)) for shape in group] for group in found[:3]]

        groups = self._guarded("infer_shape", infer)
        if len(groups[1]) != len(self.prop.list_outputs()):
            message = (
                f"infer_shape of {self.label} gave {len(groups[1])} shapes for {self.prop.list_outputs()}"
            )
            raise self._error(message, "return one shape for each output")
        return groups

    def types(self, given: Sequence[Any]) -> list[Any]:
        return self._guarded(
            "infer_type", lambda: list(self.prop.infer_type(list(given[: len(self.arguments)]))[1])
        )

    def _fill(self, method: str, role: str, buffers: list[Any], action: Callable[[list[Any]], Any]) -> None:
        """Run a method that writes to `buffers`, and see that it has not put its results elsewhere."""
        given = list(buffers)
        before = [each._tensor._storage.written for each in buffers]
        returned = self._guarded(method, lambda: action(given))
        fix = f"write self.assign({role}[i], req[i], value)"
        if len(given) != len(buffers) or any(a is not b for a, b in zip(given, buffers, strict=False)):
            raise self._error(
                f"{method} of {self.label} replaced an item of {role}, which nothing reads", fix
            )
        if returned is not None and before == [each._tensor._storage.written for each in buffers]:
            got = type(returned).__name__
            raise self._error(f"{method} of {self.label} returned {got}, and assigned nothing to {role}", fix)

    def run(self, *tensors: Tensor) -> Any:
        count, first = len(self.arguments), tensors[0] if tensors else core.empty(0)
        if len(tensors) != count + len(self.states):
            raise self._error(
                f"{self.label} takes {self.arguments + self.states}, got {len(tensors)} inputs", ""
            )
        ctx = Context("cpu") if first.is_cpu else Context("gpu", first.device.index or 0)
        arrays = [holding(NDArray, constant(each), ctx) for each in tensors]
        inputs, aux = arrays[:count], arrays[count:]
        shapes, types = [each.shape for each in inputs], [each.dtype for each in inputs]
        key = (*shapes, *types)
        if key not in self._operators:
            sizes = list(map(list, shapes))
            self._operators[key] = self._guarded(
                "create_operator", lambda: self.prop.create_operator(ctx, sizes, types)
            )
        operator, training = self._operators[key], modes.training
        outputs = [
            holding(NDArray, first.new_zeros(shape, dtype=dtype_of(dtype)), ctx)
            for shape, dtype in zip(self.shapes(shapes)[1], self.types(types), strict=True)
        ]
        requests = ["write" if each.requires_grad else "null" for each in tensors[:count]]

        def forward(*_: Tensor) -> Any:
            writes = ["write"] * len(outputs)
            self._fill(
                "forward",
                "out_data",
                outputs,
                lambda out: operator.forward(
                    is_train=training, req=writes, in_data=inputs, out_data=out, aux=aux
                ),
            )
            return tuple(each._tensor for each in outputs)

        def backward(*arrived: Tensor) -> list[Any]:
            grads = [holding(NDArray, core.zeros_like(each._tensor), ctx) for each in inputs]
            for grad in grads:
                grad._is_gradient = True
            given = dict(req=requests, in_data=inputs, out_data=outputs, aux=aux)
            given["out_grad"] = [holding(NDArray, each.clone(), ctx) for each in arrived]
            self._fill("backward", "in_grad", grads, lambda out: operator.backward(in_grad=out, **given))
            return [each._tensor for each in grads]

        results = with_gradient(self.kind, forward, backward, *tensors[:count])
        return results[0] if len(results) == 1 else results


def _custom(*data: Tensor, op_type: str, **settings: str) -> Any:
    return Instance({"op_type": op_type, **settings}).run(*data)


class _Custom(Operator):
    """Its inputs and outputs are whatever the user's class says."""

    def input_names(self, attrs: Attrs) -> list[str]:
        instance = Instance(attrs)
        return instance.arguments + instance.states

    def aux_names(self, attrs: Attrs) -> Sequence[str]:
        return Instance(attrs).states

    def output_names(self, attrs: Attrs) -> Sequence[str]:
        return Instance(attrs).prop.list_outputs()

    def arrange(self, kind: type, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The inputs that were given, by name. Leaves the attributes in `kwargs`."""
        named = {key: kwargs.pop(key) for key, value in list(kwargs.items()) if isinstance(value, kind)}
        given, names = self.sort(kind, args, {}), self.input_names(self.read(kwargs))
        if len(given) > len(names) or not named.keys() <= set(names[len(given) :]):
            got = f"{len(given)} by position and {list(named)} by name"
            raise error(MXNetError, f"custom operator {kwargs['op_type']!r} takes {names}, got {got}")
        return dict.fromkeys(names) | dict(zip(names, given, strict=False)) | named


CUSTOM = OPERATORS["Custom"] = _Custom("Custom", _custom)


def custom_of_arrays(*data: Any, name: str = "", out: Any = None, **kwargs: Any) -> Any:
    """Call the operator that was registered as `op_type`."""
    inputs: Mapping[str, Any] = CUSTOM.arrange(NDArray, data, kwargs)
    given = [each for each in inputs.values() if each is not None]
    run = Instance(CUSTOM.read(kwargs), name).run
    result = (
        call(run, given, name=kwargs["op_type"])
        if given
        else call(lambda _: run(), [holding(NDArray, core.empty(0), Context("cpu"))])
    )
    return result if out is None else deliver(result, out)


explain_missing(__name__)
