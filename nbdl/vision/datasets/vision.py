"""The base of all image datasets."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from nbdl.base.errors import error, warn
from nbdl.base.sites import Site, cells, here, resolve
from nbdl.data.dataset import OWN_TRANSFORMS, Dataset, split_parts
from nbdl.vision.transforms._combining import is_uncalled

Transform = Callable[[Any], Any]


def _each(first: Transform | None, second: Transform | None, image: Any, target: Any) -> tuple[Any, Any]:
    return image if first is None else first(image), target if second is None else second(target)


class VisionDataset(Dataset[Any]):
    """Keeps a folder and transforms: `transforms` of an image with its target, or one for each of them."""

    _made: tuple[str, int] | None = None
    """The file and line that made it, as plain data that can be saved with it."""

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                message = f"{type(self).__name__}: got transforms as well as transform or target_transform"
                raise error(ValueError, message, "pass one function of both, or one for each")
            transforms = partial(_each, transform, target_transform)
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms = transforms
        self.transform = transform
        self.target_transform = target_transform
        self._made = (site.filename, site.lineno) if (site := resolve(here())) else None

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            replaces = name == "transform" and vars(self).get(name) not in (None, value)
            if replaces and sum(part.dataset is self for part in split_parts) > 1:
                warn(
                    f"a random_split's parts share their dataset, so all get this transform: {OWN_TRANSFORMS}"
                )
            super().__setattr__(name, value)

    def _sample(self, image: Any, target: Any) -> tuple[Any, Any]:
        # Not when the dataset is made, since a subclass may have its own use for a list of transforms.
        transform = self.transform
        if transform is not None and (not callable(transform) or is_uncalled(transform)):
            fix = "join the steps with transforms.Compose([...])"
            fix = f"call it: {transform.__name__}()" if isinstance(transform, type) else fix
            message = (
                f"{type(self).__name__}: expected a function of an image as transform, got {transform!r}"
            )
            made = self._made and Site(*self._made, self._made[1], None, None, cells.get(self._made[0]))
            raise error(TypeError, message, fix, causes=[("dataset made at", made or None)])
        return _each(transform, self.target_transform, image, target)

    def __len__(self) -> int:
        raise error(NotImplementedError, f"{type(self).__name__} does not define __len__")

    def __repr__(self) -> str:
        place = "" if self.root is None else f" in {self.root}"
        return f"{type(self).__name__}({len(self)} samples{place})"
