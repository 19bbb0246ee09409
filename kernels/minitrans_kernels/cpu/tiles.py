"""The innermost loops of the matrix product, which keep a tile of C in registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from .simd import (
    AVX512,
    FLOATS,
    I64,
    LANES,
    Matrix,
    along_row,
    broadcast,
    counted,
    least,
    multiply_add,
    neighbours,
    primitive,
    shuffle,
)

PANEL = LANES * (4 if AVX512 else 2)  # columns of B in a panel
STRIP = 528 if AVX512 else 24  # rows of A in a strip


class Arithmetic(NamedTuple):
    """How a tile's sums grow, and how they then become numbers. These defaults are float32's."""

    multiply_add: Callable[..., Any] = multiply_add
    finish: Callable[..., Any] = lambda builder, total, a, b, i, j: total
    extra: int = 0  # columns at the end of A, and rows of B, that are no terms of the sum


_FLOAT32 = Arithmetic()


def _keep_rolled(body: Any) -> None:
    """Unrolled, the inner loop needs more address registers than there are."""
    hint = body.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = body.module.add_metadata([hint, str(len(body.module.metadata))])
    loop.operands = (loop, hint)  # LLVM wants a loop's first operand to be the loop itself
    body.terminator.set_metadata("llvm.loop", loop)


def _tile(
    builder: Any, a: Matrix, b: Matrix, lines: list[Any], columns: list[Any],
    each_step: Callable[[Any], None], arithmetic: Arithmetic = _FLOAT32,
) -> list[tuple[Any, Any, Any]]:  # fmt: skip
    """(i, j, the address of (a b)[i, j : j + LANES]) for each of those lines and columns."""
    sums = [[cgutils.alloca_once(builder, FLOATS) for _ in columns] for _ in lines]
    tile = [
        (i, j, total)
        for i, totals in zip(lines, sums, strict=True)
        for j, total in zip(columns, totals, strict=True)
    ]
    for _, _, total in tile:
        builder.store(FLOATS(None), total)
    with cgutils.for_range(builder, builder.sub(a.columns, I64(arithmetic.extra))) as loop:
        each_step(loop.index)
        right = [b.load_whole(loop.index, j) for j in columns]
        for i, totals in zip(lines, sums, strict=True):
            left = broadcast(builder, a.element(i, loop.index))
            for vector, total in zip(right, totals, strict=True):
                more = arithmetic.multiply_add(builder, left, vector, builder.load(total))
                builder.store(more, total)
        body = builder.block
    _keep_rolled(body)
    for i, j, total in tile:
        builder.store(arithmetic.finish(builder, builder.load(total), a, b, i, j), total)
    return tile


def down(rows: int, vectors: int, arithmetic: Arithmetic = _FLOAT32) -> Any:
    """c = start + a b, `rows` rows at a time, for c whose rows end in register number `vectors`."""

    def sweep(builder: Any, a: Matrix, b: Matrix, c: Matrix, start: Matrix) -> None:
        columns = [I64(v * LANES) for v in range(vectors)]
        last_start = builder.sub(start.rows, I64(1))
        with cgutils.for_range_slice(builder, I64(0), c.rows, I64(rows)) as (top, _):

            def fetch_a(p: Any) -> None:
                if AVX512:
                    a.prefetch(builder.add(top, I64(24)), p)

            lines = counted(builder, top, rows, c.rows)  # over the edge, the last row repeats
            for i in () if AVX512 else lines:
                c.prefetch(i, I64(vectors * LANES - 1))
            tile = _tile(builder, a, b, lines, columns, fetch_a, arithmetic)
            # Added last, a large start does not swallow the small terms one by one.
            with builder.if_then(builder.icmp_signed(">", start.rows, I64(0))):
                for i, j, total in tile:
                    load = start.load if j is columns[-1] else start.load_whole
                    before = load(least(builder, i, last_start), j)
                    builder.store(builder.fadd(builder.load(total), before), total)
            for i, j, total in tile:
                store = c.store if j is columns[-1] else c.store_whole
                store(i, j, builder.load(total))

    return primitive(types.none)(sweep)


def across(rows: int) -> Any:
    """c += a b for c of whole panels, while as many rows again are fetched from after b."""

    def sweep(builder: Any, a: Matrix, b: Matrix, c: Matrix) -> None:
        unbroken = builder.icmp_signed("==", b.row_stride, builder.mul(b.columns, I64(4)))
        per_column = builder.select(unbroken, b.rows, I64(1))  # then in the order of memory
        per_row = builder.select(unbroken, I64(PANEL), builder.sdiv(b.row_stride, I64(4)))
        with (
            cgutils.for_range_slice(builder, I64(0), c.rows, I64(rows)) as (top, _),
            cgutils.for_range_slice(builder, I64(0), c.columns, I64(PANEL)) as (first, _),
        ):

            def fetch_b(p: Any) -> None:
                b.prefetch(
                    b.rows, builder.add(builder.mul(first, per_column), builder.mul(p, per_row))
                )

            columns = [builder.add(first, I64(j)) for j in range(0, PANEL, LANES)]
            tile = _tile(builder, a, b, counted(builder, top, rows, c.rows), columns, fetch_b)
            sums = [builder.fadd(builder.load(total), c.load_whole(i, j)) for i, j, total in tile]
            for (i, j, _), total in zip(tile, sums, strict=True):
                c.store_whole(i, j, total)

    return primitive(types.none)(sweep)


@primitive(types.none)
def transpose_square(builder: Any, source: Matrix, panel: Matrix, i: Any, j: Any) -> None:
    """panel[j : j + LANES, i : i + LANES] = source[i : i + LANES, j : j + LANES].T"""
    rows = counted(builder, i, LANES, source.rows)
    lines = [source.load(row, j) for row in rows]
    for row in () if AVX512 else rows:
        source.prefetch(builder.add(row, I64(2 * LANES)), j)
    for level in range(LANES.bit_length() - 1):
        pairs = list(zip(lines[::2], lines[1::2], strict=True))
        lines = [shuffle(builder, a, b, neighbours(level, odd)) for odd in (0, 1) for a, b in pairs]
    for r, line in enumerate(lines):
        builder.store(line, panel.pointer(builder.add(j, I64(r)), i, FLOATS), align=4)


@primitive(types.none)
def copy_strip(builder: Any, source: Matrix, strip: Matrix) -> None:
    with cgutils.for_range(builder, strip.rows) as loop:
        for j in map(I64, range(0, STRIP, LANES)):
            strip.store_whole(loop.index, j, source.load_whole(loop.index, j))


@primitive(types.none)
def copy_panel(builder: Any, source: Matrix, panel: Matrix) -> None:
    with cgutils.for_range(builder, source.rows) as loop:
        for j in map(I64, range(0, PANEL, LANES)):
            panel.store_whole(loop.index, j, source.load_whole(loop.index, j))


@primitive(types.none)
def add_eight_rows(builder: Any, a: Matrix, b: Matrix, c: Matrix, i: Any, p: Any) -> None:
    """c[i] += a[i, p : p + 8] b[p : p + 8]"""
    rows = [builder.add(p, I64(r)) for r in range(8)]
    lefts = [broadcast(builder, a.element(i, row)) for row in rows]

    def add_terms(j: Any, load: Any, store: Any) -> None:
        total = FLOATS(None)
        for left, row in zip(lefts, rows, strict=True):
            total = multiply_add(builder, left, load(b, row, j), total)
        store(c, i, j, builder.fadd(load(c, i, j), total))

    along_row(builder, b.columns, add_terms)
