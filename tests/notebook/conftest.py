import json

import pytest

from nbdl.base.sites import Cell
from nbdl.diagnose import sampling
from nbdl.notebook.feed import Feed


class Kernel:
    """A feed in a running cell, with a clock that the test moves."""

    def __init__(self):
        self.now, self.messages, self.variables = 100.0, [], {}
        self.feed = Feed(self.send, lambda: self.variables, lambda: self.now)
        self.feed.cell_started(Cell("a", 1))

    def send(self, message):
        self.messages.append(json.loads(json.dumps(message, allow_nan=False)))

    @property
    def updates(self):
        return [update for message in self.messages for update in message["updates"]]

    def end(self, failure=None):
        """Gives the whole state of the cell's last run."""
        self.feed.cell_ended(failure)
        return self.updates[-1]

    def next_cell(self, name):
        self.feed.cell_ended()
        self.feed.cell_started(Cell(name, 2))

    def ask(self, name, **args):
        run = self.updates[-1]
        return self.feed.request(name, {"run": run["id"], "revision": run["revision"], **args})


@pytest.fixture
def kernel(recwarn, monkeypatch):
    kernel = Kernel()
    monkeypatch.setattr(sampling, "perf_counter", lambda: kernel.now)
    yield kernel
    kernel.feed.stop()
    # A feed that fails only warns, so that training goes on.
    assert [str(each.message) for each in recwarn if each.category is RuntimeWarning] == []
