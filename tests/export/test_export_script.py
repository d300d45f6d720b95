"""The form of a script: flags, magics, widgets, files as people save them, and the command."""

import json
import os
import subprocess
import sys

import pytest

from nbdl.cli import main
from tests.export.notebooks import (
    MODEL,
    REPORT,
    SETUP,
    TRAIN,
    clean,
    document,
    export,
    final,
    run_cells,
    run_script,
    save,
)

PLAIN = (SETUP, MODEL, TRAIN, REPORT)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_constants_become_flags(tmp_path):
    settings = """
    BATCH_SIZE = 4  # 100% of a step
    lr, decay = 1e-1, 0
    SIZES = (2, 3)
    AUGMENT = True
    name: str = "naïve"
    help = 7
    total = 0
    """
    use = """
    total += 1
    def get(): return BATCH_SIZE
    print('final', loss.ndim, get(), lr, decay, SIZES, AUGMENT, name, help, total)
    """
    script = export(SETUP, settings, MODEL, TRAIN, use)
    assert script.flags == ["--batch-size", "--lr", "--decay", "--sizes", "--augment", "--name", "--help-2"]
    assert run_script(script.text, tmp_path) == "final 0 4 0.1 0 (2, 3) True naïve 7 1\n"
    flags = ["--batch-size", "8", "--decay", "0.5", "--sizes", "5", "--no-augment", "--name", "b"]
    assert run_script(script.text, tmp_path, *flags) == "final 0 8 0.1 0.5 (5,) False b 7 1\n"
    with pytest.raises(SystemExit, match="0"):
        run_script(script.text, tmp_path, "--help")


def test_a_constant_that_is_set_again_has_another_flag_only_for_another_value():
    loop = TRAIN.replace("range(3)", "range(epochs)")
    assert export(SETUP, MODEL, "epochs = 1", loop, "epochs = 1", loop, "epochs = 2", loop).flags == [
        "--epochs",
        "--epochs-2",
    ]


def test_a_widgets_value_becomes_a_flag(tmp_path):
    widgets = """
    import ipywidgets as widgets
    def scale(): return lr_slider.value * len(kind.value)
    lr_slider = widgets.FloatSlider(value=2, max=5, description="rate")
    kind = widgets.Dropdown(options=[("One", "a"), ("Two", "bb")])
    bar = widgets.IntProgress(max=3)
    lr_slider.observe(print)
    display(widgets.VBox([lr_slider, kind, bar]))
    """
    script = export(SETUP, widgets, MODEL, TRAIN + "    bar.value += 1", "print('final', loss.ndim, scale())")
    assert "widgets" not in script.text and "bar" not in script.text
    assert run_script(script.text, tmp_path) == "final 0 2.0\n"
    assert run_script(script.text, tmp_path, "--lr", "0.5", "--kind", "ccc") == "final 0 1.5\n"


def test_a_saved_widget_has_its_saved_value(tmp_path, capfd):
    saved = document(
        SETUP, "from ipywidgets import IntSlider\nn = IntSlider(2)", MODEL, TRAIN, "print(loss, n.value)"
    )
    state = {"state": {"a": {"state": {"_model_name": "IntSliderModel", "value": 37}}}}
    saved["metadata"]["widgets"] = {"application/vnd.jupyter.widget-state+json": state}
    (tmp_path / "a.ipynb").write_text(json.dumps(saved))
    assert main(["export", "a.ipynb"]) == 0
    assert "default=37" in capfd.readouterr().out


