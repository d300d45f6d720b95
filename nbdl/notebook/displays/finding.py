"""A finding in a cell's output."""

from __future__ import annotations

from nbdl.base.sites import Site
from nbdl.diagnose.findings import Finding
from nbdl.notebook.displays.markup import MUTED, ORANGE, Markup, code, output, rgb, tag

_RED = (229, 57, 53)


def html(finding: Finding) -> str:
    colour = _RED if finding.kind == "error" else ORANGE
    kind = tag("span", f"{MUTED}; margin-left: 8px; white-space: nowrap", f"nbdl: {finding.kind}")
    parts = [tag("div", "white-space: pre-wrap", tag("b", "", finding.message), " ", kind)]
    parts += [tag("div", "white-space: pre-wrap", line) for line in finding.evidence]
    for label, site in zip(finding.labels, finding.sites, strict=True):
        parts.append(tag("div", f"{MUTED}; margin-top: 4px", f"{label} {site}"))
        if site.text:
            parts.append(tag("div", "margin-left: 16px", _excerpt(site, rgb(colour))))
    if finding.fix:
        parts.append(tag("div", "margin-top: 4px; white-space: pre-wrap", tag("b", "", "Fix: "), finding.fix))
    wash = "rgba({}, {}, {}, 0.09)".format(*colour)
    style = f"border-left: 3px solid {rgb(colour)}; background: {wash}; padding: 6px 12px; margin: 4px 0"
    return output("finding", style, *parts)


def _excerpt(site: Site, colour: str) -> Markup:
    line = site.text.encode()
    start = len(line) - len(line.lstrip()) if site.col is None else site.col
    end = site.end_col if site.end_col is not None and site.end_lineno == site.lineno else len(line)
    before, guilty, after = (
        part.decode(errors="ignore") for part in (line[:start], line[start:end], line[end:])
    )
    marked = tag("span", f"border-bottom: 2px solid {colour}", guilty)
    return code(tag("div", "padding-bottom: 2px", before.lstrip(), marked, after))
