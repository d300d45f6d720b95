"""A symbol bound to arrays. Its forward and backward passes become native code once they repeat."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import ref

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.base.fronts import ForeignLayer
from nbdl.base.sites import here
from nbdl.mx import ndarray as nd
from nbdl.mx._engine import Native
from nbdl.mx._modes import Mode
from nbdl.mx._ops.attributes import read_shape
from nbdl.mx._ops.table import constant
from nbdl.mx.base import MXNetError, explain_missing, left_out, listed
from nbdl.mx.context import Context, chosen
from nbdl.mx.ndarray import _backward
from nbdl.mx.ndarray._calls import holding
from nbdl.mx.ndarray.ndarray import NDArray, attach
from nbdl.mx.symbol import _inference
from nbdl.mx.symbol._graph import Runner, in_order
from nbdl.nn import Parameter

__all__ = ["Executor"]


class Executor(ForeignLayer):
    """Made by `Symbol.bind` and `simple_bind`. Its arrays are the same objects from pass to pass."""

    def __init__(
        self,
        symbol: Any,
        ctx: Context,
        arrays: dict[str, Any],
        variables: dict[str, Any],
        grads: dict[str, Any],
    ) -> None:
        """`variables` stand for the `arrays` in the graph: the same memory, with any gradient attached."""
        self._symbol, self._ctx, self._variables, self._made = symbol, ctx, variables, here()
        self.arg_dict = {name: arrays[name] for name in symbol.list_arguments()}
        self.aux_dict = {name: arrays[name] for name in symbol.list_auxiliary_states()}
        self.grad_dict = {name: grads.get(name) for name in self.arg_dict}
        self.arg_arrays, self.aux_arrays = list(self.arg_dict.values()), list(self.aux_dict.values())
        self.grad_arrays = list(self.grad_dict.values())
        self._runner = Runner(symbol._entries)
        nodes = self._runner.nodes
        shapes = _inference.shapes_of(nodes, {name: array.shape for name, array in arrays.items()})
        types = _inference.types_of(nodes, {name: array.dtype for name, array in arrays.items()})
        self._sizes = _inference.open_shapes(nodes, shapes)
        self.outputs = [nd.zeros(shapes.get(entry, ()), ctx, types[entry]) for entry in symbol._entries]
        self._attached = [each._variable for each in variables.values() if each._trail is not None]
        self._heads: list[Any] | None = None
        self._ran = False
        self._shown_as: Any = ref(self)
        """What its ops are said to be in: itself, or the module that it serves."""
        self._monitor: Any = None
        self._compiled = Native(Runner.run, "executor")

    @property
    def output_dict(self) -> dict[str, Any]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _run(self, recording: bool, training: bool) -> list[Any]:
        context = local.context
        outer = context.scope
        try:
            context.scope = (outer, self._shown_as, here(), None)
            with Mode(recording, training):
                return self._compiled(self._runner, self._variables, self._ctx, self._sizes, self._monitor)
        finally:
            context.scope = outer

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[Any]:
        """Copy any arguments given by name into their arrays, and compute the outputs."""
        for name, value in kwargs.items():
            if name not in self.arg_dict:
                raise error(
                    TypeError, f"forward: the symbol has no argument {name!r}; it has {list(self.arg_dict)}"
                )
            if value.shape != self.arg_dict[name].shape:
                message = (
                    f"forward: {name} was bound with shape {self.arg_dict[name].shape}, got {value.shape}"
                )
                raise error(ValueError, message, "use reshape() for other shapes")
            with Mode(False, None):
                self.arg_dict[name][:] = value
        self._heads = None
        for output in self.outputs:
            output._head = None
        heads = self._run(bool(is_train and self._attached), bool(is_train))
        self._heads, self._ran = heads if is_train else None, True
        for output, head in zip(self.outputs, heads, strict=True):
            output._tensor, output._head = constant(head._tensor), head
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Write or add to `grad_arrays`. Outputs that are no loss operators get ones by default."""
        if not self._ran:
            raise error(MXNetError, "backward() needs a forward pass", "call forward(is_train=True) first")
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        heads = self._heads or self._run(
            True, False
        )  # a pass for prediction keeps nothing, so it is repeated
        grads = listed(out_grads)
        with Mode(False, is_train):
            _backward.propagate(heads, grads + [None] * (len(heads) - len(grads)), self._attached, False)

    def copy_params_from(
        self, arg_params: Mapping[str, Any], aux_params: Any = None, allow_extra_params: bool = False
    ) -> None:
        pairs = []
        for given, own in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, array in given.items():
                if name in own:
                    expect_fit(name, array, own[name])
                    pairs.append((array, own[name]))
                elif not allow_extra_params:
                    raise error(ValueError, f"the symbol has no {name!r}", "pass allow_extra_params=True")
        for array, target in pairs:
            array.copyto(target)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> Executor:
        """An executor for inputs of other shapes. It shares every array whose shape stays."""
        requests = {name: each._variable.request for name, each in self._variables.items() if each._variable}
        types = {name: array.dtype for name, array in self.arg_dict.items()}
        return allocated(self._symbol, self._ctx, requests, kwargs, types, self._variables)

    def set_monitor_callback(self, callback: Any, monitor_all: bool = False) -> None:
        """Call `callback(name, array)` with every operator's output."""
        if monitor_all:
            raise left_out("monitoring of inputs (monitor_all=True)", "they are other operators' outputs")
        self._monitor = callback

    def debug_str(self) -> str:
        return self._symbol.debug_str()

    # ---- as a layer, for errors and the inspector

    def extra_repr(self) -> str:
        return ", ".join(self._symbol.list_outputs())

    def _members(self) -> Iterator[tuple[str, Any]]:
        return ((node.name, node) for node in self._runner.nodes if node.op is not None)

    def _tensors(self) -> Iterator[tuple[str, Any, bool]]:
        for name, array in self._variables.items():
            if array._trail is not None or name in self.aux_dict:
                yield name, array._tensor, array._trail is not None


