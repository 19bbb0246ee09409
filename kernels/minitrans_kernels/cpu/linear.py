"""Matrix products and row lookups."""

import numpy as np

from . import blas, pairs
from .dots import AT_ONCE, FEW, dots, few_dots
from .jit import BOOL, INDEX, NOTHING, ROW, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, kernel
from .product import product, product_part, worth
from .sharing import shared_kernel, span
from .simd import LANES, load, store


@helper(VIEW, VIEW, VIEW_OUT)
def against_rows(x: Array, table: Array, y: Array) -> None:
    if len(x) == 1:
        for first in range(0, len(table), LANES):
            store(y, 0, first, dots(x, table, None, first))
    elif 1 < len(x) <= FEW:  # so few rows do not repay transposing the table
        for first in range(0, len(table), AT_ONCE):
            few_dots(x, table, first, y)
    else:
        product(x, table.T, y, y[:0])


@shared_kernel(BOOL, VIEW, VIEW, ROWS_OUT, ROWS)
def _product(
    part: int, parts: int, paired: bool, a: Array, b: Array, c: Array, start: Array
) -> None:
    if len(a) <= FEW and not len(start) and a.strides[1] == b.strides[0] == 4:
        some = span(c.shape[1], 16, part, parts)
        against_rows(a, b.T[some], c[:, some])
    else:
        product_part(part, parts, paired, a, b, c, start)


def _linear_into(a: Array, b: Array, c: Array, start: Array) -> None:
    """c = start + a b, as in `product`."""
    if blas.TAKES_LARGE and blas.suits(a, b):
        blas.product(a, b, c, start)
    else:
        _product(worth(len(a), b.size), pairs.suits(a, b), a, b, c, start)


@shared_kernel(BOOL, ROWS, ROWS, ROWS, BOOL, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _backward(
    part: int, parts: int, paired: bool, dy: Array, x: Array, weight: Array,
    add: bool, dx: Array, dweight: Array, dbias: Array,
) -> None:  # fmt: skip
    product_part(part, parts, paired, dy, weight.T, dx, dx if add else dx[:0])
    if len(dweight):
        product_part(part, parts, paired, x.T, dy, dweight, dweight)
    some = span(dbias.shape[1], 16, part, parts)
    for top in range(0, len(dy), 16):
        for j in range(some.start, some.stop, LANES):
            total = load(dbias, 0, j)
            for i in range(top, min(top + 16, len(dy))):
                total += load(dy, i, j)
            store(dbias, 0, j, total)


def linear(x: Array, weight: Array, bias: Array | None, y: Array = None) -> Array:
    y = np.empty((len(x), weight.shape[1]), np.float32) if y is None else y
    _linear_into(x, weight, y, NOTHING if bias is None else bias[None])
    return y


def linears(x: Array, weights: Array, biases: Array) -> tuple[Array, ...]:
    return tuple(linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))


def _backward_into(
    dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array, dx: Array, add: bool
) -> None:
    dweight = NOTHING if dweight is None else dweight
    dbias = NOTHING if dbias is None else dbias[None]
    if blas.TAKES_LARGE and blas.suits(x, weight):
        blas.product(dy, weight.T, dx, dx if add else NOTHING)
        if len(dweight):
            blas.product(x.T, dy, dweight, dweight)
        dx = dweight = NOTHING  # that leaves the bias
    threads, paired = worth(len(x), weight.size), pairs.suits(x, weight)
    _backward(threads, paired, dy, x, weight, add, dx, dweight, dbias)


def linear_backward(
    dy: Array, x: Array, weight: Array, dweight: Array | None, dbias: Array | None
) -> Array:
    dx = np.empty_like(x)
    _backward_into(dy, x, weight, dweight, dbias, dx, False)
    return dx


def linears_backward(
    dys: Array, x: Array, weights: Array, dweights: Array, dbiases: Array
) -> Array:
    dx = np.empty_like(x)
    for i, dy in enumerate(dys):
        _backward_into(dy, x, weights[i], dweights[i], dbiases[i], dx, i > 0)
    return dx


def dot_rows(x: Array, table: Array) -> Array:
    return linear(x, table.T, None)


def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array | None) -> Array:
    if dtable is not None:
        _linear_into(dy.T, x, dtable, dtable)
    return linear(dy, table, None)


@kernel(ROWS, INDEX, ROWS_OUT)
def _gather(x: Array, index: Array, y: Array) -> None:
    for i, row in enumerate(index):
        for j in range(0, y.shape[1], LANES):
            if row < 0:
                store(y, i, j, 0.0)
            else:
                store(y, i, j, load(x, row, j))


@kernel(ROWS, INDEX, ROW, INDEX, ROWS_OUT)
def _mix(x: Array, reads: Array, weights: Array, writes: Array, y: Array) -> None:
    """With no weights, it reads each row of x in turn, at a weight of 1."""
    for i, row in enumerate(writes):
        read, weight = (reads[i], weights[i]) if len(weights) else (i, np.float32(1))
        if row >= 0 and read >= 0:
            for j in range(0, x.shape[1], LANES):
                store(y, row, j, load(y, row, j) + weight * load(x, read, j))


def gather_rows(x: Array, index: Array) -> Array:
    y = np.empty((len(index), x.shape[1]), np.float32)
    _gather(x, np.ascontiguousarray(index, np.int64), y)
    return y


def gather_rows_backward(dy: Array, index: Array, dx: Array) -> None:
    mix_rows(dy, index, NOTHING.ravel(), index, dx)


def mix_rows(x: Array, reads: Array, weights: Array, writes: Array, y: Array) -> None:
    reads, writes = np.ascontiguousarray(reads, np.int64), np.ascontiguousarray(writes, np.int64)
    _mix(x, reads, weights, writes, y)
