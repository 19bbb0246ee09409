"""Muon's Newton-Schulz steps in one call. Two of a step's three products are symmetric."""

import numpy as np

from .jit import ROWS, ROWS_OUT, Array, helper, kernel
from .product import PANEL, product
from .simd import LANES, load, store

_COLUMNS = max(32, PANEL)  # of a symmetric product, at a time


@helper(ROWS, ROWS_OUT)
def _gram(x: Array, out: Array) -> None:
    """out = x x^T. What lies above the blocks on the diagonal is copied from below."""
    for first in range(0, len(x), _COLUMNS):
        stop = min(first + _COLUMNS, len(x))
        product(x[first:], x[first:stop].T, out[first:, first:stop], out[:0])
        for i in range(stop, len(x)):
            for j in range(first, stop):
                out[j, i] = out[i, j]


@kernel(ROWS_OUT, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _five_steps(x: Array, y: Array, gram: Array, factor: Array) -> None:
    """x and y take turns, so the result is in y."""
    for _ in range(5):
        _gram(x, gram)
        _gram(gram, factor)
        for i in range(len(x)):
            for j in range(0, len(x), LANES):
                store(factor, i, j, 2.0315 * load(factor, i, j) - 4.775 * load(gram, i, j))
            factor[i, i] += 3.4445
        product(factor, x, y, y[:0])
        x, y = y, x


def orthogonalize(x: Array) -> Array:
    tall = x.shape[0] > x.shape[1]
    wide = np.divide(x.T if tall else x, np.linalg.norm(x) + np.float32(1e-7), order="C")
    y = np.empty_like(wide)
    _five_steps(wide, y, *np.empty((2, len(y), len(y)), np.float32))
    return y.T.copy() if tall else y
