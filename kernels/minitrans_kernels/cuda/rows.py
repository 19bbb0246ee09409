"""Launchers of rows.cu."""

from typing import Any

import numpy as np

from .device import Array, empty, queue
from .launch import blocks, launch


def gather_rows(x: Array, index: Any) -> Array:
    y = empty(len(index), x.shape[1])
    rows = queue().upload(index, np.int32)
    launch("rows.gather_rows", blocks(y.size, 256), 256, x, rows, y, x.shape[1], y.size)
    return y


def gather_rows_backward(dy: Array, index: Any, dx: Array) -> None:
    count, width = dy.shape
    # The id is a key's high half and the token its low half, which sorts faster than an argsort.
    keys = np.sort(index.astype(np.int64) << 32 | np.arange(count))
    pairs = queue().upload(keys.view(np.int32), np.int32)
    grid = count, blocks(width, 128)
    queue().aside(dx, lambda: launch("rows.collect_rows", grid, 256, dy, pairs, dx, width, count))
