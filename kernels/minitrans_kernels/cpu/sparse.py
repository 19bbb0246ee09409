"""The matrix product for an A that is half zeros or more, as what follows a ReLU is.

Each row of A has a bit for each number that is not zero, and only those rows of B are added. That
takes a load for every multiply-add, so a square of B is copied to fit the nearest cache.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import INT, VIEW, VIEW_OUT, Array, helper
from .simd import (
    AVX2,
    AVX512,
    FLOATS,
    I64,
    LANES,
    Matrix,
    broadcast,
    call,
    least,
    load,
    multiply_add,
    primitive,
    splat,
    store,
)
from .tiles import keep_rolled, transpose_square
from .views import on_stack

SIDE = 64  # of a square of B: a row of it fills eight registers, and its bits one integer
_ROWS = 256  # of A, that pass over a square
_TIMED = AVX2 and not AVX512  # elsewhere the dense product is kept
_SAMPLES, _MOST_NONZERO = 16, 0.6

_square_on_stack = on_stack(SIDE * SIDE)
_block_on_stack = on_stack(_ROWS * SIDE)
_result_on_stack = on_stack(_ROWS * _ROWS)


def _nonzero_bits(builder: Any, a: Matrix, i: Any) -> Any:
    bits = I64(0)
    for j in range(0, SIDE, LANES):
        lanes = builder.fcmp_unordered("!=", a.load_whole(i, I64(j)), FLOATS(None))  # NaN counts
        found = builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), I64)
        bits = builder.or_(bits, builder.shl(found, I64(j)))
    return bits


@primitive(types.int64)
def _count_nonzero(builder: Any, a: Matrix, i: Any) -> Any:
    return call(builder, "ctpop.i64", I64, _nonzero_bits(builder, a, i))


def _times_zero(builder: Any, square: Matrix, columns: list[Any]) -> list[Any]:
    """Zeros, but NaN for a column that is not finite: skipping a row must not hide divergence."""
    sums = [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in columns]
    with cgutils.for_range(builder, square.rows) as row:
        for j, total in zip(columns, sums, strict=True):
            terms = FLOATS(None), square.load_whole(row.index, j), builder.load(total)
            builder.store(multiply_add(builder, *terms), total)
    return [builder.load(total) for total in sums]


@primitive(types.none)
def _add_rows(builder: Any, a: Matrix, square: Matrix, c: Matrix) -> None:
    """c[:, :SIDE] += a[:, :SIDE] square, where a is zero past the square's last row."""
    columns = [I64(j) for j in range(0, SIDE, LANES)]
    sums = [cgutils.alloca_once(builder, FLOATS) for _ in columns]
    starts = _times_zero(builder, square, columns)
    left, upcoming = cgutils.alloca_once(builder, I64), cgutils.alloca_once(builder, I64)
    last = builder.sub(c.rows, I64(1))
    builder.store(_nonzero_bits(builder, a, I64(0)), upcoming)
    with cgutils.for_range(builder, c.rows) as row:
        i = row.index
        builder.store(builder.load(upcoming), left)
        # A row ahead, so that the loop's end, which cannot be foreseen, is found out early.
        builder.store(
            _nonzero_bits(builder, a, least(builder, builder.add(i, I64(1)), last)), upcoming
        )
        for j in range(0, SIDE, 16):
            a.prefetch(builder.add(i, I64(4)), I64(j))
            c.prefetch(builder.add(i, I64(2)), I64(j))
        for start, total in zip(starts, sums, strict=True):
            builder.store(start, total)
        with cgutils.for_range(builder, call(builder, "ctpop.i64", I64, builder.load(left))):
            bits = builder.load(left)
            p = call(builder, "cttz.i64", I64, bits, cgutils.true_bit)
            builder.store(builder.and_(bits, builder.sub(bits, I64(1))), left)
            value = broadcast(builder, builder.load(a.pointer(i, p, ir.FloatType())))
            for j, total in zip(columns, sums, strict=True):
                builder.store(
                    multiply_add(builder, value, square.load_whole(p, j), builder.load(total)),
                    total,
                )
            body = builder.block
        keep_rolled(body)
        for j, total in zip(columns, sums, strict=True):
            c.store_whole(i, j, builder.fadd(c.load_whole(i, j), builder.load(total)))


@helper(VIEW, INT)
def suits(a: Array, columns: int) -> bool:
    """Whether to use this product for a and a B of that many columns, judged from a sample of a."""
    if not _TIMED or min(a.shape) < SIDE or not columns or columns % SIDE:
        return False
    x = a if a.strides[1] == 4 else a.T
    count = 0
    for s in range(_SAMPLES):
        count += _count_nonzero(x[:, s * SIDE % (x.shape[1] - SIDE + 1) :], s * len(x) // _SAMPLES)
    return count < _MOST_NONZERO * _SAMPLES * SIDE


@helper(VIEW, VIEW_OUT)
def _copy(source: Array, copied: Array) -> None:
    """`copied` has whole registers both ways, and gets zeros past the source's last column."""
    rows, columns = source.shape
    if source.strides[1] == 4:
        for i in range(rows):
            for j in range(0, columns, LANES):
                store(copied, i, j, load(source, i, j))
    else:
        for j in range(0, columns, LANES):
            for i in range(0, rows, LANES):
                transpose_square(source.T, copied, j, i)
    if columns < copied.shape[1]:
        copied[:rows, columns:] = 0


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def sparse_product(a: Array, b: Array, c: Array, start: Array) -> None:
    """As `product`, if it `suits`."""
    square, block = _square_on_stack(SIDE, SIDE), _block_on_stack(_ROWS, SIDE)
    for top in range(0, len(c), _ROWS):
        out = c[top : top + _ROWS]
        for i in range(len(out)):
            for j in range(0, c.shape[1], LANES):
                store(
                    out,
                    i,
                    j,
                    load(start, min(top + i, len(start) - 1), j) if len(start) else splat(0.0),
                )
        for p in range(0, len(b), SIDE):
            left = a[top : top + _ROWS, p : p + SIDE]
            if a.strides[1] != 4 or left.shape[1] < SIDE:
                _copy(left, block)
                left = block
            for j in range(0, c.shape[1], SIDE):
                _copy(b[p : p + SIDE, j : j + SIDE], square)
                _add_rows(left, square[: len(b) - p], out[:, j:])


@helper(VIEW, VIEW, VIEW_OUT)
def add_transposed_product(a: Array, b: Array, c: Array) -> None:
    """c += (a b)^T, which serves when it is the right side of c's product that has the zeros."""
    result, square = _result_on_stack(_ROWS, _ROWS), _square_on_stack(SIDE, SIDE)
    for top in range(0, len(a), _ROWS):
        for first in range(0, b.shape[1], _ROWS):
            out = c[first : first + _ROWS, top : top + _ROWS]
            found = result[: out.shape[1], : len(out)]
            sparse_product(a[top : top + _ROWS], b[:, first : first + _ROWS], found, c[:0])
            for i in range(0, len(out), SIDE):
                for j in range(0, out.shape[1], SIDE):
                    _copy(found.T[i : i + SIDE, j : j + SIDE], square)
                    into = out[i : i + SIDE, j : j + SIDE]
                    for r in range(SIDE):
                        for s in range(0, into.shape[1], LANES):
                            store(into, r, s, load(into, r, s) + load(square, r, s))
