"""How far apart vectors are."""

from __future__ import annotations

from nbdl import core
from nbdl.core import Tensor, casting, pdist
from nbdl.core.promotion import expect_kind, promote

__all__ = ["cosine_similarity", "pairwise_distance", "pdist"]


@casting.in_float32
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length below `eps` counts as `eps`."""
    units = []
    for x in core.broadcast_tensors(*promote("cosine_similarity", x1, x2)):
        length = expect_kind("cosine_similarity", x, "f").norm(2, dim, True)
        units.append(x / (length + (eps - length.detach()).clamp(min=0)))
    return (units[0] * units[1]).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps`, along the last dimension."""
    return (core.sub(x1, x2) + eps).norm(p, -1, keepdim)