def test_magics_are_translated_or_dropped_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPORT_TEST", "")
    monkeypatch.syspath_prepend(tmp_path)
    script = export(
        "%matplotlib inline\n!pip install \\\n  nothing\n" + clean(SETUP) + "\nnn.Linear?",
        "pip install more",
        "%%bash\necho 'no'",
        "%%writefile written_by_export.py\nTEXT = '''a\\n\"b'''",
        "from written_by_export import TEXT\nfolder = 'out'\n!mkdir -p {folder}/models\n%env EXPORT_TEST=7",
        "if len(x):\n    !wget data.zip",
        "%time " + clean(MODEL),
        "%%time\n" + clean(TRAIN),
        "import os\nprint('final', loss.item())\n"
        "print(repr(TEXT), os.environ['EXPORT_TEST'], os.listdir(folder))",
    )
    assert run_script(script.text, tmp_path) == run_cells(*PLAIN) + "'a\\n\"b' 7 ['models']\n"
    notes = "\n".join(map(str, script.notes))
    for part in (
        "cell 1, line 1: `%matplotlib",
        "cell 1, line 2: `!pip",
        "line 9: `nn.Linear?`",
        "cell 2, line 1",
        "%%bash",
    ):
        assert part in notes
    assert "#   wget data.zip" in script.text and "ipython" not in script.text.lower()


def test_the_hybrid_magic_becomes_a_block(tmp_path):
    text = export(SETUP, MODEL, "%nbdl hybrid", TRAIN, "%nbdl hybrid off", REPORT).text
    assert "    with torch.hybrid():\n        for " in text and "\n    print(" in text
    assert float(final(run_script(text, tmp_path))[6:]) == pytest.approx(float(final(run_cells(*PLAIN))[6:]))


def test_comments_stay_and_definitions_come_first():
    text = export(
        SETUP,
        "# About the model",
        MODEL,
        "# Twice.\ndef double(t):\n    return 2 * t  # why not",
        "x = double(x)  # größer",
        TRAIN,
    ).text
    order = [
        "import nbdl as torch",
        "# Twice.\ndef double",
        "# why not",
        "def main",
        "# About the model",
        "# größer",
    ]
    assert sorted(order, key=text.index) == order


def test_imports_stay_after_what_they_depend_on():
    path = "import sys, nbdl\nROOT = 'src'\nsys.path.append(ROOT)"
    rest = ["import torch, json\nimport mine", "print(mine.f(torch, json))"]
    for alias, order in {
        "nbdl.alias('torch')": ["alias(", "def main", "append(", "import mine"],
        "if ROOT:\n    nbdl.alias('torch')": ["def main", "append(", "alias(", "import torch"],
    }.items():
        assert sorted(order, key=export(path, alias, *rest).text.index) == order


def as_format_3(saved):
    cells = [
        {"cell_type": "code", "input": each["source"].splitlines(True), "language": "python"}
        for each in saved["cells"]
    ]
    heading = {"cell_type": "heading", "level": 1, "source": ["Title"]}
    return {"nbformat": 3, "metadata": {"name": ""}, "worksheets": [{"cells": [heading, *cells]}]}


def each_cell(change):
    return lambda saved: {**saved, "cells": [new for cell in saved["cells"] for new in change(cell)]}


