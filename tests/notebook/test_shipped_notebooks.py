import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from nbdl.diagnose.watching import KINDS
from tests.hub import fetch

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def execute(name, folder, monkeypatch):
    """Each code cell's outputs, by the cell's id. An error fails, unless its cell is tagged to raise."""
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    monkeypatch.setenv("HF_HUB_VERBOSITY", "error")  # Hugging Face advises anonymous users to log in.
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    # This is where a step that fell back from native code would say so.
    warnings = [out.text for cell in outputs.values() for out in cell if out.get("name") == "stderr"]
    assert warnings == []
    shown = (out.get("data", {}).get("text/plain", "") for cell in outputs.values() for out in cell)
    assert [text for text in shown if text.startswith(tuple(f"[{kind}]" for kind in KINDS))] == []
    return outputs


def percentage(outputs):
    return float(re.search(r"accuracy: ([\d.]+)%", outputs[0].text)[1])


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_valid_and_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert [cell.id for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")] == []


def test_the_tour_learns_the_digits_and_then_explains_its_mistake(tmp_path, monkeypatch):
    outputs = execute("tour.ipynb", tmp_path, monkeypatch)
    assert "application/vnd.jupyter.widget-view+json" in outputs["train"][0].data
    assert percentage(outputs["accuracy"]) >= 94
    assert list(outputs)[-1] == "mistake", "JupyterLab's Run All stops at an error"
    (error,) = outputs["mistake"]
    for part in ["cell [6], line 6", "broken[2]", "(16, 32)", "(10, 128)", "made at cell [6], line 4"]:
        assert part in error.evalue


def test_the_fashion_mnist_network_reaches_87_percent(tmp_path, monkeypatch):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    outputs = execute("fashion_mnist.ipynb", tmp_path, monkeypatch)
    assert percentage(outputs["accuracy"]) >= 87
    assert not (tmp_path / "data").exists(), "nothing is downloaded when Debian's files are there"


def test_the_resnet_is_fine_tuned(tmp_path, monkeypatch):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    fetch("timm/resnet18.a1_in1k", "model.safetensors")
    outputs = execute("fine_tune_resnet.ipynb", tmp_path, monkeypatch)
    assert "image/png" in outputs["data"][-1].data
    assert percentage(outputs["accuracy"]) >= 65


def test_distilgpt2_writes(tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    fetch("distilbert/distilgpt2", "config.json", "tokenizer.json", "model.safetensors")
    outputs = execute("distilgpt2.ipynb", tmp_path, monkeypatch)
    assert outputs["next-token"][0].text.split()[1] == "door"
    story = "".join(out.text for out in outputs["write"])
    assert story.startswith("Once upon a time") and len(set(story.split())) > 20


@pytest.mark.parametrize("name", ["distilgpt2.ipynb", "fine_tune_resnet.ipynb"])
def test_a_notebook_says_how_to_get_what_it_lacks(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (imports,) = (cell for cell in nbformat.read(NOTEBOOKS / name, 4).cells if cell.id == "imports")
    with pytest.raises(ModuleNotFoundError, match="needs huggingface_hub: run  %pip install"):
        exec(imports.source, {})
