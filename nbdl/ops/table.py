"""How an op is declared, and the back ends that formulas written in ops run on."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

from nbdl.ops.spec import Spec, dense

Formula = Callable[..., Any]


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()
    REDUCE = enum.auto()
    VIEW = enum.auto()
    MOVE = enum.auto()
    CREATE = enum.auto()
    LIBRARY = enum.auto()
    COMPOSITE = enum.auto()
    """Written in other ops, and one node to autograd."""
    ROUTINE = enum.auto()
    """Written in other ops, with many results or writes: a backward pass, an optimizer's step."""


class Op:
    """Everything about one op. All of its callables take the inputs first and then the attributes.

    Args:
        signature: such as "sum(x; dims, keepdim)": arrays, then hashable attributes. The last array may be
            starred. Operands arrive with their dtypes already promoted.
        rule: gives the result's `Spec`, or raises the error that the user should see.
        kernel: computes the result on arrays. Unless the op is a view, that is new memory.
        body: a composite's decomposition, which takes a back end first. It is also its default kernel.
        grads: one formula or None for each input. A formula takes a back end and the result's gradient,
            and its further parameters say what the op has to save (see `nbdl.ops.recipes`).
        shared: a formula for what several of `grads` need. It runs once, and they take it as `shared`.
        residuals: names of the further values that `body` returns for the formulas.
        recompute: the residuals depend smoothly on the inputs, so second derivatives must rebuild them.
        spell: one element's arithmetic, for code generators. For a reduction, how two values combine.
        samples: takes the tests' sample maker and gives argument tuples to try.
    """

    def __init__(
        self,
        kind: Kind,
        signature: str,
        *,
        rule: Callable[..., Any] | None = None,
        kernel: Callable[..., Any] | None = None,
        body: Formula | None = None,
        grads: Sequence[Formula | None] = (),
        shared: Formula | None = None,
        residuals: Sequence[str] = (),
        recompute: bool = False,
        spell: Formula | None = None,
        samples: Callable[[Any], list[tuple[Any, ...]]] | None = None,
    ) -> None:
        self.kind = kind
        self.name, _, parameters = signature.rstrip(")").partition("(")
        inputs, _, attrs = parameters.replace(",", " ").partition(";")
        self.inputs, self.attrs = tuple(inputs.split()), tuple(attrs.split())
        self.rule: Any = rule
        self.body: Any = body
        self.has_kernel = kernel is not None
        self.kernel: Any = kernel or partial(cast(Formula, body), arrays)
        self.grads, self.residuals, self.recompute = tuple(grads), tuple(residuals), recompute
        self.shared = shared
        self.spell: Any = spell
        self.samples = samples
        self.repeatable = True
        """False for an op with effects outside its arrays, which the doctor must not run a second time."""
        self.is_view = kind is Kind.VIEW
        self.is_routine = kind is Kind.ROUTINE
        if kind is not Kind.ROUTINE:
            TABLE[self.name] = self

    def __repr__(self) -> str:
        return f"<op {self.name}>"


TABLE: dict[str, Op] = {}


class Backend:
    """The `m` in formulas: `m.add(a, b)` runs the op named "add" on this back end's kind of value.

    A Python number may stand for an operand of an elementwise op, and takes the other operand's dtype.
    """

    def call(self, op: Op, inputs: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def constant(self, number: Any, dtype: Any) -> Any:
        """A 0-d value."""
        raise NotImplementedError

    def dtype(self, value: Any) -> Any:
        """The value's NumPy dtype."""
        return value.dtype

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in TABLE:
            raise AttributeError(name)
        return partial(self._run, TABLE[name])

    def _run(self, op: Op, *arguments: Any) -> Any:
        count = len(arguments) - len(op.attrs)
        inputs = arguments[:count]
        if any(isinstance(value, int | float) for value in inputs):
            like = self.dtype([value for value in inputs if not isinstance(value, int | float)][-1])
            inputs = tuple(self.constant(v, like) if isinstance(v, int | float) else v for v in inputs)
        return self.call(op, inputs, arguments[count:])

    def gradients(self, form: Any, g: Any, saved: Sequence[Any], targets: Sequence[int | None]) -> Any:
        """One op's share of a backward pass, as pairs of a target and its gradient."""
        return form.recipe.gradients(self, g, saved, form.attrs, form.operands, targets)

    # ---- what a compiler does better than these definitions

    def arrange(self, x: Any) -> Any:
        """`x`, which is best kept row-major in memory."""
        return x

    def contract(self, a: Any, b: Any, batch: int, depth: int) -> Any:
        """A matrix product of (*batch, *rows, *depth) and (*batch, *depth, *columns), given two counts."""
        shared, rows, columns = a.shape[:batch], a.shape[batch:-depth], b.shape[batch + depth :]
        inner = prod(a.shape[-depth:])
        a, b = self.reshape(a, (*shared, prod(rows), inner)), self.reshape(b, (*shared, inner, prod(columns)))
        return self.reshape(self.matmul(a, b), (*shared, *rows, *columns))

    def reverse(self, x: Any, dims: Sequence[int]) -> Any:
        """`x` with its elements in the opposite order along `dims`. Only for the bodies of composites."""
        raise NotImplementedError

    def scan(
        self, cell: Formula, first: Any, sequences: Sequence[Any], constants: Sequence[Any], backwards: bool
    ) -> Any:
        """The records (steps + 1, batch, width) of a loop that starts from `first`, at one end or the other.

        `cell(m, record, *items of the sequences, *constants)` gives the next record in parts, side by side.
        """
        records, steps = [first], range(sequences[0].shape[0])
        for t in reversed(steps) if backwards else steps:
            items = [self.slice(sequence, (t,)) for sequence in sequences]
            records.append(self.cat(*cell(self, records[-1], *items, *constants), 1))
        return self.reshape(self.cat(*records[:: -1 if backwards else 1], 0), (len(records), *first.shape))


class _Arrays(Backend):
    """Runs kernels on bare arrays."""

    def call(self, op: Op, inputs: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        return op.kernel(*inputs, *attrs)

    def constant(self, number: Any, dtype: Any) -> Any:
        return dtype.type(number)

    def reverse(self, x: Any, dims: Sequence[int]) -> Any:
        return x[tuple(slice(None, None, -1 if d in dims else 1) for d in range(x.ndim))]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in TABLE:
            raise AttributeError(name)
        kernel = vars(self)[name] = TABLE[name].kernel
        return kernel


class _Specs(Backend):
    """Works out shapes and dtypes alone, and raises where they do not fit."""

    def call(self, op: Op, inputs: Sequence[Spec], attrs: tuple[Any, ...]) -> Any:
        if op.body is None:
            return op.rule(*inputs, *attrs)
        if op.rule is not None:
            op.rule(*inputs, *attrs)
        result = op.body(self, *inputs, *attrs)
        if isinstance(result, Spec):
            return dense(result.shape, result.dtype)
        return [dense(each.shape, each.dtype) for each in result]

    def constant(self, number: Any, dtype: Any) -> Spec:
        return dense((), dtype)

    def reverse(self, x: Spec, dims: Sequence[int]) -> Spec:
        return x

    def scan(self, cell: Formula, first: Spec, sequences: Sequence[Spec], *_: Any) -> Spec:
        return dense((sequences[0].shape[0] + 1, *first.shape), first.dtype)


arrays = _Arrays()
specs = _Specs()
