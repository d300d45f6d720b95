"""Tensors as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core.tensors import Tensor, method

__all__ = ["set_printoptions"]

_DEFAULTS = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES: dict[str, dict[str, Any]] = {
    "default": _DEFAULTS,
    "short": _DEFAULTS | {"precision": 2, "edgeitems": 2},
    "full": _DEFAULTS | {"threshold": float("inf")},
}
_options: dict[str, Any] = {**_DEFAULTS, "sci_mode": None}
_PREFIX = "tensor("


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. One of more than `threshold` elements shows `edgeitems` at each end."""
    if profile is not None and profile not in _PROFILES:
        raise error(
            ValueError, f"set_printoptions: expected a profile among {list(_PROFILES)}, got {profile!r}"
        )
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def _style(shown: np.ndarray) -> tuple[str, int]:
    """The format of each element, and the width of a column. Zeros and infinities have no say in either."""
    if shown.dtype.kind != "f":
        return "", max(len(str(value)) for value in shown.tolist())
    values = shown[np.isfinite(shown) & (shown != 0)]
    if not values.size:
        return "#.0f", 1
    least, most = float(np.abs(values).min()), float(np.abs(values).max())
    scientific = _options["sci_mode"]
    if scientific is None:
        scientific = most > 1e8 or most / least > 1e3 or least < 1e-4
    whole = (values == np.floor(values)).all()
    style = "#.0f" if whole and not scientific else f".{_options['precision']}{'e' if scientific else 'f'}"
    return style, max(len(format(value, style)) for value in values.tolist())


def _body(values: np.ndarray) -> str:
    edge = _options["edgeitems"]
    cut = [values.size > _options["threshold"] and n > 2 * edge for n in values.shape]
    for dim, n in enumerate(values.shape):
        values = values.take(np.r_[:edge, n - edge : n], dim) if cut[dim] else values
    if not values.size:
        return "[...]"
    values = values.astype(np.float64) if values.dtype.kind in dtypes.FLOATS else values
    style, width = _style(values.ravel())

    def nested(part: Any, dim: int) -> str:
        if dim == values.ndim:
            return format(part, style).rjust(width)
        items, indent, inner = (
            [nested(each, dim + 1) for each in part],
            len(_PREFIX) + dim,
            values.ndim - dim - 1,
        )
        if cut[dim]:
            items.insert(edge, "..." if inner else " ...")
        if not inner:
            count = max(1, (_options["linewidth"] - indent) // (width + 2))
            items = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(inner, 1) + " " * (indent + 1)).join(items) + "]"

    return nested(values.tolist(), 0)


@method
def __repr__(self: Tensor) -> str:
    values, notes = self._values(), [f"device='{self.device}'"] if self.is_cuda else []
    if not values.size and values.ndim != 1:
        notes.append(f"size={values.shape}")
    if self.dtype is not dtypes.default.floating and (
        not values.size or self.dtype not in (dtypes.int64, dtypes.bool_)
    ):
        notes.append(f"dtype={self.dtype}")
    if self.requires_grad:
        notes.append("requires_grad=True" if self._node is None else f"grad_fn={self._node}")
    text = _PREFIX + (_body(values) if values.size else "[]")
    slack = 4  # PyTorch counts the last line of the values as two columns longer than it is
    for note in notes:
        fits = len(text.rpartition("\n")[2]) + len(note) + slack <= _options["linewidth"]
        text += (", " if fits else ",\n" + " " * len(_PREFIX)) + note
        slack = slack if fits else 2
    return text + ")"


@method
def __format__(self: Tensor, spec: str) -> str:
    if spec and self._data.shape:
        message = f"unsupported format string passed to Tensor.__format__: its shape is {self._data.shape}"
        raise error(TypeError, message, "format one number, as in f'{loss.mean().item():.4f}'")
    return format(self.item(), spec) if not self._data.shape else object.__format__(self, spec)
