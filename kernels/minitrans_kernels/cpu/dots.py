"""Dot products of a few rows with many, for decoding. Neither side has to be transposed."""

from typing import Any

from numba import types
from numba.core import cgutils

from .simd import (
    FLOATS,
    I64,
    LANES,
    VECTOR,
    Matrix,
    along_row,
    counted,
    multiply_add,
    neighbours,
    primitive,
    shuffle,
)

FEW, AT_ONCE = 5, LANES // 4  # a tile of `few_dots`: rows of x, and rows of the table


def _products(builder: Any, x: Matrix, own: list[Any], table: Matrix, lines: list[Any]) -> Any:
    """x[i] . table[line] for each i and then each line, packed into the lanes of registers."""
    zero = FLOATS(None)
    totals = [[cgutils.alloca_once_value(builder, zero) for _ in lines] for _ in own]

    def add_terms(j: Any, load: Any, _: Any) -> None:
        rights = [load(table, line, j) for line in lines]
        for line in lines if len(own) > 1 else ():  # then the processor does not look far enough
            table.prefetch(builder.add(line, I64(16)), j)
        for i, row in zip(own, totals, strict=True):
            left = load(x, i, j)
            for right, total in zip(rights, row, strict=True):
                builder.store(multiply_add(builder, left, right, builder.load(total)), total)

    along_row(builder, x.columns, add_terms)
    sums = [builder.load(total) for row in totals for total in row]
    sums += [zero] * (-len(sums) % LANES)
    for level in range(LANES.bit_length() - 1):  # adding neighbours packs two registers in one
        halves = [neighbours(level, odd) for odd in (0, 1)]
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [builder.fadd(*(shuffle(builder, a, b, h) for h in halves)) for a, b in pairs]
    return sums


@primitive(VECTOR)
def dots(builder: Any, x: Matrix, table: Matrix, rows: Any, first: Any) -> Any:
    """x[0] against LANES rows of the table, from `first` on.

    `rows` is None, or a (1, count) index that picks the table's rows.
    """
    if isinstance(rows, Matrix):
        places = counted(builder, first, LANES, rows.columns)
        lines = [builder.load(rows.pointer(I64(0), j, I64, adjacent=False)) for j in places]
    else:
        lines = counted(builder, first, LANES, table.rows)
    return _products(builder, x, [I64(0)], table, lines)[0]


@primitive(types.none)
def few_dots(builder: Any, x: Matrix, table: Matrix, first: Any, y: Matrix) -> None:
    """y[:FEW, first : first + AT_ONCE] = that tile of x table^T. It spoils the columns after."""
    own, lines = (
        counted(builder, I64(0), FEW, x.rows),
        counted(builder, first, AT_ONCE, table.rows),
    )
    sums = _products(builder, x, own, table, lines)
    for n, i in enumerate(own):
        register, lane = divmod(n * AT_ONCE, LANES)
        turned = [(lane + r) % LANES for r in range(LANES)]
        y.store(i, first, shuffle(builder, sums[register], sums[register], turned))
