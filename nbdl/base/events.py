"""How tools hear of every backward pass. For the ops and arrays of a step, see `nbdl.diagnose.sampling`."""

from __future__ import annotations

from typing import Protocol

from nbdl.base.errors import warn
from nbdl.base.sites import RawSite


class Observer(Protocol):
    def on_backward(self, site: RawSite | None, loss: float | None) -> None:
        """Called once the pass's values exist, on the thread that ran it, so it has to be quick.

        `site` is the `backward()` call. `loss` is None unless the root has one element, on the CPU.
        """

    # An observer may also have `on_late_loss(site, loss)`, for a GPU's losses. They come in order.


observers: list[Observer] = []


def subscribe(observer: Observer) -> None:
    if observer not in observers:
        observers.append(observer)


def unsubscribe(observer: Observer) -> None:
    if observer in observers:
        observers.remove(observer)


def publish_backward(site: RawSite | None, loss: float | None) -> None:
    for observer in tuple(observers):
        try:
            observer.on_backward(site, loss)
        except Exception as failure:
            _drop(observer, failure)


def publish_late_loss(site: RawSite | None, loss: float) -> None:
    for observer in tuple(observers):
        try:
            if hasattr(observer, "on_late_loss"):
                observer.on_late_loss(site, loss)
        except Exception as failure:
            _drop(observer, failure)


def _drop(observer: Observer, failure: Exception) -> None:
    # Watching must never stop training.
    unsubscribe(observer)
    warn(f"{type(observer).__name__} stopped watching after it failed: {failure!r}", RuntimeWarning)
