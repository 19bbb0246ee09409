"""Derivatives of a layer's output, with respect to its input or its weights.

A backward pass gives a row of the Jacobian J. A complex step gives J v = Im f(w + i h v) / h, in
which nothing is subtracted, so it is exact up to rounding (Martins et al. 2003).
"""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..backend import Array, array_module, like, to_host
from ..errors import InputError
from ..layers import NO_GRADS, Backward, Layer, Memory, Run, Tensors
from ..ops.contract import require
from ..packing import Batch, Packing
from ..training.arrays import inputs, numbers
from ..training.prediction import by_example, unlabelled
from .tracing import as_input, on_host

type Pass = Callable[[Run], tuple[Array, Backward]]

_STEP = 1e-30
_UNSAFE = "this needs layers and a loss that pass their gradient check with method='complex'"
_BLOCK = 1 << 26  # the most numbers of a Jacobian that `ntk` holds at a time


def jacobian(
    layer: Layer, x: Array, packing: Packing | None = None, memory: Memory | None = None
) -> Array:
    """J[i..., j...] = dy[i...] / dx[j...], from one backward pass for each output."""
    x = as_input(x, layer)
    if getattr(x, "dtype", np.dtype(int)).kind != "f":
        raise InputError("a Jacobian needs real input: ids have no gradient")
    y, backward = layer(x, Run(NO_GRADS, packing, memory))
    require_room("the Jacobian", y.size, x.size)
    rows = np.empty((y.size, *x.shape), y.dtype)
    for i in range(y.size):
        rows[i] = to_host(backward(_one_hot(i, y)))
    return rows.reshape(y.shape + x.shape)


class _Output:
    """A layer's output as a function of its weights, on a float64 copy.

    x is a `Batch`, packed rows as for `jacobian`, or several sequences as for `predict`.
    """

    def __init__(self, layer: Layer, x: Any, packing: Packing | None, memory: Memory | None):
        self.layer = float64_copy(layer)
        self.memory = memory
        form = "rows"
        if packing is None and not isinstance(x, Batch):
            x, packing, form = inputs(self.layer, x)
            packing = Packing([len(x)]) if form == "rows" else packing
            batch = unlabelled(self.layer, x, packing)
            x = batch if isinstance(batch, Batch) else x
        self.x, self.packing = x, packing
        self.grads = self.layer.zero_grads()
        self.y, self.backward = self(Run(self.grads))
        shaped = by_example(self.y, self.layer, batch, "tokens") if form == "tokens" else self.y
        self.shape: tuple[int, ...] = shaped.shape

    def __call__(self, run: Run, step: Array = None) -> tuple[Array, Backward]:
        x = self.x if step is None else self.x + step
        memory = self.memory
        if memory is not None:
            memory = Memory(
                as_input(to_host(memory.states), self.layer), memory.packing, memory.ids
            )
        return self.layer(as_input(x, self.layer), run.over(self.packing, memory))

    def rows(self, first: int, stop: int) -> Array:
        """(stop - first, weights): the gradients of these outputs, in flat order."""
        found = np.empty((stop - first, len(self.grads.flat)))
        for i in range(first, stop):
            self.grads.flat[...] = 0
            self.backward(_one_hot(i, self.y))
            found[i - first] = to_host(self.grads.flat)
        return found


def parameter_jacobian(
    layer: Layer, x: Any, packing: Packing | None = None, memory: Memory | None = None
) -> Array:
    """J[i..., k] = dy[i...] / dw[k], for the trained weights w in flat order."""
    output = _Output(layer, x, packing, memory)
    count, weights = output.y.size, len(output.grads.flat)
    require_room("the Jacobian", count, weights)
    return output.rows(0, count).reshape(*output.shape, weights)


