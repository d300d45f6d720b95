"""Symbols: graphs that are described first, and run by an executor."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from nbdl.base.errors import error, warn
from nbdl.formats.files import replacing
from nbdl.mx import _fluent, executor
from nbdl.mx._ops import OPERATORS
from nbdl.mx._ops.attributes import read_shape, written
from nbdl.mx.attribute import in_scope, stored_as
from nbdl.mx.base import TYPE_FLAGS, MXNetError, dtype_of, expect_dense
from nbdl.mx.context import Context
from nbdl.mx.name import named
from nbdl.mx.operator import CUSTOM
from nbdl.mx.symbol import _inference, _json
from nbdl.mx.symbol._graph import Entry, Node, in_order, states_among

__all__ = ["Group", "Symbol", "Variable", "load", "load_json", "var"]


class Symbol:
    """One or more outputs of a graph."""

    __array_priority__ = 1000.0
    __hash__ = object.__hash__

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = list(entries)

    def _node(self) -> Node | None:
        nodes = {node for node, _ in self._entries}
        return nodes.pop() if len(nodes) == 1 else None

    @property
    def name(self) -> str | None:
        """None for a group."""
        node = self._node()
        return None if node is None else node.name

    def __repr__(self) -> str:
        if self.name is not None:
            return f"<Symbol {self.name}>"
        return f"<Symbol group [{', '.join(node.name for node, _ in self._entries)}]>"

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([entry]) for entry in self._entries)

    def __getitem__(self, index: int | str | slice) -> Symbol:
        """An output, by position or by name."""
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                fix = "an operator's output is called <name>_output; list_outputs() gives them all"
                raise error(ValueError, f"{names.count(index)} outputs are called {index!r}", fix)
            index = names.index(index)
        if not isinstance(index, int | np.integer | slice):
            fix = "take a part of an array with slice_axis or slice"
            raise error(
                TypeError, f"a symbol's subscript chooses among its outputs, and cannot be {index!r}", fix
            )
        return Symbol(self._entries[index] if isinstance(index, slice) else [self._entries[index]])

    def __bool__(self) -> NoReturn:
        raise error(MXNetError, "a symbol has no values, so it is neither true nor false", "use F.where")

    @property
    def shape(self) -> NoReturn:
        fix = "use infer_shape(); in a block that is to be exported, use reshape's codes 0 and -1"
        raise error(AttributeError, "a symbol has no shape", fix)

    def __neg__(self) -> Symbol:
        return self * -1.0

    def __abs__(self) -> Symbol:
        return self.abs()

    def __copy__(self) -> Symbol:
        return self._rebuilt({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Symbol:
        return self._rebuilt({})

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)

    def _rebuilt(self, replaced: Mapping[str, Entry], prefix: str = "") -> Symbol:
        twins: dict[Node, Node] = {}

        def moved(entry: Entry) -> Entry:
            node, i = entry
            return replaced[node.name] if node.op is None and node.name in replaced else (twins[node], i)

        for node in in_order(self._entries):
            twins[node] = node.like([moved(entry) for entry in node.inputs])
            twins[node].name = prefix + node.name if node.op else node.name
        return Symbol([moved(entry) for entry in self._entries])

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy in which other symbols take the place of variables."""
        given = self._by_name("compose", args, kwargs, self.list_inputs())
        result = self._rebuilt({key: _only_entry(value) for key, value in given.items()})
        if name and (node := result._node()) is not None and node.op is not None:
            node.name = name
        return result

    def reshape(self, *shape: Any, **kwargs: Any) -> Symbol:
        sizes = kwargs.pop("shape", shape[0] if len(shape) == 1 else shape)
        return apply("reshape", (self,), {"shape": sizes, **kwargs})

    def astype(self, dtype: Any, **kwargs: Any) -> Symbol:
        return apply("cast", (self,), {"dtype": dtype, **kwargs})

    # ---- what is in it

    def _variables(self) -> tuple[list[Node], list[Node]]:
        nodes = in_order(self._entries)
        states = states_among(nodes)
        variables = [node for node in nodes if node.op is None]
        return [each for each in variables if each not in states], [
            each for each in variables if each in states
        ]

    def list_arguments(self) -> list[str]:
        return [node.name for node in self._variables()[0]]

    def list_auxiliary_states(self) -> list[str]:
        return [node.name for node in self._variables()[1]]

    def list_inputs(self) -> list[str]:
        return [node.name for node in in_order(self._entries) if node.op is None]

    def list_outputs(self) -> list[str]:
        return [node.output_name(i) for node, i in self._entries]

    def get_internals(self) -> Symbol:
        return Symbol([(node, i) for node in in_order(self._entries) for i in range(len(node.outputs))])

    def get_children(self) -> Symbol | None:
        entries = [
            entry for node in dict.fromkeys(node for node, _ in self._entries) for entry in node.inputs
        ]
        return Symbol(entries) if entries else None

    def attr(self, key: str) -> str | None:
        return self.list_attr().get(stored_as(key))

    def list_attr(self) -> dict[str, str]:
        node = self._node()
        return {} if node is None else dict(node.attrs)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: dict(node.attrs) for node in in_order(self._entries) if node.attrs}

    def _set_attr(self, **kwargs: str) -> None:
        self._entries[0][0].attrs.update({stored_as(key): value for key, value in kwargs.items()})

    def debug_str(self) -> str:
        lines = []
        for node in in_order(self._entries):
            inputs = ", ".join(source.output_name(i) for source, i in node.inputs)
            lines.append(f"{node.name} = {node.op.name}({inputs})" if node.op else f"Variable:{node.name}")
        return "\n".join(lines)

    # ---- inference

    def _by_name(
        self, what: str, args: Any, kwargs: Mapping[str, Any], order: Sequence[str]
    ) -> dict[str, Any]:
        known = self.list_inputs()
        if unknown := [name for name in kwargs if name not in known]:
            raise error(MXNetError, f"{what}: the symbol has no variable {unknown[0]!r}; it has {known}")
        given = {**dict(zip(order, args, strict=False)), **kwargs}
        return {name: value for name, value in given.items() if value is not None}

    def _listed(self, found: Mapping[Entry, Any], default: Callable[[Node], Any]) -> Any:
        arguments, states = ([(node, 0) for node in group] for group in self._variables())
        return tuple(
            [found.get(e) or default(e[0]) for e in group] for group in (arguments, self._entries, states)
        )

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Any:
        """The shapes of the arguments, the outputs and the auxiliary states, with () for those not found."""
        given = self._by_name("infer_shape", args, kwargs, self.list_arguments())
        shapes = _inference.shapes_of(in_order(self._entries), {k: read_shape(v) for k, v in given.items()})
        return self._listed(shapes, lambda node: _inference.declared(node) or ())

    def infer_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The same, or three Nones unless all are found."""
        found = self.infer_shape_partial(*args, **kwargs)
        if all(shape and 0 not in shape for group in found for shape in group):
            return found
        unknown = [
            name for name, shape in zip(self.list_arguments(), found[0], strict=True) if not all(shape or [0])
        ]
        warn(f"Cannot decide shape for the following arguments: {', '.join(unknown[:10])}")
        return None, None, None

    def infer_type(self, *args: Any, **kwargs: Any) -> Any:
        given = self._by_name("infer_type", args, kwargs, self.list_arguments())
        return self._listed(_inference.types_of(in_order(self._entries), given), lambda _: np.float32)

    infer_type_partial = infer_type

    # ---- files and executors

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return _json.dumps(self._entries)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        with replacing(fname) as draft:
            draft.write_text(self.tojson())

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Any = None,
    ) -> executor.Executor:
        """An executor over these arrays, each group given as a list or by name."""
        executor.expect_one_device(group2ctx)
        return executor.bound(self, ctx, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Any = None,
        **shapes: Any,
    ) -> executor.Executor:
        """An executor with arrays of zeros, given the inputs' shapes."""
        executor.expect_one_device(group2ctx)
        for stype in (stype_dict or {}).values():
            expect_dense(stype)
        return executor.allocated(self, ctx, grad_req, shapes, type_dict or {}, {})

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> list[Any]:
        return executor.bound(self, ctx, kwargs, None, "null", None).forward()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __mul__(self, other: Any) -> Symbol: ...


