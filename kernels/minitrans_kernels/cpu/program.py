"""Runs a list of forward steps in one call, because a token's arithmetic takes less time than
calling its ops from Python one by one. The steps are the other kernels."""

from enum import IntEnum
from typing import Any

import numba
import numpy as np
from numba import types

from .attention import attend, attend_one
from .elementwise import GELU, RELU, SIGMOID, TANH, activate, turn
from .jit import INDEX, INDEX_OUT, INT, ROW, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, kernel
from .linear import against_rows
from .norm import normalise
from .product import PANEL, product
from .simd import LANES, load, splat, store
from .views import matrix

ACTIVATIONS = {"relu": RELU, "gelu": GELU, "tanh": TANH, "sigmoid": SIGMOID}


class Do(IntEnum):
    EMBED = 0  # y = number weight[id]
    NORM = 1  # y = norm(x), with an epsilon of `number`; RMSNorm if there is no bias
    LINEAR = 2  # y = x weight + bias
    ACTIVATE = 3  # y = the activation number `size`
    ADD = 4  # y = x + a
    MULTIPLY = 5  # y = x a
    ROTATE = 6  # y = x, turned by the cosines a and the sines b
    KEEP = 7  # x joins kept[slot]
    LOGITS = 8  # logits = x weight^T, for each sequence's last token
    ATTEND = 9  # x reads the keys a and values b, and earlier ones in kept[slot] and the next
    ATTEND_SOURCE = 10  # x reads source[slot] and the next
    POSITIONS = 11  # y = weight[position]
    SINUSOIDS = 12  # y = sinusoids[position, first::size]
    TAPS = 13  # y = x at position + first, and then every `size`; earlier ones are in kept[slot]
    STACK = 14  # y = [x, source[slot] at this position]


# x, a, b and y are (column, width) in the work space. weight and bias are places in the weights.
STEP = np.dtype(
    [(name, np.int64, 2) for name in "xaby"]
    + [(name, np.int64) for name in ("do", "weight", "bias", "slot", "size", "first", "causal")]
    + [("number", np.float32)],
    align=True,
)
_STEPS, _LAYERS = numba.from_dtype(STEP)[::1], types.float32[:, :, ::1]


