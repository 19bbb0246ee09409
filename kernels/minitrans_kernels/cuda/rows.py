"""Launchers of rows.cu."""

from typing import Any

import numpy as np

from .device import Array, empty, one_call, queue
from .launch import blocks, launch


def gather_rows(x: Array, index: Any) -> Array:
    y = empty(len(index), x.shape[1])
    rows = queue().upload(index, np.int32)
    launch("rows.gather_rows", blocks(y.size, 256), 256, x, rows, y, x.shape[1], y.size)
    return y


@one_call
def _sorted_pairs(index: Any) -> Any:
    """The id is a key's high half and the token its low half, which is faster than an argsort."""
    keys = np.left_shift(index, 32, dtype=np.int64)
    keys |= np.arange(len(index))
    keys.sort()
    return keys.view(np.int32)


def gather_rows_backward(dy: Array, index: Any, dx: Array) -> None:
    count, width = dy.shape
    pairs = queue().upload(_sorted_pairs(index), np.int32)
    grid = count, blocks(width, 128)
    queue().aside(lambda: launch("rows.collect_rows", grid, 256, dy, pairs, dx, width, count), dx)
