"""Imports go one way through the layers, and `import nbdl` loads little."""

import ast
import subprocess
import sys
from pathlib import Path

import nbdl

PACKAGE = Path(nbdl.__file__).parent
LAYERS = [
    "base",
    "ops",
    "core",
    "autograd",
    "amp",
    "cuda",
    "accelerator",
    "backends",
    "random",
    "return_types",
    "special",
    "linalg",
    "testing",
    "distributed",
    "nn",
    "distributions",
    "optim",
    "formats",
    "serialization",
    "data",
    "utils",
    "vision",
    "compiler",
    "runs",
    "onnx",
    "aliasing",
    "diagnose",
    "export",
    "mx",
    "notebook",
    "cli",
    "__main__",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_those_below_it():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for name in imports(path):
            top, second, *_ = [*name.split("."), ""]
            assert top not in ("torch", "torchvision", "jax", "mxnet"), f"{path} imports {name}"
            assert top != "nbdl" or second in (*LAYERS[: layer + 1], "__version__"), f"{path} imports {name}"


def test_import_loads_nothing_heavy():
    code = "import sys, nbdl; nbdl.ones(2).sum(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "nbdl.core" in loaded
    assert not {"llvmlite", "IPython", "PIL", "tqdm", "nbdl.compiler", "nbdl.nn"} & set(loaded)


def test_every_public_name_exists():
    assert all(hasattr(nbdl, name) for name in nbdl.__all__)
