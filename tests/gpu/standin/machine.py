"""The state of the pretended machine, and counts of what has been asked of it."""

import threading
from collections import Counter


class _Current(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = {}
        """By device: the stack of streams that have been entered."""
        self.captured = None
        """While a stream is being captured, the launches so far."""


class Machine:
    def __init__(self):
        self.used = Counter()
        """Bytes, by device."""
        self.pinned = {}
        """The size of each block of pinned memory, by its address."""
        self.reset(0)

    def reset(self, gpus):
        self.gpus, self.current = gpus, _Current()
        self.capability = "80"
        self.capacity = 16 << 30
        self.counts = Counter()
        """Of "launches", "products", "uploads", "downloads", "bytes up", "bytes down" and "waits"."""
        self.products = []
        """For each call of cuBLAS: its operands' dtype and its type of computation."""
        self.in_flight = []
        """Copies to the host that nobody has waited for, which are therefore not yet made."""
        self.hooks = []

    def refuse_in_capture(self, what):
        """CUDA refuses it, or it would not happen again when the graph is launched."""
        assert self.current.captured is None, f"{what} is not permitted when a stream is capturing"

    def wait(self):
        self.refuse_in_capture("waiting")
        self.counts["waits"] += 1
        while self.in_flight:
            self.in_flight.pop(0)()

    def counted(self, function):
        """What `function()` asks of the GPUs."""
        before = self.counts.copy()
        function()
        return self.counts - before


machine = Machine()
