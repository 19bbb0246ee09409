"""Activations, dropout and rotary positions."""

import math
from functools import partial

import numpy as np

from .jit import FLOAT, INT, ROW, ROW_OUT, ROWS, ROWS_OUT, VIEW, VIEW_OUT, Array, helper, kernel
from .linear import linear
from .sharing import VALUES, shared_kernel, span
from .simd import LANES, below, exp, load, splat, store

RELU, GELU, TANH, SIGMOID, SILU, ERF_GELU = range(6)
ACTIVATIONS = {
    "relu": RELU, "gelu": GELU, "tanh": TANH, "sigmoid": SIGMOID, "silu": SILU, "erf_gelu": ERF_GELU
}  # fmt: skip
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_ERF_SERIES = (
    1.59576899, 0.0726678227, -6.59094928e-05, -1.10555892e-04,
    7.94622759e-06, -2.6729381e-07, 3.61872825e-09,
)  # fmt: skip


@helper()
def sigmoid_lanes(x: Array) -> Array:
    return 1.0 / (1.0 + exp(0.0 - x))


@helper()
def tanh_lanes(x: Array) -> Array:
    return 2.0 * sigmoid_lanes(x + x) - 1.0


@helper()
def _gelu_gate(x: Array) -> Array:
    """(1 + tanh(u)) / 2 is sigmoid(2 u)."""
    return sigmoid_lanes(x * (_GELU_SLOPE + _GELU_SLOPE * 0.044715 * x * x))


@helper()
def _erf_gate(x: Array) -> tuple[Array, Array]:
    """Phi(x) as a sigmoid, and the slope of that sigmoid's input."""
    squares = below(100.0, x * x, 100.0, x * x)
    series, slope = splat(0.0), splat(0.0)
    for k in range(6, -1, -1):
        series = series * squares + _ERF_SERIES[k]
        slope = slope * squares + (2 * k + 1) * _ERF_SERIES[k]
    return sigmoid_lanes(x * series), slope


@helper(INT, VIEW, VIEW_OUT)
def activate(kind: int, x: Array, y: Array) -> None:
    for j in range(0, x.shape[1], LANES):
        v = load(x, 0, j)
        if kind == RELU:
            store(y, 0, j, below(v, 0.0, 0.0, v))
        elif kind == GELU:
            store(y, 0, j, v * _gelu_gate(v))
        elif kind == ERF_GELU:
            store(y, 0, j, v * _erf_gate(v)[0])
        elif kind == SILU:
            store(y, 0, j, v * sigmoid_lanes(v))
        else:
            store(y, 0, j, tanh_lanes(v) if kind == TANH else sigmoid_lanes(v))


@shared_kernel(INT, ROWS, ROWS_OUT)
def _activate(part: int, parts: int, kind: int, x: Array, y: Array) -> None:
    some = span(x.shape[1], 16, part, parts)
    activate(kind, x[:, some], y[:, some])


@shared_kernel(INT, ROWS, ROWS, ROWS_OUT)
def _activate_backward(part: int, parts: int, kind: int, dy: Array, x: Array, dx: Array) -> None:
    some = span(x.shape[1], 16, part, parts)
    for j in range(some.start, some.stop, LANES):
        v, d = load(x, 0, j), load(dy, 0, j)
        if kind == RELU:
            store(dx, 0, j, below(0.0, v, d, 0.0))
        elif kind == SILU:
            gate = sigmoid_lanes(v)
            store(dx, 0, j, d * gate * (1.0 + v * (1.0 - gate)))
        elif kind == ERF_GELU:
            gate, slope = _erf_gate(v)
            store(dx, 0, j, d * gate * (1.0 + v * (1.0 - gate) * slope))
        elif kind != GELU:
            store(dx, 0, j, d * (1.0 - v) * (1.0 + v if kind == TANH else v))
        else:
            gate, slope = _gelu_gate(v), _GELU_SLOPE + _GELU_SLOPE * 3 * 0.044715 * v * v
            store(dx, 0, j, d * gate * (1.0 + v * (1.0 - gate) * slope))


def _forward(kind: int, x: Array) -> Array:
    y = np.empty_like(x)
    _activate(x.size // VALUES, kind, x.reshape(1, -1), y.reshape(1, -1))
    return y


def _backward(kind: int, dy: Array, x: Array) -> Array:
    dx = np.empty_like(x)
    _activate_backward(
        x.size // VALUES, kind, dy.reshape(1, -1), x.reshape(1, -1), dx.reshape(1, -1)
    )
    return dx


def linear_activation(
    x: Array, weight: Array, bias: Array | None, activation: str
) -> tuple[Array, Array]:
    before = linear(x, weight, bias)
    if activation == "gelu":
        return _forward(GELU, before), before
    flat = before.reshape(1, -1)
    _activate(flat.size // VALUES, RELU, flat, flat)
    return before, before


ACTIVATION_KERNELS = {name: partial(_forward, kind) for name, kind in ACTIVATIONS.items()} | {
    f"{name}_backward": partial(_backward, kind) for name, kind in ACTIVATIONS.items()
}


@kernel(ROW, ROW, INT, FLOAT, INT, INT, ROW_OUT)
def _dropout(
    skip: Array, x: Array, threshold: int, scale: float, key: int, first: int, y: Array
) -> None:
    u32, add = np.uint32, len(skip) > 0
    for i in range(len(x)):
        h = u32(u32(u32(i) + u32(first)) * u32(0x9E3779B1) + u32(key))
        h = u32(u32(h ^ (h >> u32(16))) * u32(0x85EBCA6B))
        h = u32(u32(h ^ (h >> u32(13))) * u32(0xC2B2AE35))
        kept = x[i] * (scale if h >= u32(threshold) else np.float32(0))
        y[i] = skip[i] + kept if add else kept


def add_dropout(skip: Array, x: Array, rate: float, key: int, first_row: int) -> Array:
    y, first = np.empty_like(x), first_row * x.shape[1] % 2**32
    threshold, scale = int(rate * 2**32), 1 / (1 - rate)
    _dropout(skip.ravel(), x.ravel(), threshold, scale, key % 2**32, first, y.ravel())
    return y


def dropout(x: Array, rate: float, key: int, first_row: int) -> Array:
    return add_dropout(x[:0], x, rate, key, first_row)


@kernel(ROWS, ROWS, ROWS, FLOAT, ROWS_OUT)
def turn(x: Array, cos: Array, sin: Array, sign: float, y: Array) -> None:
    half = cos.shape[1]
    for head in range(0, x.shape[1], 2 * half):
        first, second = y[:, head : head + half], y[:, head + half : head + 2 * half]
        for i in range(len(x)):
            for j in range(0, half, LANES):
                a, b = load(x, i, head + j), load(x, i, head + half + j)
                c, s = load(cos, i, j), load(sin, i, j) * sign
                store(first, i, j, a * c - b * s)
                store(second, i, j, a * s + b * c)


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    y = np.empty_like(x)
    turn(x, cos, sin, 1.0, y)
    return y


def rotate_backward(dy: Array, cos: Array, sin: Array) -> Array:
    dx = np.empty_like(dy)
    turn(dy, cos, sin, -1.0, dx)
    return dx
