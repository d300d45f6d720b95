import errno
import io
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from nbdl.cli import lab, main

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
NAMES = sorted(path.name for path in NOTEBOOKS.glob("*.ipynb"))


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The commands that would have replaced this process."""
    commands = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execve", lambda _path, command, _environment: commands.append(command))
    return commands


def test_lab_copies_the_notebooks_and_opens_the_tour(started, tmp_path):
    main(["lab", "--no-browser", "--port", "8890"])
    folder = tmp_path / "nbdl-notebooks"
    assert sorted(os.listdir(folder)) == NAMES
    assert (folder / "tour.ipynb").read_bytes() == (NOTEBOOKS / "tour.ipynb").read_bytes()
    (command,) = started
    assert command[:4] == [sys.executable, "-m", "jupyterlab", str(folder / "tour.ipynb")]
    assert command[-3:] == ["--no-browser", "--port", "8890"]


@pytest.mark.parametrize("hard_links", [True, False])
def test_an_edited_notebook_is_kept_and_a_deleted_one_comes_back(started, tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    main(["lab", "--dir", "a/b"])
    (tmp_path / "a/b/tour.ipynb").write_text("mine")
    (tmp_path / "a/b/fashion_mnist.ipynb").unlink()
    main(["lab", "--dir", "a/b"])
    assert (tmp_path / "a/b/tour.ipynb").read_text() == "mine"
    assert sorted(os.listdir(tmp_path / "a/b")) == NAMES


def test_a_file_that_appears_during_the_copy_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / NAMES[0]).write_text("mine"))
    assert lab.copy_notebooks(tmp_path) == NAMES[1:]
    assert (tmp_path / NAMES[0]).read_text() == "mine"


def test_a_full_disk_leaves_no_part_of_a_notebook(started, tmp_path, monkeypatch, capsys):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert main(["lab", "--dir", "."]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert os.listdir(tmp_path) == [] and started == []


def test_a_file_in_the_folder_s_place_is_explained(started, tmp_path, capsys):
    (tmp_path / "taken").write_text("")
    assert main(["lab", "--dir", "taken"]) == 1
    assert "taken: it is not a folder" in capsys.readouterr().err


def test_a_missing_jupyterlab_is_explained(started, monkeypatch, capsys):
    monkeypatch.setattr(lab, "find_spec", lambda _: None)
    assert main(["lab"]) == 1
    assert "pip install jupyterlab" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "required"), (["train"], "invalid choice"), (["lab", "here"], "use --dir here")],
)
def test_wrong_usage_starts_nothing(started, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
    assert started == [] and os.listdir(tmp_path) == []


def test_python_dash_m_prints_the_version():
    output = subprocess.check_output([sys.executable, "-m", "nbdl", "--version"], text=True)
    assert output == f"nbdl {version('nbdl')}\n"


@pytest.fixture
def jupyter_gets(monkeypatch, tmp_path):
    """The variables for Jupyter that `nbdl lab` would pass on, when all below `home` is missing."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("JUPYTER", "XDG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    given = {}
    monkeypatch.setattr(os, "execve", lambda _path, _command, environment: given.update(environment))

    def start():
        main(["lab"])
        return {name: value for name, value in given.items() if name.startswith("JUPYTER")}

    return start


def test_jupyter_keeps_to_a_home_that_it_can_write_in(jupyter_gets):
    assert jupyter_gets() == {}


def test_a_home_that_cannot_be_written_in_is_replaced(jupyter_gets, tmp_path, monkeypatch, capsys):
    (tmp_path / "home").touch()
    monkeypatch.setenv("JUPYTERLAB_WORKSPACES_DIR", "chosen")
    variables = jupyter_gets()
    (spare,) = tmp_path.glob("nbdl-jupyter-*")
    assert f"keeps its state in {spare}" in capsys.readouterr().out
    assert variables.pop("JUPYTERLAB_WORKSPACES_DIR") == "chosen"
    assert Path(variables.pop("JUPYTER_PATH")).is_relative_to(tmp_path / "home")
    assert {name: Path(value).parent for name, value in variables.items()} == dict.fromkeys(
        ["JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_SETTINGS_DIR"], spare
    )


def test_a_folder_s_name_need_not_suit_the_terminal(started, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    main(["lab", "--dir", "学"])
    assert len(started) == 1 and b"\\u5b66" in written.getvalue()
