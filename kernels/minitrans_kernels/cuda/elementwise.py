"""Launchers of elementwise.cu."""

from functools import partial
from typing import Any

from .device import Array, empty
from .launch import dropout_arguments, launch_elements

_KINDS = "relu", "gelu", "silu", "erf_gelu"  # as in elementwise.cu


def _activation(kind: int, x: Array) -> Array:
    y = empty(*x.shape)
    launch_elements("elementwise.activation", x, y, kind, y.size)
    return y


def _activation_backward(kind: int, dy: Array, saved: Array) -> Array:
    dx = empty(*dy.shape)
    launch_elements("elementwise.activation_backward", dy, saved, dx, kind, dx.size)
    return dx


ACTIVATION_KERNELS: dict[str, Any] = {}
for _kind, _name in enumerate(_KINDS):
    ACTIVATION_KERNELS[_name] = partial(_activation, _kind)
    ACTIVATION_KERNELS[f"{_name}_backward"] = partial(_activation_backward, _kind)


def add_dropout(skip: Array, x: Array, rate: float, key: int, first_row: int) -> Array:
    y, mask = empty(*x.shape), dropout_arguments(rate, key, first_row, x.shape[1])
    launch_elements("elementwise.add_dropout", skip, x, y, *mask, y.size)
    return y


def dropout(x: Array, rate: float, key: int, first_row: int) -> Array:
    return add_dropout(None, x, rate, key, first_row)


def _rotate(x: Array, cos: Array, sin: Array, sign: float) -> Array:
    y = empty(*x.shape)
    launch_elements("elementwise.rotate", x, cos, sin, y, sign, cos.shape[1], x.shape[1], y.size)
    return y


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    return _rotate(x, cos, sin, 1.0)


def rotate_backward(dy: Array, cos: Array, sin: Array) -> Array:
    return _rotate(dy, cos, sin, -1.0)
