"""Blocks that can be hybridized and exported.

Hybridizing is the runtime's: `hybrid_forward` still runs on every call, with `nd` as F, and its ops become
native code. F is `sym` only for a call on symbols, as in `export`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nbdl.base.context import local
from nbdl.base.errors import error
from nbdl.mx import ndarray as nd
from nbdl.mx import symbol as sym
from nbdl.mx._engine import Native
from nbdl.mx.base import TYPE_FLAGS, MXNetError, listed
from nbdl.mx.context import current_context
from nbdl.mx.gluon._block import Block
from nbdl.mx.gluon._parameters import ParameterDict
from nbdl.mx.ndarray import NDArray
from nbdl.mx.symbol import Symbol, _inference
from nbdl.mx.symbol._graph import Runner

__all__ = ["Block", "HybridBlock", "SymbolBlock"]

_FLAGS = ("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size", "clear")
"""They choose among MXNet's ways to one result."""


def leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple):
        for each in nested:
            yield from leaves(each)
    elif isinstance(nested, NDArray | Symbol):
        yield nested


def _replaced(nested: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(nested, list | tuple):
        return [_replaced(each, replace) for each in nested]
    return replace(nested) if isinstance(nested, NDArray) else nested


class _Input:
    """Stands for an array that a block was called with."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype = array.shape, array.dtype


def _as_symbols(described: Any, found: dict[str, _Input], count: int) -> Any:
    if isinstance(described, list):
        return [_as_symbols(each, found, count) for each in described]
    if not isinstance(described, _Input):
        return described
    name = "data" if count == 1 else f"data{len(found)}"
    found[name] = described
    return sym.var(name)


def _count(described: Any) -> int:
    return sum(map(_count, described)) if isinstance(described, list) else isinstance(described, _Input)


class HybridBlock(Block):
    """Subclasses write `hybrid_forward(F, x, ...)`, which also gets the block's own parameters by name."""

    _hybrid: Any = None
    _active = False
    _first_inputs: Any = None
    """What it was first called with, for `export`."""

    def hybridize(self, active: bool = True, backend: str | None = None, **flags: Any) -> None:
        if unknown := [name for name in flags if name not in _FLAGS] + ["backend"] * bool(backend):
            raise error(TypeError, f"hybridize: {unknown[0]} is not supported; it takes {', '.join(_FLAGS)}")
        self._active, self._hybrid, self._first_inputs = active, None, None
        super().hybridize(active, **flags)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_hybrid": None}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        first = (
            args[0]
            if args and isinstance(args[0], NDArray)
            else next(leaves([*args, *kwargs.values()]), None)
        )
        if first is None:
            got = type(args[0]).__name__ if args else "nothing"
            fix = "convert it with mx.nd.array(...)"
            raise error(TypeError, f"{type(self).__name__} takes NDArrays or Symbols, got {got}", fix)
        if first.__class__ is Symbol:
            with self.name_scope():
                params = {name: param.var() for name, param in self._reg_params.items()}
                return self.hybrid_forward(sym, *args, **kwargs, **params)
        if self._first_inputs is None:
            self._first_inputs = _replaced(args, _Input)
        if not self._active or local.context.recorder is not None:
            return self._on_arrays(first._ctx, args, kwargs)
        if self._hybrid is None:
            self._hybrid = Native(type(self)._on_arrays, type(self).__name__)
        return self._hybrid(self, first._ctx, args, kwargs)

    def _on_arrays(self, ctx: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for name, param in self._reg_params.items():
            if param._deferred_init is not None:
                self._finish_deferred_init(args)
            kwargs[name] = param.data(ctx)
        return self.hybrid_forward(nd, *args, **kwargs)

    def _missing_hybrid_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise error(NotImplementedError, f"{type(self).__name__} has no hybrid_forward method")

    hybrid_forward: Callable[..., Any] = _missing_hybrid_forward

    def _finish_deferred_init(self, args: tuple[Any, ...]) -> None:
        self.infer_shape(*args)
        for param in self._reg_params.values():
            param._finish_deferred_init()

    def _traced(self, described: Any) -> tuple[Symbol, dict[str, _Input]]:
        """The block as one symbol, and its inputs by name."""
        inputs: dict[str, _Input] = {}
        out = self.forward(*_as_symbols(described, inputs, _count(described)))
        return sym.Group(list(leaves(out))), inputs

    def infer_shape(self, *args: Any) -> None:
        """Give its parameters the shapes that these inputs call for."""
        symbol, inputs = self._traced(_replaced(args, _Input))
        names = symbol.list_inputs()
        arguments, _, states = symbol.infer_shape_partial(
            **{k: v.shape for k, v in inputs.items() if k in names}
        )
        shapes = dict(
            zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states, strict=True)
        )
        for name, param in self.collect_params().items():
            if not param._is_known() and all(shapes.get(name) or [0]):
                param.shape = shapes[name]

    def export(self, path: str, epoch: int = 0, remove_amp_cast: bool = True) -> tuple[str, str]:
        """Write `PATH-symbol.json` and `PATH-EPOCH.params`, which MXNet and SymbolBlock can load."""
        if self._first_inputs is None:
            message = "Please first call block.hybridize() and then run forward with this block at least once"
            raise error(RuntimeError, f"{message} before calling export")
        symbol, inputs = self._traced(self._first_inputs)
        names, states = symbol.list_inputs(), symbol.list_auxiliary_states()
        symbol.infer_shape_partial(
            **{k: v.shape for k, v in inputs.items() if k in names}
        )  # or it could not run
        params = {name: param for name, param in self.collect_params().items() if name in names}
        arrays = {
            f"{'aux' if name in states else 'arg'}:{name}": param._reduce() for name, param in params.items()
        }
        files = f"{path}-symbol.json", f"{path}-{epoch:04d}.params"
        nd.save(files[1], arrays)
        symbol.save(files[0])
        return files


