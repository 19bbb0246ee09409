"""Muon's Newton-Schulz steps in one call. Two of a step's three products are symmetric."""

import numpy as np

from . import pairs
from .jit import BOOL, ROWS, ROWS_OUT, Array, helper, kernel
from .product import PANEL, product_part
from .simd import LANES, load, store

_COLUMNS = max(32, PANEL)  # of a symmetric product, at a time


@helper(BOOL, ROWS, ROWS_OUT)
def _gram(paired: bool, x: Array, out: Array) -> None:
    """out = x x^T. What lies above the blocks on the diagonal is copied from below."""
    columns = 2 * _COLUMNS if paired else _COLUMNS  # fewer would not repay rounding x
    for first in range(0, len(x), columns):
        stop = min(first + columns, len(x))
        product_part(0, 1, paired, x[first:], x[first:stop].T, out[first:, first:stop], out[:0])
        for i in range(stop, len(x)):
            for j in range(first, stop):
                out[j, i] = out[i, j]


@kernel(BOOL, ROWS_OUT, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _five_steps(paired: bool, x: Array, y: Array, gram: Array, factor: Array) -> None:
    """x and y take turns, so the result is in y."""
    for _ in range(5):
        _gram(paired, x, gram)
        _gram(paired, gram, factor)
        for i in range(len(x)):
            for j in range(0, len(x), LANES):
                store(factor, i, j, 2.0315 * load(factor, i, j) - 4.775 * load(gram, i, j))
            factor[i, i] += 3.4445
        product_part(0, 1, paired, factor, x, y, y[:0])
        x, y = y, x


def orthogonalize(x: Array) -> Array:
    tall = x.shape[0] > x.shape[1]
    wide = np.divide(x.T if tall else x, np.linalg.norm(x) + np.float32(1e-7), order="C")
    y = np.empty_like(wide)
    _five_steps(pairs.suits(wide, wide), wide, y, *np.empty((2, len(y), len(y)), np.float32))
    return y.T.copy() if tall else y
