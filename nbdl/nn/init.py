"""Fill a tensor in place, outside autograd. Under the same seed the values are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nbdl import core, linalg
from nbdl.base.errors import error, warn
from nbdl.core import Generator, Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS: dict[str, float] = {
    "linear": 1,
    **{f"conv{kind}{rank}d": 1 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "sigmoid": 1,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise error(ValueError, f"calculate_gain: expected one of {known}, got {nonlinearity!r}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, int | float):
        raise error(ValueError, f"calculate_gain: expected a number as leaky_relu's slope, got {param!r}")
    return math.sqrt(2 / (1 + slope**2))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    with core.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    with core.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with core.no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform, with standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal, and drawn again until it lies between `a` and `b`. Those are values, not multiples of `std`."""
    if std <= 0 or a > b:
        raise error(ValueError, f"trunc_normal_: expected std > 0 and a <= b, got std={std}, a={a} and b={b}")
    if not a - 2 * std <= mean <= b + 2 * std:
        warn(f"trunc_normal_: the mean {mean} is more than two standard deviations from [{a}, {b}]")
    inside = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2

    def propose() -> tuple[Tensor, Tensor]:
        """Values, and which of them are refused."""
        if inside > 0.3:
            values = normal_(core.empty_like(tensor), mean, std, generator)
            return values, (values < a) | (values > b)
        # Few normal draws would land inside, so draw uniformly and thin out by the density.
        values = uniform_(core.empty_like(tensor), a, b, generator)
        fall = (((values - mean) / std).square() - ((min(max(mean, a), b) - mean) / std) ** 2) / 2
        return values, uniform_(core.empty_like(tensor), generator=generator).log() > -fall

    kept, missing = propose()
    while missing.any():
        values, refused = propose()
        kept, missing = core.where(missing, values, kept), missing & refused
    return _filled(tensor, kept)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, cut to the tensor's shape."""
    return _filled(tensor, core.eye(*_shape("eye_", tensor, 2, 2), device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes on as many channels of each group as it can, unchanged."""
    outputs, inputs, *window = _shape("dirac_", tensor, 3, 5)
    if outputs % groups:
        raise error(
            ValueError, f"dirac_: expected groups that divide {outputs} output channels, got {groups}"
        )
    values = core.zeros_like(tensor)
    values[(..., *(size // 2 for size in window))] = core.eye(
        outputs // groups, inputs, device=tensor.device
    ).repeat(groups, 1)
    return _filled(tensor, values)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Random orthonormal rows or columns, whichever are fewer, with all dimensions but the first merged."""
    rows, *rest = _shape("orthogonal_", tensor, 2, math.inf)
    drawn = normal_(tensor.new_empty(rows, math.prod(rest)), generator=generator)
    wide = rows < drawn.size(1)
    q, r = linalg.qr(drawn.T if wide else drawn)
    q = q * r.diagonal().sign()  # LAPACK's choice of signs would skew the distribution
    return _filled(tensor, (q.T if wide else q).reshape(tensor.shape) * gain)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal, with the share `sparsity` of each column set to 0."""
    rows, _ = _shape("sparse_", tensor, 2, 2)
    for column in normal_(tensor, 0, std, generator).detach().unbind(1):
        column[core.randperm(rows, device=tensor.device)[: math.ceil(sparsity * rows)]] = 0
    return tensor


def _shape(name: str, tensor: Tensor, least: int, most: float) -> tuple[int, ...]:
    if not least <= tensor.ndim <= most:
        wanted = least if least == most else f"{least} or more" if math.isinf(most) else f"{least} to {most}"
        raise error(ValueError, f"{name}: expected {wanted} dimensions, got shape {tuple(tensor.shape)}")
    return tuple(tensor.shape)


def _filled(tensor: Tensor, values: Tensor) -> Tensor:
    with core.no_grad():
        return tensor.copy_(values)


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound, generator)


def _fans(tensor: Tensor) -> dict[str, int]:
    """How many inputs feed an output, and the reverse, for a weight of shape (out, in, *window)."""
    if tensor.dim() < 2:
        message = f"fan-in and fan-out need a weight of 2 or more dimensions, got shape {tuple(tensor.shape)}"
        raise error(ValueError, message, "fill a bias with nn.init.zeros_ or nn.init.uniform_")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_fans(tensor).values())))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    if tensor.numel() == 0:
        warn(f"a weight of shape {tuple(tensor.shape)} has no elements to initialise")
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(1, fan))


# ---- private in PyTorch, and called by models that initialise themselves


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, ...]:
    return tuple(_fans(tensor).values())


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fan = _fans(tensor).get(mode.lower())
    if fan is None:
        raise error(ValueError, f"expected mode 'fan_in' or 'fan_out', got {mode!r}")
    return fan


# ---- the names from before PyTorch 0.4


def _without_underscore(fill: Any) -> Callable[..., Tensor]:
    def old(*args: Any, **kwargs: Any) -> Tensor:
        warn(f"nn.init.{fill.__name__[:-1]} is deprecated; call nn.init.{fill.__name__}", FutureWarning)
        return fill(*args, **kwargs)

    return old


uniform, normal, constant = map(_without_underscore, (uniform_, normal_, constant_))
eye, dirac, orthogonal, sparse = map(_without_underscore, (eye_, dirac_, orthogonal_, sparse_))
xavier_uniform, xavier_normal = map(_without_underscore, (xavier_uniform_, xavier_normal_))
kaiming_uniform, kaiming_normal = map(_without_underscore, (kaiming_uniform_, kaiming_normal_))