OTHERS = [
    {"cell_type": "markdown", "source": "# 訓練 مرحبا"},
    {"cell_type": "raw", "source": ["not python ("]},
    {"cell_type": "code", "source": []},
    {"cell_type": "code", "source": " \n"},
]
FORMS = {
    "bom": lambda saved: b"\xef\xbb\xbf" + json.dumps(saved, ensure_ascii=False).encode(),
    "utf-16": lambda saved: json.dumps(saved, ensure_ascii=False).encode("utf-16"),
    "crlf in the file": lambda saved: json.dumps(saved, indent=1).replace("\n", "\r\n").encode(),
    "crlf in cells": each_cell(lambda cell: [{**cell, "source": cell["source"].replace("\n", "\r\n")}]),
    "lists": each_cell(lambda cell: [{**cell, "source": cell["source"].splitlines(True)}]),
    "blank ends": each_cell(lambda cell: [{**cell, "source": f"\n{cell['source']}\n\n"}]),
    "bare": each_cell(lambda cell: [{"cell_type": "code", "source": cell["source"]}]),
    "other cells": each_cell(lambda cell: [*OTHERS, cell]),
    "format 3": as_format_3,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_a_notebook_gives_one_script(form, tmp_path):
    cells = (
        SETUP,
        "%time 学習率 = 0.5  # 速い\u2028\nx = x * 学習率; é = 'ü'",
        MODEL,
        TRAIN,
        "print(loss, é)",
    )
    changed = FORMS[form](document(*cells))
    (tmp_path / "b.ipynb").write_bytes(
        changed if isinstance(changed, bytes) else json.dumps(changed).encode()
    )
    assert main(["export", str(save(tmp_path / "a.ipynb", *cells)), "-o", "a.py"]) == 0
    assert main(["export", "b.ipynb", "-o", "b.py"]) == 0
    assert (tmp_path / "a.py").read_bytes() == (tmp_path / "b.py").read_bytes()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot open 'a.ipynb'"),
        ("", "is empty"),
        ('{"cells": [', "not valid JSON"),
        ("[1]", "another structure"),
        ("{}", "has no 'cells'"),
        ('{"cells": []}', "nothing to export"),
        ('{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "is in R"),
    ],
)
def test_what_is_no_notebook_is_refused(content, expected, tmp_path, capsys):
    if content is not None:
        (tmp_path / "a.ipynb").write_text(content)
    assert main(["export", "a.ipynb", "-o", "a.py"]) == 1
    assert expected in capsys.readouterr().err and not (tmp_path / "a.py").exists()


def test_a_file_is_replaced_only_on_request(tmp_path, capsys):
    before = save(tmp_path / "a.ipynb", *PLAIN).read_text()
    (tmp_path / "a.py").write_text("mine")
    assert main(["export", "a.ipynb", "-o", "a.py"]) == 1
    assert "--force" in capsys.readouterr().err and (tmp_path / "a.py").read_text() == "mine"
    assert main(["export", "a.ipynb", "-o", "a.py", "--force"]) == 0
    assert "def main" in (tmp_path / "a.py").read_text()
    assert (
        main(["export", "a.ipynb", "-o", "a.ipynb", "--force"])
        == main(["export", "a.ipynb", "-o", "no/a.py"])
        == 1
    )
    assert (tmp_path / "a.ipynb").read_text() == before


@pytest.mark.parametrize(
    "settings", ["", 'line-length = 100\n[lint]\nselect = ["E", "F", "I", "B", "UP"]', "nonsense = ["]
)
def test_a_script_passes_ruff_with_its_folders_settings(settings, tmp_path):
    (tmp_path / "ruff.toml").write_text(settings)
    sloppy = "import os,sys\nl=[1,2];spare=torch.rand(1)\nif not 3 in l: x=x*len(l)"
    assert (
        main(["export", str(save(tmp_path / "a.ipynb", SETUP, sloppy, MODEL, TRAIN, REPORT)), "-o", "a.py"])
        == 0
    )
    for command in (["check"], ["format", "--check"]):
        options = ["--isolated"] * settings.startswith("nonsense")
        subprocess.run([sys.executable, "-m", "ruff", *command, *options, "--no-cache", "a.py"], check=True)


def test_a_script_runs_without_ipython_under_the_alias(tmp_path):
    aliased = SETUP.replace(
        "import nbdl as torch\nfrom nbdl", "import nbdl\nnbdl.alias('torch')\nimport torch\nfrom torch"
    )
    bar = "from tqdm.notebook import tqdm\nfrom IPython.display import display"
    (tmp_path / "a.py").write_text(
        export(aliased, bar, MODEL, TRAIN.replace("range(3)", "tqdm(range(3))"), REPORT).text
    )
    for name in ("IPython", "ipywidgets", "ipykernel"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    done = subprocess.run(
        [sys.executable, "a.py"], capture_output=True, text=True, check=True, env=os.environ
    )
    assert done.stdout == run_cells(*PLAIN)
