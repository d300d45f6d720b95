"""Distances, covariances and histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import casting, results
from nbdl.core.arguments import expect_rank, of_tensor, of_tensor_
from nbdl.core.arithmetic import where, widened
from nbdl.core.creation import linspace, tensor, zeros
from nbdl.core.diagonals import triu_indices
from nbdl.core.dispatch import apply
from nbdl.core.ordering import searchsorted
from nbdl.core.promotion import expect_kind, expect_same_dtype, floated
from nbdl.core.reductions import guarded_root, norm
from nbdl.core.tensors import Tensor, axis, expect_tensor
from nbdl.ops import elementwise

__all__ = ["bincount", "cdist", "corrcoef", "cov", "dist", "histc", "histogram", "pdist", "renorm"]


@of_tensor
@casting.in_float32
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return norm(input - expect_tensor("dist", other), p)


_WAYS = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
_MANY_ROWS = 25
"""Beyond this PyTorch takes Euclidean distances from a matrix product, which is quicker but less exact."""


@casting.in_float32
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _WAYS[0]) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`."""
    if compute_mode not in _WAYS:
        raise error(ValueError, f"cdist: compute_mode must be one of {_WAYS}, got {compute_mode!r}")
    a, b = (expect_rank("cdist", expect_kind("cdist", x, "f"), 2)._data.shape for x in (x1, x2))
    expect_same_dtype("cdist", x1, x2)
    if a[-1] != b[-1] or p < 0:
        raise error(RuntimeError, f"cdist: expected rows of one length and p >= 0, got {a}, {b} and p={p}")
    if p != 2 or compute_mode == _WAYS[2] or (compute_mode == _WAYS[0] and max(a[-2], b[-2]) <= _MANY_ROWS):
        return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    left, right = widened(x1), widened(x2)
    squares = left.square().sum(-1, True) + right.square().sum(-1).unsqueeze(-2) - 2 * (left @ right.mT)
    return guarded_root(squares.clamp(min=0)).to(x1.dtype)


@casting.in_float32
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each pair of rows, in the order of `triu_indices`."""
    count = len(expect_rank("pdist", input, 2, 2))
    first, second = triu_indices(count, count, 1, device=input.device)
    return norm(input[first] - input[second], p, -1)


@of_tensor_
@casting.in_float32
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim` whose norm exceeds `maxnorm`, scaled down to it."""
    dim = axis(dim, expect_rank("renorm", input, 2)._data.shape)
    if p <= 0 or maxnorm < 0:
        raise error(RuntimeError, f"renorm: expected p > 0 and maxnorm >= 0, got {p} and {maxnorm}")
    norms = norm(input, p, [d for d in range(input.ndim) if d != dim], True)
    short = norms <= maxnorm
    return input * (maxnorm / (norms.masked_fill(short, 1) + 1e-7)).masked_fill(short, 1)


def _negative_weight(value: float, name: str) -> Exception:
    return error(RuntimeError, f"cov: {name} must not be negative, got {value}")


def _weights(name: str, given: Tensor, count: int, floating: bool) -> Tensor:
    if expect_tensor("cov", given).shape != (count,) or given.is_floating_point() != floating:
        wanted = f"{count} {'floats' if floating else 'integers'}"
        raise error(
            RuntimeError, f"cov: expected {wanted} in {name}, got {given._data.shape} of {given.dtype}"
        )
    return apply(elementwise.check, (given, given >= 0), ((_negative_weight, name),))


