"""Launchers of sums.cu."""

from .device import Array, empty
from .launch import blocks, launch


def add_column_sums(
    dy: Array, dbias: Array, dgain: Array = None, x: Array = None, saved: Array = None
) -> None:
    rows, width = dy.shape
    launch("sums.column_sums", blocks(width, 8), 512, dy, x, saved, dbias, dgain, width, rows)


def total(x: Array, squared: bool = False) -> Array:
    """(1,) the sum of x, or of its squares"""
    parts = empty(max(1, min(blocks(x.size, 8192), 256)))
    launch("sums.partial_sums", len(parts), 512, x, parts, squared, x.size)
    return parts if len(parts) == 1 else total(parts)
