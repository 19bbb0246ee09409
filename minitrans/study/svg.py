"""Heat maps and line charts as SVG. The browser draws the text, so every script shows."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from ..backend import Array

COLOURS = ("#1f5fbf", "#d9660b", "#2b8a3e", "#8b3fb0")
_VISIBLE = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥"})


def text(value: object) -> str:
    """Any value as inert markup."""
    return escape(re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "\ufffd", str(value)))


def label(token: str) -> str:
    """A token with its white space made visible."""
    return text(token.translate(_VISIBLE))


def _extent(tokens: Sequence[str], font: float) -> float:
    ems = (
        sum(1.05 if unicodedata.east_asian_width(c) in "WF" else 0.66 for c in t) for t in tokens
    )
    return font * max(ems, default=0) + 6


def _figure(caption: str, width: float, height: float, font: float, parts: list[str]) -> str:
    return (
        f"<figure><figcaption>{text(caption)}</figcaption>"
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'font-size="{font}" fill="currentColor" role="img">{"".join(parts)}</svg></figure>'
    )


def heat_map(caption: str, values: Array, rows: Sequence[str], columns: Sequence[str]) -> str:
    """Values from 0 (white) to 1 (blue). A small map shows a cell's value under the pointer."""
    cell, font = (17, 12) if max(values.shape) <= 40 else (11, 9)
    left, top = (
        _extent(rows, font),
        max(_extent(columns, font), cell + 2),
    )
    width, height = cell * len(columns), cell * len(rows)
    parts = [
        f'<rect x="{left}" y="{top}" width="{width}" height="{height}" fill="#fff" stroke="#ccc"/>'
    ]
    for i, token in enumerate(rows):
        y = top + cell * (i + 0.75)
        parts.append(
            f'<text x="{left - 4:.0f}" y="{y:.0f}" text-anchor="end">{label(token)}</text>'
        )
    for j, token in enumerate(columns):
        if len(token) == 1:
            place = f'x="{left + cell * (j + 0.5):.0f}" y="{top - 5:.0f}" text-anchor="middle"'
        else:
            place = (
                f'transform="translate({left + cell * (j + 0.75):.0f} {top - 4:.0f}) rotate(-90)"'
            )
        parts.append(f"<text {place}>{label(token)}</text>")
    parts.append(f'<g fill="{COLOURS[0]}" transform="translate({left} {top}) scale({cell})">')
    for i, j in zip(*np.nonzero(values >= 0.02), strict=True):
        tip = f"<title>{values[i, j]:.2f}</title>" if values.size <= 1600 else ""
        parts.append(
            f'<rect x="{j}" y="{i}" width="1" height="1" opacity="{values[i, j]:.2f}">{tip}</rect>'
        )
    return _figure(caption, left + width + 2, top + height + 2, font, [*parts, "</g>"])


def _ticks(low: float, high: float, whole: bool = False) -> Array:
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * m for m in (1, 2, 5, 10) if power * m >= rough), whole)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def _log_ticks(low: float, high: float) -> Array:
    powers = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = np.outer(powers, [1, 2, 5] if len(powers) < 5 else [1]).ravel()
    return ticks[
        max(np.searchsorted(ticks, low, "right") - 1, 0) : np.searchsorted(ticks, high) + 1
    ]


def line_chart(
    caption: str, x_name: str, lines: Mapping[str, Sequence[tuple[float, float]]], log: bool = False
) -> str:
    """Lines of (x, y) points, with whole numbers for x. `log` applies to a wide range of y."""
    series = {name: np.array(points, float).reshape(-1, 2) for name, points in lines.items()}
    series = {
        name: p[np.isfinite(p[:, 1]) & ((p[:, 1] > 0) | (not log))] for name, p in series.items()
    }
    series = {name: points for name, points in series.items() if len(points)}
    if not series:
        return ""
    both = np.vstack(list(series.values()))
    (x0, y0), (x1, y1) = both.min(axis=0), both.max(axis=0)
    xs, ys = _ticks(x0, max(x1, x0 + 1), whole=True), _ticks(y0, y1 if y1 > y0 else y0 + 1)

    if log := log and y1 > 5 * y0:
        ys = _log_ticks(y0, y1)
    scale = np.log if log else np.asarray

    def across(x: Array) -> Array:
        return 62 + 340 * (x - xs[0]) / (xs[-1] - xs[0])

    def up(y: Array) -> Array:
        return 210 - 180 * (scale(y) - scale(ys[0])) / (scale(ys[-1]) - scale(ys[0]))

    parts = [f'<text x="232" y="244" text-anchor="middle">{text(x_name)}</text>']
    for y in ys:
        parts.append(f'<path d="M62 {up(y):.1f}H402" stroke="#8884"/>')
        parts.append(f'<text x="56" y="{up(y) + 4:.1f}" text-anchor="end">{y:.4g}</text>')
    parts += [f'<text x="{across(x):.1f}" y="227" text-anchor="middle">{x:,.0f}</text>' for x in xs]
    for i, (name, points) in enumerate(series.items()):
        colour, spots = (
            COLOURS[i % len(COLOURS)],
            np.stack([across(points[:, 0]), up(points[:, 1])], 1),
        )
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
        parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
        )
        parts += [
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'
            for x, y in spots[: 40 * (len(spots) <= 40)]
        ]
        parts.append(f'<text x="{62 + 110 * i}" y="14" fill="{colour}">● {text(name)}</text>')
    return _figure(caption, 430, 252, 12, parts)
