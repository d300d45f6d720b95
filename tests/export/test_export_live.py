"""`%nbdl export` in a real kernel, and the notebooks that nbdl ships."""

import json
import re
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from nbdl.export.cells import Cell, notebook_from, read_notebook
from nbdl.export.live import export_runs
from nbdl.export.pipeline import export_notebook
from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, clean, document, final, run_cells, run_script

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a cell as an editor does, and gives what it printed."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(cwd=str(tmp_path), startup_timeout=180)

    def execute(cell_id, source, deleted=()):
        content = {"code": clean(source), "silent": False, "store_history": True, "stop_on_error": False}
        request = client.session.msg(
            "execute_request", content, metadata={"cellId": cell_id, "deletedCells": deleted}
        )
        client.shell_channel.send(request)
        printed = ""
        while True:
            message = client.get_iopub_msg(timeout=180)
            if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
                printed += message["content"].get("text", "")
                if message["content"].get("execution_state") == "idle":
                    return printed

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_messy_session_gives_its_loss_again(run, tmp_path):
    run("early", "scale = 2\nraise ValueError\nscale = 3")
    run("setup", SETUP)
    run("widget", "import ipywidgets\nsteps = ipywidgets.IntSlider(2)\nsteps")
    run("old", "abandoned = nn.Linear(4, 400)")
    run("model", MODEL.replace("0.1", "7.0"))
    run("train", TRAIN)
    run("seed", "torch.manual_seed(5)")
    run("model", MODEL)
    run("gone", "x *= scale")
    run("typo", "y += 1\nmodle(x)\ny += 100")
    run("train", "for step in range(2):\n    out = model(x)\n    out.view(7)")
    run("broken", "def (")
    run("plot", "import matplotlib.pyplot as plt\nplt.plot(model(x).detach());", deleted=["gone"])
    # As a drag of the slider does, with no cell that says so.
    run("drag", "ipywidgets.Widget.set_trait(get_ipython().user_ns['steps'], 'value', 4)")
    loop = "%%time\n" + clean(TRAIN).replace("range(3)", "range(steps.value)")
    run("train", loop)
    run("train", loop)
    loss = final(run("report", REPORT))

    said = run("export", "%nbdl export -o train.py")
    text = (tmp_path / "train.py").read_text()
    assert "Wrote train.py" in said and "--steps" in said
    assert re.search(r"warning: cell \[9\], line 1: this cell has been deleted", said)
    assert re.search(r"warning: cell \[16\], line 2: this ran 2 times", said)
    assert re.search(r"warning: cell \[11\], line 1: this raised RuntimeError", said)
    assert not [
        word for word in ("abandoned", "400", "7.0", "plt", "ipywidgets", "modle", "100") if word in text
    ]
    assert "exists already" in run("export", "%nbdl export -o train.py")
    assert final(run_script(text, tmp_path)) == loss


def live(shown, order, **changed):
    """The warnings for running the cells at these positions, of which some had other text then."""
    notebook = notebook_from(document(*shown))
    runs = [
        Cell(clean(changed.get(f"c{i}") or shown[i]), f"cell [{n}]", f"c{i}") for n, i in enumerate(order, 1)
    ]
    script = export_runs(runs, (), notebook, "/nowhere/train.py", notebook_is_fresh=True)
    return [str(note) for note in script.notes if note.warning]


def test_warnings_say_where_run_all_would_differ():
    cells = [SETUP, MODEL, TRAIN, REPORT, "x *= 2"]
    assert live(cells, [0, 1, 2, 3]) == live(cells, [0, 1, 2, 3, 0, 1, 2, 3, 4]) == []
    (order,) = live(cells, [0, 1, 4, 2, 3])
    assert "cell [4], line 1: this depends on cell [3], line 1, which is further down" in order
    (edited,) = live(cells, [0, 1, 2, 3], c1=MODEL.replace("0.1", "0.2"))
    assert "cell [2], line 2" in edited and "lr=0.2" in edited
    (deleted,) = live(cells, [0, 1, 7, 2, 3], c7="y += 1")
    assert "cell [3], line 1: this cell has been deleted" in deleted
    (skipped,) = live([SETUP, "x *= 2", MODEL, TRAIN], [0, 2, 3])
    assert "cell 2, line 1: this has not run" in skipped


def test_equal_cells_without_ids_are_told_apart():
    cells = [SETUP, MODEL, TRAIN, TRAIN, REPORT]
    runs = [Cell(clean(source), "cell") for source in cells]
    assert export_runs(runs, (), notebook_from(document(*cells)), "train.py").notes == []


def test_saved_prompts_that_are_out_of_order_are_pointed_out():
    cells = [
        (source, {"execution_count": n}) for source, n in zip((SETUP, MODEL, TRAIN), (1, 5, 3), strict=True)
    ]
    (note,) = export_notebook(notebook_from(document(*cells)), "train.py").notes
    assert note.warning and "last ran before cell 2 (prompt [5])" in note.message


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_our_notebooks_export_without_a_warning(path):
    script = export_notebook(read_notebook(path), "/nowhere/train.py")
    assert [str(note) for note in script.notes if note.warning] == []
    assert "def main" in script.text and "F821" not in script.text


def test_the_tours_script_prints_the_tours_numbers(tmp_path):
    (path,) = (path for path in NOTEBOOKS if path.name == "tour.ipynb")
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    sources = ["".join(cell["source"]) for cell in cells if not cell["metadata"].get("tags")]
    expected = run_cells(*(re.sub(r"(?m)^epochs = \d+", "epochs = 3", source) for source in sources))
    printed = run_script(export_notebook(read_notebook(path), "train.py").text, tmp_path, "--epochs", "3")
    assert "accuracy" in printed and printed == expected
