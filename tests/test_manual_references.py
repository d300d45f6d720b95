"""What the manual and the notebooks refer to exists: pages, headings, files, commands and their options."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from nbdl import cli
from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, save

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def each_of(paths):
    return pytest.mark.parametrize("page", paths, ids=lambda path: path.name)


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = (cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown")
        text = "\n".join("".join(cell["source"]) for cell in cells)
    return BLOCK.sub("", text)


def anchors(page):
    """As JupyterLab makes them for a notebook, and GitHub for a page."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    if page.suffix == ".md":
        headings = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
    return {heading.replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    for target in targets:
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def shell_lines(page):
    blocks = (code for language, code in BLOCK.findall(page.read_text(encoding="utf-8")) if language == "sh")
    return [words for code in blocks for line in code.splitlines() if (words := shlex.split(line, True))]


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([*command, "--help"])
    return capsys.readouterr().out


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@each_of(PAGES + NOTEBOOKS)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_the_readme_lists_every_page_and_the_manual_every_notebook():
    readme, *pages = PAGES
    assert set(pages) - {path for path, _ in links(readme)} == set()
    assert set(NOTEBOOKS) - {path for path, _ in links(ROOT / "docs/notebooks.md")} == set()


@each_of(PAGES)
def test_the_files_that_a_page_names_exist(page):
    for path in re.findall(r"`((?:nbdl|tests|benchmarks|extension|notebooks)/[\w./-]*)`", prose(page)):
        assert (ROOT / path).exists(), path
    if page.name == "architecture.md":  # It gives a file by the end of its path.
        for path in re.findall(r"`([\w/]+\.(?:py|cuh|ts))`", prose(page)):
            folders = ("nbdl", "extension/src", "tests")
            assert (ROOT / path).exists() or any(any((ROOT / each).rglob(path)) for each in folders), path


@each_of(PAGES + NOTEBOOKS)
def test_commands_exist_and_take_their_arguments(page, monkeypatch, capsys):
    monkeypatch.setattr(cli.lab, "launch", lambda *_: 0)
    monkeypatch.setattr(cli.ranks, "prepare", lambda *_: True)
    monkeypatch.setattr(cli.run, "run", lambda *_: 0)
    monkeypatch.setattr(cli.export, "export", lambda *_: 0)
    targets = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    whole = shell_lines(page)
    mentioned = re.findall(r"`((?:nbdl|make|pip|python) [^`]+)`", prose(page))
    for words in whole + [shlex.split(each) for each in mentioned]:
        line = " ".join(words)
        if found := re.search(r"\bmake (\w+)", line):
            assert found[1] in targets, line
        elif found := re.search(r"pip install.*\[([\w,]+)\]", line):
            assert set(found[1].split(",")) <= set(extras), line
        elif found := re.search(r"python3? -m ([\w.]+)", line):
            assert importlib.util.find_spec(found[1]), line
        elif words in whole and "nbdl" in words and words[0] in ("nbdl", "mpiexec", "srun"):
            assert cli.main(words[words.index("nbdl") + 1 :]) == 0, line
        elif words[0] == "nbdl" and words not in whole:  # perhaps without its script
            command = [word for word in words[1:2] if not word.startswith("-")]
            assert options_in(line) <= options_in(help_of(command, capsys)), line


@pytest.mark.parametrize(
    ("command", "page"), [("run", "commands.md"), ("lab", "notebooks.md"), ("export", "export.md")]
)
def test_every_option_is_on_its_page(command, page, capsys):
    usage = help_of([command], capsys).partition("\n\n")[0]
    assert options_in(usage) - options_in((ROOT / "docs" / page).read_text(encoding="utf-8")) == {"-h"}


def test_a_notebook_is_exported_run_and_recorded_by_the_manuals_commands(tmp_path):
    batch = "x, y = x[:BATCH_SIZE], y[:BATCH_SIZE]"
    save(tmp_path / "experiment.ipynb", SETUP, "BATCH_SIZE = 4", batch, MODEL, TRAIN, REPORT)
    export, run = shell_lines(ROOT / "docs/export.md")[:2]
    (hybrid,), (record,) = (shell_lines(ROOT / "docs" / page) for page in ("commands.md", "inspector.md"))
    programs = {"python": [sys.executable], "nbdl": [sys.executable, "-m", "nbdl"]}
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    printed = [
        subprocess.check_output([*programs[program], *arguments], cwd=tmp_path, env=environment, text=True)
        for program, *arguments in (export, run, hybrid, record)
    ]
    with_flag, natively, by_default = (float(text.removeprefix("final")) for text in printed[1:])
    assert with_flag == pytest.approx(natively, rel=1e-4) and with_flag != by_default
    assert "Linear" in (tmp_path / "run.nbdl").read_text(encoding="utf-8")