_SPACED = ("_equal", "_not_equal", "_greater", "_lesser", "_logical")
"""MXNet's default names are `_mulscalar0`, but `_greater_scalar0`."""


def _only_entry(symbol: Symbol) -> Entry:
    if len(symbol) != 1:
        message = f"an input has to be a symbol with one output, and {symbol} has {len(symbol)}"
        raise error(MXNetError, message, "choose one, as in symbol[0]")
    return symbol._entries[0]


def apply(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Symbol:
    op, label, extra = OPERATORS[name], kwargs.pop("name", None), kwargs.pop("attr", None)
    kwargs.pop("out", None)
    if op is CUSTOM:
        given = CUSTOM.arrange(Symbol, args, kwargs)
    else:
        given = dict(
            zip(op.inputs or map(str, range(len(args) + 1)), op.sort(Symbol, args, kwargs), strict=False)
        )
    attrs = {stored_as(k): written(v) for k, v in kwargs.items() if v is not None or k in ("end", "axis")}
    attrs.pop("ctx", None)
    hint = name.lower() if name.startswith(_SPACED) else name.lower().replace("_scalar", "scalar")
    node = Node(op, named(label, hint), in_scope(extra) | attrs, (), op.read(kwargs))
    if op.variadic and op is not CUSTOM:
        node.attrs["num_args"] = str(len(given))
    elif spare := [k for k, v in given.items() if v is not None and k not in (*node.roles, "bias")]:
        raise error(MXNetError, f"{op.name} was given {spare[0]!r}, which its attributes do not call for")
    for role in node.roles or given:
        node.inputs.append(node.variable_for(role) if given[role] is None else _only_entry(given[role]))
    return Symbol([(node, i) for i in range(len(node.outputs))])


def binary(name: str) -> Callable[[Any, Any], Any]:
    return _fluent.binary_for(apply, Symbol, name, {"add": "_plus", "sub": "_minus"}.get(name, f"_{name}"))


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """An input or a parameter. Further attributes have names like `__this__`."""
    if not isinstance(name, str):
        raise error(TypeError, f"a variable's name has to be a string, got {type(name).__name__}")
    if plain := [key for key in kwargs if not (key.startswith("__") and key.endswith("__"))]:
        raise error(ValueError, f"Variable has no argument {plain[0]!r}", f"call it __{plain[0]}__")
    expect_dense(stype)
    settings = {
        "__shape__": None if shape is None else read_shape(shape),
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else TYPE_FLAGS.index(dtype_of(dtype)._numpy.name),
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
    }
    attrs = {key: written(value) for key, value in (settings | kwargs).items() if value is not None}
    return Symbol([(Node(None, name, in_scope(attr) | attrs), 0)])


Variable = var


def Group(symbols: Sequence[Symbol]) -> Symbol:
    if not len(symbols) or not all(isinstance(each, Symbol) for each in symbols):
        raise error(TypeError, "Group: expected a list of one or more symbols")
    return Symbol([entry for each in symbols for entry in each._entries])


def load_json(json_str: str) -> Symbol:
    return Symbol(_json.loads(json_str))


def load(fname: str | os.PathLike[str]) -> Symbol:
    return Symbol(_json.load(fname))


_fluent.add_operators(Symbol, binary)
_fluent.add_methods(Symbol, apply)
