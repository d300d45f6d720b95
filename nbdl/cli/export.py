"""`nbdl export`: a saved notebook as a script."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from nbdl.export.options import add_options, deliver


def add_command(commands: Any) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        "export",
        help="turn a notebook into a training script",
        description="Write a script with what a notebook's training, evaluation and saving depend on. "
        "None of the notebook is run.",
        epilog="A cell tagged nbdl-keep always stays, and one tagged nbdl-skip never does.",
        allow_abbrev=False,
    )
    command.add_argument("notebook", metavar="NOTEBOOK", help="an .ipynb file")
    add_options(command)
    return command


def export(options: argparse.Namespace) -> int:
    from nbdl.export.cells import ExportError, read_notebook
    from nbdl.export.pipeline import export_notebook

    try:
        notebook = read_notebook(options.notebook)
        if (
            options.output
            and os.path.exists(options.output)
            and os.path.samefile(options.output, options.notebook)
        ):
            raise ExportError(f"expected a name for the script, but {options.output!r} is the notebook")
        script = export_notebook(notebook, options.output or "train.py", options.distributed)
        report = deliver(script, options)
    except ExportError as failure:
        print(f"nbdl export: {failure}", file=sys.stderr)
        return 1
    if options.output in (None, "-"):
        sys.stdout.buffer.write(script.text.encode())  # A script is UTF-8, whatever the terminal is.
        sys.stdout.flush()
    for line in report:
        print(line, file=sys.stderr)
    return 0
