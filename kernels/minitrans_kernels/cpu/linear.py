"""Matrix products and row lookups."""

import numpy as np

from .dots import AT_ONCE, FEW, dots, few_dots
from .jit import BOOL, INDEX, NOTHING, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, kernel
from .product import product
from .simd import LANES, load, store


@kernel(VIEW, VIEW, ROWS_OUT, ROWS)
def linear_into(a: Array, b: Array, c: Array, start: Array) -> None:
    product(a, b, c, start)


@kernel(ROWS, ROWS, ROWS, BOOL, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _backward(
    dy: Array, x: Array, weight: Array, add: bool, dx: Array, dweight: Array, dbias: Array
) -> None:
    if len(dbias):
        for top in range(0, len(dy), 16):
            for j in range(0, dy.shape[1], LANES):
                total = load(dbias, 0, j)
                for i in range(top, min(top + 16, len(dy))):
                    total += load(dy, i, j)
                store(dbias, 0, j, total)
    product(x.T, dy, dweight, dweight)
    product(dy, weight.T, dx, dx if add else dx[:0])


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    y = np.empty((len(x), weight.shape[1]), np.float32)
    linear_into(x, weight, y, NOTHING if bias is None else bias[None])
    return y


def linears(x: Array, weights: Array, biases: Array) -> tuple[Array, ...]:
    return tuple(linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))


def linear_backward(
    dy: Array, x: Array, weight: Array, dweight: Array | None, dbias: Array | None
) -> Array:
    return linears_backward([dy], x, [weight], [dweight], [dbias])


def linears_backward(
    dys: Array, x: Array, weights: Array, dweights: Array, dbiases: Array
) -> Array:
    dx, add = np.empty_like(x), False
    for dy, weight, dweight, dbias in zip(dys, weights, dweights, dbiases, strict=True):
        dweight = NOTHING if dweight is None else dweight
        _backward(dy, x, weight, add, dx, dweight, NOTHING if dbias is None else dbias[None])
        add = True
    return dx


@kernel(VIEW, ROWS, VIEW_OUT)
def against_rows(x: Array, table: Array, y: Array) -> None:
    if len(x) == 1:
        for first in range(0, len(table), LANES):
            store(y, 0, first, dots(x, table, None, first))
    elif 1 < len(x) <= FEW:  # so few rows do not repay transposing the table
        for first in range(0, len(table), AT_ONCE):
            few_dots(x, table, first, y)
    else:
        product(x, table.T, y, y[:0])


def dot_rows(x: Array, table: Array) -> Array:
    y = np.empty((len(x), len(table)), np.float32)
    against_rows(x, table, y)
    return y


def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array | None) -> Array:
    if dtable is not None:
        linear_into(dy.T, x, dtable, dtable)
    return linear(dy, table, None)


@kernel(ROWS, INDEX, ROWS_OUT)
def _gather(x: Array, index: Array, y: Array) -> None:
    for i, row in enumerate(index):
        for j in range(0, y.shape[1], LANES):
            if row < 0:
                store(y, i, j, 0.0)
            else:
                store(y, i, j, load(x, row, j))


@kernel(ROWS, INDEX, ROWS_OUT)
def _scatter_add(dy: Array, index: Array, dx: Array) -> None:
    for i, row in enumerate(index):
        if row >= 0:
            for j in range(0, dy.shape[1], LANES):
                store(dx, row, j, load(dx, row, j) + load(dy, i, j))


def gather_rows(x: Array, index: Array) -> Array:
    y = np.empty((len(index), x.shape[1]), np.float32)
    _gather(x, np.ascontiguousarray(index, np.int64), y)
    return y


def gather_rows_backward(dy: Array, index: Array, dx: Array) -> None:
    _scatter_add(dy, np.ascontiguousarray(index, np.int64), dx)
