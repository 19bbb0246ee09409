"""The matrix product behind the linear and attention kernels.

BLAS is as quick on large matrices, but a call costs more than one head of a short sentence, and
its thread pool fights with ours. Here a block of B is copied, in panels, to where it stays in the
cache. Strips of A pass over the panels, and tiles of C are summed in registers (Goto and van de
Geijn 2008, "Anatomy of High-Performance Matrix Multiplication").
"""

from typing import Any

from numba import types
from numba.core import cgutils

from .jit import INT, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, inlined
from .sharing import span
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
    load,
    multiply_add,
    primitive,
    shuffle,
    splat,
    store,
)
from .views import matrix, on_stack

PANEL = LANES * (4 if AVX512 else 2)  # columns of B in a panel
DEPTH = 256  # rows of B in a panel
# With AVX-512, one panel at a time meets many rows of A. With less, a panel is too narrow to repay
# fetching them, so a short strip of A stays in the nearest cache and meets many panels.
SPAN = PANEL if AVX512 else 256  # columns of B in a block
STRIP = 528 if AVX512 else 24  # rows of A in a strip
BLOCK = 528 if AVX512 else 2112  # rows of A that pass over a block
SHALLOW = DEPTH if AVX512 else 32  # rows of a large B that are streamed side by side, uncopied
AHEAD = 128  # columns of B between a prefetch and its use
FEW_ROWS = 24  # so few rows of A do not repay copying B
GRAIN = 1 << 18  # multiply-adds that repay another thread


def _keep_rolled(body: Any) -> None:
    """Unrolled, the inner loop needs more address registers than there are."""
    hint = body.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = body.module.add_metadata([hint, str(len(body.module.metadata))])
    loop.operands = (loop, hint)  # LLVM wants a loop's first operand to be the loop itself
    body.terminator.set_metadata("llvm.loop", loop)


def _sweep(rows: int, vectors: int) -> Any:
    """c = start + a b for c whose rows end in register number `vectors`, `rows` rows at a time."""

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
            for i in () if AVX512 else lines:
                c.prefetch(i, I64(vectors * LANES - 1))
            with cgutils.for_range(builder, a.columns) as loop:
                if AVX512:
                    a.prefetch(builder.add(top, I64(24)), loop.index)
                else:
                    for line in range(0, vectors * LANES, 16):
                        b.prefetch(loop.index, I64(line + AHEAD))
                right = [b.load_whole(loop.index, j) for j in columns]
                for i, totals in zip(lines, sums, strict=True):
                    left = broadcast(builder, a.element(i, loop.index))
                    for vector, total in zip(right, totals, strict=True):
                        builder.store(
                            multiply_add(builder, left, vector, builder.load(total)), total
                        )
                body = builder.block
            _keep_rolled(body)
            # Added last, a large start does not swallow the small terms one by one.
            with builder.if_then(builder.icmp_signed(">", start.rows, I64(0))):
                for i, j, total in tile:
                    load_from = start.load if j is columns[-1] else start.load_whole
                    before = load_from(least(builder, i, last_start), j)
                    builder.store(builder.fadd(builder.load(total), before), total)
            for i, j, total in tile:
                store_to = c.store if j is columns[-1] else c.store_whole
                store_to(i, j, builder.load(total))

    return primitive(types.none)(sweep)


