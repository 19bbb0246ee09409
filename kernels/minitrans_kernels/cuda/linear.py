"""Matrix products, and the convolution that is made of one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import cublas
from .device import Array, cupy, empty, has_tf32, queue
from .elementwise import ACTIVATION_KERNELS, add_dropout
from .launch import blocks, dropout_arguments, launch
from .rows import gather_rows, gather_rows_backward
from .sums import add_column_sums

type Arrays = Sequence[Array]

_SMALL = 2**28  # multiply-adds; up to here, our own kernel beat cuBLASLt in the chain of a step
_PLAIN, _RELU, _MASK, _RESIDUAL = range(4)  # as in product.cu


def _tiled(xs: Arrays, weights: Arrays) -> bool:
    """Whether product.cu takes these maps, in one launch."""
    sizes = len(xs[0]), *weights[0].shape
    alike = len(weights) <= 3 and len({weight.shape for weight in weights}) == 1
    aligned = all(x.data.ptr % 16 == 0 for x in (*xs, *weights))
    small = 0 < math.prod(sizes) <= _SMALL and not any(size % 32 for size in sizes)
    return alike and aligned and small and has_tf32()


def _launch(name: str, grid: tuple[int, ...], warps: int, *arguments: Any) -> None:
    """An argument that is a list has an array for each map, and is filled up to three."""
    spelt = [x for a in arguments for x in ([*a, *[None] * 3][:3] if type(a) is list else [a])]
    launch(f"product.{name}", grid, 32 * warps, *spelt, EXACT=not queue().tf32, WARPS=warps)


def _small_products(
    xs: Arrays, weights: Arrays, biases: Arrays, turned: bool, summed: int = 1,
    then: int = _PLAIN, other: Array = None, mask: tuple[float, int, int] = (0, 0, 0),
) -> list[Array]:  # fmt: skip
    (rows, inner), columns = xs[0].shape, weights[0].shape[0 if turned else 1]
    ys = [empty(rows, columns) for _ in weights[::summed]]
    maps = [*xs], [*weights], [*biases], ys, summed, turned, inner, columns
    epilogue = then, other, *dropout_arguments(*mask, columns)
    _launch("small_product", (rows // 32, columns // 32, len(ys)), 4, *maps, *epilogue)
    return ys


def _product(
    x: Array, w: Array, turned: bool, bias: Array = None, relu: bool = False, add: Array = None
) -> Array:
    """add + x W + bias, or the same with W^T, and perhaps its ReLU"""
    columns = w.shape[0 if turned else 1]
    if _tiled([x], [w]):
        then = _RESIDUAL if add is not None else _RELU if relu else _PLAIN
        return _small_products([x], [w], [bias], turned, then=then, other=add)[0]
    if not x.size * columns:
        y = cupy().zeros((len(x), columns), np.float32) if add is None else add.copy()
        return cublas.unfused_epilogue(y, bias, relu)
    if 1 in w.shape:  # cuBLASLt may have no epilogue for a single row or column
        return cublas.unfused_epilogue(cublas.product(x, w, False, turned, add=add), bias, relu)
    return cublas.product(x, w, False, turned, add=add, bias=bias, relu=relu)


def _add_gradients(
    dys: Arrays, inputs: Callable[[], Array], dweights: Arrays, dbiases: Arrays
) -> None:
    """dW_j += inputs()^T dy_j;  db_j += the sum of dy_j over tokens"""
    targets = [grad for grad in (*dweights, *dbiases) if grad is not None]
    learning = [dweight for dweight in dweights if dweight is not None and dweight.size]

    def work() -> None:
        x: Array = inputs() if learning else None
        apart = len({target.data.ptr for target in targets}) == len(targets)  # none is tied
        if apart and len(learning) == len(dys) and _tiled([x, *dys], learning):
            rows, columns = learning[0].shape
            grid = rows // 32 + 1, columns // 32, len(dys)
            _launch("small_gradients", grid, 8, x, [*dys], learning, [*dbiases], *x.shape, columns)
            return
        for dy, dweight, dbias in zip(dys, dweights, dbiases, strict=True):
            if dweight is not None and dweight.size:
                cublas.product(x, dy, True, out=dweight, add=dweight)
            if dbias is not None:
                add_column_sums(dy, dbias)

    if targets and len(dys[0]):
        queue().aside(work, *targets)


def linear(x: Array, weight: Array, bias: Array) -> Array:
    return _product(x, weight, False, bias)


def linear_activation(x: Array, weight: Array, bias: Array, activation: str) -> tuple[Array, Array]:
    saved = _product(x, weight, False, bias, activation == "relu")
    return saved if activation == "relu" else ACTIVATION_KERNELS["gelu"](saved), saved


def linear_residual(
    skip: Array, x: Array, weight: Array, bias: Array, rate: float, key: int, first_row: int
) -> Array:
    mask = rate, key, first_row
    if _tiled([x], [weight]):
        return _small_products([x], [weight], [bias], False, 1, _RESIDUAL, skip, mask)[0]
    if rate:
        return add_dropout(skip, linear(x, weight, bias), *mask)
    return _product(x, weight, False, bias, add=skip)


def linear_backward(dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array) -> Array:
    return linears_backward([dy], x, [weight], [dweight], [dbias])


def relu_linear_backward(dy: Array, x: Array, weight: Array, dweight: Array, dbias: Array) -> Array:
    _add_gradients([dy], lambda: x, [dweight], [dbias])
    if _tiled([dy], [weight]):
        return _small_products([dy], [weight], [], True, then=_MASK, other=x)[0]
    return ACTIVATION_KERNELS["relu_backward"](_product(dy, weight, True), x)


def linears(x: Array, weights: Any, biases: Any) -> tuple[Array, ...]:
    if _tiled([x], weights):
        return tuple(_small_products([x] * len(weights), weights, biases, False))
    return tuple(linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True))


def linears_backward(dys: Any, x: Array, weights: Any, dweights: Any, dbiases: Any) -> Array:
    _add_gradients(dys, lambda: x, dweights, dbiases)
    if _tiled(dys, weights):
        return _small_products(dys, weights, [], True, summed=len(dys))[0]
    dx = None
    for dy, weight in zip(dys, weights, strict=True):
        dx = _product(dy, weight, True, add=dx)
    return dx


def dot_rows(x: Array, table: Array) -> Array:
    return _product(x, table, True)


def dot_rows_backward(dy: Array, x: Array, table: Array, dtable: Array) -> Array:
    _add_gradients([x], lambda: dy, [dtable], [None])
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
    dmatrix = None if dweight is None else dweight.reshape(-1, outputs)
    _add_gradients([dy], lambda: _side_by_side(x, taps, kernel), [dmatrix], [dbias])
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
