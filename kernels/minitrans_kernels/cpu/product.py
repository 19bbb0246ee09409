"""The matrix product behind the linear and attention kernels.

BLAS is as quick on large matrices, but a call costs more than one head of a short sentence, and
its thread pool fights with ours. Here a panel of B is copied to where it stays in the cache, and
tiles of C are summed in registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from .jit import VIEW, VIEW_OUT, Array, helper
from .simd import (
    AVX512,
    FLOATS,
    I64,
    LANES,
    Matrix,
    broadcast,
    call,
    counted,
    least,
    load,
    primitive,
    shuffle,
    store,
)
from .views import on_stack

PANEL = LANES * (4 if AVX512 else 2)  # columns of B in a panel
DEPTH = 256  # rows of B in a panel
BLOCK = 528  # rows of A that pass over a panel


def _keep_rolled(body: Any) -> None:
    """Unrolled, the inner loop needs more address registers than there are."""
    hint = body.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = body.module.add_metadata([hint, str(len(body.module.metadata))])
    loop.operands = (loop, hint)  # LLVM wants a loop's first operand to be the loop itself
    body.terminator.set_metadata("llvm.loop", loop)


def _sweep(rows: int, vectors: int) -> Any:
    """c = start + a b for c of at most `vectors` registers a row, `rows` rows at a time."""

    def sweep(builder: Any, a: Matrix, b: Matrix, c: Matrix, start: Matrix) -> None:
        columns = [I64(v * LANES) for v in range(vectors)]
        sums = [[cgutils.alloca_once(builder, FLOATS) for _ in columns] for _ in range(rows)]
        last_start = builder.sub(start.rows, I64(1))
        with cgutils.for_range_slice(builder, I64(0), c.rows, I64(rows)) as (top, _):
            # A tile that hangs over the edge repeats the last row.
            lines = counted(builder, top, rows, c.rows)
            tile = [
                (i, j, total)
                for i, totals in zip(lines, sums, strict=True)
                for j, total in zip(columns, totals, strict=True)
            ]
            for _, _, total in tile:
                builder.store(FLOATS(None), total)
            with cgutils.for_range(builder, a.columns) as loop:
                a.prefetch(builder.add(top, I64(24)), loop.index)
                right = [b.load_whole(loop.index, j) for j in columns]
                for i, totals in zip(lines, sums, strict=True):
                    left = broadcast(builder, a.element(i, loop.index))
                    for vector, total in zip(right, totals, strict=True):
                        terms = left, vector, builder.load(total)
                        builder.store(call(builder, f"fmuladd.v{LANES}f32", FLOATS, *terms), total)
                body = builder.block
            _keep_rolled(body)
            # Added last, a large start does not swallow the small terms one by one.
            with builder.if_then(builder.icmp_signed(">", start.rows, I64(0))):
                for i, j, total in tile:
                    before = start.load(least(builder, i, last_start), j, FLOATS(None))
                    builder.store(builder.fadd(builder.load(total), before), total)
            for i, j, total in tile:
                c.store(i, j, builder.load(total))

    return primitive(types.none)(sweep)


_one_row = _sweep(1, PANEL // LANES)
_wide = _sweep(6, PANEL // LANES)
_three_quarters = _sweep(8, PANEL // LANES * 3 // 4)
_half = _sweep(8, PANEL // LANES // 2)
_narrow = _sweep(8, 1)


@primitive(types.none)
def _transpose_square(builder: Any, source: Matrix, panel: Matrix, i: Any, j: Any) -> None:
    """panel[j : j + LANES, i : i + LANES] = source[i : i + LANES, j : j + LANES].T"""
    lines = [source.load(r, j, FLOATS(None)) for r in counted(builder, i, LANES, source.rows)]
    half = LANES // 2
    zips = [[first + n // 2 + n % 2 * LANES for n in range(LANES)] for first in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        lines = [shuffle(builder, lines[r], lines[r + half], z) for r in range(half) for z in zips]
    for r, line in enumerate(lines):
        builder.store(line, panel.pointer(builder.add(j, I64(r)), i, FLOATS), align=4)


_panel_on_stack = on_stack(DEPTH * PANEL)


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def _panel_product(a: Array, b: Array, c: Array, start: Array) -> None:
    (m, n), k = c.shape, b.shape[0]
    width = -(-n // LANES) * LANES
    # Copying pays only if b is transposed, ragged, or spread out and read many times.
    if b.strides[1] != 4 or b.shape[1] != width or (m > 24 and width == PANEL):
        panel = _panel_on_stack(DEPTH, width)
        if b.strides[1] == 4:
            for p in range(k):
                for j in range(0, width, LANES):
                    store(panel, p, j, load(b, p, j))
        else:
            for j in range(0, width, LANES):
                for p in range(0, k, LANES):
                    _transpose_square(b.T, panel, j, p)
        b = panel
    if width == LANES:
        _narrow(a, b, c, start)
    elif width == PANEL // 2:
        _half(a, b, c, start)
    elif width < PANEL:
        _three_quarters(a, b, c, start)
    elif m < 3:
        _one_row(a, b, c, start)
    else:
        _wide(a, b, c, start)


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def product(a: Array, b: Array, c: Array, start: Array) -> None:
    """c = start + a b, where `start` is c itself, one row for every row, or no rows for zero.

    a has any strides, b has adjacent rows or adjacent columns, and c has adjacent columns.
    c may be wider than b, up to the end of a register. Those columns come out finite if b is.
    """
    (m, n), k = c.shape, b.shape[0]
    if 0 < m <= BLOCK and 0 < n <= PANEL and k <= DEPTH:
        _panel_product(a, b, c, start)
        return
    for i in range(0, m, BLOCK):
        for p in range(0, max(k, 1), DEPTH):
            left, out = a[i : i + BLOCK, p : p + DEPTH], c[i : i + BLOCK]
            so_far = out if p else start[i : i + BLOCK] if len(start) > 1 else start
            for j in range(0, n, PANEL):
                columns = slice(j, j + PANEL)
                _panel_product(left, b[p : p + DEPTH, columns], out[:, columns], so_far[:, columns])
