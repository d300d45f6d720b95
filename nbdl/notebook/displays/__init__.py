"""Tensors, modules and findings as HTML, beside the text that they have anyway.

The HTML has no script and no style sheet, and takes its text colour from the page. So it reads the same in
any theme, in a notebook that is not trusted, and in nbconvert's output.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

_DISPLAYED = {
    ("nbdl.core.tensors", "Tensor"): "tensor",
    ("nbdl.nn.modules.module", "Module"): "module",
    ("nbdl.diagnose.findings", "Finding"): "finding",
}


def register(shell: Any) -> None:
    # By name, so that nothing is imported before it is displayed.
    formatter = shell.display_formatter.formatters["text/html"]
    for (module, name), display in _DISPLAYED.items():
        formatter.for_type_by_name(module, name, partial(_html, display))


def _html(display: str, thing: Any) -> Any:
    if hasattr(type(thing), "_repr_html_"):  # IPython would put our formatter before a subclass's own.
        return thing._repr_html_()
    return importlib.import_module(f"{__name__}.{display}").html(thing)
