"""Bringing losses from a GPU to the observers in batches, so that no step waits for its own."""

from __future__ import annotations

from collections import deque
from time import perf_counter
from typing import Any

from nbdl.base import events, gpu
from nbdl.base.sites import RawSite

BATCH = 32
PATIENCE = 0.02
"""Seconds. Steps that are slower than this send each loss by itself."""


class LateLosses:
    def __init__(self) -> None:
        self._sites: list[RawSite | None] = []
        self._numbers: list[Any] = []
        self._source: Any = None
        """The GPU, stream and dtype of those."""
        self._sent = 0.0
        self._coming: deque[tuple[Any, list[RawSite | None], Any]] = deque()
        """For each batch that is being copied: the event after the copy, the sites, and the pinned array."""

    def add(self, site: RawSite | None, root: Any) -> None:
        with gpu.beside(root):
            source = root.data.device_id, gpu.cupy.cuda.get_current_stream(), root.dtype
            if source != self._source:
                self._send()
            self._source = source
            self._numbers.append(gpu.bits(root).copy().reshape(1))  # the loss may yet be written to
            self._sites.append(site)
        if len(self._sites) >= BATCH or perf_counter() - self._sent > PATIENCE:
            self._send()
        self.deliver(wait=False)

    def _send(self) -> None:
        sites, numbers, self._sites, self._numbers = self._sites, self._numbers, [], []
        if sites:
            index, stream, dtype = self._source
            with gpu.on(index), stream:
                values = gpu.download(gpu.cupy.concatenate(numbers), non_blocking=True)
                self._coming.append((stream.record(), sites, values.view(dtype)))
            self._sent = perf_counter()

    def deliver(self, wait: bool) -> None:
        """Publish those that have arrived, or with `wait` all."""
        if wait:
            self._send()
        while self._coming:
            event, sites, values = self._coming[0]
            if not event.done:
                if not wait:
                    return
                event.synchronize()
            self._coming.popleft()
            for site, loss in zip(sites, values.astype(float).tolist(), strict=True):
                events.publish_late_loss(site, loss)
