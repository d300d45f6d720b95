"""Noticing a state dict that was kept as the best so far, although it went on training with its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nbdl.base.errors import warn
from nbdl.base.sites import resolve
from nbdl.core import Tensor

if TYPE_CHECKING:
    from nbdl.nn.modules.module import Module


def entry_for(tensor: Tensor) -> Tensor:
    """An alias that knows the last write before it was taken, as a view does."""
    alias = tensor.detach()
    alias._seen = tensor._storage.written
    return alias


def warn_if_trained_along(module: Module, state: Any) -> None:
    if not isinstance(state, Mapping):
        return
    pairs: list[Any] = [(state.get(name), each) for name, each in module.named_parameters()]
    if not all(isinstance(entry, Tensor) and entry._storage is each._storage for entry, each in pairs):
        return
    for entry, _ in pairs:
        if entry._base is None and 0 < entry._seen < entry._storage.written and _was_stepped(entry):
            taken = resolve(entry._cut[1]) if entry._cut else None
            warn(
                "load_state_dict: this restores nothing. The state shares the model's memory, so training "
                f"has changed it since it was taken{f' at {taken}' if taken else ''}. "
                "Keep copy.deepcopy(model.state_dict())"
            )
            return


def _was_stepped(entry: Tensor) -> bool:
    """Writing to the entries by hand, as in averaging models, is meant to change the model."""
    site = resolve(entry._storage.written_at)
    return site is not None and b".step(" in site.text.encode()[site.col : site.end_col]
