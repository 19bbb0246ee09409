"""Convolution, a run of outputs at a time, so that their taps stay in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .jit import Array
from .linear import gather_rows, gather_rows_backward, linear, linear_backward

_RUN = 1024


def _runs(x: Array, taps: Array, kernel: int) -> Iterator[tuple[slice, Array, Array]]:
    """The outputs, the rows that they read, and those rows side by side."""
    for first in range(0, len(taps) // kernel, _RUN):
        index = taps[first * kernel : (first + _RUN) * kernel]
        side_by_side = gather_rows(x, index).reshape(len(index) // kernel, kernel * x.shape[1])
        yield slice(first, first + _RUN), index, side_by_side


def convolve(x: Array, weight: Array, bias: Array | None, packing: Any, window: Any) -> Array:
    taps, (kernel, inputs, outputs) = window.taps(packing), weight.shape
    y = np.empty((len(taps) // kernel, outputs), np.float32)
    for rows, _, side_by_side in _runs(x, taps, kernel):
        linear(side_by_side, weight.reshape(kernel * inputs, outputs), bias, y[rows])
    return y


def convolve_backward(
    dy: Array, x: Array, weight: Array, dweight: Array | None, dbias: Array | None,
    packing: Any, window: Any,
) -> Array:  # fmt: skip
    dx, (kernel, inputs, outputs) = np.zeros_like(x), weight.shape
    weight = weight.reshape(kernel * inputs, outputs)
    dweight = None if dweight is None else dweight.reshape(weight.shape)
    for rows, index, side_by_side in _runs(x, window.taps(packing), kernel):
        dtaps = linear_backward(dy[rows], side_by_side, weight, dweight, dbias)
        gather_rows_backward(dtaps.reshape(len(index), inputs), index, dx)
    return dx
