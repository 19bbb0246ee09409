"""Runs a list of forward steps in one call, because a token's arithmetic takes less time than
calling its ops from Python one by one. The steps are the other kernels."""

from typing import Any

import numba
import numpy as np

from .elementwise import activate, turn
from .jit import BOARD, BOOL, INDEX, INDEX_OUT, INT, ROWS, ROWS_OUT, Array, helper, kernel
from .linear import against_rows
from .norm import normalise
from .product import product_part
from .program_arithmetic import copy_row, elementwise, reduce_groups
from .program_attention import attention_step
from .program_halves import dot_rows_of_halves, linear_of_halves
from .program_search import best_extensions, drawn_tokens
from .program_steps import STEP, Arena, Opcode, array_at, locate
from .sharing import shared, span
from .views import matrix

__all__ = ["MOST_HALVED_ROWS", "best_extensions", "drawn_tokens", "run"]

MOST_HALVED_ROWS = 4  # with more, arithmetic takes longer than reading float32 weights


@shared(BOOL, ROWS, ROWS, ROWS, ROWS_OUT)
def _product(
    part: int, parts: int, transposed: bool, x: Array, weight: Array, bias: Array, y: Array
) -> None:
    if transposed:
        some = span(len(weight), 16, part, parts)
        against_rows(x, weight[some], y[:, some])
    else:
        product_part(part, parts, False, x, weight, y, bias)


@helper()
def _taps(step: Any, x: Array, kept: Array, past: Array, remembered: int, y: Array) -> None:
    """For one sequence."""
    inputs = x.shape[1]
    for t in range(len(y)):
        for tap in range(y.shape[1] // inputs):
            at, into = t + step.first + tap * step.size, y[:, tap * inputs : (tap + 1) * inputs]
            if -remembered <= at < 0:
                copy_row(kept, past[0, remembered + at], into, t)
            else:
                copy_row(x, at, into, t)


@kernel(
    numba.from_dtype(STEP)[::1], INDEX_OUT, BOARD, INT, INDEX, INDEX, INT,
    INT, INDEX_OUT, INT, INDEX_OUT, ROWS_OUT, ROWS_OUT,
)  # fmt: skip
def run(
    steps: Any, arenas: Array, board: Array, grain: int, ids: Array, offsets: Array, position: int,
    used: int, history: Array, remembered: int, spans: Array, scratch: Array, out: Array,
) -> int:  # fmt: skip
    """Feed `ids`, whose sequences all start at `position`. Returns 0, or the size of a table
    that an id lies outside.

    `used` of the kept rows are filled. history[s, :remembered] are the kept rows of sequence s's
    latest positions, and spans[s] is (start, stop) of its source's rows. A step takes a thread of
    the team for each `grain` multiply-adds, and `scratch` has a row for each thread.
    """
    sequences = len(offsets) - 1
    arenas[Arena.OUT.value, 0] = out.ctypes.data
    for s in range(len(history)):
        for t in range(offsets[s], offsets[s + 1]):
            history[s, remembered + t - offsets[s]] = used + t
    for step in steps:
        opcode = step.opcode
        x, y = array_at(locate(step.x, arenas)), array_at(locate(step.y, arenas))
        a, b = array_at(locate(step.a, arenas)), array_at(locate(step.b, arenas))
        if opcode == Opcode.LINEAR or opcode == Opcode.DOT_ROWS:
            most = max(len(x), 4) * a.size // grain  # a few rows wait for the weights
            halves = array_at(locate(step.halves, arenas))
            if not len(halves) or len(x) > MOST_HALVED_ROWS:
                _product(board, most, opcode == Opcode.DOT_ROWS, x, a, b, y)
            elif opcode == Opcode.LINEAR:
                linear_of_halves(board, most, x, halves, b, y)
            else:
                dot_rows_of_halves(board, most, x, halves, y)
        elif opcode == Opcode.NORM:
            normalise(x, a, b, step.number, y)
        elif opcode == Opcode.ACTIVATE:
            activate(step.size, matrix(x, 0, 1, x.size), matrix(y, 0, 1, y.size))
        elif opcode == Opcode.ELEMENTWISE:
            elementwise(step.size, x, a, b, y)
        elif opcode == Opcode.ROTATE:
            turn(x, a, b, np.float32(1), y)
        elif opcode == Opcode.SUM or opcode == Opcode.MAX:
            reduce_groups(x, step.size, opcode == Opcode.SUM, y)
        elif opcode == Opcode.COLUMNS:
            for t in range(len(y)):
                for j in range(y.shape[1]):
                    y[t, j] = x[t, int(a[0, j])]
        elif opcode == Opcode.COPY:
            for t in range(len(y)):
                copy_row(x, min(t, len(x) - 1), y[:, step.first : step.first + x.shape[1]], t)
        elif opcode == Opcode.KEEP:
            for t in range(len(x)):
                copy_row(x, t, y, used + t)
        elif opcode == Opcode.BY_ID:
            for t in range(len(y)):
                if not 0 <= ids[t] < len(a):
                    return len(a)
                copy_row(a, ids[t], y, t)
        elif opcode == Opcode.LAST:
            for s in range(sequences):
                copy_row(x, offsets[s + 1] - 1, y, s)
        elif opcode == Opcode.TAPS:
            for s in range(sequences):
                own = slice(offsets[s], offsets[s + 1])
                _taps(step, x[own], a, history[s : s + 1], remembered, y[own])
        elif opcode == Opcode.BY_POSITION or opcode == Opcode.ALIGNED:
            for s in range(sequences):
                rows = a[spans[s, 0] : spans[s, 1]] if opcode == Opcode.ALIGNED else a
                for t in range(offsets[s], offsets[s + 1]):
                    copy_row(rows, position + t - offsets[s], y, t)
        elif opcode != (Opcode.ATTEND if position else Opcode.ATTEND_KEPT):
            keys = spans[0, 1] - spans[0, 0] if opcode == Opcode.CROSS else position + offsets[1]
            most = min(16 * keys * x.size // grain, len(scratch))  # each takes 8 times as long
            attention_step(
                board, most, opcode, x, a, b, step.size, step.first > 0, y,
                offsets, spans, history, remembered, scratch,
            )  # fmt: skip
    return 0
