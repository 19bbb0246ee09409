"""Launchers of elementwise.cu."""

from .launch import Array, empty, launch

_RELU, _GELU = range(2)


def linear_activation(x: Array, weight: Array, bias: Array, activation: str) -> tuple[Array, Array]:
    before, kind = x @ weight, _GELU if activation == "gelu" else _RELU
    y = empty(*before.shape) if kind == _GELU else before
    launch("bias_activation", before, bias, y, kind, len(bias), y.size)
    return y, before


def _activation_backward(kind: int, dy: Array, saved: Array) -> Array:
    dx = empty(*dy.shape)
    launch("activation_backward", dy, saved, dx, kind, dx.size)
    return dx


def relu_backward(dy: Array, y: Array) -> Array:
    return _activation_backward(_RELU, dy, y)


def gelu_backward(dy: Array, x: Array) -> Array:
    return _activation_backward(_GELU, dy, x)


def add_dropout(skip: Array | None, x: Array, rate: float, key: int, first_row: int) -> Array:
    y, first = empty(*x.shape), first_row * x.shape[1] % 2**32
    launch("add_dropout", skip, x, y, int(rate * 2**32), 1 / (1 - rate), key % 2**32, first, y.size)
    return y


def dropout(x: Array, rate: float, key: int, first_row: int) -> Array:
    return add_dropout(None, x, rate, key, first_row)


def _rotate(x: Array, cos: Array, sin: Array, sign: float) -> Array:
    y = empty(*x.shape)
    launch("rotate", x, cos, sin, y, sign, cos.shape[1], x.shape[1], y.size)
    return y


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    return _rotate(x, cos, sin, 1.0)


def rotate_backward(dy: Array, cos: Array, sin: Array) -> Array:
    return _rotate(dy, cos, sin, -1.0)


def adamw(
    weights: Array, grads: Array, mean: Array, square: Array, scale: Array,
    lr: float, decay: float, beta1: float, beta2: float, eps: float, step: int,
) -> None:  # fmt: skip
    rates = 1 - lr * decay, lr / (1 - beta1**step), 1 - beta1, 1 - beta2, 1 / (1 - beta2**step), eps
    launch("adamw", weights, grads, mean, square, scale, *map(float, rates), len(weights))