_wide = _sweep(6, PANEL // LANES)
_short = _sweep(4, PANEL // LANES)
_three_quarters = _sweep(8, PANEL // LANES * 3 // 4)
_half = _sweep(8, PANEL // LANES // 2)
_narrow = _sweep(8, 1)


@primitive(types.none)
def _transpose_square(builder: Any, source: Matrix, panel: Matrix, i: Any, j: Any) -> None:
    """panel[j : j + LANES, i : i + LANES] = source[i : i + LANES, j : j + LANES].T"""
    lines = [source.load(r, j) for r in counted(builder, i, LANES, source.rows)]
    half = LANES // 2
    zips = [[first + n // 2 + n % 2 * LANES for n in range(LANES)] for first in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        lines = [shuffle(builder, lines[r], lines[r + half], z) for r in range(half) for z in zips]
    for r, line in enumerate(lines):
        builder.store(line, panel.pointer(builder.add(j, I64(r)), i, FLOATS), align=4)


@primitive(types.none)
def _copy_strip(builder: Any, source: Matrix, strip: Matrix) -> None:
    with cgutils.for_range(builder, strip.rows) as loop:
        for j in map(I64, range(0, STRIP, LANES)):
            strip.store_whole(loop.index, j, source.load_whole(loop.index, j))


@primitive(types.none)
def _copy_panel(builder: Any, source: Matrix, panel: Matrix) -> None:
    with cgutils.for_range(builder, source.rows) as loop:
        for j in map(I64, range(0, PANEL, LANES)):
            panel.store_whole(loop.index, j, source.load_whole(loop.index, j))


@primitive(types.none)
def _add_eight_rows(builder: Any, a: Matrix, b: Matrix, c: Matrix, i: Any, p: Any) -> None:
    """c[i] += a[i, p : p + 8] b[p : p + 8]"""
    rows = [builder.add(p, I64(r)) for r in range(8)]
    lefts = [broadcast(builder, a.element(i, row)) for row in rows]

    def add_terms(j: Any, load: Any, store: Any) -> None:
        total = FLOATS(None)
        for left, row in zip(lefts, rows, strict=True):
            total = multiply_add(builder, left, load(b, row, j), total)
        store(c, i, j, builder.fadd(load(c, i, j), total))

    along_row(builder, b.columns, add_terms)


_block_on_stack = on_stack(DEPTH * SPAN)
_strip_on_stack = on_stack(DEPTH * STRIP)


@helper()
def _whole_registers(size: int) -> int:
    return -(-size // LANES) * LANES


@inlined
def _rows_of(start: Array, first: int, stop: int) -> Array:
    return start[first:stop] if len(start) > 1 else start


@inlined
def _panel_in(block: Array, k: int, n: int, j: int) -> Array:
    """Where the copy of b[:, j : j + PANEL] lies, for a (k, n) b."""
    depth = _whole_registers(k)
    return matrix(block, j * depth, depth, min(PANEL, _whole_registers(n - j)))


@helper(VIEW, INT, ROWS_OUT)
def _copy_block(b: Array, first: int, block: Array) -> None:
    """Copy the columns of b from `first` on."""
    k, n = b.shape
    whole = n - n % PANEL if b.strides[1] == 4 else 0
    depth = DEPTH if whole - first <= 2 * PANEL else 16  # a few rows at a time read along rows
    for p in range(0, k, depth):
        for j in range(first, whole, PANEL):
            _copy_panel(b[p : p + depth, j:], _panel_in(block, k, n, j)[p:])
    for j in range(max(first, whole), n, PANEL):
        source, panel = b[:, j:], _panel_in(block, k, n, j)
        for i in range(0, panel.shape[1], LANES):
            if b.strides[1] == 4:
                for p in range(k):
                    store(panel, p, i, load(source, p, i))
            else:
                for p in range(0, k, LANES):
                    _transpose_square(source.T, panel, i, p)


@helper()
def _tiles(a: Array, panel: Array, c: Array, start: Array) -> None:
    m, width = len(c), _whole_registers(c.shape[1])
    if width == LANES:
        _narrow(a, panel, c, start)
    elif not AVX512:
        sixes = max(0, m - (0, 7, 8, 3, 4, 0)[m % 6])  # fours waste less of the remaining rows
        _wide(a, panel, c[:sixes], start)
        _short(a[sixes:], panel, c[sixes:], _rows_of(start, sixes, m))
    elif width == PANEL // 2:
        _half(a, panel, c, start)
    elif width < PANEL:
        _three_quarters(a, panel, c, start)
    else:
        _wide(a, panel, c, start)


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def _block_product(a: Array, b: Array, c: Array, start: Array) -> None:
    m, (k, n) = len(c), b.shape
    # Copying pays only if b is transposed, ragged, or spread out and read many times.
    copied = n - n % PANEL if n % LANES else n
    if b.strides[1] != 4 or (m > FEW_ROWS and n >= PANEL):
        copied = 0
    block = _block_on_stack(DEPTH, SPAN)
    if copied < n:
        _copy_block(b, copied, block)
    for i in range(0, m, STRIP):
        left, out, so_far = a[i : i + STRIP], c[i : i + STRIP], _rows_of(start, i, i + STRIP)
        if not AVX512 and a.strides[0] == 4 and n >= 64 and len(left) == STRIP:
            strip = _strip_on_stack(k, STRIP)  # in a transposed a, each column is another line
            _copy_strip(left.T, strip)
            left = strip.T
        for j in range(0, n, PANEL):
            panel = _panel_in(block, k, n, j) if j >= copied else b[:, j:]
            _tiles(left, panel, out[:, j : j + PANEL], so_far[:, j : j + PANEL])


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def _streamed(a: Array, b: Array, c: Array, start: Array) -> None:
    """One or two rows wait for memory, so they read b once, in the order in which it lies."""
    for i in range(len(c)):
        for j in range(0, c.shape[1], LANES):
            store(c, i, j, load(start, min(i, len(start) - 1), j) if len(start) else splat(0.0))
    for p in range(0, len(b), 8):
        for i in range(len(c)):
            _add_eight_rows(a, b, c, i, p)


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def product(a: Array, b: Array, c: Array, start: Array) -> None:
    """c = start + a b, where `start` is c itself, one row for every row, or no rows for zero.

    a has any strides, b has adjacent rows or adjacent columns, and c has adjacent columns.
    c may be wider than b, up to the end of a register. Those columns come out finite if b is.
    """
    (m, n), k = c.shape, b.shape[0]
    if m < 3 and b.strides[1] == 4 and k % 8 == 0:
        _streamed(a, b, c, start)
        return
    if 0 < m <= BLOCK and 0 < n <= SPAN and k <= DEPTH:
        _block_product(a, b, c, start)
        return
    depth = SHALLOW if m <= FEW_ROWS and b.strides[1] == 4 and b.strides[0] > 1024 else DEPTH
    for i in range(0, m, BLOCK):
        for p in range(0, max(k, 1), depth):
            left, out = a[i : i + BLOCK, p : p + depth], c[i : i + BLOCK]
            so_far = out if p else _rows_of(start, i, i + BLOCK)
            for j in range(0, n, SPAN):
                columns = slice(j, j + SPAN)
                _block_product(left, b[p : p + depth, columns], out[:, columns], so_far[:, columns])


def worth(rows: int, weights: int) -> int:
    """How many threads a product can keep busy. Fewer than eight rows take as long as eight."""
    return max(rows, 8) * weights // GRAIN


@helper(INT, INT, VIEW, VIEW, VIEW_OUT, VIEW)
def product_part(part: int, parts: int, a: Array, b: Array, c: Array, start: Array) -> None:
    """One part of `product`. The longer side of c is cut again and again, to keep parts square."""
    while parts > 1:
        half = parts // 2
        by_rows = len(c) >= c.shape[1]
        size, unit = (len(c), 6) if by_rows else (c.shape[1], PANEL)
        cut = span(size, unit, half, parts).start
        first, stop = (0, cut) if part < half else (cut, size)
        if by_rows:
            a, c, start = a[first:stop], c[first:stop], _rows_of(start, first, stop)
        else:
            b, c, start = b[:, first:stop], c[:, first:stop], start[:, first:stop]
        part, parts = (part, half) if part < half else (part - half, parts - half)
    product(a, b, c, start)
