"""Heat maps as SVG. The browser draws the text, so every script shows."""

from collections.abc import Sequence

import numpy as np

from ...backend import Array
from ...charts import figure, svg, text_width
from .page import label

_SHADES = 25


def colour_scale(kind: str = "") -> str:
    return f'<div class="scale {kind}">0<span></span>1</div>'


def _cells(values: Array) -> str:
    """A unit square for each value, with one path for each shade."""
    rows, columns = values.shape
    parts = [f'<rect width="{columns}" height="{rows}" class="ground"/>']
    shades = np.rint(values * _SHADES)
    for shade in np.unique(shades[shades > 0]):
        squares = "".join(f"M{j} {i}h1v1h-1z" for i, j in np.argwhere(shades == shade))
        parts.append(f'<path d="{squares}" opacity="{shade / _SHADES:.2f}"/>')
    return f'<g class="cells">{"".join(parts)}</g>'


def thumbnail(values: Array, side: float = 72) -> str:
    """A heat map without labels."""
    cell = side / max(values.shape)
    scaled = f'<g transform="scale({cell:.4f})">{_cells(values)}</g>'
    return svg(cell * values.shape[1], cell * values.shape[0], 9, [scaled])


def heat_map(caption: str, values: Array, rows: Sequence[str], columns: Sequence[str]) -> str:
    """Values from 0 (white) to 1 (blue). A small map shows a cell's value under the pointer."""
    cell, font = (17, 12) if max(values.shape) <= 40 else (11, 9)
    left = round(text_width(rows, font))
    top = round(max(text_width(columns, font), cell + 2))
    parts = []
    for i, token in enumerate(rows):
        y = top + cell * (i + 0.75)
        parts.append(f'<text x="{left - 4}" y="{y:.0f}" text-anchor="end">{label(token)}</text>')
    for j, token in enumerate(columns):
        if len(token) == 1:
            place = f'x="{left + cell * (j + 0.5):.0f}" y="{top - 5}" text-anchor="middle"'
        else:
            place = f'transform="translate({left + cell * (j + 0.75):.0f} {top - 4}) rotate(-90)"'
        parts.append(f"<text {place}>{label(token)}</text>")
    parts.append(f'<g transform="translate({left} {top}) scale({cell})">{_cells(values)}')
    if values.size <= 1600:
        parts += [
            f'<rect x="{j}" y="{i}" width="1" height="1" opacity="0">'
            f"<title>{values[i, j]:.2f}</title></rect>"
            for i, j in np.argwhere(values >= 0.02)
        ]
    width, height = left + cell * len(columns) + 2, top + cell * len(rows) + 2
    return figure(caption, svg(width, height, font, [*parts, "</g>"]))
