"""Sinusoidal and rotary positions."""

from functools import cache
from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from .contract import op, require
from .rows import gather_rows

BASE = 10_000.0  # the slowest pair of features turns about once in 2 pi BASE positions


@cache  # a captured step reads a table for as long as it is replayed
def _table(xp: Any, dtype: Any, rows: int, width: int, base: float) -> Array:
    feature = np.arange(width)
    angles = np.arange(rows)[:, None] * base ** (-2 * (feature // 2) / width)
    return xp.asarray(np.where(feature % 2, np.cos(angles), np.sin(angles)).astype(dtype))


@op(like="...")
def sinusoids(positions: Ids, width: int, like: Array, base: float = BASE) -> Array:
    """PE[p, 2i] = sin(p / base^(2i / width)), and PE[p, 2i + 1] is the cosine."""
    rows, last = 256, positions.max(initial=0)
    while rows <= last:  # sizes are rounded up, so that few tables are ever made
        rows *= 2
    return gather_rows(_table(array_module(like), like.dtype, rows, width, float(base)), positions)


def rotary_angles(
    positions: Ids, head_width: int, like: Array, base: float = BASE
) -> tuple[Array, Array]:
    """The cosines and the sines of the same angles, each (tokens, head_width / 2)."""
    both = sinusoids(positions, head_width, like, base)
    return both[:, 1::2].copy(), both[:, 0::2].copy()


def _check_heads(x: Array, cos: Array, sin: Array) -> None:
    fits = cos.shape[1] and x.shape[1] % (2 * cos.shape[1]) == 0
    require(fits, "rotate: the width must be a multiple of twice the number of angles")


@op(_check_heads, x="n d", cos="n h", sin="n h")
def rotate(x: Array, cos: Array, sin: Array) -> Array:
    """(a, b) -> (a cos - b sin, a sin + b cos), with a and b the two halves of each head"""
    half = cos.shape[1]
    heads = x.reshape(len(x), x.shape[1] // (2 * half), 2 * half)
    a, b = heads[..., :half], heads[..., half:]  # (tokens, heads, half)
    cos, sin = cos[:, None], sin[:, None]  # the same for every head
    turned = array_module(x).concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)
    return turned.reshape(x.shape)


@op(_check_heads, dy="n d", cos="n h", sin="n h")
def rotate_backward(dy: Array, cos: Array, sin: Array) -> Array:
    """The transpose of a rotation turns by the opposite angle."""
    return rotate(dy, cos, -sin)