class SymbolBlock(HybridBlock):
    """A symbol as a block. Every variable that is not among `inputs` is a parameter."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        self._symbol = sym.Group(list(leaves(outputs)))
        self._input_names = [name for each in leaves(inputs) for name in each.list_outputs()]
        self._sizes: dict[Any, Any] = {}
        self._runner: Runner | None = None
        arguments, states = self._symbol._variables()
        for node in arguments + states:
            if node.name not in self._input_names:
                flag = int(node.attrs.get("__dtype__", 0))
                self._reg_params[node.name] = self._params.get(
                    node.name,
                    dtype=TYPE_FLAGS[max(flag, 0)],
                    init=node.attrs.get("__init__") if node in states else None,
                    allow_deferred_init=True,
                    differentiable=node not in states,
                )

    @staticmethod
    def imports(
        symbol_file: Any,
        input_names: str | Sequence[str],
        param_file: Any = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """A block from the files that `export` or `save_checkpoint` wrote."""
        symbol = sym.load(symbol_file)
        if unknown := [name for name in listed(input_names) if name not in symbol.list_inputs()]:
            message = (
                f"the symbol has no input {unknown[0]!r}; its first variables are {symbol.list_inputs()[:4]}"
            )
            raise error(MXNetError, message)
        block = SymbolBlock(symbol, [sym.var(name) for name in listed(input_names)])
        if param_file is not None:
            block._params.load(
                param_file, ctx or current_context(), allow_missing, ignore_extra, "", True, "saved"
            )
        block.hybridize()
        return block

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runner": None, "_sizes": {}}

    def hybrid_forward(self, F: Any, /, *args: Any, **params: Any) -> Any:
        given = list(leaves(args))
        if len(given) != len(self._input_names):
            raise error(TypeError, f"this block takes {self._input_names}, got {len(given)} inputs")
        inputs = dict(zip(self._input_names, given, strict=True))
        if F is sym:
            return self._symbol._rebuilt({name: each._entries[0] for name, each in (inputs | params).items()})
        runner = self._runner = self._runner or Runner(self._symbol._entries)
        key = tuple(each.shape for each in given)
        if key not in self._sizes:
            shapes = _inference.shapes_of(
                runner.nodes, {name: each.shape for name, each in (inputs | params).items()}
            )
            self._sizes[key] = _inference.open_shapes(runner.nodes, shapes)
        outputs = runner.run(inputs | params, given[0].context, self._sizes[key])
        return outputs[0] if len(outputs) == 1 else outputs

    def _members(self) -> Iterator[tuple[str, Any]]:
        return (
            (node.name, node) for node in (self._runner.nodes if self._runner else ()) if node.op is not None
        )

    def extra_repr(self) -> str:
        return f"{', '.join(self._input_names)} -> {', '.join(self._symbol.list_outputs())}"
