"""Products with weights that are bfloat16 numbers, stored in two bytes each.

A few rows take as long as reading the weights, so this nearly halves the time and loses nothing.
A 32-bit word holds two weights that lie LANES columns apart, and a mask or a shift widens either.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .jit import BOOL, INDEX_OUT, ROWS, ROWS_OUT, Array, helper
from .sharing import shared, shared_kernel, span
from .simd import (
    FLOATS,
    I32,
    LANES,
    VECTOR,
    Matrix,
    lane_sum,
    load,
    prefetch,
    primitive,
    splat,
    store,
)

PAIR = 2 * LANES  # the columns that one register of words holds
PANEL = 4 * PAIR  # columns of a linear map's weights that are stored together, row after row
AHEAD = 32  # rows of a panel between a prefetch and its use
_WORDS = ir.VectorType(I32, LANES)


def _bits(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, _WORDS)


def _each(number: int) -> Any:
    return _WORDS([number] * LANES)


@primitive(VECTOR)
def _joined(builder: Any, upper: Any, lower: Any) -> Any:
    shifted = builder.lshr(_bits(builder, lower), _each(16))
    return builder.bitcast(builder.or_(_bits(builder, upper), shifted), FLOATS)


@primitive(VECTOR)
def _upper(builder: Any, words: Any) -> Any:
    return builder.bitcast(builder.and_(_bits(builder, words), _each(-(1 << 16))), FLOATS)


@primitive(VECTOR)
def _lower(builder: Any, words: Any) -> Any:
    return builder.bitcast(builder.shl(_bits(builder, words), _each(16)), FLOATS)


@primitive(types.boolean)
def _differ(builder: Any, a: Any, b: Any) -> Any:
    lanes = builder.icmp_unsigned("!=", _bits(builder, a), _bits(builder, b))
    return builder.icmp_unsigned(
        "!=", builder.bitcast(lanes, ir.IntType(LANES)), ir.IntType(LANES)(0)
    )


@primitive(VECTOR)
def _words(builder: Any, halves: Matrix, i: Any, j: Any) -> Any:
    return halves.load_whole(i, j)


def halves_shape(rows: int, columns: int, in_panels: bool) -> tuple[int, int]:
    """Of the words of a linear map's weights, in panels, or of a table's, in rows."""
    if in_panels:
        return -(-columns // PANEL) * rows, PANEL // 2
    return rows, -(-columns // PAIR) * LANES


@shared_kernel(ROWS, BOOL, ROWS_OUT, INDEX_OUT)
def halve(part: int, parts: int, x: Array, in_panels: bool, halves: Array, failed: Array) -> None:
    """Bring `halves`, which starts as zeros, up to date. Or set `failed`, if x is not bfloat16."""
    some = span(len(x), 1, part, parts)
    for i in range(some.start, some.stop):
        for j in range(0, x.shape[1], PAIR):
            upper = load(x, i, j)
            lower = load(x, i, j + LANES) if j + LANES < x.shape[1] else splat(0.0)
            if _differ(_upper(upper), upper) or _differ(_upper(lower), lower):
                failed[0, 0] = 1
                return
            row = j // PANEL * len(x) + i if in_panels else i
            column = j % PANEL // 2 if in_panels else j // 2
            if _differ(_joined(upper, lower), _words(halves, row, column)):  # writing is slower
                store(halves, row, column, _joined(upper, lower))


@helper()
def _finish(y: Array, t: int, j: int, total: Array, bias: Array) -> None:
    if j < y.shape[1]:
        store(y, t, j, total + load(bias, 0, j) if len(bias) else total)


@shared(ROWS, ROWS, ROWS, ROWS_OUT)
def linear_of_halves(part: int, parts: int, x: Array, halves: Array, bias: Array, y: Array) -> None:
    inputs = x.shape[1]
    some = span(len(halves) // inputs, 1, part, parts)
    for panel in range(some.start, some.stop):
        for t in range(len(x)):
            y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = splat(0.0)
            for i in range(inputs):
                row, left = panel * inputs + i, splat(x[t, i])
                for j in range(0, PANEL // 2, 16):
                    prefetch(halves, row + AHEAD, j)
                a, b = _words(halves, row, 0), _words(halves, row, LANES)
                c, d = _words(halves, row, 2 * LANES), _words(halves, row, 3 * LANES)
                y0, y1 = y0 + left * _upper(a), y1 + left * _lower(a)
                y2, y3 = y2 + left * _upper(b), y3 + left * _lower(b)
                y4, y5 = y4 + left * _upper(c), y5 + left * _lower(c)
                y6, y7 = y6 + left * _upper(d), y7 + left * _lower(d)
            for n, total in enumerate((y0, y1, y2, y3, y4, y5, y6, y7)):
                _finish(y, t, panel * PANEL + n * LANES, total, bias)


@shared(ROWS, ROWS, ROWS_OUT)
def dot_rows_of_halves(part: int, parts: int, x: Array, halves: Array, y: Array) -> None:
    some = span(len(halves), 16, part, parts)
    for row in range(some.start, some.stop):
        for t in range(len(x)):
            uppers = lowers = splat(0.0)
            for j in range(0, halves.shape[1], LANES):
                prefetch(halves, row + 4, j)
                words = _words(halves, row, j)
                uppers += load(x, t, 2 * j) * _upper(words)
                if 2 * j + LANES < x.shape[1]:
                    lowers += load(x, t, 2 * j + LANES) * _lower(words)
            y[t, row] = lane_sum(uppers + lowers)