@helper()
def _part(columns: int, part: int, parts: int) -> slice:
    size = -(-columns // (parts * PANEL)) * PANEL
    return slice(part * size, (part + 1) * size)


@helper(VIEW, INT, VIEW_OUT, INT)
def _copy(x: Array, i: int, y: Array, t: int) -> None:
    """y[t] = x[i], or zeros if x has no such row."""
    for j in range(0, y.shape[1], LANES):
        store(y, t, j, load(x, i, j) if 0 <= i < len(x) else splat(0.0))


@helper()
def _by_position(
    step: Any, weights: Array, sinusoids: Array, x: Array, position: int,
    kept: Array, past: Array, remembered: int, columns: Array, y: Array, scratch: Array,
) -> None:  # fmt: skip
    """The steps that treat each token of a sequence by its place."""
    do, inputs = step.do, x.shape[1]
    for t in range(len(y)):
        if do == Do.ATTEND:
            k, v, rows = kept[step.slot], kept[step.slot + 1], past[:, : remembered + t + 1]
            attend_one(x[t : t + 1], k, v, rows, step.size, y[t : t + 1], scratch)
        elif do == Do.POSITIONS:
            _copy(matrix(weights, step.weight, step.size, y.shape[1]), position + t, y, t)
        elif do == Do.SINUSOIDS:
            for j in range(y.shape[1]):
                y[t, j] = sinusoids[position + t, step.first + j * step.size]
        elif do == Do.STACK:
            _copy(x, t, y[:, :inputs], t)
            _copy(columns[step.slot], position + t, y[:, inputs:], t)
        else:
            for tap in range(y.shape[1] // inputs):
                at, into = t + step.first + tap * step.size, y[:, tap * inputs : (tap + 1) * inputs]
                if -remembered <= at < 0:
                    _copy(kept[step.slot], past[0, remembered + at], into, t)
                else:
                    _copy(x, at, into, t)


@kernel(
    _STEPS, INT, INT,
    ROW, ROWS, INDEX, INDEX, INT,
    _LAYERS, INT, INDEX_OUT, INT,
    _LAYERS, INDEX_OUT, types.float32[::1], ROWS_OUT, ROWS_OUT,
)  # fmt: skip
def run(
    steps: Array, part: int, parts: int,
    weights: Array, sinusoids: Array, ids: Array, offsets: Array, position: int,
    kept: Array, used: int, history: Array, remembered: int,
    source: Array, spans: Array, work: Array, scratch: Array, logits: Array,
) -> bool:  # fmt: skip
    """Feed `ids`, whose sequences all start at `position`. False if an id is out of range.

    `kept` is (slots, capacity, width) with `used` rows filled. history[s, :remembered] are the
    rows of sequence s's latest positions, and spans[s] is (start, stop) of its `source` rows.
    A matrix product fills only one `part` of its columns, so that threads can share it.
    """
    n, sequences = len(ids), len(offsets) - 1
    for s in range(len(history)):
        for t in range(offsets[s], offsets[s + 1]):
            history[s, remembered + t - offsets[s]] = used + t
    for step in steps:
        x = matrix(work, step.x[0] * n, n, step.x[1])
        a = matrix(work, step.a[0] * n, n, step.a[1])
        b = matrix(work, step.b[0] * n, n, step.b[1])
        y = matrix(work, step.y[0] * n, n, step.y[1])
        do, width = step.do, y.shape[1]
        bias = matrix(weights, max(step.bias, 0), int(step.bias >= 0), width)
        if do == Do.LINEAR:
            weight, some = (
                matrix(weights, step.weight, x.shape[1], width),
                _part(width, part, parts),
            )
            product(x, weight[:, some], y[:, some], bias[:, some])
        elif do == Do.NORM:
            normalise(x, matrix(weights, step.weight, 1, width), bias, step.number, y, scratch)
        elif do == Do.ACTIVATE:
            activate(step.size, matrix(x, 0, 1, x.size), matrix(y, 0, 1, y.size))
        elif do == Do.ROTATE:
            turn(x, a, b, np.float32(1), y)
        elif do == Do.LOGITS:
            count, some = n // sequences, _part(step.size, part, parts)
            table = matrix(weights, step.weight, step.size, x.shape[1])
            against_rows(x[count - 1 :: count], table[some], logits[:, some])
        elif do == Do.ADD or do == Do.MULTIPLY:
            for t in range(n):
                for j in range(0, width, LANES):
                    left, right = load(x, t, j), load(a, t, j)
                    store(y, t, j, left + right if do == Do.ADD else left * right)
        elif do == Do.KEEP:
            for t in range(n):
                _copy(x, t, kept[step.slot], used + t)
        elif do == Do.EMBED:
            table = matrix(weights, step.weight, step.size, width)
            for t in range(n):
                if not 0 <= ids[t] < len(table):
                    return False
                for j in range(0, width, LANES):
                    store(y, t, j, load(table, ids[t], j) * step.number)
        else:
            for s in range(sequences):
                own = slice(offsets[s], offsets[s + 1])
                if do == Do.ATTEND_SOURCE:
                    k = source[step.slot, spans[s, 0] : spans[s, 1]]
                    v = source[step.slot + 1, spans[s, 0] : spans[s, 1]]
                    attend(x[own], k, v, step.size, False, y[own], scratch)
                elif do == Do.ATTEND and not position:
                    attend(x[own], a[own], b[own], step.size, step.causal > 0, y[own], scratch)
                else:
                    past = history[s : s + 1]
                    columns = source[:, spans[s, 0] : spans[s, 1]] if do == Do.STACK else source
                    _by_position(
                        step, weights, sinusoids, x[own], position,
                        kept, past, remembered, columns, y[own], scratch,
                    )  # fmt: skip
    return True
