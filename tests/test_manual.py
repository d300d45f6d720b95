"""The manual's examples run, and its list of names is complete."""

import importlib
import re
from pathlib import Path

import pytest

import nbdl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_A_KERNEL = ("jupyterlab.md",)
VISION = [f"vision.{name}" for name in ("datasets", "models", "transforms", "transforms.functional", "utils")]
VISION += [f"vision.{name}" for name in ("io", "tv_tensors", "transforms.v2", "transforms.v2.functional")]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.filterwarnings("error::nbdl.FallbackWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in NEED_A_KERNEL],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "example"})


@pytest.mark.parametrize(
    "package", ["", *nbdl._PACKAGES, "nn.functional", "nn.init", "optim.lr_scheduler", *VISION]
)
def test_every_public_name_is_listed(package):
    listed = {word for page in PAGES for word in re.findall(r"\w+", page.read_text())}
    assert not set(importlib.import_module(f"nbdl.{package}".rstrip(".")).__all__) - listed
