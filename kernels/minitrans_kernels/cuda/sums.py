"""Launchers of sums.cu."""

from .device import Array, cupy, empty
from .launch import blocks, launch

_ROWS = 1024  # that a block sums, if there are many


def add_column_sums(
    dy: Array, dbias: Array, dgain: Array = None, x: Array = None, saved: Array = None
) -> None:
    rows, width = dy.shape
    if rows < 4 * _ROWS:
        launch(
            "sums.column_sums", blocks(width, 8), 512, dy, x, saved, dbias, dgain, width, rows, rows
        )
        return
    runs = blocks(rows, _ROWS)  # in one stage, too few blocks would wait for too much memory
    parts = [None if d is None else cupy().zeros((runs, width), "f") for d in (dbias, dgain)]
    grid = blocks(width, 8), runs
    launch("sums.column_sums", grid, 512, dy, x, saved, *parts, width, rows, _ROWS)
    for part, target in zip(parts, (dbias, dgain), strict=True):
        if part is not None:
            add_column_sums(part, target)


def total(x: Array, squared: bool = False) -> Array:
    """(1,) the sum of x, or of its squares"""
    parts = empty(max(1, min(blocks(x.size, 8192), 256)))
    launch("sums.partial_sums", len(parts), 512, x, parts, squared, x.size)
    return parts if len(parts) == 1 else total(parts)
