"""The manual's examples run, and its list of names is complete."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nbdl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
APART = ("architecture.md", "jupyterlab.md")
"""One adds an op to nbdl, and the other uses magics, so each runs in an IPython process of its own."""
VISION = [f"vision.{name}" for name in ("datasets", "models", "transforms", "transforms.functional", "utils")]
VISION += [f"vision.{name}" for name in ("io", "tv_tensors", "transforms.v2", "transforms.v2.functional")]


def examples(page):
    return re.findall(r"```i?python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.filterwarnings("error::nbdl.FallbackWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in APART],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "example"})


@pytest.mark.parametrize("name", APART)
def test_examples_run_in_ipython(name, tmp_path):
    code = [*examples(ROOT / "docs" / name), 'print("reached the end")']
    assert len(code) > 1
    (tmp_path / "example.ipy").write_text("\n".join(code), encoding="utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, "-m", "IPython", "example.ipy"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.stdout.endswith("reached the end\n"), ran.stdout + ran.stderr


@pytest.mark.parametrize(
    "package", ["", *nbdl._PACKAGES, "nn.functional", "nn.init", "optim.lr_scheduler", *VISION]
)
def test_every_public_name_is_listed(package):
    listed = {word for page in PAGES for word in re.findall(r"\w+", page.read_text())}
    assert not set(importlib.import_module(f"nbdl.{package}".rstrip(".")).__all__) - listed
