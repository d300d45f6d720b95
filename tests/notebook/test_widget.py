"""`nbdl.inspect`'s side in Python. `tests/browser` has the other."""

import json

import ipywidgets
import nbformat
from nbclient import NotebookClient

import nbdl
from nbdl import nn
from nbdl.base import events

CELLS = [
    """\
import nbdl
from nbdl.base import events
ours, other = nbdl.nn.Linear(2, 2), nbdl.nn.Linear(2, 2)
before, sent = list(events.observers), []
inspector = nbdl.inspect(ours)
inspector.send = sent.append""",
    """\
ours(nbdl.ones(1, 2)).sum().backward()
other(nbdl.ones(1, 2)).sum().backward()""",
    """\
updates = [update for each in sent if "runs" in each for update in each["runs"]["updates"]]
inspector.close()
names = {each["graph"]["layers"][0]["name"] for each in updates if "graph" in each}
print(names, events.observers == before)""",
]


def test_it_follows_one_model_in_a_kernel_that_has_no_panel_until_it_is_closed():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in CELLS])
    NotebookClient(notebook, timeout=300).execute()
    assert notebook.cells[-1].outputs[0].text == "{'ours'} True\n"


def test_it_holds_a_fixed_graph_and_watches_nothing():
    before, model = list(events.observers), nn.Linear(2, 2)
    x = nbdl.ones(1, 2)
    for arguments in [(model, x), (model(x),), (nbdl.graph(model, x),)]:
        inspector = nbdl.inspect(*arguments)
        assert isinstance(inspector, ipywidgets.DOMWidget) and inspector.selection is None
        assert json.loads(inspector.get_state()["_stored"])["graph"]["nodes"][-1]["name"] == "linear"
        assert events.observers == before
        inspector.close()
