"""Ready-made parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from nbdl import core, linalg
from nbdl.base.errors import error, unsupported
from nbdl.core import Tensor
from nbdl.nn.functional import normalize, pad
from nbdl.nn.functional._arguments import expect_one_of
from nbdl.nn.modules.module import Module
from nbdl.nn.utils._derived import weight_of
from nbdl.nn.utils.parametrize import register_parametrization
from nbdl.nn.utils.spectral_norm import as_matrix, first_guess, output_dim, refine, singular_value
from nbdl.nn.utils.weight_norm import lengths

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / lengths(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def _rename_old_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    for number, suffix in enumerate("gv"):
        if (old := f"{prefix}{name}_{suffix}") in state:
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(old)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """`nn.utils.weight_norm` as a parametrization. It also loads the state that that one saves."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_old_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            matrix = as_matrix(weight.detach(), dim)
            for name, vector in zip(("_u", "_v"), first_guess(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            refine(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            refine(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """`nn.utils.spectral_norm` as a parametrization."""
    dim = output_dim(module, dim, n_power_iterations)
    return register_parametrization(
        module, name, _SpectralNorm(weight_of(module, name), n_power_iterations, dim, eps)
    )


def _reflections(x: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose normals lie below `x`'s diagonal."""
    q = core.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)
    for normal in reversed((x.tril(-1) + q).split(1, -1)):
        q = q - normal * (normal.mT @ q) * (2 / normal.square().sum(-2, True))
    return q


class _Orthogonal(Module):
    """A fixed orthogonal `base`, times an orthogonal matrix that starts as the identity."""

    def __init__(self, orthogonal_map: str) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        if rows < columns:
            return self.forward(x.mT).mT
        if self.orthogonal_map == "householder":
            return self.base @ (_reflections(x) * x.diagonal(0, -2, -1).int().unsqueeze(-2))
        lower, eye = pad(x.tril(), (0, rows - columns)), core.eye(rows, dtype=x.dtype, device=x.device)
        skew = lower - lower.mT
        q = (
            linalg.solve(eye - skew / 2, eye + skew / 2)
            if self.orthogonal_map == "cayley"
            else linalg.matrix_exp(skew)
        )
        return self.base @ q[..., :columns]

    def right_inverse(self, weight: Tensor) -> Tensor:
        rows, columns = weight.shape[-2:]
        if rows < columns:
            return self.right_inverse(weight.mT).mT
        q, r = linalg.qr(
            core.cat(
                [
                    weight,
                    core.randn(*weight.shape[:-1], rows - columns, dtype=weight.dtype, device=weight.device),
                ],
                -1,
            )
        )
        self.base = q * r.diagonal(0, -2, -1).sign().unsqueeze(-2)
        return -core.eye(rows, columns, dtype=weight.dtype, device=weight.device).expand_as(weight)


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keep the rows or the columns of a matrix, whichever are fewer, orthonormal."""
    shape = tuple(weight_of(module, name).shape)
    if len(shape) < 2:
        raise error(ValueError, f"orthogonal: expected a matrix or a batch of them, got shape {shape}")
    if not use_trivialization:
        raise unsupported("orthogonal", "use_trivialization", False)
    way = orthogonal_map or ("matrix_exp" if shape[-2] == shape[-1] else "householder")
    expect_one_of("orthogonal", "orthogonal_map", way, ("matrix_exp", "cayley", "householder"), ValueError)
    return register_parametrization(module, name, _Orthogonal(way), unsafe=True)
