"""Runs a list of forward steps in one call, because a token's arithmetic takes less time than
calling its ops from Python one by one. The steps are the other kernels."""

from typing import Any

import numba
import numpy as np

from .attention import attend, attend_one
from .elementwise import activate, turn
from .jit import INDEX, INDEX_OUT, INT, ROWS_OUT, Array, helper, kernel
from .linear import against_rows
from .norm import normalise
from .product import product
from .program_arithmetic import copy_row, elementwise, reduce_groups
from .program_steps import STEP, Do, Room, array_at, locate
from .views import matrix


@helper()
def _in_sequence(
    step: Any, x: Array, a: Array, b: Array, y: Array,
    position: int, past: Array, remembered: int, scratch: Array,
) -> None:  # fmt: skip
    """The steps that treat each token of a sequence by its place."""
    do, inputs = step.do, x.shape[1]
    for t in range(len(y)):
        if do == Do.ATTEND_KEPT:
            rows = past[:, : remembered + t + 1]
            attend_one(x[t : t + 1], a, b, rows, step.size, y[t : t + 1], scratch)
        elif do == Do.TAPS:
            for tap in range(y.shape[1] // inputs):
                at, into = t + step.first + tap * step.size, y[:, tap * inputs : (tap + 1) * inputs]
                if -remembered <= at < 0:
                    copy_row(a, past[0, remembered + at], into, t)
                else:
                    copy_row(x, at, into, t)
        else:
            copy_row(a, position + t, y, t)


@kernel(
    numba.from_dtype(STEP)[::1], INDEX_OUT, INDEX, INDEX, INT,
    INT, INDEX_OUT, INT, INDEX_OUT, ROWS_OUT, ROWS_OUT,
)  # fmt: skip
def run(
    steps: Array, rooms: Array, ids: Array, offsets: Array, position: int,
    used: int, history: Array, remembered: int, spans: Array, scratch: Array, out: Array,
) -> int:  # fmt: skip
    """Feed `ids`, whose sequences all start at `position`. Returns 0, or the size of a table
    that an id lies outside.

    `used` of the kept rows are filled. history[s, :remembered] are the kept rows of sequence s's
    latest positions, and spans[s] is (start, stop) of its source's rows.
    """
    sequences = len(offsets) - 1
    rooms[Room.OUT.value, 0] = out.ctypes.data
    for s in range(len(history)):
        for t in range(offsets[s], offsets[s + 1]):
            history[s, remembered + t - offsets[s]] = used + t
    for step in steps:
        do = step.do
        x, y = array_at(locate(step.x, rooms)), array_at(locate(step.y, rooms))
        a, b = array_at(locate(step.a, rooms)), array_at(locate(step.b, rooms))
        if do == Do.LINEAR:
            product(x, a, y, b)
        elif do == Do.DOT_ROWS:
            against_rows(x, a, y)
        elif do == Do.NORM:
            normalise(x, a, b, step.number, y)
        elif do == Do.ACTIVATE:
            activate(step.size, matrix(x, 0, 1, x.size), matrix(y, 0, 1, y.size))
        elif do == Do.ELEMENTWISE:
            elementwise(step.size, x, a, b, y)
        elif do == Do.ROTATE:
            turn(x, a, b, np.float32(1), y)
        elif do == Do.SUM or do == Do.MAX:
            reduce_groups(x, step.size, do == Do.SUM, y)
        elif do == Do.COLUMNS:
            for t in range(len(y)):
                for j in range(y.shape[1]):
                    y[t, j] = x[t, int(a[0, j])]
        elif do == Do.PLACE:
            for t in range(len(y)):
                copy_row(x, min(t, len(x) - 1), y[:, step.first : step.first + x.shape[1]], t)
        elif do == Do.KEEP:
            for t in range(len(x)):
                copy_row(x, t, y, used + t)
        elif do == Do.BY_ID:
            for t in range(len(y)):
                if not 0 <= ids[t] < len(a):
                    return len(a)
                copy_row(a, ids[t], y, t)
        elif do == Do.LAST:
            for s in range(sequences):
                copy_row(x, offsets[s + 1] - 1, y, s)
        elif do != (Do.ATTEND if position else Do.ATTEND_KEPT):
            for s in range(sequences):
                own = slice(offsets[s], offsets[s + 1])
                of_source = do == Do.ATTEND_SOURCE or do == Do.ALIGNED
                keys = slice(spans[s, 0], spans[s, 1]) if of_source else own
                if do == Do.ATTEND or do == Do.ATTEND_SOURCE:
                    attend(x[own], a[keys], b[keys], step.size, step.first > 0, y[own], scratch)
                else:
                    rows, past = a[keys] if of_source else a, history[s : s + 1]
                    _in_sequence(step, x[own], rows, b, y[own], position, past, remembered, scratch)
    return 0
