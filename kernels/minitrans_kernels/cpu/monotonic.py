"""A step of monotonic attention: a scan along each row."""

import numpy as np

from .jit import ROWS, ROWS_OUT, Array, kernel


@kernel(ROWS, ROWS, ROWS_OUT)
def _scan(stop: Array, previous: Array, reached: Array) -> None:
    for i in range(len(stop)):
        passed = np.float32(0)
        for j in range(stop.shape[1]):
            reached[i, j] = passed + previous[i, j]
            passed = (np.float32(1) - stop[i, j]) * reached[i, j]


@kernel(ROWS, ROWS, ROWS, ROWS_OUT, ROWS_OUT)
def _scan_back(da: Array, stop: Array, reached: Array, dstop: Array, dreached: Array) -> None:
    for i in range(len(stop)):
        later = np.float32(0)
        for j in range(stop.shape[1] - 1, -1, -1):
            dstop[i, j] = reached[i, j] * (da[i, j] - later)
            later = stop[i, j] * da[i, j] + (np.float32(1) - stop[i, j]) * later
            dreached[i, j] = later


def _reached(stop: Array, previous: Array) -> Array:
    reached = np.empty_like(stop)
    _scan(stop, previous, reached)
    return reached


def monotonic_step(stop: Array, previous: Array) -> Array:
    return stop * _reached(stop, previous)


def monotonic_step_backward(da: Array, stop: Array, previous: Array) -> tuple[Array, Array]:
    dstop, dreached = np.empty_like(stop), np.empty_like(stop)
    _scan_back(da, stop, _reached(stop, previous), dstop, dreached)
    return dstop, dreached
