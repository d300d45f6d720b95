"""Telling observers of a backward pass."""

from __future__ import annotations

from functools import partial
from typing import Any

from nbdl.base import events
from nbdl.base.context import Context
from nbdl.base.sites import RawSite
from nbdl.core.tensors import Tensor


def publish(context: Context, site: RawSite | None, root: Tensor) -> None:
    """Once the root's value exists."""
    if context.recorder is None:
        announce(site, root._data.read())
    else:
        context.recorder.afterwards(partial(announce, site), [root._data])


def announce(site: RawSite | None, root: Any) -> None:
    events.publish_backward(site, root.item() if root.size == 1 else None)
