"""Matrix products, and the convolution that is made of one."""

from functools import partial
from typing import Any

import numpy as np

from . import cublas
from .device import Array, Work, cupy, empty, has_tf32, queue
from .elementwise import gelu
from .launch import blocks, launch, launch_elements
from .rows import gather_rows, gather_rows_backward
from .sums import add_column_sums

_SMALL = 2**28  # multiply-adds; up to here, our own kernel beat cuBLASLt in the chain of a step


def _product(x: Array, w: Array, turned: bool, bias: Array = None, relu: bool = False) -> Array:
    """x W + bias, or x W^T + bias, and perhaps its ReLU"""
    rows, inner = x.shape
    columns = w.shape[0 if turned else 1]
    if not x.size * columns:
        return cublas.unfused_epilogue(cupy().zeros((rows, columns), np.float32), bias, relu)
    if 1 in w.shape:  # cuBLASLt may have no epilogue for a single row or column
        return cublas.unfused_epilogue(cublas.product(x, w, False, turned), bias, relu)
    tiled = rows % 32 == inner % 32 == columns % 32 == 0 and x.data.ptr % 16 == w.data.ptr % 16 == 0
    if not (tiled and x.size * columns <= _SMALL and has_tf32()):
        return cublas.product(x, w, False, turned, bias=bias, relu=relu)
    y = empty(rows, columns)
    arguments = x, w, bias, y, turned, relu, inner, columns
    grid = rows // 32, columns // 32
    launch("product.small_product", grid, 128, *arguments, EXACT=not queue().tf32)
    return y


def _add_gradients(dy: Array, inputs: Work, dweight: Array, dbias: Array) -> None:
    """dW += inputs()^T dy;  db += the sum of dy over tokens"""

    def work() -> None:
        if dweight is not None and dweight.size:
            matrix = dweight.reshape(-1, dy.shape[1])
            cublas.product(inputs(), dy, True, out=matrix, add=matrix)
        if dbias is not None:
            add_column_sums(dy, dbias)

    target = dbias if dweight is None else dweight
    if target is not None and len(dy):
        queue().aside(target, work)


def linear(x: Array, weight: Array, bias: Array) -> Array:
    return _product(x, weight, False, bias)


def linear_activation(x: Array, weight: Array, bias: Array, activation: str) -> tuple[Array, Array]:
    saved = _product(x, weight, False, bias, activation == "relu")
    return saved if activation == "relu" else gelu(saved), saved


def linear_backward(dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array) -> Array:
    _add_gradients(dy, lambda: x, dweight, dbias)
    return _product(dy, weight, True)


def linears(x: Array, weights: Any, biases: Any) -> tuple[Array, ...]:
    maps = zip(weights, biases, strict=True)
    return tuple(queue().together([partial(linear, x, weight, bias) for weight, bias in maps]))


def linears_backward(dys: Any, x: Array, weights: Any, dweights: Any, dbiases: Any) -> Array:
    maps = zip(dys, weights, dweights, dbiases, strict=True)
    parts = queue().together([partial(linear_backward, dy, x, *rest) for dy, *rest in maps])
    while len(parts) > 1:
        dx = empty(*x.shape)
        launch_elements("elementwise.add_up", *[*parts, None][:3], dx, dx.size)
        parts = [dx, *parts[3:]]
    return parts[0]


def dot_rows(x: Array, table: Array) -> Array:
    return _product(x, table, True)


def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array) -> Array:
    _add_gradients(x, lambda: dy, dtable, None)
    return _product(dy, table, False)


def _side_by_side(x: Array, taps: Any, kernel: int) -> Array:
    return gather_rows(x, taps).reshape(len(taps) // kernel, kernel * x.shape[1])


def convolve(x: Array, weight: Array, bias: Array, packing: Any, window: Any) -> Array:
    taps = _side_by_side(x, window.taps(packing), len(weight))
    return _product(taps, weight.reshape(-1, weight.shape[2]), False, bias)


def convolve_backward(
    dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array, packing: Any, window: Any
) -> Array:
    taps = window.taps(packing)
    kernel, width, outputs = weight.shape
    _add_gradients(dy, lambda: _side_by_side(x, taps, kernel), dweight, dbias)
    dtaps = _product(dy, weight.reshape(-1, outputs), True)  # (outputs, kernel * width)
    if window.padding == "none" or not packing.end_to_end:  # output t is not at row t
        dx = cupy().zeros_like(x)
        gather_rows_backward(dtaps.reshape(len(taps), width), taps, dx)
        return dx
    dx = empty(*x.shape)
    shape = kernel, int(window.dilation), int(window.offsets[0]), width, len(x)
    index = queue().upload(taps, np.int32)
    launch("rows.collect_taps", blocks(x.size, 256), 256, dtaps, index, dx, *shape)
    return dx
