"""What `nbdl export` and `%nbdl export` share. It imports no more of the package until it is used."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbdl.export.pipeline import Script


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="SCRIPT", help="the file to write (default: print it)")
    parser.add_argument("-f", "--force", action="store_true", help="replace SCRIPT if it exists")
    parser.add_argument(
        "--distributed", action="store_true", help="share each batch among the processes of `nbdl run -n`"
    )


def deliver(script: Script, options: argparse.Namespace) -> list[str]:
    """Write the script if the options name a file. Gives what there is to tell the user."""
    from nbdl.export.pipeline import write

    report = [str(note) for note in script.notes]
    if options.output not in (None, "-"):
        write(script.text, options.output, options.force)
        flags = f", with the flags {' '.join(script.flags)}" if script.flags else ""
        report.append(f"Wrote {options.output}{flags}")
    return report
