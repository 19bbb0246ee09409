"""Launchers of updates.cu."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from .cublas import product
from .device import Array, empty, queue
from .launch import blocks, launch, launch_elements
from .sums import total

_BLOCKS = 16  # for each of Muon's matrices


def sum_of_squares(x: Array) -> Array:
    return total(x, squared=True)


def clip_scale(norm: Array, limit: float) -> Array:
    scale = empty(1)
    launch("updates.clip_scale", 1, 1, norm, scale, float(limit))
    return scale


def adamw(
    weights: Array, grads: Array, mean: Array, square: Array, scale: Array,
    lr: float, decay: float, beta1: float, beta2: float, eps: float, step: int,
) -> None:  # fmt: skip
    changing = [queue().upload(x, np.float32) for x in (lr, 1 - beta1**step, 1 - beta2**step)]
    fixed = map(float, (decay, 1 - beta1, 1 - beta2, eps))
    arrays = weights, grads, mean, square, scale
    launch_elements("updates.adamw", *arrays, *changing, *fixed, len(weights))


def nesterov(grads: Array, velocity: Array, scale: Array, momentum: float) -> Array:
    direction = empty(*grads.shape)
    arguments = grads, velocity, None, direction, None, scale, float(momentum), grads.size
    launch("updates.nesterov", blocks(grads.size, 1024), 256, *arguments)
    return direction


def descend(weights: Array, direction: Array, scale: Array, lr: float, decay: float) -> None:
    rate = queue().upload(lr, np.float32)
    arguments = weights, None, direction, scale, rate, 1.0, float(decay), weights.size
    launch("updates.descend", blocks(weights.size, 1024), 256, *arguments)


def _orthogonalize(x: Array, squares: Array) -> Array:
    """x is (matrices, rows, columns), and each row of `squares` adds up to a squared norm."""
    count, rows, columns = x.shape
    launch("updates.unit_norm", (_BLOCKS, count), 256, x, squares, rows * columns)
    tall = rows > columns
    for _ in range(5):
        gram = product(x, x, tall, not tall)
        mixer = product(gram, gram, add=gram, alpha=2.0315, beta=-4.775)
        x = product(*((x, mixer) if tall else (mixer, x)), add=x, beta=3.4445)
    return x


def muon(
    weights: Array, grads: Array, velocity: Array, scale: Array,
    matrices: Any, lr: float, decay: float, momentum: float,
) -> None:  # fmt: skip
    """Matrices of one shape make a stack, and the stacks go side by side."""
    by_shape = defaultdict(list)
    for start, rows, columns in matrices:
        by_shape[rows, columns].append(start)
    starts = {shape: queue().upload(found, np.int32) for shape, found in by_shape.items()}

    works = []
    for (rows, columns), where in starts.items():
        stack = empty(len(where), rows, columns)
        squares = empty(len(where), _BLOCKS)
        arguments = grads, velocity, where, stack, squares, scale, float(momentum), rows * columns
        launch("updates.nesterov", (_BLOCKS, len(where)), 256, *arguments)
        works.append(partial(_orthogonalize, stack, squares))

    rate = queue().upload(lr, np.float32)
    for where, stack in zip(starts.values(), queue().together(works), strict=True):
        count, rows, columns = stack.shape
        numbers = 0.2 * max(rows, columns) ** 0.5, float(decay), rows * columns
        launch(
            "updates.descend", (_BLOCKS, count), 256, weights, where, stack, scale, rate, *numbers
        )
