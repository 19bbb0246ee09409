"""Line charts as SVG, and text that stays text in any markup."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from .backend import Array

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]")
COLOURS = ("#1f5fbf", "#d9660b", "#2b8a3e", "#8b3fb0", "#c22a2a", "#0f8b99", "#8a6d1b", "#5d6779")
_DASHES = ("none", "6 3", "2 2")  # for lines past the last colour
_MAX_POINTS = 1000  # of a line; more are averaged


def printable(value: object) -> str:
    return _UNPRINTABLE.sub("\ufffd", str(value))


def text(value: object) -> str:
    """Any value as inert markup."""
    return escape(printable(value))


def text_width(tokens: Sequence[str], font: float) -> float:
    ems = (
        sum(1.05 if unicodedata.east_asian_width(c) in "WF" else 0.66 for c in t) for t in tokens
    )
    return font * max(ems, default=0) + 6


def svg(width: float, height: float, font: float, parts: list[str], shrinks: bool = False) -> str:
    """With `shrinks`, it is scaled down to fit a narrow window."""
    style = "max-width: 100%; height: auto" if shrinks else ""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" style="{style}" '
        f'font-size="{font}" fill="currentColor" role="img">{"".join(parts)}</svg>'
    )


def figure(caption: str, *parts: str) -> str:
    return f"<figure><figcaption>{text(caption)}</figcaption>{''.join(parts)}</figure>"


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


def _drawable(points: Sequence[tuple[float, float]], log: bool) -> Array:
    found = np.array(points, float).reshape(-1, 2)
    found = found[np.isfinite(found[:, 1]) & ((found[:, 1] > 0) | (not log))]
    if len(found) <= _MAX_POINTS:
        return found
    return np.array([run.mean(axis=0) for run in np.array_split(found, _MAX_POINTS)])


def line_chart(
    caption: str,
    x_name: str | Sequence[str],
    lines: Mapping[str, Sequence[tuple[float, float]]],
    log: bool = False,
) -> str:
    """Lines of (x, y) points. `log` applies to a wide range of y.

    `x_name` names the axis or, as a list, the places 0, 1, 2, ... along it. A line keeps its colour
    in every chart that is given the same names, even where others have no points.
    """
    series = {name: _drawable(points, log) for name, points in lines.items()}
    both = np.vstack([np.zeros((0, 2)), *series.values()])
    if not len(both):
        return ""
    (x0, y0), (x1, y1) = both.min(axis=0), both.max(axis=0)
    log = log and y1 > 5 * y0
    ys = _log_ticks(y0, y1) if log else _ticks(y0, y1 if y1 > y0 else y0 + 1)
    xs = _ticks(x0, max(x1, x0 + 1), whole=True)
    width, below = 340, 42.0
    if not isinstance(x_name, str):
        xs = np.array([-0.5, len(x_name) - 0.5])
        width, below = max(width, 15 * len(x_name)), text_width(x_name, 11) + 10
    scale = np.log if log else np.asarray

    def across(x: Array) -> Array:
        return 62 + width * (x - xs[0]) / (xs[-1] - xs[0])

    def up(y: Array) -> Array:
        return 190 - 180 * (scale(y) - scale(ys[0])) / (scale(ys[-1]) - scale(ys[0]))

    parts = []
    for y in ys:
        parts.append(f'<path d="M62 {up(y):.1f}h{width}" stroke="#8884"/>')
        parts.append(f'<text x="56" y="{up(y) + 4:.1f}" text-anchor="end">{y:.4g}</text>')
    if isinstance(x_name, str):
        marks = [(across(x), 207, f"{x:,.0f}") for x in xs] + [(232, 224, x_name)]
        parts += [
            f'<text x="{x:.1f}" y="{y}" text-anchor="middle">{text(words)}</text>'
            for x, y, words in marks
        ]
    else:
        parts += [
            f'<text transform="translate({across(x) + 4:.1f} 197) rotate(-90)" text-anchor="end" '
            f'font-size="11">{text(name)}</text>'
            for x, name in enumerate(x_name)
        ]
    legend = []
    for i, (name, points) in enumerate(series.items()):
        if len(points):
            spots = np.stack([across(points[:, 0]), up(points[:, 1])], 1)
            parts.append(_line(spots, i))
            legend.append(f"<span>{line_sample(i)} {text(name)}</span>")
    key = f'<div class="legend">{" ".join(legend)}</div>' if len(series) > 1 else ""
    chart = svg(width + 90, 190 + below, 12, parts, shrinks=True)
    return figure(f"{caption} (log scale)" if log else caption, chart, key)


def line_sample(number: int) -> str:
    """A short piece of a chart's line with that number, for a legend."""
    return svg(22, 8, 9, [_line(np.array([[0, 4], [22, 4]]), number, dots=False)])


def _line(spots: Array, number: int, dots: bool = True) -> str:
    colour = COLOURS[number % len(COLOURS)]
    dashes = _DASHES[number // len(COLOURS) % len(_DASHES)]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
    style = f'fill="none" stroke="{colour}" stroke-width="1.75" stroke-dasharray="{dashes}"'
    marked = spots if dots and len(spots) <= 40 else []
    circles = (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in marked)
    return f'<polyline points="{path}" {style}/>{"".join(circles)}'
