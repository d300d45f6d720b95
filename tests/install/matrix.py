"""Install nbdl on each given Python, and put each installation to work. See docs/installing.md."""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

from tests.browser import chromium
from tests.install.installing import SOURCES, Installation, commit_working_tree


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.install.matrix", description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON", help="the path of an interpreter")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--versions", nargs="+", choices=["lowest", "newest"], default=["lowest", "newest"])
    parser.add_argument("--user", help="as root: the account that installs and runs, such as nobody")
    parser.add_argument("--no-tour", action="store_true", help="leave out JupyterLab in Chromium")
    options = parser.parse_args()
    cases = [(p, s, v) for p in options.pythons for s in options.sources for v in options.versions]
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        repository = commit_working_tree(Path(scratch, "repository"))
        for number, (python, source, versions) in enumerate(cases):
            print(f"{python}, {source}, {versions}:", flush=True)
            installation = Installation(
                Path(scratch, str(number)), repository, os.path.abspath(python), True, options.user
            )
            try:
                installation.install(source, versions == "lowest")
                print(" ", ", ".join(map(" ".join, installation.versions().items())), flush=True)
                installation.check("--thorough")
                if not options.no_tour:
                    with chromium.launch() as browser:
                        installation.tour(browser)
                print("  passed", flush=True)
            except Exception:
                failures += 1
                print(f"  FAILED\n{traceback.format_exc()}", flush=True)
            installation.remove()
    print(f"{len(cases) - failures} of {len(cases)} passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
