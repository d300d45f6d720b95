import math
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from nbdl.diagnose.watching import KINDS
from nbdl.export.cells import read_notebook
from nbdl.export.pipeline import export_notebook
from tests.hub import fetch

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
COURSE = ["tour", "autograd", "hybridizing", "mistakes", "cnn", "gpt", "mxnet", "export"]
GRAPH = "application/vnd.nbdl.graph+json"


def execute(name, folder, monkeypatch, findings=None):
    """Each code cell's outputs, by the cell's id. An error fails, unless its cell is tagged to raise.

    `findings` has the one kind of finding that a cell draws, by its id. The other cells must draw none.
    """
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    monkeypatch.setenv("HF_HUB_VERBOSITY", "error")  # Hugging Face advises anonymous users to log in.
    notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    # This is where a step that fell back from native code would say so.
    warnings = [out.text for cell in outputs.values() for out in cell if out.get("name") == "stderr"]
    assert warnings == []
    drawn = [
        (cell, kind)
        for cell in outputs
        for out in outputs[cell]
        for kind in KINDS
        if text([out]).startswith(f"[{kind}]")
    ]
    assert drawn == list((findings or {}).items())
    return outputs


def text(outputs):
    return "".join(out.get("text") or out.get("evalue") or out.data.get("text/plain", "") for out in outputs)


def percentage(outputs):
    return float(re.search(r"accuracy: ([\d.]+)%", text(outputs))[1])


def losses(printed):
    return [float(loss) for loss in re.findall(r"Final loss: (nan|\d+\.\d+)", printed)]


def assert_its_script_has_the_same_losses(name, outputs, folder):
    script = export_notebook(read_notebook(NOTEBOOKS / name), str(folder / "train.py"))
    (folder / "train.py").write_text(script.text, encoding="utf-8")
    ran = subprocess.run(
        [sys.executable, "train.py"], cwd=folder, capture_output=True, encoding="utf-8", timeout=600
    )
    assert ran.returncode == 0, ran.stderr
    expected = losses("".join(map(text, outputs.values())))
    assert expected and str(losses(ran.stdout)) == str(expected)  # As text, a NaN equals itself.


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_valid_and_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert [cell.id for cell in notebook.cells if cell.get("outputs") or cell.get("execution_count")] == []
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    raising = [cell.id for cell in code[:-1] if "raises-exception" in cell.metadata.get("tags", [])]
    assert raising == [], "JupyterLab's Run All stops at an error"


def test_the_course_is_numbered_listed_in_the_tour_and_linked_in_order():
    cells = {name: nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells for name in COURSE}
    assert [cells[name][0].source.split()[1] for name in COURSE] == [f"{i}." for i in range(1, 9)]
    assert re.findall(r"(?m)^\d\. \[.*?\]\((\w+)\.ipynb\)", cells["tour"][-1].source) == COURSE[1:]
    for number, (name, following) in enumerate(pairwise(COURSE), 2):
        assert re.search(rf"Next: \[{number}\. [^]]+\]\({following}\.ipynb\)", cells[name][-1].source), name


def test_the_tour_learns_the_digits_and_then_explains_its_mistake(tmp_path, monkeypatch):
    outputs = execute("tour.ipynb", tmp_path, monkeypatch)
    assert "application/vnd.jupyter.widget-view+json" in outputs["train"][0].data
    assert percentage(outputs["accuracy"]) >= 94
    (error,) = outputs["mistake"]
    for part in ["cell [6], line 6", "broken[2]", "(16, 32)", "(10, 128)", "made at cell [6], line 4"]:
        assert part in error.evalue


def test_autograd_learns_the_digits_and_forges_one(tmp_path, monkeypatch):
    outputs = execute("autograd.ipynb", tmp_path, monkeypatch)
    assert [text(outputs[cell]) for cell in ("slope", "adding", "custom")] == [
        "tensor(8.)",
        "tensor(18.)",
        "True",
    ]
    assert GRAPH in outputs["graph"][0].data
    assert float(re.search(r"([\d.]+)% of", text(outputs["descent"]))[1]) >= 96
    assert re.findall(r"reads as (\d)", text(outputs["forgery"])) == ["3", "8"]
    assert_its_script_has_the_same_losses("autograd.ipynb", outputs, tmp_path)


