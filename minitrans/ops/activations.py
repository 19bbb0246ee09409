"""Elementwise functions, and the softmax.

Comparisons read the real part, so that a complex step passes through them.
"""

import math

import numpy as np

from ..backend import Array, array_module
from .contract import op

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715
# A minimax fit: sigmoid(x (c0 + c1 x^2 + c2 x^4 + ...)) is the normal distribution Phi(x).
_ERF_SERIES = (
    1.59576899, 0.0726678227, -6.59094928e-05, -1.10555892e-04,
    7.94622759e-06, -2.6729381e-07, 3.61872825e-09,
)  # fmt: skip


@op(x="...")
def relu(x: Array) -> Array:
    """y = max(x, 0)"""
    return array_module(x).where(x.real < 0, 0, x)


@op(dy="...", y="...")
def relu_backward(dy: Array, y: Array) -> Array:
    """dx = dy where y > 0, and 0 elsewhere"""
    return array_module(y).where(y.real > 0, dy, 0)


@op(x="...")
def gelu(x: Array) -> Array:
    """y = x sigmoid(u) with u = sqrt(8 / pi) (x + 0.044715 x^3). This is GPT-2's tanh form."""
    return x * sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x * x * x))


@op(dy="...", x="...")
def gelu_backward(dy: Array, x: Array) -> Array:
    """dx = dy (s + x s (1 - s) u') with s = sigmoid(u)"""
    s = sigmoid(_GELU_SLOPE * (x + _GELU_CUBIC * x * x * x))
    du = _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x)
    return dy * (s + x * s * (1 - s) * du)


def _erf_logit(x: Array) -> tuple[Array, Array]:
    """u, for which sigmoid(u) = Phi(x), and its slope. Past 10, where Phi is 1, u is linear."""
    squares = array_module(x).where((x * x).real > 100, 100, x * x)
    series: Array = 0
    slope: Array = 0
    for k, c in reversed(list(enumerate(_ERF_SERIES))):
        series = series * squares + c
        slope = slope * squares + (2 * k + 1) * c
    return x * series, slope


@op(x="...")
def erf_gelu(x: Array) -> Array:
    """y = x Phi(x) within 1e-7, which is BERT's form. NumPy has no erf, so Phi is a sigmoid."""
    return x * sigmoid(_erf_logit(x)[0])


@op(dy="...", x="...")
def erf_gelu_backward(dy: Array, x: Array) -> Array:
    """dx = dy (s + x s (1 - s) u') with s = sigmoid(u)"""
    u, du = _erf_logit(x)
    s = sigmoid(u)
    return dy * (s + x * s * (1 - s) * du)


@op(x="...")
def silu(x: Array) -> Array:
    """y = x sigmoid(x)"""
    return x * sigmoid(x)


@op(dy="...", x="...")
def silu_backward(dy: Array, x: Array) -> Array:
    """dx = dy (s + x s (1 - s)) with s = sigmoid(x)"""
    s = sigmoid(x)
    return dy * (s + x * s * (1 - s))


@op(x="...")
def tanh(x: Array) -> Array:
    """y = tanh(x)"""
    return array_module(x).tanh(x)


@op(dy="...", y="...")
def tanh_backward(dy: Array, y: Array) -> Array:
    """dx = dy (1 - y^2)"""
    return dy * (1 - y * y)


@op(x="...")
def sigmoid(x: Array) -> Array:
    """y = 1 / (1 + e^-x), or e^x / (1 + e^x) below 0, so that nothing overflows"""
    xp, negative = array_module(x), x.real < 0
    small = xp.exp(xp.where(negative, x, -x))
    return xp.where(negative, small, 1) / (1 + small)


@op(dy="...", y="...")
def sigmoid_backward(dy: Array, y: Array) -> Array:
    """dx = dy y (1 - y)"""
    return dy * y * (1 - y)


@op(scores="...")
def softmax(scores: Array) -> Array:
    """p = e^s / sum(e^s) along the last axis. A row that is all -inf gives zeros."""
    xp = array_module(scores)
    top = scores.real.max(axis=-1, keepdims=True)  # subtracting it changes nothing but overflow
    powers = xp.exp(scores - xp.where(top == -np.inf, 0, top))
    total = powers.sum(axis=-1, keepdims=True)
    return powers / xp.where(total == 0, 1, total)


@op(dp="...", p="...")
def softmax_backward(dp: Array, p: Array) -> Array:
    """ds = p (dp - <dp, p>): raising one score lowers every other probability."""
    return p * (dp - (dp * p).sum(axis=-1, keepdims=True))
