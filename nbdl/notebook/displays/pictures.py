"""Small pictures of an array, on a clear ground so that they suit any theme."""

from __future__ import annotations

import base64
import io
import math

import numpy as np
from PIL import Image

from nbdl.notebook.displays.markup import BLUE, MAGENTA, MUTED, ORANGE, Markup, rgb, tag

WIDTH, HEIGHT = 320, 128
BARS_WIDTH, BARS_HEIGHT = 160, 48
MOST_SLICES = 8
_GAP = 4
_LARGEST_CELL = 16


def of_values(values: np.ndarray, low: float, high: float) -> Markup:
    """A vector as bars, a matrix as a heat map, and more dimensions as the first few matrices or images."""
    values = values.squeeze()
    if values.ndim == 1:
        return _figure(_vector(values, low, high), "values in order")
    coloured = values.ndim > 2 and values.shape[-3] == 3 and min(values.shape[-2:]) >= 7
    outer = values.shape[: -3 if coloured else -2]
    count = min(math.prod(outer), MOST_SLICES)
    room = WIDTH if count == 1 else (2 * WIDTH - _GAP * count) // count
    height = HEIGHT if count == 1 else HEIGHT // 2
    parts = (values[np.unravel_index(i, outer)] if outer else values for i in range(count))
    smalls = [_shrink(_shrink(part, -2, height), -1, room) for part in parts]
    # Averaging brings values nearer to zero, so the scale is that of what is shown. All tiles share it.
    largest = max(np.abs(small[np.isfinite(small)]).max(initial=0.0) for small in smalls)
    tiles = []
    for small in smalls:
        tile = _image(small, low, high) if coloured else _heat(small, largest)
        zoom = max(1, min(height // tile.shape[0], room // tile.shape[1], _LARGEST_CELL))
        # A long, thin matrix is stretched, or it would be a line.
        tile = tile.repeat(max(zoom, 24 // tile.shape[0]), 0).repeat(max(zoom, 24 // tile.shape[1]), 1)
        tiles += [tile, np.zeros((len(tile), _GAP, 4), np.uint8)]
    file = io.BytesIO()
    Image.fromarray(np.concatenate(tiles[:-1], 1)).save(file, "PNG")
    noun = "images" if coloured else "matrices"
    which = "" if not outer else f"{count} {noun}" if count == math.prod(outer) else f"first {count} {noun}"
    if coloured:
        return _figure(
            _img("png", file.getvalue(), "the tensor as colour images"), which or "as an RGB image"
        )
    signs = [(ORANGE, "true" if values.dtype == bool else "positive")] * (high > 0) + [(BLUE, "negative")] * (
        low < 0
    )
    key = [
        part for colour, name in signs for part in (tag("span", f"color: {rgb(colour)}", "■"), f" {name} ")
    ]
    return _figure(
        _img("png", file.getvalue(), "heat map of the tensor"), *key, f"· {which}" if which else ""
    )


def of_histogram(counts: np.ndarray, low: float, high: float) -> Markup:
    step = BARS_WIDTH / len(counts)
    bars = []
    for i in np.flatnonzero(counts):
        height, share = max(1.0, BARS_HEIGHT * counts[i] / counts.max()), (i + 0.5) / len(counts)
        colour = BLUE if low * (1 - share) + high * share < 0 else ORANGE
        bars.append((colour, i * step, BARS_HEIGHT - height, step - 1, height))
    return _figure(_svg(BARS_WIDTH, bars, "histogram of the tensor"), "histogram, min to max")


def _vector(values: np.ndarray, low: float, high: float) -> Markup:
    values = _shrink(values, 0, WIDTH // 2)
    step = min(_LARGEST_CELL, WIDTH // len(values))
    unit = max(-low, high, 0.0) or 1.0
    top, bottom = max(high, 0.0) / unit, min(low, 0.0) / unit
    scale = (BARS_HEIGHT - 1) / (top - bottom or 1)
    bars = []
    for i, value in enumerate((values / unit).tolist()):
        if math.isfinite(value):
            y, height = (top - max(value, 0)) * scale, max(1.0, abs(value) * scale)
            bars.append((BLUE if value < 0 else ORANGE, i * step, y, step - (step > 2), height))
        else:
            bars.append((MAGENTA, i * step, 0, step - (step > 2), BARS_HEIGHT))
    return _svg(step * len(values), bars, "the tensor's values as bars")


def _shrink(values: np.ndarray, axis: int, most: int) -> np.ndarray:
    """Means of neighbours along `axis`, so that a single NaN still shows."""
    if values.shape[axis] <= most:
        return values.astype(np.float64)
    parts = np.array_split(values, math.ceil(values.shape[axis] / math.ceil(values.shape[axis] / most)), axis)
    return np.stack([part.mean(axis, dtype=np.float64) for part in parts], axis)


def _heat(matrix: np.ndarray, largest: float) -> np.ndarray:
    strength = np.abs(np.nan_to_num(matrix / (largest or 1)))
    pixels = np.empty((*matrix.shape, 4), np.uint8)
    pixels[..., :3] = np.where(matrix[..., None] < 0, BLUE, ORANGE)
    pixels[..., 3] = 24 + 231 * strength.clip(0, 1) ** 0.75
    pixels[matrix == 0] = (128, 128, 128, 30)
    pixels[~np.isfinite(matrix)] = (*MAGENTA, 255)
    return pixels


def _image(channels: np.ndarray, low: float, high: float) -> np.ndarray:
    low, high = (0.0, 1.0) if low >= 0 and high <= 1 else (low, high)
    pixels = np.full((*channels.shape[1:], 4), 255, np.uint8)
    pixels[..., :3] = 255 * np.nan_to_num((channels - low) / (high - low or 1)).clip(0, 1).transpose(1, 2, 0)
    pixels[~np.isfinite(channels).all(0)] = (*MAGENTA, 255)
    return pixels


def _svg(width: int, bars: list, description: str) -> Markup:
    paths: dict[str, str] = {}
    for colour, x, y, across, down in bars:
        paths[rgb(colour)] = paths.get(rgb(colour), "") + f"M{x:g} {y:.1f}h{across:g}v{down:.1f}h{-across:g}z"
    inside = "".join(f'<path fill="{fill}" d="{path}"/>' for fill, path in paths.items())
    text = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{BARS_HEIGHT}">{inside}</svg>'
    return _img("svg+xml", text.encode(), description)


def _img(kind: str, content: bytes, description: str) -> Markup:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return tag("img", "display: block; margin: 0; max-width: 100%", src=source, alt=description)


def _figure(picture: Markup, *caption: str) -> Markup:
    style = "display: inline-block; vertical-align: bottom; margin: 6px 20px 4px 0"
    return tag("div", style, picture, tag("div", f"{MUTED}; font-size: 11px", *caption))
