"""A transducer's forward algorithm, a cell at a time, and the sum of its probabilities by row."""

import math
from typing import Any

import numpy as np
from numba import types

from .jit import INDEX, ROW, ROW_OUT, ROWS, ROWS_OUT, Array, helper, kernel
from .simd import LANES, exp, load, maximum, store

_NEVER = -1e30  # log 0
_LINE = types.float64[::1]  # a number for each place of one source


@helper()
def _log_add(a: float, b: float) -> tuple[float, float, float]:
    """log(e^a + e^b), and the two terms' shares. Only the large part needs float64."""
    gap = abs(a - b)
    small = 0.0 if gap > 60 else math.exp(np.float32(-gap))
    large = 1 / (1 + small)
    rest = math.log(np.float32(1 + small))
    return (a + rest, large, small * large) if a > b else (b + rest, small * large, large)


@helper()
def _posterior(a: Array, emitted: Array) -> None:
    """log a becomes the next log b."""
    top, top_a, total = -np.inf, -np.inf, 0.0
    for j in range(len(a)):
        top, top_a = max(top, a[j] + emitted[j]), max(top_a, a[j])
    possible = top > _NEVER / 2
    for j in range(len(a)):
        a[j] = a[j] + emitted[j] - top if possible else a[j] - top_a
        total += math.exp(np.float32(a[j]))
    total = math.log(total)
    for j in range(len(a)):
        a[j] -= total


@kernel(ROWS, ROW, ROWS, INDEX, INDEX, ROW_OUT, ROWS_OUT, _LINE)
def _forward(
    moves: Array, emitted: Array, before: Array, tokens: Array, cells: Array,
    a: Array, shares: Array, b: Array,
) -> None:  # fmt: skip
    for i in range(len(tokens) - 1):
        for t in range(tokens[i], tokens[i + 1]):
            first, size, r = cells[t], cells[t + 1] - cells[t], _NEVER
            if t > tokens[i]:
                _posterior(b[:size], emitted[first - size : first])
            else:
                r = _NEVER if len(before) else 0.0
                for j in range(size):
                    b[j] = before[i, j] if len(before) else _NEVER
            for j in range(size):
                c = first + j
                shares[c, 4] = 0.0 if b[j] < -60 else math.exp(np.float32(b[j]))
                here, shares[c, 2], shares[c, 1] = _log_add(b[j] + moves[c, 2], r + moves[c, 1])
                r, shares[c, 0], shares[c, 3] = _log_add(b[j] + moves[c, 0], r + moves[c, 3])
                a[c] = b[j] = here


@kernel(ROW, ROWS, INDEX, INDEX, ROWS_OUT, ROW_OUT)
def _backward(
    da: Array, shares: Array, tokens: Array, cells: Array, dmoves: Array, demitted: Array
) -> None:
    for i in range(len(tokens) - 1):
        for t in range(tokens[i + 1] - 1, tokens[i] - 1, -1):
            first, stop, dr, total = cells[t], cells[t + 1], 0.0, 0.0
            for c in range(stop - 1, first - 1, -1):
                dhere = da[c] + demitted[c]
                dmoves[c, 0], dmoves[c, 3] = dr * shares[c, 0], dr * shares[c, 3]
                dmoves[c, 1], dmoves[c, 2] = dhere * shares[c, 1], dhere * shares[c, 2]
                dr = dmoves[c, 1] + dmoves[c, 3]
                total += dmoves[c, 0] + dmoves[c, 2]
            for c in range(first, stop if t > tokens[i] else first):
                demitted[c - (stop - first)] = dmoves[c, 0] + dmoves[c, 2] - shares[c, 4] * total


def alignments(
    moves: Array, emitted: Array, before: Array | None, tokens: Any, cells: Any
) -> tuple[Array, Array]:
    a, shares = np.empty_like(emitted), np.empty((len(moves), 5), np.float32)
    before, b = moves[:0] if before is None else before, np.empty(cells.longest)
    _forward(moves, emitted, before, tokens.offsets, cells.offsets, a, shares, b)
    return a, shares


def alignments_backward(da: Array, shares: Array, tokens: Any, cells: Any) -> tuple[Array, Array]:
    dmoves, demitted = np.empty((len(da), 4), np.float32), np.zeros_like(da)
    _backward(da, shares, tokens.offsets, cells.offsets, dmoves, demitted)
    return dmoves, demitted


@kernel(ROWS, INDEX, ROWS_OUT, ROWS_OUT)
def _tops_and_totals(x: Array, index: Array, top: Array, totals: Array) -> None:
    for i in range(len(x)):
        for j in range(0, x.shape[1], LANES):
            store(top, index[i], j, maximum(load(top, index[i], j), load(x, i, j)))
    for i in range(len(x)):
        for j in range(0, x.shape[1], LANES):
            power = exp(load(x, i, j) - load(top, index[i], j))
            store(totals, index[i], j, load(totals, index[i], j) + power)


@kernel(ROWS, ROWS, ROWS, INDEX, ROWS_OUT)
def _by_shares(dy: Array, y: Array, x: Array, index: Array, dx: Array) -> None:
    for i in range(len(x)):
        for j in range(0, x.shape[1], LANES):
            store(dx, i, j, load(dy, index[i], j) * exp(load(x, i, j) - load(y, index[i], j)))


def scatter_log_sum_exp(x: Array, index: Array, rows: int, empty: float) -> Array:
    top = np.full((rows, x.shape[1]), _NEVER, np.float32)
    totals = np.zeros_like(top)
    _tops_and_totals(x, np.ascontiguousarray(index, np.int64), top, totals)
    y = top + np.log(np.maximum(totals, 1))
    return np.where(y < _NEVER / 2, np.float32(empty), y)


def scatter_log_sum_exp_backward(dy: Array, y: Array, x: Array, index: Array) -> Array:
    dx = np.empty_like(x)
    _by_shares(dy, y, x, np.ascontiguousarray(index, np.int64), dx)
    return dx