def test_each_way_to_hybridize_reaches_the_eager_loss(tmp_path, monkeypatch):
    outputs = execute("hybridizing.ipynb", tmp_path, monkeypatch)
    (eager,) = losses(text(outputs["eager"]))
    assert eager < 0.5
    for way in ("hybridize", "compile", "hybrid"):
        assert losses(text(outputs[way])) == pytest.approx([eager], abs=1e-3), way
    assert "linear backward + Adam" in text(outputs["explain"])
    assert "native_calls=3, eager_runs=1, compiles=1" in text(outputs["python"])
    assert "(5, 64) in place of (8, 64)" in text(outputs["shapes"])
    assert "reads a value" in text(outputs["splits"])
    assert_its_script_has_the_same_losses("hybridizing.ipynb", outputs, tmp_path)


def test_each_mistake_is_found_and_does_harm(tmp_path, monkeypatch):
    findings = {
        "softmax": "double-activation",
        "broadcast": "broadcast",
        "term": "cut-gradient",
        "stale": "stale-optimizer",
        "nan": "non-finite",
        "dead": "dead-units",
    }
    outputs = execute("mistakes.ipynb", tmp_path, monkeypatch, findings)
    loss = {cell: losses(text(outputs[cell]))[0] for cell in ["healthy", *findings]}
    assert loss["healthy"] < 0.1 and loss["softmax"] > 1.46 and loss["broadcast"] > 8.2
    assert loss["stale"] > 2.2 and loss["dead"] > 2.2 and math.isnan(loss["nan"])
    assert "it becomes 0 in relu" in text(outputs["why"])
    assert outputs["error"][0].ename == "IndexError" and "labels + 1" in text(outputs["error"])
    assert_its_script_has_the_same_losses("mistakes.ipynb", outputs, tmp_path)


def test_the_cnn_reads_digits_that_a_plain_network_cannot(tmp_path, monkeypatch):
    outputs = execute("cnn.ipynb", tmp_path, monkeypatch)
    assert percentage(outputs["train"]) >= 96 and percentage(outputs["rival"]) < 70
    assert_its_script_has_the_same_losses("cnn.ipynb", outputs, tmp_path)


def test_the_gpt_translates_dates_that_it_has_not_seen(tmp_path, monkeypatch):
    outputs = execute("gpt.ipynb", tmp_path, monkeypatch)
    assert percentage(outputs["accuracy"]) >= 90
    assert "20 July 1969>1969-07-20" in text(outputs["write"])
    assert_its_script_has_the_same_losses("gpt.ipynb", outputs, tmp_path)


def test_mxnet_s_five_programs_run_or_are_explained(tmp_path, monkeypatch):
    findings = {"overwritten": "overwritten-gradient"} | dict.fromkeys(
        ["mask", "term", "fanout"], "cut-gradient"
    )
    outputs = execute("mxnet.ipynb", tmp_path, monkeypatch, findings)
    for cell, words in {
        "mask": "cuts the only path from the loss",
        "term": "a term of the loss trains nothing",
        "missing": "nothing was recorded",
        "fanout": "a term of the loss trains nothing",
        "custom": "backward of custom operator 'act'",
    }.items():
        assert words in text(outputs[cell]), cell
    for cell in ("mutual", "mask", "passthrough", "fanout", "custom-graph"):
        assert any(GRAPH in out.get("data", {}) for out in outputs[cell]), cell
    assert losses(text(outputs["mutual"]))[0] < math.log(3), "it is better than a guess among three"
    assert ".py" not in "".join(outputs["custom"][0].traceback), "nbdl's own frames are folded away"
    assert_its_script_has_the_same_losses("mxnet.ipynb", outputs, tmp_path)


def test_the_export_notebook_runs_its_own_script(tmp_path, monkeypatch):
    outputs = execute("export.ipynb", tmp_path, monkeypatch)
    trained, again, squeezed = (losses(text(outputs[cell]))[0] for cell in ("train", "run", "flags"))
    assert trained == again < 0.02 < squeezed
    assert "def main" in text(outputs["script"]) and "average" not in text(outputs["script"])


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
