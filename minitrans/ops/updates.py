"""The optimisers' equations. They change their arrays in place.

`scale` is the clipping factor, as an array of one number so that the host need not wait for it.
It is 0 if the gradient is not finite, and then the weights stay as they are.
"""

from typing import Any

from ..backend import Array, array_module
from .contract import op, require
from .linear import dot_rows, linear


@op(x="n")
def sum_of_squares(x: Array) -> Array:
    """(1,) the squared norm of x"""
    return (x * x).sum(keepdims=True)


@op(norm="one")
def clip_scale(norm: Array, limit: float) -> Array:
    """min(1, limit / norm). A limit of 0 turns clipping off."""
    xp = array_module(norm)
    scale = limit / xp.maximum(norm, limit) if limit else xp.ones_like(norm)
    return xp.where(xp.isfinite(norm), scale, 0)


def clipped(grads: Array, scale: Array) -> Array:
    return array_module(grads).where(scale > 0, grads, 0) * scale


@op(weights="...", direction="...", scale="one")
def descend(weights: Array, direction: Array, scale: Array, lr: float, decay: float) -> None:
    """w -= lr (direction + decay w)"""
    weights -= (scale > 0) * (lr * (direction + decay * weights))


@op(grads="...", velocity="...", scale="one")
def nesterov(grads: Array, velocity: Array, scale: Array, momentum: float) -> Array:
    """v = momentum v + g, and the direction is g + momentum v"""
    g = clipped(grads, scale)
    velocity[...] = momentum * velocity + g
    return g + momentum * velocity


@op(weights="n", grads="n", mean="n", square="n", scale="one")
def adamw(
    weights: Array,
    grads: Array,
    mean: Array,
    square: Array,
    scale: Array,
    lr: float,
    decay: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
) -> None:
    """Descend along m / (sqrt(v) + eps): running means of g and g^2, less their bias towards 0."""
    g = clipped(grads, scale)
    mean += (1 - beta1) * (g - mean)
    square += (1 - beta2) * (g * g - square)
    root = array_module(g).sqrt(square / (1 - beta2**step))
    descend(weights, mean / (1 - beta1**step) / (root + eps), scale, lr, decay)


@op(x="r c")
def orthogonalize(x: Array) -> Array:
    """Muon's five Newton-Schulz steps, which push every singular value of x towards 1."""
    xp, tall = array_module(x), x.shape[0] > x.shape[1]
    x = x / (xp.sqrt(sum_of_squares(x.ravel())) + 1e-7)
    x = x.T.copy() if tall else x
    identity = xp.eye(len(x), dtype=x.dtype)
    for _ in range(5):
        gram = dot_rows(x, x)
        x = linear(
            linear(gram, 2.0315 * gram - 4.775 * identity, None) + 3.4445 * identity, x, None
        )
    return x.T.copy() if tall else x


def _check_matrices(weights: Array, *arguments: Any) -> None:
    for start, rows, columns in arguments[3]:
        require(
            0 <= start < start + rows * columns <= len(weights), "a matrix lies past the weights"
        )


@op(_check_matrices, weights="n", grads="n", velocity="n", scale="one")
def muon(
    weights: Array,
    grads: Array,
    velocity: Array,
    scale: Array,
    matrices: list[tuple[int, int, int]],
    lr: float,
    decay: float,
    momentum: float,
) -> None:
    """Descend along Nesterov's direction made orthogonal, for each (start, rows, columns)."""
    for start, rows, columns in matrices:
        span = slice(start, start + rows * columns)
        direction = nesterov(grads[span], velocity[span], scale, momentum)
        direction = orthogonalize(direction.reshape(rows, columns)).ravel()
        direction *= 0.2 * max(rows, columns) ** 0.5  # the size of an AdamW step
        descend(weights[span], direction, scale, lr, decay)
