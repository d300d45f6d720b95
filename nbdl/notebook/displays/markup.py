"""Building HTML in which a plain string is always text."""

from __future__ import annotations

from html import escape

MONO = "font-family: Menlo, Consolas, 'DejaVu Sans Mono', monospace; font-size: 12px"
MUTED = "opacity: 0.72"
WASH = "rgba(128, 128, 128, 0.12)"
BLUE, ORANGE, MAGENTA = (33, 133, 222), (232, 126, 4), (226, 30, 150)
"""Negative, positive and not finite. Each stands out on white and on black."""


class Markup(str):
    """HTML, as opposed to text."""


def tag(name: str, style: str, *children: str, **attributes: str) -> Markup:
    inside = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    given = {**attributes, "style": style} if style else attributes
    opening = "".join([name, *(f' {key}="{escape(value)}"' for key, value in given.items())])
    return Markup(f"<{opening}>" if name == "img" else f"<{opening}>{inside}</{name}>")


def output(kind: str, style: str, *children: str) -> str:
    # The other classes stop MathJax from reading a name between dollar signs as a formula.
    classes = {"class": f"nbdl-{kind} tex2jax_ignore mathjax_ignore"}
    text = tag("div", f"line-height: 1.5; font-size: 13px; {style}", *children, **classes)
    return text.encode(errors="replace").decode()


def code(*children: str) -> Markup:
    return tag("div", f"{MONO}; white-space: pre; overflow-x: auto; line-height: 1.35", *children)


def rgb(colour: tuple[int, int, int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
