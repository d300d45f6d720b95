"""The `nbdl` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nbdl import __version__
from nbdl.cli import export, info, lab, ranks, run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nbdl", description="Notebook-first deep learning.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"nbdl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "lab",
        help="open the tour in JupyterLab",
        description="Copy nbdl's notebooks to a folder and open the tour there in JupyterLab. "
        "A file that is already in the folder is never overwritten.",
        epilog="Other options go to JupyterLab, as in: nbdl lab --no-browser --port 8890",
        allow_abbrev=False,
    )
    # An option, not a positional argument, which could not be told from the 8890 in `--port 8890`.
    command.add_argument(
        "--dir",
        type=Path,
        default=Path("nbdl-notebooks"),
        metavar="FOLDER",
        help="where your copy of the notebooks lives (default: ./%(default)s)",
    )
    runner = commands.add_parser(
        "run",
        help="run a script on nbdl",
        description="Run a Python script, as `python SCRIPT` would. What follows its name goes to it.",
        usage="%(prog)s [-h] [--as torch|mxnet] [--hybrid] [--watch] [--record FILE] [-n RANKS] "
        "SCRIPT [ARGS ...]",
        allow_abbrev=False,
    )
    runner.add_argument("--as", dest="alias", choices=["torch", "mxnet"], help="make that import give nbdl")
    runner.add_argument("--hybrid", action="store_true", help="run it inside `with nbdl.hybrid():`")
    runner.add_argument(
        "--watch", action="store_true", help="report training mistakes, as `nbdl.watch()` does"
    )
    runner.add_argument("--record", metavar="FILE", help="keep the panel's view in FILE, such as run.nbdl")
    runner.add_argument("-n", dest="ranks", type=int, metavar="RANKS", help="run it in this many processes")
    runner.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    commands.add_parser("info", help="print the versions, and the GPUs or why there are none")
    exporter = export.add_command(commands)
    arguments, others = parser.parse_known_args(argv)
    if arguments.command == "export":
        if others:
            exporter.error(f"unexpected argument {others[0]!r}; to name the script, use -o SCRIPT")
        return export.export(arguments)
    if arguments.command == "info":
        parser.parse_args(argv)
        print(info.report())
        return 0
    if arguments.command == "run":
        script = arguments.script[arguments.script[:1] == ["--"] :]
        if others or not script:
            runner.error(f"unknown option {others[0]!r}" if others else "expected a script to run")
        if arguments.ranks is not None and arguments.ranks < 1:
            runner.error(f"expected at least 1 as -n, got {arguments.ranks}")
        if not ranks.prepare(arguments.ranks, sys.argv[1:] if argv is None else argv, script[0]):
            return 1
        return run.run(script, arguments.alias, arguments.hybrid, arguments.record, arguments.watch)
    if others and not others[0].startswith("-"):
        command.error(f"unexpected argument {others[0]!r}; to choose the folder, use --dir {others[0]}")
    try:
        return lab.launch(arguments.dir, others)
    except lab.LabError as failure:
        print(f"nbdl lab: {failure}", file=sys.stderr)
        return 1
