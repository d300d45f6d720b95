"""Ruff's last word on a script, under the settings of the folder that it goes to."""

from __future__ import annotations

import io
import itertools
import json
import os
import re
import subprocess
import tokenize
from collections import defaultdict

from nbdl.export.cells import ExportError

_WIDTH = 88
_FIXED = "I001,F401,F811,F541,F841,RUF059,B007,E401,E703,E713,E714,PIE790,UP032,W605,RUF100,PLR0402"
"""Fixes that cannot change what a script does. Other findings are the user's style, and get a `noqa`."""


def tidy(text: str, path: str | os.PathLike[str]) -> str:
    text = _with_long_remarks_above(text)
    try:
        return _tidy(text, "--stdin-filename", os.path.abspath(path), "--no-force-exclude")
    except ExportError:  # The folder's settings may be for another version.
        return _tidy(text, "--isolated")


def _with_long_remarks_above(text: str) -> str:
    """Otherwise the formatter breaks the code apart to make room for them."""
    lines, start = text.split("\n"), None
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    for token, following in itertools.pairwise(tokens):
        if token.type == tokenize.COMMENT and following.type == tokenize.NEWLINE and start is not None:
            row, column = token.start
            if token.end[1] > _WIDTH and not re.match(r"# *(noqa|type:|fmt:|pragma)", token.string):
                lines[row - 1] = lines[row - 1][:column].rstrip()
                first = lines[start - 1]
                lines[start - 1] = f"{first.removesuffix(first.lstrip())}{token.string}\n{first}"
        elif token.type == tokenize.NEWLINE:
            start = None
        elif start is None and token.type != tokenize.COMMENT and token.string.strip():
            start = token.start[0]
    return "\n".join(lines)


def _tidy(text: str, *options: str) -> str:
    text = _ruff(text, "format", *options)
    fixing = ["--fix-only", "--unsafe-fixes", "--extend-select", "I001", "--fixable", _FIXED]
    text = _ruff(_ruff(text, "check", *fixing, *options), "format", *options)
    codes = defaultdict(set)
    for finding in json.loads(
        _ruff(text, "check", "--no-fix", "--exit-zero", "--output-format=json", *options)
    ):
        codes[finding["noqa_row"] or finding["location"]["row"]].add(finding["code"])
    lines = text.split("\n")
    for row, found in codes.items():
        if not lines[row - 1].endswith("\\"):
            old = re.search(r"  # noqa: ([A-Z0-9, ]+)$", lines[row - 1])
            found.update(old[1].split(", ") if old else ())
            lines[row - 1] = (
                lines[row - 1].removesuffix(old[0] if old else "") + f"  # noqa: {', '.join(sorted(found))}"
            )
    return "\n".join(lines)


def _ruff(text: str, *arguments: str) -> str:
    from ruff.__main__ import find_ruff_bin

    command = [find_ruff_bin(), *arguments, "--no-cache", "-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        raise ExportError(f"ruff could not tidy the script: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode().replace("\r\n", "\n")
