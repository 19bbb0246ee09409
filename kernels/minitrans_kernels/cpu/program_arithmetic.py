"""The steps of a program that stand for plain array arithmetic."""

from typing import Any

import numpy as np

from .jit import BOOL, INT, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, helper
from .program_steps import Function
from .simd import LANES, load, splat, store


@helper(VIEW, INT, VIEW_OUT, INT)
def copy_row(x: Array, i: int, y: Array, t: int) -> None:
    """y[t] = x[i], or zeros if x has no such row."""
    for j in range(0, y.shape[1], LANES):
        store(y, t, j, load(x, i, j) if 0 <= i < len(x) else splat(0.0))


@helper()
def _element(x: Array, t: int, j: int) -> Any:
    return x[min(t, len(x) - 1), min(j, x.shape[1] - 1)] if x.size else np.float32(0)


@helper()
def _of_numbers(function: int, x: float, a: float, b: float) -> Any:
    if function == Function.maximum or function == Function.minimum:
        return np.maximum(x, a) if function == Function.maximum else np.minimum(x, a)
    if function == Function.where:
        return a if x != 0 else b
    if function == Function.less or function == Function.less_equal:
        return np.float32(x < a if function == Function.less else x <= a)
    if function == Function.equal:
        return np.float32(x == a)
    if function == Function.power:
        return x * x if a == 2 else x**a
    if function == Function.sqrt or function == Function.exp:
        return np.sqrt(x) if function == Function.sqrt else np.exp(x)
    if function == Function.log or function == Function.log1p:
        return np.log(x) if function == Function.log else np.log1p(x)
    if function == Function.sin or function == Function.cos:
        return np.sin(x) if function == Function.sin else np.cos(x)
    return np.floor(x)


@helper(INT, ROWS, ROWS, ROWS, ROWS_OUT)
def elementwise(function: int, x: Array, a: Array, b: Array, y: Array) -> None:
    for t in range(len(y)):
        if function > Function.divide:
            for j in range(y.shape[1]):
                y[t, j] = _of_numbers(
                    function, _element(x, t, j), _element(a, t, j), _element(b, t, j)
                )
            continue
        own, other = min(t, len(x) - 1), min(t, len(a) - 1)
        for j in range(0, y.shape[1], LANES):
            left = load(x, own, j) if x.shape[1] > 1 else splat(x[own, 0])
            right = load(a, other, j) if a.shape[1] > 1 else splat(a[other, 0])
            if function == Function.add:
                store(y, t, j, left + right)
            elif function == Function.multiply:
                store(y, t, j, left * right)
            else:
                store(y, t, j, left - right if function == Function.subtract else left / right)


@helper(ROWS, INT, BOOL, ROWS_OUT)
def reduce_groups(x: Array, size: int, add: bool, y: Array) -> None:
    for t in range(len(y)):
        for group in range(y.shape[1]):
            total = np.float64(x[t, group * size])
            for j in range(group * size + 1, (group + 1) * size):
                total = total + x[t, j] if add else np.maximum(total, x[t, j])
            y[t, group] = total
