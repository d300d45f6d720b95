"""Tensors that say what they are, so that `transforms.v2` can move a mask with its image."""

from __future__ import annotations

from typing import Any, Self

from nbdl import core
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision.transforms._arguments import is_pil
from nbdl.vision.transforms._conversion import pil_to_tensor

__all__ = ["Image", "Mask", "TVTensor", "wrap"]


class TVTensor(Tensor):
    """Shares its data's memory. `to`, `clone` and `detach` keep the class, and other ops drop it."""

    _least_dims = 2

    def __new__(
        cls, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool | None = None
    ) -> Self:
        plain = core.as_tensor(pil_to_tensor(data) if is_pil(data) else data, dtype=dtype, device=device)
        if plain.dim() < 2:
            raise error(ValueError, f"{cls.__name__}: expected shape (*, H, W), got {tuple(plain.shape)}")
        if requires_grad is not None and requires_grad != plain.requires_grad:
            plain = plain.detach().requires_grad_(requires_grad)
        return (plain[None] if plain.dim() < cls._least_dims else plain).as_subclass(cls)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return wrap(self.as_subclass(Tensor).to(*args, **kwargs), like=self)

    def clone(self, *args: Any, **kwargs: Any) -> Self:
        return wrap(self.as_subclass(Tensor).clone(*args, **kwargs), like=self)

    def detach(self) -> Self:
        return wrap(self.as_subclass(Tensor).detach(), like=self)


class Image(TVTensor):
    """Of shape (*, C, H, W). Every transform applies to it."""

    _least_dims = 3


class Mask(TVTensor):
    """Of shape (*, H, W). It is moved without blending its values, and keeps its colours and dtype."""


def wrap(wrappee: Tensor, *, like: Any) -> Any:
    """`wrappee` as the class of `like`."""
    return wrappee if type(wrappee) is type(like) else wrappee.as_subclass(type(like))