def ntk(
    layer: Layer, x: Any, packing: Packing | None = None, memory: Memory | None = None
) -> Array:
    """The neural tangent kernel J J^T (Jacot et al. 2018), with the output's shape twice."""
    output = _Output(layer, x, packing, memory)
    count = output.y.size
    require_room("the kernel", count, count)
    kernel = np.empty((count, count))
    step = max(1, _BLOCK // max(len(output.grads.flat), 1))
    for first in range(0, count, step):
        stop = min(first + step, count)
        block = output.rows(first, stop)  # (step, weights)
        kernel[first:stop, first:stop] = block @ block.T
        for i in range(first):  # earlier rows are computed again, to save memory
            kernel[i, first:stop] = kernel[first:stop, i] = block @ output.rows(i, i + 1)[0]
    return kernel.reshape(output.shape + output.shape)


def jvp(
    layer: Layer,
    x: Any,
    vector: Array = None,
    packing: Packing | None = None,
    memory: Memory | None = None,
    *,
    dx: Array = None,
) -> Array:
    """How fast the output changes as the weights move along `vector`, and the input along `dx`."""
    require(vector is not None or dx is not None, "jvp needs a direction: give vector, dx or both")
    output = _Output(layer, x, packing, memory)
    v = np.zeros(len(output.grads.flat)) if vector is None else weight_vector(vector, output.layer)
    function: Pass = output
    if dx is not None:
        is_real = not isinstance(output.x, Batch) and output.x.dtype.kind == "f"
        require(is_real, "dx needs real input: ids have no gradient")
        dx = numbers(dx, "dx")[0].astype(float)
        require(dx.shape == numbers(x, "x")[0].shape, "dx must have the shape of x")
        dx = dx.reshape(output.x.shape)
        function = partial(output, step=1j * _STEP * dx)
    return complex_step(output.layer, function, v, dx)[0].reshape(output.shape)


def complex_step(
    layer: Layer, function: Pass, v: Array, dx: Array = None, trace: Any = None
) -> tuple[Array, Array]:
    """The slopes along v of a pass's output, and of its gradient. The layer is left complex."""
    flat = layer.weights.flat
    moved = to_host(flat).real.astype(complex)
    moved[: len(v)] += 1j * _STEP * v  # frozen weights come last
    grads = layer.bind(array_module(flat).asarray(moved)).zero_grads()
    for parameter in layer.parameters().values():
        if parameter.role == "statistic":  # it has no gradient, so it must not move
            parameter.value[...] = parameter.value.real
    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        try:
            y, backward = function(Run(grads, trace=trace))
            dy = np.random.default_rng(0).standard_normal(y.shape) if np.ndim(y) else 1.0
            dinput = backward(like(dy, y) if np.ndim(y) else dy)
        except (TypeError, InputError, np.exceptions.ComplexWarning) as error:
            if isinstance(error, InputError) and "complex" not in str(error):
                raise  # the data does not fit the model
            raise InputError(f"{_UNSAFE} ({error})") from error
    slope, gradient = to_host(y).imag / _STEP, to_host(grads.flat)

    # <dy, J v> must equal <backward(dy), v>. An operation such as abs hides its part of J v.
    pairs = [(gradient.real, v)] if dx is None else [(gradient.real, v), (to_host(dinput).real, dx)]
    gap = np.vdot(dy, slope) - sum(np.vdot(g, direction) for g, direction in pairs)
    scale = sum((norm(g) + 1e-3) * norm(direction) for g, direction in pairs)
    require(trace or not abs(gap) > 1e-9 * scale, _UNSAFE)
    return slope, gradient.imag / _STEP


def float64_copy(layer: Layer) -> Layer:
    require(isinstance(layer, Layer), f"the model must be a Layer, not {type(layer).__name__}")
    return layer.copy(np.float64)


def weight_vector(vector: Any, layer: Layer) -> Array:
    """A direction in the trained weights, as a flat host array."""
    flat = vector.flat if isinstance(vector, Tensors) else vector
    v = np.asarray(on_host(flat), float)
    size = sum(p.size for p in layer.parameters().values() if not p.frozen)
    require(v.shape == (size,), f"the vector has shape {v.shape}, but must have ({size},)")
    return v


def require_room(what: str, rows: int, columns: int) -> None:
    """Refuse a float64 array that would take over half of the machine's or container's memory."""
    memory = 16 << 30  # a guess, where the system does not say
    with suppress(AttributeError, OSError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if (size := 8 * rows * columns) > memory / 2:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB for {rows:,} by {columns:,} numbers, which is "
            f"over half of the {memory / 1e9:,.1f} GB of memory: use less data, or freeze weights"
        )


def _one_hot(i: int, y: Array) -> Array:
    return like((np.arange(y.size) == i).reshape(y.shape), y)
