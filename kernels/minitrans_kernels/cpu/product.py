"""The matrix product behind the linear and attention kernels.

BLAS is as quick on large matrices, but a call costs more than one head of a short sentence, and
its thread pool fights with ours. Here a block of B is copied, in panels, to where it stays in the
cache. Strips of A pass over the panels, and tiles of C are summed in registers (Goto and van de
Geijn 2008, "Anatomy of High-Performance Matrix Multiplication").
"""

from .jit import BOOL, INT, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, inlined
from .pairs import paired_product
from .sharing import span
from .simd import AVX512, LANES, load, splat, store
from .tiles import (
    PANEL,
    STRIP,
    across,
    add_eight_rows,
    copy_panel,
    copy_strip,
    down,
    transpose_square,
)
from .views import matrix, on_stack

__all__ = ["GRAIN", "PANEL", "product", "product_part", "worth"]

DEPTH = 256  # rows of B in a panel
# With AVX-512, one panel at a time meets many rows of A. With less, a panel is too narrow to repay
# fetching them, so a short strip of A stays in the nearest cache and meets many panels.
SPAN = PANEL if AVX512 else 256  # columns of B in a block
BLOCK = 528 if AVX512 else 2112  # rows of A that pass over a block
FEW_ROWS = 24  # so few rows of A do not repay copying B
SHALLOW = 32  # rows of B that they meet at a time
GRAIN = 1 << 18  # multiply-adds that repay another thread

_wide = down(6, PANEL // LANES)
_short = down(4, PANEL // LANES)
_three_quarters = down(8, PANEL // LANES * 3 // 4)
_half = down(8, PANEL // LANES // 2)
_narrow = down(8, 1)
_fours, _fives, _sixes = across(4), across(5), across(6)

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
            copy_panel(b[p : p + depth, j:], _panel_in(block, k, n, j)[p:])
    for j in range(max(first, whole), n, PANEL):
        source, panel = b[:, j:], _panel_in(block, k, n, j)
        for i in range(0, panel.shape[1], LANES):
            if b.strides[1] == 4:
                for p in range(k):
                    store(panel, p, i, load(source, p, i))
            else:
                for p in range(0, k, LANES):
                    transpose_square(source.T, panel, i, p)


@helper()
def _by_shape(a: Array, panel: Array, c: Array, start: Array) -> None:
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
            copy_strip(left.T, strip)
            left = strip.T
        for j in range(0, n, PANEL):
            panel = _panel_in(block, k, n, j) if j >= copied else b[:, j:]
            _by_shape(left, panel, out[:, j : j + PANEL], so_far[:, j : j + PANEL])


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def _streamed(a: Array, b: Array, c: Array, start: Array) -> None:
    """A few rows wait for memory, so they read b once, in the order in which it lies."""
    m, whole = len(c), b.shape[1] // PANEL * PANEL
    for i in range(m):
        for j in range(0, c.shape[1], LANES):
            store(c, i, j, load(start, min(i, len(start) - 1), j) if len(start) else splat(0.0))
    if m < 3:
        for p in range(0, len(b), 8):
            for i in range(m):
                add_eight_rows(a, b, c, i, p)
    elif not AVX512:
        for p in range(0, len(b), SHALLOW):
            left, right, out = a[:, p : p + SHALLOW], b[p : p + SHALLOW], c[:, :whole]
            if -m % 6 <= min(-m % 5, -m % 4):  # whichever leaves the fewest rows idle
                _sixes(left, right, out)
            elif -m % 5 <= -m % 4:
                _fives(left, right, out)
            else:
                _fours(left, right, out)
            if whole < c.shape[1]:
                _block_product(left, right[:, whole:], c[:, whole:], c[:, whole:])


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def product(a: Array, b: Array, c: Array, start: Array) -> None:
    """c = start + a b, where `start` is c itself, one row for every row, or no rows for zero.

    a has any strides, b has adjacent rows or adjacent columns, and c has adjacent columns.
    c may be wider than b, up to the end of a register. Those columns come out finite if b is.
    """
    (m, n), k = c.shape, b.shape[0]
    few = k % 8 == 0 if m < 3 else m <= FEW_ROWS and k > SHALLOW and not AVX512
    if few and b.strides[1] == 4:
        _streamed(a, b, c, start)
        return
    if 0 < m <= BLOCK and 0 < n <= SPAN and k <= DEPTH:
        _block_product(a, b, c, start)
        return
    for i in range(0, m, BLOCK):
        for p in range(0, max(k, 1), DEPTH):
            left, out = a[i : i + BLOCK, p : p + DEPTH], c[i : i + BLOCK]
            so_far = out if p else _rows_of(start, i, i + BLOCK)
            for j in range(0, n, SPAN):
                columns = slice(j, j + SPAN)
                _block_product(left, b[p : p + DEPTH, columns], out[:, columns], so_far[:, columns])


def worth(rows: int, weights: int) -> int:
    """How many threads a product can keep busy. Fewer than eight rows take as long as eight."""
    return max(rows, 8) * weights // GRAIN


@helper(INT, INT, BOOL, VIEW, VIEW, VIEW_OUT, VIEW)
def product_part(
    part: int, parts: int, paired: bool, a: Array, b: Array, c: Array, start: Array
) -> None:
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
    if paired:
        paired_product(a, b, c, start)
    else:
        product(a, b, c, start)
