"""The matrix product of `precision=tf32`, which runs on pairs of 16-bit integers.

Each row of A and each column of B is scaled to a length of 32,767 over a block of the sum, and
rounded. By Cauchy and Schwarz no sum can then pass 2^31, and the error is under TF32's. One
instruction multiplies and adds a pair in each lane, which is twice a fused multiply-add.

A word is 32 bits that hold terms p and p + LANES of a sum, so that pairing needs no shuffle. After
its words, a rounded row or column holds the scale that undoes the rounding. NaN spreads by that.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir

from .. import cpu_tf32
from .jit import INT, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, inlined
from .simd import (
    AVX2,
    AVX512,
    FEATURES,
    FLOATS,
    I64,
    INTS,
    LANES,
    VECTOR,
    Matrix,
    broadcast,
    call,
    lane_sum,
    load,
    multiply_add,
    primitive,
    shuffle,
    splat,
    store,
)
from .tiles import PANEL, Arithmetic, down, transpose_square
from .views import matrix, on_stack

# The first two Zen cores have one integer multiplier beside two for floats, and would gain nothing.
GAINS = AVX2 and binding.get_host_cpu_name() not in ("znver1", "znver2")
_SHORTEST = 32  # a product with a shorter side does not repay the rounding

_VNNI = ("+avx512vnni" if AVX512 else "+avxvnni") in FEATURES
_PMADD = ("+avx512bw" if AVX512 else "+avx2") in FEATURES
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_LENGTH = np.float32(32767)
_TINY = np.float32(1e-36)  # added to a squared length, so that zeros have a scale
_DEPTH = 256  # terms in a block of the sum
_SPAN = 640  # columns of B in a block
_STRIP = 48  # rows of A that pass over a block together
_STRIPS = 8 * _STRIP  # rows of a transposed A that are rounded together

_block_on_stack = on_stack((_DEPTH // 2 + LANES) * _SPAN)
_strips_on_stack = on_stack((_DEPTH // 2 + LANES) * _STRIPS)
_row_on_stack = on_stack(_SPAN)


def suits(a: Array, b: Array) -> bool:
    """Whether to use this product. That follows from the processor's kind, never from a timing."""
    return GAINS and cpu_tf32.get() and min(len(a), *b.shape) >= _SHORTEST


def _add_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """total + a.low b.low + a.high b.high in each lane. Registers of floats carry the integers."""
    total = builder.bitcast(total, INTS)
    a, b = builder.bitcast(a, _SHORTS), builder.bitcast(b, _SHORTS)
    if _VNNI:
        total = call(builder, f"x86.avx512.vpdpwssd.{32 * LANES}", INTS, total, a, b)
    elif _PMADD:
        name = "x86.avx512.pmaddw.d.512" if AVX512 else "x86.avx2.pmadd.wd"
        total = builder.add(total, call(builder, name, INTS, a, b))
    else:  # this file is compiled on every processor
        wide = ir.VectorType(INTS.element, 2 * LANES)
        terms = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        for half in (0, 1):
            total = builder.add(total, shuffle(builder, terms, terms, [*range(half, 2 * LANES, 2)]))
    return builder.bitcast(total, FLOATS)


def _scaled(builder: Any, total: Any, a: Matrix, b: Matrix, i: Any, j: Any) -> Any:
    """The integer sum as a float, times the scales of its row and its columns."""
    last = builder.sub(b.rows, I64(1))
    total = builder.sitofp(builder.bitcast(total, INTS), FLOATS)
    total = builder.fmul(total, broadcast(builder, a.element(i, last)))
    return builder.fmul(total, b.load_whole(last, j))


