"""Telling observers of a backward pass."""

from __future__ import annotations

from functools import partial
from typing import Any

from nbdl.base import events, gpu
from nbdl.base.context import Context, local
from nbdl.base.sites import RawSite
from nbdl.core.late import LateLosses
from nbdl.core.tensors import Tensor


def publish(context: Context, site: RawSite | None, root: Tensor) -> None:
    """Once the root's value exists."""
    loss = root._unscaled or root._data
    if context.recorder is None:
        announce(site, loss.read())
    else:
        context.recorder.afterwards(partial(announce, site), [loss])


def announce(site: RawSite | None, root: Any) -> None:
    on_gpu = root.__class__ is gpu.ndarray
    events.publish_backward(site, root.item() if root.size == 1 and not on_gpu else None)
    if on_gpu and root.size == 1 and events.observers:
        context = local.context
        context.late_losses = context.late_losses or LateLosses()
        context.late_losses.add(site, root)