def expect_fit(name: str, given: Any, own: Any) -> None:
    if given.shape != own.shape:
        raise error(
            MXNetError, f"{name} has shape {own.shape} in this network, and was given one of {given.shape}"
        )


def expect_one_device(group2ctx: Any) -> None:
    if group2ctx:
        raise left_out("splitting one symbol over devices (group2ctx)")


def _by_name(what: str, given: Any, names: Sequence[str], complete: bool) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        if len(listed(given)) != len(names) and (given is not None or complete):
            raise error(
                ValueError, f"{what}: expected one for each of {list(names)}, got {len(listed(given))}"
            )
        given = dict(zip(names, listed(given), strict=False))
    if complete and (missing := [name for name in names if name not in given]):
        raise error(ValueError, f"{what}: key `{missing[0]}` is missing; the symbol has {list(names)}")
    return {name: given[name] for name in names if given.get(name) is not None}


def _requests(grad_req: Any, names: Sequence[str]) -> dict[str, str]:
    return (
        dict.fromkeys(names, grad_req)
        if isinstance(grad_req, str)
        else _by_name("grad_req", grad_req, names, False)
    )


def bound(symbol: Any, ctx: Any, args: Any, args_grad: Any, grad_req: Any, aux_states: Any) -> Executor:
    names, ctx = symbol.list_arguments(), chosen(ctx)
    arrays = _by_name("args", args, names, True)
    arrays |= _by_name("aux_states", aux_states, symbol.list_auxiliary_states(), True)
    grads, requests = _by_name("args_grad", args_grad, names, False), _requests(grad_req, names)
    for name, array in [*arrays.items(), *grads.items()]:
        if not isinstance(array, NDArray):
            raise error(TypeError, f"bind: expected {name} to be an NDArray, got {type(array).__name__}")
    variables = {name: holding(NDArray, constant(array._tensor), ctx) for name, array in arrays.items()}
    for name, grad in grads.items():
        expect_fit(f"the gradient of {name}", grad, arrays[name])
        attach(variables[name], requests.get(name, "null")).buffer = grad._tensor
    return Executor(symbol, ctx, arrays, variables, grads)


def allocated(
    symbol: Any,
    ctx: Any,
    grad_req: Any,
    shapes: Mapping[str, Any],
    types: Mapping[str, Any],
    shared: Mapping[str, Any],
) -> Executor:
    """An executor with arrays of its own, but for those in `shared` that have the right shape."""
    nodes, ctx = in_order(symbol._entries), chosen(ctx)
    given = symbol._by_name("simple_bind", (), shapes, ())
    found = _inference.shapes_of(nodes, {name: read_shape(shape) for name, shape in given.items()})
    kinds, requests = _inference.types_of(nodes, types), _requests(grad_req, symbol.list_arguments())
    variables = [node for node in nodes if node.op is None]
    if unknown := [node.name for node in variables if (node, 0) not in found]:
        message = f"cannot infer the shapes of {', '.join(unknown[:10])} from those of {list(given)}"
        raise error(MXNetError, message, f"give the shape of {unknown[0]} too")
    arrays = {}
    for node in variables:
        name, shape = node.name, found[node, 0]
        if name in shared and shared[name].shape == shape:
            arrays[name] = shared[name]
            continue
        try:
            arrays[name] = nd.zeros(shape, ctx, kinds.get((node, 0)))
        except MemoryError:
            message = f"there is no memory for the {math.prod(shape)} elements of {name}, of shape {shape}"
            raise error(MXNetError, message) from None
        attach(arrays[name], requests.get(name, "null"), lambda tensor: Parameter(tensor, False))
    return Executor(symbol, ctx, arrays, arrays, {name: array.grad for name, array in arrays.items()})


explain_missing(__name__)
