"""Making notebooks, and running them and their scripts."""

import contextlib
import io
import json
import runpy
import sys
import textwrap
from unittest import mock

from nbdl.export.cells import notebook_from
from nbdl.export.pipeline import export_notebook

SETUP = """
import nbdl as torch
from nbdl import nn

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
"""
MODEL = """
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.25), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
"""
TRAIN = """
for step in range(3):
    optimizer.zero_grad()
    loss = ((model(x) - y) ** 2).mean()
    loss.backward()
    optimizer.step()
"""
REPORT = 'print("final", loss.item())'


def clean(source):
    return textwrap.dedent(source).strip("\n")


def document(*cells):
    """A cell is its source, or that with a dict of further keys."""
    pairs = [(cell, {}) if isinstance(cell, str) else cell for cell in cells]
    plain = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    made = [
        {**plain, "id": f"c{i}", "source": clean(source), **more} for i, (source, more) in enumerate(pairs)
    ]
    return {"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}


def tagged(tag, source):
    return source, {"metadata": {"tags": [tag]}}


def save(path, *cells):
    path.write_text(json.dumps(document(*cells)))
    return path


def export(*cells, **options):
    return export_notebook(notebook_from(document(*cells)), "/nowhere/train.py", **options)


def run_cells(*cells):
    """What plain Python prints for them."""
    names = {"__name__": "__main__", "display": lambda *_: None}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for cell in cells:
            exec(clean(cell), names)
    return printed.getvalue()


def run_script(text, folder, *flags):
    path = folder / "train.py"
    path.write_text(text, encoding="utf-8")
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        mock.patch.object(sys, "argv", [str(path), *flags]),
    ):
        runpy.run_path(str(path), run_name="__main__")
    return printed.getvalue()


def final(printed):
    (*_, line) = (line for line in printed.splitlines() if line.startswith("final"))
    return line
