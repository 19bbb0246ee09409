"""Second derivatives, by a complex step through the backward pass.

The gradient g(w) is complex-safe code like any other, so H v = Im g(w + i h v) / h, exactly. This
is Pearlmutter's (1994) product, with no second backward pass to write.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..backend import Array, array_module, to_host
from ..errors import InputError, notice
from ..layers import Run, Tensors
from ..models import Model
from ..models.objective import Objective
from ..packing import Batch

_STEP = 1e-30
_UNSAFE = "a Hessian needs layers that pass check_layer with method='complex'"


@dataclass(frozen=True)
class Sharpness:
    value: float  # the Hessian's largest eigenvalue
    vector: Tensors  # its eigenvector, of length 1
    products: int  # how many Hessian-vector products it took


class _Hessian:
    """v -> H v on flat host vectors, for the loss a token. It works on a copy of the model."""

    def __init__(self, model: Model, batch: Batch, objective: Objective | None) -> None:
        self.model, self.batch = model.copy(np.float64), batch
        self.objective = objective or model.objective()
        self.weights = to_host(self.model.weights.flat)
        self.xp = array_module(self.model.weights.flat)
        grads = self.model.zero_grads()
        self.shapes, self.size = grads.shapes, len(grads.flat)  # frozen weights lie after these

    def __call__(self, v: Array) -> Array:
        step = 1j * _STEP * np.pad(v, (0, len(self.weights) - self.size))
        self.model.bind(self.xp.asarray(self.weights + step))
        run, share = Run(self.model.zero_grads()), 1 / len(self.batch.targets)
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            try:
                loss, backward = self.objective(self.model, self.batch, run)
                backward(share)
            except (TypeError, np.exceptions.ComplexWarning) as error:
                raise InputError(f"{_UNSAFE} ({error})") from error
        gradient = to_host(run.require_grads().flat)
        slope = share * to_host(loss).imag / _STEP  # the same step checks the gradient
        if abs(slope - gradient.real @ v) > 1e-9 * np.linalg.norm(gradient) * np.linalg.norm(v):
            raise InputError(_UNSAFE)
        return gradient.imag / _STEP


def hessian_vector_product(
    model: Model, batch: Batch, vector: Array, objective: Objective | None = None
) -> Tensors:
    """H v in float64, for the loss a token outside training. v is laid out like the gradients."""
    hessian = _Hessian(model, batch, objective)
    v = np.asarray(to_host(vector.flat if isinstance(vector, Tensors) else vector), float)
    if v.shape != (hessian.size,):
        raise InputError(f"the vector has shape {v.shape}, but must have ({hessian.size},)")
    return Tensors(hessian.shapes, hessian(v))


def sharpness(
    model: Model,
    batch: Batch,
    objective: Objective | None = None,
    *,
    start: Tensors | None = None,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> Sharpness:
    """The Hessian's top eigenvalue. Gradient descent is stable below 2 / its learning rate.

    `start` is a guess of the eigenvector, such as the one found some steps earlier.
    """
    hessian = _Hessian(model, batch, objective)
    v = np.random.default_rng(seed).standard_normal(hessian.size)
    if start is not None:  # some noise stays, in case another eigenvalue has overtaken that one
        v = start.flat / np.linalg.norm(start.flat) + 0.1 * v / np.linalg.norm(v)
    value, vector, products = top_eigenpair(hessian, v, tolerance)
    return Sharpness(value, Tensors(hessian.shapes, vector), products)


def top_eigenpair(
    product: Callable[[Array], Array], v: Array, tolerance: float, size: int = 20, rounds: int = 15
) -> tuple[float, Array, int]:
    """Lanczos iteration: the best vector in the span of v, Hv, HHv, ... until H v is value * v.

    Power iteration would find the eigenvalue of the largest size, which may be negative. To bound
    memory, it starts again from the best vector after `size` products.
    """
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
