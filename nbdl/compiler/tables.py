"""Titled tables whose rows each point to a line of code, as text and as HTML."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from nbdl.base.sites import Site

Row = tuple[Any, ...]
"""A string for each column, and then a `Site` or None."""

_NUMERIC = {"Time", "Share", "Calls", "Times"}
_WIDEST_CELL = 40
_WIDEST_CODE = 100


class Section(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    head: Sequence[str] = ()
    rows: Sequence[Row] = ()
    minor: bool = False
    """Its table is folded away in HTML, and cut short in text."""


def _where(site: Site | None) -> str:
    if site is None:
        return ""
    if site.cell:
        return str(site)
    return f"{site.filename.replace(chr(92), '/').rpartition('/')[2]}:{site.lineno}"


def _code(site: Site) -> str:
    return _cut(site.text.strip(), _WIDEST_CODE)


def quoted(site: Site) -> str:
    return f"{_where(site)}: {_code(site)}".removesuffix(": ")


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _columns(head: Sequence[str], rows: Sequence[Row]) -> list[list[str]]:
    """Those that have something to show, each with its name first."""
    texts = [(*head, "Where"), *((*row[:-1], _where(row[-1])) for row in rows)]
    return [list(column) for column in zip(*texts, strict=True) if any(column[1:])]


def _code_lines(rows: Sequence[Row]) -> dict[str, str]:
    """Many rows share a line, so each is shown once, below the table."""
    sites = sorted((row[-1] for row in rows if row[-1]), key=lambda site: (site.filename, site.lineno))
    return {_where(site): _code(site) for site in sites if _code(site)}


def as_text(sections: Iterable[Section]) -> str:
    blocks = []
    for title, lines, head, rows, minor in sections:
        rows = rows[:3] if minor else rows
        columns = []
        for column in _columns(head, rows):
            cells = column if column[0] == "Where" else [_cut(cell, _WIDEST_CELL) for cell in column]
            pad, width = str.rjust if column[0] in _NUMERIC else str.ljust, max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
        table = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        legend = [f"{place}: {text}" for place, text in _code_lines(rows).items()]
        blocks.append("\n  ".join([title, *lines, *table, *legend]))
    return _printable("\n\n".join(blocks))


def _printable(text: str) -> str:
    """A terminal, or on Windows a pipe, may lack our few signs that are not ASCII, and the user's too."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for sign, plain in zip("µ×…", "ux~", strict=True):
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _html_table(head: Sequence[str], rows: Sequence[Row]) -> str:
    columns = _columns(head, rows)

    def cell(tag: str, name: str, text: str) -> str:
        style = f"text-align:{'right' if name in _NUMERIC else 'left'};padding:0.2em 0.5em;max-width:none"
        if name not in ("Ops", "Layer", "Cause"):
            style += ";white-space:nowrap"
        if name == "Share" and tag == "td":
            style += f";background:linear-gradient(to right,#2196f355 {text},transparent {text})"
        return f'<{tag} style="{escape(style)}">{escape(text)}</{tag}>'

    first, *others = (
        "<tr>" + "".join(cell("td" if i else "th", column[0], column[i]) for column in columns) + "</tr>"
        for i in range(len(rows) + 1)
    )
    legend = "".join(
        f"<div>{escape(place)}: <code>{escape(text)}</code></div>"
        for place, text in _code_lines(rows).items()
    )
    return (
        f'<table style="margin:0.4em 0"><thead>{first}</thead><tbody>{"".join(others)}</tbody></table>'
        f'<div style="font-size:12px">{legend}</div>'
    )


def as_html(sections: Iterable[Section]) -> str:
    parts = []
    for title, lines, head, rows, minor in sections:
        body = "".join(f"<div>{escape(line)}</div>" for line in lines)
        if rows:
            table = _html_table(head, rows)
            body += f"<details><summary>Kernels</summary>{table}</details>" if minor else table
        parts.append(f'<div style="margin-bottom:1em"><b>{escape(title)}</b>{body}</div>')
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
