"""An outline as SVG and as Graphviz's DOT, with no browser.

The SVG has one box on each row, in the order that they ran. A link that skips rows runs down a lane at the
side, so nothing overlaps until the lanes run out.
"""

from __future__ import annotations

import bisect
import re
import unicodedata
from html import escape

from nbdl.diagnose.snapshot.outline import BROKEN, Box, Link, Outline, colour_at

BOX, GAP, TITLE, INSET, LANE, MARGIN = 24, 18, 20, 9, 11, 12
LONGEST_TEXT = 44
MOST_LANES = 256
INK, MUTED, RULE, ACCENT, TINT = "#212121", "#616161", "#a8a8a8", "#5b9fe0", "#e3eefa"
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _short(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text if len(text) <= LONGEST_TEXT else f"…{text[1 - LONGEST_TEXT :]}")


def _width(text: str, each: float) -> float:
    """At least what common fonts need."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" or c in "MWmw@%" for c in _short(text))
    return (len(_short(text)) + 0.7 * wide) * each


def _text(x: float, y: float, text: str, fill: str = MUTED, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="11" fill="{fill}"{more}>{escape(text)}</text>'


def to_svg(outline: Outline) -> str:
    boxes = outline.boxes
    tops, spans = _rows(boxes)
    rows = {box: i for i, box in enumerate(boxes)}
    lanes = _lanes([link for link in outline.links if rows[link.end] != rows[link.start] + 1], rows)
    depth = max((len(box.frames) for box in boxes), default=0)
    inner = max(
        220,
        *(_width(box.name, 8) + _width(box.detail, 6.6) + _width(box.shape, 6.8) + 40 for box in boxes),
        *(_width(outline.title(frame), 7.4) + 50 for frame in spans),
    )
    left = MARGIN + depth * INSET
    right = left + inner
    outside = right + depth * INSET
    width = outside + (max(lanes.values(), default=-1) + 1) * LANE + MARGIN + 2
    height = (
        max([MARGIN, *(top + BOX for top in tops), *(bottom for _, _, bottom in spans.values())]) + MARGIN
    )

    parts = []
    for frame, (level, top, bottom) in spans.items():
        x: float = MARGIN + level * INSET
        parts += [
            f'<rect x="{x}" y="{top}" width="{outside - level * INSET - x:.1f}" height="{bottom - top}" '
            'rx="8" fill="#808080" fill-opacity="0.07" stroke="#dcdcdc"/>',
            _text(x + 8, top + 14, _short(outline.title(frame)), more=' font-weight="600"'),
        ]
    for link in outline.links:
        start, end = tops[rows[link.start]], tops[rows[link.end]]
        if link in lanes:
            x, y, y2 = outside + (lanes[link] + 1) * LANE, start + BOX * 0.7, end + BOX * 0.3
            path = f"M{right:.1f} {y}H{x - 6:.1f}q6 0 6 6V{y2 - 6}q0 6 -6 6H{right + 6:.1f}"
            head = f"{right:.1f},{y2} {right + 7:.1f},{y2 - 4} {right + 7:.1f},{y2 + 4}"
        else:
            x = right - 30
            path = f"M{x:.1f} {start + BOX}V{end - 6}"
            head = f"{x:.1f},{end} {x - 4.5:.1f},{end - 7} {x + 4.5:.1f},{end - 7}"
        dashes = ' stroke-dasharray="3 2"' * link.dashed
        parts.append(
            f'<path d="{path}" fill="none" stroke="{link.colour}" stroke-width="{link.width:.2f}"{dashes}/>'
            f'<polygon points="{head}" fill="{link.colour}"/>'
        )
    parts += [_box(box, left, top, inner) for box, top in zip(boxes, tops, strict=True)]
    if outline.decades is not None:
        parts += _legend(outline.decades, height)
        height += 22
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" font-family="system-ui, Helvetica, Arial, sans-serif">\n'
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _rows(boxes: list[Box]) -> tuple[list[int], dict[int, tuple[int, int, int]]]:
    """Each box's top, and each frame's depth, top and bottom."""
    tops, spans, y = [], {}, MARGIN
    for i, box in enumerate(boxes):
        for level, frame in enumerate(box.frames):
            if frame not in spans:
                spans[frame] = level, y, y
                y += TITLE
        tops.append(y)
        y += BOX
        following = set(boxes[i + 1].frames if i + 1 < len(boxes) else ())
        for frame in reversed(box.frames):
            if frame not in following:
                y += INSET
                spans[frame] = *spans[frame][:2], y
        y += GAP
    return tops, spans


def _lanes(links: list[Link], rows: dict[Box, int]) -> dict[Link, int]:
    """Short links take the inner lanes."""
    taken: list[list[tuple[int, int]]] = []
    lanes = {}
    for link in sorted(links, key=lambda each: abs(rows[each.end] - rows[each.start])):
        top, bottom = sorted((rows[link.start], rows[link.end]))
        for lane in range(MOST_LANES):
            if lane == len(taken):
                taken.append([])
            below = bisect.bisect_left(taken[lane], (bottom, 0))
            if not below or taken[lane][below - 1][1] <= top:
                taken[lane].insert(below, (top, bottom))
                break
        lanes[link] = lane
    return lanes


def _box(box: Box, x: float, y: float, width: float) -> str:
    fill, stroke = (TINT, ACCENT) if box.learns else ("#fff", RULE)
    style = f'fill="{fill}" stroke="{BROKEN if box.failed else stroke}"'
    style += ' stroke-dasharray="3 2"' * (box.kind in ("input", "buffer")) + ' stroke-width="2"' * box.failed
    size = f'width="{width:.1f}" height="{BOX}" rx="{BOX / 2 if box.kind == "op" else 5}" {style}'
    behind = f'<rect x="{x + 3}" y="{y + 3}" {size}/>' * (box.kind == "stack")
    name = f'<tspan font-size="12" font-weight="600" fill="{INK}">{escape(_short(box.name))}</tspan>'
    detail = f'<tspan dx="7">{escape(_short(box.detail))}</tspan>'
    note, colour = ("failed", BROKEN) if box.failed else (_short(box.shape), MUTED)
    return (
        f'{behind}<rect x="{x}" y="{y}" {size}/>'
        f'<text x="{x + 10}" y="{y + 16}" font-size="11" fill="{MUTED}">{name}{detail}</text>'
        + _text(x + width - 10, y + 16, note, colour, ' text-anchor="end"')
    )


def _legend(decades: tuple[int, int], y: float) -> list[str]:
    low, high = (f"1e{power}" if abs(power) > 3 else f"{10.0**power:g}" for power in decades)
    steps = [
        f'<rect x="{108 + 5 * i}" y="{y + 2}" width="5.5" height="6" fill="{colour_at(i / 15)}"/>'
        for i in range(16)
    ]
    ends = [_text(103, y + 9, low, more=' text-anchor="end"'), _text(194, y + 9, high)]
    return [_text(MARGIN, y + 9, "gradient"), *steps, *ends]


def to_dot(outline: Outline) -> str:
    def quoted(*lines: str) -> str:
        # Graphviz reads entities in plain labels too.
        plain = (
            re.sub(r"\s", " ", _NOT_XML.sub("\ufffd", line)).replace("&", "&amp;") for line in lines if line
        )
        return '"' + "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in plain) + '"'

    ids = {box: f"n{i}" for i, box in enumerate(outline.boxes)}
    lines = [
        "digraph nbdl {",
        '  node [shape=box, fontname="Helvetica", fontsize=11];',
        '  edge [fontname="Helvetica", fontsize=9];',
    ]
    frames: tuple[int, ...] = ()
    for box in [*outline.boxes, None]:
        wanted = box.frames if box else ()
        while frames != wanted[: len(frames)]:
            lines.append("  " * len(frames) + "}")
            frames = frames[:-1]
        for frame in wanted[len(frames) :]:
            frames += (frame,)
            label = quoted(outline.title(frame))
            lines.append(
                "  " * len(frames)
                + f'subgraph cluster_{frame} {{ label={label}; labeljust=l; color="{RULE}";'
            )
        if box:
            style = {"op": "rounded,filled", "input": "dashed", "buffer": "dashed"}.get(box.kind, "filled")
            look = f'style="{style}", fillcolor="{TINT if box.learns else "white"}"'
            look += ", shape=box3d" * (box.kind == "stack") + f', color="{BROKEN}"' * box.failed
            label = quoted(f"{box.name} {box.detail}".strip(), "failed" if box.failed else box.shape)
            lines.append("  " * (len(frames) + 1) + f"{ids[box]} [label={label}, {look}];")
    for link in outline.links:
        look = f'color="{link.colour}", penwidth={link.width:.2f}' + ", style=dashed" * link.dashed
        lines.append(f"  {ids[link.start]} -> {ids[link.end]} [label={quoted(link.note)}, {look}];")
    return "\n".join([*lines, "}\n"])
