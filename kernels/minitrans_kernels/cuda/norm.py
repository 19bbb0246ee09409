"""Launchers of norm.cu."""

from typing import Any

from .device import Array, empty, queue
from .launch import blocks, launch
from .sums import add_column_sums


def _launch(name: str, x: Array, *arguments: Any) -> None:
    rows, width = x.shape
    launch(f"norm.{name}", blocks(rows, 4), 128, *arguments, width, rows, HELD=blocks(width, 32))


def _forward(x: Array, gain: Array, bias: Array, eps: float, relu: bool) -> Array:
    y = empty(*x.shape)
    _launch("norm_forward", x, x, gain, bias, y, float(eps), relu)
    return y


def _backward(
    dy: Array, x: Array, gain: Array, dgain: Array, dbias: Array, eps: float,
    skip: Array, y: Array, centre: bool,
) -> Array:  # fmt: skip
    dx = empty(*x.shape)
    saved = empty(len(x), 2)
    passed = None if y is None else empty(*x.shape)
    _launch("norm_backward", x, dy, x, gain, skip, y, passed, dx, saved, float(eps), centre)
    summed = dy if passed is None else passed
    if targets := [grad for grad in (dgain, dbias) if grad is not None]:
        queue().aside(lambda: add_column_sums(summed, dbias, dgain, x, saved), *targets)
    return dx


def layer_norm(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    return _forward(x, gain, bias, eps, False)


def layer_norm_relu(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    return _forward(x, gain, bias, eps, True)


def layer_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, dbias: Array, eps: float, skip: Array, y: Array
) -> Array:
    return _backward(dy, x, gain, dgain, dbias, eps, skip, y, True)


def rms_norm(x: Array, gain: Array, eps: float) -> Array:
    return _forward(x, gain, None, eps, False)


def rms_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, eps: float, skip: Array
) -> Array:
    return _backward(dy, x, gain, dgain, None, eps, skip, None, False)
