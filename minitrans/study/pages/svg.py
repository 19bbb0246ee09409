"""Heat maps as SVG. The browser draws the text, so every script shows."""

from collections.abc import Sequence

import numpy as np

from ...backend import Array
from ...charts import figure, svg, text, text_width
from .page import label

_CELL, _FONT = 21, 15  # pixels


def colour_scale(kind: str = "") -> str:
    return f'<div class="scale {kind}">0<span></span>1</div>'


def _cells(values: Array) -> str:
    """A unit square for each value. Those of a shade are one path, with the value as a tooltip."""
    rows, columns = values.shape
    parts = [f'<rect width="{columns}" height="{rows}" class="ground"><title>0.00</title></rect>']
    rounded = values.round(2)
    for value in np.unique(rounded[rounded > 0]):
        squares = "".join(f"M{j} {i}h1v1h-1z" for i, j in np.argwhere(rounded == value))
        parts.append(f'<path d="{squares}" opacity="{value:.2f}"><title>{value:.2f}</title></path>')
    return f'<g class="cells">{"".join(parts)}</g>'


def thumbnail(values: Array, side: float = 72) -> str:
    """A heat map without labels."""
    cell = side / max(values.shape)
    scaled = f'<g transform="scale({cell:.4f})">{_cells(values)}</g>'
    return svg(cell * values.shape[1], cell * values.shape[0], 9, [scaled])


def heat_map(
    caption: str, values: Array, rows: Sequence[str], columns: Sequence[str], axes: tuple[str, str]
) -> str:
    """Values from 0 (white) to 1 (blue). `axes` says what the rows and the columns are."""
    left = round(text_width(rows, _FONT)) + 2 * _FONT
    top = round(max(text_width(columns, _FONT), _CELL)) + 2 * _FONT
    width = left + max(_CELL * len(columns), text_width(axes[1:], _FONT)) + 2
    height = top + max(_CELL * len(rows), text_width(axes[:1], _FONT)) + 2
    parts = [
        f'<text class="axis vertical" x="{_FONT / 2}" y="{top}">{text(axes[0])}</text>',
        f'<text class="axis" x="{left}" y="{_FONT}">{text(axes[1])}</text>',
    ]
    for i, token in enumerate(rows):
        y = top + _CELL * (i + 0.75)
        parts.append(f'<text x="{left - 4}" y="{y:.0f}" text-anchor="end">{label(token)}</text>')
    for j, token in enumerate(columns):
        x = left + _CELL * (j + 0.5)
        if len(token) == 1:
            place = f'x="{x:.0f}" y="{top - 7}" text-anchor="middle"'
        else:  # downwards, which leaves Chinese characters upright
            place = f'x="{x:.0f}" y="{top - 4}" text-anchor="end" class="vertical"'
        parts.append(f"<text {place}>{label(token)}</text>")
    parts.append(f'<g transform="translate({left} {top}) scale({_CELL})">{_cells(values)}</g>')
    return figure(caption, svg(width, height, _FONT, parts))
