import hashlib
import json
from pathlib import Path

import nbdl

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "extension"


def test_the_committed_bundle_was_built_from_these_sources():
    sources = [
        EXTENSION / name for name in ["package.json", "package-lock.json", "tsconfig.json", "widget.mjs"]
    ]
    for folder in ["schema", "src", "style"]:
        sources += [path for path in (EXTENSION / folder).rglob("*") if path.is_file()]
    now = {
        path.relative_to(EXTENSION).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sources
    }
    stamp = (EXTENSION / "bundle/sources.sha256").read_text().splitlines()
    built = {path: digest for digest, path in map(str.split, stamp)}
    assert built == now, "the bundle is stale: run `make extension` and commit extension/bundle"


def test_the_extension_has_the_package_s_version():
    assert json.loads((EXTENSION / "bundle/package.json").read_text())["version"] == nbdl.__version__


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXTENSION / "package-lock.json").read_text())["packages"]
    assert len(packages) > 1
    assert [name for name, package in packages.items() if "resolved" in package] == []