_PAIRS = Arithmetic(_add_pairs, _scaled, extra=1)
_wide = down(6, PANEL // LANES, _PAIRS)
_narrow = down(8, 1, _PAIRS)


@primitive(VECTOR)
def _paired(builder: Any, low: Any, high: Any, factor: Any) -> Any:
    """round(low factor) and round(high factor), as the two halves of each lane"""
    rounder = FLOATS([1.5 * 2**23] * LANES)  # adding it leaves the nearest integer in the low bits
    low = builder.bitcast(multiply_add(builder, low, factor, rounder), INTS)
    high = builder.bitcast(multiply_add(builder, high, factor, rounder), INTS)
    low = builder.and_(low, INTS([0xFFFF] * LANES))
    return builder.bitcast(builder.or_(low, builder.shl(high, INTS([16] * LANES))), FLOATS)


@primitive(VECTOR)
def _root(builder: Any, x: Any) -> Any:
    return call(builder, f"sqrt.v{LANES}f32", FLOATS, x)


@helper()
def _words(terms: int) -> int:
    return -(-terms // (2 * LANES)) * LANES


@helper(VIEW, ROWS_OUT)
def _round_rows(x: Array, rounded: Array) -> None:
    """(rows, terms) to (rows, words + 1), for sums that run along the rows"""
    words = _words(x.shape[1])
    for i in range(len(x)):
        even, odd = splat(0.0), splat(0.0)
        for p in range(0, x.shape[1], 2 * LANES):
            low, high = load(x, i, p), load(x, i, p + LANES)
            even, odd = even + low * low, odd + high * high
        rounded[i, words] = math.sqrt(lane_sum(even + odd) + _TINY) / _LENGTH
    for i in range(len(x)):
        factor = splat(np.float32(1) / rounded[i, words])
        for w in range(0, words, LANES):
            store(rounded, i, w, _paired(load(x, i, 2 * w), load(x, i, 2 * w + LANES), factor))


@inlined
def _group(block: Array, words: int, first: int, size: int) -> Array:
    """Where the `size` rounded columns from `first` on lie: (words + 1, size)"""
    return matrix(block, first * (words + LANES), words + LANES, size)[: words + 1]


@helper(VIEW, ROWS_OUT, INT)
def _round_columns(x: Array, block: Array, size: int) -> None:
    """(terms, columns) to groups of that size, for sums that run down the columns"""
    (terms, columns), words = x.shape, _words(len(x))
    factors = _row_on_stack(1, _SPAN)
    factors[0, : columns + LANES] = _TINY
    for top in range(0, terms, 8):  # a few rows at a time, to read x in the order of memory
        for j in range(0, columns, LANES):
            total = load(factors, 0, j)
            for p in range(top, min(top + 8, terms)):
                value = load(x, p, j)
                total += value * value
            store(factors, 0, j, total)
    for j in range(0, columns, LANES):
        scale = _root(load(factors, 0, j)) / _LENGTH
        store(_group(block, words, j - j % size, size), words, j % size, scale)
        store(factors, 0, j, 1.0 / scale)
    for top in range(0, words, 4):
        p = top + top // LANES * LANES
        for first in range(0, columns, size):
            group = _group(block, words, first, size)
            for j in range(first, min(first + size, columns), LANES):
                factor = load(factors, 0, j)
                for r in range(4):
                    low = load(x, p + r, j) if p + r < terms else splat(0.0)
                    high = load(x, p + r + LANES, j) if p + r + LANES < terms else splat(0.0)
                    store(group, top + r, j - first, _paired(low, high, factor))


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def _block_product(a: Array, b: Array, c: Array, start: Array) -> None:
    (m, n), words = c.shape, _words(len(b))
    block = _block_on_stack(_SPAN, words + LANES)
    strips = _strips_on_stack(_STRIPS, words + LANES)
    if b.strides[1] == 4:
        _round_columns(b, block, PANEL)
    else:
        for j in range(0, n, PANEL):
            _round_rows(b[:, j : j + PANEL].T, strips)
            panel = matrix(block, j * (words + LANES), words + LANES, PANEL)
            for i in range(0, min(PANEL, n - j), LANES):
                for w in range(0, words + 1, LANES):
                    transpose_square(strips[: n - j, : words + 1], panel, i, w)
    for i in range(0, m, _STRIP):
        if a.strides[1] == 4:
            _round_rows(a[i : i + _STRIP], strips)
            left = strips[:, : words + 1]
        else:
            if i % _STRIPS == 0:
                _round_columns(a[i : i + _STRIPS].T, strips, _STRIP)
            left = _group(strips, words, i % _STRIPS, _STRIP)[:, :_STRIP].T
        out, so_far = c[i : i + _STRIP], start[i : i + _STRIP] if len(start) > 1 else start
        for j in range(0, n, PANEL):
            panel = _group(block, words, j, PANEL)
            if n - j > PANEL - LANES:
                _wide(left, panel, out[:, j : j + PANEL], so_far[:, j : j + PANEL])
                continue
            for q in range(j, n, LANES):
                _narrow(left, panel[:, q - j :], out[:, q : q + LANES], so_far[:, q : q + LANES])


@helper(VIEW, VIEW, VIEW_OUT, VIEW)
def paired_product(a: Array, b: Array, c: Array, start: Array) -> None:
    """As `product`, for an a that has adjacent rows or adjacent columns."""
    for j in range(0, c.shape[1], _SPAN):
        columns = slice(j, j + _SPAN)
        for p in range(0, len(b), _DEPTH):
            terms = slice(p, p + _DEPTH)
            so_far = c[:, columns] if p else start[:, columns]
            _block_product(a[:, terms], b[terms, columns], c[:, columns], so_far)
