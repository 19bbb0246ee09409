"""The GRU's gates for one step."""

import numpy as np

from .elementwise import sigmoid_lanes, tanh_lanes
from .jit import ROWS, ROWS_OUT, Array, helper, kernel
from .simd import LANES, load, store


@helper()
def _gates(from_x: Array, from_h: Array, i: int, j: int) -> tuple[Array, Array, Array]:
    w = from_x.shape[1] // 3
    reset = sigmoid_lanes(load(from_x, i, j) + load(from_h, i, j))
    keep = sigmoid_lanes(load(from_x, i, w + j) + load(from_h, i, w + j))
    return reset, keep, tanh_lanes(load(from_x, i, 2 * w + j) + reset * load(from_h, i, 2 * w + j))


@kernel(ROWS, ROWS, ROWS, ROWS_OUT)
def _forward(from_x: Array, from_h: Array, h: Array, y: Array) -> None:
    for i in range(len(h)):
        for j in range(0, h.shape[1], LANES):
            _, keep, new = _gates(from_x, from_h, i, j)
            store(y, i, j, new + keep * (load(h, i, j) - new))


@kernel(ROWS, ROWS, ROWS, ROWS, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _backward(
    dy: Array, from_x: Array, from_h: Array, h: Array, dfrom_x: Array, dfrom_h: Array, dh: Array
) -> None:
    w = h.shape[1]
    for i in range(len(h)):
        for j in range(0, w, LANES):
            d, (reset, keep, new) = load(dy, i, j), _gates(from_x, from_h, i, j)
            dnew = d * (1.0 - keep) * (1.0 - new * new)
            dkeep = d * (load(h, i, j) - new) * keep * (1.0 - keep)
            dreset = dnew * load(from_h, i, 2 * w + j) * reset * (1.0 - reset)
            for out, dlast in ((dfrom_x, dnew), (dfrom_h, dnew * reset)):
                store(out[:, :w], i, j, dreset)
                store(out[:, : 2 * w], i, w + j, dkeep)
                store(out, i, 2 * w + j, dlast)
            store(dh, i, j, d * keep)


def gru_step(from_x: Array, from_h: Array, h: Array) -> Array:
    y = np.empty_like(h)
    _forward(from_x, from_h, h, y)
    return y


def gru_step_backward(
    dy: Array, from_x: Array, from_h: Array, h: Array
) -> tuple[Array, Array, Array]:
    grads = np.empty_like(from_x), np.empty_like(from_h), np.empty_like(h)
    _backward(dy, from_x, from_h, h, *grads)
    return grads