@of_tensor
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Each row is a variable. `fweights` counts the columns, and `aweights` says how far each is trusted."""
    input = floated("cov", expect_rank("cov", expect_kind("cov", input, "iuf"), 0, 2))
    rows = widened(input if input.ndim == 2 else input.reshape(1, -1))
    count = rows.size(1)
    trust = rows.new_ones(count) if aweights is None else _weights("aweights", aweights, count, True)
    weights = trust if fweights is None else trust * _weights("fweights", fweights, count, False)
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, True) / total
    freedom = (total - correction * (weights * trust).sum() / total).clamp(min=0)
    return ((centred * weights) @ centred.T / freedom).squeeze().to(input.dtype)


@of_tensor
def corrcoef(input: Tensor) -> Tensor:
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


# ---- counting


@of_tensor
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number occurs. It reads values, since the largest decides the result's length."""
    values = expect_rank("bincount", input, 1, 1)._values()
    if values.dtype.kind not in "iu" or values.min(initial=0) < 0 or minlength < 0:
        raise error(RuntimeError, f"bincount: expected integers that are not negative, got {input.dtype}")
    size = max(int(values.max()) + 1 if values.size else 0, int(minlength))
    if weights is None:
        weights = tensor(1, device=input.device).expand(input.shape)
    elif expect_tensor("bincount", weights).shape != input.shape:
        raise error(RuntimeError, f"bincount: got {len(input)} numbers and weights of {weights._data.shape}")
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    return weights.new_zeros(size).index_add_(0, input.long(), weights)


def _not_finite(value: float, name: str) -> Exception:
    return error(RuntimeError, f"{name}: the range must be finite, but it ends at {value}")


def _range(name: str, values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """The ends that are given, or else those of the values. If they are equal, `margin` parts them."""
    if given is not None and (len(given) != 2 or given[0] > given[1]):
        raise error(RuntimeError, f"{name}: expected a range from a lower to a higher number, got {given}")
    if given is None and values.numel():
        ends = values.aminmax()
    else:
        ends = values.new_tensor([float(end) for end in given or (0, 1)]).unbind()
    low, high = (apply(elementwise.check, (end, end.isfinite()), ((_not_finite, name),)) for end in ends)
    return where(low == high, low - margin, low), where(low == high, high + margin, high)


def _tally(places: Tensor, inside: Tensor, bins: int, weights: Tensor) -> Tensor:
    # What is outside goes to a spare bin. The top edge belongs to the last real one.
    places = places.clamp(0, bins - 1).masked_fill(~inside, bins)
    return zeros(bins + 1, dtype=dtypes.float64, device=places.device).index_add_(
        0, places, weights.double().expand(places.shape)
    )[:-1]


def _expect_bins(name: str, bins: int) -> None:
    if bins <= 0:
        raise error(RuntimeError, f"{name}: expected at least 1 bin, got {bins}")


@of_tensor
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`, or if those are equal over the range of the values."""
    _expect_bins("histc", bins)
    values = widened(expect_kind("histc", input, "f").detach()).reshape(-1)
    low, high = _range("histc", values, None if min == max else (min, max), 1)
    inside = (values >= low) & (values <= high)
    places = ((values - low) * bins / (high - low)).masked_fill(~inside, 0).long()
    return _tally(places, inside, bins, values.new_ones(())).to(input.dtype)


@of_tensor
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """The counts and the edges. `bins` is a number of equal bins over `range`, or the edges themselves."""
    values = expect_kind("histogram", input, "f").detach().reshape(-1)
    if isinstance(bins, Tensor):
        if range is not None:
            raise error(TypeError, "histogram: give either the edges or a range, not both")
        expect_same_dtype("histogram", input, bins)
        edges = expect_rank("histogram", bins, 1, 1).detach().clone()
    else:
        _expect_bins("histogram", bins)
        low, high = _range("histogram", values.double(), range, 0.5)
        edges = low.lerp(high, linspace(0, 1, bins + 1, dtype=dtypes.float64, device=input.device)).to(
            input.dtype
        )
    _expect_bins("histogram", len(edges) - 1)
    if weight is not None and expect_tensor("histogram", weight).shape != input.shape:
        raise error(RuntimeError, f"histogram: got weights of {weight._data.shape} for {input._data.shape}")
    weights = values.new_ones(()) if weight is None else weight.detach().reshape(-1)
    inside = (values >= edges[0]) & (values <= edges[-1])
    counts = _tally(searchsorted(edges, values, right=True) - 1, inside, len(edges) - 1, weights)
    return results.histogram(
        (counts / counts.sum() / edges.diff() if density else counts).to(input.dtype), edges
    )
