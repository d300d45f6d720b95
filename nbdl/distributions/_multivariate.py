"""The normal distribution of vectors."""

from __future__ import annotations

from typing import Any

from nbdl import core, linalg
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.core.tensors import expect_tensor
from nbdl.distributions import constraints
from nbdl.distributions._continuous import LOG_TAU
from nbdl.distributions._counts import one_of
from nbdl.distributions.distribution import Family, Shape
from nbdl.distributions.utils import lazy_property


class MultivariateNormal(Family):
    """Has the mean `loc`. Its spread is a covariance, the inverse of one, or the Cholesky factor of one."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, given),) = one_of(
            self,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        ).items()
        loc, matrix = (expect_tensor("MultivariateNormal", each) for each in (loc, given))
        if (
            not loc.ndim
            or matrix.ndim < 2
            or matrix.shape[-1] != matrix.shape[-2]
            or (loc.shape[-1] != matrix.shape[-1])
        ):
            shapes = f"{tuple(loc.shape)} and {tuple(matrix.shape)}"
            message = f"MultivariateNormal: expected loc (..., n) and {name} (..., n, n), got {shapes}"
            raise error(ValueError, message)
        batch = core.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand(*batch, -1), matrix.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        # Kept without the batch that it may share, so that it is factored once.
        if name == "precision_matrix":
            # Reversing rows and columns gives U with U Uᵀ for the precision, and the inverse of Uᵀ is lower.
            self._factor = _inverse(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        else:
            self._factor = matrix if name == "scale_tril" else linalg.cholesky(matrix)

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(core.cholesky_inverse(self._factor))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def _log_scale(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, points: Tensor) -> Tensor:
        """Mahalanobis's. Points that share a factor become the columns of one system."""
        offsets = points - self.loc
        shared = offsets.ndim + 1 - self._factor.ndim
        own: Any = offsets.shape[shared:]
        columns = offsets.reshape(offsets.shape[:shared].numel(), *own).movedim(0, -1)
        solved = linalg.solve_triangular(self._factor, columns, upper=False)
        return solved.square().sum(-2).movedim(-1, 0).reshape(offsets.shape[:-1])

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = core.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (self._factor @ noise.unsqueeze(-1)).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value))
        return (distance + self.event_shape[0] * LOG_TAU) / -2 - self._log_scale()

    def entropy(self) -> Tensor:
        return (self._log_scale() + self.event_shape[0] * (1 + LOG_TAU) / 2).expand(self.batch_shape)


def _inverse(lower: Tensor) -> Tensor:
    return linalg.solve_triangular(
        lower, core.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device), upper=False
    )
