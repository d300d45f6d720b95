"""NumPy's functions, each as a function of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbdl import core
from nbdl.core import Tensor
from nbdl.mx._ops import picking, shapes
from nbdl.mx._ops.elementwise import BINARY, UNARY
from nbdl.mx._ops.reductions import REDUCTIONS

Function = Callable[..., Any]

_AS_THEY_ARE = """abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh broadcast_to ceil
column_stack cos cosh deg2rad divide dstack einsum exp expm1 fix floor fmod greater greater_equal hstack hypot
inner isfinite isinf isnan kron less less_equal log log10 log1p log2 logical_and logical_not logical_or
logical_xor matmul moveaxis multiply nan_to_num negative not_equal outer rad2deg ravel reciprocal remainder
sign sin sinh sqrt square subtract swapaxes tan tanh trace true_divide trunc vdot vstack where"""


def _axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)


def _reduction(reduce: Function) -> Function:
    def reduction(a: Tensor, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
        a = a if dtype is None else a.to(dtype)
        return reduce(a, _axes(a, axis), keepdims) if a.ndim else a

    return reduction


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def _spread(name: str) -> Function:
    def spread(a: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
        return getattr(_floating(a), name)(_axes(a, axis), correction=ddof, keepdim=keepdims)

    return spread


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else core.tensordot(a, b, ([-1], [-2]))


def _flat(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (a.reshape(-1), 0) if axis is None else (a, axis)


def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, int):
        shapes.split(ary, num_outputs=indices_or_sections, axis=axis)  # it raises unless the parts are equal
    return ary.tensor_split(indices_or_sections, axis)


def _take(a: Tensor, indices: Tensor, axis: int | None = None, mode: Any = "raise") -> Tensor:
    a, axis = _flat(a, axis)
    return picking.take(a, core.as_tensor(indices), axis=axis, mode=mode)


FUNCTIONS: dict[str, Function] = {
    **{name: getattr(core, name) for name in _AS_THEY_ARE.split()},
    **{name: UNARY[name] for name in ("cbrt", "degrees", "radians")},
    **{name: BINARY[name] for name in ("power", "mod", "maximum", "minimum", "equal")},
    **{name: _reduction(REDUCTIONS[name]) for name in ("sum", "prod", "max", "min")},
    "amax": _reduction(REDUCTIONS["max"]),
    "amin": _reduction(REDUCTIONS["min"]),
    "mean": _reduction(lambda x, axes, keep: _floating(x).mean(axes, keep)),
    "all": _reduction(core.all),
    "any": _reduction(core.any),
    "std": _spread("std"),
    "var": _spread("var"),
    "argmax": lambda a, axis=None: a.argmax(axis),
    "argmin": lambda a, axis=None: a.argmin(axis),
    "argsort": lambda a, axis=-1: _flat(a, axis)[0].argsort(dim=axis or 0, stable=True),
    "sort": lambda a, axis=-1: _flat(a, axis)[0].sort(axis or 0)[0],
    "cumsum": lambda a, axis=None, dtype=None: core.cumsum(*_flat(a, axis), dtype=dtype),
    "nonzero": lambda a: a.nonzero().unbind(1),
    "unique": lambda ar: ar.unique(),
    "round": lambda a, decimals=0: a.round(decimals=decimals),
    "around": lambda a, decimals=0: a.round(decimals=decimals),
    "clip": lambda a, a_min=None, a_max=None: a.clamp(a_min, a_max),
    "copy": core.clone,
    "dot": _dot,
    "tensordot": lambda a, b, axes=2: core.tensordot(a, b, axes),
    "reshape": lambda a, newshape: a.reshape(newshape),
    "transpose": lambda a, axes=None: shapes.transpose(a, axes=tuple(axes or ())),
    "expand_dims": lambda a, axis: a.unsqueeze(axis),
    "squeeze": lambda a, axis=None: shapes.squeeze(a, axis=None if axis is None else _axes(a, axis)),
    "concatenate": lambda seq, axis=0: core.cat([_flat(each, axis)[0] for each in seq], axis or 0),
    "stack": lambda arrays, axis=0: core.stack(arrays, axis),
    "split": _split,
    "array_split": lambda ary, indices_or_sections, axis=0: ary.tensor_split(indices_or_sections, axis),
    "tile": lambda A, reps: A.tile(_axes(A, reps)),
    "repeat": lambda a, repeats, axis=None: a.repeat_interleave(repeats, axis),
    "flip": lambda m, axis=None: m.flip(_axes(m, axis)),
    "roll": lambda a, shift, axis=None: a.roll(shift) if axis is None else a.roll(shift, axis),
    "take": _take,
    "diag": lambda v, k=0: v.diag(k),
    "tril": lambda m, k=0: m.tril(k),
    "triu": lambda m, k=0: m.triu(k),
    "meshgrid": lambda *xi, indexing="xy": core.meshgrid(*xi, indexing=indexing),
    "zeros_like": lambda a, dtype=None: core.zeros_like(a, dtype=dtype),
    "ones_like": lambda a, dtype=None: core.ones_like(a, dtype=dtype),
    "full_like": lambda a, fill_value, dtype=None: core.full_like(a, fill_value, dtype=dtype),
}

METHODS = """all any argmax argmin argsort clip cumsum dot max mean min nonzero prod ravel repeat round
squeeze std sum swapaxes take var"""
