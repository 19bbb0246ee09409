"""Attention for a single query, as in decoding: the keys take the lanes."""

import numpy as np
from numba import types

from .dots import dots
from .jit import INT, ROWS, ROWS_OUT, Array, helper
from .simd import LANES, exp, lane_max, lane_sum, load, maximum, prefetch, splat, store
from .views import matrix

BLOCK = 64  # values that stay in the nearest cache while each head mixes them
FAR = 24  # keys between a prefetch and its use


@helper()
def _row(rows: Array, i: int) -> int:
    return i if rows is None else rows[0, i]


@helper()
def _scores(q: Array, k: Array, rows: Array, width: int, first: int, p: Array) -> None:
    """p[h] = head `first` + h of q against each key."""
    group, count = q.shape[1] // k.shape[1], p.shape[1]
    left, right = first // group * width, ((first + len(p) - 1) // group + 1) * width
    for i in range(0, count, LANES):  # all heads of a few keys, so that each is fetched once
        for later in range(i + FAR, min(i + FAR + LANES, count)):
            for j in range(left, right, 16):
                prefetch(k, _row(rows, later), j)
        for h in range(len(p)):
            own, theirs = (first + h) * width, (first + h) // group * width
            store(p, h, i, dots(q[:, own : own + width], k[:, theirs : theirs + width], rows, i))


@helper()
def _softmax(p: Array, scale: float) -> None:
    for h in range(len(p)):
        top, total = splat(-np.inf), splat(0.0)
        for i in range(0, p.shape[1], LANES):
            top = maximum(top, load(p, h, i, -np.inf))
        largest = lane_max(top)
        for i in range(0, p.shape[1], LANES):
            weight = exp((load(p, h, i, -np.inf) - largest) * scale)
            store(p, h, i, weight)
            total += weight
        share = np.float32(1) / lane_sum(total)
        for i in range(0, p.shape[1], LANES):
            store(p, h, i, load(p, h, i) * share)


@helper()
def _mix(p: Array, v: Array, rows: Array, width: int, first: int, y: Array) -> None:
    """Head `first` + h of y = p[h] v. Two heads and two registers of each make four sums."""
    group, count = y.shape[1] // v.shape[1], p.shape[1]
    for top in range(0, max(count, 1), BLOCK):
        for g in range(0, len(p), 2):
            h = min(g + 1, len(p) - 1)
            vg, vh = (first + g) // group * width, (first + h) // group * width
            for j in range(0, width, 2 * LANES):
                k = j + LANES if j + LANES < width else j
                gj = gk = hj = hk = splat(0.0)
                for i in range(top, min(top + BLOCK, count)):
                    row, ahead = _row(rows, i), _row(rows, min(i + BLOCK, count - 1))
                    prefetch(v, ahead, vg + j)
                    prefetch(v, ahead, vh + j)
                    gj += load(v, row, vg + j) * p[g, i]
                    gk += load(v, row, vg + k) * p[g, i]
                    hj += load(v, row, vh + j) * p[h, i]
                    hk += load(v, row, vh + k) * p[h, i]
                yg = y[:, (first + g) * width : (first + g + 1) * width]
                yh = y[:, (first + h) * width : (first + h + 1) * width]
                if top:
                    gj, gk = gj + load(yg, 0, j), gk + load(yg, 0, k)
                    hj, hk = hj + load(yh, 0, j), hk + load(yh, 0, k)
                store(yg, 0, j, gj)
                store(yg, 0, k, gk)
                store(yh, 0, j, hj)
                store(yh, 0, k, hk)


@helper(ROWS, ROWS, ROWS, types.int64[:, :], INT, INT, INT, ROWS_OUT, ROWS_OUT)
def one_query(
    q: Array, k: Array, v: Array, rows: Array, heads: int, first: int, stop: int,
    y: Array, scratch: Array,
) -> None:  # fmt: skip
    """Heads `first` to `stop`, over those `rows` of k and v, or over all if there are none.

    If k is narrower than q, a group of neighbouring heads shares each of its own.
    """
    width = q.shape[1] // heads
    p = matrix(scratch, 0, stop - first, rows.shape[1] if len(rows) else len(k))
    if len(rows):
        _scores(q, k, rows, width, first, p)
        _softmax(p, np.float32(1 / np.sqrt(width)))
        _mix(p, v, rows, width, first, y)
    else:
        _scores(q, k, None, width, first, p)
        _softmax(p, np.float32(1 / np.sqrt(width)))
        _mix(p, v, None, width, first, y)
