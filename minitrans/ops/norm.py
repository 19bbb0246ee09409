"""Normalisation. Throughout, z is the normalised x, y = gain z + bias, and g = gain dy.

A norm often opens a residual branch, so its backward op can add `skip`: the gradient that took the
other road.
"""

from ..backend import Array, array_module
from .activations import relu, relu_backward
from .contract import op


def _mean(x: Array) -> Array:
    return x.mean(axis=-1, keepdims=True)


def _root_mean_square(x: Array, eps: float) -> Array:
    return array_module(x).sqrt(_mean(x * x) + float(eps))


@op(x="n d", gain="d")
def rms_norm(x: Array, gain: Array, eps: float) -> Array:
    """z = x / s with s = sqrt(mean(x^2) + eps), over each token's features"""
    return gain * x / _root_mean_square(x, eps)


@op(dy="n d", x="n d", gain="d", dgain="d", skip="n d?")
def rms_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, eps: float, skip: Array = None
) -> Array:
    """dx = (g - z mean(g z)) / s: stretching x changes nothing, so that part of g is removed."""
    s = _root_mean_square(x, eps)  # (tokens, 1)
    z = x / s
    g = gain * dy
    dgain += (dy * z).sum(axis=0)
    dx = (g - z * _mean(g * z)) / s
    return dx if skip is None else skip + dx


@op(x="n d", gain="d", bias="d")
def layer_norm(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    """z = (x - mean(x)) / s with s = sqrt(variance(x) + eps), over each token's features"""
    centred = x - _mean(x)
    return gain * centred / _root_mean_square(centred, eps) + bias


@op(x="n d", gain="d", bias="d")
def layer_norm_relu(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    """y = relu(layer_norm(x)). For the way back, give y to `layer_norm_backward`."""
    return relu(layer_norm(x, gain, bias, eps))


@op(dy="n d", x="n d", gain="d", dgain="d", dbias="d", skip="n d?", y="n d?")
def layer_norm_backward(
    dy: Array,
    x: Array,
    gain: Array,
    dgain: Array,
    dbias: Array,
    eps: float,
    skip: Array = None,
    y: Array = None,
) -> Array:
    """dx = (g - mean(g) - z mean(g z)) / s: neither shifting nor stretching x changes z."""
    if y is not None:
        dy = relu_backward(dy, y)
    centred = x - _mean(x)
    s = _root_mean_square(centred, eps)  # (tokens, 1)
    z = centred / s
    g = gain * dy
    dgain += (dy * z).sum(axis=0)
    dbias += dy.sum(axis=0)
    dx = (g - _mean(g) - z * _mean(g * z)) / s
    return dx if skip is None else skip + dx


@op(x="n d", gain="d", bias="d", power="d")
def power_norm(x: Array, gain: Array, bias: Array, power: Array, eps: float) -> Array:
    """z = x / s with s = sqrt(power + eps), where power is a feature's mean square over tokens"""
    return x * (gain / array_module(power).sqrt(power + float(eps))) + bias


@op(dy="n d", x="n d", gain="d", dgain="d", dbias="d", power="d", pull="d?")
def power_norm_backward(
    dy: Array,
    x: Array,
    gain: Array,
    dgain: Array,
    dbias: Array,
    power: Array,
    pull: Array | None,
    eps: float,
) -> tuple[Array, Array]:
    """dx = (g - z pull) / s, and mean(g z) over the tokens.

    If the power is x's own, the exact pull is that mean: pass None. If it is a constant, it is 0.
    """
    s = array_module(x).sqrt(power + float(eps))
    z = x / s
    dy_z = (dy * z).sum(axis=0)
    dgain += dy_z
    dbias += dy.sum(axis=0)
    mean_gz = gain * dy_z / max(len(x), 1)
    return (gain * dy - z * (mean_gz if pull is None else pull)) / s, mean_gz
