"""Passes over the flat parameter buffer."""

import numpy as np

from .jit import FLOAT, ROW, ROW_OUT, ROWS, Array, kernel
from .simd import LANES, lane_sum, load, splat


@kernel(ROWS)
def _sum_of_squares(x: Array) -> float:
    total = 0.0
    for first in range(0, x.shape[1], 256 * LANES):  # short float32 sums into one float64 sum
        part = splat(0.0)
        for j in range(first, min(first + 256 * LANES, x.shape[1]), LANES):
            part += load(x, 0, j) * load(x, 0, j)
        total += lane_sum(part)
    return total


def sum_of_squares(x: Array) -> Array:
    return np.array([_sum_of_squares(x[None])], np.float32)


@kernel(ROW_OUT, ROW, ROW_OUT, ROW_OUT, *[FLOAT] * 7)
def _adamw(
    weights: Array, grads: Array, mean: Array, square: Array, scale: float, keep: float,
    step_size: float, new1: float, new2: float, correction: float, eps: float,
) -> None:  # fmt: skip
    for i in range(len(weights)):
        g = grads[i] * scale
        m, s = mean[i] + new1 * (g - mean[i]), square[i] + new2 * (g * g - square[i])
        mean[i], square[i] = m, s
        weights[i] = weights[i] * keep - step_size * m / (np.sqrt(s * correction) + eps)


def adamw(
    weights: Array, grads: Array, mean: Array, square: Array, scale: Array,
    lr: float, decay: float, beta1: float, beta2: float, eps: float, step: int,
) -> None:  # fmt: skip
    if scale[0] > 0:
        rates = 1 - lr * decay, lr / (1 - beta1**step), 1 - beta1, 1 - beta2, 1 / (1 - beta2**step)
        _adamw(weights, grads, mean, square, scale[0], *rates, eps)


@kernel(ROW, ROW_OUT, FLOAT, FLOAT, ROW_OUT)
def _nesterov(grads: Array, velocity: Array, scale: float, momentum: float, out: Array) -> None:
    for i in range(len(grads)):
        g = grads[i] * scale if scale > 0 else np.float32(0)
        velocity[i] = momentum * velocity[i] + g
        out[i] = g + momentum * velocity[i]


def nesterov(grads: Array, velocity: Array, scale: Array, momentum: float) -> Array:
    direction = np.empty_like(grads)
    _nesterov(grads.ravel(), velocity.ravel(), scale[0], momentum, direction.ravel())
    return direction


@kernel(ROW_OUT, ROW, FLOAT, FLOAT)
def _descend(weights: Array, direction: Array, lr: float, decay: float) -> None:
    for i in range(len(weights)):
        weights[i] -= lr * (direction[i] + decay * weights[i])


def descend(weights: Array, direction: Array, scale: Array, lr: float, decay: float) -> None:
    if scale[0] > 0:
        _descend(weights.ravel(), direction.ravel(), lr, decay)
