"""Derivatives of a loss: each example's gradient, and the curvature.

`data` and `loss` are as for `fit`. Everything is computed on a float64 copy with dropout off, and
with respect to the weights that are not frozen.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backend import Array, to_host
from ..errors import InputError, notice
from ..layers import Backward, Layer, Run, Tensors
from ..models import Model
from ..models.objective import Objective
from ..ops.contract import require
from ..training.arrays import ArrayBatch, as_batch, forward, is_whole
from ..training.losses import Supervised, objective_for
from .jacobians import complex_step, float64_copy, require_room, weight_vector

_BASIS = 20  # how many vectors Lanczos iteration keeps


@dataclass(frozen=True)
class Sharpness:
    value: float  # the Hessian's largest eigenvalue
    vector: Tensors  # its eigenvector, of length 1
    products: int  # how many Hessian-vector products it took


class _Loss:
    """The mean loss on some data, as a function of the weights."""

    def __init__(self, model: Layer, data: Any, objective: Objective | None, loss: Any) -> None:
        require(objective is None or loss is None, "give loss or objective, not both")
        self.model = float64_copy(model)
        batch: Any = as_batch(self.model, data, loss)
        if isinstance(self.model, Model) and isinstance(batch, ArrayBatch):
            batch = batch.of_ids(self.model)
        require(batch.scored, "the data has no target that counts in the loss")
        self.batch = batch
        self.objective = objective or objective_for(self.model, loss, batch)
        self.grads = self.model.zero_grads()

    def __call__(self, run: Run) -> tuple[Array, Backward]:
        batch = self.batch
        if isinstance(batch, ArrayBatch) and not is_whole(batch.x):  # x turns complex with w
            batch = replace(batch, x=batch.x.astype(self.model.weights.flat.dtype))
        total, backward = self.objective(self.model, batch, run, 0.0)
        return total / batch.scored, lambda dloss: backward(dloss / batch.scored)

    def hessian_times(self, v: Array) -> Array:
        return complex_step(self.model, self, v)[1]


def example_gradients(
    model: Layer, data: Any, objective: Objective | None = None, *, loss: Any = None
) -> list[Tensors]:
    """The gradient of each example's own loss, summed over its tokens."""
    mean = _Loss(model, data, objective, loss)
    require_room("the examples' gradients", len(mean.batch), len(mean.grads.flat))
    dloss, batch = 1.0, mean.batch
    own = isinstance(mean.objective, Supervised) and callable(mean.objective.loss)
    if own and isinstance(batch, ArrayBatch) and not is_whole(batch.y):
        rows = len(forward(mean.model, batch, Run())[0])
        dloss = rows / batch.scored  # the objective counts a row's loss once for each number in y
    found = []
    for i in range(len(batch)):
        grads = mean.grads.zeros_like()
        _, backward = mean.objective(mean.model, batch.shard(i, i + 1), Run(grads), 0.0)
        backward(dloss)
        found.append(Tensors(grads.shapes, to_host(grads.flat)))
    return found


def hessian_vector_product(
    model: Layer, data: Any, vector: Array, objective: Objective | None = None, *, loss: Any = None
) -> Tensors:
    """H v = Im g(w + i h v) / h, where g is the mean loss's gradient (Pearlmutter 1994)."""
    mean = _Loss(model, data, objective, loss)
    return Tensors(mean.grads.shapes, mean.hessian_times(weight_vector(vector, mean.model)))


def gauss_newton_product(model: Layer, data: Any, vector: Array, *, loss: Any = None) -> Tensors:
    """G v = J^T H_y J v, for the output's Jacobian J and the loss's Hessian H_y by that output.

    In a complex step, the output's gradient is dy + i h H_y J v. Its real part brings in the
    network's own curvature, so without it the Hessian becomes G (Schraudolph 2002).
    """

    def outermost(layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        y, backward = layer.forward(x, replace(run, trace=None))
        return y, lambda dy: backward(1j * dy.imag)

    mean = _Loss(model, data, None, loss)
    v = weight_vector(vector, mean.model)
    mean.hessian_times(v)  # only the whole step can show that the code is complex-safe
    return Tensors(mean.grads.shapes, complex_step(mean.model, mean, v, trace=outermost)[1])


def sharpness(
    model: Layer,
    data: Any,
    objective: Objective | None = None,
    *,
    loss: Any = None,
    start: Tensors | None = None,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> Sharpness:
    """The Hessian's top eigenvalue. Gradient descent is stable while it is below 2 / the rate.

    `start` is a guess of the eigenvector, such as the one found some steps earlier.
    """
    mean = _Loss(model, data, objective, loss)
    size = len(mean.grads.flat)
    require(size, "sharpness needs a model with weights that are not frozen")
    require_room("the Lanczos basis", _BASIS, size)
    v = np.random.default_rng(seed).standard_normal(size)
    if start is not None:  # some noise stays, in case another eigenvalue has overtaken that one
        guess = weight_vector(start, mean.model)
        v = guess / np.linalg.norm(guess) + 0.1 * v / np.linalg.norm(v)
    value, vector, products = top_eigenpair(mean.hessian_times, v, tolerance)
    return Sharpness(value, Tensors(mean.grads.shapes, vector), products)


def top_eigenpair(
    product: Callable[[Array], Array], v: Array, tolerance: float, rounds: int = 15
) -> tuple[float, Array, int]:
    """Lanczos iteration: the best vector in the span of v, Hv, HHv, ... until H v is value * v.

    Power iteration would find the eigenvalue of the largest size, which may be negative. To bound
    memory, it starts again from the best vector when the basis is full.
    """
    size = _BASIS
    basis, small = np.zeros((size, len(v))), np.zeros((size, size))  # small = basis H basis^T
    for count in range(size * rounds):
        n = count % size + 1
        basis[n - 1] = v / np.linalg.norm(v)
        v = product(basis[n - 1])
        if not np.isfinite(v).all():
            raise InputError("the Hessian is not finite: has training diverged?")
        small[n - 1, :n] = basis[:n] @ v
        for _ in range(2):  # a second time, for what rounding left
            v = v - (basis[:n] @ v) @ basis[:n]
        values, vectors = np.linalg.eigh(small[:n, :n])
        residual = np.linalg.norm(v) * abs(vectors[-1, -1])
        if done := residual <= tolerance * np.abs(values).max():
            break
        if n == size:
            v = vectors[:, -1] @ basis
    if not done:
        notice(f"the top eigenvalue is only known to within {residual:.1g}")
    return float(values[-1]), vectors[:, -1] @ basis[:n], count + 1
